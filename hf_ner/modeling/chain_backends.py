"""The plain-torch back end of the chain engine, and the registry through which faster ones plug in."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from .chain_paths import best_path, path_terms
from .chain_scores import Packing, Scores
from .chain_sums import LogPosterior, Posterior, scaled_posterior
from .errors import NerError


class Backend:
    """Runs on any device. Another back end subclasses it and overrides what it does faster.

    `Chain` has checked the arguments: emissions (B, L, K) and scores are all float32 or all float64, the mask
    (B, L) is boolean, tags (B, L) are int64, and no axis is empty. Results may be wider than the emissions.
    """

    device_type: str | None = None  # None: any

    def may_wait(self, emissions: Tensor) -> bool:
        """Whether `Chain` may wait for the device, to raise an error about impossible tags or a row with no path.

        If not, the results alone tell: the log-likelihood is -inf, and `viterbi` must fill the row with IGNORE.
        """
        return True

    def posterior(self, scores: Scores, emissions: Tensor, mask: Tensor) -> Posterior:
        """Forward-backward. Called with gradients off."""
        return scaled_posterior(scores, emissions, mask) or LogPosterior(scores, emissions, mask)

    def log_partition(self, scores: Scores, emissions: Tensor, mask: Tensor) -> Tensor:
        """(B,), differentiable."""
        return _LogPartition.apply(self, mask, emissions, *scores)

    def log_likelihood(self, scores: Scores, emissions: Tensor, tags: Tensor, mask: Tensor) -> Tensor:
        """(B,), differentiable; -inf for a row whose tags are forbidden or out of range."""
        gold = path_terms(scores, emissions, tags, Packing(mask)).sum(0)  # (B,)
        return (gold - self.log_partition(scores, emissions, mask)).masked_fill(gold.isneginf(), -math.inf)

    def viterbi(self, scores: Scores, emissions: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        """The best tags (B, L), and whether each row (B,) has no allowed path. Called with gradients off."""
        return best_path(scores, emissions, mask)


class _LogPartition(torch.autograd.Function):
    """The gradient of the log partition function is the marginals, so no graph is kept of the recursion."""

    @staticmethod
    def forward(ctx: Any, backend: Backend, mask: Tensor, emissions: Tensor, *scores: Tensor) -> Tensor:
        ctx.posterior = backend.posterior(Scores(*scores), emissions, mask)
        ctx.save_for_backward(mask)
        return ctx.posterior.log_partition.clone()  # the context must not hold its own output

    @staticmethod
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


_loaders: dict[str, Callable[[], Backend]] = {"torch": Backend}
_loaded: dict[str, Backend] = {}
_defaults: dict[str, str] = {}  # device type -> name


def register_backend(name: str, load: Callable[[], Backend], default_on: str | None = None) -> None:
    """Offer a back end. `load` runs at its first use. "auto" picks it on the device type `default_on`."""
    _loaders[name] = load
    if default_on:
        _defaults[default_on] = name


def find_backend(name: str, device: torch.device) -> Backend:
    """The back end of that name, for tensors on `device`."""
    if name == "auto":
        name = _defaults.get(device.type, "torch")
    if name not in _loaders:
        hint = " The others come with `import hf_ner`." if len(_loaders) == 1 else ""
        raise NerError(f"There is no CRF back end {name!r}. Choose from: auto, {', '.join(_loaders)}.{hint}")
    if name not in _loaded:
        try:
            _loaded[name] = _loaders[name]()
        except ImportError as error:
            raise NerError(f"The CRF back end {name!r} cannot load: {error}. Install it, or use 'torch'.") from error
    backend = _loaded[name]
    if backend.device_type not in (None, device.type):
        raise NerError(f"The CRF back end {name!r} runs on {backend.device_type}, not on {device.type}. Use 'auto'.")
    return backend
