import random
from decimal import Decimal

import cn2an
import pytest

from hf_ner import Rules
from hf_ner.data.reading import read_examples
from recipes.financial_notices.run import PATTERNS, make_record
from recipes.financial_notices.values import normalise_amount, normalise_date
from tests.recipes.marked import tagged


def test_a_record_has_each_mention_once_and_in_order():
    notice = (
        "[Disney|COMPANY] bought [Pixar|COMPANY] for [$7.4 billion|AMOUNT] in [2006|DATE], "
        "and [Steve Jobs|EXECUTIVE] joined the board of [Disney|COMPANY]."
    )
    assert make_record(*tagged(notice)) == {
        "companies": ["Disney", "Pixar"],
        "executives": ["Steve Jobs"],
        "positions": [],
        "amounts": [{"text": "$7.4 billion", "value": 7_400_000_000, "currency": "USD"}],
        "dates": [{"text": "2006", "value": "2006"}],
    }
    assert not any(make_record("Nothing.", []).values())


def test_a_record_takes_cluener_s_types():
    record = make_record(*tagged("[联想|company][董事长|position][杨元庆|name]在[北京|address]表示"))
    assert (record["companies"], record["positions"], record["executives"]) == (["联想"], ["董事长"], ["杨元庆"])


@pytest.mark.parametrize(
    ("text", "value", "currency"),
    [
        ("$4.35 billion", 4_350_000_000, "USD"),
        ("$54.20", 54.2, "USD"),
        ("US$1,250,000", 1_250_000, "USD"),
        ("£844m", 844_000_000, "GBP"),
        ("€3.9BN", 3_900_000_000, "EUR"),
        ("C$26\u00a0billion", 26_000_000_000, "CAD"),
        ("$5 million CAD", 5_000_000, "CAD"),
        ("CHF 3 billion", 3_000_000_000, "CHF"),
        ("4.5 trillion yen", 4_500_000_000_000, "JPY"),
        ("¥300", 300, None),
        ("26.2 billion", 26_200_000_000, None),
        ("€3,9 billion", None, None),
        ("$2-3 billion", None, None),
        ("$5 crore", None, None),
        ("$", None, None),
    ],
)
def test_amounts(text, value, currency):
    assert normalise_amount(text) == {"text": text, "value": value, "currency": currency}


def test_every_amount_of_the_sample_is_understood():
    for example in read_examples(PATTERNS["en"].with_name("data"), split="train"):
        for entity in example.entities:
            if entity.label == "AMOUNT":
                assert None not in normalise_amount(example.text[entity.start : entity.end]).values()


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("On June 13, 2016, and on 1st August 2017.", ["2016-06-13", "2017-08-01"]),
        ("Sept. 3rd, 2013 or 2016-02-29", ["2013-09-03", "2016-02-29"]),
        ("In January 2018, as in 2014", ["2018-01", "2014"]),
        ("February 30, 2015", [None]),
        ("It may pay 2000 dollars on 14 May, or 03/04/2020.", []),
    ],
)
def test_dates(text, values):
    assert [normalise_date(date["word"])["value"] for date in Rules(patterns=PATTERNS["en"])(text)] == values


@pytest.fixture(scope="module")
def chinese():
    rules = Rules(patterns=PATTERNS["zh"])
    return lambda text: make_record(text, rules(text))


@pytest.mark.parametrize(
    ("text", "value", "currency"),
    [
        ("人民币1.2亿元", 120_000_000, "CNY"),
        ("3,500万元", 35_000_000, "CNY"),
        ("3，500 万元", 35_000_000, "CNY"),
        ("３，５００．５万元", 35_005_000, "CNY"),
        ("壹佰万元整", 1_000_000, "CNY"),
        ("人民币（大写）：壹萬貳仟圓整", 12_000, "CNY"),
        ("壹仟贰佰叁拾肆元伍角陆分", 1234.56, "CNY"),
        ("壹佰元零伍分", 100.05, "CNY"),
        ("人民币伍元", 5, "CNY"),
        ("一点二亿元", 120_000_000, "CNY"),
        ("1亿2000万元", 120_000_000, "CNY"),
        ("壹亿肆仟零壹元", 100_004_001, "CNY"),
        ("两万五千元", 25_000, "CNY"),
        ("1.23456万元", 12_345.6, "CNY"),
        ("1.15万亿元", 1_150_000_000_000, "CNY"),
        ("1,234千元", 1_234_000, "CNY"),
        ("12百万美元", 12_000_000, "USD"),
        ("0.07元", 0.07, "CNY"),
        ("-1,200.35万元", -12_003_500, "CNY"),
        ("98,765,432,109,876,543.21元", "98765432109876543.21", "CNY"),
        ("4.35亿美元", 435_000_000, "USD"),
        ("5000万港元", 50_000_000, "HKD"),
        ("港币100万元", 1_000_000, "HKD"),
        ("100万元港币", 1_000_000, "HKD"),
        ("新台币3亿元", 300_000_000, "TWD"),
        ("8亿日元", 800_000_000, "JPY"),
        ("HK$1.5亿", 150_000_000, "HKD"),
        ("人民币￥1,000.00元", 1000, "CNY"),
        ("人民币30亿", 3_000_000_000, "CNY"),
        ("￥300", 300, None),
        ("RMB 1.2 billion", 1_200_000_000, "CNY"),
        ("500万USD", 5_000_000, "USD"),
        ("500万加拿大元", 5_000_000, "CAD"),
        ("200万卢布", 2_000_000, "RUB"),
        ("1, 234.56万元", None, None),
        ("1 234 567.00元", None, None),
        ("12,345.\n67万元", None, None),
        ("3-5亿元", None, None),
        ("1000万至2000万元", None, None),
        ("三四百万元", None, None),
        ("三五元", None, None),
        ("10余万元", None, None),
        ("数十亿美元", None, None),
        ("1,23,456元", None, None),
    ],
)
def test_chinese_amounts(chinese, text, value, currency):
    assert chinese(f"合计{text}，已付清。")["amounts"] == [{"text": text, "value": value, "currency": currency}]


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("盈利3,000万元-5,000万元", [30_000_000, 50_000_000]),
        ("每股面值一元，共计100元整体上涨", [1, 100]),
        ("截至2023，500万元已到账", [5_000_000]),
        ("三元股份的多元化，3元素，单位：万元，2024元旦，发行3,500万股，人民币汇率6.8，人民币3年期", []),
    ],
)
def test_what_is_an_amount_in_chinese(chinese, text, values):
    assert [amount["value"] for amount in chinese(text)["amounts"]] == values


def test_amounts_in_capital_numerals_are_exact(chinese):
    draw = random.Random(0)
    for _ in range(200):
        value = Decimal("".join(draw.choices("0000123456789", k=draw.randint(2, 13))).rjust(3, "0")) / 100 + 1
        (amount,) = chinese(cn2an.an2cn(str(value), "rmb"))["amounts"]
        assert Decimal(str(amount["value"])) == value


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("二〇二四年三月五日，二○二三年十二月三十一日，二O二二年十月", ["2024-03-05", "2023-12-31", "2022-10"]),
        ("贰零贰肆年零壹月零贰拾日", ["2024-01-20"]),
        ("于２０２４年３月５日至 2024 年 04 月 1 号", ["2024-03-05", "2024-04-01"]),
        ("2023年度，2024/3/5，2024.03.06，2024-03-07", ["2023", "2024-03-05", "2024-03-06", "2024-03-07"]),
        ("2023年2月30日，3月5日，2024年13月", [None, None, None]),
        ("为期三年，共12000年，2024万元", []),
    ],
)
def test_chinese_dates(chinese, text, values):
    assert [date["value"] for date in chinese(text)["dates"]] == values
