"""Tagging speed beside the stock `pipeline("ner")`, with the same checkpoint and sentences."""

import argparse
from functools import partial

from common import encoder_operations, matmul_peak, print_table, seconds, sentences
from transformers import pipeline

import hf_ner

DEFAULT = "stock pipeline, default"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="dslim/bert-base-NER")
    parser.add_argument("--exports", nargs="*", default=[], help="folders that `hf-ner export` made of that model")
    parser.add_argument("--sentences", type=int, default=300)
    args = parser.parse_args()

    examples = sentences("eng.testb", args.sentences)
    texts, words = [example.text for example in examples], sum(len(example.words) for example in examples)
    stock = pipeline("ner", model=args.model)
    batched = {f"stock pipeline, batch size {size}": partial(stock, batch_size=size) for size in (4, 8, 32)}
    ours = {"hf-ner, default": hf_ner.load(args.model)} | {
        f"hf-ner, {name}": hf_ner.load(name) for name in args.exports
    }
    times = {}
    for name, tag in {DEFAULT: stock, **batched, **ours}.items():
        tag([example.text for example in sentences("eng.testa", 16)])
        times[name] = seconds(partial(tag, texts))

    best = min(time for name, time in times.items() if name not in ours)
    operations, peak = encoder_operations(stock.model, stock.tokenizer, examples), matmul_peak()
    print(f"{words:,} words; fp32 matrix-multiply peak {peak / 1e9:.0f} GFLOP/s")
    print_table(
        ["tagger", "words/s", "against stock default", "against stock's best", "share of fp32 peak"],
        (
            [
                name,
                f"{words / time:,.0f}",
                f"{times[DEFAULT] / time:.2f}×",
                f"{best / time:.2f}×",
                f"{operations / time / peak:.0%}",
            ]
            for name, time in times.items()
        ),
    )


if __name__ == "__main__":
    main()
