"""Single paths in Numba: Viterbi, and the score of given tags with its gradient."""

import numpy as np

from hf_ner.kernels.numba_lanes import kernel, load, maximum, splat, store
from hf_ner.kernels.numba_layout import Bools, Doubles, Floats, Ints, Links, Rows, finite_peak, group_extent, read_step
from hf_ner.modeling.chain_scores import IGNORE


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
    size, step, arriving, (targets, sizes, sources, values) = len(start), scratch[0], scratch[1], links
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
        for block in range(len(targets)):
            a = b = c = d = splat(-np.inf)
            for index in range(sizes[block]):
                score = load(step, sources[block, index])
                a = maximum(score + values[block, index, 0], a)
                b = maximum(score + values[block, index, 1], b)
                c = maximum(score + values[block, index, 2], c)
                d = maximum(score + values[block, index, 3], d)
            store(arriving, targets[block, 0], a)
            store(arriving, targets[block, 1], b)
            store(arriving, targets[block, 2], c)
            store(arriving, targets[block, 3], d)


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
