"""Financial notices to records: companies, executives and amounts from a model, and dates from patterns."""

import re
import sys
from contextlib import suppress
from datetime import datetime
from decimal import Decimal
from pathlib import Path
from typing import Any

# Run as a script, Python looks only in this folder.
sys.path.insert(0, str(Path(__file__).resolve().parents[2]))

import hf_ner
from recipes.runner import Entity, Record, run_recipe

EXAMPLES = [
    "On April 30, 2014, Exelon agreed to buy Pepco Holdings for $6.8 billion in cash.",
    "Kasper Rorsted left Henkel and became chief executive of Adidas on 1 October 2016.",
    "Sanofi agreed in January 2018 to acquire Ablynx for €3.9bn, or €45 a share.",
]
PATTERNS = Path(__file__).with_name("patterns.yaml")

_SPELLINGS = {
    "USD": ("$", "us$", "dollar", "dollars"),
    "EUR": ("€", "euro", "euros"),
    "GBP": ("£", "pound", "pounds"),
    "JPY": ("yen",),
    "CNY": ("yuan", "rmb"),
    "CHF": ("swiss francs",),
    "CAD": ("c$",),
    "AUD": ("a$",),
    "HKD": ("hk$",),
}
_CURRENCIES = {spelling: code for code, spellings in _SPELLINGS.items() for spelling in (code.lower(), *spellings)}
_POWERS = {
    "thousand": 3,
    "k": 3,
    "million": 6,
    "mn": 6,
    "m": 6,
    "billion": 9,
    "bn": 9,
    "b": 9,
    "trillion": 12,
    "tn": 12,
}
_CURRENCY = "|".join(map(re.escape, _CURRENCIES))
_AMOUNT = re.compile(
    rf"(?P<before>{_CURRENCY}|¥)? ?(?P<number>(\d{{1,3}}(,\d{{3}})+|\d+)(\.\d+)?)"
    rf" ?(?P<scale>{'|'.join(_POWERS)})? ?(?P<after>{_CURRENCY})?"
)
# Each layout of a date, with how much of an ISO date it fills.
_DATE_LAYOUTS = {"%Y-%m-%d": 10, "%b %d %Y": 10, "%d %b %Y": 10, "%b %Y": 7, "%Y": 4}


def normalise_amount(text: str) -> Record:
    """`€3.9bn` is 3900000000 EUR. What cannot be read in full has no value, and `¥` (yen or yuan) no currency."""
    if not (match := _AMOUNT.fullmatch(" ".join(text.lower().split()))):
        return {"text": text, "value": None, "currency": None}
    value = Decimal(match["number"].replace(",", "")).scaleb(_POWERS.get(match["scale"], 0))
    currency = _CURRENCIES.get(match["after"] or match["before"])
    return {"text": text, "value": int(value) if value == int(value) else float(value), "currency": currency}


def normalise_date(text: str) -> Record:
    """ISO 8601, as precise as the text is: `January 2018` is 2018-01. A day that does not exist has no value."""
    without_ordinals = re.sub(r"(?<=\d)(st|nd|rd|th)", "", text)
    plain = " ".join(re.findall(r"\b[A-Za-z]{3}|[\d-]+", without_ordinals))
    for layout, length in _DATE_LAYOUTS.items():
        with suppress(ValueError):
            return {"text": text, "value": datetime.strptime(plain, layout).isoformat()[:length]}
    return {"text": text, "value": None}


def make_record(text: str, entities: list[Entity]) -> Record:
    def mentions(label: str) -> list[str]:
        return list(dict.fromkeys(entity["word"] for entity in entities if entity["entity_group"] == label))

    return {
        "companies": mentions("COMPANY"),
        "executives": mentions("EXECUTIVE"),
        "amounts": [normalise_amount(amount) for amount in mentions("AMOUNT")],
        "dates": [normalise_date(date) for date in mentions("DATE")],
    }


def load(folder: Path) -> Any:
    return hf_ner.Rules(patterns=PATTERNS).wrap(hf_ner.load(folder))


if __name__ == "__main__":
    sys.exit(run_recipe("financial_notices", EXAMPLES, make_record, load))
