"""The checks that every example goes through, whatever format it came from."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import fields, replace
from itertools import pairwise
from typing import Any

from hf_ner.modeling.errors import NerError
from hf_ner.modeling.spans import Range, join_fragments
from hf_ner.modeling.text import MAX_TEXT_LENGTH

from .example import Entity, Example, in_order
from .report import Report

MAX_TYPES = 5_000
_SURROGATE = re.compile("[\ud800-\udfff]")


def clean(examples: Iterable[Example], report: Report, verbatim: bool = False) -> Iterator[Example]:
    """Entities come out once each, by start and outer first. Unless `verbatim`, a model can predict them all."""
    types: set[str] = set()
    for example in examples:
        example = repair_text(example, report)
        entities = example.entities if verbatim else tuple(usable_entities(example, report))
        types.update([entity.label for entity in entities])
        check_type_count(len(types), example.origin)
        if len(entities) > 1 and any(left.start >= right.start for left, right in pairwise(entities)):
            distinct = dict.fromkeys(entities)
            if repeats := len(entities) - len(distinct):
                report.count("duplicate_entities", "repeats of an entity, counted once", example.origin, repeats)
            entities = tuple(in_order(distinct))
        yield example if entities == example.entities else replace(example, entities=entities)


def repair_text(example: Example, report: Report) -> Example:
    check_text_length(len(example.text), example.origin)
    labels = [entity.label for entity in example.entities]
    names = [example.id or "", example.document_id or "", *labels, *(example.complete_for or ())]
    strings = "".join([example.text, *names, *map("".join, example.features)])
    if (strings.isascii() or not _SURROGATE.search(strings)) and "\\ud" not in repr(example.fields):
        return example
    if (repaired := _without_surrogates(example)) != example:
        report.count("broken_characters", "texts with half of a surrogate pair, replaced by U+FFFD", example.origin)
    return repaired


def _without_surrogates(value: Any) -> Any:
    """JSON can spell half of a pair, which no file or Arrow table can hold."""
    if isinstance(value, Example | Entity):
        return replace(value, **{each.name: _without_surrogates(getattr(value, each.name)) for each in fields(value)})
    if isinstance(value, dict):
        return dict(map(_without_surrogates, value.items()))
    if isinstance(value, list | tuple):
        return type(value)(map(_without_surrogates, value))
    return _SURROGATE.sub("\ufffd", value) if isinstance(value, str) else value


def without_blanks(entities: Iterable[Entity], text: str, where: str, report: Report) -> tuple[Entity, ...]:
    """For tags, where an empty word becomes a space that the file never had."""
    entities = tuple(entities)
    kept = tuple(entity for entity in entities if not text[entity.start : entity.end].isspace())
    if blanks := len(entities) - len(kept):
        report.count("empty_entities", "entities whose words are all empty, left out", where, blanks)
    return kept


def usable_entities(example: Example, report: Report) -> Iterator[Entity]:
    text, where = example.text, example.origin
    for entity in example.entities:
        if entity.fragments:  # brat makes fragments of an entity that merely runs over a line end.
            entity = entity.over(join_fragments(text, entity.fragments))
        elif not (text[entity.start].isspace() or text[entity.end - 1].isspace()):
            yield entity
            continue
        parts = tuple(_trimmed(text, start, end) for start, end in entity.parts if not text[start:end].isspace())
        if parts != entity.parts:
            if not parts:
                report.count("blank_entities", "entities of white space only, left out of training and scoring", where)
                continue
            report.count(
                "padded_entities", "entities with white space at an edge, trimmed for training and scoring", where
            )
        yield entity.over(parts)


def _trimmed(text: str, start: int, end: int) -> Range:
    surface = text[start:end]
    return end - len(surface.lstrip()), start + len(surface.rstrip())


def check_text_length(length: int, where: str) -> None:
    if length > MAX_TEXT_LENGTH:
        raise NerError(f"{where}: the text is over the limit of {MAX_TEXT_LENGTH:,} characters. Split it up.")


def check_type_count(count: int, where: str) -> None:
    if count > MAX_TYPES:
        raise NerError(
            f"{where}: over the limit of {MAX_TYPES:,} entity types. "
            "If the labels are read from the wrong column or field, name the right one with --tag_column."
        )
