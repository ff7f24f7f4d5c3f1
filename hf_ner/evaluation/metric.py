"""The span metric, as a module of the `evaluate` library that needs no network."""

from collections.abc import Mapping, Sequence
from typing import Any

import datasets
import evaluate

from hf_ner.data.example import Entity
from hf_ner.data.report import Report
from hf_ner.data.schemes import SCHEMES, TagDecoder, split_tag
from hf_ner.evaluation.scores import EntityLike, Figures, Tally, as_entity
from hf_ner.modeling.errors import NerError

Labelling = Sequence[EntityLike] | Sequence[str]

_INPUTS = """
Args:
    predictions: for each text, its entities: dicts with `start`, `end` and `label` (or `entity_group`),
        and `fragments` if they are discontinuous. Or its tags, one per word, in any scheme with prefixes.
        A stray `I-` starts an entity, as in conlleval.
    references: for each text, its gold entities in the same form.
Returns:
    `precision`, `recall`, `f1` and `macro_f1` from 0 to 1, `support`, and `per_label`; and the scores of the
    `discontinuous` entities alone, if there are any.
"""


class SpanMetric(evaluate.Metric):
    """Exact-match precision, recall and F1 of any kind of entities. On flat tags it equals seqeval.

    ```python
    gold = [[{"start": 10, "end": 14, "label": "LOC"}]]
    SpanMetric().compute(predictions=ner(["We met in Oslo"]), references=gold)["f1"]
    # 1.0
    ```
    """

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        # Only several processes need the cache files, through which they pool their batches.
        kwargs.setdefault("keep_in_memory", kwargs.get("num_process", 1) == 1)
        super().__init__(*args, **kwargs)

    def add(self, *, prediction: Labelling, reference: Labelling) -> None:
        """Add the predicted and the gold entities of one text."""
        self.add_batch(predictions=[prediction], references=[reference])

    def add_batch(self, *, predictions: Sequence[Labelling], references: Sequence[Labelling]) -> None:
        """Add the predicted and the gold entities of several texts."""
        if len(predictions) != len(references):
            raise NerError(
                f"There are predictions for {len(predictions):,} texts and references for {len(references):,}. "
                "Give one list for each text, an empty one where it has no entity."
            )
        for number, (predicted, gold) in enumerate(zip(predictions, references, strict=True)):
            if _tag_count(predicted) != _tag_count(gold):
                raise NerError(
                    f"predictions[{number}] has {_tag_count(predicted)} tags and references[{number}] has "
                    f"{_tag_count(gold)}. Give one tag per word on both sides, or entities on both sides."
                )
        super().add_batch(predictions=list(map(_rows, predictions)), references=list(map(_rows, references)))

    def _info(self) -> evaluate.MetricInfo:
        offset, label = datasets.Value("int64"), datasets.Value("string")
        fragments = datasets.List(datasets.List(offset))
        spans = datasets.List({"start": offset, "end": offset, "label": label, "fragments": fragments})
        return evaluate.MetricInfo(
            description="Exact-match precision, recall and F1 of labelled spans.",
            citation="",
            inputs_description=_INPUTS,
            features=datasets.Features({"predictions": spans, "references": spans}),
        )

    def _compute(self, *, predictions: list[list[EntityLike]], references: list[list[EntityLike]]) -> Figures:
        counts = Tally()
        for gold, predicted in zip(references, predictions, strict=True):
            counts.add(map(as_entity, gold), map(as_entity, predicted))
        return counts.scores()


def _tag_count(labelling: Labelling) -> int:
    if isinstance(labelling, str | Mapping):
        raise NerError(f"Got {labelling!r} where a list should be. Give a list for each text, even for a single one.")
    return sum(isinstance(item, str) for item in labelling)


def _rows(labelling: Sequence[Any]) -> list[dict[str, Any]]:
    entities = _decode(labelling) if _tag_count(labelling) else map(as_entity, labelling)
    return [{"fragments": []} | entity.to_row() for entity in entities]


def _decode(tags: Sequence[str]) -> list[Entity]:
    for tag in tags:
        if not isinstance(tag, str) or split_tag(tag) is None:
            raise NerError(f"{tag!r} is not a tag. Give tags such as O, B-PER and I-PER.")
    # Unless it is strict, a tagging reads every scheme by the same rules.
    return [Entity(*span) for span in TagDecoder(SCHEMES["iob2"]).decode(tags, str, Report())]
