"""What `train --unlabelled` gains over `train` on the same 200 labelled sentences, with MiniLM and no other flags.

The validation data of both is held out from those 200. The rest of the training file is the raw text.
"""

import argparse
import random
import sys
import tempfile
from contextlib import chdir, redirect_stdout
from dataclasses import replace
from itertools import product
from pathlib import Path

import numpy as np
from common import MINILM, corpus, print_table
from few_labels import write

import hf_ner
from hf_ner.data.example import Example
from hf_ner.data.reading import read_examples
from hf_ner.data.tagging import predictions
from hf_ner.evaluation.scores import tally

LABELLED = 200
# The folder, and its training, validation and test files.
CORPORA = {
    "conll2003": ("eng.train.gz", "eng.testa", "eng.testb"),
    "wnut17": ("wnut17train.conll", "emerging.dev.conll", "emerging.test.annotated"),
    "ncbi-disease": ("train.txt.gz", "dev.txt.gz", "test.txt.gz"),
    "crossner/science": ("train.txt", "dev.txt", "test.txt"),
}


def f1(model: Path, examples: list[Example]) -> float:
    return 100 * tally(predictions(hf_ner.load(model), examples)).scores()["f1"]


def scores(name: str, seed: int, tests: bool, each_stage: bool) -> list[float]:
    """The F1 on the validation set, plain and then self-trained, and perhaps the same on the test set."""
    files = (read_examples(corpus(name, file)) for file in CORPORA[name])
    train, *scored = ([replace(example, document_id=None) for example in file] for file in files)
    # A crossner domain has no sentences left over, so its raw text is that of its validation set.
    scored, other_text = scored[: 1 + tests], scored[0]
    random.Random(seed).shuffle(train)
    with tempfile.TemporaryDirectory() as folder, chdir(folder), redirect_stdout(sys.stderr):
        settings = {"encoder": MINILM, "train": write("few.jsonl", train[:LABELLED]), "seed": seed}
        raw = write("raw.jsonl", (replace(example, entities=()) for example in train[LABELLED:] or other_text))
        hf_ner.train(**settings, unlabelled=raw, output_dir="out", keep_checkpoints=True)
        # Its first stage is the run that the same settings give without `unlabelled`.
        (plain,) = Path("out").glob(".self-training/*/plain")
        figures = [f1(model, split) for split in scored for model in (plain, Path("out"))]
        print(f"{name}, seed {seed}: {np.round(figures, 2)}", flush=True)
        for stage in sorted(plain.parent.iterdir()) if each_stage else ():
            print(f"{name}, seed {seed}, {stage.name}: validation F1 {f1(stage, scored[0]):.2f}", flush=True)
    return figures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--corpora", nargs="+", choices=CORPORA, default=list(CORPORA))
    parser.add_argument("--seeds", nargs="+", type=int, default=[1, 2, 3])
    parser.add_argument("--test", action="store_true", help="also score the test sets")
    parser.add_argument("--each_stage", action="store_true", help="also score every stage on the validation set")
    args = parser.parse_args()
    splits, rows = ["validation", "test"][: 1 + args.test], []
    for name in args.corpora:
        runs = np.array([scores(name, seed, args.test, args.each_stage) for seed in args.seeds])
        gains = ", ".join(f"{gain:+.1f}" for gain in runs[:, -1] - runs[:, -2])
        rows.append([name, *(f"{mean:.2f}" for mean in runs.mean(0)), gains])
    columns = map(", ".join, product(splits, ["plain", "self-trained"]))
    print_table(["", *columns, f"{splits[-1]} gain by seed"], rows)


if __name__ == "__main__":
    main()
