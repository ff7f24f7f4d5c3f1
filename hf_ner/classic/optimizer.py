"""Minimising a regularised loss with SciPy's L-BFGS-B."""

import logging
import time
from collections.abc import Iterator
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import contextmanager
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from scipy.optimize import Bounds, minimize
from threadpoolctl import threadpool_limits

from hf_ner.classic.objective import Doubles, Objective
from hf_ner.classic.options import TemplateOptions

logger = logging.getLogger(__name__)

_MEMORY = 6
# As in CRF++, this many small gains in a row end the search.
_PATIENCE = 3
_SECONDS_BETWEEN_LINES = 2
# A guess at the loss's curvature along a weight, for each time that its feature occurs.
_CURVATURE = 0.0005


def fit(objective: Objective, options: TemplateOptions) -> tuple[Doubles, list[float]]:
    """The weights that minimise loss + |w|² / 2C, or loss + |w|₁ / C, and that sum after each iteration."""
    size, is_l1 = len(objective.counts), options.penalty == "l1"
    # Counts run from 1 to millions. Searching in rescaled weights finds the same minimum in far fewer steps.
    scale = (1 / options.cost + _CURVATURE * objective.counts) ** -0.5
    progress = _Progress(options.eta)

    def weights_at(point: Doubles) -> Doubles:
        # Under L1 a weight is the difference of two parts that are bounded by 0, which makes the penalty linear.
        return scale * (point[:size] - point[size:] if is_l1 else point)

    def evaluate(point: Doubles, pool: Executor) -> tuple[float, Doubles]:
        weights = weights_at(point)
        loss, gradient = objective(weights, pool)
        if is_l1:
            slopes = np.tile(scale / options.cost, 2)
            return loss + float(slopes @ point), slopes + np.concatenate([scale * gradient, -scale * gradient])
        return loss + float(weights @ weights) / (2 * options.cost), scale * (gradient + weights / options.cost)

    with _threads(options.threads or torch.get_num_threads()) as pool:
        result = minimize(
            evaluate,
            np.zeros(size * (1 + is_l1)),
            args=(pool,),
            jac=True,
            method="L-BFGS-B",
            bounds=Bounds(0, np.inf) if is_l1 else None,
            callback=progress.note,
            options={"maxcor": _MEMORY, "maxiter": options.maxiter, "maxfun": np.inf, "ftol": 0},
        )
    logger.info("Stopped after %d iterations, with the objective at %.2f.", result.nit, result.fun)
    return weights_at(result.x), progress.values or [float(result.fun)]


class _Progress:
    def __init__(self, eta: float) -> None:
        self.values: list[float] = []
        self._eta = eta
        self._started = self._shown = time.monotonic()

    def note(self, intermediate_result: Any) -> None:
        self.values.append(float(intermediate_result.fun))
        gains = [1 - after / before for before, after in pairwise(self.values[-_PATIENCE - 1 :])]
        if gains and (now := time.monotonic()) >= self._shown + _SECONDS_BETWEEN_LINES:
            self._shown = now
            figures = len(self.values), self.values[-1], gains[-1], now - self._started
            logger.info("iteration %d: objective %.2f, gain %.5f, %.0f s", *figures)
        if len(gains) == _PATIENCE and max(gains) < self._eta:
            raise StopIteration


@contextmanager
def _threads(count: int) -> Iterator[Executor]:
    """Threads take whole batches. Those of torch and BLAS would fight them, and BLAS's would change the sums."""
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        with threadpool_limits(1, "blas"), ThreadPoolExecutor(count) as pool:
            yield pool
    finally:
        torch.set_num_threads(before)
