"""Examples as records: our own JSON, and those of Label Studio, doccano and spaCy."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import accumulate, pairwise
from types import ModuleType
from typing import Any, TextIO
from xml.etree import ElementTree

from hf_ner.modeling.errors import NerError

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
    record |= {f"input_{key}" if key in _OWN_KEYS else key: _plain(value) for key, value in example.fields.items()}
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


def to_label_studio(example: Example, predicted: bool) -> Record:
    """A task. `predicted` entities and partial labels are `predictions`, which leaves the task for a person to do.

    Label Studio counts code points, and a CRLF as two, as we do.
    """
    results = []
    for number, entity in enumerate(example.entities, 1):
        value = {"start": entity.start, "end": entity.end, "text": example.text[entity.start : entity.end]}
        result = {"id": f"e{number}", "from_name": "label", "to_name": "text", "type": "labels"}
        score = {} if entity.score is None else {"score": entity.score}
        results.append(result | {"value": value | {"labels": [entity.label]}} | score)
    data = _bare_record(replace(example, complete_for=None, unknown=()))
    return {"data": data, "predictions" if predicted or example.is_partial else "annotations": [{"result": results}]}


def label_studio_config(labels: Iterable[str]) -> str:
    """The labelling config that the tasks of `to_label_studio` refer to."""
    view = ElementTree.Element("View")
    choices = ElementTree.SubElement(view, "Labels", name="label", toName="text")
    for label in sorted(labels):
        ElementTree.SubElement(choices, "Label", value=label)
    ElementTree.SubElement(view, "Text", name="text", value="$text")
    ElementTree.indent(view)
    return ElementTree.tostring(view, "unicode")


def to_doccano(example: Example) -> Record:
    """doccano counts UTF-16 units. A field says so for the way back, as no entity's text does."""
    record = _bare_record(example)
    record = {f"input_{key}" if key in ("label", "offsets") else key: value for key, value in record.items()}
    units: Sequence[int] = range(len(example.text) + 1)
    if not example.text.isascii():
        units = list(accumulate((1 + (character > "\uffff") for character in example.text), initial=0))
        record["offsets"] = "utf16"
    if example.unknown:
        record["unknown"] = [{"start": units[start], "end": units[end]} for start, end in example.unknown]
    return record | {"label": [[units[entity.start], units[entity.end], entity.label] for entity in example.entities]}


def to_docbin(examples: Iterable[Example], flat: bool) -> bytes:
    """Entities are the span group `sc`, and in `flat` data also `doc.ents`. Their edges must be those of words."""
    spacy = import_spacy()
    vocab, docs = spacy.vocab.Vocab(), spacy.tokens.DocBin(store_user_data=True)
    for example in examples:
        text, words, spaces = example.text, list[str](), list[bool]()
        # spaCy notes one space after a word, and keeps any other white space as a token.
        for (_, last), (start, end) in pairwise([(0, 0), *example.words, (len(text), len(text))]):
            gap = text[last:start]
            if words and gap.startswith(" "):
                spaces[-1], gap = True, gap[1:]
            words += (new := [word for word in (gap, text[start:end]) if word])
            spaces += [False] * len(new)
        fields = {key: value for key, value in _bare_record(example).items() if key != "text"}
        # msgpack has no integers beyond 64 bits.
        fields = json.loads(json.dumps(fields), parse_int=lambda digits: int(digits) if len(digits) < 19 else digits)
        doc = spacy.tokens.Doc(vocab, words, spaces, user_data=fields)
        doc.spans["sc"] = spans = [doc.char_span(entity.start, entity.end, entity.label) for entity in example.entities]
        if flat:
            doc.ents = spans
        docs.add(doc)
    return docs.to_bytes()


def import_spacy() -> ModuleType:
    try:
        import spacy
    except ImportError:
        raise NerError("Writing spaCy's files needs spaCy: pip install 'hf-ner[spacy]'") from None
    return spacy


def _bare_record(example: Example) -> Record:
    """The text with its ids and other fields."""
    record = to_record(replace(example, entities=(), words=(), features=()))
    del record["entities"]
    return record


def _entity_record(entity: Entity, text: str) -> Record:
    record: Record = {"start": entity.start, "end": entity.end, "label": entity.label}
    if entity.fragments:
        record["fragments"] = [list(fragment) for fragment in entity.fragments]
    if entity.score is not None:
        parts = entity.fragments or [(entity.start, entity.end)]
        record |= {"score": entity.score, "word": " ".join(text[start:end] for start, end in parts)}
    return record


def _plain(value: Any) -> Any:
    """Parquet has dates, decimals and bytes, which JSON has not."""
    return value if isinstance(value, str | int | float | None) else json.loads(json.dumps(value, default=str))
