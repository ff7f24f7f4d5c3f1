"""Training and tagging on one GPU, beside the stock model in fp16 with SDPA. Each tags with the model it trained."""

import argparse
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from common import MINILM, conll, print_table, seconds, sentences
from datasets import Dataset
from stock_peer import as_columns, stock_trainer
from transformers import Trainer, TrainerCallback, pipeline

import hf_ner
from hf_ner.data.reading import read_examples

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
SENTENCES_PER_DOCUMENT = 60
Tag = Callable[[list[str]], Any]


class EpochClock(TrainerCallback):
    """Times the last epoch. The first has the compiling and the allocating."""

    def on_epoch_begin(self, *_: Any, **__: Any) -> None:
        self.began = time.perf_counter()

    def on_epoch_end(self, *_: Any, **__: Any) -> None:
        torch.get_device_module(DEVICE).synchronize()
        self.seconds = time.perf_counter() - self.began


def our_trainer(encoder: str, data: Dataset, **arguments: Any) -> Trainer:
    model = hf_ner.BertCrfForTokenClassification.from_encoder_pretrained(encoder, labels=hf_ner.entity_labels(data))
    return hf_ner.NerTrainer(model, hf_ner.NerTrainingArguments(**arguments), train_dataset=data)


def train(build: Callable[..., Trainer], batch_size: int) -> tuple[Trainer, float]:
    with tempfile.TemporaryDirectory() as folder:
        quiet = {"output_dir": folder, "save_strategy": "no", "disable_tqdm": True}
        trainer = build(num_train_epochs=2, per_device_train_batch_size=batch_size, fp16=DEVICE == "cuda", **quiet)
        trainer.add_callback(clock := EpochClock())
        trainer.train()
    return trainer, clock.seconds


@torch.inference_mode()
def bare_tags(model: Any, tokenizer: Any, batch_size: int, texts: list[str]) -> list[Any]:
    """Each subword's likeliest tag, from batches sorted by length. It stops short of words, entities and scores."""
    texts, found = sorted(texts, key=len), []
    for first in range(0, len(texts), batch_size):
        windows = {"truncation": True, "max_length": 256, "stride": 32, "return_overflowing_tokens": True}
        inputs = tokenizer(texts[first : first + batch_size], padding=True, return_tensors="np", **windows)
        tensors = {name: torch.from_numpy(inputs[name]).to(DEVICE) for name in ("input_ids", "attention_mask")}
        found.append(model(**tensors).logits.argmax(-1))
    return [tags.cpu() for tags in found]


def tagging_row(taggers: Sequence[Tag], texts: list[str], documents: list[str], words: int) -> list[str]:
    """For each workload, the best of `taggers`, which differ in batch size."""
    cells = []
    for workload in (texts, documents):
        taggers[0](workload[: len(workload) // 8 + 1])
        times = [seconds(partial(tag, workload)) for tag in taggers]
        fastest = taggers[times.index(min(times))]
        cells.append(f"{words / min(*times, *(seconds(partial(fastest, workload)) for _ in range(2))):,.0f}")
    latencies = [seconds(partial(taggers[0], [text])) for text in texts[:100]]
    return [*cells, f"{1000 * statistics.median(latencies):.1f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--encoders", nargs="+", default=[MINILM, "google-bert/bert-base-cased"])
    parser.add_argument("--sentences", type=int, default=2000, help="to train on, and to tag")
    parser.add_argument("--batch_size", type=int, default=32, help="in training")
    args = parser.parse_args()

    examples, test = (
        sentences("eng.train.gz", args.sentences),
        list(read_examples(conll("eng.testb")))[: args.sentences],
    )
    data, texts = as_columns(examples), [example.text for example in test]
    firsts = range(0, len(texts), SENTENCES_PER_DOCUMENT)
    documents = [" ".join(texts[first : first + SENTENCES_PER_DOCUMENT]) for first in firsts]
    trained_words, tagged_words = (sum(len(example.words) for example in part) for part in (examples, test))
    # cuDNN's attention compiles for each new shape. hf-ner goes without it, and so may the peer.
    torch.backends.cuda.enable_cudnn_sdp(False)
    rows = []
    for encoder in args.encoders:
        by_length = {"train_sampling_strategy": "group_by_length", "learning_rate": 1e-4}
        stock, stock_time = train(partial(stock_trainer, encoder, data, **by_length), args.batch_size)
        ours, our_time = train(partial(our_trainer, encoder, data), args.batch_size)
        model, tokenizer = stock.accelerator.unwrap_model(stock.model, keep_fp32_wrapper=False), stock.processing_class
        model = model.eval().to(torch.float16 if DEVICE == "cuda" else torch.float32)
        assert model.config._attn_implementation == "sdpa"
        ner = pipeline("ner", model, tokenizer=tokenizer, aggregation_strategy="first", stride=32, device=DEVICE)
        our_model = ours.accelerator.unwrap_model(ours.model, keep_fp32_wrapper=False).eval()
        contenders = {
            "stock Trainer and pipeline": (stock_time, [partial(ner, batch_size=size) for size in (32, 128)]),
            "stock model, tags only": (None, [partial(bare_tags, model, tokenizer, size) for size in (64, 256, 1024)]),
            "hf-ner crf": (our_time, [hf_ner.NerPipeline(our_model, device=DEVICE)]),
        }
        for name, (epoch, taggers) in contenders.items():
            training = f"{trained_words / epoch:,.0f}" if epoch else ""
            rows.append([encoder.split("/")[-1], name, training, *tagging_row(taggers, texts, documents, tagged_words)])
            print(*rows[-1], sep="; ", file=sys.stderr)

    print(torch.cuda.get_device_name() if DEVICE == "cuda" else "No GPU, so fp32 on the CPU")
    speeds = ["training, words/s", "sentences, words/s", "documents, words/s", "one sentence, ms"]
    print_table(["encoder", "", *speeds], rows)


if __name__ == "__main__":
    main()
