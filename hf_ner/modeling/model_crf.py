"""Flat entities with a CRF."""

from typing import Any

from torch import Tensor

from .chain import CRF, Chain
from .head import Targets, TransitionTable
from .model import NerModel
from .tagging import TaggingConfig, TaggingHead, transition_table


class BertCrfConfig(TaggingConfig):
    model_type = "hf-ner-crf"


class CrfHead(TaggingHead):
    def __init__(self, config: Any, hidden_size: int) -> None:
        super().__init__(config, hidden_size)
        self.crf = CRF(len(self.tags), self.tags.constraints(), config.crf_backend)

    def chain(self) -> Chain:
        return self.crf.chain()

    def loss(self, features: Tensor, mask: Tensor, targets: Targets) -> Tensor:
        return self.tags.loss(self.chain(), features, mask, targets.spans, targets.missing)

    def transition_table(self) -> TransitionTable:
        return transition_table(self.tags, self.chain())


class BertCrfForTokenClassification(NerModel):
    """Any text encoder with a CRF over its words: the model to start with when entities do not overlap.

    ```python
    model = BertCrfForTokenClassification.from_encoder_pretrained("google-bert/bert-base-cased", labels=["PER", "LOC"])
    ```
    """

    config_class = BertCrfConfig
    head_class = CrfHead
