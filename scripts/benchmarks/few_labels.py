"""Learning from partial labels and from a teacher, on conll2003.

python scripts/benchmarks/few_labels.py partial|new_type|distilling [--seeds N...]
"""

import argparse
import json
import random
import sys
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import chdir, redirect_stdout
from dataclasses import replace
from io import StringIO
from pathlib import Path
from typing import Any

import numpy as np
from common import MINILM, conll, print_table

import hf_ner
from hf_ner.cli.main import main
from hf_ner.data.example import Example
from hf_ner.data.reading import read_examples
from hf_ner.data.tagging import predictions
from hf_ner.data.texts import read_texts
from hf_ner.data.writing import to_record
from hf_ner.evaluation.scores import Tally

OLD_TYPES = ("LOC", "ORG", "PER")
TYPES = (*OLD_TYPES, "MISC")
OTHER_ENGLISH = ("kaggle-gmb", "uner", "fewnerd")

# A name for each row of the table, its model, and the types that it is scored on.
Models = Iterator[tuple[str, str, Sequence[str]]]


def write(name: str, examples: Iterable[Example]) -> str:
    Path(name).write_text("".join(json.dumps(to_record(example)) + "\n" for example in examples))
    return name


def run(*words: Any) -> str:
    """An `hf-ner` command, which trains into a new folder."""
    folder = tempfile.mkdtemp(dir=".")
    with redirect_stdout(StringIO()):
        if main([*map(str, words), "--output_dir", folder]):
            raise SystemExit(1)
    return folder


def f1(model: str, examples: Sequence[Example], types: Sequence[str]) -> float:
    tally = Tally()
    for example, found in predictions(hf_ner.load(model), examples):
        tally.add(*([entity for entity in side if entity.label in types] for side in (example.entities, found)))
    return 100 * tally.scores()["f1"]


def only(types: Sequence[str], examples: Iterable[Example], **marks: Any) -> Iterator[Example]:
    for example in examples:
        yield replace(example, entities=tuple(e for e in example.entities if e.label in types), **marks)


def shuffled(name: str, seed: int) -> list[Example]:
    examples = [replace(example, document_id=None) for example in read_examples(conll(name))]
    return random.Random(seed).sample(examples, len(examples))


def partial(seed: int, args: Any) -> Models:
    """Half of the entities of 3,000 sentences are removed. 300 validation sentences keep all of theirs."""
    coin = random.Random(seed)
    thinned = (
        replace(example, entities=tuple(entity for entity in example.entities if coin.random() < 0.5))
        for example in shuffled("eng.train.gz", seed)[:3000]
    )
    flags = ["--encoder", MINILM, "--model", args.model, "--num_train_epochs", 3, "--seed", seed]
    flags += ["--train", write("thinned.jsonl", thinned)]
    flags += ["--validation", write("validation.jsonl", shuffled("eng.testa", seed)[:300])]
    yield "--partial", run("train", *flags, "--partial"), TYPES
    yield "as outside", run("train", *flags), TYPES


def new_type(seed: int, args: Any) -> Models:
    """3,000 sentences teach three types, and 3,000 others have labels for MISC alone."""
    examples = shuffled("eng.train.gz", seed)
    flags = ["--model", args.model, "--num_train_epochs", 2, "--validation_share", 0, "--seed", seed]
    old = run("train", "--encoder", MINILM, "--train", write("old.jsonl", only(OLD_TYPES, examples[:3000])), *flags)
    yield "old types, before", old, OLD_TYPES
    misc = write("misc.jsonl", only(["MISC"], examples[3000:6000]))
    new = run("train", "--encoder", old, "--train", misc, *flags)
    yield "old types, after", new, OLD_TYPES
    yield "MISC", new, ["MISC"]


def distilling(seed: int, args: Any) -> Models:
    """A BiLSTM-CRF on all the gold data, and on other corpora as the teacher labels them.

    configs/conll2003-bilstm.yaml is the same model on the gold data alone.
    """
    files = [file for name in OTHER_ENGLISH for file in sorted(conll(".").with_name(name).rglob("*.*"))]
    raw = {example.text: example.words for file in files if file.suffix != ".md" for example in read_texts(file)}
    texts = write("raw.jsonl", (Example(text, words=words) for text, words in raw.items()))
    flags = ["--model", "bilstm-crf", "--train", conll("eng.train.gz"), "--validation", conll("eng.testa")]
    flags += ["--seed", seed, "--gold_share", 0.35]
    yield "distilled", run("distill", args.teacher, "--unlabelled", texts, *flags), TYPES


if __name__ == "__main__":
    studies = {study.__name__: study for study in (partial, new_type, distilling)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", choices=studies)
    parser.add_argument("--seeds", type=int, nargs="+", default=[1])
    parser.add_argument("--model", default="crf")
    parser.add_argument("--teacher", default="dslim/bert-base-NER", help="a Hub name or an absolute path")
    args = parser.parse_args()
    splits = [list(read_examples(conll(name))) for name in ("eng.testa", "eng.testb")]
    results: dict[str, list[list[float]]] = {}
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        for seed in args.seeds:
            for name, model, types in studies[args.study](seed, args):
                results.setdefault(name, []).append([f1(model, split, types) for split in splits])
                print(f"Seed {seed}, {name}: validation F1 {results[name][-1][0]:.2f}", file=sys.stderr)
    means = ([name, *(f"{mean:.2f}" for mean in np.mean(runs, axis=0))] for name, runs in results.items())
    print_table(["", "validation", "test"], means)
