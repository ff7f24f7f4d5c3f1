"""The CUDA back end. float64 input, and more than `MAX_TAGS` tags, go to the torch back end."""

from typing import Any, NamedTuple

import torch
import triton
from torch import Tensor
from torch.autograd.function import once_differentiable

from hf_ner.kernels import triton_paths, triton_sums
from hf_ner.kernels.triton_tiles import launch, tiling
from hf_ner.modeling.chain_backends import Backend
from hf_ner.modeling.chain_scores import Scores
from hf_ner.modeling.chain_sums import Posterior, softmax_or_zero

# A step takes K * K exponentials on one multiprocessor, where torch spreads a matrix product over the whole GPU.
MAX_TAGS = 256

_TORCH = Backend()


class TritonBackend(Backend):
    device_type = "cpu" if triton.knobs.runtime.interpret else "cuda"

    def may_wait(self, emissions: Tensor) -> bool:
        return emissions.is_cpu or not _fits(emissions)

    def posterior(self, scores: Scores, emissions: Tensor, mask: Tensor) -> Posterior:
        if not _fits(emissions):
            return _TORCH.posterior(scores, emissions, mask)
        return _TritonPosterior(scores, emissions, mask)

    def log_likelihood(self, scores: Scores, emissions: Tensor, tags: Tensor, mask: Tensor) -> Tensor:
        if not _fits(emissions):
            return _TORCH.log_likelihood(scores, emissions, tags, mask)
        return _LogLikelihood.apply(mask, tags, emissions, *scores)

    def viterbi(self, scores: Scores, emissions: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        if not _fits(emissions):
            return _TORCH.viterbi(scores, emissions, mask)
        pointers = emissions.new_empty(emissions.shape, dtype=torch.int16)  # (B, L, K)
        tags, stuck = mask.new_empty(mask.shape, dtype=torch.long), mask.new_empty(len(mask))
        launch(triton_paths.viterbi, 1, emissions, mask, *scores, pointers, tags, stuck)
        return tags, stuck


class _Sweeps(NamedTuple):
    """What `triton_sums.forward_backward` leaves. Each is (B, L, K), in float64."""

    alphas: Tensor
    betas: Tensor
    ahead: Tensor


class _TritonPosterior:
    def __init__(self, scores: Scores, emissions: Tensor, mask: Tensor) -> None:
        self._sweeps, self.log_partition = _forward_backward(scores, emissions, mask, None)
        self._mask, self._transitions = mask, scores.transitions.clone()  # an optimizer may step before they are read

    @property
    def marginals(self) -> Tensor:
        return softmax_or_zero(self._sweeps.alphas + self._sweeps.betas)

    def log_ahead(self) -> Tensor:
        return self._sweeps.ahead

    def transition_counts(self, weights: Tensor) -> Tensor:
        return _gradients(self._sweeps, self._mask, None, self._transitions, weights)[1].transitions


class _LogLikelihood(torch.autograd.Function):
    """Gold score and partition in one node, since scoring a path in torch takes dozens of launches."""

    @staticmethod
    def forward(ctx: Any, mask: Tensor, tags: Tensor, emissions: Tensor, *parts: Tensor) -> Tensor:
        scores = Scores(*parts)
        sweeps, likelihood = _forward_backward(scores, emissions, mask, tags)
        ctx.save_for_backward(likelihood, mask, tags, scores.transitions, *sweeps)
        return likelihood

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        likelihood, mask, tags, transitions, *sweeps = ctx.saved_tensors
        weights = torch.where(likelihood.isneginf(), 0, -upstream)  # (B,): impossible tags teach nothing
        for_emissions, for_scores = _gradients(_Sweeps(*sweeps), mask, tags, transitions, weights)
        return None, None, for_emissions, *for_scores


def _fits(emissions: Tensor) -> bool:
    return emissions.dtype == torch.float32 and emissions.shape[2] <= MAX_TAGS


def _forward_backward(scores: Scores, emissions: Tensor, mask: Tensor, tags: Tensor | None) -> tuple[_Sweeps, Tensor]:
    """The sweeps, and (B,) the log-likelihood of `tags`, or without them the log partition."""
    sweeps = _Sweeps(*(emissions.new_empty(emissions.shape, dtype=torch.float64) for _ in _Sweeps._fields))
    totals = emissions.new_empty(len(emissions), dtype=torch.float64)
    launch(triton_sums.forward_backward, 2, emissions, mask, tags, *scores, *sweeps, totals)
    return sweeps, totals


def _gradients(
    sweeps: _Sweeps, mask: Tensor, tags: Tensor | None, transitions: Tensor, weights: Tensor
) -> tuple[Tensor, Scores]:
    """Of the log partition less the score of `tags`, summed over rows with `weights` (B,)."""
    batch, length, size = sweeps.alphas.shape
    for_emissions, by_row = transitions.new_empty(batch, length, size), transitions.new_empty(batch, size + 2, size)
    tiles = triton.cdiv(size, tiling(size)["TILE"])
    launch(triton_sums.gradients, tiles, *sweeps, mask, tags, transitions, weights, for_emissions, by_row)
    summed = by_row.sum(0)  # (K + 2, K); atomic adds in the kernel would have no fixed order
    return for_emissions, Scores(summed[-2], summed[:-2], summed[-1])
