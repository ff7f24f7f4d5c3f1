"""A linear-chain CRF in plain torch, over B rows, L positions and K tags."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor, inf, nn
from torch.nn.functional import embedding, pad

from .errors import NerError

IGNORE = -100


class Constraints(NamedTuple):
    start: np.ndarray  # (K,): True where a tag may open a sequence
    transitions: np.ndarray  # (K, K), [from, to]: True where one may follow another
    end: np.ndarray  # (K,): True where it may close a sequence


@dataclass(eq=False)
class Chain:
    """A distribution over tags, given emissions (B, L, K). -inf forbids. A mask (B, L) leaves positions out."""

    start: Tensor  # (K,)
    transitions: Tensor  # (K, K), [from, to]
    end: Tensor  # (K,)
    backend: str = "auto"

    def find_backend(self) -> type["Chain"]:
        """The class that does the work. Installed hf-ner replaces this, to find a faster one."""
        return Chain if self.start.is_cpu else HostChain

    def __post_init__(self) -> None:
        self.__class__ = Chain.find_backend(self)

    @classmethod
    def from_constraints(cls, constraints: Constraints, device: torch.device | str, backend: str = "auto") -> Self:
        """The chain that only forbids: every allowed step scores 0."""
        start, transitions, end = (torch.tensor(part, dtype=torch.float32, device=device).log() for part in constraints)
        return cls(start, transitions, end, backend)

    def log_partition(self, emissions: Tensor, mask: Tensor | None = None) -> Tensor:
        """(B,): the log of the summed weight of all paths. Differentiable."""
        # `where` drops the NaN gradient that logsumexp gives when all is forbidden.
        totals = _sweep(*self._add_edge(emissions, mask), lambda x, dim: x.where(x != -inf, -inf).logsumexp(dim))[2]
        return totals.to(torch.promote_types(emissions.dtype, torch.float))

    def log_likelihood(self, emissions: Tensor, tags: Tensor, mask: Tensor | None = None) -> Tensor:
        """(B,): the log probability of `tags` (B, L), skipping those that are IGNORE. Differentiable."""
        into, padded, mask = self._add_edge(emissions, tags != IGNORE if mask is None else mask * (tags != IGNORE))
        path = pad(tags.long().where(mask, 0), (0, 1), value=len(self.start))  # (B, L + 1)
        seen = pad(mask.cumsum(1), (1, 0))  # (B, L + 1): the number of unmasked positions before each
        previous = path.roll(1, 1).gather(1, torch.searchsorted(seen, seen))  # (B, L + 1): the last unmasked tag
        moves = embedding(path, into).gather(2, previous[..., None])[..., 0]  # (B, L + 1)
        gold = (moves[:, :-1] + padded.gather(2, path[:, :-1, None])[..., 0]).where(mask, 0).sum(1) + moves[:, -1]
        if gold.isneginf().any():
            raise NerError("The tags break the constraints. Repair them, or check that they use the model's scheme.")
        return (gold - self.log_partition(padded[..., :-1], mask)).to(torch.promote_types(emissions.dtype, torch.float))

    @torch.no_grad()
    def marginals(self, emissions: Tensor, mask: Tensor | None = None) -> Tensor:
        """(B, L, K): the probability of each tag at each position; 0 where masked."""
        return self._sweeps(emissions, mask, torch.logsumexp, -inf)[0].exp().float()

    def max_marginals(self, emissions: Tensor, mask: Tensor | None = None) -> Tensor:
        """(B, L, K): the score of the best path through each tag, less that of the best of all. Differentiable."""
        return self._sweeps(emissions, mask, lambda scores, dim: scores.max(dim).values, 0)[0].float()

    @torch.compiler.disable
    def viterbi(self, emissions: Tensor, mask: Tensor | None = None) -> Tensor:
        """(B, L): the most probable tags; IGNORE where masked. Ties go to the lower tag."""
        into, padded, mask = self._add_edge(emissions.detach(), mask)
        _, best, totals = _sweep(into.detach(), padded, mask, torch.amax)
        for (row,) in totals.isneginf().nonzero().tolist():
            raise NerError(f"Row {row} has no allowed sequence of tags. Loosen the constraints or the -inf emissions.")
        path = [torch.full((len(mask),), len(self.start), device=mask.device)]  # L + 1 of (B,), from the end
        for scores, live in zip(best.unbind(1)[::-1], mask.unbind(1)[::-1], strict=True):
            path.append(torch.where(live, (scores + into.index_select(0, path[-1])).argmax(1), path[-1]))
        return torch.stack(path[::-1], 1)[:, :-1].masked_fill(~mask, IGNORE)

    def nbest(self, emissions: Tensor, n: int, mask: Tensor | None = None) -> tuple[Tensor, Tensor]:
        raise NerError("The n-best search is part of hf-ner. Install it, and import hf_ner before you load the model.")

    @torch.no_grad()
    def run_probabilities(
        self, emissions: Tensor, tags: Tensor, runs: Tensor, not_followed_by: Tensor, mask: Tensor | None = None
    ) -> Tensor:
        """(N,): for `runs` (N, 3) of row, start and end, P(those `tags`, and then any tag but `not_followed_by`)."""
        mask = torch.ones_like(tags, dtype=torch.bool) if mask is None else mask.bool()
        (rows, starts, ends), tags, seen = runs.cpu().T, tags.where(mask, 0), pad(mask.cumsum(1), (1, 0))
        first, after = torch.searchsorted(seen, seen, right=True).cpu()[rows, torch.stack([starts, ends])] - 1  # (N,)
        previous = tags.roll(1, 1).gather(1, torch.searchsorted(seen, seen)[:, :-1])  # (B, L)
        through, ahead = self._sweeps(emissions, mask, torch.logsumexp, -inf)
        # Given the emissions, tags are a Markov chain. Its factors are local, so a text's length costs no accuracy.
        factors = (ahead + embedding(previous, self.transitions)).softmax(2).nan_to_num()  # (B, L, K)
        sums = factors.gather(2, tags[..., None])[..., 0].where(mask, 1).cpu().double().log().clamp(min=-1e3).cumsum(1)
        inside = through[rows, first, tags[rows, first]].cpu() + sums[rows, ends - 1] - sums[rows, first]  # (N,)
        closing = 1 - pad(factors, (0, 1, 0, 1))[rows, after, not_followed_by].cpu()  # (N,)
        return (inside.exp() * closing).to(emissions.device, torch.promote_types(emissions.dtype, torch.float))

    def _add_edge(self, emissions: Tensor, mask: Tensor | None) -> tuple[Tensor, Tensor, Tensor]:
        """Transitions (K + 1, K + 1) as [to, from], emissions (B, L, K + 1), mask. Tag K opens and closes each row."""
        mask = torch.ones_like(emissions[..., 0], dtype=torch.bool) if mask is None else mask.bool()
        emissions = emissions.where(mask[..., None], 0).to(torch.float32 if emissions.is_mps else torch.float64)
        into = torch.column_stack([torch.vstack([self.transitions.T, self.end]), pad(self.start, (0, 1))])
        return into.to(emissions.dtype), pad(emissions, (0, 1), value=-inf), mask

    def _sweeps(self, emissions: Tensor, mask: Tensor | None, reduce: Callable, fill: float) -> tuple[Tensor, Tensor]:
        """(B, L, K) twice: the score of the paths through a tag less that of all, and of the paths onward from it."""
        into, padded, mask = self._add_edge(emissions, mask)
        both = [torch.stack(pair) for pair in [(into, into.T), (padded, padded.flip(1)), (mask, mask.flip(1))]]
        before, after, _ = _sweep(both[0][:, None], both[1], both[2], reduce)  # (2, B, L, K + 1)
        through, ahead = (before[0] + after[1].flip(1))[..., :-1], after[1].flip(1)[..., :-1]
        return (through - reduce(through, 2)[..., None].nan_to_num(neginf=0)).where(mask[..., None], fill), ahead


def on_host(method: str) -> Callable[..., Any]:
    """That method of a chain, run on the CPU. Its result, and its gradient, come back to the chain's device."""

    @torch.compiler.disable
    def run(chain: Chain, *args: Any, **kwargs: Any) -> Any:
        copy, device = Chain(chain.start.cpu(), chain.transitions.cpu(), chain.end.cpu()), chain.start.device
        result = getattr(copy, method)(*map(_to_cpu, args), **{name: _to_cpu(kwargs[name]) for name in kwargs})
        return tuple(part.to(device) for part in result) if isinstance(result, tuple) else result.to(device)

    return run


def _to_cpu(value: Any) -> Any:
    return value.cpu() if isinstance(value, Tensor) else value


class HostChain(Chain):
    """For a device with no kernel for the recursion: a few copies cost less than a dozen launches for each word."""

    log_partition, log_likelihood = on_host("log_partition"), on_host("log_likelihood")
    marginals, max_marginals = on_host("marginals"), on_host("max_marginals")
    viterbi, nbest, run_probabilities = on_host("viterbi"), on_host("nbest"), on_host("run_probabilities")


class CRF(nn.Module):
    """A CRF layer with the state dict of pytorch-crf. Train on `-crf(emissions, tags, mask)`, and tag with `decode`."""

    def __init__(self, num_tags: int, constraints: Constraints | None = None, backend: str = "auto") -> None:
        super().__init__()
        if num_tags < 1 or (constraints and len(constraints.start) != num_tags):
            raise NerError(f"A CRF needs at least one tag, and any constraints must be for its {num_tags} tags.")
        self.num_tags, self.constraints, self.backend = num_tags, constraints, backend
        self.start_transitions = nn.Parameter(torch.zeros(num_tags))
        self.end_transitions = nn.Parameter(torch.zeros(num_tags))
        self.transitions = nn.Parameter(torch.zeros(num_tags, num_tags))  # [from, to]
        self._penalties: dict[torch.device, Chain] = {}  # not buffers, which `from_pretrained` would leave unfilled

    @torch.compiler.disable
    def chain(self) -> Chain:
        """The chain of the present parameters, with what the constraints forbid at -inf."""
        start, transitions, end = self.start_transitions, self.transitions, self.end_transitions
        if self.constraints is None:
            return Chain(start, transitions, end, self.backend)
        legal = self._penalties.get(start.device) or Chain.from_constraints(self.constraints, start.device, "torch")
        self._penalties[start.device] = legal
        return Chain(start + legal.start, transitions + legal.transitions, end + legal.end, self.backend)

    def forward(self, emissions: Tensor, tags: Tensor, mask: Tensor | None = None, reduction: str = "sum") -> Tensor:
        """The log-likelihood of `tags`: by row ("none"), or its "sum", "mean" or "token_mean"."""
        if reduction not in ("none", "sum", "mean", "token_mean"):
            raise NerError(f"There is no reduction {reduction!r}. Choose from: none, sum, mean, token_mean.")
        scores = self.chain().log_likelihood(emissions, tags, mask)  # (B,)
        if reduction == "token_mean":
            return scores.sum() / (tags != IGNORE if mask is None else mask * (tags != IGNORE)).sum().clamp(min=1)
        return scores if reduction == "none" else scores.sum() / (max(len(tags), 1) if reduction == "mean" else 1)

    def decode(self, emissions: Tensor, mask: Tensor | None = None) -> Tensor:
        return self.chain().viterbi(emissions, mask)


@torch.compiler.disable
def _sweep(into: Tensor, emissions: Tensor, mask: Tensor, reduce: Callable) -> tuple[Tensor, Tensor, Tensor]:
    """Reduces paths by logsumexp or max: to each tag before and after its emission (B, L, K + 1), and in all (B,)."""
    peaks = emissions.detach().amax(-1, keepdim=True).nan_to_num(neginf=0)  # (B, L, 1): scores are kept near 0
    emissions, opening = emissions - peaks, into[..., -1].expand(*mask.shape[:-1], -1)  # (B, K + 1)
    scores = [opening, *(torch.empty_like(opening) for _ in range(mask.shape[-1]))]  # up front, or the heap fragments
    for t, (emitted, live) in enumerate(zip(emissions.unbind(-2), mask[..., None].unbind(-2), strict=True)):
        arriving = torch.where(live, reduce((scores[t] + emitted).unsqueeze(-2) + into, -1), scores[t])
        peak = arriving.detach().amax(-1, keepdim=True).nan_to_num_(neginf=0)  # (B, 1)
        scores[t + 1].copy_(arriving - peak)
        peaks[..., t, :] += peak
    before = torch.stack(scores, -2)[..., :-1, :]
    return before, before + emissions, peaks.sum((-2, -1)) + scores[-1][..., -1]
