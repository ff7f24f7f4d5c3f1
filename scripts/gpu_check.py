"""Checks on one GPU what the test suite cannot: the Triton kernels, every model in each precision, and the launchers.

It runs from a checkout, offline. It reports every failure, and then exits with status 1. `--device cpu` runs tiny
shapes in Triton's interpreter, which shows that the script works and no more.
"""

import argparse
import copy
import json
import os
import re
import subprocess
import sys
import tempfile
import traceback
import warnings
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
parser.add_argument("--only", nargs="+", default=[""], metavar="TEXT", help="Run the checks with this in their name.")
OPTIONS = parser.parse_args()
DEVICE, ON_GPU = OPTIONS.device, OPTIONS.device == "cuda"
ROOT = Path(__file__).resolve().parents[1]

os.environ["TRITON_INTERPRET"] = "0" if ON_GPU else "1"  # Triton reads this once, as it is imported.
sys.path[:0] = str(ROOT), str(ROOT / "scripts")

# ruff: noqa: E402
import torch
import transformers
import triton
from gpu_check_chain import Check, chain_checks
from torch import Tensor
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode

import hf_ner
from hf_ner.kernels.encoders import fast_forward
from hf_ner.modeling.chain import CRF
from hf_ner.modeling.head_crf import ChainOptions
from hf_ner.modeling.model import NerModel
from hf_ner.modeling.nesting import Observed
from hf_ner.models.classes import MODELS

# What a model's loss, gradient and scores may differ by. cuDNN may use TF32 for fp32.
TOLERANCES = {torch.float32: 5e-3, torch.bfloat16: 5e-2, torch.float16: 1e-2}
LABELS = ["LOC", "ORG"]
TEXTS = ["in new york", "acme"]
SPANS = [[(1, 3, 0)], [(0, 1, 1)]]  # for each text: first word, end word, label
NESTED_SPANS = [[(1, 3, 0), (2, 3, 1)], [(0, 1, 1)]]

# By name: the file in configs/accelerate, and more flags for `hf-ner train`.
LAUNCHES = {
    "one GPU, bf16": ["one_gpu" if ON_GPU else "cpu"],
    "DDP, bf16, span": ["ddp", "--model", "span"],
    "DDP, fp16": ["ddp_fp16"],
    "FSDP, checkpointed activations": ["fsdp", "--gradient_checkpointing"],
}
WITHOUT_COMPILER = """
import torch, hf_ner
crf, emissions = hf_ner.CRF(3).cuda(), torch.randn(2, 5, 3, device="cuda")
crf(emissions, crf.decode(emissions)).backward()
assert type(crf.chain()).__name__ == "HostChain" and crf.transitions.grad.any()
"""
WITHOUT_HF_NER = """
import sys, torch, transformers
sys.modules["hf_ner"] = None
ner = transformers.pipeline("ner", model=sys.argv[1], trust_remote_code=True, device=sys.argv[2])
assert [entity["word"] for entity in ner("in new york")] == ["new york"]
inputs = ner.tokenizer("in new york", return_tensors="pt").to(ner.device)
ner.model(**inputs, labels=torch.zeros_like(inputs.input_ids)).loss.backward()
assert ner.model.classifier.crf.transitions.grad.any()
"""


class DeviceOperations(TorchDispatchMode):
    """Counts the operations that touch the device."""

    count = 0

    def __torch_dispatch__(self, operation: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = operation(*args, **kwargs or {})
        self.count += any(isinstance(value, Tensor) and value.is_cuda for value in (result, *args))
        return result


def save_encoder(folder: Path | str, words: list[str], width: int = 32) -> None:
    """A tiny random BERT, without dropout, whose draws differ between devices."""
    tokens = dict.fromkeys(["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *words])
    sizes = {"hidden_size": width, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 64}
    config = transformers.BertConfig(
        vocab_size=len(tokens), hidden_dropout_prob=0.0, attention_probs_dropout_prob=0.0, **sizes
    )
    transformers.BertTokenizer(vocab={token: index for index, token in enumerate(tokens)}).save_pretrained(folder)
    transformers.BertModel(config).save_pretrained(folder)


def new_model(head: str, width: int = 32) -> NerModel:
    torch.manual_seed(0)
    with tempfile.TemporaryDirectory() as folder:
        save_encoder(folder, " ".join(TEXTS).split(), width)
        model = MODELS[head].from_encoder_pretrained(folder, labels=LABELS, dropout=0.0, word_dropout=0.0)
    flat = Observed([1] * len(LABELS), words=4, longest_entity=2)
    for name in model.config.options():
        if name.endswith("smoothing"):
            setattr(model.config, name, 0)  # Smoothed labels would keep the loss from reaching 0.
    model.observe(replace(flat, depth=2, overlap="nested") if model.config.nested else flat)
    return placed(model, "cpu", "torch")


def placed(model: NerModel, device: str, backend: str) -> NerModel:
    model = copy.deepcopy(model).to(device)
    model.config.crf_backend = backend
    for module in model.modules():
        if isinstance(module, CRF):
            module.backend = backend
    return model


def training_step(model: NerModel, dtype: torch.dtype, optimizer: torch.optim.Optimizer) -> tuple[float, Tensor]:
    """One step in mixed precision, as the trainer takes it. Returns the loss, and all gradients in one vector."""
    examples = []
    for text, spans in zip(TEXTS, NESTED_SPANS if model.config.nested else SPANS, strict=True):
        encoding = model.tokenizer(text)
        examples.append({**encoding, "word_ids": encoding.word_ids(), "labels": spans})
    batch = hf_ner.DataCollatorForNer(model.tokenizer)(examples)
    device = model.device.type
    scaler = torch.amp.GradScaler(device, init_scale=256, enabled=dtype == torch.float16)
    optimizer.zero_grad()
    with torch.autocast(device, dtype, enabled=dtype != torch.float32):
        loss = model(**{name: value.to(device) for name, value in batch.items()}).loss
    scaler.scale(loss).backward()
    scaler.step(optimizer)
    gradients = [weight.grad.flatten() for weight in model.parameters() if weight.grad is not None]
    return loss.item(), torch.cat(gradients).cpu()


@cache
def cpu_results(head: str) -> tuple[NerModel, float, Tensor, NerModel]:
    """A new model with its first loss and gradient, and that model once it is too sure for rounding to sway it."""
    new = new_model(head)
    trained = copy.deepcopy(new)
    step = partial(training_step, trained, torch.float32, torch.optim.Adam(trained.parameters(), lr=5e-3))
    loss, gradient = step()
    assert any(step()[0] < 0.02 for _ in range(300)), "The model does not learn on the CPU."
    return new, loss, gradient, trained


def entity_scores(model: NerModel, half_precision: bool = False) -> dict[tuple[int, int, int, str], float]:
    """The pipeline's scores, by text, start, end and type."""
    ner = hf_ner.NerPipeline(model, device=model.device, half_precision=half_precision)
    return {
        (index, entity["start"], entity["end"], entity["entity_group"]): entity["score"]
        for index, entities in enumerate(ner(TEXTS))
        for entity in entities
    }


def check_model(head: str, dtype: torch.dtype, backend: str) -> None:
    new, expected_loss, expected_gradient, trained = cpu_results(head)
    tolerance = TOLERANCES[dtype]

    model = placed(new, DEVICE, backend)
    loss, gradient = training_step(model, dtype, torch.optim.AdamW(model.parameters()))
    assert_close(loss, expected_loss, atol=0, rtol=tolerance)
    error = (gradient - expected_gradient).norm() / expected_gradient.norm()
    assert error < tolerance, f"The gradient is off by {error:.1%}."

    model = placed(trained, DEVICE, backend)
    autocasts = dtype == torch.float16  # which is what the pipeline does by default on a GPU
    actual, expected = entity_scores(model if autocasts else model.to(dtype), autocasts), entity_scores(trained)
    assert expected, "The model finds no entities on the CPU."
    assert_close(actual, expected, atol=tolerance, rtol=0)


def count_operations(head: str) -> str:
    """In tagging a text, and in the model's forward and backward pass, which also makes its logits."""
    model, counts = placed(cpu_results(head)[3], DEVICE, "auto"), {}
    ner = hf_ner.NerPipeline(model, device=DEVICE)

    def train(text: str) -> None:
        inputs = model.tokenizer(text, return_tensors="pt").to(DEVICE)
        word_ids = torch.tensor([[-1, *range(len(text.split())), -1]], device=DEVICE)
        model.train()(**inputs, word_ids=word_ids, labels=torch.tensor([SPANS[0]], device=DEVICE)).loss.backward()

    for name, work, repeats in [("tagging", ner, 320), ("training", train, 160)]:
        work(TEXTS[0])
        for copies in (20, repeats):
            with DeviceOperations() as operations:
                work(" ".join([TEXTS[0]] * copies))
            counts[f"{name} {3 * copies} words"] = operations.count
        model.zero_grad()
    few, many, short, long = counts.values()
    assert many < few + 60 and long < short + 60, counts
    return ", ".join(f"{name}: {count}" for name, count in counts.items())


def check_fast_encoder(dtype: torch.dtype) -> None:
    """It is for encoders that are at least 128 wide. Each word's score must follow the weights."""
    model = new_model("crf", width=128).to(DEVICE, dtype).eval()
    words = {"device": DEVICE, "aggregation_strategy": "none", "ignore_labels": []}
    pipelines = [hf_ner.NerPipeline(model, half_precision=half, **words) for half in (True, False)]
    for _ in range(2):
        for weight in model.parameters():
            weight.data += 0.05 * torch.randn_like(weight)
        actual, expected = ([word["score"] for found in ner(TEXTS) for word in found] for ner in pipelines)
        assert_close(actual, expected, atol=TOLERANCES[dtype], rtol=0)
    with torch.autocast(DEVICE, torch.float16):
        assert fast_forward(model.encoder, allows_bf16=False), "The encoder ran its own forward pass."


def check_overflow() -> None:
    model = placed(cpu_results("crf")[3], DEVICE, "auto")
    model.encoder.encoder.layer[0].intermediate.dense.bias.data[0] = 1e6  # too large for fp16
    model.encoder.encoder.layer[0].output.dense.weight.data[:, 0] = 0
    expected = entity_scores(model)
    assert expected, "The model finds no entities in fp32."
    assert_close(entity_scores(model, half_precision=True), expected)


def check_memory_shortage() -> None:
    ner = hf_ner.NerPipeline(placed(cpu_results("crf")[3], DEVICE, "auto"), device=DEVICE, half_precision=False)

    def take_memory(head: Any, inputs: tuple[Tensor]) -> None:
        torch.empty(len(inputs[0]), 2**14, device=DEVICE)  # 64 kB for each word, as a large encoder would

    ner.model.classifier.register_forward_pre_hook(take_memory)
    budget, expected = ner.tagger.budget, [len(ner(TEXTS[0]))] * 4000
    torch.cuda.empty_cache()
    allowed = torch.cuda.memory_reserved() + 2**28
    torch.cuda.set_per_process_memory_fraction(allowed / torch.cuda.get_device_properties().total_memory)
    try:
        assert list(map(len, ner(TEXTS[:1] * 4000))) == expected
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert ner.tagger.budget < budget, "Memory did not run out."


def run_python(*words: Any, **variables: str) -> str:
    """In a process of its own. Returns what it printed."""
    path = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
    environment = os.environ | {"PYTHONPATH": path, "OMP_NUM_THREADS": "1"} | variables
    done = subprocess.run([sys.executable, *map(str, words)], env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-6000:]
    return done.stdout


def check_launch(folder: Path, port: int, config: str, *flags: str) -> str:
    """Trains on the sample data with one process, and scores the saved model on the same."""
    data, out = Path(hf_ner.sample_path(), "train.jsonl"), folder / str(port)
    launcher = ["-m", "accelerate.commands.launch", "--config_file", ROOT / f"configs/accelerate/{config}.yaml"]
    launcher += ["--num_processes", 1, "--main_process_port", port]
    settings = ["--encoder", folder, "--train", data, "-o", out, "--learning_rate", 2e-3, "--num_train_epochs", 8]
    run_python(*launcher, ROOT / "scripts/train.py", *settings, *flags, HF_DATASETS_CACHE=f"{out}-cache")
    scores = run_python("-m", "hf_ner", "evaluate", out, data, "--json", HF_DATASETS_CACHE=f"{out}-cache")
    f1 = json.loads(scores)["f1"]
    assert f1 > 0.5, f"The F1 on the training data is only {f1:.2f}."
    return f"F1 {f1:.2f}"


def processes(folder: Path) -> Iterator[tuple[str, Check]]:
    """The checks that wait for a process of their own, and so can run side by side."""
    for port, (name, flags) in enumerate(LAUNCHES.items(), start=29_610):
        yield f"launcher, {name}", partial(check_launch, folder, port, *flags)
    yield "process, without hf-ner", partial(run_python, "-c", WITHOUT_HF_NER, folder / "saved", DEVICE)
    variables = {"CC": str(folder / "absent"), "TRITON_CACHE_DIR": str(folder / "triton")}
    yield "process, without a C compiler", partial(run_python, "-c", WITHOUT_COMPILER, **variables)


def checks() -> Iterator[tuple[str, Check]]:
    yield from chain_checks()
    if ON_GPU:
        yield from ((f"pipeline, fast encoder, {dtype}", partial(check_fast_encoder, dtype)) for dtype in TOLERANCES)
        yield "pipeline, fp16 overflows", check_overflow
        yield "pipeline, memory runs out", check_memory_shortage
    for head, model_class in MODELS.items():
        for dtype in TOLERANCES:
            # Heads are fp32 in any precision, so one is enough for the interpreter.
            with_triton = issubclass(model_class.config_class, ChainOptions) and (ON_GPU or dtype == torch.float32)
            for backend in ["torch", "triton"] if with_triton else ["torch"]:
                yield f"model {head}, {dtype}, {backend}", partial(check_model, head, dtype, backend)
        yield f"operations, {head}", partial(count_operations, head)


def passes(name: str, check: Check) -> bool:
    try:
        remark = check()
    except Exception:
        print(f"FAIL  {name}\n{traceback.format_exc()}", flush=True)
        return False
    print(f"ok    {name}" + (f": {remark}" if remark else ""), flush=True)
    return True


def chosen(named: Iterator[tuple[str, Check]]) -> list[tuple[str, Check]]:
    return [(name, check) for name, check in named if any(text in name for text in OPTIONS.only)]


def main() -> int:
    if ON_GPU and not torch.cuda.is_available():
        parser.error("torch sees no GPU. --device cpu runs the script in Triton's interpreter.")
    torch.set_num_threads(1)
    transformers.logging.disable_progress_bar()
    warnings.filterwarnings("ignore", category=RuntimeWarning, module="triton")  # the interpreter's, about log(0)
    versions = ", ".join(f"{module.__name__} {module.__version__}" for module in (torch, triton, transformers))
    print(torch.cuda.get_device_name() if ON_GPU else "Triton's interpreter", f"({versions})")

    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor() as pool:
        here, apart = chosen(checks()), chosen(processes(Path(folder)))
        if not here and not apart:
            parser.error(f"No check has any of {OPTIONS.only} in its name.")
        if apart:
            text = Path(hf_ner.sample_path(), "train.jsonl").read_text(encoding="utf-8").lower()
            save_encoder(folder, re.findall(r"[a-z]+|\S", text), width=64)
            cpu_results("crf")[3].save_pretrained(Path(folder, "saved"))
        started = [(name, pool.submit(check).result) for name, check in apart]
        results = [passes(name, check) for name, check in here + started]
    print(f"{sum(results)} passed, {results.count(False)} failed")
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
