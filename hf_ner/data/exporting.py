"""Examples in the formats of other tools: CoNLL, brat, Label Studio, doccano and spaCy.

A `fit_` function returns what its format can hold of an example, and counts the rest in `losses`.
"""

import json
import re
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import accumulate, pairwise
from pathlib import Path
from typing import TextIO
from xml.etree import ElementTree

from hf_ner.extras import require
from hf_ner.modeling.text import split_words

from .cleaning import usable_entities
from .example import Entity, Example, cut_words, example_from_words, in_order, locate_words
from .flattening import without_fragments
from .formats.label_studio import SUGGESTED
from .formats.layout import DOCUMENT_START
from .formats.notes import NOTE_MARK, NOTES_FILE, make_note
from .partial import partial_fields
from .report import Report
from .schemes import Scheme, WordSpan
from .splits import natural_order
from .writing import Record, to_record

_UNFIT_FOR_A_CELL = re.compile(r"[\t\r\n]|^[ \ufeff]| $|^$")
_FILE_NAME = re.compile(r"[^\W_][\w.-]{0,60}")


def fit_conll(example: Example, scheme: Scheme, layered: bool, losses: Report) -> tuple[Example, list[list[WordSpan]]]:
    """The example with words and entities that CoNLL can hold, and those entities as layers of spans of words."""
    where = example.origin
    entities = [_with_safe_label(entity, r"[\t\r\n]", where, losses) for entity in _taggable_entities(example, losses)]
    words = _words(example, entities)
    starts = [start for start, _ in words]
    layers: list[list[WordSpan]] = [[]]
    kept = []
    for entity in in_order(set(entities)):
        span = (bisect_left(starts, entity.start), bisect_left(starts, entity.end), entity.label)
        layer = next((layer for layer in layers if not layer or layer[-1][1] <= span[0]), None)
        if layer is None and not layered:
            losses.count("overlapping", "nested or overlapping entities (--layers keeps them)", where)
        elif layer and scheme.name == "IO" and layer[-1][1:] == (span[0], span[2]):
            losses.count("adjacent", "entities right after one of the same type (any other --scheme keeps them)", where)
        else:
            if layer is None:
                layers.append(layer := [])
            layer.append(span)
            kept.append(entity)
    return replace(example, entities=tuple(kept), words=tuple(words)), layers


def write_conll(
    examples: Iterable[Example], output: TextIO, scheme: Scheme, depth: int, features: int, notes: bool
) -> None:
    """Rows of a word, `features` other columns and `depth` tags. Entities that `fit_conll` counts are left out."""
    document_id, documents = None, 0
    for example in examples:
        fitted, layers = fit_conll(example, scheme, depth > 1, Report())
        words = [example.text[start:end] for start, end in fitted.words]
        if example.document_id not in (None, document_id):
            document_id, documents = example.document_id, documents + 1
            output.write("\t".join([DOCUMENT_START, *["-X-"] * features, *"O" * depth]) + "\n\n")
        cells = example.features if features and fitted.words == example.words else ()
        cells = cells or (("_",) * features,) * len(words)
        read_back = replace(
            example_from_words(words, []),
            document_id=str(documents) if documents else None,
            features=cells if features else (),
        )
        note = make_note(replace(fitted, words=example.words), read_back)
        if notes and (note or not words or DOCUMENT_START in words):
            output.write(f"{NOTE_MARK}{_json(note)}\n")
        tags = [scheme.encode(layer, len(words)) for layer in layers + [[]] * (depth - len(layers))]
        for word, row, *word_tags in zip(words, cells, *tags, strict=True):
            output.write("\t".join([word, *row, *word_tags]) + "\n")
        output.write("\n")


def feature_width(example: Example) -> int:
    """How many feature columns the example can be written with."""
    fits = not any(_UNFIT_FOR_A_CELL.search(cell) for row in example.features for cell in row)
    widths = set(map(len, example.features))
    return widths.pop() if fits and len(widths) == 1 else 0


def fit_brat(example: Example, losses: Report) -> Example:
    _count_partial(example, losses)
    entities = (_with_safe_label(entity, r"\s", example.origin, losses) for entity in example.entities)
    return replace(example, entities=tuple(dict.fromkeys(entities)))


def write_brat(examples: Iterable[Example], ids: Sequence[str | None], folder: Path, notes: bool) -> None:
    lines = []
    for name, example in zip(_brat_names(ids), examples, strict=True):
        # A mark at the very start is taken for the file's own, so a text that starts with one gets two.
        mark = "\ufeff" * example.text.startswith("\ufeff")
        (folder / f"{name}.txt").write_text(mark + example.text, encoding="utf-8", newline="")
        (folder / f"{name}.ann").write_text("".join(_brat_lines(example)), encoding="utf-8", newline="")
        if notes and (note := make_note(example, Example(example.text, id=name))):
            lines.append(_json([name, note]) + "\n")
    if lines:
        (folder / NOTES_FILE).write_text("".join(lines), encoding="utf-8", errors="backslashreplace", newline="")


def _brat_names(ids: Sequence[str | None]) -> list[str]:
    """File names that sort in the order of the examples: their ids if those will do, or else numbers."""
    names = [name for name in ids if name is not None and _FILE_NAME.fullmatch(name)]
    are_distinct = len({name.lower() for name in names}) == len(ids)
    if are_distinct and names == sorted(names, key=lambda name: natural_order(f"{name}.ann")):
        return names
    return [str(number).zfill(len(str(len(ids)))) for number in range(1, len(ids) + 1)]


def _brat_lines(example: Example) -> Iterator[str]:
    for number, entity in enumerate(example.entities, 1):
        offsets = ";".join(f"{start} {end}" for start, end in entity.parts)
        surface = re.sub(r"[\r\n]", " ", entity.text_in(example.text))
        yield f"T{number}\t{entity.label} {offsets}\t{surface}\n"


def fit_spans(example: Example, losses: Report) -> Example:
    """For Label Studio and doccano, where an entity is one span."""
    if broken := sum(bool(entity.fragments) for entity in example.entities):
        losses.count("discontinuous", "discontinuous entities", example.origin, broken)
    return without_fragments(example)


def to_label_studio(example: Example, predicted: bool) -> Record:
    """A task. `predicted` entities and partial labels are `predictions`, which leaves the task for a person to do."""
    data = _bare_record(replace(example, complete_for=None, unknown=()))
    prediction = label_studio_prediction(example.text, example.entities)
    if predicted or example.is_partial:
        # A project fills in only the version that it saw first, so every round's model has the same.
        prediction |= {"model_version": "hf-ner"} | partial_fields(example)
        return {"data": data | SUGGESTED, "predictions": [prediction]}
    return {"data": data, "annotations": [{"result": prediction["result"]}]}


def label_studio_prediction(
    text: str, entities: Iterable[Entity], from_name: str = "label", to_name: str = "text"
) -> Record:
    """One of a task's `predictions`, or of an ML backend's `results`. Its `score` is that of the least sure entity.

    Label Studio counts code points, and a CRLF as two, as we do. A discontinuous entity is a region for each fragment.

    Args:
        text: The task's text.
        entities: What to suggest in it.
        from_name: The name of the `<Labels>` tag in the project's labelling config.
        to_name: The name of its `<Text>` tag.
    """
    results: list[Record] = []
    for entity in entities:
        score = {} if entity.score is None else {"score": entity.score}
        for start, end in entity.parts:
            region = {"id": f"e{len(results) + 1}", "from_name": from_name, "to_name": to_name, "type": "labels"}
            value = {"start": start, "end": end, "text": text[start:end], "labels": [entity.label]}
            results.append(region | {"value": value} | score)
    scores = [result["score"] for result in results if "score" in result]
    return {"result": results} | ({"score": min(scores)} if scores else {})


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


def fit_spacy(example: Example, losses: Report) -> Example:
    entities = in_order(set(_taggable_entities(example, losses)))
    return replace(example, entities=tuple(entities), words=tuple(_words(example, entities)))


def to_docbin(examples: Iterable[Example], flat: bool) -> bytes:
    """Entities are the span group `sc`, and in `flat` data also `doc.ents`. Their edges must be those of words."""
    spacy = require("spacy", "spacy")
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


def _bare_record(example: Example) -> Record:
    """The text with its ids and other fields."""
    record = to_record(replace(example, entities=(), words=(), features=()))
    del record["entities"]
    return record


def _taggable_entities(example: Example, losses: Report) -> list[Entity]:
    """The entities that tags on tokens can express."""
    where, changes = example.origin, Report()
    _count_partial(example, losses)
    entities = list(usable_entities(example, changes))
    for kind, problem in changes.problems.items():
        losses.count(kind, problem.description.partition(",")[0], where, problem.count)
    left_out = sum(bool(entity.fragments) for entity in entities)
    if joined := sum(bool(entity.fragments) for entity in example.entities) - left_out:
        losses.count("fragments", "entities in fragments with only white space between them", where, joined)
    return list(fit_spans(replace(example, entities=tuple(entities)), losses).entities)


def _words(example: Example, entities: Sequence[Entity]) -> list[tuple[int, int]]:
    """The example's own words if rows can hold them, split where an entity starts or ends."""
    text = example.text
    cuts = [edge for entity in entities for edge in (entity.start, entity.end)]
    own = cut_words(example.words, cuts)
    cells = [text[start:end] for start, end in own]
    if own and not any(map(_UNFIT_FOR_A_CELL.search, cells)) and locate_words(cells, text) == own:
        return own
    return cut_words(split_words(text), cuts)


def _with_safe_label(entity: Entity, forbidden: str, where: str, losses: Report) -> Entity:
    label = re.sub(forbidden, "_", entity.label)
    if label != entity.label:
        losses.count("spaced_types", "entities with white space in the name of their type", where)
    return replace(entity, label=label)


def _count_partial(example: Example, losses: Report) -> None:
    if example.is_partial:
        description = "examples with partial labels, whose unknown words would become outside"
        losses.count("partial", description, example.origin)


def _json(value: object) -> str:
    # Rows are split at spaces and tabs, so those inside strings must not run together.
    return json.dumps(value, ensure_ascii=False, default=str).replace("  ", " \\u0020")
