"""Running any `AutoModel` text encoder, and pooling its subwords into words."""

import inspect
from typing import Any

import torch
from torch import Tensor, nn
from transformers import AutoModel

from .bilstm import BiLstmModel
from .cpu_layers import speed_up_on_cpu
from .spelling import SpellingSplitter
from .subwords import SubwordSplitter
from .windows import Windowing

# Encoders whose only sense of place is `position_ids`, and which take a (rows, 1, length, length) mask.
_PACKABLE = {"bert", "camembert", "distilbert", "electra", "roberta", "xlm-roberta"}


def new_encoder(config: Any) -> Any:
    return (BiLstmModel if config.is_bilstm else AutoModel.from_config)(config.encoder_config)


def text_encoding(config: Any, tokenizer: Any, window_size: int) -> tuple[SubwordSplitter, Windowing]:
    """How a model turns words into its encoder's inputs."""
    windowing = Windowing.for_tokenizer(tokenizer, window_size)
    if config.is_bilstm:
        return SpellingSplitter(tokenizer, windowing.core), windowing
    marks = bool(config.case_embedding), bool(config.boundary_embedding)
    return SubwordSplitter(tokenizer, windowing.core, *marks), windowing


def prepare_encoder(encoder: Any) -> Any:
    """Takes out the sentence pooler, whose weights would get no gradient and so stall distributed training."""
    if "add_pooling_layer" in inspect.signature(type(encoder).__init__).parameters:
        encoder.pooler = None
    elif isinstance(getattr(encoder, "pooler", None), nn.Module):
        encoder.pooler.requires_grad_(False)
    speed_up_on_cpu(encoder)
    return encoder


def can_pack(encoder: Any) -> bool:
    """Whether windows can share a row and still get exactly the vectors that they would get alone."""
    config = encoder.config
    return config.model_type in _PACKABLE and config._attn_implementation in ("eager", "sdpa")


def longest_window(encoder: Any, tokenizer: Any) -> int:
    # An encoder with relative positions has no such setting, or a negative one.
    positions = getattr(encoder.config, "max_position_embeddings", -1) - _first_position(encoder)
    return min(positions, tokenizer.model_max_length) if positions > 0 else tokenizer.model_max_length


def packed_inputs(encoder: Any, window_numbers: Tensor, position_ids: Tensor) -> dict[str, Tensor]:
    """The mask and positions that keep the windows of a row apart."""
    apart = window_numbers[:, None, :, None] != window_numbers[:, None, None, :]  # (rows, 1, length, length)
    mask = torch.zeros_like(apart, dtype=encoder.dtype).masked_fill(apart, -torch.inf)
    return {"attention_mask": mask, "position_ids": position_ids + _first_position(encoder)}


def pool_words(states: Tensor, word_pieces: Tensor, pooling: str) -> Tensor:
    """Word vectors (words, hidden) from `states` (rows, length, hidden) and each word's first and last subword."""
    states = states.flatten(0, 1)
    firsts, lasts = word_pieces.unbind(1)
    if pooling != "mean":
        return states.index_select(0, firsts if pooling == "first" else lasts)
    return range_means(states, firsts, lasts + 1)


def range_means(vectors: Tensor, starts: Tensor, ends: Tensor) -> Tensor:
    """The mean (count, size) of `vectors[start:end]` for each range. Running sums would lose digits on long texts."""
    sizes = ends - starts
    if torch.compiler.is_exporting():
        # ONNX has no bags, only a slow loop over them. In float64, running sums have digits to spare.
        sums = nn.functional.pad(vectors.double().cumsum(0), (0, 0, 1, 0))
        return ((sums[ends] - sums[starts]) / sizes[:, None]).to(vectors.dtype)
    offsets = sizes.cumsum(0) - sizes
    shifts = (starts - offsets).repeat_interleave(sizes)
    indices = torch.arange(len(shifts), device=shifts.device) + shifts
    return nn.functional.embedding_bag(indices, vectors, offsets, mode="mean")


def _first_position(encoder: Any) -> int:
    # RoBERTa and its kin count positions from just after the padding id.
    padding = getattr(getattr(encoder, "embeddings", None), "padding_idx", None)
    return 0 if padding is None else padding + 1
