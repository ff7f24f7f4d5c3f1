"""Labelled texts as the rows that a model trains on: about a window of subwords each, with spans in words."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np
from datasets import Features, List, Value

from hf_ner.data.example import Example, cut_words
from hf_ner.data.flattening import flattened
from hf_ner.modeling.errors import NerError
from hf_ner.modeling.spans import Document, Range, outer_first
from hf_ner.modeling.subwords import EncodedText, TextEncoder, join_texts
from hf_ner.modeling.text import overlapping

WordSpan = tuple[int, int, int]

# The kind of gap in which nothing is known. The other kinds are numbered from 0.
UNKNOWN = -1
# How many of a passage's entities were left out or fit no word boundary. They are counted on its first row.
COUNTS = ("flattened", "too_wide", "inside_words")
# A row is trained on its words `start` to `end`, which are one text or several. Any other words are context.
FEATURES = Features(
    subwords=List(Value("int32")),  # the fields of an `EncodedText`
    starts=List(Value("int32")),
    ends=List(Value("int32")),
    start=Value("int32"),
    end=Value("int32"),
    length=Value("int32"),
    text_lengths=List(Value("int32")),
    spans=List(Value("int32")),  # text, start, end and label of each entity
    gaps=List(Value("int32")),  # text, start, end and kind of each range where labels may be missing
    sources=List(Value("int32")),  # example, first character and last character of each text
    **dict.fromkeys(COUNTS, Value("int32")),
)


class Part(NamedTuple):
    """An example, or some of one, in words."""

    text: EncodedText
    spans: list[WordSpan]
    gaps: list[WordSpan]
    source: tuple[int, int, int]


@dataclass(frozen=True)
class RowMaker:
    encoder: TextEncoder
    label_ids: dict[str, int]
    flatten: str | None
    max_width: int | None
    gap_kinds: Mapping[Any, int]  # by `Example.complete_for`

    def __call__(self, passage: Iterable[tuple[int, Example]]) -> Iterator[dict[str, Any]]:
        """The rows of some numbered examples, which are each other's context."""
        counts = Counter[str]()
        parts = [part for number, example in passage for part in self.parts(number, example, counts)]
        if not parts:
            return
        whole = join_texts([part.text for part in parts])
        places = [0, *accumulate(len(part.text.starts) for part in parts)]
        bounds, context = _bounds(whole), self.encoder.context
        for first, last in pairwise(self._groups(bounds[places])):
            start, end = places[first], places[last]
            before = whole.words(int(bounds.searchsorted(bounds[start] - context)), start)
            after = whole.words(end, int(bounds.searchsorted(bounds[end] + context, "right")) - 1)
            yield make_row(before, parts[first:last], after) | {name: counts.pop(name, 0) for name in COUNTS}

    def parts(self, number: int, example: Example, counts: Counter[str]) -> Iterator[Part]:
        """`example`, cut into parts of about a window if it is longer, but never through an entity."""
        document = Document(example.text, example.words)
        by_rule = self.encoder.split(document)
        words = cut_words(by_rule, (edge for entity in example.entities for edge in (entity.start, entity.end)))
        new_cuts = {start for start, _ in words} - {start for start, _ in by_rule}
        counts["inside_words"] += sum(entity.start in new_cuts or entity.end in new_cuts for entity in example.entities)
        spans = self._spans(example, words, counts)
        is_unknown = np.zeros(len(words), bool)
        for characters in example.unknown:
            is_unknown[slice(*overlapping(words, *characters))] = True
        kind = self.gap_kinds.get(example.complete_for)
        encoded = self.encoder.encode(document, words)
        for start, end in pairwise(self._cuts(encoded, spans)):
            own = spans[bisect_left(spans, start, key=itemgetter(0)) : bisect_left(spans, end, key=itemgetter(0))]
            gaps = [] if kind is None else [(0, end - start, kind)]
            if example.unknown:
                edges = np.flatnonzero(np.diff(is_unknown[start:end], prepend=False, append=False)).tolist()
                gaps += [(left, right, UNKNOWN) for left, right in zip(edges[::2], edges[1::2], strict=True)]
            shifted = [(left - start, right - start, label) for left, right, label in own]
            yield Part(encoded.words(start, end), shifted, gaps, (number, words[start][0], words[end - 1][1]))

    def _spans(self, example: Example, words: Sequence[Range], counts: Counter[str]) -> list[WordSpan]:
        spans = {(*overlapping(words, e.start, e.end), self.label_ids[e.label]) for e in example.entities}
        if any(start >= end for start, end, _ in spans):
            beginning = example.text[:40]
            raise NerError(f"An entity has nothing visible in it, in the text that begins {beginning!r}.")
        flat = flattened(sorted(spans, key=outer_first), self.flatten)
        kept = [span for span in flat if span[1] - span[0] <= (self.max_width or len(words))]
        counts.update(flattened=len(spans) - len(flat), too_wide=len(flat) - len(kept))
        return kept

    def _cuts(self, text: EncodedText, spans: Sequence[WordSpan]) -> list[int]:
        if len(text.subwords) <= self.encoder.capacity:
            return [0, len(text.starts)] if len(text.starts) else []
        is_free = np.ones(len(text.starts) + 1, bool)
        for start, end, _ in spans:
            is_free[start + 1 : end] = False
        free = np.flatnonzero(is_free)
        return free[self._groups(_bounds(text)[free])].tolist()

    def _groups(self, places: np.ndarray) -> list[int]:
        """Indices into `places`, from the first to the last, that are as near to a window's core apart as can be."""
        chosen = [0]
        while chosen[-1] < len(places) - 1:
            furthest = int(places.searchsorted(places[chosen[-1]] + self.encoder.core, "right")) - 1
            chosen.append(max(chosen[-1] + 1, furthest))
        return chosen


def make_row(before: EncodedText, parts: Sequence[Part], after: EncodedText) -> dict[str, Any]:
    whole = join_texts([before, *(part.text for part in parts), after])
    return {
        "subwords": whole.subwords.ravel(),
        "starts": whole.starts,
        "ends": whole.ends,
        "start": len(before.starts),
        "end": len(whole.starts) - len(after.starts),
        "length": len(whole.subwords),
        "text_lengths": [len(part.text.starts) for part in parts],
        "spans": [number for text, part in enumerate(parts) for span in part.spans for number in (text, *span)],
        "gaps": [number for text, part in enumerate(parts) for gap in part.gaps for number in (text, *gap)],
        "sources": [number for part in parts for number in part.source],
    }


def text_of_row(row: Mapping[str, Any]) -> EncodedText:
    return EncodedText(np.reshape(row["subwords"], (-1, 3)), np.asarray(row["starts"]), np.asarray(row["ends"]))


def _bounds(text: EncodedText) -> np.ndarray:
    """Each word's first subword, and then the end of the text."""
    return np.append(text.starts, len(text.subwords))


def records(numbers: Sequence[int], size: int) -> list[tuple[int, ...]]:
    """A row's flat list of numbers as tuples."""
    return list(zip(*(numbers[first::size] for first in range(size)), strict=True))
