"""The CUDA back end. float64 input, and more than `MAX_TAGS` tags, go to the CPU."""

from typing import Any, NamedTuple

import torch
import triton
from torch import Tensor
from torch.autograd.function import once_differentiable

from hf_ner.kernels import triton_kernels as kernels
from hf_ner.kernels.checks import check_emissions, check_tags
from hf_ner.kernels.torch_backend import Posterior, TorchChain, softmax_or_zero
from hf_ner.modeling.chain import IGNORE, HostChain

# A step takes K * K exponentials on one multiprocessor, where torch spreads a matrix product over the whole GPU.
MAX_TAGS = 256
_TILE_ELEMENTS = 4096  # more would not fit in the registers of 8 warps

Scores = tuple[Tensor, ...]  # start, transitions and end, in float32


class TritonChain(TorchChain):
    """Where the kernels find a row impossible, the CPU runs it again, to raise the error that says why."""

    device_type = "cpu" if triton.knobs.runtime.interpret else "cuda"
    max_marginals, nbest = HostChain.max_marginals, HostChain.nbest

    @torch.compiler.disable
    def log_partition(self, emissions: Tensor, mask: Tensor | None = None) -> Tensor:
        emissions, mask = check_emissions(self, emissions, mask)
        return (TorchChain if _fits(emissions) else HostChain).log_partition(self, emissions, mask)

    @torch.compiler.disable
    def marginals(self, emissions: Tensor, mask: Tensor | None = None) -> Tensor:
        emissions, mask = check_emissions(self, emissions, mask)
        return (TorchChain if _fits(emissions) else HostChain).marginals(self, emissions, mask)

    @torch.compiler.disable
    def log_likelihood(self, emissions: Tensor, tags: Tensor, mask: Tensor | None = None) -> Tensor:
        emissions, mask = check_emissions(self, emissions, mask)
        tags = check_tags(tags, emissions)
        if _fits(emissions):
            likelihood = _LogLikelihood.apply(mask & (tags != IGNORE), tags, emissions, *self._scores()).float()
            if not likelihood.isneginf().any():
                return likelihood
        return HostChain.log_likelihood(self, emissions, tags, mask)

    @torch.compiler.disable
    def viterbi(self, emissions: Tensor, mask: Tensor | None = None) -> Tensor:
        emissions, mask = check_emissions(self, emissions, mask)
        if _fits(emissions):
            pointers = emissions.new_empty(emissions.shape, dtype=torch.int16)  # (B, L, K)
            tags, stuck = mask.new_empty(mask.shape, dtype=torch.long), mask.new_zeros(len(mask))
            launch(kernels.viterbi, 1, emissions, mask, *self._scores(), pointers, tags, stuck)
            if not stuck.any():
                return tags
        return HostChain.viterbi(self, emissions, mask)

    def _forward_backward(self, emissions: Tensor, mask: Tensor) -> Posterior:
        if not _fits(emissions):
            return super()._forward_backward(emissions, mask)
        return _TritonPosterior(self._scores(), emissions, mask)

    def _scores(self) -> Scores:
        return self.start.float(), self.transitions.float(), self.end.float()


class _Sweeps(NamedTuple):
    """What `kernels.forward_backward` leaves. Each is (B, L, K), in float64."""

    alphas: Tensor
    betas: Tensor
    ahead: Tensor


class _TritonPosterior:
    def __init__(self, scores: Scores, emissions: Tensor, mask: Tensor) -> None:
        self._sweeps, self.log_partition = _forward_backward(scores, emissions, mask, None)
        self._mask, self._transitions = mask, scores[1].clone()  # an optimizer may step before they are read

    @property
    def marginals(self) -> Tensor:
        return softmax_or_zero(self._sweeps.alphas + self._sweeps.betas)

    def log_ahead(self) -> Tensor:
        return self._sweeps.ahead

    def transition_counts(self, weights: Tensor) -> Tensor:
        return _gradients(self._sweeps, self._mask, None, self._transitions, weights)[1][1]


class _LogLikelihood(torch.autograd.Function):
    """Gold score and partition in one node, since scoring a path in torch takes dozens of launches."""

    @staticmethod
    def forward(ctx: Any, mask: Tensor, tags: Tensor, emissions: Tensor, *scores: Tensor) -> Tensor:
        sweeps, likelihood = _forward_backward(scores, emissions, mask, tags)
        ctx.save_for_backward(mask, tags, scores[1], *sweeps)
        return likelihood

    @staticmethod
    @torch.compiler.disable
    @once_differentiable
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        mask, tags, transitions, *sweeps = ctx.saved_tensors
        for_emissions, for_scores = _gradients(_Sweeps(*sweeps), mask, tags, transitions, -upstream)
        return None, None, for_emissions, *for_scores


def try_launch(device: torch.device) -> None:
    """Raises whatever keeps Triton from compiling and running a kernel on `device`."""
    flag = torch.zeros(1, device=device)
    with torch.cuda.device_of(flag):
        kernels.raise_flag[1,](flag)
    if not flag.item():
        raise RuntimeError("its kernel had no effect")


def _fits(emissions: Tensor) -> bool:
    return emissions.dtype == torch.float32 and emissions.numel() > 0 and emissions.shape[2] <= MAX_TAGS


def _forward_backward(scores: Scores, emissions: Tensor, mask: Tensor, tags: Tensor | None) -> tuple[_Sweeps, Tensor]:
    """The sweeps, and (B,) the log-likelihood of `tags`, or without them the log partition."""
    sweeps = _Sweeps(*(emissions.new_empty(emissions.shape, dtype=torch.float64) for _ in _Sweeps._fields))
    totals = emissions.new_empty(len(emissions), dtype=torch.float64)
    launch(kernels.forward_backward, 2, emissions, mask, tags, *scores, *sweeps, totals)
    return sweeps, totals


def _gradients(
    sweeps: _Sweeps, mask: Tensor, tags: Tensor | None, transitions: Tensor, weights: Tensor
) -> tuple[Tensor, Scores]:
    """Of the log partition less the score of `tags`, summed over rows with `weights` (B,)."""
    batch, length, size = sweeps.alphas.shape
    for_emissions, by_row = transitions.new_empty(batch, length, size), transitions.new_empty(batch, size + 2, size)
    tiles = triton.cdiv(size, tiling(size)["TILE"])
    launch(kernels.gradients, tiles, *sweeps, mask, tags, transitions, weights, for_emissions, by_row)
    summed = by_row.sum(0)  # (K + 2, K); atomic adds in the kernel would have no fixed order
    return for_emissions, (summed[-2], summed[:-2], summed[-1])


def tiling(size: int) -> dict[str, int]:
    """The compile-time settings of every kernel, for `size` tags."""
    block = max(16, triton.next_power_of_2(size))
    tile = min(block, _TILE_ELEMENTS // block)
    return {"K": size, "BLOCK": block, "TILE": tile, "num_warps": min(8, tile * block // 256)}


def launch(kernel: Any, programs_per_row: int, values: Tensor, *arguments: Tensor | None) -> None:
    """Run `kernel(values, *arguments, length)` over the rows of `values` (B, L, K). Outputs must be contiguous."""
    batch, length, size = values.shape
    tensors = [None if tensor is None else tensor.contiguous() for tensor in (values, *arguments)]
    with torch.cuda.device_of(values):  # Triton launches on the current device, wherever the tensors are
        kernel[batch, programs_per_row](*tensors, length, **tiling(size))
