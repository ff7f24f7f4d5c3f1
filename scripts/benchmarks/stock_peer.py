"""The stock recipe, `AutoModelForTokenClassification` + `Trainer`, as the transformers guide has it."""

from collections.abc import Sequence
from typing import Any

from common import tokens_and_tags
from datasets import Dataset
from seqeval.metrics import f1_score
from transformers import (
    AutoModelForTokenClassification,
    AutoTokenizer,
    DataCollatorForTokenClassification,
    EvalPrediction,
    Trainer,
    TrainingArguments,
)

from hf_ner.data.example import Example

IGNORED = -100


def as_columns(examples: Sequence[Example]) -> Dataset:
    return Dataset.from_list([dict(zip(("tokens", "ner_tags"), tokens_and_tags(e), strict=True)) for e in examples])


def stock_tokenizer(encoder: str) -> Any:
    """Byte-level BPE needs the space that given words lack. Sentence encoders state a lower limit than they have."""
    return AutoTokenizer.from_pretrained(encoder, add_prefix_space=True, model_max_length=512)


def encoded(data: Dataset, tokenizer: Any, tag_ids: dict[str, int]) -> Dataset:
    """The first subword of each word has its tag. Rows have `tokens`, or else `input_ids` and `word_ids`."""

    def encode(row: dict[str, Any]) -> dict[str, Any]:
        if "tokens" in row:
            # A word with no subwords would go unscored, and its entity with it.
            words = [
                word if word.isalnum() or tokenizer.tokenize(word) else tokenizer.unk_token for word in row["tokens"]
            ]
            inputs = tokenizer(words, is_split_into_words=True, truncation=True)
            places = inputs.word_ids()
        else:
            inputs, places = {"input_ids": row["input_ids"]}, row["word_ids"]
        labels = [
            IGNORED if place in (None, before) else tag_ids.get(row["ner_tags"][place], tag_ids["O"])
            for before, place in zip([None, *places], places, strict=False)
        ]
        return {**inputs, "labels": labels}

    return data.map(encode, remove_columns=data.column_names)


def stock_trainer(
    encoder: str,
    train: Dataset,
    validation: Dataset | None = None,
    model_class: Any = AutoModelForTokenClassification,
    **arguments: Any,
) -> Trainer:
    tokenizer = stock_tokenizer(encoder)
    tags = sorted({tag for row in train["ner_tags"] for tag in row})
    tag_ids = {tag: number for number, tag in enumerate(tags)}

    def metrics(output: EvalPrediction) -> dict[str, float]:
        gold, found = (
            [[tags[tag] for tag in row[labels != IGNORED]] for row, labels in zip(side, output.label_ids, strict=True)]
            for side in (output.label_ids, output.predictions.argmax(-1))
        )
        return {"f1": f1_score(gold, found)}

    trainer = Trainer(
        # Built by the trainer, the new layer's weights follow its seed.
        model_init=lambda: model_class.from_pretrained(encoder, id2label=dict(enumerate(tags)), label2id=tag_ids),
        args=TrainingArguments(**arguments),
        data_collator=DataCollatorForTokenClassification(tokenizer),
        train_dataset=encoded(train, tokenizer, tag_ids),
        eval_dataset=validation and encoded(validation, tokenizer, tag_ids),
        processing_class=tokenizer,
        compute_metrics=metrics,
    )
    trainer.model_init = None  # `train` would load the model again, on the clock.
    return trainer
