"""The "torch" back end, for any device: forward-backward in rescaled probabilities. The other back ends build on it.

Rescaled probabilities take one matmul a step, but a path that underflows early may be the best one later. So each
step adds a floor, far above what underflow can lose, to every tag. The result is then an upper bound, and the
backward pass says what share of it came from the floor. If that share is visible, `Chain` redoes it in log space.
"""

from dataclasses import dataclass
from typing import Any, ClassVar, Protocol

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from hf_ner.modeling.chain import Chain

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


class TorchChain(Chain):
    """Keeps no autograd graph of a recursion. A faster back end subclasses it and overrides what it does better.

    The methods with an underscore get checked arguments: float32 or float64 emissions, and a boolean mask.
    """

    device_type: ClassVar[str | None] = None  # None: any

    @torch.compiler.disable
    @torch.no_grad()
    def marginals(self, emissions: Tensor, mask: Tensor | None = None) -> Tensor:
        emissions, mask = self._check(emissions, mask)
        if not mask.numel():
            return torch.zeros_like(emissions)
        return self._forward_backward(emissions, mask).marginals.to(emissions.dtype)

    @torch.compiler.disable
    def max_marginals(self, emissions: Tensor, mask: Tensor | None = None) -> Tensor:
        emissions, mask = self._check(emissions, mask)
        return _MaxMarginals.apply(self, mask, emissions, self.start, self.transitions, self.end)

    def _log_partition(self, emissions: Tensor, mask: Tensor) -> Tensor:
        if not mask.numel():
            return super()._log_partition(emissions, mask)
        return _LogPartition.apply(self, mask, emissions, self.start, self.transitions, self.end)

    @torch.no_grad()
    def _posterior(self, emissions: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        posterior = self._forward_backward(emissions, mask)
        return posterior.marginals, posterior.log_ahead()

    def _forward_backward(self, emissions: Tensor, mask: Tensor) -> Posterior:
        """Called with gradients off, and with no empty axis."""
        return _scaled_posterior(self, emissions, mask) or _LogPosterior(self, emissions, mask)

    def _max_marginals(self, emissions: Tensor, mask: Tensor) -> Tensor:
        """Called with gradients off."""
        return self._both_ways(emissions, mask, torch.amax)[0].to(emissions.dtype)


class _LogPartition(torch.autograd.Function):
    """The gradient of the log partition function is the marginals, so no graph is kept of the recursion."""

    @staticmethod
    def forward(ctx: Any, chain: TorchChain, mask: Tensor, emissions: Tensor, *scores: Tensor) -> Tensor:
        ctx.posterior = chain._forward_backward(emissions, mask)
        ctx.save_for_backward(mask)
        return ctx.posterior.log_partition.clone()  # the context must not hold its own output

    @staticmethod
    @torch.compiler.disable
    @once_differentiable
    def backward(ctx: Any, weights: Tensor) -> tuple[Tensor | None, ...]:
        marginals = ctx.posterior.marginals  # (B, L, K)
        emissions = marginals * weights.to(marginals.dtype)[:, None, None]
        seen = ctx.saved_tensors[0].cumsum(1)  # (B, L)
        rows = torch.arange(len(seen), device=seen.device)
        start = emissions[rows, (seen == 0).sum(1) % seen.shape[1]].sum(0)  # an empty row adds zeros
        end = emissions[rows, seen.argmax(1)].sum(0)
        transitions = ctx.posterior.transition_counts(weights) if ctx.needs_input_grad[4] else None
        return None, None, emissions, start, transitions, end


class _MaxMarginals(torch.autograd.Function):
    """Models return these at every step and seldom train on them, so the graph is built only for a backward pass."""

    @staticmethod
    def forward(ctx: Any, chain: TorchChain, mask: Tensor, emissions: Tensor, *scores: Tensor) -> Tensor:
        ctx.save_for_backward(mask, emissions, *scores)
        return chain._max_marginals(emissions, mask)

    @staticmethod
    @torch.compiler.disable
    @once_differentiable
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        mask, *saved = ctx.saved_tensors
        inputs = emissions, start, transitions, end = [part.detach().requires_grad_() for part in saved]
        with torch.enable_grad():
            result = Chain.max_marginals(Chain(start, transitions, end, "torch"), emissions, mask)
        return None, None, *torch.autograd.grad(result, inputs, upstream)


class Packing:
    """Moves the unmasked positions of each row to its front, and time to the first axis."""

    def __init__(self, mask: Tensor) -> None:
        self.mask = mask  # (B, L)
        self.order = (~mask).argsort(dim=1, stable=True)  # (B, L)
        self.lengths = mask.sum(1)  # (B,)
        steps = torch.arange(mask.shape[1], device=mask.device)[:, None]  # (L, 1)
        self.live = steps < self.lengths  # (L, B)
        self.last = steps == self.lengths - 1  # (L, B)

    def pack(self, values: Tensor) -> Tensor:
        """(B, L, ...) to (L, B, ...), with zeros after each row's end."""
        packed = values.gather(1, _spread(self.order, values)).transpose(0, 1).contiguous()
        return packed.masked_fill(_spread(~self.live, packed), 0)

    def unpack(self, packed: Tensor, fill: float = 0) -> Tensor:
        """(L, B, ...) to (B, L, ...), with `fill` where masked."""
        values = packed.transpose(0, 1)
        values = values.new_empty(values.shape).scatter_(1, _spread(self.order, values), values)
        return values.masked_fill_(_spread(~self.mask, values), fill)

    def fold(self, chain: Chain, emissions: Tensor) -> Tensor:
        """Packed emissions (L, B, K) that include the start and end scores, so that no step is special."""
        # The recursions are bound by launches, not arithmetic, so float64 is cheap; autocast and TF32 leave it alone.
        folded = self.pack(emissions).to(torch.float32 if emissions.is_mps else torch.float64)
        folded[0] += torch.where(self.live[0, :, None], chain.start, 0)
        rows = torch.arange(len(emissions), device=emissions.device)
        folded[self.lengths - 1, rows] += torch.where(self.live[0, :, None], chain.end, 0)
        return folded


@dataclass
class _ScaledPosterior:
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


def _scaled_posterior(chain: Chain, emissions: Tensor, mask: Tensor) -> _ScaledPosterior | None:
    """Forward-backward with one matmul a step; None if underflow could have changed the result."""
    packing = Packing(mask)
    potentials = packing.fold(chain, emissions)  # (L, B, K)
    peaks = _finite_peak(potentials)  # (L, B, 1)
    potentials.sub_(peaks).exp_()
    transitions = chain.transitions.to(potentials.dtype)
    step_peak = _finite_peak(transitions.flatten())  # (1,)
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
    return _ScaledPosterior(log_partition, marginals, behind, steps, packing.unpack(ahead.div_(drift)))


class _LogPosterior:
    """From `Chain`'s own recursion in log space: right for any scores, at the price of a (B, K, K) tensor a step."""

    def __init__(self, chain: Chain, emissions: Tensor, mask: Tensor) -> None:
        self.log_partition = Chain._log_partition(chain, emissions, mask)
        self.marginals, self._ahead = Chain._posterior(chain, emissions, mask)
        self._transitions, self._mask = chain.transitions.to(self._ahead.dtype, copy=True), mask

    def log_ahead(self) -> Tensor:
        return self._ahead

    def transition_counts(self, weights: Tensor) -> Tensor:
        packing = Packing(self._mask)
        marginals, ahead = packing.pack(self.marginals), packing.pack(self._ahead)  # (L, B, K)
        counts = torch.zeros_like(self._transitions)  # (K, K)
        for t in range(1, len(ahead)):
            following = softmax_or_zero(self._transitions + ahead[t, :, None])  # (B, K, K)
            previous = marginals[t - 1] * (weights * packing.live[t])[:, None]  # (B, K)
            counts += (previous[..., None] * following).sum(0)
        return counts


def softmax_or_zero(logits: Tensor) -> Tensor:
    return logits.softmax(-1).masked_fill_(logits.isneginf().all(-1, keepdim=True), 0)


def _finite_peak(values: Tensor) -> Tensor:
    """The maximum over the last axis, kept; 0 where all is forbidden, so that subtracting it makes no NaN."""
    return values.amax(-1, keepdim=True).nan_to_num(neginf=0.0)


def _spread(index: Tensor, like: Tensor) -> Tensor:
    return index if like.dim() == 2 else index[..., None].expand_as(like)
