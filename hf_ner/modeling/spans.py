"""Entities as heads see them: ranges of words with the index of a label."""

import re
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from typing import Any, Literal, NamedTuple

Overlap = Literal["flat", "nested", "crossing"]
# Each allows everything that the ones before it do.
OVERLAPS: tuple[Overlap, ...] = ("flat", "nested", "crossing")

Range = tuple[int, int]

OUTSIDE = "O"
UNTYPED = "ENTITY"  # the type of an entity whose tags are a bare B, I and so on
_PREFIXED = re.compile(r"(?P<role>[BIMELSUW])(?:[-_](?P<type>\S.*))?", re.IGNORECASE | re.DOTALL)
_SUFFIXED = re.compile(r"(?P<type>\S.+)[-_](?P<role>[BIMELSUW])")
_AS_BIOES = str.maketrans("MLUW", "IESS")
# Training scripts give these to padding, special tokens and the later subwords of a word.
_PLACEHOLDER = re.compile(r"O|X|PAD|\[\w+\]|</?\w+>")


class Span(NamedTuple):
    """Words `start` to `end` (exclusive) as a head found them. `details` become further keys of the entity."""

    start: int
    end: int
    label: int
    score: float
    details: Mapping[str, Any] = {}


def outer_first(span: Sequence[Any]) -> tuple[int, int, Any]:
    """The sort key of every list of entities: by start, then outer before inner, then by label."""
    return span[0], -span[1], span[2]


def depths(ranges: Sequence[Range]) -> list[int]:
    """For ranges in outer-first order, the first layer that has room for each. No layer overlaps itself."""
    layer_ends: list[int] = []
    result = []
    for start, end in ranges:
        depth = next((depth for depth, taken in enumerate(layer_ends) if taken <= start), len(layer_ends))
        layer_ends[depth : depth + 1] = [end]
        result.append(depth)
    return result


def overlap_of(ranges: Sequence[Range]) -> Overlap:
    """The strictest kind of overlap that ranges in outer-first order keep to."""
    overlap: Overlap = "flat"
    open_ends: list[int] = []
    for start, end in ranges:
        while open_ends and open_ends[-1] <= start:
            open_ends.pop()
        if open_ends and open_ends[-1] < end:
            return "crossing"
        if open_ends:
            overlap = "nested"
        open_ends.append(end)
    return overlap


def keep_compatible(ranges: Iterable[Range], overlap: Overlap, *, repeats: bool = False) -> list[int]:
    """The indices of the ranges that fit beside those kept before them. `repeats` lets a range occur twice."""
    covering: dict[int, list[Range]] = {}
    kept = []
    for index, (start, end) in enumerate(ranges):
        neighbours = {other for position in range(start, end) for other in covering.get(position, ())}
        if all(_fit(start, end, *other, overlap, repeats) for other in neighbours):
            kept.append(index)
            for position in range(start, end):
                covering.setdefault(position, []).append((start, end))
    return kept


def _fit(start: int, end: int, other_start: int, other_end: int, overlap: Overlap, repeats: bool) -> bool:
    if overlap == "flat":
        return False
    if (start, end) == (other_start, other_end):
        return repeats
    return overlap == "crossing" or (start - other_start) * (end - other_end) <= 0


@lru_cache(maxsize=65_536)
def split_tag(tag: str, suffixed: bool = False) -> tuple[str, str] | None:
    """The role and type in `B-PER`, `b_PER`, `PER-B`, `B` or `O`, or else None. `suffixed` settles `B-cell-I`."""
    if tag in ("O", "o"):
        return OUTSIDE, ""
    match = (suffixed and _SUFFIXED.fullmatch(tag)) or _PREFIXED.fullmatch(tag) or _SUFFIXED.fullmatch(tag)
    return (match["role"].upper(), match["type"] or UNTYPED) if match else None


def split_tags(tags: Sequence[str]) -> list[tuple[str, str]]:
    """The BIOES role and the type of each tag of a whole tag set. Unless all have a role, all are IO type names."""
    named = set(tags) - set(filter(_PLACEHOLDER.fullmatch, tags) if OUTSIDE in tags else ())
    suffixed = all(map(_SUFFIXED.fullmatch, named)) and not {"B-", "I-"} <= {tag[:2] for tag in named}
    parts = {tag: part for tag in named if (part := split_tag(tag, suffixed))}
    parts = parts if len(parts) == len(named) else {tag: ("I", tag) for tag in named}
    return [(role.translate(_AS_BIOES), name) for role, name in (parts.get(tag, (OUTSIDE, "")) for tag in tags)]
