"""Focal loss and class weights, for types of very different frequency."""

from dataclasses import dataclass
from typing import Any, Literal

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

from .options import option

ClassWeighting = Literal["none", "inverse", "effective"]


@dataclass(kw_only=True, repr=False, eq=False)
class ImbalanceOptions:
    """The options of the heads that can lean towards hard or rare examples."""

    focal_gamma: float = option(0.0, "Focal loss exponent; 0 is cross-entropy.", within=(0, 10))
    class_weights: ClassWeighting = option(
        "none", "Weigh types by inverse frequency or by effective number, as hierarchical does."
    )
    effective_beta: float = option(
        0.998, "An effective-number weight stops falling at about 1 / (1 - beta) examples.", within=(0, 0.999999)
    )


def focal_loss(log_probabilities: Tensor, gamma: float) -> Tensor:
    """The loss for each log-probability of a right answer."""
    if not gamma:
        return -log_probabilities
    # The clamp keeps the gradient finite at probability 1 when gamma is under 1.
    return -log_probabilities * (-torch.expm1(log_probabilities)).clamp(min=1e-12) ** gamma


def log_unlabelled(logits: Tensor, missing: Tensor | None) -> Tensor:
    """The log-probability of seeing no label: there is no entity, or there is one and its label is `missing`."""
    if missing is None:
        return logsigmoid(-logits)
    return logsigmoid(-logits) - logsigmoid(-logits - missing)


def pooled_missing(missing: Tensor, config: Any, labels: list[int]) -> Tensor:
    """`missing` (batch, words) for an entity that may have any of `labels`, each as likely as in the training data."""
    counts = missing.new_tensor(config.label_counts())[labels].clamp(min=1)
    return (missing[..., labels] + (counts / counts.sum()).log()).logsumexp(-1).clamp(max=0)


def class_weights(config: Any) -> Tensor:
    """A weight for each of the config's labels, scaled so that the average training entity weighs 1."""
    sizes = torch.tensor(config.label_counts(), dtype=torch.float64).clamp(min=1)
    worth = {"none": sizes**0, "inverse": sizes, "effective": 1 - config.effective_beta**sizes}[config.class_weights]
    return (sizes.sum() / (sizes / worth).sum() / worth).float()
