"""The "torch" back end, for any device: forward-backward in rescaled probabilities. The other back ends build on it.

Rescaled probabilities take one matmul a step, but a path that underflows early may be the best one later. So each
step adds a floor, far above what underflow can lose, to every tag. The result is then an upper bound, and the
backward pass says what share of it came from the floor. If that share is visible, `Chain` redoes it in log space.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, Protocol

import torch
from torch import Tensor, inf
from torch.autograd.function import once_differentiable

from hf_ner.kernels.checks import any_in_runs, check_emissions, check_runs, check_tags, explain_impossible_tags
from hf_ner.modeling.chain import IGNORE, Chain
from hf_ner.modeling.errors import NerError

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
    """Checks its arguments and keeps no autograd graph of a recursion. Faster back ends override what they do better.

    The methods with an underscore get checked arguments: float32 or float64 emissions, and a boolean mask.
    """

    device_type: ClassVar[str | None] = None  # None: any

    @torch.compiler.disable
    def log_partition(self, emissions: Tensor, mask: Tensor | None = None) -> Tensor:
        emissions, mask = check_emissions(self, emissions, mask)
        if not mask.numel():
            return super().log_partition(emissions, mask)
        return _LogPartition.apply(self, mask, emissions, self.start, self.transitions, self.end).to(emissions.dtype)

    @torch.compiler.disable
    def log_likelihood(self, emissions: Tensor, tags: Tensor, mask: Tensor | None = None) -> Tensor:
        emissions, mask = check_emissions(self, emissions, mask)
        tags, size = check_tags(tags, emissions), len(self.start)
        # `Chain` forbids the tag K everywhere, so it can stand for any that does not exist.
        known = tags.where((tags == IGNORE) | ((tags >= 0) & (tags < size)), size)
        try:
            return super().log_likelihood(emissions, known, mask)
        except NerError:
            raise NerError(explain_impossible_tags(self, emissions, tags, mask)) from None

    @torch.compiler.disable
    @torch.no_grad()
    def marginals(self, emissions: Tensor, mask: Tensor | None = None) -> Tensor:
        emissions, mask = check_emissions(self, emissions, mask)
        if not mask.numel():
            return torch.zeros_like(emissions)
        return self._forward_backward(emissions, mask).marginals.to(emissions.dtype)

    @torch.compiler.disable
    def max_marginals(self, emissions: Tensor, mask: Tensor | None = None) -> Tensor:
        emissions, mask = check_emissions(self, emissions, mask)
        return _MaxMarginals.apply(self, mask, emissions, self.start, self.transitions, self.end)

    @torch.compiler.disable
    def viterbi(self, emissions: Tensor, mask: Tensor | None = None) -> Tensor:
        return super().viterbi(*check_emissions(self, emissions, mask))

    @torch.compiler.disable
    @torch.no_grad()
    def nbest(self, emissions: Tensor, n: int, mask: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """The n most probable paths (B, n, L), best first, and their log probabilities (B, n).

        A row with fewer than n allowed paths is filled up with tags of IGNORE and log probabilities of -inf.
        """
        if n < 1:
            raise NerError(f"n must be at least 1, not {n}.")
        emissions, mask = check_emissions(self, emissions, mask)
        tags, totals = _best_paths(*self._add_edge(emissions, mask), n)
        if mask.numel():
            totals -= self._forward_backward(emissions, mask).log_partition[:, None].nan_to_num(neginf=0)
        return tags, totals.to(emissions.dtype)

    @torch.compiler.disable
    def run_probabilities(
        self, emissions: Tensor, tags: Tensor, runs: Tensor, not_followed_by: Tensor, mask: Tensor | None = None
    ) -> Tensor:
        emissions, mask = check_emissions(self, emissions, mask)
        tags = check_tags(tags, emissions)
        runs = torch.as_tensor(runs, dtype=torch.long, device=mask.device)
        not_followed_by = torch.as_tensor(not_followed_by, dtype=torch.long, device=mask.device)
        if not runs.numel():
            return emissions.new_zeros(0)
        check_runs(runs, not_followed_by, mask, len(self.start))
        known = tags.clamp(0, len(self.start) - 1)
        probabilities = super().run_probabilities(emissions, known, runs, not_followed_by, mask)
        return probabilities.masked_fill(any_in_runs(mask & (known != tags), runs), 0)

    def _sweeps(self, emissions: Tensor, mask: Any, reduce: Callable, fill: float) -> tuple[Tensor, Tensor]:
        """The sums that `Chain.run_probabilities` asks for come from the faster forward-backward."""
        if reduce is not torch.logsumexp:
            return super()._sweeps(emissions, mask, reduce, fill)
        posterior = self._forward_backward(emissions, mask)
        return posterior.marginals.log(), posterior.log_ahead()

    def _forward_backward(self, emissions: Tensor, mask: Tensor) -> Posterior:
        """Called with gradients off, and with no empty axis."""
        return _scaled_posterior(self, emissions, mask) or _LogPosterior(self, emissions, mask)

    def _max_marginals(self, emissions: Tensor, mask: Tensor) -> Tensor:
        """Called with gradients off."""
        return self._sweeps(emissions, mask, torch.amax, 0)[0].to(emissions.dtype)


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
        folded = self.pack(emissions).to(widest_float(emissions.device))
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
        emissions = emissions.to(widest_float(emissions.device))
        through, self._ahead = Chain._sweeps(chain, emissions, mask, torch.logsumexp, -inf)
        self.log_partition, self.marginals = Chain.log_partition(chain, emissions, mask), through.exp()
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


def _best_paths(into: Tensor, emissions: Tensor, mask: Tensor, n: int) -> tuple[Tensor, Tensor]:
    """The tags (B, n, L) and scores (B, n) of the n best paths, from what `Chain._add_edge` returns."""
    # There are S states: a tag and a rank among the paths that end in it, numbered tag * n + rank.
    into = into.repeat_interleave(n, 1)  # (K + 1, S)
    stay = torch.arange(into.shape[1], device=mask.device)  # (S,)
    best = torch.where(stay == len(stay) - n, 0, -inf).repeat(len(mask), 1)  # (B, S)
    pointers = stay.repeat(*mask.shape, 1)  # (B, L, S)
    for t, live in enumerate(mask[..., None].unbind(1)):
        arriving, sources = (best[:, None] + into).topk(n)  # (B, K + 1, n)
        best = torch.where(live, (arriving + emissions[:, t, :, None]).flatten(1), best)
        pointers[:, t] = torch.where(live, sources.flatten(1), stay)

    totals, states = (best + into[-1]).topk(n)  # (B, n)
    tags = stay.new_empty(len(mask), n, mask.shape[1])
    for t in reversed(range(mask.shape[1])):
        tags[..., t] = states // n
        states = pointers[:, t].gather(1, states)
    return tags.masked_fill(~mask[:, None] | totals.isneginf()[..., None], IGNORE), totals


def widest_float(device: torch.device) -> torch.dtype:
    """The recursions are bound by launches, not arithmetic, so float64 is cheap; autocast and TF32 leave it alone."""
    return torch.float32 if device.type == "mps" else torch.float64


def softmax_or_zero(logits: Tensor) -> Tensor:
    return logits.softmax(-1).masked_fill_(logits.isneginf().all(-1, keepdim=True), 0)


def _finite_peak(values: Tensor) -> Tensor:
    """The maximum over the last axis, kept; 0 where all is forbidden, so that subtracting it makes no NaN."""
    return values.amax(-1, keepdim=True).nan_to_num(neginf=0.0)


def _spread(index: Tensor, like: Tensor) -> Tensor:
    return index if like.dim() == 2 else index[..., None].expand_as(like)
