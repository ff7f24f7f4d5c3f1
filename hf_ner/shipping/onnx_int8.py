"""Rewriting the nodes of an ONNX graph, and its matrix products in 8-bit integers."""

from typing import Any

import numpy as np
import onnx_ir as ir
from numpy.typing import ArrayLike
from onnx_ir.passes.common import NameFixPass, RemoveUnusedNodesPass

RANGE = 127
ZERO = 128
SMALLEST_SCALE = np.float32(1e-12)
LAST_AXIS = np.array([-1])

# Without VNNI, x86 adds pairs of products in 16 bits, which 2 × 255 × 64 just fits.
_WEIGHT_RANGE = 64
# Narrower layers, such as a classifier, take no time and are worth their precision.
_MIN_OUTPUTS = 32
_RUNTIME_DOMAIN = "com.microsoft"


class Rewriter:
    """Collects new nodes, which then take the place of an old one."""

    def __init__(self, model: ir.Model) -> None:
        self.model, self.graph = model, model.graph
        self._new_nodes: list[ir.Node] = []

    def add(self, operator: str, *inputs: ir.Value | ArrayLike | None, domain: str = "", **attributes: Any) -> ir.Value:
        values = [each if isinstance(each, ir.Value | None) else self._constant(each) for each in inputs]
        self._new_nodes.append(ir.node(operator, values, attributes, domain=domain))
        return self._new_nodes[-1].outputs[0]

    def integer_product(
        self, rows: ir.Value, scale: float, zero: int, weight: np.ndarray, bias: np.ndarray | None = None
    ) -> ir.Value:
        """`(rows - zero) * scale @ weight + bias` for `rows` of bytes. Each output gets a scale of its own."""
        integers, scales = _rounded(weight, axis=0, limit=_WEIGHT_RANGE)
        self.model.opset_imports[_RUNTIME_DOMAIN] = 1
        operands = rows, integers, np.float32(scale), scales[0], np.uint8(zero), None, bias
        return self.add("MatMulIntegerToFloat", *operands, domain=_RUNTIME_DOMAIN)

    def replace(self, node: ir.Node, result: ir.Value) -> None:
        ir.convenience.replace_nodes_and_values(self.graph, node, [node], self._new_nodes, node.outputs, [result])
        self._new_nodes = []

    def finish(self) -> None:
        RemoveUnusedNodesPass()(self.model)
        NameFixPass()(self.model)

    def _constant(self, array: ArrayLike) -> ir.Value:
        values, number = np.asarray(array, order="C"), len(self.graph.initializers)
        while (name := f"constant_{number}") in self.graph.initializers:
            number += 1
        value = ir.Value(name=name, const_value=ir.tensor(values, name=name))
        self.graph.register_initializer(value)
        return value


def quantize(model: ir.Model) -> None:
    """Rewrites the linear layers that are in fp32, and the table of subword embeddings, in 8-bit integers.

    Activations get a scale per subword. ONNX Runtime's own quantizer gives a whole batch one scale: a few subwords
    with huge activations then blur the others, and a result depends on its batch.
    """
    rewriter, lookups = Rewriter(model), []
    # Queries, keys and values are computed from the same input, which is quantized once.
    quantized: dict[ir.Value | None, tuple[ir.Value, ir.Value]] = {}
    for node in list(model.graph):
        if node.op_type == "MatMul" and (weight := _matrix(node.inputs[1])) is not None:
            if weight.shape[1] >= _MIN_OUTPUTS:
                source = node.inputs[0]
                rows, scales = quantized[source] = quantized.get(source) or _quantize_rows(rewriter, source)
                product = rewriter.integer_product(rows, 1 / RANGE, ZERO, weight)
                rewriter.replace(node, rewriter.add("Mul", product, scales))
        elif node.op_type == "Gather" and (table := _matrix(node.inputs[0])) is not None:
            lookups.append((node, table))
    # The subwords' table is the largest by far. Those of positions and the like are not worth the error.
    if lookups:
        node, table = max(lookups, key=lambda lookup: lookup[1].size)
        rows, scales = (rewriter.add("Gather", part, node.inputs[1]) for part in _rounded(table, axis=1, limit=RANGE))
        rewriter.replace(node, rewriter.add("Mul", rewriter.add("Cast", rows, to=ir.DataType.FLOAT), scales))
    rewriter.finish()


def _quantize_rows(rewriter: Rewriter, rows: ir.Value | None) -> tuple[ir.Value, ir.Value]:
    """`rows` (..., size) over their largest magnitudes as bytes, and those magnitudes (..., 1)."""
    add = rewriter.add
    highest, lowest = (add(name, rows, LAST_AXIS) for name in ("ReduceMax", "ReduceMin"))
    scales = add("Max", highest, add("Neg", lowest), SMALLEST_SCALE)
    scaled = add("Mul", rows, add("Reciprocal", scales))
    return add("QuantizeLinear", scaled, np.float32(1 / RANGE), np.uint8(ZERO)), scales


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
    scales = np.maximum(np.abs(matrix).max(axis, keepdims=True) / np.float32(limit), SMALLEST_SCALE)
    return np.rint(matrix / scales).astype(np.int8), scales
