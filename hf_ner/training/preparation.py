"""Labelled texts as rows of subwords and word spans, kept in the `datasets` Arrow cache."""

import logging
from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
from datasets import Dataset, Features, List, Value
from datasets.fingerprint import Hasher

from hf_ner.modeling.configuration import Observed
from hf_ner.modeling.errors import NerError
from hf_ner.modeling.spans import OVERLAPS, depths, keep_compatible, outer_first, overlap_of
from hf_ner.modeling.subwords import EncodedText, SubwordSplitter
from hf_ner.modeling.windows import Windowing
from hf_ner.modeling.words import cut_words, split_words
from hf_ner.version import __version__

logger = logging.getLogger(__name__)

WordSpan = tuple[int, int, int]

# A row is trained on its words `start` to `end`, and `spans` count from `start`. Any other words are context.
_FEATURES = Features(
    {
        "pieces": List(Value("int32")),
        "bounds": List(Value("int32")),
        "start": Value("int32"),
        "end": Value("int32"),
        "spans": List(Value("int32")),
        "length": Value("int32"),
        # How many of the text's entities were left out or fit no word boundary; counted on its first row.
        "flattened": Value("int32"),
        "too_wide": Value("int32"),
        "inside_words": Value("int32"),
    }
)


@dataclass(frozen=True)
class RowMaker:
    subwords: SubwordSplitter
    windowing: Windowing
    word_rule: str
    label_ids: dict[str, int]
    flatten: str | None
    max_width: int | None

    def __call__(self, texts: Sequence[str], entities: Sequence[Sequence[dict[str, Any]]]) -> dict[str, list[Any]]:
        rows = [row for example in zip(texts, entities, strict=True) for row in self.rows(*example)]
        return {column: [row.get(column, 0) for row in rows] for column in _FEATURES}

    def rows(self, text: str, entities: Sequence[dict[str, Any]]) -> Iterator[dict[str, Any]]:
        by_rule = split_words(text, self.word_rule)
        words = cut_words(by_rule, (entity[edge] for entity in entities for edge in ("start", "end")))
        new_cuts = {start for start, _ in words} - {start for start, _ in by_rule}
        starts, ends = [start for start, _ in words], [end for _, end in words]
        spans = {
            (bisect_left(starts, entity["start"]), bisect_right(ends, entity["end"]), self.label_ids[entity["label"]])
            for entity in entities
        }
        if any(start >= end for start, end, _ in spans):
            raise NerError(f"An entity has nothing but white space in it, in the text that begins {text[:40]!r}.")
        flat = self._flattened(sorted(spans, key=outer_first))
        kept = [span for span in flat if span[1] - span[0] <= (self.max_width or len(words))]
        counts = {
            "flattened": len(spans) - len(flat),
            "too_wide": len(flat) - len(kept),
            "inside_words": sum(entity["start"] in new_cuts or entity["end"] in new_cuts for entity in entities),
        }
        encoded = self.subwords(text, words)
        for start, end in pairwise(self._cuts(encoded, kept)):
            own = kept[bisect_left(kept, start, key=_start) : bisect_left(kept, end, key=_start)]
            yield self._row(encoded, start, end, own) | (counts if start == 0 else {})

    def _flattened(self, spans: list[WordSpan]) -> list[WordSpan]:
        if self.flatten is None:
            return spans
        preferred = sorted(spans, key=lambda span: span[1] - span[0], reverse=self.flatten == "outer")
        kept = keep_compatible((span[:2] for span in preferred), "flat")
        return sorted((preferred[index] for index in kept), key=outer_first)

    def _cuts(self, text: EncodedText, spans: Sequence[WordSpan]) -> list[int]:
        """Where a text is cut into rows of about a window each: never through an entity."""
        if len(text.pieces) <= self.windowing.capacity:
            return [0, text.num_words] if text.num_words else []
        is_free = np.ones(text.num_words + 1, bool)
        for start, end, _ in spans:
            is_free[start + 1 : end] = False
        free = np.flatnonzero(is_free)
        free_pieces, index, cuts = text.bounds[free], 0, [0]
        while cuts[-1] < text.num_words:
            index = max(index + 1, int(free_pieces.searchsorted(free_pieces[index] + self.windowing.core, "right")) - 1)
            cuts.append(int(free[index]))
        return cuts

    def _row(self, text: EncodedText, start: int, end: int, spans: Sequence[WordSpan]) -> dict[str, Any]:
        first = int(text.bounds.searchsorted(text.bounds[start] - self.windowing.context))
        last = int(text.bounds.searchsorted(text.bounds[end] + self.windowing.context, "right")) - 1
        pieces, bounds = text.words(first, last)
        return {
            "pieces": pieces,
            "bounds": bounds,
            "start": start - first,
            "end": end - first,
            "spans": [number for left, right, label in spans for number in (left - start, right - start, label)],
            "length": len(pieces),
        }


def _start(span: WordSpan) -> int:
    return span[0]


def prepare_rows(model: Any, dataset: Dataset, digest: str, flatten: str | None) -> Dataset:
    """The training rows of `dataset`, from the cache if its contents and the model's reading of text are unchanged."""
    config, tokenizer = model.config, model.tokenizer
    subwords, windowing = model.text_encoding()
    label_ids = {label: index for index, label in enumerate(config.labels)}
    settings = (windowing, config.word_rule, label_ids, flatten, getattr(config, "max_span_width", None))
    vocabulary = tokenizer.backend_tokenizer.to_str() if tokenizer.is_fast else sorted(tokenizer.get_vocab().items())
    return dataset.map(
        RowMaker(subwords, *settings),
        batched=True,
        batch_size=256,
        input_columns=["text", "entities"],
        remove_columns=dataset.column_names,
        features=_FEATURES,
        new_fingerprint=Hasher.hash((__version__, digest, vocabulary, config.case_embedding, repr(settings))),
        desc="Preparing",
    )


def observe_rows(rows: Dataset, config: Any) -> Observed:
    """What the rows show. It stops if the head cannot learn them, and tells of every entity that is not trained on."""
    counts, totals = Counter[int](), Counter[str]()
    longest, depth, overlap, shared = 0, 1, OVERLAPS[0], False
    for batch in rows.remove_columns(["pieces", "bounds"]).iter(batch_size=1000):
        totals.update({column: sum(values) for column, values in batch.items() if column != "spans"})
        for numbers in filter(None, batch["spans"]):
            ranges = list(zip(numbers[::3], numbers[1::3], strict=True))
            layers = depths(ranges)
            counts.update(numbers[2::3])
            totals["overlapping"] += sum(layer > 0 for layer in layers)
            longest, depth = max(longest, *(end - start for start, end in ranges)), max(depth, max(layers) + 1)
            overlap = max(overlap, overlap_of(ranges), key=OVERLAPS.index)
            shared = shared or len(set(ranges)) < len(ranges)
    _report(totals, config)
    label_counts = {config.labels[index]: count for index, count in sorted(counts.items())}
    return Observed(label_counts, totals["end"] - totals["start"], longest, depth, overlap, shared)


def _report(totals: Counter[str], config: Any) -> None:
    if totals["overlapping"] and not config.nested:
        raise NerError(
            f"{totals['overlapping']:,} training entities overlap another, and this model finds only flat ones. Use "
            "--model span to learn them all, or --flatten outer or --flatten inner to keep one layer."
        )
    if totals["flattened"]:
        logger.warning(
            "Flattening leaves %d entities out of training. They still count in scores.", totals["flattened"]
        )
    if totals["too_wide"]:
        logger.warning("%d training entities are wider than max_span_width and are left out.", totals["too_wide"])
    if totals["inside_words"]:
        logger.warning(
            "%d training entities start or end inside a word. They are trained on, but in new text only "
            "--word_rule characters could find such a boundary.",
            totals["inside_words"],
        )
