"""Labels that a model writes: what it is sure of, with the rest marked as unknown."""

import logging
from typing import Any

from datasets import Dataset

from hf_ner.labelling.pseudo_labels import leaf_types, pseudo_label
from hf_ner.modeling.pipeline import NerPipeline
from hf_ner.training.survey import Contents, examples_in

logger = logging.getLogger(__name__)


def with_learned_types(model: Any, dataset: Dataset, contents: Contents, device: Any) -> Dataset:
    """`dataset`, with the model's own labels for the types that it has learned and that some texts say nothing of.

    Left unknown, those types would get no gradient, and fade as the encoder changes. That goes for the model's
    doubtful decisions too, so it stands by all of them.
    """
    learned = leaf_types(model.config, model.learned_labels)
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
