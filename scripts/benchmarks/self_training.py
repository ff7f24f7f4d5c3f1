"""What `train --unlabelled` gains over `train` on the same 200 labelled sentences, with MiniLM and no other flags.

The validation data of both is held out from those 200. The corpus's own validation and test sets only score the result.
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
from hf_ner.data.reading import read_examples
from hf_ner.data.tagging import predictions
from hf_ner.evaluation.scores import tally

LABELLED = 200
# The folder, and its training, validation and test files.
CORPORA = {
    "conll2003": ("eng.train.gz", "eng.testa", "eng.testb"),
    "wnut17": ("wnut17train.conll", "emerging.dev.conll", "emerging.test.annotated"),
    "ncbi-disease": ("train.txt.gz", "dev.txt.gz", "test.txt.gz"),
}


def scores(files: list[Path], seed: int) -> list[float]:
    """The F1 on each of `files` but the first, plain and then self-trained. The rest of the first is the raw text."""
    train, *scored = ([replace(each, document_id=None) for each in read_examples(file)] for file in files)
    random.Random(seed).shuffle(train)
    with tempfile.TemporaryDirectory() as folder, chdir(folder), redirect_stdout(sys.stderr):
        settings = {"encoder": MINILM, "train": write("few.jsonl", train[:LABELLED]), "seed": seed}
        raw = write("raw.jsonl", (replace(example, entities=()) for example in train[LABELLED:]))
        runs = [
            hf_ner.train(**settings, output_dir="plain"),
            hf_ner.train(**settings, unlabelled=raw, output_dir="self"),
        ]
        models = [hf_ner.load(run.output_dir) for run in runs]
        return [100 * tally(predictions(model, split)).scores()["f1"] for split in scored for model in models]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--corpora", nargs="+", choices=CORPORA, default=list(CORPORA))
    parser.add_argument("--seeds", nargs="+", type=int, default=[1, 2, 3])
    parser.add_argument("--test", action="store_true", help="also score the test sets")
    args = parser.parse_args()
    splits, rows = ["validation", "test"][: 1 + args.test], []
    for name in args.corpora:
        files = [corpus(name, file) for file in CORPORA[name][: 1 + len(splits)]]
        runs = np.array([scores(files, seed) for seed in args.seeds])
        gains = ", ".join(f"{gain:+.1f}" for gain in runs[:, -1] - runs[:, -2])
        rows.append([name, *(f"{mean:.2f}" for mean in runs.mean(0)), gains])
    columns = map(", ".join, product(splits, ["plain", "self-trained"]))
    print_table(["", *columns, f"{splits[-1]} gain by seed"], rows)


if __name__ == "__main__":
    main()
