"""Learning from partial labels, few labels and a teacher, on conll2003.

python scripts/benchmarks/few_labels.py partial|new_type|self_training|distilling [--split validation] [--seeds N...]
"""

import argparse
import json
import random
import statistics
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import chdir, redirect_stdout
from dataclasses import replace
from io import StringIO
from pathlib import Path
from typing import Any

from common import MINILM, conll, print_table

import hf_ner
from hf_ner.cli.main import main
from hf_ner.data.example import Example
from hf_ner.data.reading import read_examples
from hf_ner.data.texts import read_texts
from hf_ner.data.writing import to_record
from hf_ner.evaluation.scores import Tally
from hf_ner.training.validation import predictions

OLD_TYPES = ("LOC", "ORG", "PER")
TEACHER_STEPS, STUDENT_STEPS = 200, 500
AUGMENTATION = ("--replace_mentions", 0.5, "--vary_case", 0.1)
OTHER_ENGLISH = {"kaggle-gmb": 3000, "uner": 2000, "fewnerd": 10_000}

Scores = Iterator[tuple[str, float]]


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


def f1(model: str, examples: Sequence[Example], types: Sequence[str] = (*OLD_TYPES, "MISC")) -> float:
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


def partial(seed: int, held_out: Sequence[Example], args: Any) -> Scores:
    """Half of the entities of 3,000 sentences are removed. 300 validation sentences keep all of theirs."""
    coin = random.Random(seed)
    thinned = (
        replace(example, entities=tuple(entity for entity in example.entities if coin.random() < 0.5))
        for example in shuffled("eng.train.gz", seed)[:3000]
    )
    flags = ["--encoder", MINILM, "--model", args.model, "--num_train_epochs", 3, "--seed", seed]
    flags += ["--train", write("thinned.jsonl", thinned)]
    flags += ["--validation", write("validation.jsonl", shuffled("eng.testa", seed)[:300])]
    yield "--partial", f1(run("train", *flags, "--partial"), held_out)
    yield "as outside", f1(run("train", *flags), held_out)


def new_type(seed: int, held_out: Sequence[Example], args: Any) -> Scores:
    """3,000 sentences teach three types, and 3,000 others have labels for MISC alone."""
    examples = shuffled("eng.train.gz", seed)
    flags = ["--model", args.model, "--num_train_epochs", 2, "--validation_share", 0, "--seed", seed]
    old = run("train", "--encoder", MINILM, "--train", write("old.jsonl", only(OLD_TYPES, examples[:3000])), *flags)
    yield "old types, before", f1(old, held_out, OLD_TYPES)
    misc = write("misc.jsonl", only(["MISC"], examples[3000:6000]))
    new = run("train", "--encoder", old, "--train", misc, "--complete_for", "MISC", *flags)
    yield "old types, after", f1(new, held_out, OLD_TYPES)
    yield "MISC", f1(new, held_out, ["MISC"])


def self_training(seed: int, held_out: Sequence[Example], args: Any) -> Scores:
    """200 sentences keep their labels, with no validation data. The rest of the training file is raw text."""
    examples = shuffled("eng.train.gz", seed)
    flags = ["--encoder", MINILM, "--train", write("few.jsonl", examples[:200]), "--validation_share", 0]
    flags += ["--model", args.model, "--seed", seed, "--save_strategy", "no"]
    teacher = run("train", *flags, *AUGMENTATION, "--max_steps", TEACHER_STEPS)
    yield "augmentation", f1(teacher, held_out)
    raw = write("raw.jsonl", only([], examples[200:]))
    student = run("distill", teacher, "--unlabelled", raw, *flags, *AUGMENTATION, "--max_steps", STUDENT_STEPS)
    yield "augmentation and self-training", f1(student, held_out)
    yield "plain", f1(run("train", *flags, "--max_steps", TEACHER_STEPS + STUDENT_STEPS), held_out)


def distilling(seed: int, held_out: Sequence[Example], args: Any) -> Scores:
    """A BiLSTM-CRF on all the gold data, and on sentences of other corpora that the teacher labels."""
    raw = []
    for name, count in OTHER_ENGLISH.items():
        files = (file for file in sorted(conll(".").with_name(name).rglob("*.*")) if file.suffix != ".md")
        texts = [Example(example.text, words=example.words) for file in files for example in read_texts(file)]
        raw += random.Random(seed).sample(texts, count)
    flags = ["--model", "bilstm-crf", "--train", conll("eng.train.gz"), "--validation", conll("eng.testa")]
    flags += ["--seed", seed]
    yield "distilled", f1(run("distill", args.teacher, "--unlabelled", write("raw.jsonl", raw), *flags), held_out)


if __name__ == "__main__":
    studies = {study.__name__: study for study in (partial, new_type, self_training, distilling)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", choices=studies)
    parser.add_argument("--split", choices=["validation", "test"], default="test")
    parser.add_argument("--seeds", type=int, nargs="+", default=[1])
    parser.add_argument("--model", default="crf")
    parser.add_argument("--teacher", default="dslim/bert-base-NER", help="a Hub name or an absolute path")
    args = parser.parse_args()
    held_out = list(read_examples(conll("eng.testb" if args.split == "test" else "eng.testa")))
    results: dict[str, list[float]] = {}
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        for seed in args.seeds:
            for name, score in studies[args.study](seed, held_out, args):
                print(f"seed {seed}, {name}: {score:.2f}", flush=True)
                results.setdefault(name, []).append(score)
    print_table(["", f"mean {args.split} F1"], ([name, f"{statistics.mean(f1s):.2f}"] for name, f1s in results.items()))
