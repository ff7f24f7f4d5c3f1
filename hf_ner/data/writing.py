"""Examples as records of our own JSON."""

import json
from collections.abc import Iterable
from typing import Any, TextIO

from hf_ner.modeling.text import STANDS_ALONE

from .example import Entity, Example
from .partial import PARTIAL_KEYS, partial_fields

Record = dict[str, Any]

_OWN_KEYS = ("text", "entities", "word_offsets", "word_features", *PARTIAL_KEYS)


def to_record(example: Example) -> Record:
    """The example in plain JSON types. A field of its own that has the name of one of ours gets `input_` before it."""
    ids = {"id": example.id, "document_id": example.document_id}
    record: Record = {key: value for key, value in ids.items() if value is not None}
    for key, spelling in (("id", "ID"), ("id", "Id"), ("document_id", "doc_id"), ("document_id", "doc_key")):
        if spelling in example.fields and str(example.fields[spelling]) == record.get(key):
            del record[key]
    record["text"] = example.text
    record["entities"] = [_entity_record(entity, example.text) for entity in example.entities]
    record |= partial_fields(example)
    record |= {f"input_{key}" if key in _OWN_KEYS else key: as_json(value) for key, value in example.fields.items()}
    if record.get("offsets", "") is None:  # Parquet gives every row the column.
        del record["offsets"]
    if not all(_shows_its_offsets(entity, example.text) for entity in example.entities):
        record |= {"input_offsets": record["offsets"]} if "offsets" in record else {}
        record["offsets"] = "characters"
    if example.words:
        record["word_offsets"] = [list(word) for word in example.words]
    if example.features:
        record["word_features"] = [list(features) for features in example.features]
    return record


def write_jsonl(examples: Iterable[Example], output: TextIO) -> None:
    write_json(map(to_record, examples), output)


def write_json(records: Iterable[Record], output: TextIO, lines: bool = True) -> None:
    """A record a line. Without `lines`, they form one array."""
    encoded = (json.dumps(record, ensure_ascii=False) for record in records)
    if lines:
        output.writelines(line + "\n" for line in encoded)
    else:
        output.write("[")
        output.writelines("," * bool(number) + "\n" + line for number, line in enumerate(encoded))
        output.write("\n]\n")


def _entity_record(entity: Entity, text: str) -> Record:
    record: Record = entity.to_row()
    if entity.score is not None:
        record |= {"score": entity.score, "word": entity.text_in(text)}
    return record


def _shows_its_offsets(entity: Entity, text: str) -> bool:
    """Only the boundaries of words tell a reader what offsets count, and Chinese shows few of those."""
    start, end = (text[max(offset - 1, 0) : offset + 1] for offset in (entity.start, entity.end))
    edges = [end] if STANDS_ALONE.search(start) else [start, end]
    return not any(len(edge) == 2 and edge.isalnum() for edge in edges)


def as_json(value: object) -> object:
    """Parquet has dates, decimals and bytes, which JSON has not."""
    return value if isinstance(value, str | int | float | None) else json.loads(json.dumps(value, default=str))
