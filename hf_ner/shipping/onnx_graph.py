"""A model's `encode` as an ONNX graph: tracing it, checking it against the model, and quantizing it."""

import logging
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stderr
from io import StringIO
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir as ir
import torch
from numpy.typing import ArrayLike
from onnx_ir.passes.common import NameFixPass, RemoveUnusedNodesPass
from torch import Tensor, nn

from hf_ner.modeling.errors import NerError
from hf_ner.modeling.subwords import EncodedText, Window
from hf_ner.taggers.onnx import GRAPH_DATA_NAME, GRAPH_NAME, Exportable, Session

_INPUT_NAMES = ("input_ids", "attention_mask", "word_positions", "case_ids", "boundary_ids")
# The first with attention as one operator.
OPSET = 23
# A protobuf message ends at 2 GiB.
_MAX_INLINE_BYTES = 2_000_000_000
# As a share of the largest feature. Rounding stays far under this, and a shape that was frozen goes far over.
_TOLERANCE = 1e-3
# Without VNNI, x86 adds pairs of products in 16 bits, which 2 × 255 × 64 just fits.
_WEIGHT_RANGE = 64
_RANGE = 127
_ZERO = 128
# Narrower layers, such as a classifier, take no time and are worth their precision.
_MIN_OUTPUTS = 32
_SMALLEST_SCALE = np.float32(1e-12)
_RUNTIME_DOMAIN = "com.microsoft"


class _WordFeatures(nn.Module):
    def __init__(self, model: Exportable) -> None:
        super().__init__()
        self.model = model

    def forward(
        self,
        input_ids: Tensor,
        attention_mask: Tensor,
        word_positions: Tensor,
        case_ids: Tensor | None = None,
        boundary_ids: Tensor | None = None,
    ) -> Tensor:
        hints = {"case_ids": case_ids, "boundary_ids": boundary_ids}
        return self.model.encode(input_ids, attention_mask, word_positions, **hints)[0]


def trace(model: Exportable) -> ir.Model:
    """The graph of `model.encode` for any number of rows, subwords and words."""
    if model.config.is_bilstm:
        raise NerError("A BiLSTM cannot be exported to ONNX. Run it as it is, with hf_ner.load or hf-ner predict.")
    inputs = _random_batch(model, [3, 2])
    axes = {name: {0: "rows", 1: "length"} for name in inputs} | {"word_positions": {0: "words"}}
    try:
        with _silence(), torch.no_grad():
            program = torch.onnx.export(
                _WordFeatures(model).eval(),
                kwargs=inputs,
                dynamic_shapes=axes,
                output_names=["features"],
                opset_version=OPSET,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        reason = str(error.__cause__ or error).strip().partition("\n")[0]
        encoder = model.config.encoder_config.model_type
        raise NerError(f"torch cannot export this {encoder} encoder, so run it unexported: {reason}") from error
    assert program is not None
    _spread_rotations(program.model.graph)
    _forget_origins(program.model)
    return program.model


def save_graph(graph: ir.Model, folder: Path) -> None:
    size = sum(value.const_value.nbytes for value in graph.graph.initializers.values() if value.const_value is not None)
    (folder / GRAPH_DATA_NAME).unlink(missing_ok=True)
    ir.save(graph, folder / GRAPH_NAME, external_data=GRAPH_DATA_NAME if size > _MAX_INLINE_BYTES else None)


@torch.no_grad()
def check_graph(model: Exportable, folder: Path) -> None:
    """Compares the saved graph with `model` at shapes that it was not traced at, up to a full window."""
    session, capacity = Session(folder / GRAPH_NAME), model.text_encoder().capacity
    for lengths in ([1], [min(17, capacity), 1, 4], [capacity]):
        inputs = _random_batch(model, lengths)
        expected = _WordFeatures(model)(**inputs)
        problem = f"The export is not like the original on windows of {lengths} subwords, so nothing was written"
        try:
            found = session(inputs)
        except Exception as error:  # ONNX Runtime's errors have no base class of their own.
            raise NerError(f"{problem}: {error}") from error
        limit = _TOLERANCE * float(expected.abs().max())
        if found.shape != expected.shape or not torch.allclose(found, expected, rtol=0, atol=limit):
            raise NerError(f"{problem}. Run this model unexported.")


def _random_batch(model: Exportable, lengths: Sequence[int]) -> dict[str, Tensor]:
    """The inputs that `model` reads, for windows of so many subwords, in words of one and of two."""
    generator, windows = np.random.default_rng(0), []
    ordinary = np.setdiff1d(np.arange(model.tokenizer.vocab_size), model.tokenizer.all_special_ids)
    for length in lengths:
        subwords = np.stack([generator.choice(values, length) for values in (ordinary, range(4), range(3))], axis=1)
        starts = np.flatnonzero(np.arange(length) % 3 < 2)
        windows.append(Window(EncodedText(subwords, starts, np.r_[starts[1:], length]), 0, len(starts)))
    is_read = {"case_ids": model.config.case_embedding, "boundary_ids": model.config.boundary_embedding}
    arrays = model.text_encoder().stack(windows)
    names = [name for name in _INPUT_NAMES if is_read.get(name, True)]
    return {name: torch.tensor(arrays[name]) for name in names}


def _spread_rotations(graph: ir.Graph) -> None:
    """The exporter fuses rotary positions with one row of angles, but the operator wants them for every row."""
    for node in [node for node in graph if node.op_type == "RotaryEmbedding" and len(node.inputs) == 3]:
        rows = ir.node("Shape", node.inputs[:1], {"end": 1})
        ones = ir.node("Constant", [], {"value_ints": [1, 1]})
        shape = ir.node("Concat", [*rows.outputs, *ones.outputs], {"axis": 0})
        cosines, sines = (ir.node("Expand", [angles, *shape.outputs]) for angles in node.inputs[1:])
        graph.insert_before(node, [rows, ones, shape, cosines, sines])
        node.replace_input_with(1, cosines.outputs[0])
        node.replace_input_with(2, sines.outputs[0])


def _forget_origins(graph: ir.Model) -> None:
    """The exporter notes on every node the stack trace that made it, with this machine's paths."""
    nodes = list(graph.graph.all_nodes())
    values = [*graph.graph.inputs, *graph.graph.initializers.values(), *(out for node in nodes for out in node.outputs)]
    parts: list[Any] = [graph, graph.graph, *graph.graph.subgraphs(), *nodes, *values]
    for part in parts:
        part.metadata_props.clear()
        part.doc_string = None


@contextmanager
def _silence() -> Iterator[None]:
    """The exporter logs, warns and prints about its own insides. What matters is raised, or found by the check."""
    disabled = logging.root.manager.disable
    logging.disable(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"), redirect_stderr(StringIO()):
            yield
    finally:
        logging.disable(disabled)


def quantize(model: ir.Model) -> None:
    """Rewrites the linear layers and the table of subword embeddings in 8-bit integers, in place.

    Weights get a scale per output, and activations a scale per subword. ONNX Runtime's own quantizer gives a whole
    batch one scale: a few subwords with huge activations then blur the others, and a result depends on its batch.
    """
    rewriter, lookups = _Int8Rewriter(model.graph), []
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


class _Int8Rewriter:
    def __init__(self, graph: ir.Graph) -> None:
        self.graph = graph
        self._new_nodes: list[ir.Node] = []
        # Queries, keys and values are computed from the same input, which is quantized once.
        self._quantized: dict[ir.Value | None, tuple[ir.Value, ir.Value]] = {}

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

    def _quantize_rows(self, rows: ir.Value | None) -> tuple[ir.Value, ir.Value]:
        """`rows` (..., size) over their largest magnitudes as bytes, and those magnitudes (..., 1)."""
        highest, lowest = (self._add(name, rows, np.array([-1], np.int64)) for name in ("ReduceMax", "ReduceMin"))
        scales = self._add("Max", highest, self._add("Neg", lowest), _SMALLEST_SCALE)
        scaled = self._add("Mul", rows, self._add("Reciprocal", scales))
        return self._add("QuantizeLinear", scaled, np.float32(1 / _RANGE), np.uint8(_ZERO)), scales

    def _add(
        self, operator: str, *inputs: ir.Value | ArrayLike | None, domain: str = "", **attributes: Any
    ) -> ir.Value:
        values = [each if isinstance(each, ir.Value) else self._constant(each) for each in inputs]
        self._new_nodes.append(ir.node(operator, values, attributes, domain=domain))
        return self._new_nodes[-1].outputs[0]

    def _constant(self, array: ArrayLike | None) -> ir.Value:
        values = np.asarray(array, order="C")
        tensor = ir.tensor(values, name=f"int8_{len(self.graph.initializers)}")
        value = ir.val(tensor.name, tensor.dtype, values.shape, const_value=tensor)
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
