"""A model's `encode` as an ONNX graph: tracing it, filling in its layers, and checking it against the model."""

import logging
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, redirect_stderr
from functools import partial
from io import StringIO
from operator import attrgetter
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir as ir
import torch
from torch import Tensor, nn
from transformers import PreTrainedModel

from hf_ner.modeling.decoding import Network
from hf_ner.modeling.errors import NerError
from hf_ner.modeling.model import pool_words
from hf_ner.modeling.spans import Document, TagOptions, outer_first
from hf_ner.modeling.subwords import CHARACTER_IDS, EncodedText, Window
from hf_ner.modeling.windows import batches_by_length
from hf_ner.shipping.onnx_int8 import quantize
from hf_ner.shipping.onnx_layers import Layer, fit_scalings, plain_layers, without_layers, write_layers
from hf_ner.taggers.onnx import GRAPH_DATA_NAME, Exportable
from hf_ner.taggers.runner import GRAPH_NAME, STEP_NAME, Graph, Steps
from hf_ner.taggers.stock import StockModel

_INPUT_NAMES = ("input_ids", "attention_mask", "word_positions", "case_ids", "boundary_ids")
# The first with attention as one operator.
OPSET = 23
# A protobuf message ends at 2 GiB.
_MAX_INLINE_BYTES = 2_000_000_000
# As a share of the largest feature. Rounding stays far under this, and a shape that was frozen goes far over.
_TOLERANCE = 1e-3
# int8 takes its scales from so many windows of real text.
_SAMPLE_WINDOWS, _SAMPLE_SUBWORDS = 64, 1024


class _WordFeatures(nn.Module):
    def __init__(self, model: Exportable, skips_mix: bool = False) -> None:
        super().__init__()
        self.model, self.skips_mix = model, skips_mix

    def forward(
        self,
        input_ids: Tensor,
        attention_mask: Tensor,
        word_positions: Tensor,
        case_ids: Tensor | None = None,
        boundary_ids: Tensor | None = None,
    ) -> Tensor:
        def pooled(output_hidden_states: bool, **inputs: Any) -> Tensor:
            states = _encoder(self.model)(**inputs).last_hidden_state
            return pool_words(states, word_positions, self.model.config.pooling or "first")

        hints: dict[str, Any] = {"case_ids": case_ids, "boundary_ids": boundary_ids}
        hints |= {"encoder": pooled} if self.skips_mix else {}
        return self.model.encode(input_ids, attention_mask, word_positions, **hints)[0]


class _Step(nn.Module):
    def __init__(self, head: nn.Module, name: str) -> None:
        super().__init__()
        self.head, self.name = head, name

    def forward(self, *inputs: Tensor) -> Tensor | tuple[Tensor, ...]:
        return attrgetter(self.name)(self.head)(*inputs)


def trace(model: Exportable) -> ir.Model:
    """The graph of `model.encode` for any number of rows, subwords and words. It awaits `complete`."""
    if model.config.is_bilstm:
        raise NerError("A BiLSTM cannot be exported to ONNX. Run it as it is, with hf_ner.load or hf-ner predict.")
    inputs = _random_batch(model, [3, 2])
    axes = {name: {0: "rows", 1: "length"} for name in inputs} | {"word_positions": {0: "words"}}
    features = _WordFeatures(model, skips_mix=bool(_layers(model)) and model.config.mixed_layers > 1)
    with without_layers(_encoder(model)) if _layers(model) else nullcontext():
        what = f"{model.config.encoder_config.model_type} encoder"
        graph = _trace(features, what, kwargs=inputs, dynamic_shapes=axes, output_names=["features"])
    _spread_rotations(graph.graph)
    return graph


def save_steps(model: Exportable, folder: Path) -> None:
    """Writes a graph for each of the head's methods that its decoder calls."""
    with torch.no_grad():
        steps = model.classifier.steps()
    for name, inputs in steps.items():
        axes = ({0: torch.export.Dim.AUTO},) * len(inputs)
        graph = _trace(_Step(model.classifier, name), "head", args=inputs, dynamic_shapes={"inputs": axes})
        ir.save(graph, folder / STEP_NAME.format(name))


def _trace(module: nn.Module, what: str, **arguments: Any) -> ir.Model:
    try:
        with _silence(), torch.no_grad():
            program = torch.onnx.export(module.eval(), opset_version=OPSET, verbose=False, **arguments)
    except torch.onnx.OnnxExporterError as error:
        reason = str(error.__cause__ or error).strip().partition("\n")[0]
        raise NerError(f"torch cannot export this {what}, so run it unexported: {reason}") from error
    assert program is not None
    _forget_origins(program.model)
    return program.model


def complete(traced: ir.Model, model: Exportable, int8: bool = False, texts: Sequence[str] = ()) -> ir.Model:
    """A copy of the graph that `trace` gave, ready to run. `texts` show int8 what to expect."""
    graph = traced.clone()
    if layers := _layers(model):
        scalings = fit_scalings(layers, lambda: _run_sample(model, texts)) if int8 else {}
        write_layers(graph, layers, model.config, model.classifier.layer_mix, scalings)
    if int8:
        quantize(graph)
    return graph


def _encoder(model: Exportable) -> PreTrainedModel:
    return model.network.base_model if isinstance(model, StockModel) else model.encoder


def _layers(model: Exportable) -> list[Layer]:
    """Those that are written directly, and not traced."""
    return plain_layers(_encoder(model))


@torch.no_grad()
def _run_sample(model: Exportable, texts: Sequence[str]) -> None:
    """Runs the model on some of `texts`, and on random subwords, which stand for all the text that is unlike them."""
    encoder, features = model.text_encoder(), _WordFeatures(model)
    for count, length in (16, 3), (12, 20), (2, 100):
        features(**_random_batch(model, [min(length, encoder.capacity)] * count))
    documents = map(Document, texts[:: len(texts) // _SAMPLE_WINDOWS + 1])
    windows = [window for each in documents for window in encoder.cut(encoder.encode(each, encoder.split(each)))[:1]]
    windows = windows[:: sum(map(encoder.length, windows)) // _SAMPLE_SUBWORDS + 1]
    for batch in batches_by_length(list(map(encoder.length, windows)), _SAMPLE_SUBWORDS // 4):
        features(**_inputs(model, [windows[index] for index in batch]))


def save_graph(graph: ir.Model, folder: Path) -> None:
    size = sum(value.const_value.nbytes for value in graph.graph.initializers.values() if value.const_value is not None)
    (folder / GRAPH_DATA_NAME).unlink(missing_ok=True)
    ir.save(graph, folder / GRAPH_NAME, external_data=GRAPH_DATA_NAME if size > _MAX_INLINE_BYTES else None)


@torch.no_grad()
def check_graphs(model: Exportable, folder: Path) -> None:
    """Compares the saved graphs with `model` at shapes that they were not traced at, up to a full window."""
    graph, capacity = Graph(folder / GRAPH_NAME), model.text_encoder().capacity
    head, steps = model.classifier, Steps(folder, model.classifier.steps())

    def decoded(network: Network, features: np.ndarray, lengths: list[int]) -> list[np.ndarray]:
        found = head.decoder().decode(network, features, lengths, TagOptions())
        spans = [span for spans in found for span in sorted(spans, key=outer_first)]
        return [np.array([span[:2] for span in spans]), np.array([span.score for span in spans])]

    for lengths in ([1], [min(17, capacity), 1, 4], [capacity]):
        inputs = _random_batch(model, lengths)
        features, arrays = _WordFeatures(model)(**inputs).numpy(), {name: inputs[name].numpy() for name in inputs}
        _compare(partial(graph, arrays), [features], f"on windows of {lengths} subwords")
        words = np.bincount(arrays["word_positions"][:, 0]).tolist()
        _compare(partial(decoded, steps, features, words), decoded(head.network(), features, words), "in its head")


def _compare(run: Callable[[], Sequence[np.ndarray]], expected: Sequence[np.ndarray], where: str) -> None:
    problem = f"The export is not like the original {where}, so nothing was written"
    try:
        found = run()
    except Exception as error:  # ONNX Runtime's errors have no base class of their own.
        raise NerError(f"{problem}: {error}") from error
    for ours, theirs in zip(found, expected, strict=True):
        limit = _TOLERANCE * np.abs(theirs).max(initial=0) if theirs.dtype.kind == "f" else 0
        if ours.shape != theirs.shape or not np.allclose(ours, theirs, rtol=0, atol=limit):
            raise NerError(f"{problem}. Run this model unexported.")


def _random_batch(model: Exportable, lengths: Sequence[int]) -> dict[str, Tensor]:
    """The inputs for windows of so many subwords, in words of one and of two."""
    generator, windows = np.random.default_rng(0), []
    ordinary = np.setdiff1d(np.arange(model.tokenizer.vocab_size), model.tokenizer.all_special_ids)
    for length in lengths:
        subwords = np.stack([generator.choice(values, length) for values in (ordinary, range(4), range(3))], axis=1)
        starts = np.flatnonzero(np.arange(length) % 3 < 2)
        text = EncodedText(subwords, starts, np.r_[starts[1:], length], generator.choice(CHARACTER_IDS, len(starts)))
        windows.append(Window(text, 0, len(starts)))
    return _inputs(model, windows)


def _inputs(model: Exportable, windows: Sequence[Window]) -> dict[str, Tensor]:
    """Those that `model` reads."""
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
