"""Labelled texts as the rows that a model trains on: about a window of subwords each, with spans in words."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from operator import itemgetter
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch
from datasets import Dataset, Features, List, Value
from torch import Tensor

from hf_ner.data.example import Example, cut_words
from hf_ner.data.flattening import flattened, without_fragments
from hf_ner.data.survey import CompleteFor
from hf_ner.labelling.augmentation import Augmenter
from hf_ner.modeling.errors import NerError
from hf_ner.modeling.nesting import depths
from hf_ner.modeling.spans import Document, Range, as_labels, from_labels, outer_first
from hf_ner.modeling.subwords import EncodedText, TextEncoder, Window, join_texts
from hf_ner.modeling.text import overlapping
from hf_ner.modeling.windows import buffers

WordSpan = tuple[int, int, int]

# Among the rows of `Rows.missing`, the one for a range in which nothing is known.
UNKNOWN = -1
# How many of a passage's entities were left out or fit no word boundary. They are counted on its first row.
COUNTS = ("discontinuous", "flattened", "too_wide", "invisible", "inside_words")
# How a row is stored. Its words `start` to `end` are trained on, and are one text or several. Any others are context.
FEATURES = Features(
    subwords=List(Value("int32")),  # the fields of an `EncodedText`
    starts=List(Value("int32")),
    ends=List(Value("int32")),
    characters=List(Value("int32")),
    start=Value("int32"),
    end=Value("int32"),
    length=Value("int32"),
    text_lengths=List(Value("int32")),
    spans=List(Value("int32")),  # text, start, end and label of each entity
    partial=List(Value("int32")),  # text, start, end and row of `Rows.missing` of each range that may lack labels
    sources=List(Value("int32")),  # example, first character and last character of each text
    **dict.fromkeys(COUNTS, Value("int32")),
)


class Augmentation(Protocol):
    """Its `repr` tells whether a resumed run is augmented in the same way."""

    def __call__(self, example: Example, random: np.random.Generator) -> Example: ...


class Row(NamedTuple):
    """What a data collator is given a list of: one text, a piece of a long one, or neighbours in a document."""

    windows: list[Window]  # the subwords, cut to fit the encoder
    lengths: list[int]  # each text's number of words
    spans: list[list[WordSpan]]  # each text's entities: first word, word after the last, and index of the type, or GAP
    missing: list[
        tuple[int, int, int, Tensor]
    ]  # text, start and end of each range that may lack labels, and how likely


class Segment(NamedTuple):
    """An example, or a piece of a long one, in words."""

    text: EncodedText
    spans: list[WordSpan]
    partial: list[WordSpan]
    source: tuple[int, int, int]


@dataclass(frozen=True)
class RowBuilder:
    """Turns examples into stored rows. Entities past `max_width` or `max_depth` are left out.

    So are those with gaps, unless the head learns `discontinuous` ones.
    """

    encoder: TextEncoder
    label_ids: dict[str, int]
    missing_rows: Mapping[CompleteFor, int]
    flatten: str | None
    max_width: int | None
    max_depth: int | None = None
    discontinuous: bool = False

    def __call__(self, passage: Iterable[tuple[int, Example]]) -> Iterator[dict[str, Any]]:
        """The rows of some numbered examples, which are each other's context."""
        counts = Counter[str]()
        segments = [segment for number, example in passage for segment in self.segments(number, example, counts)]
        if not segments:
            return
        whole = join_texts([segment.text for segment in segments])
        places = [0, *accumulate(len(segment.text.starts) for segment in segments)]
        bounds, context = _bounds(whole), self.encoder.context
        for first, last in pairwise(self._groups(bounds[places])):
            start, end = places[first], places[last]
            before = whole.words(int(bounds.searchsorted(bounds[start] - context)), start)
            after = whole.words(end, int(bounds.searchsorted(bounds[end] + context, "right")) - 1)
            yield _stored_row(before, segments[first:last], after) | {name: counts.pop(name, 0) for name in COUNTS}

    def segments(self, number: int, example: Example, counts: Counter[str]) -> Iterator[Segment]:
        """`example`, cut into segments of about a window if it is longer, but never through an entity."""
        if example.has_fragments and not self.discontinuous:
            counts["discontinuous"] += sum(bool(entity.fragments) for entity in example.entities)
            example = without_fragments(example)
        document = Document(example.text, example.words)
        by_rule = self.encoder.split(document)
        words = cut_words(by_rule, (edge for entity in example.entities for edge in entity.edges))
        new_cuts = {start for start, _ in words} - {start for start, _ in by_rule}
        counts["inside_words"] += sum(not new_cuts.isdisjoint(entity.edges) for entity in example.entities)
        spans = self.spans(example, words, counts)
        is_unknown = np.zeros(len(words), bool)
        for characters in example.unknown:
            is_unknown[slice(*overlapping(words, *characters))] = True
        missing_row = self.missing_rows.get(example.complete_for)
        encoded = self.encoder.encode(document, words)
        for start, end in pairwise(self._cuts(encoded, spans)):
            own = spans[bisect_left(spans, start, key=itemgetter(0)) : bisect_left(spans, end, key=itemgetter(0))]
            partial = [] if missing_row is None else [(0, end - start, missing_row)]
            if example.unknown:
                edges = np.flatnonzero(np.diff(is_unknown[start:end], prepend=False, append=False)).tolist()
                partial += [(left, right, UNKNOWN) for left, right in zip(edges[::2], edges[1::2], strict=True)]
            shifted = [(left - start, right - start, label) for left, right, label in own]
            yield Segment(encoded.words(start, end), shifted, partial, (number, words[start][0], words[end - 1][1]))

    def spans(self, example: Example, words: Sequence[Range], counts: Counter[str]) -> list[WordSpan]:
        known = [(e, self.label_ids[e.label]) for e in example.entities if e.label in self.label_ids]
        spans = {
            (*overlapping(words, entity.start, entity.end), label) for entity, label in known if not entity.fragments
        }
        in_words = {(_word_ranges(words, entity.fragments), label) for entity, label in known if entity.fragments}
        spans |= {(*parts[0], label) for parts, label in in_words if len(parts) == 1}
        visible = sorted((span for span in spans if span[0] < span[1]), key=outer_first)
        flat = flattened(visible, self.flatten)
        kept = [span for span in flat if span[1] - span[0] <= (self.max_width or len(words))]
        counts.update(
            invisible=len(spans) - len(visible), flattened=len(visible) - len(flat), too_wide=len(flat) - len(kept)
        )
        if self.max_depth:
            layers = depths([span[:2] for span in kept])
            kept = [span for span, layer in zip(kept, layers, strict=True) if layer < self.max_depth]
        gapped = [as_labels(parts, label) for parts, label in sorted(in_words) if len(parts) > 1]
        narrow = [labels for labels in gapped if labels[0][1] - labels[0][0] <= (self.max_width or len(words))]
        counts["too_wide"] += len(gapped) - len(narrow)
        entities = sorted([*([span] for span in kept), *narrow], key=lambda labels: outer_first(labels[0]))
        return [span for labels in entities for span in labels]

    def _cuts(self, text: EncodedText, spans: Sequence[WordSpan]) -> list[int]:
        if len(text.subwords) <= self.encoder.capacity:
            return [0, len(text.starts)] if len(text.starts) else []
        is_free = np.r_[True, text.ends[:-1] <= text.starts[1:], True]  # not inside a subword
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


@dataclass
class Rows(torch.utils.data.Dataset[Row]):
    """The rows that `builder` made of `examples`, as a data loader reads them.

    With `augment`, a row is built afresh in each epoch. Its changes depend on the seed, the epoch and the row alone,
    so they survive resuming and sharding.
    """

    stored: Dataset
    examples: Dataset
    builder: RowBuilder
    missing: Tensor  # (rows, types): the log-probability that an entity was left unlabelled
    config: Any
    augment: Augmentation | None = None
    seed: int = 0
    epoch: int = 0

    def __len__(self) -> int:
        return len(self.stored)

    def __getitem__(self, index: int) -> Row:
        return self.__getitems__([index])[0]

    def __getitems__(self, indices: list[int]) -> list[Row]:
        rows = self.stored.__getitems__(indices)
        if self.augment:
            numbers = list({number for row in rows for number in row["sources"][::3]})
            examples = dict(zip(numbers, map(Example.from_row, self.examples.__getitems__(numbers)), strict=True))
            rows = [self._augmented(row, examples, self.augment) for row in rows]
        return list(map(self._read, rows))

    @property
    def lengths(self) -> np.ndarray:
        return self.stored.data["length"].to_numpy()

    def stored_ids(self) -> np.ndarray:
        """The distinct tokens of the rows as they are stored."""
        ids = (np.unique(chunk.flatten().to_numpy()[::3]) for chunk in self.stored.data["subwords"].chunks)
        return np.unique(np.concatenate([*ids, self.builder.encoder.prefix, self.builder.encoder.suffix])).astype(int)

    def reachable_ids(self) -> np.ndarray | None:
        """The tokens whose embeddings are to be trained, or None for all.

        A new mention in unspaced text can make a subword with its neighbours, which keeps its pretrained embedding.
        """
        # A BiLSTM also looks up pairs of characters, and a new mention makes new pairs.
        if self.augment is not None and (type(self.augment) is not Augmenter or self.config.is_bilstm):
            return None
        # The model itself puts these in the place of other tokens.
        encoder = self.builder.encoder
        tokenizer = encoder.tokenizer
        ids = {tokenizer.unk_token_id, tokenizer.mask_token_id, tokenizer.pad_token_id} - {None}
        ids.update(self.stored_ids().tolist())
        variants = self.augment.variants(self.examples) if self.augment else ()
        # Subwords end at spaces, so each distinct run between them is encoded once.
        for runs in buffers({run for example in variants for run in example.text.split()}, len, 100_000):
            document = Document(" ".join(runs))
            ids.update(encoder.encode(document, encoder.split(document)).subwords[:, 0].tolist())
        return np.array(sorted(ids))

    def _read(self, stored: dict[str, Any]) -> Row:
        spans: list[list[WordSpan]] = [[] for _ in stored["text_lengths"]]
        for text, start, end, label in records(stored["spans"], 4):
            spans[text].append((start, end, label))
        missing = [(text, start, end, self.missing[row]) for text, start, end, row in records(stored["partial"], 4)]
        windows = self.builder.encoder.cut(_text_of(stored), stored["start"], stored["end"])
        return Row(windows, stored["text_lengths"], spans, missing)

    def _augmented(
        self, stored: dict[str, Any], examples: Mapping[int, Example], augment: Augmentation
    ) -> dict[str, Any]:
        texts, is_changed = [], False
        for number, start, end in records(stored["sources"], 3):
            example = examples[number]
            example = example if end - start == len(example.text) else example.slice(start, end)
            changed = augment(example, np.random.default_rng([self.seed, self.epoch, number, start]))
            if unknown := {entity.label for entity in changed.entities} - self.builder.label_ids.keys():
                raise NerError(f"augment gave an entity the type {min(unknown)!r}, which the model lacks.")
            texts.append((number, changed))
            is_changed |= changed != example
        counts = Counter[str]()
        segments = [segment for text in texts if is_changed for segment in self.builder.segments(*text, counts)]
        if not segments or counts["too_wide"] or not all(map(self._fits_head, segments)):
            return stored
        text = _text_of(stored)
        return _stored_row(text.words(0, stored["start"]), segments, text.words(stored["end"], len(text.starts)))

    def _fits_head(self, segment: Segment) -> bool:
        """The head was sized for the data as it is, and a new mention can be longer or deeper."""
        widest = self.config.max_width or len(segment.text.starts)
        ranges = [parts[0] for parts, _ in from_labels(segment.spans) if len(parts) == 1]
        return all(end - start <= widest for start, end, _ in segment.spans) and all(
            depth < self.config.observed.depth for depth in depths(ranges)
        )


def _word_ranges(words: Sequence[Range], fragments: Sequence[Range]) -> tuple[Range, ...]:
    """The runs of words that `fragments` cover. A gap that holds only invisible characters has no word."""
    ranges: list[Range] = []
    for start, end in (overlapping(words, *fragment) for fragment in fragments):
        if start < end:
            ranges.append((ranges.pop()[0] if ranges and ranges[-1][1] >= start else start, end))
    return tuple(ranges) or ((0, 0),)


def _stored_row(before: EncodedText, segments: Sequence[Segment], after: EncodedText) -> dict[str, Any]:
    whole = join_texts([before, *(segment.text for segment in segments), after])
    return {
        "subwords": whole.subwords.ravel(),
        "starts": whole.starts,
        "ends": whole.ends,
        "characters": whole.characters,
        "start": len(before.starts),
        "end": len(whole.starts) - len(after.starts),
        "length": len(whole.subwords),
        "text_lengths": [len(segment.text.starts) for segment in segments],
        "spans": [
            number for text, segment in enumerate(segments) for span in segment.spans for number in (text, *span)
        ],
        "partial": [
            number for text, segment in enumerate(segments) for span in segment.partial for number in (text, *span)
        ],
        "sources": [number for segment in segments for number in segment.source],
    }


def _text_of(row: Mapping[str, Any]) -> EncodedText:
    subwords, *words = (np.asarray(row[name], np.int64) for name in EncodedText._fields)
    return EncodedText(subwords.reshape(-1, 3), *words)


def _bounds(text: EncodedText) -> np.ndarray:
    """Each word's first subword, and then the end of the text."""
    return np.append(text.starts, len(text.subwords))


def records(numbers: Sequence[int], size: int) -> list[tuple[int, ...]]:
    """A row's flat list of numbers as tuples."""
    return list(zip(*(numbers[first::size] for first in range(size)), strict=True))
