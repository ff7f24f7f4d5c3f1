"""How entities nest, and what else a model remembers of its training data."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import zip_longest
from typing import Any, Self

from .spans import Overlap, Range

# Each allows everything that the ones before it do.
OVERLAPS: tuple[Overlap, ...] = ("flat", "nested", "crossing")


@dataclass(frozen=True)
class Observed:
    """What the training data showed, in words: `config.training_data`. Types go by index, so they can be renamed."""

    label_counts: list[int] = field(default_factory=list)
    multiline: list[int] = field(default_factory=list)  # the types that run across line breaks
    words: int = 0
    longest_entity: int = 0
    depth: int = 1
    overlap: Overlap = "flat"
    shared_spans: bool = False
    cuts_given_words: bool = False  # whether entities start or end inside the words that the file itself marks

    @classmethod
    def of(cls, config: Any) -> Self:
        return cls(**config.training_data or {})

    def __or__(self, other: "Observed") -> "Observed":
        """The most that either showed, so that seeing the same data twice changes nothing."""
        return Observed(
            list(map(max, zip_longest(self.label_counts, other.label_counts, fillvalue=0))),
            sorted({*self.multiline, *other.multiline}),
            max(self.words, other.words),
            max(self.longest_entity, other.longest_entity),
            max(self.depth, other.depth),
            max(self.overlap, other.overlap, key=OVERLAPS.index),
            self.shared_spans or other.shared_spans,
            self.cuts_given_words or other.cuts_given_words,
        )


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
