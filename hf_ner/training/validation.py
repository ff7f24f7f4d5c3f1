"""Scoring a model during and after training, through the same pipeline that its users get."""

from collections.abc import Iterable, Iterator
from itertools import tee
from typing import Any

from hf_ner.data.example import Entity, Example
from hf_ner.evaluation.scores import Tally
from hf_ner.modeling.words import SplitText

HISTORY_NAME = "training_history.json"
# Nearest to one half first, so that a tie goes to the plainest choice.
THRESHOLDS = sorted((step / 20 for step in range(2, 19)), key=lambda threshold: abs(threshold - 0.5))


def predictions(ner: Any, examples: Iterable[Example], **options: Any) -> Iterator[tuple[Example, list[Entity]]]:
    """Each example with the entities that the pipeline `ner` finds in it."""
    examples, inputs = tee(examples)
    for example, found in zip(
        examples, ner((SplitText(example.text, example.words) for example in inputs), **options), strict=True
    ):
        yield example, [Entity.from_prediction(entity) for entity in found]


def tally(pairs: Iterable[tuple[Example, list[Entity]]]) -> Tally:
    total = Tally()
    for example, found in pairs:
        total.add(example.entities, found)
    return total


def tally_by_threshold(pairs: Iterable[tuple[Example, list[Entity]]]) -> list[Tally]:
    """A tally for each of `THRESHOLDS`, from predictions made at the lowest."""
    totals = [Tally() for _ in THRESHOLDS]
    for example, found in pairs:
        for threshold, total in zip(THRESHOLDS, totals, strict=True):
            total.add(example.entities, [entity for entity in found if (entity.score or 0) >= threshold])
    return totals
