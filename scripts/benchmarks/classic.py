"""The template CRF beside python-crfsuite on the resume corpus, then the other classic models and any saved ones.

    python scripts/benchmarks/classic.py [MODEL ...]

Both CRFs have the features of CRF++'s `seg` template and the same L2 penalty, and stop by their own default rules.
Times include feature extraction. Ours also include finding entities and their probabilities; crfsuite gives only tags.
"""

import argparse
import tempfile
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import pycrfsuite
import torch
from common import corpus, print_table

import hf_ner
from hf_ner.classic.options import HmmOptions, TemplateOptions
from hf_ner.classic.training import fit_classic
from hf_ner.data.example import Entity, Example
from hf_ner.data.reading import read_examples
from hf_ner.data.report import Report
from hf_ner.data.schemes import SCHEMES, TagDecoder
from hf_ner.data.tagging import predictions
from hf_ner.evaluation.scores import tally

BMES = SCHEMES["bmes"]
ROUNDS, SECONDS_PER_MODEL = 15, 3


class Entry(NamedTuple):
    name: str
    f1: float
    training: float | None
    megabytes: float
    tag: Callable[[], Any]
    times: list[float]

    def row(self, words: int) -> list[str]:
        training = f"{self.training:.1f}" if self.training else ""
        return [self.name, f"{self.f1:.2f}", training, f"{words / min(self.times):,.0f}", f"{self.megabytes:.1f}"]


def f1(pairs: Any) -> float:
    return 100 * tally(pairs).scores()["f1"]


def seg_features(text: str) -> list[list[str]]:
    """The `seg` template, written out by hand for speed."""
    edged = ["_B-2", "_B-1", *text, "_B+1", "_B+2"]
    return [
        [
            f"0{a}",
            f"1{b}",
            f"2{c}",
            f"3{d}",
            f"4{e}",
            f"5{a}{b}{c}",
            f"6{b}{c}{d}",
            f"7{c}{d}{e}",
            f"8{b}{c}",
            f"9{c}{d}",
        ]
        for a, b, c, d, e in zip(*(edged[shift:] for shift in range(5)), strict=False)
    ]


def train_crfsuite(examples: Sequence[Example], path: Path) -> None:
    trainer = pycrfsuite.Trainer(params={"c2": 1 / (2 * TemplateOptions.cost)}, verbose=False)
    for example in examples:
        spans = [(entity.start, entity.end, entity.label) for entity in example.entities]
        trainer.append(seg_features(example.text), BMES.encode(spans, len(example.text)))
    trainer.train(str(path))


def megabytes(path: Path) -> float:
    return sum(file.stat().st_size for file in ([path] if path.is_file() else path.iterdir()) if file.is_file()) / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", nargs="*", type=Path, metavar="MODEL", help="folders of models trained on resume")
    parser.add_argument("--threads", type=int, default=1, help="for ours; crfsuite has only one (1)")
    parser.add_argument("--cpu_time", action="store_true", help="count processor time, for a busy machine")
    args = parser.parse_args()
    clock = time.process_time if args.cpu_time else time.perf_counter
    torch.set_num_threads(args.threads)
    train, test = (list(read_examples(corpus("resume"), split=split)) for split in ("train", "test"))
    texts = [example.text for example in test]

    def timed(work: Callable[[], Any]) -> tuple[float, Any]:
        start, result = clock(), work()
        return clock() - start, result

    def saved(name: str, folder: Path, training: float | None = None) -> Entry:
        ner = hf_ner.load(folder, device="cpu")
        return Entry(name, f1(predictions(ner, test)), training, megabytes(folder), partial(ner, texts), [])

    default = TemplateOptions(tag_scheme="bmes")
    seg = TemplateOptions(tag_scheme="bmes", template=str(corpus("crfpp", "seg/template")))
    runs = {
        "template-crf, `seg` template": partial(fit_classic, "template-crf", options=seg),
        "template-crf": partial(fit_classic, "template-crf", options=default),
        "memm": partial(fit_classic, "memm", options=default),
        "hmm": partial(fit_classic, "hmm", options=HmmOptions(tag_scheme="bmes")),
    }
    fit_classic("template-crf", train[:20], seg)  # Loads the compiled kernels.
    with tempfile.TemporaryDirectory() as folder:
        path, tagger = Path(folder, "crfsuite"), pycrfsuite.Tagger()
        training, _ = timed(partial(train_crfsuite, train, path))
        tagger.open(str(path))

        def tag() -> list[list[str]]:
            return [tagger.tag(seg_features(text)) for text in texts]

        found = ([Entity(*span) for span in TagDecoder(BMES).decode(tags, str, Report())] for tags in tag())
        score = f1(zip(test, found, strict=True))
        entries = [Entry("python-crfsuite, `seg` template", score, training, megabytes(path), tag, [])]
        for number, (name, run) in enumerate(runs.items()):
            training, (model, _) = timed(partial(run, train))
            model.save_pretrained(path := Path(folder, str(number)))
            entries.append(saved(name, path, training))
    entries += [saved(folder.name, folder) for folder in args.models]
    # The models take turns, so that a busy moment of the machine does not fall on one of them.
    for entry in entries * ROUNDS:
        if sum(entry.times) < SECONDS_PER_MODEL:
            entry.times.append(timed(entry.tag)[0])
    words = sum(map(len, texts))
    print_table(["model", "test F1", "training, s", "words/s", "size, MB"], (entry.row(words) for entry in entries))


if __name__ == "__main__":
    main()
