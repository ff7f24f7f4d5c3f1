"""Training on partial labels: how likely a label is to be missing, and keeping the types that the data lacks."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import NamedTuple, Self

import torch
from datasets import Dataset
from torch import Tensor

from hf_ner.data.dataset import entity_labels, with_fragments
from hf_ner.data.example import Example
from hf_ner.data.survey import CompleteFor, DatasetStats
from hf_ner.labelling.pseudo_labels import complete_only_for, leaf_types, pseudo_label
from hf_ner.modeling.pipeline import NerPipeline
from hf_ner.modeling.spans import Schema
from hf_ner.modeling.tree import path_to
from hf_ner.models.base import PretrainedNerModel
from hf_ner.taggers.loading import load

logger = logging.getLogger(__name__)

_ASSUMED_SHARE = 0.5
# Text that is said to be partly labelled is never taken for complete.
_HIGHEST_SHARE = 0.95
# With fewer entities than this in completely labelled text, their rate is not known.
_FEWEST_ENTITIES = 10
# From this many rows on, the model's own labels are enough to keep its types.
_ENOUGH_ROWS, _LEAST_PACE = 1000, 0.05
# The layers that score each word's tags.
_TAG_LAYERS = ("output", "emissions")


class LabelledShares(NamedTuple):
    """For each value of `complete_for` that leaves some type open, the share of each type's entities with a label."""

    shares: dict[CompleteFor, dict[str, float]]
    types: Sequence[str]

    @classmethod
    def estimate(cls, schema: Schema, data: DatasetStats, others: Sequence[DatasetStats], share: float | None) -> Self:
        """Compares each type's rate in the partial texts of `data` with that in complete ones. `share` overrides."""
        shares: dict[CompleteFor, dict[str, float]] = {}
        for complete_for, counts in data.counts.items():
            if complete_for is None:
                continue
            open_types = [name for name in schema.labels if set(path_to(name, schema.parents)).isdisjoint(complete_for)]
            if open_types:
                shares[complete_for] = dict.fromkeys(open_types, 0.0)
            for name in filter(counts.get, open_types):
                rate, full_rate = counts[name] / data.characters[complete_for], _full_rate(name, [data, *others])
                estimate = min(rate / full_rate, _HIGHEST_SHARE) if full_rate else _ASSUMED_SHARE
                shares[complete_for][name] = estimate if share is None else share
        return cls(shares, schema.labels)

    @property
    def rows(self) -> dict[CompleteFor, int]:
        return {complete_for: row for row, complete_for in enumerate(self.shares)}

    def missing(self) -> Tensor:
        """(rows + 1, types): the log-probability that an entity has no label. In the last row, nothing is known."""
        labelled = [[shares.get(name, 1.0) for name in self.types] for shares in self.shares.values()]
        return torch.log1p(-torch.tensor([*labelled, [0.0] * len(self.types)]))

    def report(self) -> None:
        for shares in self.shares.values():
            if taken := [f"{name} {share:.0%}" for name, share in shares.items() if share]:
                logger.info("Taking partly labelled text to have these shares of its labels: %s.", ", ".join(taken))


class EarlierTypes:
    """Keeps the types that a trained model finds, and that the data which it goes on training on has no labels for."""

    def __init__(self, model: PretrainedNerModel, train: DatasetStats, device: torch.device) -> None:
        self.model, self.schema, self.device = model, model.config.schema, device
        # Where the head is new, the model that it came from knows the types.
        self.earlier = load(model.earlier_model, device=device) if model.earlier_model else None
        self.known = leaf_types(
            self.schema, self.earlier.tagger.schema.labels if self.earlier else model.learned_labels
        )
        self.unlabelled = self._never_in(self.known, train.label_counts, filter(None, train.counts))
        labelled = {node for name in train.label_counts for node in path_to(name, self.schema.parents)}
        self.new = labelled.difference(model.learned_labels)

    def pace(self, rows: int) -> float:
        """The share of its usual rate at which the encoder can train on so many rows, and not lose the kept types."""
        is_about_other_types = self.new or 2 * len(self.unlabelled) >= len(self.known)
        # A new head has nothing to lose, and data that merely lacks a rare type should be learned in full.
        if self.earlier or not (self.unlabelled and is_about_other_types):
            return 1.0
        return min(max((rows / _ENOUGH_ROWS) ** 2, _LEAST_PACE), 1.0)

    @torch.no_grad()
    def start_new_tags_as_outside(self) -> None:
        """Gives the new types' tags the weights of `O`, under which the head has seen their words so far.

        The old types' names then score as low for the new tags as for `O`. From random weights, a few texts would
        teach a new tag little more than "a name", and it would take those of the old types.
        """
        rows = self._tags_of(self.new)
        for name, layer in self.model.classifier.named_modules():
            if rows and name.endswith(_TAG_LAYERS):
                layer.weight[rows], layer.bias[rows] = layer.weight[0].clone(), layer.bias[0] - 1

    @contextmanager
    def holding_weights(self) -> Iterator[None]:
        """Within the block, the kept types' tags and what the head adds to the encoder's input get no gradient.

        The model's own labels on a few texts would only tip it towards the types that those happen to have.
        """
        rows = self._tags_of(self.unlabelled)
        with ExitStack() as hooks:
            for name, weight in self.model.classifier.named_parameters():
                is_held = torch.zeros_like(weight, dtype=torch.bool)
                if name.endswith(("case_vectors", "boundary_vectors", "character_vectors", "layer_mix")):
                    is_held[:] = True
                elif name.endswith("crf.transitions"):
                    is_held[torch.tensor([0, *rows])[:, None], [0, *rows]] = True
                elif name.rpartition(".")[0].endswith((*_TAG_LAYERS, "crf")):
                    is_held[rows] = True
                if weight.requires_grad and is_held.any():
                    hooks.enter_context(weight.register_hook(partial(_without, is_held)))
            yield

    def mark(self, dataset: Dataset) -> Dataset:
        """`dataset`, which says nothing of the types that neither it nor the training data has a label for."""
        lacking = self.unlabelled and self._never_in(self.unlabelled, entity_labels(dataset))
        if not lacking or all(types is not None for types in dataset["complete_for"]):
            return dataset
        # To be complete for a parent type would be to be so for all that is under it.
        above = {node for name in lacking for node in path_to(name, self.schema.parents)}
        return complete_only_for(dataset, {*self.schema.labels, *entity_labels(dataset)} - above)

    def complete(self, dataset: Dataset, stats: DatasetStats) -> Dataset:
        """`dataset`, with the model's own labels for the known types that some texts say nothing of.

        Left unknown, those types would get no gradient, and fade as the encoder changes. That goes for the model's
        doubtful decisions too, so it stands by all of them.
        """
        # Text that is complete for no type is there to teach the types that it has labels for.
        unlabelled = {
            complete_for: types
            for complete_for, counts in stats.counts.items()
            if complete_for is not None and (types := self.known.difference(complete_for or counts))
        }
        if not unlabelled:
            return dataset
        names = ", ".join(sorted(set().union(*unlabelled.values())))
        logger.info("The model labels %s itself where the data does not, so as not to forget them.", names)
        ner = self.earlier or NerPipeline(self.model, device=self.device)

        def complete(batch: dict[str, list[object]]) -> dict[str, list[object]]:
            given = [Example.from_row(dict(zip(batch, row, strict=True))) for row in zip(*batch.values(), strict=True)]
            labelled = {
                complete_for: pseudo_label(ner, [each for each in given if each.complete_for == complete_for], 0, types)
                for complete_for, types in unlabelled.items()
            }
            rows = [
                (next(labelled[each.complete_for]) if each.complete_for in labelled else each).to_row()
                for each in given
            ]
            return {column: [row[column] for row in rows] for column in rows[0]}

        dataset = with_fragments(dataset) if getattr(ner.model.config, "discontinuous", False) else dataset
        completed = dataset.map(
            complete, batched=True, features=dataset.features, keep_in_memory=True, new_fingerprint="completed"
        )
        self.model.train()
        return completed

    def _tags_of(self, types: set[str]) -> list[int]:
        """Their places among the head's tags. `span` and `generative` have no tags."""
        parts = getattr(getattr(self.model.classifier, "tags", None), "parts", ())
        return [row for row, (_, name) in enumerate(parts) if name in types]

    def _never_in(self, types: set[str], labels: Iterable[str], complete_for: Iterable[Iterable[str]] = ()) -> set[str]:
        named = set(labels).union(*complete_for)
        return {name for name in types if named.isdisjoint(path_to(name, self.schema.parents))}


def _without(is_held: Tensor, gradient: Tensor) -> Tensor:
    return gradient.masked_fill(is_held, 0)


def _full_rate(label: str, splits: Sequence[DatasetStats]) -> float | None:
    """Entities per character, in the text that has all its labels of this type."""
    complete = [(split, types) for split in splits for types in split.counts if types is None or label in types]
    count = sum(split.counts[types][label] for split, types in complete)
    return count / sum(split.characters[types] for split, types in complete) if count >= _FEWEST_ENTITIES else None
