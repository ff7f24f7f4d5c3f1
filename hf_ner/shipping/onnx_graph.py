"""Tracing a model's `word_features` into an ONNX graph, and checking the graph against the model."""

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
from torch import Tensor, nn

from hf_ner.modeling.errors import NerError
from hf_ner.modeling.text import EncodedText, Window
from hf_ner.shipping.onnx_model import GRAPH_DATA_NAME, GRAPH_NAME
from hf_ner.shipping.onnx_session import Session

# The first with attention as one operator.
OPSET = 23
# A protobuf message ends at 2 GiB.
_MAX_INLINE_BYTES = 2_000_000_000
# As a share of the largest feature. Rounding stays far under this, and a shape that was frozen goes far over.
_TOLERANCE = 1e-3
_AXES = {"input_ids": ("rows", "length"), "attention_mask": ("rows", "length"), "word_pieces": ("words",)}


class _WordFeatures(nn.Module):
    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, input_ids: Tensor, attention_mask: Tensor, word_pieces: Tensor) -> Tensor:
        return self.model.word_features(input_ids, attention_mask, word_pieces)


def trace(model: Any) -> ir.Model:
    """The graph of `model.word_features` for any number of rows, subwords and words."""
    if model.config.is_bilstm:
        raise NerError("A BiLSTM cannot be exported to ONNX. Run it as it is, with hf_ner.load or hf-ner predict.")
    try:
        with _silence(), torch.no_grad():
            program = torch.onnx.export(
                _WordFeatures(model).eval(),
                kwargs=_random_batch(model, [3, 2]),
                dynamic_shapes={name: dict(enumerate(axes)) for name, axes in _AXES.items()},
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
def check_graph(model: Any, folder: Path) -> None:
    """Compares the saved graph with `model` at shapes that it was not traced at, up to a full window."""
    session, capacity = Session(folder / GRAPH_NAME), model.text_encoding()[1].capacity
    for lengths in ([1], [min(17, capacity), 1, 4], [capacity]):
        inputs = _random_batch(model, lengths)
        expected = model.word_features(**inputs)
        problem = f"The export is not like the original on windows of {lengths} subwords, so nothing was written"
        try:
            found = session(**inputs)
        except Exception as error:  # ONNX Runtime's errors have no base class of their own.
            raise NerError(f"{problem}: {error}") from error
        limit = _TOLERANCE * float(expected.abs().max())
        if found.shape != expected.shape or not torch.allclose(found, expected, rtol=0, atol=limit):
            raise NerError(f"{problem}. Run this model unexported.")


def _random_batch(model: Any, lengths: Sequence[int]) -> dict[str, Tensor]:
    """Windows of so many subwords, in words of one and of two."""
    generator = np.random.default_rng(0)
    ordinary = np.setdiff1d(np.arange(model.tokenizer.vocab_size), model.tokenizer.all_special_ids)
    texts = [
        EncodedText(generator.choice(ordinary, length), np.r_[np.flatnonzero(np.arange(length) % 3 < 2), length])
        for length in lengths
    ]
    return model.text_encoding()[1].stack([Window(text, 0, text.num_words) for text in texts])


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
