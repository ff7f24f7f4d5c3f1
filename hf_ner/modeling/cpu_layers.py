"""Drop-in subclasses of two layers that torch runs far under a CPU's speed."""

from typing import Any

import torch
from torch import Tensor, nn

_AVAILABLE = (
    torch.backends.mkldnn.is_available()
    and torch.backends.cpu.get_cpu_capability() == "AVX512"
    and hasattr(torch.ops.mkldnn, "_linear_pointwise")
)
# Under this many multiplications, setting oneDNN up costs more than it saves.
_SMALLEST_PRODUCT = 4_000_000


def speed_up_on_cpu(model: nn.Module) -> None:
    for module in model.modules():
        if _AVAILABLE and type(module) is nn.Linear:
            module.__class__ = CpuLinear
        elif type(module) is nn.Dropout:
            module.__class__ = CpuDropout


class CpuDropout(nn.Dropout):
    """Spends 16 random bits on each value, where torch spends a whole draw of its generator."""

    def forward(self, input: Tensor) -> Tensor:
        if not (self.training and input.is_cpu and 0 < self.p < 1) or torch.compiler.is_compiling():
            return super().forward(input)
        draws = torch.empty(input.numel() // 4 + 1, dtype=torch.int64).random_(-(2**63), None)
        keep = draws.view(torch.int16)[: input.numel()].view(input.shape) >= int(self.p * 2**16) - 2**15
        return input * keep.view(torch.uint8).to(input.dtype).div_(1 - self.p)


class CpuLinear(nn.Linear):
    """Multiplies plain fp32 through oneDNN, in the same precision.

    torch sends such products to MKL, which uses AVX-512 only on Intel's processors. oneDNN uses it on all.
    """

    def forward(self, input: Tensor) -> Tensor:
        if (
            not torch.compiler.is_compiling()
            and not torch.jit.is_tracing()
            and input.is_cpu
            and input.dtype == self.weight.dtype == torch.float32
            and input.numel() * self.out_features >= _SMALLEST_PRODUCT
            and not torch.is_autocast_enabled("cpu")
            and torch.backends.mkldnn.enabled
        ):
            rows = input.reshape(-1, self.in_features)
            # oneDNN compiles and keeps megabytes of code for each shape, so only 16 sizes per doubling are used.
            extra = -len(rows) % (1 << max(len(rows).bit_length() - 5, 3))
            padded = torch.cat([rows, rows.new_zeros(extra, self.in_features)]) if extra else rows
            return _Product.apply(padded, self.weight, self.bias)[: len(rows)].view(*input.shape[:-1], -1)
        return super().forward(input)


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(input, weight)
        return _linear(input, weight, bias)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, Tensor | None, Tensor | None]:
        input, weight = ctx.saved_tensors
        for_input, for_weight, for_bias = ctx.needs_input_grad
        return (
            _linear(gradient, weight.T) if for_input else None,
            _linear(gradient.T, input.T) if for_weight else None,
            gradient.sum(0) if for_bias else None,
        )


def _linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise(input, weight, bias, "none", [], "")
