"""Tagging speed on a CPU beside OpenVINO, ONNX Runtime, plain torch and the stock pipeline, with the same weights.

Needs the `benchmarks` extra. A model is a stock token classifier, or one of hf-ner's with a `crf` or `softmax` head.
"""

import argparse
import hashlib
import json
import logging
import os
import random
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import redirect_stdout
from copy import deepcopy
from dataclasses import dataclass, field
from functools import partial
from itertools import accumulate
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
import torch
from common import corpus, encoder_operations, matmul_peak, print_table, processor, seconds, stock_network
from runtimes import Run, Windows, in_torch, runtimes
from transformers import PreTrainedModel, pipeline

import hf_ner
from hf_ner.data.example import Example
from hf_ner.data.reading import read_examples
from hf_ner.kernels.cpu_layers import has_native_bf16
from hf_ner.shipping.export import write_export

# The folder, the files to time and to calibrate on, and what parts two sentences.
CORPORA = {
    "english": ("conll2003", "eng.testb", "eng.testa", " "),
    "chinese": ("resume", "test.char.bmes", "dev.char.bmes", ""),
}
BATCH_SIZES = {"sentences": (8, 16, 32), "documents": (1, 2, 4)}
PERCENTILES = {"median": 50, "p99": 99}
FINALISTS = (3, 2, 1, 1)  # how many of a contender's batch sizes run in each round
LEAST_AGREEMENT = 0.9  # A peer that agrees less with fp32 is broken, and is no one's measure.
OURS = "bf16" if has_native_bf16(torch.device("cpu")) else "fp32"


@dataclass
class Contender:
    name: str
    precision: str
    tag: Callable[..., Any]  # takes texts, and a peer also a `batch_size`
    kind: Literal["peer", "ours", "compressed"]
    agreement: float | None = None
    has_latency: bool = True
    times: dict[str, dict[int | None, float]] = field(default_factory=lambda: defaultdict(dict))  # by batch size
    latencies: list[float] = field(default_factory=list)

    def time(self, texts: Sequence[str], batch_size: int | None) -> float:
        return seconds(partial(self.tag, texts, **{"batch_size": batch_size} if self.kind == "peer" else {}))

    def cost(self, measure: str) -> float:
        if measure in BATCH_SIZES:
            return min(self.times[measure].values())
        return np.percentile(self.latencies, PERCENTILES[measure]) if self.latencies else np.inf

    def is_rival_of(self, other: "Contender") -> bool:
        is_sound = self.agreement is None or self.agreement >= LEAST_AGREEMENT
        is_fair = self.precision != "int8" or other.precision == "int8" or other.kind == "compressed"
        return self.kind == "peer" and is_sound and is_fair


@dataclass
class Texts:
    """What one model is timed on."""

    examples: dict[str, list[Example]]  # by workload
    workloads: dict[str, list[str]]
    singles: list[str]
    calibration: list[str]

    @classmethod
    def read(cls, language: str, words: int, singles: int) -> Self:
        folder, test, validation, space = CORPORA[language]
        in_order, others = (list(read_examples(corpus(folder, name))) for name in (test, validation))
        shuffled = random.Random(0).sample(in_order, len(in_order))
        examples = {"sentences": leading(shuffled, words), "documents": leading(in_order, words * 2 // 3)}
        sentences, document = ([example.text for example in part] for part in examples.values())
        workloads = {"sentences": sentences, "documents": [space.join(document)]}
        calibration = [example.text for example in random.Random(0).sample(others, 128)]
        return cls(examples, workloads, [example.text for example in shuffled[:singles]], calibration)

    def words(self, workload: str) -> int:
        return sum(len(example.words) for example in self.examples[workload])


def leading(examples: Sequence[Example], words: int) -> list[Example]:
    totals = accumulate(len(example.words) for example in examples)
    return [example for example, total in zip(examples, totals, strict=True) if total <= words]


def overlap(found: set[Any], expected: set[Any]) -> float:
    return 2 * len(found & expected) / (len(found) + len(expected))


def peers(ner: Any, network: PreTrainedModel, texts: Texts, cache: Path) -> Iterator[Contender]:
    """They read the same windows as we do, and all but the pipeline stop at each subword's best tag."""
    tokenizer, encoder = deepcopy(ner.model.tokenizer), ner.tagger.text_encoder
    windows = Windows.of(tokenizer, encoder.window_size, 2 * encoder.context)

    def found(run: Run) -> set[tuple[int, int]]:
        tags = windows.tags(run, texts.workloads["sentences"], 16).tolist()
        return {(place, tag) for place, tag in enumerate(tags) if network.config.id2label[tag] != "O"}

    expected = found(partial(in_torch, network))
    folder = cache / hashlib.sha256(network.classifier.weight.detach().numpy()).hexdigest()[:16]
    with redirect_stdout(sys.stderr):
        converted = list(runtimes(network, windows.batches(texts.calibration, 1), folder))
    for name, precision, run in converted:
        agreement = overlap(found(run), expected)
        yield Contender(name, precision, partial(windows.tags, run), "peer", agreement, "throughput" not in name)

    tokenizer.model_max_length = encoder.window_size
    stock = pipeline("ner", network, tokenizer=tokenizer, aggregation_strategy="simple", stride=2 * encoder.context)
    yield Contender("stock pipeline", "fp32", lambda texts, **size: stock(sorted(texts, key=len), **size), "peer")


def ours(name: str, ner: Any, texts: Texts, compressed: Sequence[Path], work: Path) -> Iterator[Contender]:
    def found(ner: Any) -> set[tuple[int, int, int, str]]:
        tagged = enumerate(ner(texts.workloads["sentences"]))
        return {(text, each["start"], each["end"], each["entity_group"]) for text, row in tagged for each in row}

    def command(lines: Sequence[str]) -> None:
        (work / "texts.txt").write_text("\n".join(lines), encoding="utf-8")
        hf_ner.predict(ner, work / "texts.txt", work / "found.jsonl", overwrite=True)

    expected = found(hf_ner.load(name, device="cpu", dtype="float32"))
    yield Contender("`hf_ner.load`", OURS, ner, "ours", overlap(found(ner), expected))
    if not hasattr(ner.model, "network"):  # For a stock checkpoint, that is the stock pipeline.
        yield Contender('`pipeline("ner")`', OURS, pipeline("ner", name, device="cpu"), "ours")
    yield Contender("`hf-ner predict`, once started", OURS, command, "ours", has_latency=False)
    (export := work / "int8 export").mkdir()
    write_export(ner.model, export, True, texts.calibration)
    for folder in export, *compressed:
        precision = json.loads((folder / "config.json").read_text(encoding="utf-8")).get("precision", OURS)
        faster, kind = hf_ner.load(folder, device="cpu"), "ours" if folder is export else "compressed"
        yield Contender(f"hf-ner, {folder.name}", precision, faster, kind, overlap(found(faster), expected))


def race(contenders: Sequence[Contender], texts: Texts, warm_up: Sequence[str]) -> None:
    """All take turns in every round, so that a slow spell of the machine falls on them alike."""
    for turn, finalists in enumerate(FINALISTS):
        singles = texts.singles[turn - 1 :: len(FINALISTS) - 1] if turn else warm_up
        for contender in contenders:
            time.sleep(0.1)  # until the threads of the one before have stopped spinning
            for workload, times in ((name, contender.times[name]) for name in texts.workloads):
                sizes = sorted(times, key=times.get) or (BATCH_SIZES[workload] if contender.kind == "peer" else [None])
                for size in sizes[:finalists]:
                    times[size] = min(contender.time(texts.workloads[workload], size), times.get(size, np.inf))
            if contender.has_latency:
                latencies = [contender.time([text], 1) for text in singles]
                contender.latencies += latencies if turn else []


def report(contenders: Sequence[Contender], texts: Texts, operations: int, peaks: dict[str, float]) -> None:
    def cell(contender: Contender, measure: str) -> str:
        if (cost := contender.cost(measure)) == np.inf:
            return ""
        figure = f"{texts.words(measure) / cost:,.0f}" if measure in BATCH_SIZES else f"{cost * 1000:.2f}"
        if contender.kind != "peer":
            best = min(each.cost(measure) for each in contenders if each.is_rival_of(contender))
            return f"{figure} ({best / cost:.2f}×)"
        times = contender.times.get(measure)
        return f"{figure} at {min(times, key=times.get)}" if times else figure

    def row(each: Contender) -> list[str]:
        share = (
            "" if each.kind == "compressed" else f"{operations / each.cost('sentences') / peaks[each.precision]:.0%}"
        )
        agreement = "" if each.agreement is None else f"{each.agreement:.1%}"
        return [each.name, each.precision, *(cell(each, name) for name in BATCH_SIZES | PERCENTILES), share, agreement]

    measures = [*(f"{name}, words/s" for name in BATCH_SIZES), *(f"one sentence, {name}, ms" for name in PERCENTILES)]
    print_table(["tagger", "precision", *measures, "share of peak", "agreement"], map(row, contenders))


def benchmark(models: Sequence[str], language: str, args: argparse.Namespace, peaks: dict[str, float]) -> None:
    name, compressed = models[0], list(map(Path, models[1:]))
    ner = hf_ner.load(name, device="cpu")
    network, tokenizer = stock_network(ner.model), ner.model.tokenizer
    texts = Texts.read(language, args.words * 768 // network.config.hidden_size, args.singles)
    one_of_each_length = {len(tokenizer.tokenize(text)): text for text in texts.singles}
    with tempfile.TemporaryDirectory() as work:
        contenders = [*peers(ner, network, texts, args.cache), *ours(name, ner, texts, compressed, Path(work))]
        race(contenders, texts, list(one_of_each_length.values()))
    command = [sys.executable, "-m", "hf_ner", "predict", name, "--device", "cpu", "--text", texts.singles[0]]
    starting = seconds(partial(subprocess.run, command, check=True, capture_output=True))

    print(f"\n{name}: {texts.words('sentences'):,} words in sentences, and {texts.words('documents'):,} in a document.")
    print(f"`hf-ner predict` takes {starting:.1f} s in all for one sentence.\n")
    report(contenders, texts, encoder_operations(network, tokenizer, texts.examples["sentences"]), peaks)


def int8_peak(size: int = 2048) -> float:
    """As `matmul_peak`, through oneDNN, with weights that are laid out in advance."""
    inputs = torch.ones(size, size, dtype=torch.uint8), 1.0, 0  # each with its scale and zero point
    packed = torch.ops.onednn.qlinear_prepack(torch.ones(size, size, dtype=torch.int8), None)
    weights = packed, torch.ones(size), torch.zeros(size, dtype=torch.long)
    product = partial(torch.ops.onednn.qlinear_pointwise, *inputs, *weights, None, 1.0, 0, torch.float, "none", [], "")
    return 2 * size**3 / min(seconds(product) for _ in range(20))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for language in CORPORA:
        text = "a model, and after it any folders that `hf-ner compress` made of it; may be repeated"
        parser.add_argument(f"--{language}", nargs="+", action="append", default=[], metavar="MODEL", help=text)
    parser.add_argument("--words", type=int, default=2000, help="in a pass of a base-size model; a narrower reads more")
    parser.add_argument("--singles", type=int, default=200, help="how many sentences to tag one at a time")
    parser.add_argument("--cache", type=Path, default=Path.home() / ".cache/hf-ner-benchmarks", help="for the peers")
    args = parser.parse_args()
    logging.disable(logging.WARNING)
    # The contenders share this process, and must not push each other's code out of oneDNN's caches.
    os.environ |= dict.fromkeys(("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY"), "4096")

    peaks = {"fp32": matmul_peak(), "int8": int8_peak()}
    if OURS == "bf16":
        peaks["bf16"] = matmul_peak(torch.bfloat16)
    listed = ", ".join(f"{precision} {peak / 1e9:,.0f}" for precision, peak in peaks.items())
    print(f"{processor()}. Peaks in G operations/s: {listed}.")
    cases = [(models, language) for language in CORPORA for models in getattr(args, language)]
    for models, language in cases or [(["dslim/bert-base-NER"], "english")]:
        benchmark(models, language, args, peaks)


if __name__ == "__main__":
    main()
