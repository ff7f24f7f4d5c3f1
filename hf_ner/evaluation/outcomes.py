"""What became of each entity of a text: found, found in part, missed or made up."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass
from enum import StrEnum
from operator import attrgetter
from typing import Self

from hf_ner.data.example import Entity, Example

reading_order = attrgetter("start", "end", "label")

# Who may pair up, closest first. Shared edges come before mere overlap, which keeps nested entities apart.
_KINSHIPS: tuple[Callable[[Entity], Hashable], ...] = (
    attrgetter("start", "end"),
    attrgetter("start", "label"),
    attrgetter("end", "label"),
    attrgetter("label"),
    lambda _: None,
)


class Kind(StrEnum):
    CORRECT = "correct"
    WRONG_TYPE = "wrong_type"
    WRONG_BOUNDARY = "wrong_boundary"
    WRONG_TYPE_AND_BOUNDARY = "wrong_type_and_boundary"
    MISSED = "missed"
    SPURIOUS = "spurious"


@dataclass(frozen=True, slots=True)
class Outcome:
    """A gold entity and the prediction that answers it. One of the two may be absent."""

    gold: Entity | None
    predicted: Entity | None

    @property
    def entities(self) -> list[Entity]:
        return [entity for entity in (self.gold, self.predicted) if entity]

    @property
    def kind(self) -> Kind:
        gold, predicted = self.gold, self.predicted
        if predicted is None:
            return Kind.MISSED
        if gold is None:
            return Kind.SPURIOUS
        if gold.start == predicted.start and gold.end == predicted.end:
            return Kind.CORRECT if gold.label == predicted.label else Kind.WRONG_TYPE
        return Kind.WRONG_BOUNDARY if gold.label == predicted.label else Kind.WRONG_TYPE_AND_BOUNDARY


@dataclass(frozen=True, slots=True)
class JudgedText:
    """An example, its gold and predicted entities in reading order, and outcomes that hold each of them once.

    `unjudged` counts the predictions that partial labels say nothing about, which are in none of these.
    """

    example: Example
    gold: list[Entity]
    predicted: list[Entity]
    outcomes: list[Outcome]
    correct: int
    unjudged: int = 0

    @classmethod
    def judge(cls, example: Example, predictions: Iterable[Entity]) -> Self:
        found = set(predictions)
        gold, predicted = set(example.entities), set(example.judged(found))
        # Entities are equal whatever their score, and it is the prediction that holds the score.
        matches = [Outcome(Entity(*reading_order(entity)), entity) for entity in predicted if entity in gold]
        outcomes = [*matches, *_mistakes(gold - predicted, predicted - gold)]
        outcomes.sort(key=lambda outcome: reading_order(outcome.gold or outcome.predicted))
        in_order = sorted(gold, key=reading_order), sorted(predicted, key=reading_order)
        return cls(example, *in_order, outcomes, len(matches), len(found) - len(predicted))


def _mistakes(gold: set[Entity], predicted: set[Entity]) -> Iterator[Outcome]:
    for kinship in _KINSHIPS:
        if not (gold and predicted):
            break
        candidates = _grouped(predicted, kinship)
        for key, group in _grouped(gold, kinship).items():
            for wanted, found in _overlapping_pairs(group, candidates[key]):
                gold.remove(wanted)
                predicted.remove(found)
                yield Outcome(wanted, found)
    yield from (Outcome(entity, None) for entity in gold)
    yield from (Outcome(None, entity) for entity in predicted)


def _grouped(entities: Iterable[Entity], key: Callable[[Entity], Hashable]) -> defaultdict[Hashable, list[Entity]]:
    groups = defaultdict(list)
    for entity in sorted(entities, key=reading_order):
        groups[key(entity)].append(entity)
    return groups


def _overlapping_pairs(gold: list[Entity], predicted: list[Entity]) -> Iterator[tuple[Entity, Entity]]:
    """Pair two sorted lists one to one, in a single sweep."""
    i = j = 0
    while i < len(gold) and j < len(predicted):
        if gold[i].end <= predicted[j].start:
            i += 1
        elif predicted[j].end <= gold[i].start:
            j += 1
        else:
            yield gold[i], predicted[j]
            i, j = i + 1, j + 1
