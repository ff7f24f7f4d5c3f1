"""The ways that JSON exports write an entity."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from hf_ner.modeling.errors import NerError

_START_KEYS = ("start", "start_offset", "start_idx", "begin", "start_pos", "start_char", "start_index", "startoffset")
_END_KEYS = ("end", "end_offset", "end_idx", "end_pos", "end_char", "end_index", "endoffset")
_PAIR_KEYS = ("span", "offset", "offsets", "char_span")
_LABEL_KEYS = ("label", "type", "labels", "entity_group", "entity_type", "label_type", "tag", "category", "entity")
_SURFACE_KEYS = ("word", "text", "entity", "mention", "surface", "value", "ent_text")


@dataclass(frozen=True, slots=True)
class Span:
    """An entity as the file has it, before it is known what its offsets count. `surface` is its text, if given."""

    parts: tuple[tuple[int, int], ...]
    label: str
    surface: str | None = None
    score: float | None = None


def holds_spans(value: Any) -> bool:
    if isinstance(value, dict):
        return all(isinstance(item, dict | list) for item in value.values())
    return isinstance(value, list) and all(isinstance(item, dict | list) for item in value)


def read_spans(value: Any, where: str) -> list[Span]:
    if value is None or value == "":
        return []
    spans = []
    item = value
    try:
        for item in _items(value):
            spans += _from_mapping(item) if isinstance(item, dict) else [_from_sequence(item)]
    except (TypeError, ValueError, AttributeError):
        raise NerError(
            f"{where}: cannot read the entity {item!r:.120}. It needs two whole numbers and a type, "
            'like {"start": 0, "end": 4, "label": "LOC"} or [0, 4, "LOC"].'
        ) from None
    return spans


def _items(value: Any) -> Iterator[Any]:
    if not isinstance(value, dict):
        yield from value
    elif any(key in value for key in _START_KEYS):  # Arrow's struct of lists
        yield from (dict(zip(value, row, strict=True)) for row in zip(*value.values(), strict=True))
    else:  # CLUENER's type -> surface -> offsets, or just type -> offsets
        for label, places in value.items():
            for surface, pairs in places.items() if isinstance(places, dict) else [(None, places)]:
                yield from ({"span": pair, "label": label, "text": surface} for pair in pairs or ())


def _from_sequence(item: Sequence[Any]) -> Span:
    """`[start, end, type]`, perhaps with the entity's text before or after it."""
    at = next((index for index, part in enumerate(item) if not isinstance(part, str)), 0)
    before, (start, end, *after) = item[:at], item[at:]
    label, *others = [*after, *before]
    surface = next((other for other in others if isinstance(other, str)), None)
    return Span(((_whole(start), _whole(end)),), _label(label), surface)


def _from_mapping(item: Mapping[str, Any]) -> list[Span]:
    item = {key.lower(): value for key, value in item.items() if value is not None}
    if item.get("answer", "accept") != "accept":  # Prodigy's verdict on a single span
        return []
    labels = _pop(item, _LABEL_KEYS)
    surface = _pop(item, _SURFACE_KEYS)
    score = item.get("score")
    parts = tuple(sorted((_whole(start), _whole(end)) for start, end in _parts(item)))
    if labels == []:
        raise ValueError("no label")
    return [
        Span(
            parts, _label(label), surface if isinstance(surface, str) else None, None if score is None else float(score)
        )
        for label in (labels if isinstance(labels, list) else [labels])
    ]


def _parts(item: dict[str, Any]) -> Sequence[Sequence[Any]]:
    if item.get("fragments"):
        return item["fragments"]
    if (start := _pop(item, _START_KEYS)) is not None:
        return [(start, _pop(item, _END_KEYS))]
    if not (pair := _pop(item, _PAIR_KEYS)):
        raise ValueError("no offsets")
    return pair if isinstance(pair[0], list) else [pair]


def _pop(item: dict[str, Any], keys: Sequence[str]) -> Any:
    return next((item.pop(key) for key in keys if key in item), None)


def _whole(number: Any) -> int:
    """Spreadsheets and data frames turn 4 into 4.0 or "4"."""
    if isinstance(number, bool) or (isinstance(number, float) and not number.is_integer()):
        raise ValueError("not a whole number")
    return int(number)


def _label(label: Any) -> str:
    if not isinstance(label, str | int) or not str(label).strip():
        raise ValueError("no label")
    return str(label).strip()
