"""Entities as spans: what a tagger takes and gives, how they may overlap, and the tags that spell them."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import pairwise
from typing import Any, Literal, NamedTuple

from .errors import NerError

Range = tuple[int, int]
Overlap = Literal["flat", "nested", "crossing"]

OUTSIDE = "O"
UNTYPED = "ENTITY"  # the type of an entity whose tags are a bare B, I and so on
GAP = -1  # among span labels, the type of a range that is left out of the entity before it
_PREFIXED = re.compile(r"(?P<role>[BIMELSUW])(?:[-_](?P<type>\S.*))?", re.IGNORECASE | re.DOTALL)
_SUFFIXED = re.compile(r"(?P<type>\S.+|[^\sBIMELSUW])[-_](?P<role>[BIMELSUW])")
_AS_BIOES = str.maketrans("MLUW", "IESS")
# Training scripts give these to padding, special tokens and the later subwords of a word.
_PLACEHOLDER = re.compile(r"O|X|PAD|\[\w+\]|</?\w+>")


class Span(NamedTuple):
    """From `start` to before `end`. A near miss has no `label`, and `details` become further keys of the entity.

    A discontinuous entity has `fragments` among its details: the ranges that `start` and `end` enclose.
    """

    start: int
    end: int
    label: str | None
    score: float
    details: Mapping[str, Any] = {}

    @property
    def fragments(self) -> tuple[Range, ...]:
        return tuple(map(tuple, self.details["fragments"])) if "fragments" in self.details else ()

    @property
    def parts(self) -> tuple[Range, ...]:
        """The ranges that it covers: its fragments, or the one from `start` to `end`."""
        return self.fragments or ((self.start, self.end),)

    def over(self, parts: Sequence[Range]) -> "Span":
        """The same entity on one range or several."""
        details = {name: value for name, value in self.details.items() if name != "fragments"}
        details |= {"fragments": [[int(start), int(end)] for start, end in parts]} if len(parts) > 1 else {}
        return Span(parts[0][0], parts[-1][1], self.label, self.score, details)

    def in_characters(self, words: Sequence[Range]) -> "Span":
        """For a span that counts `words`."""
        start, end, label, score, details = self
        if "fragments" in details:
            return self.over([(words[first][0], words[stop - 1][1]) for first, stop in self.fragments])
        return Span(words[start][0], words[end - 1][1], label, score, details)


@dataclass(frozen=True)
class Document:
    """A text to tag, with the offsets of its words if it came as words."""

    text: str
    words: Sequence[Range] = ()
    document_id: Any = field(default=None, kw_only=True)


class TagOptions(NamedTuple):
    """What a call of the pipeline asks of its tagger. See `NerPipeline`."""

    min_score: float | None = None
    near_misses: float | None = None
    batch_size: int | None = None
    ignore_labels: Collection[str] = ()
    per_word: bool = False  # a span for every word, with its tag as the label; a tagger may refuse this


class Schema(NamedTuple):
    """The entities that a tagger can find."""

    labels: Sequence[str]
    parents: Mapping[str, str] = {}  # where the types form a tree
    overlap: Overlap = "flat"
    shared_spans: bool = False  # whether a span can have several types
    splits_words: bool = False  # whether an entity can start or end inside a word that the caller gave
    multiline: Collection[str] = ()  # the types that can run across the lines of a list or an address

    def resolve(self, spans: Iterable[Span]) -> list[Span]:
        """The spans that are left when, best first, each rules out its repeats and those that may not overlap it.

        A discontinuous entity shares words with others as a rule, so `flat` asks only that it neither holds another
        nor lies within one.
        """
        best: dict[tuple[Any, ...], Span] = {}
        for span in sorted(spans, key=lambda span: -span.score):
            best.setdefault((span.parts, self.shared_spans and span.label), span)
        whole = [span for (parts, _), span in best.items() if len(parts) == 1]
        kept = [whole[index] for index in keep_compatible(whole, self.overlap, repeats=self.shared_spans)]
        kept += [span for (parts, _), span in best.items() if len(parts) > 1]
        if self.overlap != "flat" or len(whole) == len(best):
            return kept
        kept.sort(key=lambda span: -span.score)
        return [kept[index] for index in keep_uncontained(span.parts for span in kept)]


def outer_first(span: Sequence[Any]) -> tuple[int, int, Any]:
    """The sort key of every list of entities: by start, then outer before inner, then by label."""
    return span[0], -span[1], span[2]


def as_labels(parts: Sequence[Range], label: int) -> list[tuple[int, int, int]]:
    """An entity as span labels: its start, end and type, and then each of its gaps."""
    return [(parts[0][0], parts[-1][1], label), *((left[1], right[0], GAP) for left, right in pairwise(parts))]


def from_labels(labels: Iterable[Sequence[int]]) -> list[tuple[list[Range], int]]:
    """The parts and the type of each entity among one text's span labels."""
    entities: list[tuple[list[Range], int]] = []
    for start, end, label in labels:
        if label != GAP:
            entities.append(([(start, end)], label))
        elif (parts := entities[-1][0] if entities else []) and parts[-1][0] < start < end < parts[-1][1]:
            parts[-1:] = (parts[-1][0], start), (end, parts[-1][1])
        else:
            raise NerError(f"The gap {[start, end, label]} must follow its entity and lie within it, in order.")
    return entities


def join_fragments(text: str, fragments: Iterable[Range]) -> list[Range]:
    """`fragments` in order, with those that overlap or have only white space between them made one."""
    joined: list[Range] = []
    for start, end in sorted(fragments):
        if joined and not text[joined[-1][1] : start].strip():
            joined[-1] = joined[-1][0], max(joined[-1][1], end)
        else:
            joined.append((start, end))
    return joined


def keep_compatible(spans: Iterable[Sequence[Any]], overlap: Overlap, *, repeats: bool = False) -> list[int]:
    """The indices of the spans that fit beside those kept before them. `repeats` lets a range occur twice."""
    covering: dict[int, list[Range]] = {}
    kept = []
    for index, (start, end, *_) in enumerate(spans):
        rivals = {rival for position in range(start, end) for rival in covering.get(position, ())}
        crosses = any((start - left) * (end - right) > 0 for left, right in rivals)
        breaks_rule = {"flat": bool(rivals), "nested": crosses, "crossing": False}[overlap]
        if not breaks_rule and (repeats or (start, end) not in rivals):
            kept.append(index)
            for position in range(start, end):
                covering.setdefault(position, []).append((start, end))
    return kept


def keep_uncontained(entities: Iterable[Sequence[Range]]) -> list[int]:
    """The indices of the entities, each given as its parts, that neither hold nor lie within one kept before them."""
    covering: dict[int, list[frozenset[int]]] = {}
    kept = []
    for index, parts in enumerate(entities):
        own = frozenset(position for part in parts for position in range(*part))
        rivals = set().union(*(covering.get(position, ()) for position in own))
        if not any(own <= rival or rival <= own for rival in rivals):
            kept.append(index)
            for position in own:
                covering.setdefault(position, []).append(own)
    return kept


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
