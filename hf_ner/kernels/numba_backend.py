"""The CPU back end. It works in float32; float64 input, and sums that underflow, go to the torch back end."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from hf_ner.kernels import numba_kernels as kernels
from hf_ner.kernels.checks import check_emissions, check_tags
from hf_ner.kernels.numba_layout import Doubles, Floats, Ints, Rows, find_links, find_rows, lane_arrays, write_rows
from hf_ner.kernels.numba_simd import LANES
from hf_ner.kernels.threads import run_each
from hf_ner.kernels.torch_backend import MAX_FLOOR_SHARE, Posterior, TorchChain
from hf_ner.modeling.chain import IGNORE

_MIN_EMISSIONS_FOR_THREADS = 250_000  # below this, waking a thread takes longer than the work it would take over

Scores = tuple[Floats, Floats, Floats]  # start, transitions and end


class NumbaChain(TorchChain):
    """Where the kernels find a row impossible, the inherited method runs, to raise the error that says why."""

    device_type = "cpu"

    @torch.compiler.disable
    def log_likelihood(self, emissions: Tensor, tags: Tensor, mask: Tensor | None = None) -> Tensor:
        emissions, mask = check_emissions(self, emissions, mask)
        tags = check_tags(tags, emissions)
        # A copy, because the kernels check no bounds: the tags must stay as they were checked.
        gold, scores = tags.numpy().copy(), self._scores()
        if _fits(emissions):
            posterior = _NumbaPosterior(scores, _array(emissions), find_rows(_array(mask) & (gold != IGNORE)))
            totals = np.empty(len(gold))  # (B,)
            kernels.score_paths(_array(emissions), posterior.rows, gold, *scores, totals)
            if not posterior.underflowed and -np.inf not in totals:
                return _LogLikelihood.apply(posterior, gold, totals, emissions, self.start, self.transitions, self.end)
        return super().log_likelihood(emissions, tags, mask)

    @torch.compiler.disable
    def viterbi(self, emissions: Tensor, mask: Tensor | None = None) -> Tensor:
        emissions, mask = check_emissions(self, emissions, mask)
        if not _fits(emissions):
            return super().viterbi(emissions, mask)
        emitted, rows, (start, transitions, end) = _array(emissions), find_rows(_array(mask)), self._scores()
        batch, length, size = emitted.shape
        links = find_links(transitions, -np.inf)
        into = np.empty((size + 1, size), np.float32)
        into[:size], into[size] = transitions.T, end
        best = lane_arrays(batch, length * size)
        scratch = lane_arrays(len(best) * LANES, 2, size)
        tags, stuck = np.empty((batch, length), np.int64), np.empty(batch, np.bool_)

        def decode(group: int) -> None:
            kernels.best_scores(group, emitted, rows, start, links, best[group], scratch[group])
            kernels.trace_back(group, rows, into, best[group], tags, stuck)

        _for_each_group(decode, emitted.shape)
        return super().viterbi(emissions, mask) if stuck.any() else torch.from_numpy(tags)

    def _max_marginals(self, emissions: Tensor, mask: Tensor) -> Tensor:
        if not _fits(emissions):
            return super()._max_marginals(emissions, mask)
        emitted, rows, (start, transitions, end) = _array(emissions), find_rows(_array(mask)), self._scores()
        batch, length, size = emitted.shape
        links, links_back = find_links(transitions, -np.inf), find_links(transitions.T, -np.inf)
        best = lane_arrays(batch, length * size)
        scratch = lane_arrays(len(best) * LANES, 2, size)
        result, ones = np.empty_like(emitted), np.ones(batch, np.float32)

        def sweep(group: int) -> None:
            kernels.best_scores(group, emitted, rows, start, links, best[group], scratch[group])
            kernels.add_best_continuations(group, emitted, rows, end, links_back, best[group], scratch[group])
            write_rows(group, rows, best[group], ones, result)

        _for_each_group(sweep, emitted.shape)
        return torch.from_numpy(result)

    def _forward_backward(self, emissions: Tensor, mask: Tensor) -> Posterior:
        if _fits(emissions):
            posterior = _NumbaPosterior(self._scores(), _array(emissions), find_rows(_array(mask)))
            if not posterior.underflowed:
                return posterior
        return super()._forward_backward(emissions, mask)

    def _scores(self) -> Scores:
        return _array(self.start.float()), _array(self.transitions.float()), _array(self.end.float())


class _NumbaPosterior:
    """Keeps the kernels' own layout, and transposes only what is asked for."""

    def __init__(self, scores: Scores, emitted: Floats, rows: Rows) -> None:
        self.shape = batch, length, size = emitted.shape
        self.rows = rows
        (start, start_peak), (steps, step_peak), (end, end_peak) = map(_probabilities, scores)
        self.links, links_back = find_links(steps, 0.0), find_links(steps.T, 0.0)
        self.sweeps = [kernels.Sweep(*arrays) for arrays in lane_arrays(batch, 3, length * size)]
        scales, scratch = lane_arrays(batch, length), lane_arrays(len(self.sweeps) * LANES, 2, size + 2)
        totals = np.where(rows.lengths, (rows.lengths - 1) * step_peak + (start_peak + end_peak), 0)  # (B,)
        floor_shares = np.empty(batch)

        def sweep(group: int) -> None:
            arrays, scale, spare = self.sweeps[group], scales[group], scratch[group]
            kernels.forward(group, emitted, rows, start, self.links, arrays, scale, totals, spare)
            kernels.backward(group, rows.lengths, end, links_back, arrays, scale, totals, floor_shares, spare)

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
            write_rows(group, self.rows, sweep.marginals, weights, emissions)
            kernels.add_expected_counts(group, self.rows.lengths, self.links, sweep, weights, counts[group])

        _for_each_group(differentiate, self.shape)
        return emissions, counts.sum(0)

    def _by_row(self, vectors: list[Floats]) -> Tensor:
        result, ones = np.empty(self.shape, np.float32), np.ones(self.shape[0], np.float32)
        _for_each_group(lambda group: write_rows(group, self.rows, vectors[group], ones, result), self.shape)
        return torch.from_numpy(result)


class _LogLikelihood(torch.autograd.Function):
    """Gold score and partition in one node: with few tags, a graph of small torch operations costs more than both."""

    @staticmethod
    def forward(ctx: Any, posterior: _NumbaPosterior, tags: Ints, gold: Doubles, *inputs: Tensor) -> Tensor:
        ctx.posterior, ctx.tags = posterior, tags
        with np.errstate(invalid="ignore"):  # an overflowed emission gives NaN, for the gradient scaler to see
            return torch.from_numpy((gold - posterior.log_partition.numpy()).astype(np.float32))

    @staticmethod
    @torch.compiler.disable
    @once_differentiable
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        weights = upstream.numpy().copy()  # (B,)
        emissions, counts = ctx.posterior.gradients(-weights)
        kernels.add_path_counts(ctx.posterior.rows, ctx.tags, weights, emissions, counts)
        counts = counts.astype(np.float32)
        return None, None, None, *map(torch.from_numpy, (emissions, counts[-2], counts[:-2], counts[-1]))


def _fits(emissions: Tensor) -> bool:
    return emissions.dtype == torch.float32 and emissions.numel() > 0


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
