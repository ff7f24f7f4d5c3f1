"""Tagging speed on a CPU beside OpenVINO, ONNX Runtime, plain torch and the stock pipeline, with the same weights.

Needs the `benchmarks` extra. A model is a stock token classifier, or one of hf-ner's with a `crf` or `softmax` head.
"""

import argparse
import hashlib
import json
import logging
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
from typing import Any

import numpy as np
import torch
from common import corpus, encoder_operations, matmul_peak, print_table, processor, seconds
from runtimes import Windows, in_torch, runtimes
from transformers import AutoModelForTokenClassification, PreTrainedModel, pipeline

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
FINALISTS = (3, 2, 1, 1)  # how many of a contender's batch sizes run in each round
LEAST_AGREEMENT = 0.9  # A peer that agrees less with fp32 is broken, and is no one's measure.
OURS = "bf16" if has_native_bf16(torch.device("cpu")) else "fp32"


@dataclass
class Contender:
    name: str
    precision: str
    tag: Callable[..., Any]  # takes texts, and a peer also a `batch_size`
    is_peer: bool = False
    has_latency: bool = True
    found: Callable[[Sequence[str]], set[Any]] | None = None  # what to compare with fp32's
    agreement: float | None = None
    times: dict[str, dict[int | None, float]] = field(default_factory=lambda: defaultdict(dict))  # by batch size
    latencies: list[float] = field(default_factory=list)

    def cost(self, measure: str) -> float:
        if measure in BATCH_SIZES:
            return min(self.times[measure].values())
        return np.percentile(self.latencies, {"median": 50, "p99": 99}[measure]) if self.latencies else np.inf


def stock_network(model: Any) -> PreTrainedModel:
    """The checkpoint itself, or a stock class that holds our model's encoder and output layer."""
    if hasattr(model, "network"):
        return deepcopy(model.network)
    config = deepcopy(model.config.encoder_config)
    config.id2label = dict(enumerate(model.classifier.tags.names))
    network = AutoModelForTokenClassification.from_config(config)
    network.base_model.load_state_dict(model.encoder.state_dict())
    network.classifier.load_state_dict(model.classifier.output.state_dict())
    return network.eval()


def peers(ner: Any, network: PreTrainedModel, calibration: list[str], cache: Path) -> Iterator[Contender]:
    """They read the same windows as we do, and all but the pipeline stop at each subword's best tag."""
    tokenizer, encoder = deepcopy(ner.model.tokenizer), ner.tagger.text_encoder
    windows = Windows.of(tokenizer, encoder.window_size, 2 * encoder.context)
    outside = next(index for index, tag in network.config.id2label.items() if tag == "O")

    def found(run: Any, texts: Sequence[str]) -> set[Any]:
        return {place for place in enumerate(windows.tags(run, texts, 16).tolist()) if place[1] != outside}

    yield Contender("reference", "fp32", print, found=partial(found, partial(in_torch, network)))
    folder = cache / hashlib.sha256(network.classifier.weight.detach().numpy()).hexdigest()[:16]
    with redirect_stdout(sys.stderr):
        converted = list(runtimes(network, windows.batches(calibration, 1), folder))
    for name, precision, run in converted:
        is_default = "hint" not in name
        compared = partial(found, run) if is_default or precision == "int8" else None
        yield Contender(name, precision, partial(windows.tags, run), True, is_default, compared)
    tokenizer.model_max_length = encoder.window_size
    options = {"aggregation_strategy": "simple", "stride": 2 * encoder.context}
    stock = pipeline("ner", model=network, tokenizer=tokenizer, **options)
    yield Contender(
        "stock pipeline", "fp32", lambda texts, batch_size: stock(sorted(texts, key=len), batch_size=batch_size), True
    )


def ours(name: str, ner: Any, calibration: list[str], compressed: Sequence[str], work: Path) -> Iterator[Contender]:
    def found(ner: Any, texts: Sequence[str]) -> set[Any]:
        return {(text, e["start"], e["end"], e["entity_group"]) for text, row in enumerate(ner(texts)) for e in row}

    def command(texts: Sequence[str]) -> None:
        (work / "texts.txt").write_text("\n".join(texts), encoding="utf-8")
        hf_ner.predict(ner, work / "texts.txt", work / "found.jsonl", overwrite=True)

    yield Contender("reference", "fp32", print, found=partial(found, hf_ner.load(name, dtype="float32")))
    yield Contender("`hf_ner.load`", OURS, ner, found=partial(found, ner))
    if not hasattr(ner.model, "network"):  # For a stock checkpoint, that is the stock pipeline.
        yield Contender('`pipeline("ner")`', OURS, pipeline("ner", model=name))
    yield Contender("`hf-ner predict`, once started", OURS, command, has_latency=False)
    (work / "int8").mkdir()
    write_export(ner.model, work / "int8", True, calibration)
    for label, folder in (
        ("hf-ner export", work / "int8"),
        *((f"hf-ner, {Path(each).name}", each) for each in compressed),
    ):
        precision = json.loads(Path(folder, "config.json").read_text(encoding="utf-8")).get("precision", OURS)
        yield Contender(label, precision, smaller := hf_ner.load(folder), found=partial(found, smaller))


def compared(contenders: Iterator[Contender], texts: Sequence[str]) -> list[Contender]:
    """All but the first, each with the F1 of what it finds against what the first does."""
    reference, *others = contenders
    expected = reference.found(texts)
    for contender in others:
        if contender.found:
            found = contender.found(texts)
            contender.agreement = 2 * len(found & expected) / (len(found) + len(expected))
    return others


def race(contenders: Sequence[Contender], workloads: dict[str, list[str]], singles: dict[str, int]) -> None:
    """All take turns in every round, so that a slow spell of the machine falls on them alike.

    `singles` has the sentences to tag one at a time, with their lengths in subwords.
    """
    one_of_each_length = list({length: text for text, length in singles.items()}.values())
    for turn, finalists in enumerate(FINALISTS):
        for contender in contenders:
            time.sleep(0.1)  # until the threads of the one before have stopped spinning
            for workload, texts in workloads.items():
                times = contender.times[workload]
                sizes = sorted(times, key=times.get) or (BATCH_SIZES[workload] if contender.is_peer else [None])
                for size in sizes[:finalists]:
                    spent = seconds(
                        partial(contender.tag, texts, batch_size=size) if size else partial(contender.tag, texts)
                    )
                    times[size] = min(spent, times.get(size, spent))
            if contender.has_latency:
                one = partial(contender.tag, batch_size=1) if contender.is_peer else contender.tag
                share = list(singles)[turn - 1 :: len(FINALISTS) - 1] if turn else one_of_each_length
                spent = [seconds(partial(one, [text])) for text in share]
                contender.latencies += spent if turn else []  # The first round warms up.


def report(contenders: Sequence[Contender], words: dict[str, int], operations: int, peaks: dict[str, float]) -> None:
    def cell(contender: Contender, measure: str) -> str:
        if (cost := contender.cost(measure)) == np.inf:
            return ""
        figure = f"{words[measure] / cost:,.0f}" if measure in words else f"{cost * 1000:.2f}"
        if contender.is_peer:
            times = contender.times.get(measure)
            return f"{figure} at {min(times, key=times.get)}" if times else figure
        sound = (
            each
            for each in contenders
            if each.is_peer and (each.agreement is None or each.agreement >= LEAST_AGREEMENT)
        )
        rivals = (each for each in sound if contender.precision == "int8" or each.precision != "int8")
        return f"{figure} ({min(each.cost(measure) for each in rivals) / cost:.2f}×)"

    measures = {"sentences": "words/s", "documents": "words/s", "median": "ms", "p99": "ms"}
    print_table(
        ["tagger", "precision", *(f"{name}, {unit}" for name, unit in measures.items()), "share of peak", "agreement"],
        (
            [
                each.name,
                each.precision,
                *(cell(each, measure) for measure in measures),
                ""
                if each.name.startswith("hf-ner,")
                else f"{operations / each.cost('sentences') / peaks[each.precision]:.0%}",
                "" if each.agreement is None else f"{each.agreement:.1%}",
            ]
            for each in contenders
        ),
    )


def leading(examples: Sequence[Example], words: int) -> list[Example]:
    totals = accumulate(len(example.words) for example in examples)
    return [example for example, total in zip(examples, totals, strict=True) if total <= words]


def benchmark(
    name: str, language: str, compressed: Sequence[str], args: argparse.Namespace, peaks: dict[str, float]
) -> None:
    folder, test, validation, space = CORPORA[language]
    examples = list(read_examples(corpus(folder, test)))
    shuffled = random.Random(0).sample(examples, len(examples))
    calibration = [
        example.text for example in random.Random(0).sample(list(read_examples(corpus(folder, validation))), 128)
    ]
    ner = hf_ner.load(name, device="cpu")
    network = stock_network(ner.model)
    words = args.words * 768 // network.config.hidden_size  # A smaller model reads more.
    chosen = {"sentences": leading(shuffled, words), "documents": leading(examples, words * 2 // 3)}
    workloads = {workload: [example.text for example in part] for workload, part in chosen.items()}
    workloads["documents"] = [space.join(workloads["documents"])]
    singles = {each.text: len(ner.model.tokenizer.tokenize(each.text)) for each in shuffled[: args.singles]}

    with tempfile.TemporaryDirectory() as work:
        contenders = compared(peers(ner, network, calibration, args.cache), workloads["sentences"])
        contenders += compared(ours(name, ner, calibration, compressed, Path(work)), workloads["sentences"])
        race(
            [each for each in contenders if args.only is None or any(part in each.name for part in args.only)],
            workloads,
            singles,
        )
    start = [sys.executable, "-m", "hf_ner", "predict", name, "--text", shuffled[0].text]
    starting = seconds(partial(subprocess.run, start, check=True, capture_output=True))

    counts = {workload: sum(len(example.words) for example in part) for workload, part in chosen.items()}
    print(
        f"\n{name}, {language}: {counts['sentences']:,} words in sentences and {counts['documents']:,} in a document."
    )
    print(f"`hf-ner predict` takes {starting:.1f} s in all for one sentence.\n")
    operations = encoder_operations(network, ner.model.tokenizer, chosen["sentences"])
    report([each for each in contenders if each.times], counts, operations, peaks)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for language in CORPORA:
        text = "a model, and after it any folders that `hf-ner compress` made of it; may be repeated"
        parser.add_argument(f"--{language}", nargs="+", action="append", default=[], metavar="MODEL", help=text)
    parser.add_argument("--words", type=int, default=2000, help="in a pass of a base-size model")
    parser.add_argument("--singles", type=int, default=200, help="how many sentences to tag one at a time")
    parser.add_argument("--only", nargs="+", help="time only the taggers whose names hold one of these")
    parser.add_argument("--cache", type=Path, default=Path.home() / ".cache/hf-ner-benchmarks", help="for the peers")
    args = parser.parse_args()
    logging.disable(logging.WARNING)

    peaks = {"fp32": matmul_peak(), "int8": int8_peak()} | (
        {"bf16": matmul_peak(torch.bfloat16)} if OURS == "bf16" else {}
    )
    print(
        f"{processor()}. Peaks in G operations/s: {', '.join(f'{n} {peak / 1e9:,.0f}' for n, peak in peaks.items())}."
    )
    cases = [(language, models) for language in CORPORA for models in getattr(args, language)]
    for language, (name, *compressed) in cases or [("english", ["dslim/bert-base-NER"])]:
        benchmark(name, language, compressed, args, peaks)


def int8_peak(size: int = 2048) -> float:
    """As `matmul_peak`, through oneDNN, with weights that are laid out in advance."""
    inputs, weights = (torch.ones(size, size, dtype=dtype) for dtype in (torch.uint8, torch.int8))
    weights, scales = torch.ops.onednn.qlinear_prepack(weights, None), torch.ones(size)
    arguments = (
        inputs,
        1.0,
        0,
        weights,
        scales,
        torch.zeros(size, dtype=torch.long),
        None,
        1.0,
        0,
        torch.float32,
        "none",
        [],
        "",
    )
    return 2 * size**3 / min(seconds(partial(torch.ops.onednn.qlinear_pointwise, *arguments)) for _ in range(20))


if __name__ == "__main__":
    main()
