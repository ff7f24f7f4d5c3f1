"""Choosing which texts to label next: those that put right the most words for each word read.

A word is worth the chance that the tagger has it wrong, and more if the same word is in doubt all over the pool. Texts
are picked greedily, and each pick makes its words worth less, so that one name does not fill the batch.
"""

import heapq
import logging
import math
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import NamedTuple
from zlib import crc32

import numpy as np

from hf_ner.data.example import Example, Offsets
from hf_ner.data.options import ReadOptions
from hf_ner.data.splits import Sources, find_splits, listed
from hf_ner.data.texts import read_texts
from hf_ner.data.writing import Record
from hf_ner.modeling.errors import NerError
from hf_ner.modeling.text import STANDS_ALONE, overlapping, split_words

logger = logging.getLogger(__name__)

# The `near_misses` to tag with. A word that is less likely than this to be wrong is not in doubt.
NEAR_MISS_FLOOR = 0.02
# Rules and LLMs are sure of everything. With these floors they still get varied names, and then varied words.
_LEAST_ENTITY_DOUBT, _LEAST_WORD_DOUBT = 1e-2, 1e-4
# What a word is still worth after each pick that has it.
_DECAY = 0.6
# Opening a text costs a person as much as reading so many words. Without it, fragments would fill the batch.
_WORDS_PER_TEXT = 6
# Words are counted by their hashes, so that a vocabulary of any size takes the same memory.
_BUCKETS = 2**20
# The shortlist is halved when it holds so many budgets, and so many words.
_SHORTLIST_BUDGETS, _SHORTLIST_WORDS = 8, 100_000
_DIGIT = re.compile(r"\d")


@dataclass(frozen=True)
class Budget:
    """At most so many texts, and so many words in all."""

    texts: int | None = None
    words: int | None = None

    def __post_init__(self) -> None:
        for flag, limit in {"--least_confident": self.texts, "--word_budget": self.words}.items():
            if limit is not None and limit < 1:
                raise NerError(f"{flag} must be at least 1, not {limit}.")

    def share(self, texts: int, words: int) -> float:
        """How much of it they use. Over 1 is too much."""
        return max(texts / (self.texts or math.inf), words / (self.words or math.inf))


class _Candidate(NamedTuple):
    example: Example
    entities: list[Record]
    confidence: float
    words: int
    buckets: np.ndarray  # of its distinct words
    doubts: np.ndarray  # the chance that each is wrong

    def gain(self, worth: np.ndarray) -> float:
        return float(self.doubts @ worth[self.buckets]) / (self.words + _WORDS_PER_TEXT)

    def with_confidence(self) -> Example:
        fields = {f"input_{key}" if key == "confidence" else key: value for key, value in self.example.fields.items()}
        return replace(self.example, fields=fields | {"confidence": self.confidence})


def choose(
    tagged: Iterable[tuple[Example, Sequence[Record]]],
    budget: Budget,
    labelled: Iterable[Example] = (),
    min_score: float = 0,
) -> list[tuple[Example, list[Record]]]:
    """The texts that are most worth labelling, the best first. Memory grows with the budget, and not with the pool.

    Args:
        tagged: Each text with what the pipeline returns for it. Entities show no doubt about a name that was passed
            over, so tag with `near_misses=NEAR_MISS_FLOOR`. Blank texts and repeats are skipped.
        budget: How much to choose.
        labelled: Texts to skip, whatever their spacing.
        min_score: An entity that scores less is a doubt like any other, but is not returned.

    Returns:
        Each text with its entities. Its field `confidence` is that of the tagger's least sure decision in it.
    """
    if not 0 <= min_score <= 1:
        raise NerError(f"min_score is a probability, so it must be between 0 and 1, not {min_score}.")
    done = {hash(_unspaced(example)) for example in labelled}
    counts = np.zeros(_BUCKETS)
    shortlist: dict[str, _Candidate] = {}
    words = skipped = too_long = 0
    for example, found in tagged:
        if hash(text := _unspaced(example)) in done:
            skipped += bool(text)
            continue
        candidate = _candidate(example, found)
        counts[candidate.buckets] += 1
        if budget.share(1, candidate.words) > 1:
            too_long += 1
        elif candidate.words and text not in shortlist:
            shortlist[text] = candidate
            words += candidate.words
        if words >= _SHORTLIST_WORDS and budget.share(len(shortlist), words) >= _SHORTLIST_BUDGETS:
            half = Budget(budget.texts and (len(shortlist) + 1) // 2, budget.words and words // 2)
            shortlist = {_unspaced(kept.example): kept for kept in _greedy(shortlist.values(), counts, half)}
            words = sum(kept.words for kept in shortlist.values())
    picks = list(_greedy(shortlist.values(), counts, budget))
    if done:
        logger.info("Left out %s texts that are labelled already.", f"{skipped:,}")
    if too_long:
        logger.warning("Left out %s texts that are longer than the whole --word_budget.", f"{too_long:,}")
    logger.info("Chose %s texts, with %s words.", f"{len(picks):,}", f"{sum(pick.words for pick in picks):,}")
    return [(pick.with_confidence(), list(_sure_enough(pick.entities, min_score))) for pick in picks]


def every_text(sources: Sources, options: ReadOptions) -> Iterator[Example]:
    """Those of every split, and those of tasks that were skipped or are still to do: none should go out again."""
    for source in listed(sources):
        for split in find_splits(source, options, labelled=False):
            yield from read_texts(source, options, split=split)


def _sure_enough(entities: Iterable[Record], min_score: float) -> Iterator[Record]:
    """As under the pipeline's `min_score`, an entity of a hierarchical model first backs off to a coarser type."""
    for entity in entities:
        if entity["score"] >= min_score:
            yield entity
        elif path := [step for step in entity.get("path") or () if step["score"] >= min_score]:
            yield entity | {"entity_group": path[-1]["label"], "score": path[-1]["score"], "path": path}


def _greedy(candidates: Collection[_Candidate], counts: np.ndarray, budget: Budget) -> Iterator[_Candidate]:
    """Gains only ever fall, so a candidate that is still on top with its gain renewed is the best."""
    worth = np.log1p(counts)
    heap = [(-candidate.gain(worth), index, candidate) for index, candidate in enumerate(candidates)]
    heapq.heapify(heap)
    texts = words = 0
    while heap:
        earlier, index, candidate = heapq.heappop(heap)
        if budget.share(texts + 1, words + candidate.words) > 1:
            continue
        if (gain := candidate.gain(worth)) < -earlier:
            heapq.heappush(heap, (-gain, index, candidate))
            continue
        worth[candidate.buckets] *= _DECAY
        texts, words = texts + 1, words + candidate.words
        yield candidate


def _candidate(example: Example, found: Sequence[Record]) -> _Candidate:
    words = example.words or split_words(example.text, skip_invisible=True)
    doubts, confidence = [_LEAST_WORD_DOUBT] * len(words), 1.0
    for span in found:
        is_entity = span["entity_group"] is not None
        sureness = span["score"] if is_entity else 1 - span["score"]
        confidence = min(confidence, sureness)
        for start, end in span.get("fragments") or [(span["start"], span["end"])]:
            for index in range(*overlapping(words, start, end)):
                doubts[index] = max(doubts[index], 1 - sureness, _LEAST_ENTITY_DOUBT)
    highest: dict[int, float] = {}
    for spelling, doubt in zip(_spellings(example.text, words), doubts, strict=True):
        # Where a word is clear, it says little about the places where it is not, so the two count apart.
        bucket = crc32(spelling.encode(errors="replace"), doubt >= NEAR_MISS_FLOOR) % _BUCKETS
        highest[bucket] = max(doubt, highest.get(bucket, 0))
    entities = [span for span in found if span["entity_group"] is not None]
    arrays = np.fromiter(highest, np.intp), np.fromiter(highest.values(), float)
    return _Candidate(example, entities, confidence, len(words), *arrays)


def _spellings(text: str, words: Offsets) -> list[str]:
    """Each word, with case and digits set aside. A Chinese character says too little, and takes the next one along."""
    text = _DIGIT.sub("0", text)
    spellings = [text[start:end].casefold() for start, end in words]
    return [word + following if STANDS_ALONE.match(word) else word for word, following in pairwise([*spellings, ""])]


def _unspaced(example: Example) -> str:
    """A column file and raw text space the same sentence differently."""
    return "".join(example.text.split())
