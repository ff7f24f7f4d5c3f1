"""Labels that a model writes: what it is sure of, with the rest marked as unknown."""

import logging
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any

from datasets import Dataset

from hf_ner.data.example import Example, in_order
from hf_ner.data.tagging import predictions
from hf_ner.modeling.pipeline import NerPipeline
from hf_ner.training.survey import Contents, examples_in

logger = logging.getLogger(__name__)

DEFAULT_CONFIDENCE = 0.8


def pseudo_label(
    ner: Any,
    examples: Iterable[Example],
    confidence: float = DEFAULT_CONFIDENCE,
    types: Collection[str] | None = None,
    least_scores: Mapping[str, float] | None = None,
) -> Iterator[Example]:
    """Each example, completed for `types` (by default all) by the pipeline `ner`. Its own labels stay, and win.

    A place is unknown unless the model has `confidence` either in an entity there, or in there being none. An entity of
    a type in `least_scores` needs that score instead.
    """
    types = _leaves(ner.model.config, ner.model.config.labels if types is None else types)
    for example, found in predictions(ner, examples, near_misses=1 - confidence):
        taken = {place for entity in example.entities for place in range(entity.start, entity.end)}
        entities, unknown = list(example.entities), list(example.unknown)
        for entity in found:
            if entity.label is not None and entity.label not in types:
                continue
            is_sure = (entity.score or 0) >= (least_scores or {}).get(entity.label, confidence)
            if entity.label and is_sure and taken.isdisjoint(range(entity.start, entity.end)):
                entities.append(replace(entity, score=None))
            else:
                unknown.append((entity.start, entity.end))
        yield replace(
            example,
            entities=tuple(in_order(entities)),
            complete_for=tuple(sorted(types.union(example.complete_for or ()))),
            unknown=tuple(sorted(set(unknown))),
        )


def with_learned_types(model: Any, dataset: Dataset, contents: Contents, device: Any) -> Dataset:
    """`dataset`, with the model's own labels for the types that it has learned and that some texts say nothing of.

    Left unknown, those types would get no gradient, and fade as the encoder changes. That goes for the model's
    doubtful decisions too, so it stands by all of them.
    """
    learned = _leaves(model.config, model.learned_labels)
    # Text that is complete for no type is there to teach the types that it has labels for.
    unlabelled = {
        kind: types
        for kind, counts in contents.counts.items()
        if kind is not None and (types := learned.difference(kind or counts))
    }
    if not unlabelled:
        return dataset
    names = ", ".join(sorted({name for types in unlabelled.values() for name in types}))
    logger.info("The model labels %s itself where the data does not, so as not to forget them.", names)
    ner = NerPipeline(model, device=device)

    def complete(batch: dict[str, list[Any]]) -> dict[str, list[Any]]:
        examples = list(examples_in(batch))
        for kind, types in unlabelled.items():
            places = [place for place, example in enumerate(examples_in(batch)) if example.complete_for == kind]
            labelled = pseudo_label(ner, [examples[place] for place in places], 0, types)
            for place, example in zip(places, labelled, strict=True):
                examples[place] = example
        rows = [example.to_row() for example in examples]
        return {column: [row[column] for row in rows] for column in rows[0]}

    completed = dataset.map(
        complete, batched=True, features=dataset.features, keep_in_memory=True, new_fingerprint="completed"
    )
    model.train()
    return completed


def _leaves(config: Any, labels: Iterable[str]) -> set[str]:
    """Labels that are complete for a parent type would be so for all that is under it."""
    return set(labels) - set(config.parents().values())
