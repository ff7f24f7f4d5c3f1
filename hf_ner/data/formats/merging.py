"""Several rows that are one example: a row for each entity, for each annotator, or for each suggestion."""

import json
import re
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import chain, groupby
from typing import Any

from .fields import TEXT_KEYS, Record, expecting
from .rows import normal_name

Value = tuple[str, Any]
_ENTITY_COLUMNS = ("start", "end", "label", "word", "score", "fragments", "path")
# What we write before a cell that a spreadsheet would run as a formula.
_GUARD = re.compile(r"'(?=\s*[=+\-@＝＋－＠]|[\t\r])")


def _column(header: str) -> str:
    return "label" if (name := normal_name(header)) in ("entitytype", "entitygroup") else name


def has_entity_columns(names: Iterable[str]) -> bool:
    found = set(map(_column, names))
    return {"start", "end", "label"} <= found and not found.isdisjoint(TEXT_KEYS) and "entities" not in found


def merge_entity_rows(values: Iterable[Value], is_csv: bool) -> Iterator[Value]:
    """A table with a row for each entity, as a record for each text. Any other values pass unchanged."""
    values = iter(values)
    if (first := next(values, None)) is None:
        return
    values, columns = chain([first], values), first[1]
    if not (isinstance(columns, dict) and has_entity_columns(columns) and not isinstance(columns.get("label"), list)):
        yield from values
    elif {"text", "word", "score"} <= columns.keys():  # Ours keep the rows of a text together.
        yield from (
            _text_record(list(rows), {"offsets": "characters"})
            for _, rows in groupby(map(_unguarded, values) if is_csv else values, _text_cells)
        )
    else:
        texts: dict[str, list[Value]] = {}
        for value in values:
            cells = _text_cells(value)
            texts.setdefault(str([cells[key] for key in cells if normal_name(key) in TEXT_KEYS]), []).append(value)
        yield from (_text_record(rows, {}) for rows in texts.values())


def _text_cells(value: Value) -> dict[str, Any]:
    with expecting("a row with a text and one entity, like the first", value[0]):
        return {key: cell for key, cell in value[1].items() if _column(key) not in _ENTITY_COLUMNS}


def _unguarded(value: Value) -> Value:
    """An apostrophe was the text's own if the entity is in its place with it."""
    where, row = value
    cells = {key: cell[1:] if isinstance(cell, str) and _GUARD.match(cell) else cell for key, cell in row.items()}
    with suppress(TypeError, ValueError, LookupError):  # No entity, or a broken one, which is refused later.
        span = slice(int(row["start"]), int(row["end"]))
        if row["text"][span] == row["word"] and cells["text"][span] != cells["word"]:
            cells |= {"text": row["text"], "word": row["word"]}
    return where, cells


def _text_record(rows: Sequence[Value], known: Mapping[str, str]) -> Value:
    """A row whose entity is empty stands for a text that has none."""
    entities = []
    for where, row in rows:
        entity = {_column(key): cell for key, cell in row.items() if _column(key) in _ENTITY_COLUMNS}
        entity = {key: cell for key, cell in entity.items() if cell not in (None, "")}
        if isinstance(entity.get("fragments"), str):
            with expecting("fragments like [[0, 4], [9, 12]]", where):
                entity["fragments"] = json.loads(entity["fragments"])
        entities += [entity] if entity else []
    shared = {key: cell for key, cell in _text_cells(rows[0]).items() if all(row.get(key) == cell for _, row in rows)}
    return rows[0][0], {**shared, "entities": entities, **known}


def merge_tasks(records: Iterable[Record]) -> Iterator[Record]:
    """One record for each task, of which Label Studio writes one an annotator, and Prodigy one a suggestion."""
    tasks: dict[Hashable, list[Record]] = {}
    for record in records:
        fields = record.fields
        if "annotation_id" in fields and "annotator" in fields and "id" in fields:
            tasks.setdefault((str(fields["id"]), record.text), []).append(record)
        elif "answer" in fields and record.label_key == "spans" and fields.get("_view_id", "ner") == "ner":
            tasks.setdefault(record.text, []).append(record)
        elif tasks:  # It waits its turn, to keep the order.
            tasks[object()] = [record]
        else:
            yield record
    for key, rows in tasks.items():
        accepted = [row for row in rows if not row.is_rejected]
        yield from (row for row in rows if row.is_rejected)
        if isinstance(key, tuple) and accepted:
            latest = max(reversed(accepted), key=_precedence)
            latest.left_out["several_annotations"] += len(accepted) - 1
            yield latest
        elif isinstance(key, str) and _are_suggestions(rows) and any(row.spans for row in accepted):
            # To accept one suggestion says nothing about the other words.
            yield replace(accepted[0], spans=[span for row in accepted for span in row.spans or ()], complete_for=())
        else:
            yield from accepted


def _precedence(annotation: Record) -> tuple[bool, str]:
    return annotation.fields.get("ground_truth") is True, str(annotation.fields.get("updated_at", ""))


def _are_suggestions(rows: Sequence[Record]) -> bool:
    """Whether Prodigy asked for a yes or a no on one span at a time, as `ner.teach` does."""
    if any("_view_id" in row.fields for row in rows):
        return True
    scored = isinstance(meta := rows[0].fields.get("meta"), dict) and "score" in meta
    spans = [row.spans or [] for row in rows]
    return all(len(found) == 1 for found in spans) and (scored or len({found[0] for found in spans}) > 1)
