"""The span head's table for decoding on a CPU, in one pass: a span's vector never leaves the first-level cache."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from hf_ner.kernels.numba_layout import Floats, Ints
from hf_ner.kernels.numba_simd import LANES, add_lanes, exp, fma, kernel, load, maximum, splat, store
from hf_ner.kernels.threads import run_each
from hf_ner.modeling.head_span import SpanHead

_STARTS_PER_JOB = 64
# Abramowitz and Stegun's 7.1.26: erfc(z) is exp(-z²) times a polynomial in 1 / (1 + pz), to within 1.5e-7.
_P, _SERIES = 0.3275911, (1.061405429, -1.453152027, 1.421413741, -0.284496736, 0.254829592)


def logits_at(head: SpanHead, features: Tensor, words: Tensor, mask: Tensor) -> Tensor:
    """As `SpanHead.logits_at`, for a head whose size is a multiple of LANES."""
    width, size = min(head.config.widest_entity(), mask.shape[1]), head.config.head_size
    parts = features, head.spans.width_vectors(torch.arange(1, width + 1)), head.types.weight
    own, by_width, weight = (part.contiguous().numpy(force=True).reshape(-1, LANES) for part in parts)
    bias, starts = head.types.bias.numpy(force=True), words.numpy().ravel()
    room = np.minimum(mask.numpy().sum(1)[:, None] - np.arange(mask.shape[1]), width).ravel()
    table = np.zeros((len(starts), width, len(bias)), np.float32)

    def score(job: int) -> None:
        part = slice(job * _STARTS_PER_JOB, (job + 1) * _STARTS_PER_JOB)
        scratch = np.empty((2, size // LANES, LANES), np.float32)
        _score(own, starts[part], room[part], by_width, weight, bias, table[part], *scratch)

    run_each(score, -(-len(starts) // _STARTS_PER_JOB))
    return torch.from_numpy(table).unflatten(0, mask.shape)


@kernel
def _gelu(x: Any) -> Any:
    size = maximum(x, splat(0) - x)
    t, series = splat(1) / fma(size, _P / math.sqrt(2), 1), splat(0)
    for term in _SERIES:
        series = (series + term) * t
    return fma(size * -0.5, series * exp(x * x * -0.5), maximum(splat(0), x))


@kernel
def _score(
    features: Floats,  # (words * 5 * N, LANES), where a vector is N rows
    starts: Ints,  # (count,)
    room: Ints,  # (count,): the most words that a span from each can have
    by_width: Floats,  # (width * N, LANES)
    weight: Floats,  # (channels * N, LANES)
    bias: Floats,  # (channels,)
    table: Floats,  # (count, width, channels), out
    content: Floats,  # (N, LANES), scratch
    hidden: Floats,  # (N, LANES), scratch
) -> None:
    """A word's five vectors are as a start, as an end, as content, and its factors as a start and as an end."""
    n = len(hidden)
    for index in range(len(starts)):
        first = 5 * n * starts[index]
        for row in range(n):
            store(content, row, splat(0))
        for offset in range(room[index]):
            last, share = first + 5 * n * offset, splat(1 / (offset + 1))
            for row in range(n):
                total = load(content, row) + load(features, last + 2 * n + row)
                store(content, row, total)
                edges = load(features, first + row) + load(features, last + n + row) + load(by_width, offset * n + row)
                paired = fma(load(features, first + 3 * n + row), load(features, last + 4 * n + row), edges)
                store(hidden, row, _gelu(fma(total, share, paired)))
            for channel in range(len(bias)):
                products = splat(0)
                for row in range(n):
                    products = fma(load(hidden, row), load(weight, channel * n + row), products)
                table[index, offset, channel] = add_lanes(products) + bias[channel]
