"""Financial notices in English or Chinese to records of companies, people, positions, amounts and dates."""

import sys
from pathlib import Path

# Run as a script, Python looks only in this folder.
sys.path.insert(0, str(Path(__file__).resolve().parents[2]))

import hf_ner
from hf_ner.extras import require
from hf_ner.modeling.entities import Recognizer
from recipes.financial_notices.values import normalise_amount, normalise_date
from recipes.runner import Entity, Recipe, Record, recipe_parser

EXAMPLES = [
    "On April 30, 2014, Exelon agreed to buy Pepco Holdings for $6.8 billion in cash.",
    "Kasper Rorsted left Henkel and became chief executive of Adidas on 1 October 2016.",
    "Sanofi agreed in January 2018 to acquire Ablynx for €3.9bn, or €45 a share.",
    "二〇二四年三月五日，招商银行董事会同意向子公司增资人民币1.2亿元。",
    "2013年5月，联想集团董事长杨元庆表示，全年净利润为6.35亿美元。",
]
PATTERNS = {"en": Path(__file__).with_name("patterns.yaml"), "zh": Path(__file__).with_name("patterns.zh.yaml")}

# The types of the bundled sample and of CLUENER.
_NAMES = {"companies": ("COMPANY", "company"), "executives": ("EXECUTIVE", "name"), "positions": ("position",)}


def make_record(text: str, entities: list[Entity]) -> Record:
    def mentions(*labels: str) -> list[str]:
        return list(dict.fromkeys(entity["word"] for entity in entities if entity["entity_group"] in labels))

    return {field: mentions(*labels) for field, labels in _NAMES.items()} | {
        "amounts": [normalise_amount(amount) for amount in mentions("AMOUNT")],
        "dates": [normalise_date(date) for date in mentions("DATE")],
    }


def load(folder: Path, language: str) -> Recognizer:
    if language == "zh":
        require("cn2an", "recipes")  # Found missing here, it costs no time.
    return hf_ner.Rules(patterns=PATTERNS[language]).wrap(hf_ner.load(folder))


LABELS = [label for labels in _NAMES.values() for label in labels]
RECIPE = Recipe("financial_notices", {"zh": "cluener"}, LABELS, EXAMPLES, make_record, load)

if __name__ == "__main__":
    sys.exit(RECIPE.run(*recipe_parser().parse_known_args()))
