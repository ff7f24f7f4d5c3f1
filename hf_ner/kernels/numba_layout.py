"""How the Numba kernels see their input: rows in groups of 16, and transitions without the forbidden ones."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from hf_ner.kernels.numba_simd import LANES, if_equal, kernel, load, maximum, splat

Floats = NDArray[np.float32]
Doubles = NDArray[np.float64]
Ints = NDArray[np.int64]
Bools = NDArray[np.bool_]

BLOCK = 4  # tags computed together: each load serves four sums, and they still fit AVX2's registers


class Rows(NamedTuple):
    """Step t of a row is its t-th unmasked position. The masked positions follow the unmasked ones."""

    positions: Ints  # (B, L)
    lengths: Ints  # (B,)


class Links(NamedTuple):
    """A sparse matrix. Block b leads from `sources[b, :sizes[b]]` to `targets[b]`."""

    targets: Ints  # (blocks, BLOCK); the last block is filled up by repeating a tag
    sizes: Ints  # (blocks,)
    sources: Ints  # (blocks, K)
    values: Floats  # (blocks, K, BLOCK)


def find_rows(mask: Bools) -> Rows:
    rows = Rows(np.empty(mask.shape, np.int64), np.empty(len(mask), np.int64))
    _fill_rows(mask, *rows)
    return rows


def find_links(matrix: Floats, forbidden: float) -> Links:
    """The entries of `matrix` (K, K), [source, target], that are not `forbidden`."""
    size = len(matrix)
    blocks = -(-size // BLOCK)
    links = Links(
        np.empty((blocks, BLOCK), np.int64),
        np.empty(blocks, np.int64),
        np.empty((blocks, size), np.int64),
        np.empty((blocks, size, BLOCK), np.float32),
    )
    _fill_links(np.ascontiguousarray(matrix), forbidden, *links)
    return links


def lane_arrays(batch: int, *shape: int) -> Floats:
    """An uninitialised (groups, *shape, width) array. It starts on a cache line, so no vector straddles two."""
    groups, width = -(-batch // LANES), min(batch, LANES)
    size = groups * width
    for extent in shape:
        size *= extent
    memory = np.empty(size + LANES, np.float32)
    skip = _misalignment(memory)
    return memory[skip : skip + size].reshape(groups, *shape, width)


@kernel
def _misalignment(memory: Floats) -> int:
    return -int(np.int64(memory.ctypes.data) // 4) % LANES


@kernel
def _fill_rows(mask: Bools, positions: Ints, lengths: Ints) -> None:
    for row in range(len(mask)):
        front, back = 0, mask.shape[1] - 1
        for position in range(mask.shape[1]):
            if mask[row, position]:
                positions[row, front] = position
                front += 1
            else:
                positions[row, back] = position
                back -= 1
        lengths[row] = front


@kernel
def _fill_links(matrix: Floats, forbidden: float, targets: Ints, sizes: Ints, sources: Ints, values: Floats) -> None:
    size = len(matrix)
    # A block reads every source that any of its targets has, so targets with many sources (O, B) are kept apart
    # from those with few (I). The first row of `sources` serves to count them.
    degrees, total = sources[0], 0
    for target in range(size):
        degrees[target] = 0
    for source in range(size):
        for target in range(size):
            allowed = matrix[source, target] != forbidden
            degrees[target] += allowed
            total += allowed
    slot = 0
    for few in range(2):
        for target in range(size):
            if (2 * degrees[target] * size < total) == few:
                for rest in range(slot % BLOCK, BLOCK):
                    targets[slot // BLOCK, rest] = target
                slot += 1

    for block in range(len(targets)):
        count = 0
        for source in range(size):
            used = False
            for slot in range(BLOCK):
                value = matrix[source, targets[block, slot]]
                values[block, count, slot] = value
                used |= value != forbidden
            sources[block, count] = source
            count += used
        sizes[block] = count


@kernel
def group_extent(lengths: Ints, group: int) -> tuple[int, int, int]:
    """The group's first row, its number of rows and the length of the longest."""
    first = group * LANES
    count = steps = 0
    while count < LANES and first + count < len(lengths):
        if lengths[first + count] > steps:
            steps = lengths[first + count]
        count += 1
    return first, count, steps


@kernel
def read_step(emissions: Floats, rows: Rows, first: int, t: int, step: Floats) -> None:
    """Put step t of the group's rows into `step` (K, LANES), with zeros in the lanes that have no such step."""
    for lane in range(LANES):
        row = first + lane
        if row < len(emissions) and t < rows.lengths[row]:
            position = rows.positions[row, t]
            for tag in range(len(step)):
                step[tag, lane] = emissions[row, position, tag]
        else:
            for tag in range(len(step)):
                step[tag, lane] = 0


@kernel
def write_rows(group: int, rows: Rows, vectors: Floats, weights: Floats, result: Floats) -> None:
    """Copy (L * K, width) `vectors`, times `weights` (B,), to the group's rows of `result` (B, L, K); 0 if masked."""
    first, count, _ = group_extent(rows.lengths, group)
    size = result.shape[2]
    for t in range(result.shape[1]):
        step = vectors[t * size : (t + 1) * size]
        for lane in range(count):
            row = first + lane
            position, weight = rows.positions[row, t], weights[row]
            if t < rows.lengths[row]:
                for tag in range(size):
                    result[row, position, tag] = step[tag, lane] * weight
            else:
                for tag in range(size):
                    result[row, position, tag] = 0


@kernel
def finite_peak(step: Floats) -> Any:
    """Each lane's maximum; 0 where all is forbidden, so that subtracting it makes no NaN."""
    peak = splat(-np.inf)
    for tag in range(len(step)):
        peak = maximum(load(step, tag), peak)
    return if_equal(peak, -np.inf, 0, peak)
