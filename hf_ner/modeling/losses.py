"""Focal loss and class weights, for types of very different frequency."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor

from .configuration import option

ClassWeighting = Literal["none", "inverse", "effective"]
# A type's weight stops falling once it has about 1 / (1 - beta) examples.
_EFFECTIVE_BETA = 0.999


@dataclass(kw_only=True, repr=False, eq=False)
class ImbalanceOptions:
    """The options of the heads that can lean towards hard or rare examples."""

    focal_gamma: float = option(0.0, "Focal loss exponent; 0 is cross-entropy.", within=(0, 10))
    class_weights: ClassWeighting = option("none", "Weigh types by inverse frequency or by effective number.")


def focal_loss(log_probabilities: Tensor, gamma: float) -> Tensor:
    """The loss for each log-probability of a right answer."""
    if not gamma:
        return -log_probabilities
    # The clamp keeps the gradient finite at probability 1 when gamma is under 1.
    return -log_probabilities * (-torch.expm1(log_probabilities)).clamp(min=1e-12) ** gamma


def class_weights(counts: Sequence[int], weighting: ClassWeighting) -> Tensor:
    """A weight per class, scaled so that the average example weighs 1."""
    sizes = torch.tensor(counts, dtype=torch.float64).clamp(min=1)
    weights = {"none": sizes**0, "inverse": 1 / sizes, "effective": 1 / (1 - _EFFECTIVE_BETA**sizes)}[weighting]
    return (weights * sizes.sum() / (weights * sizes).sum()).float()
