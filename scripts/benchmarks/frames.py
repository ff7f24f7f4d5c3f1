"""What `add_entities` and the journal of `predict` cost, in processor time beside a plain call of the pipeline."""

import argparse
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import pandas as pd
from common import conll
from datasets import Dataset

import hf_ner
from hf_ner.data.texts import read_texts


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("--repeats", type=int, default=3)
    args = parser.parse_args()
    texts = [example.text for example in read_texts(conll("eng.testb"))]
    ner, frame, dataset = hf_ner.load(args.model), pd.DataFrame({"text": texts}), Dataset.from_dict({"text": texts})
    ner(texts[:300])  # The first call prepares the encoder.
    with tempfile.TemporaryDirectory() as folder:
        source, output = Path(folder, "texts.txt"), Path(folder, "found.jsonl")
        source.write_text("\n".join(texts), encoding="utf-8")
        calls: dict[str, Callable[[], object]] = {
            "`ner(list)`": lambda: ner(texts),
            "`add_entities`, pandas": lambda: hf_ner.add_entities(ner, frame, progress=False),
            "`add_entities`, `Dataset`": lambda: hf_ner.add_entities(ner, dataset, progress=False),
            "loading and `predict`, with no journal": lambda: hf_ner.predict(hf_ner.load(args.model), source, output),
            "loading and `predict`, resumable": lambda: hf_ner.predict(args.model, source, output),
        }
        least = dict.fromkeys(calls, float("inf"))
        for _ in range(args.repeats):  # In turns, so that a busy spell of the machine falls on them all.
            for name, call in calls.items():
                start = time.process_time()
                call()
                least[name] = min(least[name], time.process_time() - start)
    print(f"| {len(texts):,} sentences | seconds |\n|---|--:|")
    for name, seconds in least.items():
        print(f"| {name} | {seconds:.2f} |")


if __name__ == "__main__":
    main()
