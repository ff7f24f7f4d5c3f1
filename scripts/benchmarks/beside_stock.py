"""F1 of hf-ner at its defaults and of the stock recipe, for one corpus, encoder and seed, as one line of JSON.

The stock recipe gets the same data, and the epochs, batch size, rate and warm-up that hf-ner chose. Each keeps the
epoch that validates best, and is scored on exact spans of the text.
"""

import argparse
import json
import random
import sys
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import redirect_stdout
from dataclasses import replace
from functools import partial
from itertools import chain, groupby
from typing import Any

from common import MINILM, corpus, tokens_and_tags
from datasets import Dataset
from seqeval.metrics.sequence_labeling import get_entities
from stock_peer import IGNORED, as_columns, encoded, stock_tokenizer, stock_trainer
from transformers import EvalPrediction

from hf_ner import BertCrfForTokenClassification, NerTrainer, NerTrainingArguments, entity_labels
from hf_ner.data.example import Example
from hf_ner.data.reading import read_examples
from hf_ner.modeling.spans import keep_compatible
from hf_ner.modeling.text import STANDS_ALONE, split_words, visible_parts

MULTILINGUAL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
# The folder, and its files for training, validation and test. A split with no file is cut from the first.
ENGLISH = {
    "conll2003": ("conll2003", "eng.train.gz", "eng.testa", "eng.testb"),
    "wnut17": ("wnut17", "wnut17train.conll", "emerging.dev.conll", "emerging.test.annotated"),
    **{name: (f"crossner/{name}", "train.txt", "dev.txt", "test.txt") for name in ("ai", "literature", "science")},
    "multiconer2": ("multiconer2", "en-train.conll.gz", None, "en-heldout.conll"),
    "fewnerd": ("fewnerd/inter", "dev.txt.gz", None, None),
    "uner": ("uner", "en_ewt-ud-dev.iob2", None, None),
    "kaggle-gmb": ("kaggle-gmb", "ner_dataset.head.csv", None, None),
    "ncbi-disease": ("ncbi-disease", "train.txt.gz", "dev.txt.gz", "test.txt.gz"),
    "pii": ("pii", "train.json.gz", "dev.json.gz", "test.json.gz"),
    "prodigy": ("prodigy", "fashion_brands_eval.jsonl.gz", None, None),
}
CORPORA = ENGLISH | {
    **{
        name: ("languages", *(f"{name}-{part}.jsonl.gz" for part in ("train", "dev", "test")))
        for name in ("ja", "ko", "th")
    },
    "resume": ("resume", "train.char.bmes.gz", "dev.char.bmes", "test.char.bmes"),
    "cluener2020": ("cluener2020", "train.json.gz", None, "dev.json"),
    "ecommerce": ("ecommerce", "train.txt.gz", "dev.txt.gz", "test.txt.gz"),
    "msra": ("msra", "testright1.txt", None, None),
    "germeval2014": ("germeval2014", "NER-de-dev.tsv", None, None),
}
MOST_EXAMPLES = {"train": 3500, "validation": 1000, "test": 3500}
HELD_OUT_SHARE = 0.2
SHARED_ARGUMENTS = ("learning_rate", "num_train_epochs", "per_device_train_batch_size", "warmup_steps", "weight_decay")

Splits = Mapping[str, list[Example]]


def read_splits(name: str) -> Splits:
    """The same for every seed."""
    folder, *files = CORPORA[name]
    splits = {split: shuffled(folder, file) for split, file in zip(MOST_EXAMPLES, files, strict=True) if file}
    share = int(HELD_OUT_SHARE * len(splits["train"]))
    for split in (split for split in MOST_EXAMPLES if split not in splits):
        splits[split], splits["train"] = splits["train"][:share], splits["train"][share:]
    return {split: splits[split][:most] for split, most in MOST_EXAMPLES.items()}


def shuffled(folder: str, file: str) -> list[Example]:
    """Documents stay whole. Of entities that overlap, only the outer one stays."""
    examples = []
    for example in read_examples(corpus(folder, file)):
        kept = keep_compatible([(entity.start, entity.end) for entity in example.entities], "flat")
        examples.append(replace(example, entities=tuple(example.entities[index] for index in kept)))
    documents = [list(run) for _, run in groupby(examples, lambda example: example.document_id or id(example))]
    random.Random(0).shuffle(documents)
    return list(chain.from_iterable(documents))


def ours(encoder: str, splits: Splits, **arguments: Any) -> tuple[dict[str, float], dict[str, Any]]:
    """The F1 by split, and the arguments that the stock recipe shares."""
    train, validation, test = (Dataset.from_list([each.to_row() for each in splits[split]]) for split in MOST_EXAMPLES)
    model = BertCrfForTokenClassification.from_encoder_pretrained(
        encoder, labels=entity_labels(train), seed=arguments["seed"]
    )
    args = NerTrainingArguments(**arguments)
    trainer = NerTrainer(model, args, train_dataset=train, eval_dataset=validation, test_dataset=test)
    trainer.train()
    scores = {split: figures["f1"] for split, figures in trainer.scores.items()}
    return scores, {name: getattr(trainer.args, name) for name in SHARED_ARGUMENTS}


def stock(encoder: str, splits: Splits, **arguments: Any) -> dict[str, float]:
    """The F1 by split."""
    tokenizer = stock_tokenizer(encoder)
    is_raw = not splits["train"][0].words and any(STANDS_ALONE.search(each.text) for each in splits["train"][:9])
    examples, data = {}, {}
    for split, given in splits.items():
        if is_raw:
            examples[split], rows = zip(*(by_subwords(example, tokenizer) for example in given), strict=True)
            data[split] = Dataset.from_list(list(rows))
        else:
            examples[split] = [replace(each, words=each.words or tuple(split_words(each.text))) for each in given]
            data[split] = as_columns(examples[split])
    best = {"eval_strategy": "epoch", "save_strategy": "epoch", "load_best_model_at_end": True, "save_only_model": True}
    best |= {"metric_for_best_model": "f1", "save_total_limit": 1, "per_device_eval_batch_size": 64}
    trainer = stock_trainer(encoder, data["train"], data["validation"], **arguments, **best)
    config = trainer.model.config
    trainer.compute_metrics = partial(span_f1, examples["validation"], config.id2label)
    trainer.train()
    trainer.compute_metrics = partial(span_f1, examples["test"], config.id2label)
    test = trainer.predict(encoded(data["test"], tokenizer, config.label2id))
    return {"validation": trainer.state.best_metric, "test": test.metrics["test_f1"]}


def by_subwords(example: Example, tokenizer: Any) -> tuple[Example, dict[str, Any]]:
    """Raw text in a script with no spaces has no words, so each subword stands for one, and has a tag."""
    inputs = tokenizer(example.text, return_offsets_mapping=True, truncation=True)
    words: list[tuple[int, int]] = []
    word_ids: list[int | None] = []
    for token, offsets in zip(inputs.tokens(), inputs.offset_mapping, strict=True):
        found = [] if token == "▁" else visible_parts(example.text, [offsets])
        words += [place for place in found if not words or words[-1][1] <= place[0]]
        word_ids.append(len(words) - 1 if found else None)
    example = replace(example, words=tuple(words))
    return example, {"input_ids": inputs.input_ids, "word_ids": word_ids, "ner_tags": tokens_and_tags(example)[1]}


def span_f1(examples: Sequence[Example], tags: Mapping[int, str], output: EvalPrediction) -> dict[str, float]:
    right = total = 0
    for example, row, labels in zip(examples, output.predictions.argmax(-1), output.label_ids, strict=True):
        spans = get_entities([tags[tag] for tag in row[labels != IGNORED]])
        found = {(example.words[first][0], example.words[last][1], label) for label, first, last in spans}
        gold = {(entity.start, entity.end, entity.label) for entity in example.entities}
        right, total = right + len(found & gold), total + len(found) + len(gold)
    return {"f1": 2 * right / total}


def compare(name: str, encoder: str | None, seed: int, epochs: float | None) -> dict[str, Any]:
    encoder, splits = encoder or (MINILM if name in ENGLISH else MULTILINGUAL), read_splits(name)
    scores, arguments = {}, {"seed": seed, "disable_tqdm": True}
    with tempfile.TemporaryDirectory() as folder, redirect_stdout(sys.stderr):
        scores["ours"], shared = ours(
            encoder, splits, output_dir=f"{folder}/ours", num_train_epochs=epochs, **arguments
        )
        scores["stock"] = stock(encoder, splits, output_dir=f"{folder}/stock", **shared, **arguments)
    figures = {who: {split: round(100 * f1, 2) for split, f1 in each.items()} for who, each in scores.items()}
    return {"corpus": name, "encoder": encoder, "seed": seed, **figures, "examples": len(splits["train"]), **shared}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", choices=CORPORA)
    parser.add_argument("--encoder", help="By default MiniLM for English, and multilingual MiniLM for the rest.")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--epochs", type=float, help="By default, as many as hf-ner chooses.")
    args = parser.parse_args()
    print(json.dumps(compare(args.corpus, args.encoder, args.seed, args.epochs)))
