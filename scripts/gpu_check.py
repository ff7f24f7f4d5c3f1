"""Checks on a GPU what the test suite cannot: the Triton kernels, and every model in fp32, bf16 and fp16.

It runs from a checkout, offline, with only torch, triton and transformers installed. The exit status is 1 if a check
fails. `--device cpu` runs tiny shapes in Triton's interpreter, which shows that the script works and no more.
"""

import argparse
import copy
import os
import sys
import tempfile
import time
import traceback
import warnings
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
parser.add_argument("--only", default="", metavar="TEXT", help="Run only the checks that have this in their name.")
OPTIONS = parser.parse_args()
DEVICE, ON_GPU = OPTIONS.device, OPTIONS.device == "cuda"

# Both must come before the imports: Triton reads the variable once, and hf_ner/__init__.py needs wrapt.
os.environ["TRITON_INTERPRET"] = "0" if ON_GPU else "1"
sys.modules["hf_ner"] = package = ModuleType("hf_ner")
package.__path__ = [str(Path(__file__).resolve().parents[1] / "hf_ner")]

# ruff: noqa: E402
import torch
import transformers
import triton
from torch import Tensor
from torch.testing import assert_close

from hf_ner.kernels.backends import register_backends
from hf_ner.modeling.chain import CRF, IGNORE, Chain
from hf_ner.modeling.head_crf import ChainOptions, TagSet
from hf_ner.modeling.model import NerModel
from hf_ner.modeling.nesting import Observed
from hf_ner.modeling.pipeline import NerPipeline
from hf_ner.models.classes import MODELS
from hf_ner.models.collator import DataCollatorForNer

Check = Callable[[], str | None]  # raises an error, or passes with an optional remark

SIZES = (9, 37, 133)
BATCH, LENGTH = (32, 128) if ON_GPU else (2, 3)
LONG_LENGTH = 10_000 if ON_GPU else 4
REPEATS = 20 if ON_GPU else 1

# What a model's loss, gradient and scores may differ by. cuDNN may use TF32 for fp32.
TOLERANCES = {torch.float32: 5e-3, torch.bfloat16: 5e-2, torch.float16: 1e-2}
LABELS = ["LOC", "ORG"]
TEXTS = ["in new york", "acme"]
SPANS = [[(1, 3, 0)], [(0, 1, 1)]]  # for each text: first word, end word, label
NESTED_SPANS = [[(1, 3, 0), (2, 3, 1)], [(0, 1, 1)]]


class Problem(NamedTuple):
    start: Tensor  # (K,)
    transitions: Tensor  # (K, K)
    end: Tensor  # (K,)
    emissions: Tensor  # (B, L, K)
    tags: Tensor  # (B, L), IGNORE where masked

    @classmethod
    def draw(cls, size: int, spread: float = 1, batch: int = BATCH, length: int = LENGTH) -> "Problem":
        """Random scores under BIO constraints, with -inf emissions, holes in the mask and an empty row."""
        torch.manual_seed(size)
        constraints = TagSet([f"T{index}" for index in range(size // 2)], "BIO").constraints()
        bio = Chain.from_constraints(constraints, "cpu", "torch")
        mask = torch.rand(batch, length) < 0.8
        mask[0], mask[1:2] = True, False
        forbidden = torch.rand(batch, length, size) < 0.05
        forbidden[..., 0] = False  # so that every row has a path
        emissions, others = (spread * torch.randn(2, batch, length, size)).masked_fill(forbidden, -torch.inf)
        tags = bio.viterbi(others, mask)
        scores = [part + spread * torch.randn_like(part) for part in (bio.start, bio.transitions, bio.end)]
        emissions = emissions.masked_fill(~mask[..., None], torch.nan)
        inputs = [part.to(DEVICE).requires_grad_() for part in (*scores, emissions)]
        return cls._make([*inputs, tags.to(DEVICE)])

    def chain(self, backend: str) -> Chain:
        return Chain(self.start, self.transitions, self.end, backend)

    def loss(self, backend: str) -> dict[str, Any]:
        likelihood = self.chain(backend).log_likelihood(self.emissions, self.tags)
        weights = torch.linspace(0.5, 1, len(likelihood), device=DEVICE)
        *for_scores, for_emissions = torch.autograd.grad((likelihood * weights).sum(), self[:4])
        return {"likelihood": likelihood, "score gradients": for_scores, "emission gradients": for_emissions}

    def viterbi(self, backend: str) -> Tensor:
        return self.chain(backend).viterbi(self.emissions, self.tags != IGNORE)

    def results(self, backend: str) -> dict[str, Any]:
        marginals = self.chain(backend).marginals(self.emissions, self.tags != IGNORE)
        return self.loss(backend) | {"marginals": marginals, "viterbi": self.viterbi(backend)}


def check_results(size: int, **settings: Any) -> None:
    problem = Problem.draw(size, **settings)
    actual, expected = problem.results("triton"), problem.results("torch")
    # These are sums over the batch, in which rounding adds up while the terms cancel.
    assert_close(actual.pop("score gradients"), expected.pop("score gradients"), atol=1e-3, rtol=1e-5)
    assert_close(actual, expected, atol=1e-5, rtol=1e-5)


def check_repeats(size: int) -> None:
    problem = Problem.draw(size)
    first = problem.results("triton")
    for _ in range(REPEATS):
        assert_close(problem.results("triton"), first, atol=0, rtol=0)


def check_impossible_rows() -> None:
    problem = Problem.draw(SIZES[0])
    problem.emissions.detach()[0, 1] = -torch.inf
    assert problem.loss("triton")["likelihood"].isneginf().nonzero().tolist() == [[0]]
    assert (problem.viterbi("triton")[0] == IGNORE).all()


def check_no_waiting(size: int) -> None:
    problem = Problem.draw(size)
    problem.results("triton")  # compiling may wait
    torch.cuda.set_sync_debug_mode("error")
    try:
        problem.results("triton")
    finally:
        torch.cuda.set_sync_debug_mode("default")


def compare_speed(size: int) -> str:
    problem = Problem.draw(size)
    return "; ".join(
        f"{name} {milliseconds(work, 'triton'):.2f} ms, torch {milliseconds(work, 'torch'):.2f} ms"
        for name, work in [("loss + backward", problem.loss), ("Viterbi", problem.viterbi)]
    )


def milliseconds(work: Callable[[str], Any], backend: str) -> float:
    """The fastest of several runs, which leaves out compilation."""
    times = []
    for _ in range(REPEATS):
        began = time.perf_counter()
        work(backend)
        torch.get_device_module(DEVICE).synchronize()
        times.append(time.perf_counter() - began)
    return 1000 * min(times)


def new_model(head: str) -> NerModel:
    """On a tiny random BERT, without dropout, whose draws differ between devices."""
    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *" ".join(TEXTS).split()]
    sizes = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 64}
    config = transformers.BertConfig(
        vocab_size=len(tokens), hidden_dropout_prob=0.0, attention_probs_dropout_prob=0.0, **sizes
    )
    torch.manual_seed(0)
    with tempfile.TemporaryDirectory() as folder:
        transformers.BertTokenizer(vocab={token: index for index, token in enumerate(tokens)}).save_pretrained(folder)
        transformers.BertModel(config).save_pretrained(folder)
        model = MODELS[head].from_encoder_pretrained(folder, labels=LABELS, dropout=0.0, word_dropout=0.0)
    flat = Observed([1] * len(LABELS), words=4, longest_entity=2)
    if "type_smoothing" in model.config.options():
        model.config.type_smoothing = 0  # Smoothed labels would keep the loss from reaching 0.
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
    batch = DataCollatorForNer(model.tokenizer)(examples)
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
    return {
        (index, entity["start"], entity["end"], entity["entity_group"]): entity["score"]
        for index, entities in enumerate(NerPipeline(model, device=model.device, half_precision=half_precision)(TEXTS))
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


def checks() -> Iterator[tuple[str, Check]]:
    for size in SIZES:
        yield f"kernels, {size} tags, results", partial(check_results, size)
        if ON_GPU or size == SIZES[0]:  # the interpreter is slow
            yield f"kernels, {size} tags, extreme scores", partial(check_results, size, spread=1000)
            yield f"kernels, {size} tags, long row", partial(check_results, size, batch=1, length=LONG_LENGTH)
            yield f"kernels, {size} tags, same bits each run", partial(check_repeats, size)
            yield f"kernels, {size} tags, speed at {BATCH} x {LENGTH}", partial(compare_speed, size)
        if ON_GPU:
            yield f"kernels, {size} tags, no host sync", partial(check_no_waiting, size)
    if ON_GPU:
        yield "kernels, impossible rows", check_impossible_rows
    for head, model_class in MODELS.items():
        for dtype in TOLERANCES:
            # Heads are fp32 in any precision, so one is enough for the interpreter.
            with_triton = issubclass(model_class.config_class, ChainOptions) and (ON_GPU or dtype == torch.float32)
            for backend in ["torch", "triton"] if with_triton else ["torch"]:
                yield f"model {head}, {dtype}, {backend}", partial(check_model, head, dtype, backend)


def main() -> int:
    if ON_GPU and not torch.cuda.is_available():
        parser.error("torch sees no GPU. --device cpu runs the script in Triton's interpreter.")
    chosen = {name: check for name, check in checks() if OPTIONS.only in name}
    if not chosen:
        parser.error(f"No check has {OPTIONS.only!r} in its name.")
    register_backends()
    transformers.logging.disable_progress_bar()
    warnings.filterwarnings("ignore", category=RuntimeWarning, module="triton")  # the interpreter's, about log(0)
    versions = ", ".join(f"{module.__name__} {module.__version__}" for module in (torch, triton, transformers))
    print(torch.cuda.get_device_name() if ON_GPU else "Triton's interpreter", f"({versions})")

    failures = 0
    for name, check in chosen.items():
        try:
            remark = check()
            print(f"ok    {name}" + (f": {remark}" if remark else ""), flush=True)
        except Exception:
            failures += 1
            print(f"FAIL  {name}\n{traceback.format_exc()}", flush=True)
    print(f"{len(chosen) - failures} passed, {failures} failed")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
