"""Our JSONL: `{"text": "...", "entities": [{"start": 0, "end": 4, "label": "LOC"}]}`."""

import json
from collections.abc import Iterable
from typing import Any, TextIO

from .example import Entity, Example
from .partial import MARK_KEYS, mark_fields

_OWN_KEYS = ("text", "entities", "word_offsets", "word_features", *MARK_KEYS)


def to_record(example: Example) -> dict[str, Any]:
    """The example in plain JSON types. A field of its own that has the name of one of ours gets `input_` before it."""
    ids = {"id": example.id, "document_id": example.document_id}
    record: dict[str, Any] = {key: value for key, value in ids.items() if value is not None}
    for key, spelling in (("id", "ID"), ("id", "Id"), ("document_id", "doc_id"), ("document_id", "doc_key")):
        if spelling in example.fields and str(example.fields[spelling]) == record.get(key):
            del record[key]
    record["text"] = example.text
    record["entities"] = [_entity_record(entity, example.text) for entity in example.entities]
    record |= mark_fields(example)
    record |= {f"input_{key}" if key in _OWN_KEYS else key: _plain(value) for key, value in example.fields.items()}
    if example.words:
        record["word_offsets"] = [list(word) for word in example.words]
    if example.features:
        record["word_features"] = [list(features) for features in example.features]
    return record


def write_jsonl(examples: Iterable[Example], output: TextIO) -> None:
    for example in examples:
        output.write(json.dumps(to_record(example), ensure_ascii=False) + "\n")


def _entity_record(entity: Entity, text: str) -> dict[str, Any]:
    record: dict[str, Any] = {"start": entity.start, "end": entity.end, "label": entity.label}
    if entity.fragments:
        record["fragments"] = [list(fragment) for fragment in entity.fragments]
    if entity.score is not None:
        parts = entity.fragments or [(entity.start, entity.end)]
        record |= {"score": entity.score, "word": " ".join(text[start:end] for start, end in parts)}
    return record


def _plain(value: Any) -> Any:
    """Parquet has dates, decimals and bytes, which JSON has not."""
    return value if isinstance(value, str | int | float | None) else json.loads(json.dumps(value, default=str))
