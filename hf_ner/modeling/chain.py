"""A linear-chain CRF in plain torch, over B rows, L positions and K tags."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor, inf, nn
from torch.nn.functional import embedding, pad

from .errors import NerError

IGNORE = -100
# For each name, the class that a chain becomes on a device. Installed hf-ner adds faster subclasses.
BACKENDS: dict[str, Callable[[torch.device], type["Chain"]]] = dict.fromkeys(["auto", "torch"], lambda device: Chain)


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

    @torch.compiler.disable
    def __post_init__(self) -> None:
        k, shapes = self.start.numel(), [tuple(part.shape) for part in (self.start, self.transitions, self.end)]
        require(k and shapes == [(k,), (k, k), (k,)], f"The scores must be (K,), (K, K) and (K,), not {shapes}.")
        require(self.backend in BACKENDS, f"There is no CRF back end {self.backend!r}. Choose from {list(BACKENDS)}.")
        self.__class__ = BACKENDS[self.backend](self.start.device)

    @classmethod
    def from_constraints(cls, constraints: Constraints, device: torch.device | str, backend: str = "auto") -> Self:
        """The chain that only forbids: every allowed step scores 0."""
        start, transitions, end = (torch.tensor(part, dtype=torch.float32, device=device).log() for part in constraints)
        return cls(start, transitions, end, backend)

    @torch.compiler.disable
    def log_partition(self, emissions: Tensor, mask: Tensor | None = None) -> Tensor:
        """(B,): the log of the summed weight of all paths. Differentiable."""
        emissions, mask = self._check(emissions, mask)
        return self._log_partition(emissions, mask).to(emissions.dtype)

    @torch.compiler.disable
    def log_likelihood(self, emissions: Tensor, tags: Tensor, mask: Tensor | None = None) -> Tensor:
        """(B,): the log probability of `tags` (B, L), skipping those that are IGNORE. Differentiable."""
        emissions, mask = self._check(emissions, mask, tags)
        mask = mask & (tags != IGNORE).to(mask.device)
        (into, padded), edge = self._add_edge(emissions, mask), len(self.start)
        path = torch.where((tags >= 0) & (tags < edge), tags, edge).to(mask.device, torch.long)  # (B, L)
        seen = pad(mask.cumsum(1), (1, 0))  # (B, L + 1): the number of unmasked positions before each
        previous = pad(path, (1, 0), value=edge).gather(1, torch.searchsorted(seen, seen))  # (B, L + 1)
        moves = embedding(pad(path, (0, 1), value=edge), into).gather(2, previous[..., None])[..., 0]  # (B, L + 1)
        emitted = padded.gather(2, path[..., None])[..., 0]  # (B, L)
        closing = torch.where(seen[:, 1:] == seen[:, -1:], moves[:, -1:], 0)  # (B, L)
        gold = torch.where(mask, moves[:, :-1] + emitted + closing, 0)  # (B, L)
        for row, t in gold.isneginf().nonzero().tolist():
            tag, before = f"The tag {tags[row, t]} in row {row}, position {t}", previous[row, t]
            require(path[row, t] != edge, f"{tag} does not exist. Use 0 to {edge - 1}, or {IGNORE} to skip a position.")
            require(emitted[row, t] != -inf, f"{tag} has an emission of -inf. Repair the tags.")
            require(moves[row, t] == -inf, f"{tag} may not end a sequence. Repair the tags, or check their scheme.")
            move = "start a sequence" if before == edge else f"follow the tag {before}"
            raise NerError(f"{tag} may not {move}. Repair the tags, or check that they use the model's tag scheme.")
        return (gold.sum(1) - self._log_partition(emissions, mask)).to(emissions.dtype)

    @torch.compiler.disable
    def marginals(self, emissions: Tensor, mask: Tensor | None = None) -> Tensor:
        """(B, L, K): the probability of each tag at each position; 0 where masked."""
        emissions, mask = self._check(emissions, mask)
        return self._posterior(emissions, mask)[0].to(emissions.dtype)

    @torch.compiler.disable
    def max_marginals(self, emissions: Tensor, mask: Tensor | None = None) -> Tensor:
        """(B, L, K): the score of the best path through each tag, less that of the best of all. Differentiable."""
        emissions, mask = self._check(emissions, mask)
        return self._both_ways(emissions, mask, lambda scores, dim: scores.max(dim).values)[0].to(emissions.dtype)

    @torch.compiler.disable
    def viterbi(self, emissions: Tensor, mask: Tensor | None = None) -> Tensor:
        """(B, L): the most probable tags; IGNORE where masked. Ties go to the lower tag."""
        emissions, mask = self._check(emissions, mask)
        into, padded = self._add_edge(emissions, mask)
        _, best, totals = _sweep(into.detach(), padded.detach(), mask, torch.amax)
        for (row,) in totals.isneginf().nonzero().tolist():
            raise NerError(f"Row {row} has no allowed sequence of tags. Loosen the constraints or the -inf emissions.")
        path = [torch.full((len(mask),), len(self.start), device=mask.device)]  # L + 1 of (B,), from the end
        for scores, live in zip(best.unbind(1)[::-1], mask.unbind(1)[::-1], strict=True):
            path.append(torch.where(live, (scores + into.index_select(0, path[-1])).argmax(1), path[-1]))
        return torch.stack(path[::-1], 1)[:, :-1].masked_fill(~mask, IGNORE)

    @torch.compiler.disable
    @torch.no_grad()
    def nbest(self, emissions: Tensor, n: int, mask: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """The n best paths (B, n, L) and their log probabilities (B, n); IGNORE and -inf where a row has fewer."""
        require(n >= 1, f"n must be at least 1, not {n}.")
        emissions, mask = self._check(emissions, mask)
        into, padded = self._add_edge(emissions, mask)
        ranked = into.repeat_interleave(n, 1)  # (K + 1, S): a state is a tag and a rank, numbered tag * n + rank
        stay = torch.arange(len(into) * n, device=mask.device)  # (S,)
        best, pointers = torch.where(stay == len(stay) - n, 0, -inf).repeat(len(mask), 1), stay.repeat(*mask.shape, 1)
        for t, live in enumerate(mask[..., None].unbind(1)):
            arriving, sources = (best[:, None] + ranked).topk(n)  # (B, K + 1, n)
            best = torch.where(live, (arriving + padded[:, t, :, None]).flatten(1), best)  # (B, S)
            pointers[:, t] = torch.where(live, sources.flatten(1), stay)  # (B, S)
        totals, states = (best + ranked[-1]).topk(n)  # (B, n)
        tags = stay.new_empty(len(mask), n, mask.shape[1])  # (B, n, L)
        for t in reversed(range(mask.shape[1])):
            tags[..., t], states = states // n, pointers[:, t].gather(1, states)
        tags.masked_fill_(~mask[:, None] | totals.isneginf()[..., None], IGNORE)
        return tags, (totals - self._log_partition(emissions, mask)[:, None].nan_to_num(neginf=0)).to(emissions.dtype)

    @torch.compiler.disable
    def run_probabilities(
        self, emissions: Tensor, tags: Tensor, runs: Tensor, not_followed_by: Tensor, mask: Tensor | None = None
    ) -> Tensor:
        """(N,): for `runs` (N, 3) of row, start and end, P(those `tags`, and next not the tag `not_followed_by`)."""
        (emissions, mask), k = self._check(emissions, mask, tags), len(self.start)
        runs, barred = (torch.as_tensor(part, dtype=torch.long, device="cpu") for part in (runs, not_followed_by))
        if not runs.numel():
            return emissions.new_zeros(0)
        require(runs.shape == (len(barred), 3), "`runs` and `not_followed_by` must have shapes (N, 3) and (N,).")
        require(((barred >= -1) & (barred < k)).all(), f"`not_followed_by` must hold tags from 0 to {k - 1}, or -1.")
        (rows, starts, ends), seen = runs.T, pad(mask.cumsum(1), (1, 0))  # (N,), (B, L + 1)
        for run in runs[(runs < 0).any(1) | (rows >= len(mask)) | (starts >= ends) | (ends > mask.shape[1])].tolist():
            raise NerError(f"The run {run} (row, start, end) must lie within emissions of {tuple(emissions.shape)}.")
        first, after = torch.searchsorted(seen, seen, right=True).cpu()[rows, runs.T[1:]] - 1  # (N,): next unmasked
        require((first < ends).all(), "Each run must cover an unmasked position.")
        # Given the emissions, tags are a Markov chain. Its factors are local, so a text's length costs no accuracy.
        (marginals, ahead), known = self._posterior(emissions, mask), tags.to(mask.device, torch.long).clamp(0, k - 1)
        previous = pad(known, (1, 0)).gather(1, torch.searchsorted(seen, seen)[:, :-1])  # (B, L)
        factors = (ahead + embedding(previous, self.transitions.detach())).softmax(2)  # (B, L, K): P(tag | previous)
        own = torch.stack([part.gather(2, known[..., None])[..., 0] for part in (marginals, factors)])  # (2, B, L)
        opening, links = own.where(known == tags.to(mask.device), 0).where(mask, 1).cpu().double()  # (B, L)
        sums = links.nan_to_num().log().clamp(min=-1000).cumsum(1)  # (B, L); -inf could not be subtracted again
        closing = 1 - pad(factors, (0, 1, 0, 1))[rows, after, barred].nan_to_num().cpu()  # (N,)
        return (opening[rows, first] * (sums[rows, ends - 1] - sums[rows, first]).exp() * closing).to(emissions)

    def _check(self, emissions: Tensor, mask: Tensor | None, tags: Tensor | None = None) -> tuple[Tensor, Tensor]:
        shape, device, k = tuple(emissions.shape[:2]), emissions.device, len(self.start)
        require(emissions.shape[2:] == (k,), f"Emissions must have shape (batch, length, {k}), not {emissions.shape}.")
        require(emissions.is_floating_point(), f"Emissions must be floats, not {emissions.dtype}.")
        require(device == self.start.device, f"The emissions are on {device} and the chain on {self.start.device}.")
        require(mask is None or mask.shape == shape, f"The mask must have shape {shape}, like the emissions.")
        require(tags is None or (tags.shape == shape and not tags.is_floating_point()), "Tags must be integers (B, L).")
        mask = torch.ones(shape, dtype=torch.bool, device=device) if mask is None else mask.to(device, torch.bool)
        return emissions if emissions.dtype == torch.float64 else emissions.float(), mask

    def _add_edge(self, emissions: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        """Transitions (K + 1, K + 1) as [to, from] and emissions (B, L, K + 1). Tag K opens and closes each row."""
        emissions = emissions.where(mask[..., None], 0).to(torch.float32 if emissions.is_mps else torch.float64)
        start, transitions, end = (part.to(emissions.dtype) for part in (self.start, self.transitions, self.end))
        into = torch.column_stack([torch.vstack([transitions.T, end]), pad(start, (0, 1))])
        return into, pad(emissions, (0, 1), value=-inf)

    def _log_partition(self, emissions: Tensor, mask: Tensor) -> Tensor:
        # `where` drops the NaN gradient that logsumexp gives when all is forbidden.
        return _sweep(*self._add_edge(emissions, mask), mask, lambda x, dim: x.where(x != -inf, -inf).logsumexp(dim))[2]

    @torch.no_grad()
    def _posterior(self, emissions: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        through, ahead = self._both_ways(emissions, mask, torch.logsumexp)
        return through.exp() * mask[..., None], ahead

    def _both_ways(self, emissions: Tensor, mask: Tensor, reduce: Callable[..., Tensor]) -> tuple[Tensor, Tensor]:
        """(B, L, K) twice: the score of the paths through a tag less that of all, and of the paths onward from it."""
        into, padded = self._add_edge(emissions, mask)
        both = [torch.stack(pair) for pair in [(into, into.T), (padded, padded.flip(1)), (mask, mask.flip(1))]]
        arriving, leaving, _ = _sweep(both[0][:, None], both[1], both[2], reduce)  # (2, B, L, K + 1)
        through, ahead = (arriving[0] + leaving[1].flip(1))[..., :-1], leaving[1].flip(1)[..., :-1]
        return (through - reduce(through, 2)[..., None].nan_to_num(neginf=0)).where(mask[..., None], 0), ahead


class CRF(nn.Module):
    """A CRF layer with the state dict of pytorch-crf. Train on `-crf(emissions, tags, mask)`, and tag with `decode`."""

    def __init__(self, num_tags: int, constraints: Constraints | None = None, backend: str = "auto") -> None:
        super().__init__()
        given, shapes = [part.shape for part in constraints or ()], [(num_tags,), (num_tags, num_tags), (num_tags,)]
        require(num_tags > 0, f"A CRF needs at least one tag, not {num_tags}.")
        require(given in ([], shapes), f"Constraints for {num_tags} tags must have the shapes {shapes}, not {given}.")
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
        require(reduction in ("none", "sum", "mean", "token_mean"), f"There is no reduction {reduction!r}.")
        likelihood = self.chain().log_likelihood(emissions, tags, mask)  # (B,)
        if reduction == "token_mean":
            return likelihood.sum() / ((tags != IGNORE) & (True if mask is None else mask.bool())).sum().clamp(min=1)
        return likelihood if reduction == "none" else likelihood.sum() / max(len(tags) if reduction == "mean" else 1, 1)

    def decode(self, emissions: Tensor, mask: Tensor | None = None) -> Tensor:
        """(B, L): the most probable tags; IGNORE where masked."""
        return self.chain().viterbi(emissions, mask)


def _sweep(into: Tensor, emissions: Tensor, mask: Tensor, reduce: Callable[..., Tensor]) -> tuple[Tensor, ...]:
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


def require(condition: object, message: str) -> None:
    if not condition:
        raise NerError(message)
