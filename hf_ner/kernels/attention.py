"""Self-attention within windows that lie end to end, on a CPU.

torch's attention wants windows of one length, and where MKL does its products it runs at a sixth of the processor's
speed. This kernel takes each window and head in turn, with its keys and values in the first-level cache.
"""

import numpy as np
import torch
from torch import Tensor

from hf_ner.kernels.numba_simd import (
    LANES,
    TILE_COLUMNS,
    TILE_ROWS,
    add_lanes,
    exp,
    kernel,
    load,
    max_lanes,
    maximum,
    multiply_tile,
    splat,
    store_rounded,
)
from hf_ner.kernels.threads import run_each

_SMALLEST_SHARED = 40_000  # Under this many outputs, waking the other threads costs more than they save.


def attend(qkv: Tensor, bounds: np.ndarray, queries: np.ndarray, rows: int, head_size: int) -> Tensor:
    """(rows, width): what each of `queries` gathers from its own window, and then zeros.

    Args:
        qkv: (subwords, 3 * width) in fp32 or bf16: queries, keys and values.
        bounds: (windows + 1,): where each window starts, and the last ends.
        queries: The subwords to compute, in order.
        rows: At least as many as `queries`.
        head_size: A multiple of 16.
    """
    width, is_bf16 = qkv.shape[1] // 3, qkv.dtype == torch.bfloat16
    source = (qkv.view(torch.uint16) if is_bf16 else qkv).numpy()
    output = np.empty((rows, width), source.dtype)
    output[len(queries) :] = 0
    shares = torch.get_num_threads() if output.size >= _SMALLEST_SHARED else 1
    run_each(lambda share: _attend(source, bounds, queries, head_size, output, share, shares), shares)
    return torch.from_numpy(output).view(qkv.dtype)


@kernel
def _attend(
    qkv: np.ndarray, bounds: np.ndarray, queries: np.ndarray, size: int, output: np.ndarray, share: int, shares: int
) -> None:
    """Of all windows' heads, does each `shares`-th."""
    source, target, (_, stride), width = qkv.reshape(-1), output.reshape(-1), qkv.shape, output.shape[1]
    longest = 0
    for window in range(len(bounds) - 1):
        longest = max(longest, _padded(bounds[window + 1] - bounds[window]))
    keys, values = _aligned(longest * size, source), _aligned(longest * _padded(size), source)
    weights, starts = _aligned(TILE_ROWS * longest, source), np.empty(TILE_ROWS, np.intp)
    weight_starts, shrink = np.arange(TILE_ROWS) * longest, np.empty(TILE_ROWS, np.float32)
    tiles = _aligned(TILE_ROWS * max(longest, _padded(size)), shrink).reshape(-1, LANES)
    in_cell, heads, stop = 4 // source.itemsize, width // size, 0

    for window in range(len(bounds) - 1):
        start, length, first = bounds[window], bounds[window + 1] - bounds[window], stop
        while stop < len(queries) and queries[stop] < start + length:
            stop += 1
        depth = -(-length // in_cell)
        for head in range((share + window) % shares, heads, shares):
            _to_panels(source[start * stride + width + head * size :], size, 1, length, stride, keys)
            _to_panels(source[start * stride + 2 * width + head * size :], length, stride, size, 1, values)
            for block in range(first, stop, TILE_ROWS):
                count = min(TILE_ROWS, stop - block)
                for row in range(TILE_ROWS):
                    starts[row] = queries[block + min(row, count - 1)] * stride + head * size
                for place in range(_padded(length) // TILE_COLUMNS):
                    multiply_tile(source, starts, keys[place * size * TILE_COLUMNS :], size // in_cell, tiles, place)
                _exponentiate(tiles, count, length, size**-0.5, weights, longest, shrink)
                for place in range(_padded(size) // TILE_COLUMNS):
                    panel = values[place * depth * in_cell * TILE_COLUMNS :]
                    multiply_tile(weights, weight_starts, panel, depth, tiles, place)
                for row in range(count):
                    for vector in range(size // LANES):
                        mean = load(tiles, vector * TILE_ROWS + row) * shrink[row]
                        store_rounded(target, (block + row) * width + head * size + vector * LANES, mean)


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
    source: np.ndarray, rows: int, row_step: int, columns: int, column_step: int, panels: np.ndarray
) -> None:
    """Lays a matrix out for `multiply_tile`: in bf16, a cell has one column's numbers from two rows."""
    in_cell = 4 // source.itemsize
    depth = -(-rows // in_cell)
    for first in range(0, columns, TILE_COLUMNS):
        for row in range(rows):
            start, origin = (first * depth + row // in_cell * TILE_COLUMNS) * in_cell + row % in_cell, row * row_step
            for column in range(min(TILE_COLUMNS, columns - first)):  # Unsigned indices need no check for wrapping.
                panels[np.uintp(start + column * in_cell)] = source[np.uintp(origin + (first + column) * column_step)]


@kernel
def _padded(count: int) -> int:
    return -(-count // TILE_COLUMNS) * TILE_COLUMNS


@kernel
def _aligned(count: int, like: np.ndarray) -> np.ndarray:
    """Zeros that start on a cache line."""
    spare = np.zeros(count + 64, like.dtype)
    start = -np.intp(spare.ctypes.data) % 64 // spare.itemsize
    return spare[start : start + count]
