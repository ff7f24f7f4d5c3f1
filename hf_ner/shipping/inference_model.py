"""What `NerPipeline` needs of a model, for the models that can only predict."""

from typing import Any

import torch
from torch import Tensor, nn

from hf_ner.modeling.encoders import text_encoding
from hf_ner.modeling.model import Head
from hf_ner.modeling.text import SubwordSplitter, Windowing
from hf_ner.models.base import TransitionTable


class InferenceModel(nn.Module):
    """A subclass computes `word_features`, and `head` decodes them. `config.window_size` must be set."""

    # `Pipeline` reads these of every model.
    input_modalities = "text"
    dtype = torch.float32

    def __init__(self, config: Any, head: Head, tokenizer: Any) -> None:
        super().__init__()
        self.config = config
        self.head = head
        self.tokenizer = tokenizer

    def word_features(self, input_ids: Tensor, attention_mask: Tensor, word_pieces: Tensor) -> Tensor:
        """The head's features (words, size), in fp32, for inputs made by `Windowing.stack` without packing."""
        raise NotImplementedError

    def text_encoding(self) -> tuple[SubwordSplitter, Windowing]:
        return text_encoding(self.config, self.tokenizer, self.config.window_size)

    def transition_table(self) -> TransitionTable | None:
        return self.head.transition_table()

    def can_generate(self) -> bool:
        return False
