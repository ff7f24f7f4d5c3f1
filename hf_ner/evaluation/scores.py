"""Precision, recall and F1 of exact matches: the same start, the same end and the same label."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from hf_ner.data.example import Entity, Example

# Beside a trained model: the losses and scores that training logged.
HISTORY_NAME = "training_history.json"


@dataclass(slots=True)
class Tally:
    """Counts of entities by label, gathered one text at a time. The tallies of several processes add up.

    An entity that is listed twice in one text counts once.
    """

    gold: Counter[str] = field(default_factory=Counter)
    predicted: Counter[str] = field(default_factory=Counter)
    correct: Counter[str] = field(default_factory=Counter)

    def add(self, gold: Iterable[Entity], predicted: Iterable[Entity]) -> None:
        """Count the entities of one text."""
        gold, predicted = set(gold), set(predicted)
        self.gold.update(entity.label for entity in gold)
        self.predicted.update(entity.label for entity in predicted)
        self.correct.update(entity.label for entity in gold & predicted)

    def __add__(self, other: "Tally") -> "Tally":
        return Tally(self.gold + other.gold, self.predicted + other.predicted, self.correct + other.correct)

    @property
    def labels(self) -> list[str]:
        """Every label that is in the gold data or was predicted."""
        return sorted(self.gold.keys() | self.predicted.keys())

    def scores(self) -> dict[str, Any]:
        """Micro precision, recall and F1 from 0 to 1, the mean F1 of `labels`, and the figures of each label."""
        per_label = {
            label: match_scores(self.correct[label], self.gold[label], self.predicted[label]) for label in self.labels
        }
        return {
            **match_scores(self.correct.total(), self.gold.total(), self.predicted.total()),
            "macro_f1": ratio(sum(scores["f1"] for scores in per_label.values()), len(per_label)),
            "per_label": per_label,
        }


def tally(pairs: Iterable[tuple[Example, list[Entity]]]) -> Tally:
    """Counts each example's predictions against its labels."""
    total = Tally()
    for example, found in pairs:
        total.add(example.entities, example.judged(found))
    return total


def match_scores(correct: int, gold: int, predicted: int) -> dict[str, Any]:
    """Precision, recall, F1 and support from the three counts."""
    return {
        "precision": ratio(correct, predicted),
        "recall": ratio(correct, gold),
        "f1": ratio(2 * correct, gold + predicted),
        "support": gold,
    }


def ratio(part: float, whole: float) -> float:
    """`part / whole`, where nothing out of nothing is 0, as in conlleval and seqeval."""
    return part / whole if whole else 0.0
