"""What the encoder is told of each subword besides its id, and how much of that training hides."""

from typing import Any

import torch
from torch import Tensor, nn

from .subwords import BOUNDARY_STRIDE, CASE_STRIDE, CASES

# This share of training rows is read as if in lower case, so that the model still copes with text that is.
_CASE_DROPOUT = 0.1
# And this share as raw text, with no word boundaries given.
_BOUNDARY_DROPOUT = 0.3


def embed(model: Any, input_ids: Tensor) -> dict[str, Tensor]:
    """The encoder's input for `input_ids` (rows, length), which carry their marks."""
    config, training = model.config, model.training
    if training and config.word_dropout and (mask_id := model.tokenizer.mask_token_id) is not None:
        is_masked = torch.rand_like(input_ids, dtype=torch.float) < config.word_dropout
        input_ids = torch.where(is_masked, input_ids - input_ids % CASE_STRIDE + mask_id, input_ids)
    if model.case_vectors is None and model.boundary_vectors is None:
        return {"input_ids": input_ids}
    boundaries = input_ids // BOUNDARY_STRIDE
    cases = input_ids // CASE_STRIDE - boundaries * len(CASES)
    vectors = model.get_input_embeddings()(input_ids - cases * CASE_STRIDE - boundaries * BOUNDARY_STRIDE)
    if model.case_vectors is not None:
        cases = _drop_rows(cases, _CASE_DROPOUT) if training and config.dropout else cases
        vectors = vectors + nn.functional.embedding(cases, model.case_vectors).to(vectors.dtype)
    if model.boundary_vectors is not None:
        boundaries = _drop_rows(boundaries, _BOUNDARY_DROPOUT) if training else boundaries
        vectors = vectors + nn.functional.embedding(boundaries, model.boundary_vectors, padding_idx=0).to(vectors.dtype)
    return {"inputs_embeds": vectors}


def _drop_rows(marks: Tensor, share: float) -> Tensor:
    return marks * (torch.rand(len(marks), 1, device=marks.device) >= share)
