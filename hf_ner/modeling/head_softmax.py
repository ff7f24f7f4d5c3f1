"""Flat entities with a loss per word."""

from typing import Any

import torch
from torch import Tensor, nn

from .head_crf import FlatConfig, FlatHead
from .heads import ImbalanceOptions, class_weights, focal_loss
from .model import NerModel, Targets


class BertSoftmaxConfig(ImbalanceOptions, FlatConfig):
    model_type = "hf-ner-softmax"


class SoftmaxHead(FlatHead):
    def __init__(self, config: Any) -> None:
        super().__init__(config)
        self.output = nn.Linear(self.hidden_size, len(self.tags.names))

    def forward(self, words: Tensor) -> Tensor:
        return self.output(words)

    def tag_scores(self, features: Tensor, mask: Tensor) -> Tensor:
        return features

    def loss(self, features: Tensor, mask: Tensor, targets: Targets) -> Tensor:
        tags = self.tags.encode(targets.spans, mask)[mask]  # (words,)
        scores = features[mask].log_softmax(-1)
        log_probabilities = scores.gather(1, tags[:, None])[:, 0]
        if targets.missing is not None:
            # With no chain to tie an entity's words together, each of them pays for its missing label.
            unlabelled = targets.missing[mask].repeat_interleave(self.tags.roles, dim=1)
            agreeing = (scores + nn.functional.pad(unlabelled, (1, 0))).logsumexp(1)
            log_probabilities = torch.where(tags > 0, log_probabilities, agreeing)
        return (focal_loss(log_probabilities, self.config.focal_gamma) * self._tag_weights().to(features)[tags]).sum()

    def _tag_weights(self) -> Tensor:
        """Weights shift between the types; `O` keeps a weight of 1."""
        weights = class_weights(self.config)
        return torch.cat([torch.ones(1), weights.repeat_interleave(self.tags.roles)])


class BertSoftmaxForTokenClassification(NerModel):
    config_class, head_class = BertSoftmaxConfig, SoftmaxHead
