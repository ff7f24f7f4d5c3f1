"""What is kept of a model's results on labelled text."""

from collections.abc import Iterable

from hf_ner.data.example import Entity, Example
from hf_ner.evaluation.scores import Tally

HISTORY_NAME = "training_history.json"


def tally(pairs: Iterable[tuple[Example, list[Entity]]]) -> Tally:
    total = Tally()
    for example, found in pairs:
        total.add(example.entities, example.judged(found))
    return total
