"""What the Triton kernels share: how K tags are cut into tiles, and reductions that are safe with -inf.

A program walks one row of the batch. It holds a score for each tag in float64, padded with -inf to BLOCK, and reads
the transitions TILE tags at a time. Scores stay in log space, so no input needs a second attempt, which only the host
could order. Exponentials are float32, but only of differences that were taken in float64.
"""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

NEVER = tl.constexpr(float("-inf"))

_TILE_ELEMENTS = 4096  # more would not fit in the registers of 8 warps


def tiling(size: int) -> dict[str, int]:
    """The compile-time settings of every kernel, for `size` tags."""
    block = max(16, triton.next_power_of_2(size))
    tile = min(block, _TILE_ELEMENTS // block)
    return {"K": size, "BLOCK": block, "TILE": tile, "num_warps": min(8, tile * block // 256)}


def launch(kernel: Any, programs_per_row: int, values: Tensor, *arguments: Tensor | None) -> None:
    """Run `kernel(values, *arguments, length)` over the rows of `values` (B, L, K). Outputs must be contiguous."""
    batch, length, size = values.shape
    tensors = [None if tensor is None else tensor.contiguous() for tensor in (values, *arguments)]
    with torch.cuda.device_of(values):  # Triton launches on the current device, wherever the tensors are
        kernel[batch, programs_per_row](*tensors, length, **tiling(size))


@triton.jit
def load_scores(pointer: tl.tensor, tags: tl.tensor, K: tl.constexpr) -> tl.tensor:
    return tl.load(pointer + tags, tags < K, NEVER).to(tl.float64)


@triton.jit
def load_transitions(transitions: tl.tensor, sources: tl.tensor, targets: tl.tensor, K: tl.constexpr) -> tl.tensor:
    return tl.load(transitions + sources * K + targets, (sources < K) & (targets < K), NEVER).to(tl.float64)


@triton.jit
def load_emissions(pointer: tl.tensor, K: tl.constexpr, BLOCK: tl.constexpr) -> tuple[tl.tensor, tl.tensor]:
    """One position's emissions (BLOCK,) less their peak, which could drown the scores so far, and that peak."""
    emitted = load_scores(pointer, tl.arange(0, BLOCK), K)
    peak = finite(tl.max(emitted, 0))
    return emitted - peak, peak


@triton.jit
def finite(score: tl.tensor) -> tl.tensor:
    """0 for -inf, so that subtracting it makes no NaN."""
    return tl.where(score == NEVER, 0.0, score)


@triton.jit
def logsumexp(scores: tl.tensor, axis: tl.constexpr) -> tl.tensor:
    peak = finite(tl.max(scores, axis))
    weights = tl.exp((scores - tl.expand_dims(peak, axis)).to(tl.float32))
    return peak + tl.log(tl.sum(weights, axis)).to(tl.float64)
