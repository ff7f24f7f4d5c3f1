"""The CPU back end. It works in float32; float64 input, and sums that underflow, go to the torch back end."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from hf_ner.kernels import numba_paths, numba_sums
from hf_ner.kernels.numba_lanes import LANES
from hf_ner.kernels.numba_layout import Doubles, Floats, find_links, find_rows, lane_arrays
from hf_ner.kernels.numba_threads import run_each
from hf_ner.modeling.chain_backends import Backend
from hf_ner.modeling.chain_scores import Scores
from hf_ner.modeling.chain_sums import MAX_FLOOR_SHARE, Posterior

_MIN_EMISSIONS_FOR_THREADS = 250_000  # below this, waking a thread takes longer than the work it would take over
_TORCH = Backend()


class NumbaBackend(Backend):
    device_type = "cpu"

    def posterior(self, scores: Scores, emissions: Tensor, mask: Tensor) -> Posterior:
        return _posterior(scores, emissions, mask) or _TORCH.posterior(scores, emissions, mask)

    def log_likelihood(self, scores: Scores, emissions: Tensor, tags: Tensor, mask: Tensor) -> Tensor:
        posterior = _posterior(scores, emissions, mask)
        if posterior is None:
            return _TORCH.log_likelihood(scores, emissions, tags, mask)
        return _LogLikelihood.apply(posterior, tags, emissions, *scores)

    def viterbi(self, scores: Scores, emissions: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        if emissions.dtype != torch.float32:
            return _TORCH.viterbi(scores, emissions, mask)
        batch, length, size = emissions.shape
        emitted, rows = _array(emissions), find_rows(_array(mask))
        start, transitions, end = map(_array, scores)
        links = find_links(transitions, -np.inf)
        into = np.empty((size + 1, size), np.float32)
        into[:size], into[size] = transitions.T, end
        best = lane_arrays(batch, length * size)
        scratch = lane_arrays(len(best) * LANES, 2, size)
        tags, stuck = np.empty((batch, length), np.int64), np.empty(batch, np.bool_)

        def decode(group: int) -> None:
            numba_paths.best_scores(group, emitted, rows, start, links, best[group], scratch[group])
            numba_paths.trace_back(group, rows, into, best[group], tags, stuck)

        _for_each_group(decode, emitted.shape)
        return torch.from_numpy(tags), torch.from_numpy(stuck)


class _NumbaPosterior:
    """Keeps the kernels' own layout, and transposes only what is asked for."""

    def __init__(self, scores: Scores, emissions: Tensor, mask: Tensor) -> None:
        emitted = _array(emissions)
        self.shape = batch, length, size = emitted.shape
        self.rows = rows = find_rows(_array(mask))
        (start, start_peak), (steps, step_peak), (end, end_peak) = (_probabilities(_array(part)) for part in scores)
        self.links, links_back = find_links(steps, 0.0), find_links(steps.T, 0.0)
        self.sweeps = [numba_sums.Sweep(*arrays) for arrays in lane_arrays(batch, 3, length * size)]
        scales, scratch = lane_arrays(batch, length), lane_arrays(len(self.sweeps) * LANES, 2, size + 2)
        totals = np.where(rows.lengths, (rows.lengths - 1) * step_peak + (start_peak + end_peak), 0)  # (B,)
        floor_shares = np.empty(batch)

        def sweep(group: int) -> None:
            arrays, scale, spare = self.sweeps[group], scales[group], scratch[group]
            numba_sums.forward(group, emitted, rows, start, self.links, arrays, scale, totals, spare)
            numba_sums.backward(group, rows.lengths, end, links_back, arrays, scale, totals, floor_shares, spare)

        _for_each_group(sweep, self.shape)
        self.log_partition = torch.from_numpy(totals)
        self.underflowed = bool(((floor_shares > MAX_FLOOR_SHARE) | (totals == -np.inf)).any())

    @property
    def marginals(self) -> Tensor:
        return self._by_row([sweep.marginals for sweep in self.sweeps])

    def log_ahead(self) -> Tensor:
        return self._by_row([sweep.ahead for sweep in self.sweeps]).log_()

    def transition_counts(self, weights: Tensor) -> Tensor:
        return torch.from_numpy(self.gradients(_array(weights.float()))[1][:-2])

    def gradients(self, weights: Floats) -> tuple[Floats, Doubles]:
        """Of the weighted log partition: for the emissions, and (K + 2, K) for transitions, start and end."""
        size = self.shape[2]
        emissions = np.empty(self.shape, np.float32)
        counts = np.zeros((len(self.sweeps), size + 2, size))  # one per group, so that threads cannot change a sum

        def differentiate(group: int) -> None:
            sweep = self.sweeps[group]
            numba_sums.write_rows(group, self.rows, sweep.marginals, weights, emissions)
            numba_sums.add_expected_counts(group, self.rows.lengths, self.links, sweep, weights, counts[group])

        _for_each_group(differentiate, self.shape)
        return emissions, counts.sum(0)

    def _by_row(self, vectors: list[Floats]) -> Tensor:
        result, ones = np.empty(self.shape, np.float32), np.ones(self.shape[0], np.float32)
        _for_each_group(lambda group: numba_sums.write_rows(group, self.rows, vectors[group], ones, result), self.shape)
        return torch.from_numpy(result)


class _LogLikelihood(torch.autograd.Function):
    """Gold score and partition in one node: with few tags, a graph of small torch operations costs more than both."""

    @staticmethod
    def forward(ctx: Any, posterior: _NumbaPosterior, tags: Tensor, emissions: Tensor, *scores: Tensor) -> Tensor:
        ctx.posterior = posterior
        ctx.tags = _array(tags).copy()  # the kernels check no bounds, so these must stay as they were checked
        gold = np.empty(len(tags))  # (B,)
        numba_paths.score_paths(_array(emissions), posterior.rows, ctx.tags, *map(_array, scores), gold)
        np.subtract(gold, posterior.log_partition.numpy(), out=gold, where=gold != -np.inf)
        return torch.from_numpy(gold)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        weights = upstream.numpy().astype(np.float32)  # (B,)
        emissions, counts = ctx.posterior.gradients(-weights)
        numba_paths.add_path_counts(ctx.posterior.rows, ctx.tags, weights, emissions, counts)
        counts = counts.astype(np.float32)
        return None, None, *map(torch.from_numpy, (emissions, counts[-2], counts[:-2], counts[-1]))


def _posterior(scores: Scores, emissions: Tensor, mask: Tensor) -> _NumbaPosterior | None:
    if emissions.dtype != torch.float32:
        return None
    posterior = _NumbaPosterior(scores, emissions, mask)
    return None if posterior.underflowed else posterior


def _array(tensor: Tensor) -> Any:
    """One memory layout for every input, so that each kernel is compiled once."""
    return np.ascontiguousarray(tensor.numpy(force=True))


def _probabilities(scores: Floats) -> tuple[Floats, float]:
    """exp(scores - peak), and the peak."""
    peak = float(scores.max())
    if peak == -np.inf:
        peak = 0.0
    return np.exp(scores - peak), peak


def _for_each_group(job: Callable[[int], None], shape: tuple[int, int, int]) -> None:
    batch, length, size = shape
    groups = -(-batch // LANES)
    if batch * length * size >= _MIN_EMISSIONS_FOR_THREADS:
        run_each(job, groups)
    else:
        for group in range(groups):
            job(group)
