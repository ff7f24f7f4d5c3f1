"""The decoder of the pointer head, which walks through each text and generates an entity wherever it stops.

Each entity depends on all those before it, through the pointer's state, and a step costs nearly as much for one walk
as for dozens. So texts are walked side by side. A few long ones are decoded speculatively instead: many short walks,
each from the present state, make a draft. The true states along the draft are cheap, and with them one step checks a
whole run of it. What passes is just what a single walk would have generated.
"""

from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from .decoding import Features, Network, on_host, spans_by_text
from .span_decoding import SpanScoringDecoder
from .spans import Span, outer_first

# A draft pays for fewer walks than this, if they have more words than this to go.
_FEW_WALKS, _MANY_WORDS = 8, 256
_DRAFT_WORDS = 32  # for each drafting walk
_LONGEST_RUN = 256
_PLAIN_STEPS = 3  # come first, as a draft from a blank state is often wrong

Generated = tuple[np.ndarray, np.ndarray]  # entities (count, 3) of start, end and type, and their scores (count,)


class Walks(NamedTuple):
    """Each has stopped at a word, and is about to generate an entity there."""

    starts: np.ndarray  # (count,)
    limits: np.ndarray  # (count,): where its text ends
    states: np.ndarray  # (count, size)
    previous: np.ndarray  # (count, 3): its last entity
    chances: np.ndarray  # (count,): how likely it was to stop

    def only(self, chosen: np.ndarray | list[int]) -> "Walks":
        return Walks(*(part[chosen] for part in self))


@dataclass(eq=False)
class PointerDecoder(SpanScoringDecoder):
    widest: int
    state_size: int

    @property
    def margin(self) -> int:
        return max(super().margin, self.widest)

    def search(self, network: Network, features: Features, lengths: np.ndarray, least: float) -> list[list[Span]]:
        walker, ends = Walker(network, on_host(features), self.state_size), lengths.cumsum()  # A step is small.
        walks, found = walker.set_out(ends - lengths, ends), [(np.empty((0, 3), int), np.empty(0))]
        while len(walks.starts):
            are_few_and_long = len(walks.starts) < _FEW_WALKS and (walks.limits - walks.starts).max() > _MANY_WORDS
            if are_few_and_long and len(found) > _PLAIN_STEPS:
                found += [run for row in range(len(walks.starts)) for run in walker.speculate(walks.only([row]))]
                break
            generated, walks = walker.step(walks)
            found.append(generated)
            walks = walks.only(walks.starts < walks.limits)
        entities, scores = map(np.concatenate, zip(*found, strict=True))
        return list(map(self.schema.resolve, spans_by_text((*entities.T, scores), self.labels, lengths)))


class Walker:
    def __init__(self, network: Network, features: np.ndarray, state_size: int) -> None:
        self.network, self.features, self.state_size = network, features, state_size
        # Out of the reach of any entity, whether to stop at a word depends on that word alone.
        self.free_chances = np.append(network("free_stops", features)[0], 1)
        self.free_stops = np.flatnonzero(self.free_chances > 0.5)

    def set_out(self, firsts: np.ndarray, limits: np.ndarray) -> Walks:
        """New walks from some words. Those that never stop are left out."""
        starts, states = self._free_stop(firsts), np.zeros((len(firsts), self.state_size), np.float32)
        return self._at(starts, limits, states).only(starts < limits)

    def step(self, walks: Walks) -> tuple[Generated, Walks]:
        """An entity from each, and the walks at their next stops, which may lie past their limits."""
        entities, probabilities, states, near = self.network("next_entities", self.features, *walks[:4])
        offsets, far = (near > 0.5).argmax(1), self._free_stop(walks.starts + near.shape[1])
        chances = near[np.arange(len(near)), offsets]
        starts = np.where(chances > 0.5, walks.starts + offsets, far)
        chances = np.where(chances > 0.5, chances, self.free_chances[far])
        return (entities, walks.chances * probabilities), Walks(starts, walks.limits, states, entities, chances)

    def speculate(self, walk: Walks) -> Iterator[Generated]:
        """All that one walk has yet to generate, in runs."""
        draft, size = self._draft(walk), _LONGEST_RUN
        order = list(map(outer_first, draft.tolist()))
        while walk.starts[0] < walk.limits[0]:
            first = max(bisect_right(order, outer_first(walk.previous[0])), bisect_right(order, (walk.starts[0],)))
            run = draft[first : first + size]
            guessed = self._along(walk, run)
            (entities, scores), after = self.step(guessed)
            is_right = (entities[:-1] == guessed.previous[1:]).all(1) & (after.starts[:-1] == guessed.starts[1:])
            count = 1 + int(np.append(is_right, False).argmin())
            yield entities[:count], scores[:count] * np.append(1, after.chances[: count - 1])
            walk, size = after.only([count - 1]), min(2 * count if count == size else (size + count) // 2, _LONGEST_RUN)

    def _draft(self, walk: Walks) -> np.ndarray:
        """Entities (count, 3) in order, of which most are those that `walk` will generate."""
        (start,), (limit,) = walk.starts, walk.limits
        stops = np.append(start, self.free_stops[(start < self.free_stops) & (self.free_stops < limit)])
        # In each block of words, a walk sets out from the stop that the entity before it is least likely to reach.
        by_quiet = stops[np.argsort(-np.diff(stops, prepend=-limit), kind="stable")]
        firsts = by_quiet[np.unique(by_quiet // _DRAFT_WORDS, return_index=True)[1]]
        walks = self._at(firsts, walk.limits.repeat(len(firsts)), walk.states.repeat(len(firsts), axis=0))
        walks.previous[0], bounds, found = walk.previous, np.append(firsts[1:], limit), []
        while len(bounds):
            (entities, _), walks = self.step(walks)
            found.append(entities)
            walks, bounds = walks.only(walks.starts < bounds), bounds[walks.starts < bounds]
        draft = np.concatenate(found)
        return draft[draft[:, 0].argsort(kind="stable")]

    def _along(self, walk: Walks, run: np.ndarray) -> Walks:
        """`walk`, and what it will be before each later entity of `run` if it generates just those."""
        if len(run) < 2:
            return walk
        (states,) = self.network("remember", self.features, run[:-1], walk.states)
        chances = np.append(walk.chances, np.ones(len(states)))  # The later ones are not known yet.
        starts, previous = np.append(walk.starts, run[1:, 0]), np.vstack([walk.previous, run[:-1]])
        return Walks(starts, walk.limits.repeat(len(run)), np.vstack([walk.states, states]), previous, chances)

    def _at(self, stops: np.ndarray, limits: np.ndarray, states: np.ndarray) -> Walks:
        return Walks(stops, limits, states, np.tile([-1, 0, 0], (len(stops), 1)), self.free_chances[stops])

    def _free_stop(self, words: np.ndarray) -> np.ndarray:
        """The first at or after each of `words`, or else the end of the last text."""
        return self.free_stops[np.searchsorted(self.free_stops[:-1], words)]
