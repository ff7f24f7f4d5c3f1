"""A batch of scored sentences, handed to the chain engine.

The engine has one transition matrix for all positions. Where transitions depend on the text, its states are pairs of
neighbouring tags instead, so that each step's own scores become emissions. The engine skips the steps between pairs
that disagree, which leaves K³ of the K⁴.
"""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from hf_ner.classic.tags import Tags
from hf_ner.modeling.chain import IGNORE, Chain, Constraints

# Beyond this, the engine's table of steps between pairs takes gigabytes.
MAX_PAIRED_TAGS = 80


class Lattice:
    """`unary` is (B, L, K). `steps` is (K, K), or (B, L, K, K) for the step into each position; both [from, to]."""

    def __init__(
        self, unary: Tensor, steps: Tensor, mask: Tensor, start: Tensor | None = None, legal: Constraints | None = None
    ) -> None:
        self.mask, self.size, self.paired = mask, unary.shape[2], steps.dim() == 4
        end = unary.new_zeros(self.size)
        start = end if start is None else start
        if legal is not None:
            only = Chain.from_constraints(legal, "cpu")
            start, steps, end = start + only.start, steps + only.transitions, only.end
        if self.paired:
            # The pair (previous, tag) is the state previous * K + tag. The first word's previous tag is 0.
            steps = torch.cat([torch.zeros_like(steps[:, :1]), steps[:, 1:]], dim=1)
            unary = (steps + unary[:, :, None]).flatten(2)
            start = torch.cat([start, start.new_full((self.size**2 - self.size,), -torch.inf)])
            steps, end = _steps_between_pairs(self.size), end.repeat(self.size)
        self.chain, self.emissions = Chain(start, steps, end), unary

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

    def best_spans(self, meaning: Tags) -> tuple[Tensor, Tensor]:
        """The spans (count, 4) on the best path, and the marginal probability (count,) of each."""
        tags = self.viterbi()
        spans = torch.from_numpy(meaning.spans(tags.numpy()))
        rows, starts, ends, _ = spans.T
        continues = torch.from_numpy(meaning.continues)
        # An entity that opens with I, as in IO and IOB1, opens there only because of the tag before it.
        starts = (starts - continues.any(0)[tags[rows, starts]].long()).clamp(min=0)
        lasts = tags[rows, ends - 1]
        barred = continues[lasts].long().argmax(1) + (lasts * self.size if self.paired else 0)
        barred = torch.where(continues[lasts].any(1), barred, -1)
        states, runs = self._states(tags), torch.stack([rows, starts, ends], dim=1)
        scores = self.chain.run_probabilities(self.emissions, states, runs, barred, self.mask)
        if self.paired:  # A run's first state also fixes the tag before it, which is summed out again.
            pairs = self.chain.marginals(self.emissions, self.mask)[rows, starts]  # (count, K * K)
            whole = pairs.unflatten(1, (self.size, self.size)).sum(1).gather(1, tags[rows, starts, None])
            scores = scores * (whole / pairs.gather(1, states[rows, starts, None]))[:, 0]
        return spans, scores.clamp(max=1)

    def _states(self, tags: Tensor) -> Tensor:
        return torch.where(self.mask, previous_tags(tags) * self.size + tags, IGNORE) if self.paired else tags

    def _tags(self, states: Tensor) -> Tensor:
        return torch.where(states < 0, states, states % self.size) if self.paired else states


def previous_tags(tags: Tensor) -> Tensor:
    """(B, L), with 0 where there is none."""
    return torch.nn.functional.pad(tags[:, :-1].clamp(min=0), (1, 0))


@lru_cache(maxsize=1)
def _steps_between_pairs(size: int) -> Tensor:
    states = torch.arange(size * size)
    return torch.where(states[:, None] % size == states // size, 0, -torch.inf)


def mask_of(lengths: Sequence[int]) -> NDArray[np.bool_]:
    return np.arange(max(lengths)) < np.array(lengths)[:, None]


def padded(rows: Sequence[Sequence[int]], fill: int) -> Tensor:
    return torch.nn.utils.rnn.pad_sequence([torch.tensor(row) for row in rows], batch_first=True, padding_value=fill)
