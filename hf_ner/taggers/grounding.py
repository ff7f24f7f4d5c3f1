"""Finding where in a text the mentions are that a language model has copied from it."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import accumulate, groupby
from typing import NamedTuple

from hf_ner.modeling.spans import Range, Span
from hf_ner.modeling.text import normalize, split_words

# The score of an entity whose place or type is a guess. At distill's default confidence, such a place is unknown.
GUESSED = 0.5

_IGNORED = re.compile(r"[\s\u0300-\u036f\u200c\u200d\ufe00-\ufe0f]")
_DASHES = str.maketrans("‐‒–—−", "-----")


class Mention(NamedTuple):
    text: str
    label: str


def ground(text: str, mentions: Sequence[Mention], nested: bool = False) -> tuple[list[Span], int]:
    """The spans of `mentions`, which are in the order of `text`, and the number of those that are not in it.

    Each mention takes the next place where it occurs. A further place, which the model did not list, gets the same type
    with the score `GUESSED`, and so does a place that it gave two types.
    """
    mentions = [Mention(" ".join(written.split()), label) for written, label in mentions]
    free = _places(text, Counter(mention.text for mention in mentions), nested)
    spans: list[Span] = []
    last: dict[str, int] = {}
    position = dropped = 0
    for written, label in mentions:
        if free[written]:
            place = next((place for place in free[written] if place[0] >= position), free[written][0])
            free[written].remove(place)
            position, last[written] = place[0], len(spans)
            spans.append(Span(*place, label, 1.0))
        elif written not in last:
            dropped += 1
        elif not any(span.label == label and text[slice(*span[:2])] == written for span in spans):
            span = spans[last[written]]
            spans[last[written]] = span if span.label == label else span._replace(score=GUESSED)
    repeats = [Span(*place, spans[index].label, GUESSED) for written, index in last.items() for place in free[written]]
    return spans + repeats, dropped


def unplaced(text: str, mentions: set[str], spans: Sequence[Span]) -> list[Span]:
    """Near misses where `text` has one of `mentions` that got no span, being of another type or a part of a word."""
    left = mentions - {text[span.start : span.end] for span in spans} - {""}
    covered = {at for span in spans for at in range(span.start, span.end)}
    places = (match.span() for written in sorted(left) for match in re.finditer(re.escape(written), text))
    return [Span(*place, None, 1.0) for place in places if not covered.issuperset(range(*place))]


def _places(text: str, counts: Counter[str], nested: bool) -> dict[str, list[Range]]:
    """Where each mention may be. Longer ones choose first, and worse matches count only if there are too few better."""
    search = _Search(text)
    found = {written: list(search.occurrences(written)) for written in counts}
    holders: list[list[Range]] = [[] for _ in text]

    def spelling(place: Range) -> str:
        return " ".join(text[slice(*place)].split())

    def rivals(place: Range) -> set[Range]:
        return {rival for held in holders[slice(*place)] for rival in held}

    def fits(place: Range) -> bool:
        return all(nested and rival != place and rival[0] <= place[0] < place[1] <= rival[1] for rival in rivals(place))

    chosen: dict[str, list[Range]] = {written: [] for written in counts}
    for written in sorted(counts, key=lambda written: -len(_fold(written))):
        ranked = sorted(
            ((search.cuts_word(place), spelling(place) != written, bool(rivals(place))), place)
            for place in found[written]
            if spelling(place) == written or spelling(place) not in counts
        )
        for _, equals in groupby(ranked, key=lambda pair: pair[0]):
            if len(chosen[written]) >= counts[written]:
                break
            for place in filter(fits, (place for _, place in equals)):
                chosen[written].append(place)
                for held in holders[slice(*place)]:
                    held.append(place)
    return {written: sorted(places) for written, places in chosen.items()}


class _Search:
    """Matches runs of words, whatever their case, spacing, width and accents. `500mg` has the words `500` and `mg`."""

    def __init__(self, text: str) -> None:
        words = [(word, folded) for word in split_words(text, "shapes", True) if (folded := _fold(text[slice(*word)]))]
        offsets = [0, *accumulate(len(folded) for _, folded in words)]
        self._folded = "".join(folded for _, folded in words)
        self._starts = {offset: word[0] for offset, (word, _) in zip(offsets, words, strict=False)}
        self._ends = {offset: word[1] for offset, (word, _) in zip(offsets[1:], words, strict=True)}
        self._whole_edges = {edge for word in split_words(text, "words", True) for edge in word}

    def occurrences(self, mention: str) -> Iterator[Range]:
        wanted, at = _fold(mention), -1
        while wanted and (at := self._folded.find(wanted, at + 1)) >= 0:
            if at in self._starts and at + len(wanted) in self._ends:
                yield self._starts[at], self._ends[at + len(wanted)]

    def cuts_word(self, place: Range) -> bool:
        return not self._whole_edges.issuperset(place)


@lru_cache(maxsize=4096)
def _fold(text: str) -> str:
    return _IGNORED.sub("", unicodedata.normalize("NFKD", normalize(text).casefold())).translate(_DASHES)
