"""Inference in a linear chain of tags: likelihood, marginals, Viterbi, n-best and the probability of a run."""

import math
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from .chain_backends import Backend, find_backend
from .chain_paths import best_paths, path_terms
from .chain_runs import run_probabilities
from .chain_scores import IGNORE, Packing, Scores
from .errors import NerError

__all__ = ["IGNORE", "Chain", "Constraints"]


class Constraints(NamedTuple):
    """Which tags may open a sequence, follow each other and close it. True allows."""

    start: NDArray[np.bool_]  # (K,)
    transitions: NDArray[np.bool_]  # (K, K), [from, to]
    end: NDArray[np.bool_]  # (K,)


@dataclass(frozen=True, eq=False)
class Chain:
    """A distribution over sequences of K tags, given emissions. A score of -inf forbids.

    Emissions are (B, L, K), of any float type, and may hold -inf. A mask is (B, L); a row acts as the sequence of
    its unmasked positions, wherever they are. Results are float32, or float64 for float64 emissions.
    """

    start: Tensor  # (K,)
    transitions: Tensor  # (K, K), [from, to]
    end: Tensor  # (K,)
    backend: str = "auto"

    def __post_init__(self) -> None:
        shapes = [tuple(scores.shape) for scores in (self.start, self.transitions, self.end)]
        size = self.start.numel()
        if not size or shapes != [(size,), (size, size), (size,)]:
            raise NerError(f"Start, transition and end scores must be (K,), (K, K) and (K,) with K > 0, not {shapes}.")

    @classmethod
    def from_constraints(cls, constraints: Constraints, device: torch.device | str, backend: str = "auto") -> Self:
        """The chain that only forbids: every allowed step scores 0."""
        start, transitions, end = (
            torch.tensor(np.where(allowed, 0, -np.inf), dtype=torch.float32, device=device) for allowed in constraints
        )
        return cls(start, transitions, end, backend)

    def log_partition(self, emissions: Tensor, mask: Tensor | None = None) -> Tensor:
        """(B,): the log of the summed weight of all paths. Differentiable."""
        backend, scores, emissions, mask = self._prepare(emissions, mask)
        if not mask.numel():
            return _zeros_with_gradient(scores, emissions)
        return backend.log_partition(scores, emissions, mask).to(emissions.dtype)

    def log_likelihood(self, emissions: Tensor, tags: Tensor, mask: Tensor | None = None) -> Tensor:
        """(B,): the log probability of `tags` (B, L), skipping those that are IGNORE. Differentiable."""
        tags = _checked_tags(tags, emissions)
        backend, scores, emissions, mask = self._prepare(emissions, mask, tags)
        if not mask.numel():
            return _zeros_with_gradient(scores, emissions)
        likelihood = backend.log_likelihood(scores, emissions, tags, mask)
        if backend.may_wait(emissions) and -math.inf in likelihood.tolist():
            _check_gold(scores, emissions, tags, mask)
        return likelihood.to(emissions.dtype)

    @torch.no_grad()
    def marginals(self, emissions: Tensor, mask: Tensor | None = None) -> Tensor:
        """(B, L, K): the probability of each tag at each position; 0 where masked."""
        backend, scores, emissions, mask = self._prepare(emissions, mask)
        if not mask.numel():
            return torch.zeros_like(emissions)
        return backend.posterior(scores, emissions, mask).marginals.to(emissions.dtype)

    @torch.no_grad()
    def viterbi(self, emissions: Tensor, mask: Tensor | None = None) -> Tensor:
        """(B, L): the most probable tags; IGNORE where masked."""
        backend, scores, emissions, mask = self._prepare(emissions, mask)
        if not mask.numel():
            return torch.full_like(mask, IGNORE, dtype=torch.long)
        tags, stuck = backend.viterbi(scores, emissions, mask)
        if backend.may_wait(emissions) and stuck.any():
            row = int(stuck.nonzero()[0])
            raise NerError(f"Row {row} has no allowed sequence of tags. Loosen the constraints or the -inf emissions.")
        return tags

    @torch.no_grad()
    def nbest(self, emissions: Tensor, n: int, mask: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """The n most probable paths (B, n, L), best first, and their log probabilities (B, n).

        A row with fewer than n allowed paths is filled up with tags of IGNORE and log probabilities of -inf.
        """
        if n < 1:
            raise NerError(f"n must be at least 1, not {n}.")
        backend, scores, emissions, mask = self._prepare(emissions, mask)
        if not mask.numel():
            log_probabilities = emissions.new_zeros(len(mask), n)
            log_probabilities[:, 1:] = -math.inf
            return mask.new_full((len(mask), n, mask.shape[1]), IGNORE, dtype=torch.long), log_probabilities
        tags, totals = best_paths(scores, emissions, mask, n)
        log_probabilities = totals - backend.posterior(scores, emissions, mask).log_partition[:, None]
        return tags, log_probabilities.masked_fill(totals.isneginf(), -math.inf).to(emissions.dtype)

    @torch.no_grad()
    def run_probabilities(
        self, emissions: Tensor, tags: Tensor, runs: Tensor, not_followed_by: Tensor, mask: Tensor | None = None
    ) -> Tensor:
        """(N,): for each of `runs` (N, 3), given as row, start and end, the probability of `tags[row, start:end]`.

        Paths whose next tag after the run is `not_followed_by` (N,) do not count; -1 sets no such condition. In
        BIO, the probability of exactly one entity is that of its tags, not followed by its own I tag.
        """
        tags = _checked_tags(tags, emissions)
        backend, scores, emissions, mask = self._prepare(emissions, mask)
        runs = torch.as_tensor(runs, dtype=torch.long, device=emissions.device)
        not_followed_by = torch.as_tensor(not_followed_by, dtype=torch.long, device=emissions.device)
        if not runs.numel():
            return emissions.new_zeros(0)
        _check_runs(runs, not_followed_by, mask, len(self.start))
        posterior = backend.posterior(scores, emissions, mask)
        return run_probabilities(posterior, scores.transitions, tags, mask, runs, not_followed_by).to(emissions.dtype)

    def _prepare(
        self, emissions: Tensor, mask: Tensor | None, tags: Tensor | None = None
    ) -> tuple[Backend, Scores, Tensor, Tensor]:
        """Check the arguments and bring them to the types that a back end takes."""
        shape, device, size = emissions.shape, emissions.device, self.start.shape[0]
        if len(shape) != 3 or shape[2] != size or not emissions.is_floating_point():
            raise NerError(f"Emissions must be floats of shape (batch, length, {size}), not {_describe(emissions)}.")
        if self.transitions.device != device:
            raise NerError(f"The emissions are on {device} and the chain on {self.transitions.device}. Move one.")
        if mask is not None:
            if mask.shape != shape[:2]:
                raise NerError(f"The mask must have shape {tuple(shape[:2])} like the emissions: {_describe(mask)}.")
            mask = mask.to(device, torch.bool)
        if tags is not None:
            mask = tags != IGNORE if mask is None else mask & (tags != IGNORE)
        elif mask is None:
            mask = torch.ones(shape[:2], dtype=torch.bool, device=device)
        dtype = torch.float64 if emissions.dtype == torch.float64 else torch.float32
        scores = Scores(_cast(self.start, dtype), _cast(self.transitions, dtype), _cast(self.end, dtype))
        return find_backend(self.backend, device), scores, _cast(emissions, dtype), mask


def _cast(tensor: Tensor, dtype: torch.dtype) -> Tensor:
    """With few tags, even the calls of `to` that have nothing to do are a visible share of the time."""
    return tensor if tensor.dtype == dtype else tensor.to(dtype)


def _describe(tensor: Tensor) -> str:
    return f"{tensor.dtype} of shape {tuple(tensor.shape)}"


def _checked_tags(tags: Tensor, emissions: Tensor) -> Tensor:
    if tags.shape != emissions.shape[:2] or tags.is_floating_point():
        raise NerError(f"Tags must be integers of shape {tuple(emissions.shape[:2])}, not {_describe(tags)}.")
    return tags.to(emissions.device, torch.long)


def _check_runs(runs: Tensor, not_followed_by: Tensor, mask: Tensor, num_tags: int) -> None:
    if runs.dim() != 2 or runs.shape[1] != 3 or not_followed_by.shape != runs.shape[:1]:
        shapes = f"{tuple(runs.shape)} and {tuple(not_followed_by.shape)}"
        raise NerError(f"`runs` and `not_followed_by` must have shapes (N, 3) and (N,), not {shapes}.")
    if ((not_followed_by < -1) | (not_followed_by >= num_tags)).any():
        raise NerError(f"`not_followed_by` must hold tags from 0 to {num_tags - 1}, or -1.")
    rows, starts, ends = runs.T
    wrong = (rows < 0) | (rows >= len(mask)) | (starts < 0) | (starts >= ends) | (ends > mask.shape[1])  # (N,)
    if not wrong.any():
        seen = mask.cumsum(1)  # (B, L)
        wrong = (seen[rows, ends - 1] == seen[rows, starts]) & ~mask[rows, starts]
    if wrong.any():
        raise NerError(
            f"The run {runs[wrong][0].tolist()} (row, start, end) must lie within emissions of "
            f"{len(mask)} rows and {mask.shape[1]} positions, and cover an unmasked position."
        )


def _zeros_with_gradient(scores: Scores, emissions: Tensor) -> Tensor:
    """(B,) for an empty batch. Every input stays in the graph, which distributed training insists on."""
    return emissions.sum((1, 2)) + sum(part[:0].sum() for part in scores)


def _check_gold(scores: Scores, emissions: Tensor, tags: Tensor, mask: Tensor) -> None:
    packing = Packing(mask)
    impossible = path_terms(scores, emissions, tags, packing).isneginf()  # (L, B)
    if not impossible.any():
        return  # an emission overflowed, which is for the gradient scaler to see
    row, step = impossible.T.nonzero()[0].tolist()
    position = int(packing.order[row, step])
    tag, previous = int(tags[row, position]), int(tags[row, packing.order[row, step - 1]])
    place = f"The tag {tag} in row {row}, position {position}"
    if not 0 <= tag < len(scores.start):
        raise NerError(f"{place} does not exist. Use 0 to {len(scores.start) - 1}, or {IGNORE} to skip a position.")
    if emissions[row, position, tag].isneginf():
        cause = "has an emission of -inf"
    elif step == 0 and scores.start[tag].isneginf():
        cause = "may not start a sequence"
    elif step > 0 and scores.transitions[previous, tag].isneginf():
        cause = f"may not follow the tag {previous}"
    else:
        cause = "may not end a sequence"
    raise NerError(f"{place} {cause}. Repair the tags, or check that they use the model's tag scheme.")
