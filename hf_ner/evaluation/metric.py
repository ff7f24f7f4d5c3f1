"""The span metric, as a module of the `evaluate` library that needs no network."""

from collections.abc import Iterable, Sequence
from typing import Any

import datasets
import evaluate

from hf_ner.evaluation.entities import EntityLike, as_entity
from hf_ner.evaluation.scores import Tally
from hf_ner.modeling.errors import NerError

_INPUTS = """
Args:
    predictions: for each text, its entities: dicts with `start`, `end` and `label` (or `entity_group`).
    references: for each text, its gold entities in the same form.
Returns:
    `precision`, `recall`, `f1` and `macro_f1` from 0 to 1, `support`, and `per_label`.
"""


class SpanMetric(evaluate.Metric):
    """Exact-match precision, recall and F1 of flat or nested entities. On flat tags it equals seqeval.

    >>> gold = [[{"start": 10, "end": 14, "label": "LOC"}]]
    >>> SpanMetric().compute(predictions=ner(["We met in Oslo"]), references=gold)["f1"]
    1.0
    """

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        # Only several processes need the cache files, through which they pool their batches.
        kwargs.setdefault("keep_in_memory", kwargs.get("num_process", 1) == 1)
        super().__init__(*args, **kwargs)

    def add(self, *, prediction: Iterable[EntityLike], reference: Iterable[EntityLike]) -> None:
        """Add the predicted and the gold entities of one text."""
        self.add_batch(predictions=[prediction], references=[reference])

    def add_batch(
        self, *, predictions: Sequence[Iterable[EntityLike]], references: Sequence[Iterable[EntityLike]]
    ) -> None:
        """Add the predicted and the gold entities of several texts."""
        if len(predictions) != len(references):
            raise NerError(
                f"There are predictions for {len(predictions):,} texts and references for {len(references):,}. "
                "Give one list for each text, an empty one where it has no entity."
            )
        super().add_batch(predictions=list(map(_rows, predictions)), references=list(map(_rows, references)))

    def _info(self) -> evaluate.MetricInfo:
        spans = datasets.List(
            {"start": datasets.Value("int64"), "end": datasets.Value("int64"), "label": datasets.Value("string")}
        )
        return evaluate.MetricInfo(
            description="Exact-match precision, recall and F1 of labelled spans.",
            citation="",
            inputs_description=_INPUTS,
            features=datasets.Features({"predictions": spans, "references": spans}),
        )

    def _compute(self, *, predictions: list[list[EntityLike]], references: list[list[EntityLike]]) -> dict[str, Any]:
        tally = Tally()
        for gold, predicted in zip(references, predictions, strict=True):
            tally.add(map(as_entity, gold), map(as_entity, predicted))
        return tally.scores()


def _rows(entities: Iterable[EntityLike]) -> list[dict[str, Any]]:
    return [{"start": entity.start, "end": entity.end, "label": entity.label} for entity in map(as_entity, entities)]
