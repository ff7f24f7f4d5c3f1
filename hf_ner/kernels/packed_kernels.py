"""What lies between an encoder's products, for windows that lie end to end: attention, norms and pooling.

torch's attention wants windows of one length, and is slow where MKL does its products. Here each window and head is
taken in turn, with its keys and values in cache. Arrays hold float32, or the bits of bf16 as uint16.
"""

import math

import numpy as np
import torch
from torch import Tensor

from hf_ner.kernels.numba_simd import (
    LANES,
    TILE_COLUMNS,
    TILE_ROWS,
    add_lanes,
    exp,
    fma,
    kernel,
    load,
    load_widened,
    max_lanes,
    maximum,
    multiply_tile,
    splat,
    store_rounded,
)
from hf_ner.kernels.numba_team import claim, run_team, team

# With fewer outputs, sharing the work among threads costs more than it saves.
_SMALLEST_SHARED_ATTENTION, _SMALLEST_SHARED_NORM = 8_000, 50_000
_NORM_ROWS = 32  # claimed at a time
_PLAIN_EPS = 1e-5  # torch's default


class Attention:
    """Called on `qkv` (subwords, 3 * width), gives what each query gathers from its window, in one reused tensor.

    Args:
        bounds: (windows + 1,): where each window starts, and the last ends.
        queries: The subwords to compute, in order.
        like: Has the result's shape (rows, width), and its type: fp32 or bf16. Rows after the queries' are zero.
        heads: Their size must be a multiple of 16.
    """

    def __init__(self, bounds: np.ndarray, queries: np.ndarray, like: Tensor, heads: int) -> None:
        self.result = torch.empty_like(like)
        target = _bits(self.result)
        target[len(queries) :] = 0
        self.arguments = (bounds, queries, queries.searchsorted(bounds), like.shape[1] // heads, target)
        self.is_shared = target.size >= _SMALLEST_SHARED_ATTENTION

    def __call__(self, qkv: Tensor) -> Tensor:
        run_team(_start_attention, self.is_shared, _bits(qkv), *self.arguments)
        return self.result


def add_and_norm(change: Tensor, states: np.ndarray, weight: np.ndarray, bias: np.ndarray, eps: float) -> Tensor:
    """Sets `states` (rows, width) to the layer norm of `states + change`. Returns `change`, which now holds a copy."""
    run_team(_start_norm, states.size >= _SMALLEST_SHARED_NORM, _bits(change), states, weight, bias, eps)
    return change


def _bits(tensor: Tensor) -> np.ndarray:
    return (tensor.view(torch.uint16) if tensor.dtype == torch.bfloat16 else tensor).numpy()


@kernel
def add_means(
    vectors: np.ndarray, states: np.ndarray, starts: np.ndarray, ends: np.ndarray, share: float, norms: bool
) -> None:
    """Adds to each of `vectors` a `share` of the mean of its range of `states`, or of their plain layer norms."""
    width = states.shape[1]
    for word in range(len(vectors)):
        for row in range(starts[word], ends[word]):
            mean, scale = _moments(states, row * width, _PLAIN_EPS) if norms else (0.0, 1.0)
            scale *= share / (ends[word] - starts[word])
            for column in range(0, width, LANES):
                value, place = load_widened(states, row * width + column) - mean, word * width + column
                store_rounded(vectors, place, fma(value, scale, load_widened(vectors, place)))


@kernel
def _moments(states: np.ndarray, start: int, eps: float) -> tuple[float, float]:
    """The mean of the row at `start`, and the reciprocal of its deviation."""
    total = squares = splat(0)
    width = states.shape[1]
    for place in range(start, start + width, LANES):
        total += load_widened(states, place)
    mean = add_lanes(total) / width
    for place in range(start, start + width, LANES):
        value = load_widened(states, place) - mean
        squares = fma(value, value, squares)
    return mean, 1 / math.sqrt(add_lanes(squares) / width + eps)


@kernel
def _add_and_norm(
    counter: np.ndarray, change: np.ndarray, states: np.ndarray, weight: np.ndarray, bias: np.ndarray, eps: float
) -> None:
    rows, width = states.shape
    while True:
        first = claim(counter) * _NORM_ROWS
        if first >= rows:
            return
        for start in range(first * width, min(first + _NORM_ROWS, rows) * width, width):
            for place in range(start, start + width, LANES):
                store_rounded(states, place, load_widened(states, place) + load_widened(change, place))
            mean, scale = _moments(states, start, eps)
            for column in range(0, width, LANES):
                value = (load_widened(states, start + column) - mean) * scale
                value = fma(value, load_widened(weight, column), load_widened(bias, column))
                store_rounded(states, start + column, value)
                store_rounded(change, start + column, value)


@kernel
def _attend(
    counter: np.ndarray,
    qkv: np.ndarray,
    bounds: np.ndarray,
    queries: np.ndarray,
    query_bounds: np.ndarray,
    size: int,
    output: np.ndarray,
) -> None:
    source, stride, width, longest = qkv.reshape(-1), qkv.shape[1], output.shape[1], 0
    for window in range(len(bounds) - 1):
        longest = max(longest, _padded(bounds[window + 1] - bounds[window]))
    keys, values = _aligned(longest * size, source), _aligned(longest * _padded(size), source)
    weights, starts = _aligned(TILE_ROWS * longest, source), np.empty(TILE_ROWS, np.intp)
    weight_starts, shrink = np.arange(TILE_ROWS) * longest, np.empty(TILE_ROWS, np.float32)
    tiles = _aligned(TILE_ROWS * max(longest, _padded(size)), shrink).reshape(-1, LANES)
    in_cell, heads = 4 // source.itemsize, width // size

    while True:
        window, head = divmod(claim(counter), heads)
        if window >= len(bounds) - 1:
            return
        column, start, length = head * size, bounds[window], bounds[window + 1] - bounds[window]
        depth = -(-length // in_cell)
        _to_panels(source, start * stride + width + column, (size, length), (1, stride), keys)
        _to_panels(source, start * stride + 2 * width + column, (length, size), (stride, 1), values)
        for block in range(query_bounds[window], query_bounds[window + 1], TILE_ROWS):
            count = min(TILE_ROWS, query_bounds[window + 1] - block)
            for row in range(TILE_ROWS):
                starts[row] = queries[block + min(row, count - 1)] * stride + column
            for panel in range(_padded(length) // TILE_COLUMNS):
                multiply_tile(source, starts, keys, size // in_cell, tiles, panel)
            _exponentiate(tiles, count, length, size**-0.5, weights, longest, shrink)
            for panel in range(_padded(size) // TILE_COLUMNS):
                multiply_tile(weights, weight_starts, values, depth, tiles, panel)
            for row in range(count):
                for vector in range(size // LANES):
                    mean = load(tiles, vector * TILE_ROWS + row) * shrink[row]
                    store_rounded(output, (block + row) * width + column + vector * LANES, mean)


_attention_team, _norm_team = team(_attend), team(_add_and_norm)


@kernel
def _start_attention(openmp: int, threads: int, arguments: tuple[object, ...]) -> None:
    _attention_team(openmp, threads, arguments)


@kernel
def _start_norm(openmp: int, threads: int, arguments: tuple[object, ...]) -> None:
    _norm_team(openmp, threads, arguments)


@kernel
def _exponentiate(
    scores: np.ndarray, rows: int, length: int, scale: float, weights: np.ndarray, stride: int, shrink: np.ndarray
) -> None:
    """A softmax of each row of `scores`, but for the division: `shrink` gets the factor that is still to apply."""
    vectors = -(-length // LANES)
    scores[(vectors - 1) * TILE_ROWS : vectors * TILE_ROWS, length - (vectors - 1) * LANES :] = -np.inf
    for row in range(rows):
        peaks, total = load(scores, row), splat(0)
        for vector in range(1, vectors):
            peaks = maximum(peaks, load(scores, vector * TILE_ROWS + row))
        peak = max_lanes(peaks)
        for vector in range(vectors):
            weight = exp((load(scores, vector * TILE_ROWS + row) - peak) * scale)
            store_rounded(weights, row * stride + vector * LANES, weight)
            total += weight
        shrink[row] = np.float32(1) / add_lanes(total)


@kernel
def _to_panels(
    source: np.ndarray, origin: int, shape: tuple[int, int], steps: tuple[int, int], panels: np.ndarray
) -> None:
    """Lays a matrix out for `multiply_tile`: in bf16, a cell has one column's numbers from two rows."""
    (rows, columns), in_cell = shape, 4 // source.itemsize
    depth = -(-rows // in_cell)
    for first in range(0, columns, TILE_COLUMNS):
        for row in range(rows):
            start = origin + row * steps[0] + first * steps[1]
            target = (first * depth + row // in_cell * TILE_COLUMNS) * in_cell + row % in_cell
            for column in range(min(TILE_COLUMNS, columns - first)):  # Unsigned indices need no check for wrapping.
                panels[np.uintp(target + column * in_cell)] = source[np.uintp(start + column * steps[1])]


@kernel
def _padded(count: int) -> int:
    return -(-count // TILE_COLUMNS) * TILE_COLUMNS


@kernel
def _aligned(count: int, like: np.ndarray) -> np.ndarray:
    """Zeros that start on a cache line."""
    spare = np.zeros(count + 64, like.dtype)
    start = -np.intp(spare.ctypes.data) % 64 // spare.itemsize
    return spare[start : start + count]
