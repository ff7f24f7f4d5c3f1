"""Other ways to run a stock token classifier on a CPU. Each graph is converted once, and kept on disk."""

import os
import warnings
from collections.abc import Callable, Iterator, Sequence
from copy import deepcopy
from dataclasses import dataclass
from functools import partial
from pathlib import Path

os.environ |= {"OPENVINO_TELEMETRY_OPTOUT": "1", "NNCF_CI": "1"}  # Both libraries would report their use.

import numpy as np
import onnxruntime
import openvino
import torch
from tokenizers import Tokenizer
from transformers import PreTrainedModel, PreTrainedTokenizerBase

from hf_ner.kernels.cpu_layers import has_native_bf16

Batch = dict[str, np.ndarray]  # `input_ids` and `attention_mask`
Run = Callable[[list[Batch]], list[np.ndarray]]  # gives each batch's logits

_INPUTS = ("input_ids", "attention_mask")


@dataclass
class Windows:
    """What any runtime needs around it: a fast tokenizer, overlapping windows, and batches sorted by length."""

    tokenizer: Tokenizer

    @classmethod
    def of(cls, tokenizer: PreTrainedTokenizerBase, size: int, overlap: int) -> "Windows":
        backend = Tokenizer.from_str(tokenizer.backend_tokenizer.to_str())
        backend.enable_truncation(size, stride=overlap)
        backend.no_padding()
        return cls(backend)

    def batches(self, texts: Sequence[str], size: int) -> list[Batch]:
        encoded = self.tokenizer.encode_batch(texts) if len(texts) > 1 else [self.tokenizer.encode(texts[0])]
        windows = sorted((window.ids for text in encoded for window in (text, *text.overflowing)), key=len)
        batches = []
        for start in range(0, len(windows), size):
            chosen = windows[start : start + size]
            ids, mask = np.zeros((2, len(chosen), len(chosen[-1])), np.int64)
            for row, window in enumerate(chosen):
                ids[row, : len(window)], mask[row, : len(window)] = window, 1
            batches.append(dict(zip(_INPUTS, (ids, mask), strict=True)))
        return batches

    def tags(self, run: Run, texts: Sequence[str], batch_size: int) -> np.ndarray:
        """Each subword's best tag. Nothing is grouped into entities."""
        batches = self.batches(texts, batch_size)
        pairs = zip(batches, run(batches), strict=True)
        return np.concatenate([logits.argmax(-1)[batch["attention_mask"] > 0] for batch, logits in pairs])


def runtimes(network: PreTrainedModel, calibration: list[Batch], folder: Path) -> Iterator[tuple[str, str, Run]]:
    """Each one's name, its precision, and the runtime itself."""
    if not (folder / "int8.xml").exists():
        _convert(network, calibration, folder)
    core = openvino.Core()
    for graph, name in ("plain.onnx", "OpenVINO"), ("int8.xml", "OpenVINO with NNCF"):
        for hint, suffix in ("LATENCY", ""), ("THROUGHPUT", ", throughput hint"):
            compiled = core.compile_model(folder / graph, "CPU", {"PERFORMANCE_HINT": hint})
            own = compiled.get_property("INFERENCE_PRECISION_HINT").get_type_name().replace("f32", "fp32")
            yield name + suffix, "int8" if "int8" in graph else own, _openvino(compiled)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    session = onnxruntime.InferenceSession(folder / "int8.onnx", options)
    yield "ONNX Runtime", "int8", lambda batches: [session.run(None, batch)[0] for batch in batches]
    if has_native_bf16(network.device):
        yield "torch", "bf16", partial(in_torch, deepcopy(network).bfloat16())
    else:
        exact = onnxruntime.InferenceSession(folder / "plain.onnx", options)
        yield "ONNX Runtime", "fp32", lambda batches: [exact.run(None, batch)[0] for batch in batches]
        yield "torch", "fp32", partial(in_torch, network)


@torch.inference_mode()
def in_torch(network: PreTrainedModel, batches: list[Batch]) -> list[np.ndarray]:
    return [network(*map(torch.from_numpy, batch.values())).logits.float().numpy() for batch in batches]


def _openvino(compiled: openvino.CompiledModel) -> Run:
    request, queue = compiled.create_infer_request(), openvino.AsyncInferQueue(compiled)

    def run(batches: list[Batch]) -> list[np.ndarray]:
        if len(batches) == 1 or len(queue) == 1:
            return [request.infer(batch)[0] for batch in batches]
        logits = {}
        queue.set_callback(lambda done, index: logits.update({index: done.get_output_tensor().data.copy()}))
        for index in reversed(range(len(batches))):  # the longest first, so that the streams end together
            queue.start_async(batches[index], index)
        queue.wait_all()
        return [logits[index] for index in range(len(batches))]

    return run


class _Logits(torch.nn.Module):
    """The network with its mask built the plain way, which graph optimizers look for."""

    def __init__(self, network: PreTrainedModel) -> None:
        super().__init__()
        self.network = deepcopy(network)
        self.network.set_attn_implementation("eager")

    def forward(self, input_ids: torch.Tensor, attention_mask: torch.Tensor) -> torch.Tensor:
        mask = (1.0 - attention_mask.unsqueeze(1).unsqueeze(2).float()) * -10_000.0
        return self.network(input_ids, mask, token_type_ids=torch.zeros_like(input_ids)).logits


def _convert(network: PreTrainedModel, calibration: list[Batch], folder: Path) -> None:
    import nncf
    from onnxruntime.quantization import quantize_dynamic

    folder.mkdir(parents=True, exist_ok=True)
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            _Logits(network).eval(),
            tuple(map(torch.from_numpy, calibration[0].values())),
            folder / "plain.onnx",
            input_names=list(_INPUTS),
            output_names=["logits"],
            dynamic_axes={name: {0: "rows", 1: "length"} for name in (*_INPUTS, "logits")},
            opset_version=17,
            dynamo=False,
        )
    overflows = not any(has for name, has in torch.cpu.get_capabilities().items() if "vnni" in name)
    quantize_dynamic(folder / "plain.onnx", folder / "int8.onnx", per_channel=True, reduce_range=overflows)
    graph, samples = openvino.convert_model(folder / "plain.onnx"), nncf.Dataset(calibration)
    quantized = nncf.quantize(graph, samples, model_type=nncf.ModelType.TRANSFORMER, subset_size=len(calibration))
    openvino.save_model(quantized, folder / "int8.xml", compress_to_fp16=False)
