"""Scoring a model during and after training, through the same pipeline that its users get."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import tee
from typing import Any

from hf_ner.data.example import Entity, Example
from hf_ner.evaluation.scores import Tally
from hf_ner.modeling.words import SplitText

HISTORY_NAME = "training_history.json"


def as_input(example: Example) -> SplitText:
    return SplitText(example.text, example.words, document_id=example.document_id)


def predictions(ner: Any, examples: Iterable[Example]) -> Iterator[tuple[Example, list[Entity]]]:
    """Each example with the entities that the pipeline `ner` finds in it."""
    examples, inputs = tee(examples)
    for example, found in zip(examples, ner(map(as_input, inputs)), strict=True):
        yield example, [Entity.from_prediction(entity) for entity in found]


def tally(pairs: Iterable[tuple[Example, list[Entity]]]) -> Tally:
    total = Tally()
    for example, found in pairs:
        total.add(example.entities, example.judged(found))
    return total


def share_of(document_ids: Sequence[str | None], index: int, count: int) -> range:
    """The texts for one of `count` processes. A document stays whole, since its texts may be each other's context."""

    def edge(share: int) -> int:
        place = len(document_ids) * share // count
        while 0 < place < len(document_ids) and None is not document_ids[place] == document_ids[place - 1]:
            place += 1
        return place

    return range(edge(index), edge(index + 1))
