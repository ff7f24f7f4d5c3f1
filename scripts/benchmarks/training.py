"""Training speed beside the stock `Trainer` + `AutoModelForTokenClassification`, on the same sentences."""

import argparse
import tempfile
from typing import Any

from common import MINILM, encoder_operations, matmul_peak, print_table, seconds, sentences
from datasets import Dataset
from stock_peer import as_columns, stock_trainer
from transformers import Trainer

from hf_ner import BertCrfForTokenClassification, NerTrainer, NerTrainingArguments, entity_labels


def our_trainer(encoder: str, data: Dataset, **arguments: Any) -> Trainer:
    model = BertCrfForTokenClassification.from_encoder_pretrained(encoder, labels=entity_labels(data))
    return NerTrainer(model, NerTrainingArguments(**arguments), train_dataset=data)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--encoder", default=MINILM)
    parser.add_argument("--sentences", type=int, default=1280)
    parser.add_argument("--batch_size", type=int, default=32)
    args = parser.parse_args()

    examples = sentences("eng.train.gz", args.sentences)
    data = as_columns(examples)
    shared = {"num_train_epochs": 1, "per_device_train_batch_size": args.batch_size, "save_strategy": "no"}
    contenders = {
        "stock, default sampling": (stock_trainer, {}),
        "stock, group_by_length": (stock_trainer, {"train_sampling_strategy": "group_by_length"}),
        "hf-ner crf": (our_trainer, {}),
    }
    times = {}
    for name, (build, own) in contenders.items():
        # Two steps first, so that no one is timed while compiling or loading a library.
        for max_steps in (2, -1):
            with tempfile.TemporaryDirectory() as folder:
                trainer = build(args.encoder, data, output_dir=folder, max_steps=max_steps, **shared, **own)
                times[name] = seconds(trainer.train)

    words, peak = sum(len(example.words) for example in examples), matmul_peak()
    operations = 3 * encoder_operations(trainer.model, trainer.model.tokenizer, examples)
    print(f"{words:,} words; matrix-multiply peak {peak / 1e9:.0f} GFLOP/s")
    print_table(
        ["trainer", "words/s", "hf-ner is faster by", "share of peak"],
        (
            [name, f"{words / time:,.0f}", f"{time / times['hf-ner crf']:.2f}×", f"{operations / time / peak:.0%}"]
            for name, time in times.items()
        ),
    )


if __name__ == "__main__":
    main()
