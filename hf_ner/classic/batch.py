"""Scored sentences on their way through the chain engine, in torch: for losses, n-best lists and paired tags.

The engine has one transition matrix for all positions. Where transitions depend on the text, its states are pairs of
neighbouring tags instead, so that each step's own scores become emissions. The engine skips the steps between pairs
that disagree, which leaves K³ of the K⁴.
"""

from collections.abc import Sequence
from functools import lru_cache
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from hf_ner.classic.tags import Scores
from hf_ner.modeling.chain import IGNORE, Chain
from hf_ner.modeling.lattice import Path


class Batch:
    """`emissions` are (B, L, K). `transitions` are (K, K), or (B, L, K, K) into each position; both [from, to]."""

    def __init__(
        self,
        emissions: Tensor,
        transitions: Tensor,
        mask: Tensor,
        start: Tensor | None = None,
        end: Tensor | None = None,
    ) -> None:
        self.mask, self.size, self.paired = mask, emissions.shape[2], transitions.dim() == 4
        start, end = (emissions.new_zeros(self.size) if part is None else part for part in (start, end))
        if self.paired:
            # The pair (previous, tag) is the state previous * K + tag. The first word's previous tag is 0.
            transitions = torch.cat([torch.zeros_like(transitions[:, :1]), transitions[:, 1:]], dim=1)
            emissions = (transitions + emissions[:, :, None]).flatten(2)
            start = torch.cat([start, start.new_full((self.size**2 - self.size,), -torch.inf)])
            transitions, end = _transitions_between_pairs(self.size), end.repeat(self.size)
        self.chain, self.emissions = Chain(start, transitions, end), emissions

    @classmethod
    def of(cls, scores: Scores) -> Self:
        mask = mask_of(scores.lengths.tolist())
        transitions = padded(scores.transitions, mask) if scores.transitions.ndim == 3 else scores.transitions
        parts = padded(scores.emissions, mask), transitions, mask, scores.start, scores.end
        return cls(*map(torch.from_numpy, parts))

    def log_likelihood(self, tags: Tensor) -> Tensor:
        """(B,), differentiable."""
        return self.chain.log_likelihood(self.emissions, self._states(tags), self.mask)

    def log_partition(self) -> Tensor:
        """(B,), differentiable."""
        return self.chain.log_partition(self.emissions, self.mask)

    def viterbi(self) -> Tensor:
        """(B, L), IGNORE after each row's end."""
        return self._tags(self.chain.viterbi(self.emissions, self.mask))

    def nbest(self, n: int) -> tuple[Tensor, Tensor]:
        """As `Chain.nbest`."""
        states, log_probabilities = self.chain.nbest(self.emissions, n, self.mask)
        return self._tags(states), log_probabilities

    def marginals(self) -> Tensor:
        """(B, L, K)."""
        marginals = self.chain.marginals(self.emissions, self.mask)
        return marginals.unflatten(2, (self.size, self.size)).sum(2) if self.paired else marginals

    def path(self, joins: NDArray[np.bool_]) -> Path:
        """What `Lattice.search` gives, for paired tags. `joins` (K, K) says which two tags are in one entity."""
        tags = self.viterbi()[self.mask].numpy()
        pairs = self.chain.marginals(self.emissions, self.mask)[self.mask].unflatten(1, joins.shape).numpy()
        words, lasts = np.arange(len(tags)), self.mask.sum(1).cumsum(0).numpy() - 1
        beliefs = pairs.sum(1)
        following = pairs[np.roll(words, -1), tags] / beliefs[words, tags, None]  # (words, K), given the word's tag
        closings = (following * ~joins[tags]).sum(1)
        closings[lasts] = 1
        # In float32, a sum of probabilities can pass 1.
        marginals, arrivals, closings = np.minimum([beliefs[words, tags], following[words - 1, tags], closings], 1)
        return Path(tags, beliefs, marginals, arrivals, closings, np.empty(0))

    def _states(self, tags: Tensor) -> Tensor:
        return torch.where(self.mask, previous_tags(tags) * self.size + tags, IGNORE) if self.paired else tags

    def _tags(self, states: Tensor) -> Tensor:
        return torch.where(states < 0, states, states % self.size) if self.paired else states


def previous_tags(tags: Tensor) -> Tensor:
    """(B, L), with 0 where there is none."""
    return torch.nn.functional.pad(tags[:, :-1].clamp(min=0), (1, 0))


@lru_cache(maxsize=1)
def _transitions_between_pairs(size: int) -> Tensor:
    states = torch.arange(size * size)
    return torch.where(states[:, None] % size == states // size, 0, -torch.inf)


def mask_of(lengths: Sequence[int]) -> NDArray[np.bool_]:
    return np.arange(max(lengths)) < np.array(lengths)[:, None]


def padded(values: np.ndarray, mask: NDArray[np.bool_]) -> np.ndarray:
    """(B, L, ...), for the `values` (words, ...) of sentences end to end."""
    rows = np.zeros((*mask.shape, *values.shape[1:]), values.dtype)
    rows[mask] = values
    return rows
