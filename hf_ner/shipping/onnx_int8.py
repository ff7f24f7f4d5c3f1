"""Rewriting a graph so that its large matrix products run in 8-bit integers.

Weights get a scale per output, and activations a scale per subword. ONNX Runtime's own quantizer gives a whole batch
one scale: a few subwords with huge activations then blur all the others, and a text's result depends on its batch.
"""

from typing import Any

import numpy as np
import onnx_ir as ir
from onnx_ir.passes.common import NameFixPass, RemoveUnusedNodesPass

# Without VNNI, x86 adds pairs of products in 16 bits, which 2 × 255 × 64 just fits.
_WEIGHT_RANGE = 64
_RANGE = 127
_ZERO = 128
# Narrower layers, such as a classifier, take no time and are worth their precision.
_MIN_OUTPUTS = 32
_SMALLEST_SCALE = np.float32(1e-12)
_RUNTIME_DOMAIN = "com.microsoft"


def quantize(model: ir.Model) -> None:
    """Changes `model` in place: its linear layers and its table of subword embeddings."""
    rewriter, lookups = _Rewriter(model.graph), []
    for node in list(model.graph):
        if node.op_type == "MatMul" and (weight := _matrix(node.inputs[1])) is not None:
            if weight.shape[1] >= _MIN_OUTPUTS:
                rewriter.replace_product(node, weight)
        elif node.op_type == "Gather" and (table := _matrix(node.inputs[0])) is not None:
            lookups.append((node, table))
    # The subwords' table is the largest by far. Those of positions and the like are not worth the error.
    if lookups:
        rewriter.replace_lookup(*max(lookups, key=lambda lookup: lookup[1].size))
    model.opset_imports[_RUNTIME_DOMAIN] = 1
    RemoveUnusedNodesPass()(model)
    NameFixPass()(model)


class _Rewriter:
    def __init__(self, graph: ir.Graph) -> None:
        self.graph = graph
        self._new_nodes: list[ir.Node] = []
        # Queries, keys and values are computed from the same input, which is quantized once.
        self._quantized: dict[Any, tuple[ir.Value, ir.Value]] = {}

    def replace_product(self, node: ir.Node, weight: np.ndarray) -> None:
        source = node.inputs[0]
        if source not in self._quantized:
            self._quantized[source] = self._quantize_rows(source)
        rows, row_scales = self._quantized[source]
        integers, scales = _rounded(weight, axis=0, limit=_WEIGHT_RANGE)
        operands = rows, integers, np.float32(1 / _RANGE), scales[0], np.uint8(_ZERO)
        product = self._add("MatMulIntegerToFloat", *operands, domain=_RUNTIME_DOMAIN)
        self._replace(node, self._add("Mul", product, row_scales))

    def replace_lookup(self, node: ir.Node, table: np.ndarray) -> None:
        integers, scales = (self._add("Gather", part, node.inputs[1]) for part in _rounded(table, axis=1, limit=_RANGE))
        self._replace(node, self._add("Mul", self._add("Cast", integers, to=ir.DataType.FLOAT), scales))

    def _quantize_rows(self, rows: Any) -> tuple[ir.Value, ir.Value]:
        """`rows` (..., size) over their largest magnitudes as bytes, and those magnitudes (..., 1)."""
        highest, lowest = (self._add(name, rows, np.array([-1], np.int64)) for name in ("ReduceMax", "ReduceMin"))
        scales = self._add("Max", highest, self._add("Neg", lowest), _SMALLEST_SCALE)
        scaled = self._add("Mul", rows, self._add("Reciprocal", scales))
        return self._add("QuantizeLinear", scaled, np.float32(1 / _RANGE), np.uint8(_ZERO)), scales

    def _add(self, operator: str, *inputs: Any, domain: str = "", **attributes: Any) -> ir.Value:
        values = [each if isinstance(each, ir.Value) else self._constant(each) for each in inputs]
        self._new_nodes.append(ir.node(operator, values, attributes, domain=domain))
        return self._new_nodes[-1].outputs[0]

    def _constant(self, array: Any) -> ir.Value:
        tensor = ir.tensor(np.asarray(array, order="C"), name=f"int8_{len(self.graph.initializers)}")
        value = ir.val(tensor.name, tensor.dtype, np.shape(array), const_value=tensor)
        self.graph.register_initializer(value)
        return value

    def _replace(self, node: ir.Node, result: ir.Value) -> None:
        ir.convenience.replace_nodes_and_values(self.graph, node, [node], self._new_nodes, node.outputs, [result])
        self._new_nodes = []


def _matrix(value: ir.Value | None) -> np.ndarray | None:
    """The fp32 matrix that `value` holds, if it is a weight. The exporter leaves large ones to be transposed."""
    if value is None:
        return None
    if (source := value.producer()) is not None and source.op_type == "Transpose":
        matrix = _matrix(source.inputs[0])
        return None if matrix is None else matrix.transpose(source.attributes.get_ints("perm"))
    tensor = value.const_value
    return (
        tensor.numpy() if tensor is not None and tensor.dtype == ir.DataType.FLOAT and len(tensor.shape) == 2 else None
    )


def _rounded(matrix: np.ndarray, axis: int, limit: int) -> tuple[np.ndarray, np.ndarray]:
    """Integers within ±`limit`, and the scales, shared along `axis`, that turn them back into `matrix`."""
    scales = np.maximum(np.abs(matrix).max(axis, keepdims=True) / np.float32(limit), _SMALLEST_SCALE)
    return np.rint(matrix / scales).astype(np.int8), scales
