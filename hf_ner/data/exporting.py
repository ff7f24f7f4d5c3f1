"""Fitting examples to what a format can hold, and writing CoNLL and brat with their notes."""

import json
import re
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, TextIO

from hf_ner.data.example import cut_words
from hf_ner.modeling.text import split_words

from .atomic import atomic_write
from .cleaning import usable_entities
from .example import Entity, Example, example_from_words, in_order, locate_words
from .formats.layout import DOCUMENT_START
from .formats.notes import NOTE_MARK, NOTES_FILE, make_note
from .report import Report
from .schemes import Scheme, WordSpan
from .splits import natural_order

_LINE_BREAK = re.compile(r"[\r\n]")
_UNFIT_FOR_A_CELL = re.compile(r"[\t\r\n]|^[ \ufeff]| $|^$")
_FILE_NAME = re.compile(r"[^\W_][\w.-]{0,60}")


def fit_conll(example: Example, scheme: Scheme, layered: bool, losses: Report) -> tuple[Example, list[list[WordSpan]]]:
    """The example with words and entities that CoNLL can hold, and those entities as layers of spans of words."""
    where = example.origin
    entities = [_one_line(entity, r"[\t\r\n]", where, losses) for entity in _on_whole_tokens(example, losses)]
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
    examples: Iterable[Example], output: TextIO, scheme: Scheme, depth: int = 1, features: int = 0, notes: bool = True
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


def fit_spans(example: Example, losses: Report) -> Example:
    """For Label Studio and doccano, where an entity is one span."""
    if broken := sum(bool(entity.fragments) for entity in example.entities):
        losses.count("discontinuous", "discontinuous entities", example.origin, broken)
    return replace(example, entities=tuple(entity for entity in example.entities if not entity.fragments))


def fit_spacy(example: Example, losses: Report) -> Example:
    entities = in_order(set(_on_whole_tokens(example, losses)))
    return replace(example, entities=tuple(entities), words=tuple(_words(example, entities)))


def fit_brat(example: Example, losses: Report) -> Example:
    _count_marks(example, losses)
    entities = (_one_line(entity, r"\s", example.origin, losses) for entity in example.entities)
    return replace(example, entities=tuple(dict.fromkeys(entities)))


def write_brat(examples: Iterable[Example], folder: Path, names: Iterable[str], notes: bool = True) -> None:
    lines = []
    for name, example in zip(names, examples, strict=True):
        # A mark at the very start is taken for the file's own, so a text that starts with one gets two.
        mark = "\ufeff" * example.text.startswith("\ufeff")
        (folder / f"{name}.txt").write_text(mark + example.text, encoding="utf-8", newline="")
        (folder / f"{name}.ann").write_text("".join(_brat_lines(example)), encoding="utf-8", newline="")
        if notes and (note := make_note(example, Example(example.text, id=name))):
            lines.append(_json([name, note]) + "\n")
    if lines:
        with atomic_write(folder / NOTES_FILE) as output:
            output.writelines(lines)


def brat_names(ids: Sequence[str | None]) -> list[str]:
    """File names that sort in the order of the examples: their ids if those will do, or else numbers."""
    names = [name for name in ids if name is not None and _FILE_NAME.fullmatch(name)]
    if len({name.lower() for name in names}) == len(ids) and names == sorted(
        names, key=lambda name: natural_order(f"{name}.ann")
    ):
        return names
    return [str(number).zfill(len(str(len(ids)))) for number in range(1, len(ids) + 1)]


def _brat_lines(example: Example) -> Iterator[str]:
    for number, entity in enumerate(example.entities, 1):
        parts = entity.fragments or [(entity.start, entity.end)]
        offsets = ";".join(f"{start} {end}" for start, end in parts)
        surface = _LINE_BREAK.sub(" ", " ".join(example.text[start:end] for start, end in parts))
        yield f"T{number}\t{entity.label} {offsets}\t{surface}\n"


def _on_whole_tokens(example: Example, losses: Report) -> list[Entity]:
    """The entities that tags on tokens can express."""
    where, changes = example.origin, Report()
    _count_marks(example, losses)
    entities = list(usable_entities(example, changes))
    for kind, problem in changes.problems.items():
        losses.count(kind, problem.description.partition(",")[0], where, problem.count)
    if joined := sum(bool(entity.fragments) for entity in example.entities) - _count(changes, "discontinuous"):
        losses.count("fragments", "entities in fragments with only white space between them", where, joined)
    return entities


def _words(example: Example, entities: Sequence[Entity]) -> list[tuple[int, int]]:
    """The example's own words if rows can hold them, split where an entity starts or ends."""
    text = example.text
    cuts = [edge for entity in entities for edge in (entity.start, entity.end)]
    own = cut_words(example.words, cuts)
    cells = [text[start:end] for start, end in own]
    if own and not any(map(_UNFIT_FOR_A_CELL.search, cells)) and locate_words(cells, text) == own:
        return own
    return cut_words(split_words(text), cuts)


def _one_line(entity: Entity, forbidden: str, where: str, losses: Report) -> Entity:
    label = re.sub(forbidden, "_", entity.label)
    if label != entity.label:
        losses.count("spaced_types", "entities with white space in the name of their type", where)
    return replace(entity, label=label)


def _count_marks(example: Example, losses: Report) -> None:
    if example.is_partial:
        losses.count(
            "partial", "examples with partial labels, whose unknown words would become outside", example.origin
        )


def _count(report: Report, kind: str) -> int:
    return report.problems[kind].count if kind in report.problems else 0


def _json(value: Any) -> str:
    # Rows are split at spaces and tabs, so those inside strings must not run together.
    return json.dumps(value, ensure_ascii=False, default=str).replace("  ", " \\u0020")
