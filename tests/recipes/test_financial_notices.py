import pytest

from hf_ner import Rules
from hf_ner.data.reading import read_examples
from recipes.financial_notices.run import PATTERNS, make_record, normalise_amount, normalise_date
from tests.recipes.marked import tagged


def test_a_record_has_each_mention_once_and_in_order():
    notice = (
        "[Disney|COMPANY] bought [Pixar|COMPANY] for [$7.4 billion|AMOUNT] in [2006|DATE], "
        "and [Steve Jobs|EXECUTIVE] joined the board of [Disney|COMPANY]."
    )
    assert make_record(*tagged(notice)) == {
        "companies": ["Disney", "Pixar"],
        "executives": ["Steve Jobs"],
        "amounts": [{"text": "$7.4 billion", "value": 7_400_000_000, "currency": "USD"}],
        "dates": [{"text": "2006", "value": "2006"}],
    }
    assert make_record("Nothing.", []) == {"companies": [], "executives": [], "amounts": [], "dates": []}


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
    for example in read_examples(PATTERNS.with_name("data"), split="train"):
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
    assert [normalise_date(date["word"])["value"] for date in Rules(patterns=PATTERNS)(text)] == values
