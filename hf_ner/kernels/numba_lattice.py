"""`Lattice.search` as one Numba kernel, a word at a time. It needs no torch."""

import math

import numpy as np

from hf_ner.kernels.numba_layout import Bools, Doubles, Floats, Ints
from hf_ner.kernels.numba_simd import kernel
from hf_ner.modeling.lattice import LOWEST_SCORE, Lattice, Path


def search(lattice: Lattice, emissions: np.ndarray, lengths: np.ndarray) -> Path:
    emissions, (steps, peak), words = np.ascontiguousarray(emissions, np.float32), lattice.steps, len(emissions)
    tags, beliefs = np.empty(words, np.int64), np.empty(emissions.shape)
    path = Path(tags, beliefs, np.empty(words), np.empty(words), np.empty(words), (lengths - 1) * peak)
    scores = lattice.start, lattice.transitions, lattice.end
    start, transitions, end = (np.ascontiguousarray(part, np.float64) for part in scores)
    best, steps, joins = np.empty(emissions.shape), np.ascontiguousarray(steps), lattice.joins
    _forward(emissions, lengths, start, transitions, end, steps, best, path, np.empty((3, len(end))))
    _backward(emissions, lengths, start, transitions, end, steps.T.copy(), joins, best, path, np.empty((3, len(end))))
    return path


@kernel
def _read(emitted: Floats, is_first: bool, is_last: bool, start: Doubles, end: Doubles, scores: Doubles) -> float:
    """Fills `scores` with a word's emissions and any start or end scores, less their peak, which it returns."""
    peak = -np.inf
    for tag in range(len(scores)):
        scores[tag] = emitted[tag] + (start[tag] if is_first else 0.0) + (end[tag] if is_last else 0.0)
        peak = scores[tag] if scores[tag] > peak else peak
    for tag in range(len(scores)):
        scores[tag] -= peak
    return peak


@kernel
def _weight(score: float) -> float:
    return 0.0 if score == -np.inf else math.exp(score if score > LOWEST_SCORE else LOWEST_SCORE)


@kernel
def _multiply(vector: Doubles, matrix: Doubles, result: Doubles) -> float:
    """`result` is `vector @ matrix` over its own sum, which is returned."""
    total = 0.0
    for target in range(len(result)):
        result[target] = 0
    for source in range(len(vector)):
        weight = vector[source]
        for target in range(len(result)):
            result[target] += weight * matrix[source, target]
    for target in range(len(result)):
        total += result[target]
    for target in range(len(result)):
        result[target] /= total
    return total


@kernel
def _forward(
    emissions: Floats,  # (words, K)
    lengths: Ints,
    start: Doubles,
    transitions: Doubles,
    end: Doubles,
    steps: Doubles,  # (K, K): the transitions as weights
    best: Doubles,  # (words, K), out: the score of the best path up to each tag
    path: Path,  # gets the log partitions, and as `beliefs` the weight of the paths up to each tag
    scratch: Doubles,
) -> None:
    scores, arriving, before = scratch[0], scratch[1], scratch[2]
    size, word = len(start), 0
    for text in range(len(lengths)):
        for tag in range(size):
            arriving[tag], before[tag] = 0, 1
        for place in range(lengths[text]):
            is_last, behind = place == lengths[text] - 1, path.beliefs[word]
            path.log_partitions[text] += _read(emissions[word], place == 0, is_last, start, end, scores)
            total = 0.0
            for tag in range(size):
                behind[tag] = before[tag] * _weight(scores[tag])
                total += behind[tag]
                best[word, tag], arriving[tag] = arriving[tag] + scores[tag], -np.inf
            for source in range(size):
                lead = best[word, source]
                for target in range(size):
                    score, known = lead + transitions[source, target], arriving[target]
                    arriving[target] = score if score > known else known
            path.log_partitions[text] += math.log(total if is_last else _multiply(behind, steps, before))
            word += 1


@kernel
def _backward(
    emissions: Floats,
    lengths: Ints,
    start: Doubles,
    transitions: Doubles,
    end: Doubles,
    steps_back: Doubles,  # (K, K), [to, from]
    joins: Bools,
    best: Doubles,
    path: Path,  # is finished
    scratch: Doubles,
) -> None:
    scores, after, ahead = scratch[0], scratch[1], scratch[2]  # `ahead` is from the next word's emission on
    size, word = len(start), len(emissions)
    for text in range(len(lengths) - 1, -1, -1):
        for place in range(lengths[text] - 1, -1, -1):
            word -= 1
            is_last, beliefs = place == lengths[text] - 1, path.beliefs[word]
            own, top, following = 0, -np.inf, 0 if is_last else path.tags[word + 1]
            for tag in range(size):
                score = best[word, tag] + (0.0 if is_last else transitions[tag, following])
                if score > top:
                    own, top = tag, score
            path.tags[word], path.arrivals[word], path.closings[word] = own, 1, 1
            if is_last:
                for tag in range(size):
                    after[tag] = 1
            else:
                total = closing = 0.0
                for tag in range(size):
                    weight = steps_back[tag, own] * ahead[tag]
                    total += weight
                    closing += 0.0 if joins[own, tag] else weight
                path.arrivals[word + 1] = steps_back[following, own] * ahead[following] / total
                path.closings[word] = closing / total
                _multiply(ahead, steps_back, after)
            _read(emissions[word], place == 0, is_last, start, end, scores)
            total = 0.0
            for tag in range(size):
                ahead[tag] = _weight(scores[tag]) * after[tag]
                beliefs[tag] *= after[tag]
                total += beliefs[tag]
            for tag in range(size):
                beliefs[tag] /= total
            path.marginals[word] = beliefs[own]
