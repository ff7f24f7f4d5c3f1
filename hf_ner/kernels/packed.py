"""An encoder's forward pass for tagging on a CPU, on copies of its weights that oneDNN has laid out in advance.

The BERT family runs with no padding, and in its last layer only for the subwords that the head reads. Any other
encoder, or one with adapters or hooks, keeps its own forward pass, with its large products in bf16.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.modules.module import _global_forward_hooks, _global_forward_pre_hooks
from torch.overrides import TorchFunctionMode
from transformers import PreTrainedModel
from transformers.activations import GELUActivation
from transformers.utils import ModelOutput

NARROWEST = 128  # A narrower layer gains too little to pay for a copy, or for rounding to bf16.
_FEWEST_TO_SKIP = 256  # With fewer subwords, another size of product to compile would cost more than skipping saves.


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
    kinds: dict[str, type] = dict.fromkeys((*names.qkv, names.merge, names.widen, names.narrow), nn.Linear)
    kinds |= {names.first_norm: nn.LayerNorm, names.last_norm: nn.LayerNorm, names.activation: GELUActivation}
    return (
        all(map(_is_untouched, network.modules()))
        and all(type(weight) is nn.Parameter for weight in network.parameters())
        and not getattr(config, "is_decoder", False)
        and getattr(config, "is_causal", False) is not True
        and config.hidden_size // config.num_attention_heads % 16 == 0
        and len(layers := encoder.get_submodule(names.layers)) > 0
        and all(type(layer.get_submodule(name)) is kind for layer in layers for name, kind in kinds.items())
        and type(encoder.embeddings.LayerNorm) is nn.LayerNorm
        and len(encoder.embeddings.LayerNorm.weight) % 16 == 0
    )


def _is_untouched(module: nn.Module) -> bool:
    hooks = (*module._forward_hooks.values(), *module._forward_pre_hooks.values())
    return (
        type(module).__module__.startswith(("torch.nn.modules.", "transformers.models.", "transformers.activations"))
        and not (module.training or "forward" in vars(module))
        and all(map(is_recording_hook, hooks))
    )


def is_recording_hook(hook: object) -> bool:
    """transformers leaves these behind, idle, once hidden states have been asked for."""
    return getattr(hook, "__module__", None) == "transformers.utils.output_capturing"


def _rounded(rows: int) -> int:
    """oneDNN takes a millisecond to compile a product, and keeps the code, so only a few sizes are used."""
    return rows + -rows % (4 if rows < 32 else 8 if rows < 128 else 16 if rows < 512 else 32)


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
        self.first_norm, self.last_norm = _norm(part(names.first_norm)), _norm(part(names.last_norm))


class Words(NamedTuple):
    """How subwords become word vectors, as in `NerModel.encode`."""

    positions: Tensor
    pooling: str | None
    layer_mix: Tensor | None


class PackedEncoder:
    def __init__(self, encoder: PreTrainedModel, dtype: torch.dtype) -> None:
        from hf_ner.kernels import packed_kernels  # Numba takes a moment to import.

        config, embeddings = encoder.config, encoder.embeddings
        self.kernels, self.dtype, self.heads = packed_kernels, dtype, config.num_attention_heads
        names = FAMILIES[config.model_type]
        self.layers = [_Layer(layer, names, dtype) for layer in encoder.get_submodule(names.layers)]
        self.table, self.norm = embeddings.word_embeddings, _norm(embeddings.LayerNorm)
        self.project = getattr(encoder, "embeddings_project", None)
        # RoBERTa's positions start after its padding's.
        positions = _copy(embeddings.position_embeddings.weight[getattr(embeddings, "padding_idx", -1) + 1 :])
        types = getattr(embeddings, "token_type_embeddings", None)
        self.positions = positions if types is None else positions + _copy(types.weight[0])

    def __call__(
        self,
        network: PreTrainedModel,
        words: Words,
        input_ids: Tensor | None,
        attention_mask: Tensor,
        inputs_embeds: Tensor | None = None,
        output_hidden_states: bool = False,
        return_dict: bool = True,
    ) -> Tensor:
        """The vectors (words, hidden), or from a token classifier their logits."""
        mask, kernels = attention_mask.numpy(), self.kernels
        places, bounds = np.flatnonzero(mask), np.append(0, mask.sum(1).cumsum())
        starts, ends = _ranges(words, bounds)
        # The products read `rounded`. What runs from layer to layer stays in fp32, so that errors do not pile up.
        states, rounded = self._embed(self.table(input_ids) if inputs_embeds is None else inputs_embeds, places)
        attend = kernels.Attention(bounds, np.arange(len(places)), rounded, self.heads)
        vectors = np.zeros((len(starts), states.shape[1]), np.float32)
        is_mixed = words.layer_mix is not None
        shares = [1.0] if words.layer_mix is None else words.layer_mix.softmax(0).tolist()

        for place, layer in enumerate(self.layers, -len(self.layers)):
            if place > -len(shares):
                kernels.add_means(vectors, states, starts, ends, shares[place - 1], is_mixed)
            qkv = layer.qkv(rounded)
            if place == -1 and len(places) >= _FEWEST_TO_SKIP:
                read, starts, ends = _covered(starts, ends, len(places))
                states = _take(states, read)
                attend = kernels.Attention(bounds, read, rounded[: len(states)], self.heads)
            rounded = kernels.add_and_norm(layer.merge(attend(qkv)), states, *layer.first_norm)
            rounded = kernels.add_and_norm(layer.narrow(layer.widen(rounded, "gelu")), states, *layer.last_norm)
        kernels.add_means(vectors, states, starts, ends, shares[-1], is_mixed)
        result, classifier = torch.from_numpy(vectors), network._modules.get("classifier")
        return result if classifier is None else classifier(result.to(self.table.weight.dtype)).float()

    def _embed(self, embedded: Tensor, places: np.ndarray) -> tuple[np.ndarray, Tensor]:
        """The first layer's input (subwords, hidden), exact and rounded, from `embedded` (rows, length, size)."""
        _, length, size = embedded.shape
        states = _take((embedded.float().numpy() + self.positions[:length]).reshape(-1, size), places)
        rounded = self.kernels.add_and_norm(embedded.new_zeros(states.shape, dtype=self.dtype), states, *self.norm)
        if self.project is None:
            return states, rounded
        projected = self.project(torch.from_numpy(states).to(embedded.dtype))
        return projected.float().numpy(), projected.to(self.dtype)


def _ranges(words: Words, bounds: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The subwords that each word's vector is the mean of, where row `i` starts at `bounds[i]`."""
    rows, starts, ends = words.positions.numpy().T[:3]
    starts, ends = bounds[rows] + starts, bounds[rows] + ends
    return ends - 1 if words.pooling == "last" else starts, starts + 1 if words.pooling == "first" else ends


def _covered(starts: np.ndarray, ends: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Which of `count` subwords are in some range, and the ranges among those alone."""
    covered = np.flatnonzero(
        (np.bincount(starts, minlength=count + 1) - np.bincount(ends, minlength=count + 1)).cumsum()
    )
    return covered, covered.searchsorted(starts), covered.searchsorted(ends)


def _copy(weight: Tensor) -> np.ndarray:
    return weight.detach().float().numpy().copy()


def _norm(norm: nn.LayerNorm) -> tuple[np.ndarray, np.ndarray, float]:
    return _copy(norm.weight), _copy(norm.bias), norm.eps


def _take(states: np.ndarray, indices: np.ndarray) -> np.ndarray:
    """Those rows, and spare ones up to a size that oneDNN knows."""
    padded = np.zeros(_rounded(len(indices)), np.int64)
    padded[: len(indices)] = indices
    return states.take(padded, axis=0)


class PackedProducts(TorchFunctionMode):
    def __init__(self, encoder: nn.Module) -> None:
        super().__init__()
        self.products: dict[tuple[int, ...], _Product] = {
            (id(module.weight), id(module.bias)): _Product(torch.bfloat16, module)
            for module in encoder.modules()
            if type(module) is nn.Linear and type(module.weight) is nn.Parameter
            if min(module.weight.shape) >= NARROWEST
        }

    def __call__(self, network: PreTrainedModel, words: Words, **inputs: Any) -> ModelOutput:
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
