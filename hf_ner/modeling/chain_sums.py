"""Sums over all paths, in plain torch: forward-backward in rescaled probabilities, and in log space.

Rescaled probabilities take one matmul a step, but a path that underflows early may be the best one later. So each
step adds a floor, far above what underflow can lose, to every tag. The result is then an upper bound, and the
backward pass says what share of it came from the floor. If that share is visible, the sum is redone in log space.
"""

from dataclasses import dataclass
from typing import Protocol

import torch
from torch import Tensor

from .chain_scores import Packing, Scores, finite_peak

FLOOR_OVER_TINY = 1e8
MAX_FLOOR_SHARE = 1e-9


class Posterior(Protocol):
    """The distribution over paths. Tensors keep the positions of the emissions."""

    log_partition: Tensor  # (B,)

    @property
    def marginals(self) -> Tensor:
        """(B, L, K), 0 where masked."""

    def log_ahead(self) -> Tensor:
        """(B, L, K): the log weight of a tag's emission and all that follows it, up to a constant per position."""

    def transition_counts(self, weights: Tensor) -> Tensor:
        """(K, K): how often each transition is expected, summed over rows with `weights` (B,)."""


@dataclass
class ScaledPosterior:
    """The probability of tag i followed by tag j at position t is `behind[t, i] * steps[i, j] * ahead[t, j]`."""

    log_partition: Tensor  # (B,)
    marginals: Tensor  # (B, L, K)
    behind: Tensor  # (B, L, K), 0 where masked and at a row's first position
    steps: Tensor  # (K, K)
    ahead: Tensor  # (B, L, K), 0 where masked

    def log_ahead(self) -> Tensor:
        return self.ahead.log()

    def transition_counts(self, weights: Tensor) -> Tensor:
        behind = self.behind * weights.to(self.behind.dtype)[:, None, None]  # (B, L, K)
        counts = torch.empty_like(self.steps)  # (K, K); autocast skips a call with `out`
        return torch.mm(behind.flatten(0, 1).T, self.ahead.flatten(0, 1), out=counts).mul_(self.steps)


def scaled_posterior(scores: Scores, emissions: Tensor, mask: Tensor) -> ScaledPosterior | None:
    """Forward-backward with one matmul a step; None if underflow could have changed the result."""
    packing = Packing(mask)
    potentials = packing.fold(scores, emissions)  # (L, B, K)
    peaks = finite_peak(potentials)  # (L, B, 1)
    potentials.sub_(peaks).exp_()
    transitions = scores.transitions.to(potentials.dtype)
    step_peak = finite_peak(transitions.flatten())  # (1,)
    steps = (transitions - step_peak).exp()  # (K, K)
    floor = potentials.new_full((), torch.finfo(potentials.dtype).tiny * FLOOR_OVER_TINY)
    length = len(potentials)

    behind = torch.zeros_like(potentials)  # (L, B, K): the previous tag, given the emissions before this one
    priors = torch.ones_like(potentials)  # (L, B, K): this tag, given the same
    totals = torch.empty_like(peaks)  # (L, B, 1)
    for t in range(length):
        alpha = torch.addcmul(floor, priors[t], potentials[t])  # (B, K)
        total = torch.sum(alpha, 1, keepdim=True, out=totals[t])
        if t + 1 < length:
            torch.mm(torch.div(alpha, total, out=behind[t + 1]), steps, out=priors[t + 1])

    live = packing.live[..., None]  # (L, B, 1)
    ahead = potentials.div_(totals).masked_fill_(~live, 0)  # (L, B, K)
    betas = packing.last[..., None].expand_as(ahead).to(ahead.dtype).contiguous()  # (L, B, K)
    steps_back = steps.T.contiguous()
    for t in range(length - 1, 0, -1):
        betas[t - 1].addmm_(ahead[t].mul_(betas[t]), steps_back)
    ahead[0] *= betas[0]

    floor_share = (betas.sum(2, keepdim=True) * (floor / totals)).sum(0)  # (B, 1)
    if (floor_share > MAX_FLOOR_SHARE).any():
        return None
    del betas

    marginals = priors.mul_(ahead)  # (L, B, K)
    drift = marginals.sum(2, keepdim=True).masked_fill_(~live, 1)  # (L, B, 1): 1, but for rounding
    log_partition = torch.where(live, totals.log() + peaks, 0).sum((0, 2))
    log_partition += step_peak * (packing.lengths - 1).clamp(min=0)
    marginals = packing.unpack(marginals.div_(drift))
    behind = packing.unpack(behind)
    return ScaledPosterior(log_partition, marginals, behind, steps, packing.unpack(ahead.div_(drift)))


class LogPosterior:
    """Forward-backward in log space: right for any scores, at the price of a (B, K, K) tensor a step."""

    def __init__(self, scores: Scores, emissions: Tensor, mask: Tensor) -> None:
        self._packing = packing = Packing(mask)
        folded = packing.fold(scores, emissions)  # (L, B, K)
        self._transitions = transitions = scores.transitions.to(folded.dtype, copy=True)

        alphas = folded.clone()  # (L, B, K), each step less its peak
        peaks = torch.empty_like(folded[..., :1])  # (L, B, 1)
        for t in range(len(folded)):
            if t:
                alphas[t] += (alphas[t - 1, :, :, None] + transitions).logsumexp(1)
            peaks[t] = finite_peak(alphas[t])
            alphas[t] -= peaks[t]
        closing = torch.where(packing.last, alphas.logsumexp(2), 0)  # (L, B)
        self.log_partition = (torch.where(packing.live, peaks[..., 0], 0) + closing).sum(0)

        betas = torch.zeros_like(folded)  # (L, B, K)
        for t in range(len(folded) - 1, 0, -1):
            beta = (transitions + (folded[t] + betas[t])[:, None]).logsumexp(2)  # (B, K)
            betas[t - 1] = torch.where(packing.live[t, :, None], beta - finite_peak(beta), 0)
        self._ahead = folded.add_(betas)  # (L, B, K)
        self._marginals = softmax_or_zero(alphas.add_(betas))  # (L, B, K)
        self.marginals = packing.unpack(self._marginals)

    def log_ahead(self) -> Tensor:
        return self._packing.unpack(self._ahead)

    def transition_counts(self, weights: Tensor) -> Tensor:
        counts = torch.zeros_like(self._transitions)  # (K, K)
        for t in range(1, len(self._ahead)):
            following = softmax_or_zero(self._transitions + self._ahead[t, :, None])  # (B, K, K)
            previous = self._marginals[t - 1] * (weights * self._packing.live[t])[:, None]  # (B, K)
            counts += (previous[..., None] * following).sum(0)
        return counts


def softmax_or_zero(logits: Tensor) -> Tensor:
    return logits.softmax(-1).masked_fill_(logits.isneginf().all(-1, keepdim=True), 0)
