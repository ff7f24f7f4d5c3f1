"""Accuracy, training time and tagging speed on wnut17, beside the stock recipe.

The first seed chooses each contender's learning rate on validation data. Only runs at that rate see the test set.
"""

import argparse
import sys
import tempfile
from collections.abc import Callable, Sequence
from contextlib import redirect_stdout
from functools import partial
from statistics import mean
from typing import Any, NamedTuple

from common import MINILM, corpus, print_table, seconds
from stock_peer import as_columns, encoded, stock_trainer
from transformers import pipeline

from hf_ner import (
    BertCrfForTokenClassification,
    BertSpanForNestedNER,
    NerTrainer,
    NerTrainingArguments,
    entity_labels,
    load_ner_dataset,
)
from hf_ner.data.reading import read_examples

FILES = {"train": "wnut17train.conll", "validation": "emerging.dev.conll", "test": "emerging.test.annotated"}


class Run(NamedTuple):
    seconds: float
    validation_f1: float
    test_f1: Callable[[], float]
    tagger: Callable[[], Callable[[list[str]], Any]]


def stock(**arguments: Any) -> Run:
    """At its fastest, with batches of similar length. Like ours, it keeps the epoch that validates best."""
    train, validation, test = (as_columns(list(read_examples(corpus("wnut17", name)))) for name in FILES.values())
    arguments |= {"per_device_train_batch_size": 16, "weight_decay": 0.01, "train_sampling_strategy": "group_by_length"}
    arguments |= {"eval_strategy": "epoch", "save_strategy": "epoch", "metric_for_best_model": "f1"}
    trainer = stock_trainer(MINILM, train, validation, load_best_model_at_end=True, **arguments)
    time = seconds(trainer.train)
    model, tokenizer = trainer.model, trainer.processing_class
    return Run(
        time,
        trainer.state.best_metric,
        lambda: trainer.predict(encoded(test, tokenizer, model.config.label2id)).metrics["test_f1"],
        partial(pipeline, "ner", model=model, tokenizer=tokenizer, aggregation_strategy="first", batch_size=8),
    )


def ours(model_class: Any, **arguments: Any) -> Run:
    data = load_ner_dataset(**{split: corpus("wnut17", name) for split, name in FILES.items()})
    model = model_class.from_encoder_pretrained(MINILM, labels=entity_labels(data["train"]), seed=arguments["seed"])
    args = NerTrainingArguments(**arguments)
    trainer = NerTrainer(model, args, train_dataset=data["train"], eval_dataset=data["validation"])
    return Run(
        seconds(trainer.train),
        trainer.scores["validation"]["f1"],
        lambda: trainer.predict(data["test"]).metrics["test_f1"],
        partial(pipeline, "ner", model=arguments["output_dir"]),
    )


CONTENDERS = {
    "stock": stock,
    "crf": partial(ours, BertCrfForTokenClassification),
    "span": partial(ours, BertSpanForNestedNER),
}


def measure(name: str, seeds: Sequence[int], rates: Sequence[float], epochs: int, folder: str) -> list[str]:
    def train(seed: int, rate: float) -> Run:
        settings = {"seed": seed, "learning_rate": rate, "num_train_epochs": epochs}
        run = CONTENDERS[name](output_dir=tempfile.mkdtemp(dir=folder), **settings)
        print(f"Seed {seed}, {name} at {rate:g}: validation F1 {100 * run.validation_f1:.2f} in {run.seconds:.0f} s")
        return run

    tried = {rate: train(seeds[0], rate) for rate in rates}
    rate = max(tried, key=lambda rate: tried[rate].validation_f1)
    runs = [tried[rate], *(train(seed, rate) for seed in seeds[1:])]
    scores = [100 * run.test_f1() for run in runs]

    examples = list(read_examples(corpus("wnut17", FILES["test"])))
    texts, tag = [example.text for example in examples], runs[0].tagger()
    tag(texts[:16])
    return [
        name,
        f"{rate:g}",
        f"{100 * mean(run.validation_f1 for run in runs):.2f}",
        f"{mean(scores):.2f} ({', '.join(f'{score:.1f}' for score in scores)})",
        f"{mean(run.seconds for run in runs):.0f}",
        f"{sum(len(example.words) for example in examples) / seconds(partial(tag, texts)):,.0f}",
    ]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--contenders", nargs="+", choices=CONTENDERS, default=list(CONTENDERS))
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    parser.add_argument("--rates", type=float, nargs="+", default=[2e-4, 4e-4])
    parser.add_argument("--epochs", type=int, default=2)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, redirect_stdout(sys.stderr):
        rows = [measure(name, args.seeds, args.rates, args.epochs, folder) for name in args.contenders]
    print_table(["", "rate", "validation F1", "test F1", "training, s", "words/s"], rows)
