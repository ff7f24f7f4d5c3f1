"""Flat entities with a loss per word."""

from typing import Any

import torch
from torch import Tensor

from .chain import Chain
from .head import Targets
from .losses import ImbalanceOptions, class_weights, focal_loss
from .model import NerModel
from .tagging import TaggingConfig, TaggingHead


class BertSoftmaxConfig(ImbalanceOptions, TaggingConfig):
    model_type = "hf-ner-softmax"


class SoftmaxHead(TaggingHead):
    def __init__(self, config: Any, hidden_size: int) -> None:
        super().__init__(config, hidden_size)
        self.constraints = self.tags.constraints()

    def chain(self) -> Chain:
        return Chain.from_constraints(self.constraints, self.classifier.weight.device, self.config.crf_backend)

    def loss(self, features: Tensor, mask: Tensor, targets: Targets) -> Tensor:
        tags = self.tags.encode(targets.spans, mask)[mask]  # (words,)
        scores = features[mask].log_softmax(-1)
        log_probabilities = scores.gather(1, tags[:, None])[:, 0]
        if targets.missing is not None:
            # With no chain to tie an entity's words together, each of them pays for its missing label.
            unlabelled = targets.missing[mask].repeat_interleave(self.tags.roles, dim=1)
            agreeing = (scores + torch.nn.functional.pad(unlabelled, (1, 0))).logsumexp(1)
            log_probabilities = torch.where(tags > 0, log_probabilities, agreeing)
        return (focal_loss(log_probabilities, self.config.focal_gamma) * self._tag_weights().to(features)[tags]).sum()

    def _tag_weights(self) -> Tensor:
        """Weights shift between the types; `O` keeps a weight of 1."""
        weights = class_weights(self.config)
        return torch.cat([torch.ones(1), weights.repeat_interleave(self.tags.roles)])


class BertSoftmaxForTokenClassification(NerModel):
    """The usual token classifier, trained word by word, but decoded so that its tags are always well formed.

    Choose it over the CRF to use focal loss or class weights on flat entities.
    """

    config_class = BertSoftmaxConfig
    head_class = SoftmaxHead
