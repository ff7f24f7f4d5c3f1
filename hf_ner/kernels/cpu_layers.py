"""Faster linear layers, dropout and attention on the CPU, without changing any module."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable
from torch.nn import functional
from torch.overrides import TorchFunctionMode

_HAS_ONEDNN = (
    torch.backends.mkldnn.is_available()
    and torch.backends.cpu.get_cpu_capability() == "AVX512"
    and hasattr(torch.ops.mkldnn, "_linear_pointwise")
)
# Under this many multiplications, setting oneDNN up costs more than it saves.
_SMALLEST_PRODUCT = 4_000_000
_MASK_STARTS = 1 << 20


def fast_cpu_layers() -> AbstractContextManager[object]:
    """A context in which `linear`, `dropout` and attention with dropout run faster on a CPU, unless compiled or traced.

    Do not enter it around checkpointed activations: their recomputation would run outside it, with other dropout masks.

    ```python
    with fast_cpu_layers():
        states = encoder(input_ids).last_hidden_state
    ```
    """
    return nullcontext() if _is_capturing_graph() else _FastLayers()


def has_native_bf16(device: torch.device) -> bool:
    """Whether `device` multiplies bf16 in hardware. Elsewhere torch imitates it, more slowly than fp32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    has_it = device.type == "cpu" and _HAS_ONEDNN and torch.cpu._is_avx512_bf16_supported()
    return has_it and torch.ops.mkldnn._is_mkldnn_bf16_supported()  # ONEDNN_MAX_CPU_ISA may hold it back


def _is_capturing_graph() -> bool:
    return torch.compiler.is_compiling() or torch.jit.is_tracing()


class _FastLayers(TorchFunctionMode):
    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: tuple[Any, ...] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        if func is functional.linear:
            func = _linear
        elif func is functional.dropout:
            func = _dropout
        elif func is functional.scaled_dot_product_attention:
            func = _attention
        return func(*args, **kwargs) if kwargs else func(*args)


def _dropout(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """Spends 16 random bits on each value, where torch spends a whole draw of its generator."""
    if not training:
        return input
    if inplace or not (input.is_cpu and 0 < p < 1) or _is_capturing_graph():
        return functional.dropout(input, p, training, inplace)
    if torch.is_autocast_enabled("cpu"):
        # Beside bf16 products, even those draws take a twentieth of a step. A random slice of earlier ones is free.
        start = int(torch.randint(_MASK_STARTS, ()))
        masks = _masks(1 << (input.numel() + _MASK_STARTS).bit_length(), p, input.dtype)
        return input * masks[start : start + input.numel()].view(input.shape)
    draws = torch.empty(input.numel() // 4 + 1, dtype=torch.int64).random_(-(2**63), None)
    keep = draws.view(torch.int16)[: input.numel()].view(input.shape) >= int(p * 2**16) - 2**15
    return input * keep.view(torch.uint8).to(input.dtype).div_(1 - p)


@lru_cache(maxsize=16)
def _masks(size: int, p: float, dtype: torch.dtype) -> Tensor:
    """The same in every process, so that a run resumes exactly."""
    with torch.inference_mode(False):
        return (torch.rand(size, generator=torch.Generator().manual_seed(0)) >= p).to(dtype).div_(1 - p)


def _attention(
    query: Tensor, key: Tensor, value: Tensor, attn_mask: Tensor | None = None, dropout_p: float = 0.0, **options: Any
) -> Tensor:
    """With dropout, torch falls back on fp32 products and its own slow draws. This multiplies in bf16."""
    is_plain = not (options.get("is_causal") or options.get("enable_gqa"))
    if not (dropout_p and is_plain and query.is_cpu and torch.is_autocast_enabled("cpu")) or _is_capturing_graph():
        return functional.scaled_dot_product_attention(query, key, value, attn_mask, dropout_p, **options)
    products = (query * (options.get("scale") or query.shape[-1] ** -0.5)) @ key.mT  # (rows, heads, length, length)
    scores = products.float()  # On short rows, torch's bf16 softmax is up to four times slower.
    if attn_mask is not None:
        # A finite floor, so that padding with nothing to attend to does not become NaN.
        floor = torch.finfo(scores.dtype).min / 2
        scores += ~attn_mask * floor if attn_mask.dtype == torch.bool else attn_mask.float().clamp(min=floor)
    return _dropout(scores.softmax(-1).to(products.dtype), dropout_p) @ value


def _linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """Multiplies plain fp32 through oneDNN, in the same precision.

    torch sends such products to MKL, which uses AVX-512 only on Intel's processors. oneDNN uses it on all.
    """
    if (
        not _HAS_ONEDNN
        or _is_capturing_graph()
        or type(weight) not in (torch.nn.Parameter, Tensor)  # a quantized or sharded weight has its own product
        or weight.dim() != 2
        or input.numel() * weight.shape[0] < _SMALLEST_PRODUCT
        or not (input.is_cpu and input.dtype == weight.dtype == torch.float32)
        or torch.is_autocast_enabled("cpu")
        or not torch.backends.mkldnn.enabled
    ):
        return functional.linear(input, weight, bias)
    rows = input.flatten(0, -2) if input.dim() > 1 else input[None]
    # oneDNN compiles and keeps megabytes of code for each shape, so only 16 sizes per doubling are used.
    extra = -len(rows) % (1 << max(len(rows).bit_length() - 5, 3))
    padded = torch.cat([rows, rows.new_zeros(extra, rows.shape[1])]) if extra else rows
    return _OneDnnLinear.apply(padded, weight, bias)[: len(rows)].view(*input.shape[:-1], -1)


class _OneDnnLinear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(input, weight)
        return _multiply(input, weight, bias)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, Tensor | None, Tensor | None]:
        input, weight = ctx.saved_tensors
        for_input, for_weight, for_bias = ctx.needs_input_grad
        return (
            _multiply(gradient, weight.T) if for_input else None,
            _multiply(gradient.T, input.T) if for_weight else None,
            gradient.sum(0) if for_bias else None,
        )


def _multiply(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise(input, weight, bias, "none", [], "")
