"""What a caller loses who leaves out letter case, word boundaries or windows, in F1 on conll2003's validation file.

python scripts/benchmarks/optional_inputs.py outputs/conll2003-minilm   # a trained model, called without them
python scripts/benchmarks/optional_inputs.py                            # trained without them, by the stock recipe
"""

import argparse
import tempfile
from collections.abc import Iterator, Sequence
from itertools import chain, groupby
from typing import Any

import torch
from common import MINILM, conll, print_table, tokens_and_tags
from seqeval.metrics import f1_score
from stock_peer import as_columns, stock_trainer

from hf_ner.data.reading import read_examples
from hf_ner.modeling.pipeline import NerPipeline
from hf_ner.modeling.subwords import letter_case
from hf_ner.modeling.text import join_words
from hf_ner.models.classes import BertCrfForTokenClassification

Sentence = tuple[list[str], list[str]]


def as_tags(entities: list[dict[str, Any]], words: list[str]) -> list[str]:
    """An entity that does not start and end with a word gets a type of its own, so it counts as wrong."""
    offsets, tags = join_words(words)[1], ["O"] * len(words)
    for entity in entities:
        inside = [
            index for index, (start, end) in enumerate(offsets) if start < entity["end"] and entity["start"] < end
        ]
        is_whole = (offsets[inside[0]][0], offsets[inside[-1]][1]) == (entity["start"], entity["end"])
        for index in inside:
            tags[index] = f"{'B' if index == inside[0] else 'I'}-{entity['entity_group'] if is_whole else 'part'}"
    return tags


def by_pipeline(model: Any, texts: Sequence[Sentence], as_words: bool = True) -> list[list[str]]:
    inputs = [words if as_words else join_words(words)[0] for words, _ in texts]
    found = NerPipeline(model)(inputs, is_split_into_words=as_words)
    return [as_tags(entities, words) for entities, (words, _) in zip(found, texts, strict=True)]


@torch.no_grad()
def by_logits(model: Any, texts: Sequence[Sentence], *given: str) -> Iterator[list[str]]:
    """The argmax at each word's first subword. The words that the tokenizer cuts off are outside."""
    for words, _ in texts:
        inputs = model.tokenizer(words, is_split_into_words=True, truncation=True, max_length=512, return_tensors="pt")
        owners = inputs.word_ids()
        optional = {
            "word_ids": [-1 if word is None else word for word in owners],
            "case_ids": [0 if word is None else letter_case(words[word]) for word in owners],
        }
        path = model(**inputs, **{name: torch.tensor([optional[name]]) for name in given}).logits[0].argmax(1).tolist()
        firsts = dict(zip(owners[::-1], path[::-1], strict=True))
        yield [model.config.id2label[firsts[word]] if word in firsts else "O" for word in range(len(words))]


def score(texts: Sequence[Sentence], found: Any) -> str:
    return f"{100 * f1_score([tags for _, tags in texts], list(found)):.2f}"


def main(folder: str | None) -> None:
    examples = list(read_examples(conll("eng.testa")))
    sentences = list(map(tokens_and_tags, examples))
    if folder:
        model = BertCrfForTokenClassification.from_pretrained(folder)
    else:
        with tempfile.TemporaryDirectory() as output_dir:
            settings = {"learning_rate": 2e-4, "warmup_steps": 0.1, "per_device_train_batch_size": 16, "bf16": True}
            settings |= {"train_sampling_strategy": "group_by_length", "save_strategy": "no", "use_cpu": True}
            train = as_columns(list(read_examples(conll("eng.train.gz"))))
            trainer = stock_trainer(
                MINILM, train, None, BertCrfForTokenClassification, output_dir=output_dir, **settings
            )
            trainer.train()
            trainer.save_model()
            model = BertCrfForTokenClassification.from_pretrained(output_dir)
    documents = [
        tuple(list(chain(*column)) for column in zip(*map(tokens_and_tags, group), strict=True))
        for _, group in groupby(examples, lambda example: example.document_id)
    ]
    rows = {
        "sentences: the pipeline, on words": score(sentences, by_pipeline(model, sentences)),
        "the pipeline, on raw text": score(sentences, by_pipeline(model, sentences, as_words=False)),
        "logits, with case_ids and word_ids": score(sentences, by_logits(model, sentences, "case_ids", "word_ids")),
        "logits, with case_ids": score(sentences, by_logits(model, sentences, "case_ids")),
        "logits, with word_ids": score(sentences, by_logits(model, sentences, "word_ids")),
        "logits, with neither": score(sentences, by_logits(model, sentences)),
        "documents: the pipeline, in windows": score(documents, by_pipeline(model, documents)),
        "logits, with case_ids, cut at 512": score(documents, by_logits(model, documents, "case_ids")),
    }
    print_table(["called through", "F1"], rows.items())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", help="a model that `hf-ner train` made of configs/conll2003-minilm.yaml")
    main(parser.parse_args().folder)
