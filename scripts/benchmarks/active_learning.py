"""Learning curves: the texts that `predict --word_budget` chooses, against random ones.

python scripts/benchmarks/active_learning.py curves.jsonl [--seeds 1 2 3] [--plot docs/images/active-learning.png]

Both start from the same 2,000 random words. After each batch, training goes on for some epochs over all the labels.
Each finished run is added to the file, and is not repeated.
"""

import argparse
import copy
import json
import random
import re
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import redirect_stdout
from dataclasses import replace
from functools import cache
from itertools import accumulate, pairwise, product
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from common import MINILM, corpus, print_table
from datasets import Dataset, disable_progress_bars
from transformers import AutoModel, AutoTokenizer

import hf_ner
from hf_ner.data.example import Example
from hf_ner.data.reading import read_examples
from hf_ner.data.tagging import predictions, tagged
from hf_ner.evaluation.scores import tally
from hf_ner.labelling.selection import NEAR_MISS_FLOOR, Budget, choose
from hf_ner.modeling.text import split_words


class Corpus(NamedTuple):
    train: str
    validation: str
    test: str
    encoder: str
    batch_size: int  # about 220 words
    chosen_up_to: int = 12_000


MULTILINGUAL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
CORPORA = {
    "conll2003": Corpus("eng.train.gz", "eng.testa", "eng.testb", MINILM, 16),
    "ecommerce": Corpus("train.txt.gz", "dev.txt.gz", "test.txt.gz", MULTILINGUAL, 8, chosen_up_to=20_000),
    "ncbi-disease": Corpus("train.txt.gz", "dev.txt.gz", "test.txt.gz", MINILM, 8),
}
SIZES = (2_000, 4_000, 8_000, 12_000, 20_000)
FIRST_EPOCHS = 8
# Augmentation is off, since it would tokenize every epoch anew.
RECIPE = {"learning_rate": 3e-4, "few_labels": True, "replace_mentions": 0, "vary_case": 0, "add_signs": 0}

# For each strategy, the F1 at each size.
Curves = dict[str, list[float]]


class UnsavedTrainer(hf_ner.NerTrainer):
    def finish(self) -> None:
        """The model stays in memory."""


@cache
def sentences(name: str, file: str) -> list[Example]:
    examples = [replace(example, document_id=None) for example in read_examples(corpus(name, file))]
    if name == "ncbi-disease":
        return [sentence for abstract in examples for sentence in disease_sentences(abstract)]
    return examples


def sample(examples: Sequence[Example], words: int, seed: int) -> list[Example]:
    return first_words(random.Random(seed).sample(examples, len(examples)), words)


def disease_sentences(abstract: Example) -> Iterator[Example]:
    """As the corpus is usually scored: by sentence, with its four kinds of mention as one type."""
    entities = tuple(replace(entity, label="disease") for entity in abstract.entities)
    abstract = replace(abstract, entities=entities, words=tuple(split_words(abstract.text)))
    ends = (match.end() for match in re.finditer(r"[.?!]\s+(?=[A-Z])", abstract.text))
    cuts = [end for end in ends if not any(entity.start < end < entity.end for entity in entities)]
    return (abstract.slice(start, end) for start, end in pairwise([0, *cuts, len(abstract.text)]))


def first_words(examples: Sequence[Example], words: int) -> list[Example]:
    totals = accumulate(len(example.words) for example in examples)
    return [example for example, total in zip(examples, totals, strict=True) if total <= words]


def learning_curves(name: str, seed: int, encoder: str, args: argparse.Namespace) -> Curves:
    settings = CORPORA[name]
    pool = sample(sentences(name, settings.train), args.pool, seed)
    scored = sample(sentences(name, getattr(settings, args.split)), args.scored, seed=0)
    gold = {example.origin + example.text: example for example in pool}

    def train(model: Any, examples: Sequence[Example], epochs: int) -> float:
        quiet = {"save_strategy": "no", "disable_tqdm": True, "logging_strategy": "no"}
        sizes = {"num_train_epochs": epochs, "per_device_train_batch_size": settings.batch_size}
        with tempfile.TemporaryDirectory() as folder, redirect_stdout(sys.stderr):
            arguments = hf_ner.NerTrainingArguments(folder, seed=seed, **RECIPE, **sizes, **quiet)
            UnsavedTrainer(model, arguments, train_dataset=Dataset.from_list([e.to_row() for e in examples])).train()
        return 100 * tally(predictions(hf_ner.NerPipeline(model.eval()), scored)).scores()["f1"]

    def chosen(model: Any, labelled: list[Example], size: int) -> list[Example]:
        texts = (replace(example, entities=()) for example in pool)
        found = tagged(hf_ner.NerPipeline(model), texts, near_misses=NEAR_MISS_FLOOR)
        picks = choose(found, Budget(words=size - sum(len(example.words) for example in labelled)), labelled)
        return labelled + [gold[example.origin + example.text] for example, _ in picks]

    types = sorted({entity.label for example in pool for entity in example.entities})
    first = hf_ner.BertCrfForTokenClassification.from_encoder_pretrained(encoder, labels=types, seed=seed)
    start = train(first, first_words(pool, SIZES[0]), FIRST_EPOCHS)
    curves = {"chosen": [start], "random": [start]}
    for strategy, curve in curves.items():
        model, labelled = copy.deepcopy(first), first_words(pool, SIZES[0])
        for size in SIZES[1:]:
            if strategy == "chosen" and size > settings.chosen_up_to:
                break
            labelled = chosen(model, labelled, size) if strategy == "chosen" else first_words(pool, size)
            curve.append(train(model, labelled, args.epochs))
            print(f"{name}, seed {seed}, {strategy}: {len(labelled)} texts, F1 {curve[-1]:.2f}", file=sys.stderr)
    return curves


def lower_layers(encoder: str, layers: int, folder: Path) -> str:
    if not folder.exists():
        AutoModel.from_pretrained(encoder, num_hidden_layers=layers).save_pretrained(folder)
        AutoTokenizer.from_pretrained(encoder).save_pretrained(folder)
    return str(folder)


def words_to_reach(curve: Sequence[float], f1: float) -> str:
    """Where the straight lines between the curve's points first reach `f1`."""
    for (left, low), (right, high) in pairwise(zip(SIZES, curve, strict=False)):
        if low < f1 <= high:
            return f"{round(np.interp(f1, (low, high), (left, right)), -2):,.0f}"
    return f"over {SIZES[len(curve) - 1]:,}"


def table_rows(runs: dict[str, list[Curves]]) -> Iterator[list[str]]:
    for name, seeds in runs.items():
        means = {strategy: np.mean([run[strategy] for run in seeds], axis=0) for strategy in ("random", "chosen")}
        each = "; ".join(words_to_reach(run["chosen"], run["random"][-1]) for run in seeds)
        needed = f"**{words_to_reach(means['chosen'], means['random'][-1])}** ({each})"
        for strategy, curve in means.items():
            cells = [f"{f1:.1f}" for f1 in curve] + [""] * (len(SIZES) - len(curve))
            yield [f"{name}, {strategy}", *cells, needed if strategy == "chosen" else ""]


def plot(runs: dict[str, list[Curves]], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(3.4 * len(runs), 3.2), layout="constrained")
    for axes, (name, seeds) in zip(figure.subplots(1, len(runs), squeeze=False)[0], runs.items(), strict=True):
        for strategy, colour in {"chosen": "tab:blue", "random": "tab:gray"}.items():
            curves = np.array([run[strategy] for run in seeds])
            sizes = np.array(SIZES[: curves.shape[1]]) / 1000
            axes.plot(sizes, curves.mean(0), "o-", color=colour, label=strategy)
            axes.fill_between(sizes, curves.min(0), curves.max(0), color=colour, alpha=0.2, linewidth=0)
        axes.axhline(curves.mean(0)[-1], color=colour, linestyle=":")
        axes.set(title=name, xlabel="thousands of words labelled", xticks=sizes)
    figure.axes[0].set_ylabel("F1")
    figure.axes[0].legend(loc="lower right")
    figure.savefig(path, dpi=110)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path, help="a JSONL file of the runs so far, all with the same settings")
    parser.add_argument("--corpora", nargs="+", choices=CORPORA, default=list(CORPORA))
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    parser.add_argument("--layers", type=int, default=3, help="how many of the encoder's layers to keep")
    parser.add_argument("--epochs", type=int, default=3, help="after each batch")
    parser.add_argument("--pool", type=int, default=100_000, help="how many words there are to choose from")
    parser.add_argument("--scored", type=int, default=20_000, help="how many words to score on")
    parser.add_argument("--split", choices=("validation", "test"), default="test")
    parser.add_argument("--plot", type=Path)
    args = parser.parse_args()
    disable_progress_bars()
    args.results.touch()
    done = {(run["corpus"], run["seed"]): run for run in map(json.loads, args.results.read_text().splitlines())}
    with tempfile.TemporaryDirectory() as folder:
        for seed, name in product(args.seeds, args.corpora):
            if (name, seed) not in done:
                encoder = lower_layers(CORPORA[name].encoder, args.layers, Path(folder, CORPORA[name].encoder))
                done[name, seed] = {"corpus": name, "seed": seed} | learning_curves(name, seed, encoder, args)
                with args.results.open("a") as file:
                    print(json.dumps(done[name, seed]), file=file)
    runs = {name: [done[name, seed] for seed in args.seeds] for name in args.corpora}
    print_table(
        ["", *(f"{size:,}" for size in SIZES), f"words for the F1 of {SIZES[-1]:,} random ones"], table_rows(runs)
    )
    if args.plot:
        plot(runs, args.plot)
