"""The best tags of some texts, and how sure each is, in NumPy. Arrays hold the words of all the texts, end to end."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, count
from typing import NamedTuple

import numpy as np

Advance = Callable[[np.ndarray, np.ndarray], np.ndarray]

# In sums over paths, no allowed score is further than this below the best, so that float64 cannot underflow.
LOWEST_SCORE = -200.0
_LANE_WORDS = 128
_LANES_AT_ONCE = 256


class Path(NamedTuple):
    """The best path through each text. Unless marked, each is (words,)."""

    tags: np.ndarray
    beliefs: np.ndarray  # (words, K): the probability of every tag
    marginals: np.ndarray  # that of the word's own
    arrivals: np.ndarray  # and the same, given the tag before it
    closings: np.ndarray  # given the word's tag, the probability that the next word does not carry its entity on
    log_partitions: np.ndarray  # (texts,)


@dataclass(eq=False)
class Lattice:
    """A linear chain over K tags that spell entities. -inf forbids. Texts of any length need a path, as O gives."""

    start: np.ndarray  # (K,)
    transitions: np.ndarray  # (K, K), [from, to]
    end: np.ndarray  # (K,)
    table: np.ndarray  # (K, 3): a tag's type or -1, whether its entity can go on, and whether it can go on with one

    @cached_property
    def joins(self) -> np.ndarray:
        return joining_tags(self.table)

    @cached_property
    def steps(self) -> tuple[np.ndarray, float]:
        """The transitions as weights, and the score that has weight 1."""
        peak = float(self.transitions.max())
        return _weights(self.transitions - peak), peak

    def search(self, emissions: np.ndarray, lengths: np.ndarray) -> Path:
        """For `emissions` (words, K) of texts that are not empty. Installed hf-ner has a compiled form of this."""
        scores, ends = emissions.astype(np.float64), lengths.cumsum()
        firsts, lasts, words = ends - lengths, ends - 1, np.arange(len(scores))
        scores[firsts] += self.start
        scores[lasts] += self.end
        peaks = scores.max(1)
        scores -= peaks[:, None]

        weights, (steps, step_peak) = _weights(scores), self.steps
        behind = weights * _sums(steps, weights, lengths)  # (words, K): the paths up to a tag, and its emission
        after = _sums(steps.T, weights[::-1], lengths[::-1])[::-1]  # and those that go on from it
        beliefs = behind * after
        beliefs /= beliefs.sum(1, keepdims=True)
        totals = np.log(behind.dot(steps.sum(1))) + step_peak
        totals[lasts] = np.log(behind[lasts].sum(1))

        # Where each word's likeliest tag makes a path that is likelier than not, no other path can be better.
        tags, is_open = beliefs.argmax(1), np.add.reduceat(1 - beliefs.max(1), firsts) > 0.49
        if is_open.any():
            own = is_open.repeat(lengths)
            tags[own] = _viterbi(self.transitions, scores[own], lengths[is_open])

        following = steps[tags] * (weights * after).take(words + 1, axis=0, mode="wrap")  # (words, K), given the tag
        following /= following.sum(1, keepdims=True)
        arrivals, closings = following[words - 1, tags], (following * ~self.joins[tags]).sum(1)
        arrivals[firsts] = closings[lasts] = 1
        return Path(tags, beliefs, beliefs[words, tags], arrivals, closings, np.add.reduceat(totals + peaks, firsts))

    def entities(self, path: Path, lengths: np.ndarray) -> tuple[np.ndarray, ...]:
        """The starts, ends and types of the entities on `path`, and the probability of exactly each of them."""
        starts, ends, types = read_entities(path.tags, lengths, self.table[:, 0], self.joins)
        factors = np.where(self.table[path.tags, 0] < 0, 1, path.arrivals)
        factors[starts] = path.marginals[starts]
        return starts, ends, types, np.multiply.reduceat(factors, starts) * path.closings[ends - 1]


def _weights(scores: np.ndarray) -> np.ndarray:
    return np.exp(np.maximum(scores, LOWEST_SCORE)) * (scores > -np.inf)


def _sums(steps: np.ndarray, weights: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """(words, K): the share of the paths through the words before that leads to each tag."""
    ones = np.ones(len(steps))

    def advance(arriving: np.ndarray, emitted: np.ndarray) -> np.ndarray:
        leaving = (arriving * emitted).dot(steps)
        return (leaving.T / leaving.dot(ones)).T

    return sweep(advance, ones, weights, lengths)


def _viterbi(transitions: np.ndarray, scores: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """(words,): the best tags. Ties go to the lower tag."""
    size = len(transitions)
    into = np.vstack([transitions.T, np.zeros(size)])  # Tag K follows each text.

    def improve(arriving: np.ndarray, emitted: np.ndarray) -> np.ndarray:
        best = np.maximum.reduce((arriving + emitted)[..., None] + transitions, -2)
        return best - np.maximum.reduce(best, -1, keepdims=True)

    def step_back(following: np.ndarray, best: np.ndarray) -> np.ndarray:
        return (best + into[following]).argmax(-1)

    best = scores + sweep(improve, np.zeros(size), scores, lengths)
    return step_back(sweep(step_back, np.array(size), best[::-1], lengths[::-1])[::-1], best)


def joining_tags(table: np.ndarray) -> np.ndarray:
    """(K, K), [from, to]: whether two tags in a row are in one entity, by the rules of conlleval."""
    types, is_open, continues = table.T
    return (is_open[:, None] * continues > 0) & (types[:, None] == types)


def read_entities(
    tags: np.ndarray, lengths: np.ndarray, types: np.ndarray, joins: np.ndarray
) -> tuple[np.ndarray, ...]:
    """The starts, ends and types of the entities that `tags` (words,) spell. `types` (K,) is -1 for O."""
    apart, types = np.ones(len(tags) + 1, bool), types[tags]  # whether each word is apart from the one before
    apart[1:-1] = ~joins[tags[:-1], tags[1:]]
    apart[lengths.cumsum()] = True
    inside = types >= 0
    (starts,), (lasts,) = (inside & apart[:-1]).nonzero(), (inside & apart[1:]).nonzero()
    return starts, lasts + 1, types[starts]


def sweep(advance: Advance, opening: np.ndarray, inputs: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """The state before each word: `opening` before a text's first, and then `advance(state, inputs[word])`.

    A call costs more than its arithmetic, so a long text is cut into lanes that advance together. A chain soon
    forgets its past, so a lane that sets out some words early has the right state by its own first word. That is
    checked, and where it fails, longer lanes are tried.
    """
    if len(lengths) == 1 and len(inputs) <= 3 * _LANE_WORDS:
        return np.array(list(accumulate(inputs[:-1], advance, initial=opening)))
    states = np.empty((len(inputs), *opening.shape), opening.dtype)
    places = np.arange(len(inputs)) - np.repeat(lengths.cumsum() - lengths, lengths)  # of each word in its text
    for size in (_LANE_WORDS * 4**attempt for attempt in count()):
        firsts = np.flatnonzero(places % size == 0)
        seams, early = firsts[places[firsts] > 0], np.minimum(places[firsts], size // 4)
        steps = np.diff(firsts, append=len(inputs)) + early
        order = np.argsort(-steps)
        for lanes in np.split(order, range(_LANES_AT_ONCE, len(order), _LANES_AT_ONCE)):
            state, words = np.broadcast_to(opening, (len(lanes), *opening.shape)), firsts[lanes] - early[lanes]
            for step, live in enumerate(np.searchsorted(-steps[lanes], -np.arange(steps[lanes[0]])).tolist()):
                state, here = state[:live], words[:live] + step
                own = early[lanes[:live]] <= step if step < size // 4 and len(seams) else slice(None)
                states[here[own]] = state[own]
                state = advance(state, inputs[here])
        if np.allclose(states[seams], advance(states[seams - 1], inputs[seams - 1]), rtol=1e-9, atol=0):
            break
    return states
