"""Amounts and dates, in English or Chinese, as values. What cannot be read in full has none."""

import re
import unicodedata
from contextlib import suppress
from datetime import date, datetime
from decimal import Decimal
from typing import Any

from hf_ner.extras import require

_SPELLINGS = {
    "USD": ("$", "us$", "dollar", "dollars", "美元", "美金"),
    "EUR": ("€", "euro", "euros", "欧元"),
    "GBP": ("£", "pound", "pounds", "英镑", "镑"),
    "JPY": ("yen", "日元"),
    "CNY": ("yuan", "rmb", "人民币"),
    "CHF": ("swiss francs", "瑞士法郎"),
    "CAD": ("c$", "加元", "加拿大元"),
    "AUD": ("a$", "澳元", "澳大利亚元"),
    "HKD": ("hk$", "港元", "港币"),
    "TWD": ("nt$", "新台币", "台币"),
    "MOP": ("澳门元", "澳门币"),
    "SGD": ("新加坡元", "新加坡币", "新元"),
    "KRW": ("韩元",),
    "RUB": ("卢布",),
    "THB": ("泰铢",),
    "VND": ("越南盾",),
}
_CURRENCIES = {spelling: code for code, spellings in _SPELLINGS.items() for spelling in (code.lower(), *spellings)}
_CURRENCY = "|".join(map(re.escape, _CURRENCIES))
_POWERS = {
    **{"thousand": 3, "k": 3, "million": 6, "mn": 6, "m": 6, "billion": 9, "bn": 9, "b": 9, "trillion": 12, "tn": 12},
    **{"千": 3, "万": 4, "十万": 5, "百万": 6, "千万": 7, "亿": 8, "十亿": 9, "百亿": 10, "千亿": 11, "万亿": 12},
}
_AMOUNT = re.compile(
    rf"(?P<before>{_CURRENCY})? ?(\(大写\))?:? ?(?P<sign>[¥$])?(?P<minus>[-−负])?(?P<number>.+?)"
    rf" ?(?P<yuan>元(零?(?P<jiao>.)角)?(零?(?P<fen>.)分)?[整正]?)?(?P<after>{_CURRENCY})?"
)
_SCALED = re.compile(
    r"((?P<digits>(\d{1,3}(,\d{3})+|\d+)(\.\d+)?)|(?P<whole>\w+)点(?P<fraction>[^\W十拾百佰千仟万亿]+))"
    rf" ?(?P<scale>{'|'.join(_POWERS)})?"
)
_CHINESE_DATE = re.compile(r"(?P<year>.{4})[年/.-]((?P<month>\w+?)[月/.-]((?P<day>\w+?)[日号]?)?)?")
# Each layout of an English date, with how much of an ISO date it fills.
_DATE_LAYOUTS = {"%b %d %Y": 10, "%d %b %Y": 10, "%b %Y": 7, "%Y": 4}
_VARIANTS = str.maketrans("萬億貳參陸圓圆幣臺歐鎊〇○", "万亿贰叁陆元元币台欧镑零零") | {ord("卅"): "三十"}


def normalise_amount(text: str) -> dict[str, Any]:
    """`€3.9bn` is 3900000000 EUR, and `壹佰万元整` 1000000 CNY. A bare `¥` (yen or yuan) has no currency."""
    with suppress(ValueError):
        if match := _AMOUNT.fullmatch(_plain(text)):
            value = _number(match["number"]) + Decimal(_digits(f"{match['jiao'] or 0}{match['fen'] or 0}")) / 100
            currency = _CURRENCIES.get(match["after"] or match["before"] or match["sign"], match["yuan"] and "CNY")
            return {"text": text, "value": _for_json(-value if match["minus"] else value), "currency": currency}
    return {"text": text, "value": None, "currency": None}


def normalise_date(text: str) -> dict[str, Any]:
    """ISO 8601, as precise as the text is: `January 2018` and `2018年1月` are 2018-01."""
    with suppress(ValueError):
        if match := _CHINESE_DATE.fullmatch(_plain(text).replace(" ", "").replace("o", "0")):
            parts = [_integer(part.lstrip("零") or part) for part in match.group("month", "day") if part]
            day = date(int(_digits(match["year"])), *[*parts, 1, 1][:2])
            return {"text": text, "value": day.isoformat()[: 4 + 3 * len(parts)]}
    without_ordinals = re.sub(r"(?<=\d)(st|nd|rd|th)", "", _plain(text))
    plain = " ".join(re.findall(r"\b[a-z]{3}|\d+|[年月]", without_ordinals))
    for layout, length in _DATE_LAYOUTS.items():
        with suppress(ValueError):
            return {"text": text, "value": datetime.strptime(plain, layout).isoformat()[:length]}
    return {"text": text, "value": None}


def _plain(text: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", text).translate(_VARIANTS).lower().split())


def _number(text: str) -> Decimal:
    """cn2an reads only whole numbers and single digits here, since its fractions are floats, or are cut short."""
    if not (match := _SCALED.fullmatch(text)):
        return Decimal(_integer(text))
    digits = match["digits"] or f"{_integer(match['whole'])}.{_digits(match['fraction'])}"
    return Decimal(f"{digits.replace(',', '')}e{_POWERS.get(match['scale'], 0)}")


def _integer(text: str) -> int:
    if text.isdecimal():
        return int(text)
    # cn2an takes 三五 (three to five) for 35, and fails on 一亿五 and 一亿四千.
    if re.search(r"[.,点a-z$ -]|[一二两三四五六七八九]{2}|亿.$", text):
        raise ValueError(text)
    high, _, low = text.rpartition("亿")
    if high:
        return _integer(high) * 10**8 + _integer(low.lstrip("零") or "0")
    return int(require("cn2an", "recipes").cn2an(text, "smart"))


def _digits(text: str) -> str:
    """`二零二四` is `2024`."""
    return text if text.isdecimal() else require("cn2an", "recipes").cn2an(text, "direct")


def _for_json(value: Decimal) -> int | float | str:
    """A fraction with more digits than a float holds stays exact as a string."""
    if value == int(value):
        return int(value)
    return float(value) if Decimal(repr(float(value))) == value else str(value)
