"""How likely a label is to be missing, in each kind of partly labelled text."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import torch
from torch import Tensor

from hf_ner.modeling.tree import path_to
from hf_ner.training.survey import Contents, Kind

logger = logging.getLogger(__name__)

_ASSUMED_SHARE = 0.5
# Text that is said to be partly labelled is never taken for complete.
_HIGHEST_SHARE = 0.95
# With fewer entities than this in completely labelled text, their rate is not known.
_FEWEST_ENTITIES = 10


@dataclass(frozen=True)
class Gaps:
    """`missing[kinds[complete_for], label]` is the log-probability that an entity has been left unlabelled.

    The last row is that of the ranges where nothing is known.
    """

    kinds: dict[Kind, int]
    missing: Tensor  # (kinds + 1, labels)

    @classmethod
    def of(cls, config: Any, train: Contents, others: Sequence[Contents], labelled_share: float | None) -> Self:
        parents = config.schema.parents
        paths = {label: set(path_to(label, parents)) for label in config.labels}
        table = {}
        for kind in train.sizes:
            if kind is None or not (open_labels := [label for label, path in paths.items() if path.isdisjoint(kind)]):
                continue
            shares = dict.fromkeys(paths, 1.0) | dict.fromkeys(open_labels, 0.0)
            for label in filter(train.counts[kind].get, open_labels):
                rate = train.counts[kind][label] / train.sizes[kind]
                full_rate = _full_rate(label, [train, *others])
                estimate = min(rate / full_rate, _HIGHEST_SHARE) if full_rate else _ASSUMED_SHARE
                shares[label] = estimate if labelled_share is None else labelled_share
            table[kind] = list(shares.values())
            if taken := [f"{label} {shares[label]:.0%}" for label in open_labels if shares[label]]:
                logger.info("Taking partly labelled text to have these shares of its labels: %s.", ", ".join(taken))
        labelled = torch.tensor([*table.values(), [0.0] * len(paths)])
        return cls({kind: index for index, kind in enumerate(table)}, torch.log1p(-labelled))


def _full_rate(label: str, splits: Sequence[Contents]) -> float | None:
    """Entities per character, in the text that has all its labels of this type."""
    complete = [(split, kind) for split in splits for kind in split.sizes if kind is None or label in kind]
    count = sum(split.counts[kind][label] for split, kind in complete)
    return count / sum(split.sizes[kind] for split, kind in complete) if count >= _FEWEST_ENTITIES else None
