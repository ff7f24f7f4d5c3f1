"""The Numba kernels, each for one group of 16 rows: forward-backward, Viterbi, max-marginals and gradients.

Arrays of the shape (L * K, width) hold one vector for each step and tag, at row `t * K + tag`. `torch_backend.py`
explains the floor.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from hf_ner.kernels.numba_layout import (
    BLOCK,
    Bools,
    Doubles,
    Floats,
    Ints,
    Links,
    Rows,
    finite_peak,
    group_extent,
    read_step,
)
from hf_ner.kernels.numba_simd import LANES, add_lanes, exp, fma, if_equal, kernel, load, maximum, splat, store
from hf_ner.kernels.torch_backend import FLOOR_OVER_TINY
from hf_ner.modeling.chain import IGNORE

_FLOOR = float(np.finfo(np.float32).tiny) * FLOOR_OVER_TINY
_TILE = 64  # steps summed in float32 and in cache before a transition count goes to float64


class Sweep(NamedTuple):
    """What the two passes leave behind for one group."""

    alphas: Floats  # (L * K, width): a tag's probability given the emissions so far
    ahead: Floats  # (L * K, width): the weight of its emission and all that follows
    marginals: Floats  # (L * K, width)


@kernel
def _multiply(links: Links, vectors: Floats, result: Floats) -> None:
    """result[target] = the sum over sources of vectors[source] * link, for (K, LANES) arrays."""
    targets, sizes, sources, values = links
    for block in range(len(targets)):
        a = b = c = d = splat(0)
        for index in range(sizes[block]):
            vector = load(vectors, sources[block, index])
            a = fma(vector, values[block, index, 0], a)
            b = fma(vector, values[block, index, 1], b)
            c = fma(vector, values[block, index, 2], c)
            d = fma(vector, values[block, index, 3], d)
        store(result, targets[block, 0], a)
        store(result, targets[block, 1], b)
        store(result, targets[block, 2], c)
        store(result, targets[block, 3], d)


@kernel
def forward(
    group: int,
    emissions: Floats,  # (B, L, K)
    rows: Rows,
    start: Floats,  # (K,), as probabilities, like `links`
    links: Links,
    sweep: Sweep,
    scales: Floats,  # (L, width), out: the reciprocal of each step's total
    log_partition: Doubles,  # (B,), added to
    scratch: Floats,  # (2, K + 2, LANES)
) -> None:
    """Fill `sweep.alphas`, and `sweep.ahead` with the rescaled emissions."""
    first, count, steps = group_extent(rows.lengths, group)
    size, lengths, alphas, ahead = len(start), rows.lengths, sweep.alphas, sweep.ahead
    step, priors, scalars = scratch[0, :size], scratch[1, :size], scratch[0, size:]
    products = np.empty(LANES)  # of the totals: a logarithm at every step would cost more than the step
    for lane in range(LANES):
        products[lane] = 1
    for tag in range(size):
        store(priors, tag, splat(start[tag]))

    for t in range(steps):
        read_step(emissions, rows, first, t, step)
        peak, total = finite_peak(step), splat(_FLOOR * size)
        for tag in range(size):
            potential = exp(load(step, tag) - peak)
            store(step, tag, potential)
            total = fma(potential, load(priors, tag), total)
        scale = splat(1) / total
        store(scales, t, scale)
        for tag in range(size):
            potential = load(step, tag) * scale
            alpha = potential * load(priors, tag)
            store(ahead, t * size + tag, potential)
            store(alphas, t * size + tag, alpha)  # without the floor, so that what is forbidden stays at 0
            store(step, tag, fma(scale, _FLOOR, alpha))
        _multiply(links, step, priors)

        store(scalars, 0, peak)
        store(scalars, 1, scale)
        for lane in range(count):
            if t < lengths[first + lane]:
                log_partition[first + lane] += scalars[0, lane]
                products[lane] *= scalars[1, lane]
                if t == lengths[first + lane] - 1 or not 1e-200 < products[lane] < 1e200:
                    log_partition[first + lane] -= math.log(products[lane])
                    products[lane] = 1


@kernel
def backward(
    group: int,
    lengths: Ints,  # (B,)
    end: Floats,  # (K,), as probabilities, like `links`
    links: Links,  # from a tag to the one before it
    sweep: Sweep,
    scales: Floats,  # (L, width)
    log_partition: Doubles,  # (B,), added to
    floor_shares: Doubles,  # (B,), out
    scratch: Floats,  # (2, K + 2, LANES)
) -> None:
    """Finish `sweep` and `log_partition`. After a row's end, `ahead` and `marginals` are 0."""
    first, count, steps = group_extent(lengths, group)
    size, (alphas, ahead, marginals) = len(end), sweep
    step, betas, scalars = scratch[0, :size], scratch[1, :size], scratch[0, size:]
    for tag in range(size):
        store(betas, tag, splat(0))

    floor_share = splat(0)
    for t in range(steps - 1, -1, -1):
        scale = load(scales, t)
        for lane in range(count):
            if t == lengths[first + lane] - 1:
                closing = 0.0
                for tag in range(size):
                    closing += (alphas[t * size + tag, lane] + scales[t, lane] * _FLOOR) * end[tag]
                log_partition[first + lane] += math.log(closing)
                for tag in range(size):
                    betas[tag, lane] = end[tag] / closing

        drift = mass = splat(0)  # `drift` is 1 but for rounding, which must not pile up over a long text
        for tag in range(size):
            drift = fma(load(alphas, t * size + tag), load(betas, tag), drift)
            mass += load(betas, tag)
        floor_share = fma(scale * _FLOOR, mass, floor_share)
        correction = if_equal(drift, 0, 0, splat(1) / drift)
        for tag in range(size):
            beta = load(betas, tag) * correction
            weight = load(ahead, t * size + tag) * beta
            store(marginals, t * size + tag, load(alphas, t * size + tag) * beta)
            store(ahead, t * size + tag, weight)
            store(step, tag, weight)
        _multiply(links, step, betas)

    store(scalars, 0, floor_share)
    for lane in range(count):
        floor_shares[first + lane] = scalars[0, lane]


@kernel
def add_expected_counts(
    group: int,
    lengths: Ints,  # (B,)
    links: Links,
    sweep: Sweep,
    weights: Floats,  # (B,)
    counts: Doubles,  # (K + 2, K), added to: the transitions, then the start tags, then the end tags
) -> None:
    first, count, steps = group_extent(lengths, group)
    size, (alphas, ahead, marginals), (targets, sizes, sources, values) = counts.shape[1], sweep, links
    for lane in range(count):
        if lengths[first + lane]:
            last = (lengths[first + lane] - 1) * size
            for tag in range(size):
                counts[size, tag] += weights[first + lane] * marginals[tag, lane]
                counts[size + 1, tag] += weights[first + lane] * marginals[last + tag, lane]

    weight = load(weights[first : first + count].reshape(1, count), 0)
    for tile in range(1, steps, _TILE):
        stop = (tile + _TILE if tile + _TILE < steps else steps) * size
        for block in range(len(targets)):
            p, q, r, s = targets[block, 0], targets[block, 1], targets[block, 2], targets[block, 3]
            for index in range(sizes[block]):
                source = sources[block, index]
                a = b = c = d = splat(0)
                offset = tile * size
                while offset < stop:
                    alpha = load(alphas, offset - size + source)
                    a = fma(alpha, load(ahead, offset + p), a)
                    b = fma(alpha, load(ahead, offset + q), b)
                    c = fma(alpha, load(ahead, offset + r), c)
                    d = fma(alpha, load(ahead, offset + s), d)
                    offset += size
                sums: Any = (a, b, c, d)
                for slot in range(BLOCK):
                    if block * BLOCK + slot < size:
                        expected = sums[slot] * values[block, index, slot] * weight
                        counts[source, targets[block, slot]] += add_lanes(expected)


@kernel
def _maximize(links: Links, vectors: Floats, result: Floats) -> None:
    """result[target] = the maximum over sources of vectors[source] + link, for (K, LANES) arrays."""
    targets, sizes, sources, values = links
    for block in range(len(targets)):
        a = b = c = d = splat(-np.inf)
        for index in range(sizes[block]):
            score = load(vectors, sources[block, index])
            a = maximum(score + values[block, index, 0], a)
            b = maximum(score + values[block, index, 1], b)
            c = maximum(score + values[block, index, 2], c)
            d = maximum(score + values[block, index, 3], d)
        store(result, targets[block, 0], a)
        store(result, targets[block, 1], b)
        store(result, targets[block, 2], c)
        store(result, targets[block, 3], d)


@kernel
def best_scores(
    group: int,
    emissions: Floats,  # (B, L, K)
    rows: Rows,
    start: Floats,  # (K,)
    links: Links,
    best: Floats,  # (L * K, width), out: the best score of a path to each step and tag, less a constant per step
    scratch: Floats,  # (2, K, LANES)
) -> None:
    first, _, steps = group_extent(rows.lengths, group)
    size, step, arriving = len(start), scratch[0], scratch[1]
    for tag in range(size):
        store(arriving, tag, splat(start[tag]))

    for t in range(steps):
        read_step(emissions, rows, first, t, step)
        # Scores stay near 0, where float32 tells close paths apart however long the text.
        emitted, arrived = finite_peak(step), finite_peak(arriving)
        for tag in range(size):
            score = (load(step, tag) - emitted) + (load(arriving, tag) - arrived)
            store(step, tag, score)
            store(best, t * size + tag, score)
        _maximize(links, step, arriving)


@kernel
def add_best_continuations(
    group: int,
    emissions: Floats,  # (B, L, K)
    rows: Rows,
    end: Floats,  # (K,)
    links: Links,  # from a tag to the one before it
    best: Floats,  # (L * K, width): what `best_scores` left, turned into max-marginals
    scratch: Floats,  # (2, K, LANES)
) -> None:
    first, count, steps = group_extent(rows.lengths, group)
    size, step, after = len(end), scratch[0], scratch[1]
    for tag in range(size):
        store(after, tag, splat(0))

    for t in range(steps - 1, -1, -1):
        for lane in range(count):
            if t == rows.lengths[first + lane] - 1:
                for tag in range(size):
                    after[tag, lane] = end[tag]
        read_step(emissions, rows, first, t, step)
        emitted, continued, through = finite_peak(step), finite_peak(after), best[t * size : (t + 1) * size]
        for tag in range(size):
            continuation = load(after, tag) - continued
            store(through, tag, load(through, tag) + continuation)
            store(step, tag, (load(step, tag) - emitted) + continuation)
        peak = finite_peak(through)
        for tag in range(size):
            store(through, tag, load(through, tag) - peak)
        _maximize(links, step, after)


@kernel
def trace_back(
    group: int,
    rows: Rows,
    into: Floats,  # (K + 1, K): the transitions as [to, from], then the end scores
    best: Floats,  # (L * K, width)
    tags: Ints,  # (B, L), out
    stuck: Bools,  # (B,), out: no path is allowed
) -> None:
    """Find the one back pointer that each step needs, which costs less than keeping all K."""
    first, count, _ = group_extent(rows.lengths, group)
    size, (positions, lengths) = into.shape[1], rows
    for lane in range(count):
        row = first + lane
        stuck[row] = False
        tag = size
        for t in range(tags.shape[1] - 1, -1, -1):
            if t >= lengths[row]:
                tags[row, positions[row, t]] = IGNORE
                continue
            scores, following = best[t * size : (t + 1) * size], into[tag]
            tag, top = 0, scores[0, lane] + following[0]
            for source in range(size):
                score = scores[source, lane] + following[source]
                if score > top:
                    tag, top = source, score
            tags[row, positions[row, t]] = tag
            stuck[row] |= top == -np.inf


@kernel
def score_paths(
    emissions: Floats, rows: Rows, tags: Ints, start: Floats, transitions: Floats, end: Floats, totals: Doubles
) -> None:
    """Put each row's score into `totals` (B,): -inf if its tags are forbidden or out of range."""
    for row in range(len(tags)):
        total, previous = 0.0, -1
        for t in range(rows.lengths[row]):
            position = rows.positions[row, t]
            tag = tags[row, position]
            if not 0 <= tag < len(start):
                total = -np.inf
                break
            total += emissions[row, position, tag]
            total += transitions[previous, tag] if t else start[tag]
            previous = tag
        totals[row] = total + end[previous] if previous >= 0 else total


@kernel
def add_path_counts(rows: Rows, tags: Ints, weights: Floats, emissions: Floats, counts: Doubles) -> None:
    """Add the gradient of `score_paths` to `emissions` (B, L, K) and `counts` (K + 2, K): transitions, start, end."""
    size = counts.shape[1]
    for row in range(len(tags)):
        previous = size
        for t in range(rows.lengths[row]):
            position = rows.positions[row, t]
            tag = tags[row, position]
            emissions[row, position, tag] += weights[row]
            counts[previous, tag] += weights[row]
            previous = tag
        if rows.lengths[row]:
            counts[size + 1, previous] += weights[row]
