"""Training speed at default settings, beside the stock `Trainer` in its fastest set-up: bf16 and batches by length."""

import argparse
import logging
import random
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from typing import Any

import datasets
import torch
import transformers
from common import MINILM, matmul_peak, print_table, processor, sentences
from stock_peer import as_columns, stock_trainer
from transformers import AutoTokenizer, Trainer, TrainerCallback

from hf_ner import BertCrfForTokenClassification, NerTrainer, NerTrainingArguments, entity_labels
from hf_ner.data.example import Example
from hf_ner.kernels.cpu_layers import has_native_bf16

# How many steps are timed on each encoder. Each divides the 50 batches that `group_by_length` sorts together.
STEPS = {MINILM: 50, "google-bert/bert-base-cased": 10}
SORTED_BATCHES, WARM_UP = 50, 3
HAS_BF16 = has_native_bf16(torch.device("cpu"))


class Meter(TrainerCallback):
    """Counts the subwords, without padding, and the seconds of the steps after the warm-up."""

    def __init__(self) -> None:
        self.subwords = 0

    def count(self, model: torch.nn.Module, args: Any, batch: dict[str, Any]) -> None:
        self.subwords += int(batch["attention_mask"].sum())

    def on_step_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        self.end = time.perf_counter()
        if state.global_step == WARM_UP:
            self.start, self.subwords = self.end, 0


def ours(encoder: str, examples: list[Example], **arguments: Any) -> Trainer:
    """On the whole training file, since a small one would leave the optimizer fewer embeddings to update."""
    data = as_columns(examples)
    model = BertCrfForTokenClassification.from_encoder_pretrained(encoder, labels=entity_labels(data))
    return NerTrainer(model, NerTrainingArguments(**arguments), train_dataset=data)


def stock(encoder: str, examples: list[Example], **arguments: Any) -> Trainer:
    """On an even sample of the batches that `group_by_length` makes. Its own first steps get the longest ones."""
    size, tokenizer = arguments["per_device_train_batch_size"], AutoTokenizer.from_pretrained(encoder)
    pool = sorted(examples[: SORTED_BATCHES * size], key=lambda example: len(tokenizer.tokenize(example.text)))
    stride = SORTED_BATCHES // STEPS[encoder]
    batches = [pool[size * number : size * (number + 1)] for number in range(stride // 2, SORTED_BATCHES, stride)]
    random.Random(0).shuffle(batches)
    data = as_columns([example for batch in batches[-WARM_UP:] + batches for example in batch])
    return stock_trainer(encoder, data, bf16=HAS_BF16, train_sampling_strategy="sequential", **arguments)


def measure(build: Any, encoder: str, examples: list[Example], batch_size: int) -> tuple[float, float]:
    """Subwords a second, and the operations a second that they need in the encoder's linear layers."""
    logging.disable(logging.WARNING)
    datasets.disable_progress_bars()
    transformers.logging.disable_progress_bar()
    sys.stdout, meter = sys.stderr, Meter()
    with tempfile.TemporaryDirectory() as folder:
        arguments = {"per_device_train_batch_size": batch_size, "max_steps": WARM_UP + STEPS[encoder]}
        arguments |= {"output_dir": folder, "save_strategy": "no", "disable_tqdm": True, "use_cpu": True}
        trainer = build(encoder, examples, **arguments)
        trainer.add_callback(meter)
        trainer.model.register_forward_pre_hook(meter.count, with_kwargs=True)
        trainer.train()
    named = trainer.model.named_parameters()
    weights = sum(weight.numel() for name, weight in named if ".layer." in name and weight.ndim == 2)
    speed = meter.subwords / (meter.end - meter.start)
    return speed, 6 * weights * speed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--encoders", nargs="+", choices=STEPS, default=list(STEPS))
    parser.add_argument("--batch_sizes", nargs="+", type=int, default=[16, 32])
    args = parser.parse_args()

    examples, rows = sentences("eng.train.gz", 14_000), []
    peak = matmul_peak(torch.bfloat16 if HAS_BF16 else torch.float32)
    print(f"{processor()}; {'bf16' if HAS_BF16 else 'fp32'} matrix-multiply peak {peak / 1e9:.0f} GFLOP/s")
    # A process for each run, so that neither side gets the other's allocator settings or compiled products.
    context = get_context("forkserver")
    context.set_forkserver_preload(["__main__"])
    with ProcessPoolExecutor(1, context, max_tasks_per_child=1) as runner:
        for encoder in args.encoders:
            for size in args.batch_sizes:
                peer, own = (runner.submit(measure, side, encoder, examples, size).result() for side in (stock, ours))
                speeds = f"{peer[0]:,.0f}", f"{own[0]:,.0f}", f"{own[0] / peer[0]:.2f}×"
                rows.append([encoder.split("/")[1], str(size), *speeds, f"{peer[1] / peak:.0%}, {own[1] / peak:.0%}"])
    print_table(["encoder", "batch size", "stock, subwords/s", "hf-ner, subwords/s", "ratio", "shares of peak"], rows)


if __name__ == "__main__":
    main()
