"""The best tags of some texts, and how sure each is, in NumPy. Arrays hold the words of all the texts, end to end."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import accumulate, count
from typing import NamedTuple

import numpy as np

Advance = Callable[[np.ndarray, np.ndarray], np.ndarray]

# In sums over paths, no score falls further than this below its best rival, so that float64 cannot underflow.
LOWEST_SCORE = -200.0
_LANE_WORDS = 128
_LANES_AT_ONCE = 256


class Path(NamedTuple):
    """The best path through each text. All but the last are (words,)."""

    tags: np.ndarray
    marginals: np.ndarray  # the probability of the word's tag
    arrivals: np.ndarray  # and the same, given the tag before it
    closings: np.ndarray  # given the word's tag, the probability that the next word does not carry its entity on
    log_partitions: np.ndarray  # (texts,)


@dataclass(eq=False)
class Lattice:
    """A linear chain over K tags that spell entities. -inf forbids. It needs a path of every length, as O gives."""

    start: np.ndarray  # (K,)
    transitions: np.ndarray  # (K, K), [from, to]
    end: np.ndarray  # (K,)
    table: np.ndarray  # (K, 3): a tag's type or -1, whether its entity can go on, and whether it can go on with one

    @cached_property
    def joins(self) -> np.ndarray:
        return joining_tags(self.table)

    def search(self, emissions: np.ndarray, lengths: np.ndarray) -> Path:
        """For `emissions` (words, K) of texts that are not empty."""
        scores, peaks = self._folded(emissions, lengths)
        tags, words, lasts = self._viterbi(scores, lengths), np.arange(len(scores)), lengths.cumsum() - 1
        weights, steps, before, after = self._sums(scores, lengths)
        behind, through = before * weights, before * weights * after
        following = steps[tags] * np.roll(weights * after, -1, axis=0)  # (words, K): the next tag, given this one
        following /= following.sum(1, keepdims=True)
        closings = (following * ~self.joins[tags]).sum(1)
        totals = np.log(behind @ steps.sum(1)) + self.transitions.max()
        closings[lasts], totals[lasts] = 1, np.log(behind[lasts].sum(1))
        log_partitions = np.add.reduceat(totals + peaks, lasts + 1 - lengths)
        return Path(tags, through[words, tags] / through.sum(1), following[words - 1, tags], closings, log_partitions)

    def marginals(self, emissions: np.ndarray, lengths: np.ndarray) -> np.ndarray:
        """(words, K): the probability of each tag."""
        weights, _, before, after = self._sums(self._folded(emissions, lengths)[0], lengths)
        through = before * weights * after
        return through / through.sum(1, keepdims=True)

    def entities(self, path: Path, lengths: np.ndarray) -> tuple[np.ndarray, ...]:
        """The starts, ends and types of the entities on `path`, and the probability of exactly each of them."""
        starts, ends, types = read_entities(path.tags, lengths, self.table[:, 0], self.joins)
        factors = np.where(self.table[path.tags, 0] < 0, 1, path.arrivals)
        factors[starts] = path.marginals[starts]
        return starts, ends, types, np.multiply.reduceat(factors, starts) * path.closings[ends - 1]

    def _folded(self, emissions: np.ndarray, lengths: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Emissions with the start and end scores in them, less each word's peak; and those peaks."""
        scores, ends = emissions.astype(np.float64), lengths.cumsum()
        scores[ends - lengths] += self.start
        scores[ends - 1] += self.end
        peaks = scores.max(1)
        return scores - peaks[:, None], peaks

    def _viterbi(self, scores: np.ndarray, lengths: np.ndarray) -> np.ndarray:
        """Ties go to the lower tag."""
        size = len(self.start)
        into = np.vstack([self.transitions.T, np.zeros(size)])  # Tag K follows each text.

        def improve(arriving: np.ndarray, emitted: np.ndarray) -> np.ndarray:
            best = ((arriving + emitted)[..., None] + self.transitions).max(-2)
            return best - best.max(-1, keepdims=True)

        def step_back(following: np.ndarray, best: np.ndarray) -> np.ndarray:
            return (best + into[following]).argmax(-1)

        best = scores + sweep(improve, np.zeros(size), scores, lengths)
        return step_back(sweep(step_back, np.array(size), best[::-1], lengths[::-1])[::-1], best)

    def _sums(self, scores: np.ndarray, lengths: np.ndarray) -> tuple[np.ndarray, ...]:
        """As weights: the emissions, the transitions, and for each word and tag the paths before it and after it."""
        weights = np.exp(np.maximum(scores, LOWEST_SCORE))
        steps, ones = (
            np.exp(np.maximum(self.transitions - self.transitions.max(), LOWEST_SCORE)),
            np.ones(len(self.end)),
        )

        def advance(matrix: np.ndarray, arriving: np.ndarray, emitted: np.ndarray) -> np.ndarray:
            leaving = (arriving * emitted).dot(matrix)
            return leaving / leaving.dot(ones)[..., None]

        before = sweep(partial(advance, steps), ones, weights, lengths)
        return weights, steps, before, sweep(partial(advance, steps.T), ones, weights[::-1], lengths[::-1])[::-1]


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
    if len(lengths) == 1 and len(inputs) <= _LANE_WORDS:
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
