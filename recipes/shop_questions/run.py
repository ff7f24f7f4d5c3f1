"""Chinese product titles and shop questions to queries with bound parameters, and to the rows of a catalogue."""

import argparse
import re
import sqlite3
import sys
from contextlib import closing
from functools import partial
from pathlib import Path

# Run as a script, Python looks only in this folder.
sys.path.insert(0, str(Path(__file__).resolve().parents[2]))

import hf_ner
from hf_ner.modeling.entities import Recognizer
from recipes.runner import Entity, Recipe, Record, recipe_parser
from recipes.shop_questions.queries import TYPES, make_query

EXAMPLES = [
    "iPhone 15 Pro 256G 多少钱",
    "有32G内存的联想笔记本吗",
    "小米14 Pro和三星Galaxy S24 Ultra哪个便宜",
    "罗技M330无线鼠标 静音办公 包邮",
    "周末也发货吗",
]
CATALOGUE = Path(__file__).with_name("catalogue.sql")

_ECOMMERCE_TYPES = {"HPPX": "brand", "HCCX": "category", "XH": "model", "MISC": "detail"}
_LAST_SIZE = re.compile(r"(^|[\s,/]+)((?P<memory>\d+)(gb?)?\+)?(?P<size>\d+[gt]b?)$", re.IGNORECASE)
# SQLite refuses an expression that is 1,000 deep.
_MOST_TERMS = 200


def make_record(catalogue: sqlite3.Connection, text: str, entities: list[Entity]) -> Record:
    if len(entities) > _MOST_TERMS:
        return {"skipped": f"A title or a question may have up to {_MOST_TERMS} terms. Give one on each line."}
    terms = [term for entity in entities for term in _terms(entity)]
    query = make_query(text, terms, _columns(catalogue))
    return {
        "terms": [[term["entity_group"], term["word"]] for term in terms],
        "query": query and {"sql": query.text, "parameters": query.parameters},
        "products": [dict(row) for row in catalogue.execute(*query)] if query else [],
    }


def _terms(entity: Entity) -> list[Entity]:
    """The corpus takes a size for a model number, or for the end of one, as in `CZ73 128G` and `60 Pro 12+512G`."""
    label, word = entity["entity_group"], entity["word"]
    parts = [(_ECOMMERCE_TYPES.get(label, label), word)]
    if label == "XH" and (size := _LAST_SIZE.search(word)):
        parts = [
            ("model", word[: size.start()]),
            ("detail", size["memory"] and f"{size['memory']}G"),
            ("detail", size["size"]),
        ]
    return [entity | {"entity_group": label, "word": word} for label, word in parts if word]


def _columns(catalogue: sqlite3.Connection) -> list[str]:
    return [column["name"] for column in catalogue.execute("PRAGMA table_info(products)")]


def open_catalogue(file: str | None = None) -> sqlite3.Connection:
    """The user's database, read-only, or else the bundled rows."""
    try:
        if file is None:
            catalogue = sqlite3.connect(":memory:")
            catalogue.executescript(CATALOGUE.read_text(encoding="utf-8"))
        else:
            catalogue = sqlite3.connect(f"{Path(file).expanduser().resolve().as_uri()}?mode=ro", uri=True)
        catalogue.execute("SELECT brand, category, model FROM products LIMIT 0")
    except sqlite3.Error as error:
        needed = "It must be a SQLite database, with a table `products` that has brand, category and model."
        raise argparse.ArgumentTypeError(f"{file}: {error}. {needed}") from None
    catalogue.row_factory = sqlite3.Row
    return catalogue


def load(folder: Path, language: str) -> Recognizer:
    """Under `min_score`, a hierarchical model backs off to the parent type, where any other would drop the term."""
    ner = hf_ner.load(folder)
    return hf_ner.NerPipeline(ner.tagger, min_score=0.5) if ner.tagger.schema.parents else ner


if __name__ == "__main__":
    parser = recipe_parser()
    parser.add_argument("--catalogue", type=open_catalogue, help="your SQLite database, in place of the bundled one")
    args, other_flags = parser.parse_known_args()
    with closing(args.catalogue or open_catalogue()) as catalogue:
        labels, record = (*TYPES, *_ECOMMERCE_TYPES), partial(make_record, catalogue)
        recipe = Recipe("shop_questions", {"zh": "ecommerce"}, labels, EXAMPLES, record, load, bare_names="zh")
        sys.exit(recipe.run(args, other_flags))
