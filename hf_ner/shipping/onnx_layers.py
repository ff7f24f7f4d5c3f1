"""The layers of BERT and its relatives, written straight as ONNX nodes, which beats what a trace gives.

Subwords lie end to end, so only attention sees any padding. Queries, keys and values are one product. After the last
attention, only the subwords that a head reads go on. In int8, most scales are fixed and folded into the weights.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple

import numpy as np
import onnx_ir as ir
import torch
from torch import Tensor, nn
from transformers import PreTrainedModel
from transformers.modeling_outputs import BaseModelOutputWithPastAndCrossAttentions

from hf_ner.kernels.packed import FAMILIES
from hf_ner.shipping.onnx_int8 import LAST_AXIS, RANGE, ZERO, Rewriter

_DOMAIN = "hf_ner"
# GELU is never under -0.17, so its bytes need few values below their zero.
_GELU_ZERO, _GELU_LOWEST = 16, -0.17
# Fixed scales leave this much room beyond the most that the sample showed.
_HEADROOM = 1.1
# A few channels are far larger than the rest. As in SmoothQuant, the weights bear this share of the difference.
_SMOOTHING = 0.65


class Layer(NamedTuple):
    query: nn.Linear
    key: nn.Linear
    value: nn.Linear
    merge: nn.Linear
    first_norm: nn.LayerNorm
    widen: nn.Linear
    narrow: nn.Linear
    last_norm: nn.LayerNorm


class Scaling(NamedTuple):
    """The graph holds `(x - centre) / step` in place of a layer's input `x`. Both are (size,)."""

    centre: np.ndarray
    step: np.ndarray


def plain_layers(encoder: PreTrainedModel) -> list[Layer]:
    """The encoder's layers, if they are of the kind that this module writes."""
    config = encoder.config
    activation = getattr(config, "hidden_act", None) or getattr(config, "activation", None)
    is_causal = getattr(config, "is_decoder", False) or getattr(config, "is_causal", False)
    if config.model_type not in FAMILIES or activation != "gelu" or is_causal:
        return []
    names = FAMILIES[config.model_type]
    parts = *names.qkv, names.merge, names.first_norm, names.widen, names.narrow, names.last_norm
    return [Layer._make(map(layer.get_submodule, parts)) for layer in encoder.get_submodule(names.layers).children()]


class _Placeholder(nn.Module):
    def forward(self, hidden_states: Tensor, **unused: object) -> BaseModelOutputWithPastAndCrossAttentions:
        dtype, shape = hidden_states.dtype, hidden_states.shape
        states: Any = torch.onnx.ops.symbolic(f"{_DOMAIN}::Layers", [hidden_states], dtype=dtype, shape=shape)
        return BaseModelOutputWithPastAndCrossAttentions(last_hidden_state=states)


@contextmanager
def without_layers(encoder: PreTrainedModel) -> Iterator[None]:
    """A trace then has one node for all the layers, which `write_layers` fills in."""
    name = FAMILIES[encoder.config.model_type].layers.partition(".")[0]
    stack = getattr(encoder, name)
    setattr(encoder, name, _Placeholder())
    try:
        yield
    finally:
        setattr(encoder, name, stack)


def fit_scalings(layers: Sequence[Layer], run: Callable[[], object]) -> dict[nn.Linear, Scaling]:
    """The scaling that fits each product's input into a byte, from what it is given during `run`."""
    bounds: dict[nn.Module, list[Tensor]] = {}

    def record(linear: nn.Module, inputs: tuple[Tensor]) -> None:
        bounds[linear] = list(torch.vstack([inputs[0].flatten(0, -2), *bounds.get(linear, ())]).aminmax(dim=0))

    groups = [group for layer in layers for group in (layer[:3], [layer.merge], [layer.widen])]
    with ExitStack() as hooks:
        for first, *_ in groups:
            hooks.enter_context(first.register_forward_pre_hook(record))
        run()
    scalings = {}
    for group in groups:
        lowest, highest = bounds[group[0]]
        reach = ((highest - lowest) / 2).clamp(min=1e-5)
        weights = torch.cat([linear.weight.detach() for linear in group]).abs().amax(0).clamp(min=1e-5)
        step = reach**_SMOOTHING / weights ** (1 - _SMOOTHING)
        step *= _HEADROOM * (reach / step).max() / RANGE
        scalings[group[0]] = Scaling(((highest + lowest) / 2).numpy(), step.numpy())
    return scalings


def write_layers(
    model: ir.Model, layers: Sequence[Layer], config: Any, mix: Tensor | None, scalings: Mapping[nn.Linear, Scaling]
) -> None:
    """Fills in a graph that was traced `without_layers`: in int8 with `scalings`, and in fp32 if that is empty.

    With `mix`, a head's `layer_mix`, the mix of the last layers stands where the last one's output would.
    """
    (node,) = (node for node in model.graph if node.domain == _DOMAIN)
    writer = _LayerWriter(model, config.encoder_config.num_attention_heads, scalings)
    shares = [] if mix is None else mix.softmax(0).tolist()
    writer.replace(node, writer.stack(node.inputs[0], layers, config.pooling, shares))
    del model.opset_imports[_DOMAIN]
    writer.finish()


class _LayerWriter(Rewriter):
    def __init__(self, model: ir.Model, heads: int, scalings: Mapping[nn.Linear, Scaling]) -> None:
        super().__init__(model)
        self.heads, self.scalings = heads, scalings
        self.inputs = {value.name: value for value in model.graph.inputs}

    def stack(
        self, padded: ir.Value | None, layers: Sequence[Layer], pooling: str | None, shares: list[float]
    ) -> ir.Value:
        """From (rows, length, size) to the same, of which only the subwords that `pooling` reads are filled in."""
        add, mask, size = self.add, self.inputs["attention_mask"], layers[0].query.in_features
        flat_mask, shape = add("Reshape", mask, [-1]), add("Shape", mask)
        real = add("Reshape", add("NonZero", flat_mask), [-1])  # (subwords,): places in the padded batch
        slots = add("Sub", add("CumSum", flat_mask, 0), 1)  # (rows × length,): places among the real subwords
        thirds = add("Mul", add("Reshape", slots, shape), 3)
        parts = [add("Add", thirds, part) for part in range(3)]  # of a query, key and value in the fused product
        length = add("Shape", mask, start=1)
        hidden_keys = add("Log", add("Cast", add("Unsqueeze", mask, [1, 2]), to=ir.DataType.FLOAT))
        hidden_keys = add("Expand", hidden_keys, add("Concat", [1, 1], length, length, axis=0))

        centre, step = self._scaling(layers[0].query)
        flat = add("Reshape", padded, [-1, size])
        states = add("Gather", flat, real)
        states = add("Div", add("Sub", states, centre), step) if self.scalings else states
        read = self._read_places(flat_mask, length, pooling)
        read_slots, outputs = add("Gather", slots, read), []
        for layer, following in zip(layers, [*layers[1:], None], strict=True):
            fused = add("Reshape", self._queries_keys_values(states, layer), [-1, size])
            inputs = [add("Gather", fused, part) for part in parts]
            context = add("Attention", *inputs, hidden_keys, q_num_heads=self.heads, kv_num_heads=self.heads)
            context = add("Gather", add("Reshape", context, [-1, size]), real if following else read)
            states = self._merge(states if following else add("Gather", states, read_slots), context, layer)
            states = self._norm(self._feed_forward(states, layer), layer.last_norm, following and following.query)
            outputs.append((states, following))
        if shares:
            states = self._mixed(outputs[-len(shares) :], shares, read_slots, size)
        filled = add("ScatterND", flat, add("Unsqueeze", read, LAST_AXIS), states)
        return add("Reshape", filled, add("Shape", padded))

    def _mixed(
        self, outputs: list[tuple[ir.Value, Layer | None]], shares: list[float], read_slots: ir.Value, size: int
    ) -> ir.Value:
        """As `NerModel.mix`, for the subwords that are read. Each output comes with the layer that it is scaled for."""
        add, parts = self.add, []
        for (states, reader), share in zip(outputs, shares, strict=True):
            if reader:
                states = self._stretched(add("Gather", states, read_slots), reader.query)
                states = add("Add", states, self._scaling(reader.query).centre)
            parts.append(add("LayerNormalization", states, np.full(size, share, np.float32)))
        return add("Sum", *parts)

    def _read_places(self, flat_mask: ir.Value, length: ir.Value, pooling: str | None) -> ir.Value:
        """The places in the padded batch of the subwords that `pooling` reads."""
        add = self.add
        rows, starts, ends = (add("Gather", self.inputs["word_positions"], column, axis=1) for column in range(3))
        offsets = add("Mul", rows, length)
        starts, ends = add("Add", offsets, starts), add("Add", offsets, ends)
        if pooling != "mean":
            return starts if pooling == "first" else add("Sub", ends, 1)
        changes = add("Pad", add("Mul", flat_mask, 0), [0, 1])
        for places, change in (starts, 1), (ends, -1):
            changes = add(
                "ScatterElements", changes, places, add("Expand", change, add("Shape", places)), reduction="add"
            )
        return add("Reshape", add("NonZero", add("CumSum", changes, 0)), [-1])

    def _queries_keys_values(self, states: ir.Value, layer: Layer) -> ir.Value:
        (*others, value), (*other_biases, value_bias) = zip(*map(_weights, layer[:3]), strict=True)
        centre, step = self._scaling(layer.merge)  # Attention averages the values, so their scaling carries over.
        weight, bias = np.hstack([*others, value / step]), np.hstack([*other_biases, (value_bias - centre) / step])
        return self._product(states, layer.query, weight, bias)

    def _merge(self, states: ir.Value, context: ir.Value, layer: Layer) -> ir.Value:
        weight, bias = _weights(layer.merge)
        merged = self._product(context, layer.merge, weight, bias + self._scaling(layer.query).centre)
        return self._norm(self.add("Add", merged, self._stretched(states, layer.query)), layer.first_norm, layer.widen)

    def _feed_forward(self, states: ir.Value, layer: Layer) -> ir.Value:
        add, (weight, bias) = self.add, _weights(layer.narrow)
        inner = add("Gelu", self._product(states, layer.widen, *_weights(layer.widen)))
        if self.scalings:  # These differ a hundredfold between subwords, so each subword gets its own scale.
            scales = add("Mul", add("ReduceMax", inner, LAST_AXIS, keepdims=0), np.float32(1 / (255 - _GELU_ZERO)))
            scales = add("Max", scales, np.float32(-_GELU_LOWEST / _GELU_ZERO))
            zeros = add("Expand", np.uint8(_GELU_ZERO), add("Shape", scales))
            product = self.integer_product(add("QuantizeLinear", inner, scales, zeros, axis=0), 1, _GELU_ZERO, weight)
            product = add("Mul", product, add("Unsqueeze", scales, LAST_AXIS))
        else:
            product = add("MatMul", inner, weight)
        product = add("Add", product, bias + self._scaling(layer.widen).centre)
        return add("Add", product, self._stretched(states, layer.widen))

    def _product(self, scaled: ir.Value, reader: nn.Linear, weight: np.ndarray, bias: np.ndarray) -> ir.Value:
        """`x @ weight + bias`, for an `x` that is held as `reader` wants it."""
        if not self.scalings:
            return self.add("Gemm", scaled, weight, bias)
        centre, step = self.scalings[reader]
        rows = self.add("QuantizeLinear", scaled, np.float32(1), np.uint8(ZERO))
        return self.integer_product(rows, 1, ZERO, step[:, None] * weight, bias + centre @ weight)

    def _norm(self, states: ir.Value, norm: nn.LayerNorm, reader: nn.Linear | None) -> ir.Value:
        (weight, bias), (centre, step) = _weights(norm), self._scaling(reader)
        return self.add("LayerNormalization", states, weight / step, (bias - centre) / step, epsilon=norm.eps)

    def _stretched(self, scaled: ir.Value, reader: nn.Linear) -> ir.Value:
        """`x - centre`, for a residual connection. The centre goes into a bias."""
        return self.add("Mul", scaled, self.scalings[reader].step) if self.scalings else scaled

    def _scaling(self, reader: nn.Linear | None) -> Scaling:
        if reader is not None and reader in self.scalings:
            return self.scalings[reader]
        return Scaling(np.zeros(1, np.float32), np.ones(1, np.float32))


def _weights(module: nn.Linear | nn.LayerNorm) -> tuple[np.ndarray, np.ndarray]:
    """A matrix comes as (inputs, outputs)."""
    return module.weight.detach().numpy().T, module.bias.detach().numpy()
