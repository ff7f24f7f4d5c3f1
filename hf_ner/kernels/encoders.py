"""Choosing the fastest way to run an encoder for tagging, and keeping its copies of the weights up to date."""

from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn
from transformers import PreTrainedModel
from transformers.utils import ModelOutput

from hf_ner.kernels.cpu_layers import has_native_bf16
from hf_ner.kernels.gpu_encoder import HalfEncoder
from hf_ner.kernels.memory import prepare_memory
from hf_ner.kernels.packed import FAMILIES, NARROWEST, PackedEncoder, PackedProducts, Words, is_plain
from hf_ner.kernels.snapshot import Snapshot
from hf_ner.kernels.threads import map_apart

Forward = Callable[..., ModelOutput | Tensor]  # of the network, `Words`, and the network's own inputs

_HAS_ONEDNN = torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")


class _Settings(NamedTuple):
    allows_bf16: bool
    in_fp16: list[str]  # the device types that are under fp16 autocast
    has_onednn: bool


class _Prepared(NamedTuple):
    snapshot: Snapshot
    settings: _Settings
    forward: Forward | None


_prepared: WeakKeyDictionary[nn.Module, _Prepared] = WeakKeyDictionary()


def encode_fast(
    network: PreTrainedModel,
    encode: Callable[..., tuple[Tensor, Any]],
    pooling: str | None,
    layer_mix: Tensor | None,
    batches: Iterable[Mapping[str, Tensor]],
    allows_bf16: bool,
) -> list[Tensor] | None:
    """Each batch's features, or None, with `batches` unread, if nothing is faster than the network itself.

    Args:
        network: An encoder or a stock token classifier, in eval mode.
        encode: Like `NerModel.encode`. Its argument `encoder` is what it must call in place of `network`.
        pooling, layer_mix: How `encode` makes word vectors. On a CPU, `encoder` may return those, or their logits.
        batches: The other arguments of `encode`, padded on the right.
        allows_bf16: Whether fp32 weights may be rounded, on a CPU that multiplies bf16.
    """
    if not (forward := fast_forward(network, allows_bf16)):
        return None

    def run(batch: Mapping[str, Tensor]) -> Tensor:
        words = Words(batch["word_positions"], pooling, layer_mix)
        with torch.no_grad():  # Each thread has its own mode.
            return encode(**batch, encoder=partial(forward, network, words))[0]

    if isinstance(forward, PackedEncoder):  # Any other may run the user's hooks, which expect one thread.
        return map_apart(run, list(batches), cost=lambda batch: int(batch["attention_mask"].sum()))
    return list(map(run, batches))


def fast_forward(network: PreTrainedModel, allows_bf16: bool) -> Forward | None:
    """Ask again before each use: the copies are kept while the network lives, and made anew once it has changed."""
    prepare_memory()  # Behind any encoder, a head may have large features.
    if getattr(network.config, "hidden_size", 0) < NARROWEST:
        return None
    autocast = filter(torch.is_autocast_enabled, ("cpu", "cuda"))
    in_fp16 = [kind for kind in autocast if torch.get_autocast_dtype(kind) == torch.half]
    settings = _Settings(allows_bf16, in_fp16, _HAS_ONEDNN and bool(torch.backends.mkldnn.enabled))
    known = _prepared.get(network)
    if not (known and known.settings == settings and known.snapshot.is_current()):
        del known
        _prepared.pop(network, None)  # The old copies go before the new are made.
        if [device.type for device in {weight.device for weight in network.parameters()}] not in (["cpu"], ["cuda"]):
            return None
        known = _prepared[network] = _Prepared(Snapshot(network), settings, _prepare(network, settings))
    return known.forward


def _prepare(network: PreTrainedModel, settings: _Settings) -> Forward | None:
    if network.device.type == "cuda":
        gains = "cuda" in settings.in_fp16 and is_plain(network)
        return HalfEncoder(network.base_model, FAMILIES[network.config.model_type]) if gains else None
    if "cpu" in settings.in_fp16 or not settings.has_onednn:
        return None
    dtype = network.dtype
    in_bf16 = dtype == torch.bfloat16 or (dtype == torch.float32 and settings.allows_bf16)
    if in_bf16 and has_native_bf16(network.device):
        dtype = torch.bfloat16
    elif dtype != torch.float32:
        return None
    if is_plain(network):
        return PackedEncoder(network.base_model, dtype)
    return PackedProducts(network.base_model) if dtype == torch.bfloat16 else None
