"""Chinese shop questions to rows of a catalogue, by way of a type tree and a query with bound parameters."""

import re
import sqlite3
import sys
import unicodedata
from contextlib import closing
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any

# Run as a script, Python looks only in this folder.
sys.path.insert(0, str(Path(__file__).resolve().parents[2]))

import hf_ner
from recipes.runner import Entity, Record, run_recipe

EXAMPLES = [
    "iPhone 15 Pro 256G 多少钱",
    "有32G内存的联想笔记本吗",
    "小米14 Pro和三星Galaxy S24 Ultra哪个便宜",
    "周末也发货吗",
]
CATALOGUE = Path(__file__).with_name("catalogue.sql")

# Where the model is unsure of a leaf it answers with the parent, which may match the column of any child.
_NAME_COLUMNS = {
    "brand": ["brand"],
    "category": ["category"],
    "model": ["model"],
    "product": ["brand", "category", "model"],
}
_SIZE_COLUMNS = {"storage": ["storage_gb"], "memory": ["memory_gb"], "capacity": ["storage_gb", "memory_gb"]}
_SYNONYMS = {
    "apple": "苹果",
    "huawei": "华为",
    "xiaomi": "小米",
    "samsung": "三星",
    "lenovo": "联想",
    "电脑": "笔记本",
    "笔记本电脑": "笔记本",
    "平板电脑": "平板",
}
_CONJUNCTION = re.compile(r"和|跟|与|或|还是|、|vs", re.IGNORECASE)
_SIZE = re.compile(r"(?P<number>\d{1,5})(?:(?P<unit>[gt])b?)?")

Condition = tuple[str, list[str | int | None]]


def make_record(catalogue: sqlite3.Connection, text: str, entities: list[Entity]) -> Record:
    searchable = [entity for entity in entities if entity["entity_group"] in _NAME_COLUMNS | _SIZE_COLUMNS]
    products = []
    # With no condition, the query would list the whole catalogue.
    if searchable:
        where, parameters = _joined("OR", [_all_of(terms) for terms in _alternatives(text, searchable)])
        query = f"SELECT * FROM products WHERE {where} ORDER BY length(model), made_up_price"
        products = [dict(row) for row in catalogue.execute(query, parameters)]
    return {"terms": [[entity["entity_group"], entity["word"]] for entity in entities], "products": products}


def _alternatives(text: str, entities: list[Entity]) -> list[list[Entity]]:
    """`A和B` asks about two things. In `A 128G和256G`, the second takes its name from the first."""
    groups = [entities[:1]]
    for previous, entity in pairwise(entities):
        if _CONJUNCTION.search(text, previous["end"], entity["start"]):
            groups.append([])
        groups[-1].append(entity)
    for earlier, group in pairwise(groups):
        if not any(term["entity_group"] in _NAME_COLUMNS for term in group):
            group += [term for term in earlier if term["entity_group"] in _NAME_COLUMNS]
    return groups


def _all_of(terms: list[Entity]) -> Condition:
    return _joined("AND", [_condition(term["entity_group"], term["word"]) for term in terms])


def _condition(label: str, word: str) -> Condition:
    """Only the names of columns, which come from this file, enter the SQL. The user's words are bound."""
    word = "".join(unicodedata.normalize("NFKC", word).lower().split())
    if label in _SIZE_COLUMNS:
        return _joined("OR", [(f"{column} = ?", [_gigabytes(word)]) for column in _SIZE_COLUMNS[label]])
    pattern = "%" + re.sub(r"[%_!]", r"!\g<0>", _SYNONYMS.get(word, word)) + "%"
    return _joined(
        "OR", [(f"replace({column}, ' ', '') LIKE ? ESCAPE '!'", [pattern]) for column in _NAME_COLUMNS[label]]
    )


def _gigabytes(word: str) -> int | None:
    """None is bound as NULL, which equals nothing."""
    match = _SIZE.fullmatch(word)
    return int(match["number"]) * (1024 if match["unit"] == "t" else 1) if match else None


def _joined(operator: str, conditions: list[Condition]) -> Condition:
    sql = f" {operator} ".join(sql for sql, _ in conditions)
    return f"({sql})", [value for _, values in conditions for value in values]


def open_catalogue() -> sqlite3.Connection:
    catalogue = sqlite3.connect(":memory:")
    catalogue.executescript(CATALOGUE.read_text(encoding="utf-8"))
    catalogue.row_factory = sqlite3.Row
    return catalogue


def load(folder: Path) -> Any:
    return hf_ner.load(folder, min_score=0.5)


if __name__ == "__main__":
    with closing(open_catalogue()) as catalogue:
        sys.exit(run_recipe("shop_questions", EXAMPLES, partial(make_record, catalogue), load))
