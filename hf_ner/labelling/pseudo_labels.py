"""Labels that a model writes: what it is sure of, with the rest marked as unknown."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace

from datasets import Dataset

from hf_ner.data.example import Example, in_order
from hf_ner.data.tagging import predictions
from hf_ner.modeling.pipeline import NerPipeline
from hf_ner.modeling.spans import Schema

DEFAULT_CONFIDENCE = 0.8


def pseudo_label(
    ner: NerPipeline,
    examples: Iterable[Example],
    confidence: float = DEFAULT_CONFIDENCE,
    types: Collection[str] | None = None,
    least_scores: Mapping[str, float] | None = None,
) -> Iterator[Example]:
    """Each example, completed for `types` (by default all) by the pipeline `ner`. Its own labels stay, and win.

    A place is unknown unless the model has `confidence` either in an entity there, or in there being none. An entity of
    a type in `least_scores` needs that score instead.
    """
    schema = ner.tagger.schema
    types = leaf_types(schema, schema.labels if types is None else types)
    for example, found in predictions(ner, examples, near_misses=1 - confidence):
        taken = {place for entity in example.entities for part in entity.parts for place in range(*part)}
        entities, unknown = list(example.entities), list(example.unknown)
        for entity in found:
            if entity.label is not None and entity.label not in types:
                continue
            is_sure = (entity.score or 0) >= (least_scores or {}).get(entity.label, confidence)
            if entity.label and is_sure and all(taken.isdisjoint(range(*part)) for part in entity.parts):
                entities.append(replace(entity, score=None))
            else:
                unknown.append((entity.start, entity.end))
        yield replace(
            example,
            entities=tuple(in_order(entities)),
            complete_for=tuple(sorted(types.union(example.complete_for or ()))),
            unknown=tuple(sorted(set(unknown))),
        )


@dataclass(frozen=True)
class Quota:
    """Up to `share` of the teacher's entities are kept. `label_counts` divide that among the types.

    Under one confidence for all types, those that the teacher finds easy crowd out the others, more so in each round.
    """

    share: float
    label_counts: Mapping[str, int]

    def least_scores(self, ner: NerPipeline, sample: Iterable[Example]) -> dict[str, float]:
        """For each type that has a quota, the score at which `sample` fills it."""
        scores = defaultdict(list)
        for _, found in predictions(ner, sample):
            for entity in found:
                if entity.label in self.label_counts:
                    scores[entity.label].append(entity.score or 0)
        kept, labelled = self.share * sum(map(len, scores.values())), sum(self.label_counts[label] for label in scores)
        return {
            label: sorted(own)[-math.ceil(kept * self.label_counts[label] / labelled) :][0]
            for label, own in scores.items()
        }


def complete_only_for(dataset: Dataset, types: Iterable[str]) -> Dataset:
    """`dataset`, with the examples that were complete for all types now complete only for `types`."""
    names = sorted(types)
    return dataset.map(
        lambda given: {"complete_for": [names if own is None else own for own in given]},
        input_columns="complete_for",
        batched=True,
        features=dataset.features,
        keep_in_memory=True,
    )


def leaf_types(schema: Schema, labels: Iterable[str]) -> set[str]:
    """Labels that are complete for a parent type would be so for all that is under it."""
    return set(labels) - set(schema.parents.values())
