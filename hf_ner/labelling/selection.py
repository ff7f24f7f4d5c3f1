"""Choosing which texts to label next."""

import heapq
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from hf_ner.data.example import Entity, Example
from hf_ner.evaluation.scores import EntityLike
from hf_ner.modeling.errors import NerError


class Pick(NamedTuple):
    example: Example
    entities: list[Any]
    confidence: float


def least_confident(tagged: Iterable[tuple[Example, Sequence[EntityLike]]], n: int) -> list[Pick]:
    """The `n` texts that the model is least sure of, the most doubtful first. Only those are held in memory.

    A text's confidence is that of its least sure decision: a product would merely pick long texts, and a mean would
    hide one doubt among sure entities. Blank texts are skipped, and so are repeats, whatever their spacing.

    Entities show no doubt about a name that was passed over, so tag with the pipeline's `near_misses`. One with
    probability p counts as 1 - p, and is not among the pick's entities. A text with neither has confidence 1. Among
    equals the longer text comes first, as more can be missing from it.
    """
    if n < 1:
        raise NerError(f"--least_confident must be at least 1, not {n}.")
    # The root is the text that is least worth keeping.
    heap: list[tuple[float, int, int, str, Pick]] = []
    kept: set[str] = set()
    for index, (example, entities) in enumerate(tagged):
        text = " ".join(example.text.split())
        if not text or text in kept:
            continue
        confidence = min(map(_confidence, entities), default=1.0)
        pick = Pick(example, [entity for entity in entities if not _is_near_miss(entity)], confidence)
        kept.add(text)
        heapq.heappush(heap, (-confidence, len(text), -index, text, pick))
        if len(heap) > n:
            kept.remove(heapq.heappop(heap)[3])
    return [item[-1] for item in sorted(heap, reverse=True)]


def _confidence(entity: EntityLike) -> float:
    score = entity.score if isinstance(entity, Entity) else entity["score"]
    if score is None:
        return 1.0
    return 1 - score if _is_near_miss(entity) else score


def _is_near_miss(entity: EntityLike) -> bool:
    return not isinstance(entity, Entity) and entity.get("entity_group", "") is None
