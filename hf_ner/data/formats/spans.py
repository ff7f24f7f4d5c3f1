"""The ways that JSON exports write an entity."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any

from hf_ner.modeling.errors import NerError

_START_KEYS = (
    "start",
    "start_offset",
    "start_idx",
    "begin",
    "start_pos",
    "start_char",
    "start_index",
    "startoffset",
    "start_position",
)
_END_KEYS = ("end", "end_offset", "end_idx", "end_pos", "end_char", "end_index", "endoffset", "end_position")
_PAIR_KEYS = ("span", "offset", "offsets", "char_span", "entity_index")
_LABEL_KEYS = ("label", "type", "labels", "entity_group", "entity_type", "label_type", "tag", "category", "entity")
_SURFACE_KEYS = ("word", "text", "entity", "mention", "surface", "value", "ent_text", "entity_value")
# These may as well hold a normalised name, so they count only if the text has it.
_POSSIBLE_SURFACE_KEYS = ("name", "span", "entity_name", "entity_text", "span_text", "mention_text")
_ID = re.compile(r"T\d+")


@dataclass(frozen=True, slots=True)
class RawSpan:
    """An entity as the file has it, before it is known what its offsets count. `surface` is its text, if given."""

    parts: tuple[tuple[int, int], ...]
    label: str
    surface: str | None = None
    score: float | None = None


def holds_spans(value: Any) -> bool:
    if isinstance(value, dict):
        return all(isinstance(item, dict | list) for item in value.values())
    return isinstance(value, list) and all(isinstance(item, dict | list) for item in value)


def read_spans(value: Any, text: str, where: str, left_out: Counter[str]) -> list[RawSpan]:
    spans = []
    item = value
    try:
        for item in _items(value or []):
            if not isinstance(item, dict):
                spans.append(_from_sequence(item, text))
            elif item.get("answer") in ("reject", "ignore"):  # Prodigy's verdict on a single span
                left_out["rejected_entities"] += 1
            else:
                spans += _from_mapping(item, text)
    except (TypeError, ValueError, AttributeError, LookupError, OverflowError):
        raise NerError(
            f"{where}: cannot read the entity {item!r:.120}. It needs two whole numbers and a type, "
            'like {"start": 0, "end": 4, "label": "LOC"} or [0, 4, "LOC"].'
        ) from None
    return spans


def _items(value: Any) -> Iterator[Any]:
    if isinstance(value, list):
        for item in value:
            points = item.get("points") if isinstance(item, dict) else None  # Dataturks
            yield from (item | point for point in points) if points else [item]
    elif any(isinstance(value.get(key), list) for key in _START_KEYS):  # Arrow's struct of lists
        yield from (dict(zip(value, row, strict=True)) for row in zip(*value.values(), strict=True))
    else:  # CLUENER's type -> surface -> offsets, type -> offsets, or spaCy's group -> spans
        for label, places in value.items():
            for surface, pairs in places.items() if isinstance(places, dict) else [(None, places)]:
                for pair in pairs or ():
                    yield {"label": label, "text": surface} | (pair if isinstance(pair, dict) else {"span": pair})


def _from_sequence(item: Sequence[Any], text: str) -> RawSpan:
    """`[start, end, type]`, with the type before or after the offsets, and perhaps an id and the entity's text."""
    at = next((index for index, part in enumerate(item) if not isinstance(part, str)), 0)
    if list(map(type, item)) == [int, int, int, str] and item[3] not in text:
        at = 1
    start, end, *after = item[at:]
    others = [*after, *(part for part in item[:at] if isinstance(part, str))]
    others = [other for other in others if not _ID.fullmatch(str(other))] or others
    strings = [other for other in (*others[1:], *others[:1]) if isinstance(other, str)] if len(others) > 1 else []
    spelled = [string for string in strings if string and text.startswith(string, _whole(start))]
    surface = next(iter(spelled or [string for string in strings if string != others[0]]), None)
    if surface is not None:
        others.remove(surface)
    return RawSpan(((_whole(start), _whole(end)),), type_name(others[0]), surface)


def _from_mapping(item: Mapping[str, Any], text: str) -> list[RawSpan]:
    item = {key.lower(): value for key, value in item.items() if value is not None}
    labels = _pop(item, _LABEL_KEYS)
    surface = _surface(item, text)
    score = None if "score" not in item else float(item["score"])
    parts = tuple(sorted((_whole(start), _whole(end)) for start, end in _parts(item)))
    labels = labels if labels and isinstance(labels, list) else [labels]
    return [RawSpan(parts, type_name(label), surface, score) for label in labels]


def _surface(item: dict[str, Any], text: str) -> str | None:
    if not isinstance(surface := _pop(item, _SURFACE_KEYS), str):
        names = map(item.get, _POSSIBLE_SURFACE_KEYS)
        return next((name for name in names if isinstance(name, str) and name and name in text), None)
    # Label Studio spells out the line ends in an entity.
    return surface.replace("\\n", "\n") if "\\n" in surface and surface not in text else surface


def _parts(item: dict[str, Any]) -> Sequence[Sequence[Any]]:
    if item.get("fragments"):
        return item["fragments"]
    if (start := _pop(item, _START_KEYS)) is not None:
        return [(start, _pop(item, _END_KEYS))]
    if isinstance(indices := item.get("index"), list) and indices:  # W2NER lists the tokens, which may have gaps.
        runs = groupby(enumerate(sorted(map(_whole, indices))), key=lambda pair: pair[1] - pair[0])
        return [(run[0][1], run[-1][1] + 1) for run in (list(run) for _, run in runs)]
    if isinstance(pair := _pop(item, _PAIR_KEYS), dict):
        return _parts(dict(pair))
    return pair if isinstance(pair[0], list) else [pair]


def _pop(item: dict[str, Any], keys: Sequence[str]) -> Any:
    key = next(filter(item.__contains__, keys), None)
    return None if key is None else item.pop(key)


def _whole(number: Any) -> int:
    """Spreadsheets and data frames turn 4 into 4.0 or "4"."""
    if isinstance(number, bool) or (isinstance(number, float) and not number.is_integer()):
        raise ValueError("not a whole number")
    return int(number)


def type_name(label: Any) -> str:
    if not isinstance(label, str | int) or not str(label).strip():
        raise ValueError("no label")
    return str(label).strip()
