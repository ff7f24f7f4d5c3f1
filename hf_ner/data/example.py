"""The one shape that labelled text has inside hf-ner, whatever file it came from."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, groupby, pairwise
from operator import itemgetter
from typing import Any, Self

from hf_ner.modeling.text import join_words

# The start and end of each word, in characters.
Offsets = Sequence[tuple[int, int]]
# The first word of an entity, the word after its last, and its type.
WordSpan = tuple[int, int, str]

# `a.conll:7`, `a.json:1 (record 7)`, `a.parquet, row 7`, `a.xml, document 7`, or only a file.
_ORIGIN = re.compile(r"(?P<file>.*?)(?:(?::|, row )(?P<line>\d+)(?: \(record (?P<record>\d+)\))?|, document .*)?", re.S)


@dataclass(frozen=True, slots=True, order=True)
class Entity:
    """A span of the text, in characters with the end exclusive. Only a prediction has a `score`.

    A discontinuous entity lists its parts in `fragments`, and `start` and `end` enclose them all.
    """

    start: int
    end: int
    label: str
    score: float | None = field(default=None, compare=False)
    fragments: tuple[tuple[int, int], ...] = ()

    @classmethod
    def from_prediction(cls, entity: Mapping[str, Any]) -> Self:
        """From one of the dicts that the pipeline returns."""
        return cls(entity["start"], entity["end"], entity["entity_group"], entity["score"], fragments_in(entity))

    @classmethod
    def from_row(cls, entity: Mapping[str, Any]) -> Self:
        """From one of the `entities` of a dataset's row, or of a record of our JSON."""
        return cls(entity["start"], entity["end"], entity["label"], entity.get("score"), fragments_in(entity))

    def to_row(self) -> dict[str, Any]:
        row = {"start": self.start, "end": self.end, "label": self.label}
        return row | {"fragments": list(map(list, self.fragments))} if self.fragments else row

    @property
    def parts(self) -> tuple[tuple[int, int], ...]:
        """The ranges that it covers: its fragments, or the one from `start` to `end`."""
        return self.fragments or ((self.start, self.end),)

    @property
    def edges(self) -> tuple[int, ...]:
        """Every offset at which it, or a fragment of it, starts or ends."""
        return tuple(chain(*self.fragments)) if self.fragments else (self.start, self.end)

    def over(self, parts: Offsets) -> Self:
        """The same entity on other ranges, one or several."""
        fragments = tuple(parts) if len(parts) > 1 else ()
        return replace(self, start=parts[0][0], end=max(end for _, end in parts), fragments=fragments)

    def text_in(self, text: str) -> str:
        """Its own characters of `text`, with a space for each gap."""
        return " ".join(text[start:end] for start, end in self.parts)

    def shifted(self, by: int) -> Self:
        fragments = tuple((start + by, end + by) for start, end in self.fragments)
        return replace(self, start=self.start + by, end=self.end + by, fragments=fragments)


def fragments_in(entity: Mapping[str, Any]) -> tuple[tuple[int, int], ...]:
    return tuple((start, end) for start, end in fragments) if (fragments := entity.get("fragments")) else ()


def in_order(entities: Iterable[Entity]) -> list[Entity]:
    """By start, then outer before inner, then by label."""
    return sorted(entities, key=lambda entity: (entity.start, -entity.end, entity.label, entity.fragments))


@dataclass(frozen=True, slots=True)
class Example:
    """A text and its entities. `words` holds the file's own word boundaries, and is empty for raw text.

    `features` has the other columns (part of speech...) of each word, `fields` the other fields of the record as
    the file had them, and `origin` the file and line, for messages.

    Labels can be partial. `complete_for` lists the types of which no entity is missing, and None means all. Within
    each of the `unknown` ranges of characters, entities of any type may be missing.
    """

    text: str
    entities: tuple[Entity, ...] = ()
    words: tuple[tuple[int, int], ...] = ()
    id: str | None = None
    document_id: str | None = None
    features: tuple[tuple[str, ...], ...] = ()
    fields: dict[str, Any] = field(default_factory=dict, hash=False)
    origin: str = field(default="", compare=False)
    complete_for: tuple[str, ...] | None = None
    unknown: tuple[tuple[int, int], ...] = ()
    # A column or a comment gave `document_id`, so that a number there is not just a count of `-DOCSTART-` rows.
    names_document: bool = field(default=False, compare=False, repr=False)
    # It is a line of plain text, so its neighbours may be of the same letter or even the same sentence.
    is_line: bool = field(default=False, compare=False, repr=False)

    @property
    def is_partial(self) -> bool:
        return self.complete_for is not None or bool(self.unknown)

    @property
    def has_fragments(self) -> bool:
        return any(entity.fragments for entity in self.entities)

    def location(self) -> dict[str, str | int]:
        """Where known: its `file`, the `line` or row that it starts on, its `record` there, and its `id`."""
        match = _ORIGIN.fullmatch(self.origin)
        parts = match.groupdict() if match else {}
        found = {name: part if name == "file" else int(part) for name, part in parts.items() if part}
        return found if self.id is None else found | {"id": self.id}

    def may_lack(self, entity: Entity) -> bool:
        """Whether `entity` could be right without having been labelled."""
        if self.complete_for is not None and entity.label not in self.complete_for:
            return True
        return any(start <= entity.start and entity.end <= end for start, end in self.unknown)

    def judged(self, found: Iterable[Entity]) -> list[Entity]:
        """Those of the predictions `found` that the labels show to be right or wrong.

        Of the entities that the example may lack, that leaves those that have the span of a labelled one or cross it.
        A discontinuous entity crosses none.
        """
        if not self.is_partial:
            return list(found)
        places = {entity.parts for entity in self.entities}
        edges = sorted((edge, *parts[0]) for parts in places if len(parts) == 1 for edge in parts[0])

        def crosses(entity: Entity) -> bool:
            first = bisect_right(edges, entity.start, key=itemgetter(0))
            inside = edges[first : bisect_left(edges, entity.end, key=itemgetter(0))]
            return any(start < entity.start or entity.end < end for _, start, end in inside)

        return [e for e in found if e.parts in places or not self.may_lack(e) or (not e.fragments and crosses(e))]

    def slice(self, start: int, end: int) -> Self:
        """The characters `start` to `end`, with the entities and words that lie wholly among them."""
        end = min(end, len(self.text))
        first = bisect_left(self.words, start, key=itemgetter(0))
        stop = bisect_right(self.words, end, key=itemgetter(1))
        clipped = ((max(left, start), min(right, end)) for left, right in self.unknown)
        return replace(
            self,
            text=self.text[start:end],
            entities=tuple(e.shifted(-start) for e in self.entities if start <= e.start and e.end <= end),
            words=tuple((left - start, right - start) for left, right in self.words[first:stop]),
            features=self.features[first:stop],
            unknown=tuple((left - start, right - start) for left, right in clipped if left < right),
        )

    @classmethod
    def from_row(cls, row: Mapping[str, Any]) -> Self:
        """From a row of a dataset made by `load_ner_dataset`. Only `text` and `entities` are required."""
        return cls(
            text=row["text"],
            entities=tuple(map(Entity.from_row, row["entities"])),
            words=tuple(zip(row.get("word_starts", ()), row.get("word_ends", ()), strict=True)),
            id=row.get("id"),
            document_id=row.get("document_id"),
            complete_for=None if row.get("complete_for") is None else tuple(row["complete_for"]),
            unknown=tuple((part["start"], part["end"]) for part in row.get("unknown") or ()),
        )

    def to_row(self) -> dict[str, Any]:
        return {
            "text": self.text,
            "entities": [entity.to_row() for entity in self.entities],
            "word_starts": [start for start, _ in self.words],
            "word_ends": [end for _, end in self.words],
            "id": self.id,
            "document_id": self.document_id,
            "complete_for": None if self.complete_for is None else list(self.complete_for),
            "unknown": [{"start": start, "end": end} for start, end in self.unknown],
        }


def example_from_words(words: Sequence[str], spans: Iterable[WordSpan]) -> Example:
    text, offsets = join_words(words)
    return Example(text, entities_at(offsets, spans), tuple(offsets))


def entities_at(offsets: Offsets, spans: Iterable[WordSpan]) -> tuple[Entity, ...]:
    return tuple(Entity(offsets[start][0], offsets[end - 1][1], label) for start, end, label in spans)


def locate_words(words: Iterable[str], text: str) -> Offsets | None:
    """Where each word is in `text`, or None if the words do not spell it."""
    offsets, position = [], 0
    for word in words:
        start = text.find(word, position)
        if start < 0 or text[position:start].strip():
            return None
        position = start + len(word)
        offsets.append((start, position))
    return None if text[position:].strip() else offsets


def words_fit(words: Offsets, text: str) -> bool:
    """Whether the words are in order and within the text."""
    edges = [0, *chain.from_iterable(words), len(text)]
    return edges == sorted(edges)


def spell_words(words: Iterable[str], spaces: Iterable[bool]) -> tuple[str, Offsets]:
    """The text of words whose file says which of them a space follows, and where each word is in it."""
    pieces, offsets, position = [], [], 0
    for word, space in zip(words, spaces, strict=True):
        pieces.append(word + " " * space)
        offsets.append((position, position + len(word)))
        position += len(pieces[-1])
    return "".join(pieces)[: offsets[-1][1] if offsets else 0], offsets


def ranges_where(flags: Iterable[bool], words: Offsets) -> tuple[tuple[int, int], ...]:
    """The characters of each run of words that are flagged."""
    runs = (list(run) for flagged, run in groupby(zip(flags, words, strict=True), key=itemgetter(0)) if flagged)
    return tuple((run[0][1][0], run[-1][1][1]) for run in runs)


def cut_words(words: Sequence[tuple[int, int]], cuts: Iterable[int]) -> list[tuple[int, int]]:
    """`words`, with each one split at every offset of `cuts` that falls inside it."""
    inner = set(cuts).difference(*zip(*words, strict=True))
    if not inner:
        return list(words)
    return [
        part
        for start, end in words
        for part in pairwise([start, *(offset for offset in range(start + 1, end) if offset in inner), end])
    ]
