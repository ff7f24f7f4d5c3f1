"""From the terms of a title or a question to a query. Only columns' names enter the SQL: the user's words are bound."""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable
from itertools import pairwise
from typing import NamedTuple

from recipes.runner import Entity

MOST_PRODUCTS = 50
# Where the sample's model is unsure of a leaf it answers with the parent, which may match the column of any child.
_NAME_COLUMNS = {
    "brand": ["brand", "model"],  # The corpus takes a line of products, such as iPhone, for a brand.
    "category": ["category"],
    "model": ["model"],
    "product": ["brand", "category", "model"],
}
_SIZE_COLUMNS = {"storage": ["storage_gb"], "memory": ["memory_gb"], "capacity": ["storage_gb", "memory_gb"]}
TYPES = (*_NAME_COLUMNS, *_SIZE_COLUMNS)
_SYNONYMS = {
    "apple": "苹果",
    "huawei": "华为",
    "xiaomi": "小米",
    "samsung": "三星",
    "lenovo": "联想",
    "电脑": "笔记本",
    "笔记本电脑": "笔记本",
    "平板电脑": "平板",
    "优盘": "u盘",
}
_CONJUNCTION = re.compile(r"和|跟|与|或|还是|、|vs", re.IGNORECASE)
_UNWANTED_BEFORE = re.compile(r"(除了|除去|(?<!要)不要|不想[要买]|不买|不考虑|不喜欢|别推荐)\s*\Z")
_UNWANTED_AFTER = re.compile(r"\s*([以之除]外|的?就?不要了?(?!\w))")
_SIZE = re.compile(r"(?P<number>\d{1,5})(?:(?P<unit>[gt])b?)?")


class Sql(NamedTuple):
    text: str
    parameters: list[str | int | None]


def make_query(text: str, terms: list[Entity], columns: Collection[str]) -> Sql | None:
    """The products that fit, those that match the most terms first. None, where that would be the whole catalogue."""
    searched = _NAME_COLUMNS.keys() | {label for label, own in _SIZE_COLUMNS.items() if set(own) <= set(columns)}
    unwanted = _unwanted(text, terms)
    terms = [term for term in terms if term not in unwanted]
    required = [term for term in terms if term["entity_group"] in searched]
    if not (required := required or [term for term in terms if term["entity_group"] == "detail"]):
        return None
    where = _joined("OR", [_all_of(group, columns) for group in _alternatives(text, required)])
    for term in unwanted:
        condition = _count(_condition(term, columns))
        where = Sql(f"{where.text} AND NOT {condition.text}", where.parameters + condition.parameters)
    counts = Counter(term["entity_group"] for term in required)
    optional = [_count(_condition(term, columns)) for term in terms if counts[term["entity_group"]] != 1]
    matches = _joined("+", optional)
    order = f"{matches.text} DESC, length(model)" if optional else "length(model)"
    sql = f"SELECT * FROM products WHERE {where.text} ORDER BY {order} LIMIT {MOST_PRODUCTS}"
    return Sql(sql, where.parameters + matches.parameters)


def _gigabytes(word: str, needs_unit: bool = False) -> int | None:
    """None is bound as NULL, which equals nothing."""
    match = _SIZE.fullmatch(_plain(word))
    if not match or (needs_unit and not match["unit"]):
        return None
    return int(match["number"]) * (1024 if match["unit"] == "t" else 1)


def _unwanted(text: str, terms: list[Entity]) -> list[Entity]:
    """The terms that a customer rules out, as in `不要苹果和三星` and `华为以外的平板`."""
    lists: list[list[Entity]] = []
    for term in terms:
        if not (lists and _CONJUNCTION.fullmatch(text, lists[-1][-1]["end"], term["start"])):
            lists.append([])
        lists[-1].append(term)
    return [
        term
        for items in lists
        if _UNWANTED_BEFORE.search(text, 0, items[0]["start"]) or _UNWANTED_AFTER.match(text, items[-1]["end"])
        for term in items
    ]


def _alternatives(text: str, terms: list[Entity]) -> list[list[Entity]]:
    """`A和B` asks about two things. They share the name in `A 128G和256G`, and the category in `A和B的平板`."""
    groups = [terms[:1]]
    for previous, term in pairwise(terms):
        if _CONJUNCTION.search(text, previous["end"], term["start"]):
            groups.append([])
        groups[-1].append(term)
    for earlier, group in pairwise(groups):
        if not any(term["entity_group"] in _NAME_COLUMNS for term in group):
            group += [term for term in earlier if term["entity_group"] in _NAME_COLUMNS]
    for group in groups[:-1]:
        if all(term["entity_group"] == "brand" for term in group):
            group += [term for term in groups[-1] if term["entity_group"] == "category"]
    return groups


def _all_of(terms: list[Entity], columns: Collection[str]) -> Sql:
    """A title piles up names for one thing, as in `U盘优盘`, so one term of each type is enough."""
    by_type: dict[str, list[Sql]] = {}
    for term in terms:
        by_type.setdefault(term["entity_group"], []).append(_condition(term, columns))
    return _joined("AND", [_joined("OR", conditions) for conditions in by_type.values()])


def _condition(term: Entity, columns: Collection[str]) -> Sql:
    """A term of any other type, such as a detail, may match any column."""
    label, word = term["entity_group"], _plain(term["word"])
    if label in _SIZE_COLUMNS or (label not in _NAME_COLUMNS and _gigabytes(word, needs_unit=True)):
        sizes = [column for column in _SIZE_COLUMNS.get(label, _SIZE_COLUMNS["capacity"]) if column in columns]
        if sizes:
            return _joined("OR", [Sql(f"{column} = ?", [_gigabytes(word)]) for column in sizes])
    quoted = _NAME_COLUMNS.get(label) or ['"' + column.replace('"', '""') + '"' for column in columns]
    conditions = [
        Sql(f"instr(lower(replace({column}, ' ', '')), ?) > 0", [spelling])
        for column in quoted
        for spelling in (word, _SYNONYMS.get(word, word))
    ]
    if label == "category":  # A Chinese compound ends in what it is: 智能手机 is a 手机, and 手机壳 is not.
        conditions.append(Sql("substr(?, -length(category)) = lower(category)", [word]))
    return _joined("OR", conditions)


def _plain(word: str) -> str:
    return "".join(unicodedata.normalize("NFKC", word).lower().split())


def _count(condition: Sql) -> Sql:
    """1 or 0, also where a column is NULL."""
    return Sql(f"coalesce({condition.text}, 0)", condition.parameters)


def _joined(operator: str, parts: Iterable[Sql]) -> Sql:
    distinct = list({(part.text, *part.parameters): part for part in parts}.values())
    if len(distinct) == 1:
        return distinct[0]
    text = f" {operator} ".join(part.text for part in distinct)
    return Sql(f"({text})", [value for part in distinct for value in part.parameters])
