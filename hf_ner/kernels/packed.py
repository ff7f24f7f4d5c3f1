"""An encoder's forward pass for tagging on a CPU, on copies of its weights that oneDNN has laid out in advance.

The BERT family runs with no padding, and in its last layer only for the subwords that the head reads. Any other
encoder, or one with adapters or hooks, keeps its own forward pass, with its large products in bf16.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.modules.module import _global_forward_hooks, _global_forward_pre_hooks
from torch.overrides import TorchFunctionMode
from transformers import PreTrainedModel
from transformers.activations import GELUActivation
from transformers.modeling_outputs import BaseModelOutput, TokenClassifierOutput
from transformers.utils import ModelOutput

NARROWEST = 128  # A narrower layer gains too little to pay for a copy, or for rounding to bf16.
_FEWEST_TO_SKIP = 64  # With fewer subwords, reading the weights takes the time, however many of them are wanted.


class Names(NamedTuple):
    """Where a family keeps its layers, and a layer its parts."""

    layers: str = "encoder.layer"
    qkv: tuple[str, ...] = ("attention.self.query", "attention.self.key", "attention.self.value")
    merge: str = "attention.output.dense"
    first_norm: str = "attention.output.LayerNorm"
    widen: str = "intermediate.dense"
    activation: str = "intermediate.intermediate_act_fn"
    narrow: str = "output.dense"
    last_norm: str = "output.LayerNorm"


FAMILIES = dict.fromkeys(("bert", "camembert", "electra", "roberta", "xlm-roberta"), Names())
FAMILIES["distilbert"] = Names(
    layers="transformer.layer",
    qkv=("attention.q_lin", "attention.k_lin", "attention.v_lin"),
    merge="attention.out_lin",
    first_norm="sa_layer_norm",
    widen="ffn.lin1",
    activation="ffn.activation",
    narrow="ffn.lin2",
    last_norm="output_layer_norm",
)


def is_plain(network: PreTrainedModel) -> bool:
    """Whether it computes just what `PackedEncoder` does."""
    config, encoder = network.config, network.base_model
    if config.model_type not in FAMILIES or _global_forward_hooks or _global_forward_pre_hooks:
        return False
    names = FAMILIES[config.model_type]
    return (
        all(map(_is_untouched, network.modules()))
        and all(type(weight) is nn.Parameter for weight in network.parameters())
        and not getattr(config, "is_decoder", False)
        and getattr(config, "is_causal", False) is not True
        and config.hidden_size // config.num_attention_heads % 16 == 0
        and len(layers := encoder.get_submodule(names.layers)) > 0
        and all(type(layer.get_submodule(names.activation)) is GELUActivation for layer in layers)
    )


def _is_untouched(module: nn.Module) -> bool:
    hooks = (*module._forward_hooks.values(), *module._forward_pre_hooks.values())
    return (
        type(module).__module__.startswith(("torch.nn.modules.", "transformers.models.", "transformers.activations"))
        and not (module.training or "forward" in vars(module))
        # transformers leaves idle hooks behind once hidden states have been asked for.
        and all(getattr(hook, "__module__", None) == "transformers.utils.output_capturing" for hook in hooks)
    )


def _rounded(rows: int) -> int:
    """oneDNN takes a millisecond to compile a product, and keeps the code, so only a few sizes are used."""
    return rows + -rows % (4 if rows < 32 else 8 if rows < 128 else 32)


class _Product:
    def __init__(self, dtype: torch.dtype, *linears: nn.Linear) -> None:
        """Several layers that read the same input become one."""
        weight = torch.cat([linear.weight.detach().to(dtype) for linear in linears])
        self.weight = torch.ops.mkldnn._reorder_linear_weight(weight, 1024)
        self.multiply = torch.ops.mkldnn._linear_pointwise.default
        self.bias = None if linears[0].bias is None else torch.cat([linear.bias.detach().float() for linear in linears])

    def __call__(self, states: Tensor, then: str = "none") -> Tensor:
        return self.multiply(states, self.weight, self.bias, then, [], "none")


class _Layer:
    def __init__(self, layer: nn.Module, names: Names, dtype: torch.dtype) -> None:
        part: Callable[[str], Any] = layer.get_submodule
        self.qkv, self.merge = _Product(dtype, *map(part, names.qkv)), _Product(dtype, part(names.merge))
        self.widen, self.narrow = _Product(dtype, part(names.widen)), _Product(dtype, part(names.narrow))
        self.first_norm, self.last_norm = (
            (*(values.detach().float().clone().numpy() for values in (norm.weight, norm.bias)), norm.eps)
            for norm in map(part, (names.first_norm, names.last_norm))
        )


class PackedEncoder:
    def __init__(self, encoder: PreTrainedModel, dtype: torch.dtype) -> None:
        from hf_ner.kernels.packed_kernels import add_and_norm, attend  # Numba takes a moment to import.

        config, names = encoder.config, FAMILIES[encoder.config.model_type]
        self.dtype, self.attend = dtype, partial(attend, head_size=config.hidden_size // config.num_attention_heads)
        self.add_and_norm = add_and_norm
        self.layers = [_Layer(layer, names, dtype) for layer in encoder.get_submodule(names.layers)]

    def __call__(
        self,
        network: PreTrainedModel,
        read: np.ndarray,
        input_ids: Tensor | None,
        attention_mask: Tensor,
        inputs_embeds: Tensor | None = None,
        output_hidden_states: bool = False,
        return_dict: bool = True,
    ) -> ModelOutput:
        encoder, mask = network.base_model, attention_mask.numpy()
        embedded = encoder.embeddings(input_ids=input_ids, inputs_embeds=inputs_embeds)
        embedded = encoder.embeddings_project(embedded) if "embeddings_project" in encoder._modules else embedded
        places, bounds = np.flatnonzero(mask), np.concatenate([[0], mask.sum(1).cumsum()])
        everything = np.arange(len(places))
        wanted = np.flatnonzero(read.ravel()[places]) if len(places) >= _FEWEST_TO_SKIP else everything

        def unpack(states: np.ndarray, subwords: np.ndarray) -> Tensor:
            """(rows, length, hidden), where an output that is not among `subwords` is arbitrary."""
            sources = np.zeros(mask.size, np.int64)
            sources[places[subwords]] = np.arange(len(subwords))
            return torch.from_numpy(states.take(sources.reshape(mask.shape), axis=0))

        # The products read `rounded`. What runs from layer to layer stays in fp32, so that errors do not pile up.
        states, hidden_states = _take(embedded.flatten(0, 1).float().numpy(), places), []  # (subwords, hidden)
        rounded = torch.from_numpy(states).to(self.dtype)
        for layer in self.layers:
            hidden_states += [unpack(states, everything)] if output_hidden_states else []
            qkv, queries = layer.qkv(rounded), everything
            if layer is self.layers[-1] and wanted is not everything:
                states, queries = _take(states, wanted), wanted
            gathered = self.attend(qkv, bounds, queries, len(states))
            rounded = self.add_and_norm(layer.merge(gathered), states, *layer.first_norm)
            rounded = self.add_and_norm(layer.narrow(layer.widen(rounded, "gelu")), states, *layer.last_norm)
        last = unpack(states, wanted)
        if encoder is not network:
            return TokenClassifierOutput(logits=network.classifier(last.to(network.classifier.weight.dtype)))
        return BaseModelOutput(last, (*hidden_states, last) if output_hidden_states else None)


def _take(states: np.ndarray, indices: np.ndarray) -> np.ndarray:
    """Those rows, and spare ones up to a size that oneDNN knows."""
    padded = np.zeros(_rounded(len(indices)), np.int64)
    padded[: len(indices)] = indices
    return states.take(padded, axis=0)


class PackedProducts(TorchFunctionMode):
    def __init__(self, encoder: nn.Module) -> None:
        super().__init__()
        self.products = {
            (id(module.weight), id(module.bias)): _Product(torch.bfloat16, module)
            for module in encoder.modules()
            if type(module) is nn.Linear and type(module.weight) is nn.Parameter
            if min(module.weight.shape) >= NARROWEST
        }

    def __call__(self, network: PreTrainedModel, read: np.ndarray, **inputs: Any) -> ModelOutput:
        with self:
            return network(**inputs)

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: tuple[Any, ...] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        if func is not functional.linear or not (product := self.products.get(tuple(map(id, args[1:])))):
            return func(*args, **kwargs or {})
        rows = args[0].reshape(-1, args[0].shape[-1])
        padded = functional.pad(rows.bfloat16(), (0, 0, 0, _rounded(len(rows)) - len(rows)))
        return product(padded)[: len(rows)].to(rows.dtype).view(*args[0].shape[:-1], -1)
