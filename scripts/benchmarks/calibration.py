"""The calibration error on conll2003's test set, beside the stock pipeline's: calibration.py MODEL [STOCK_MODEL]"""

import argparse
from collections.abc import Iterable, Sequence

from common import conll, print_table, sentences
from transformers import pipeline

import hf_ner
from hf_ner.data.example import Entity, Example
from hf_ner.data.reading import read_examples
from hf_ner.data.tagging import predictions
from hf_ner.evaluation.report import build_report


def row(name: str, pairs: Iterable[tuple[Example, Sequence[Entity]]]) -> list[str]:
    figures = build_report(pairs).to_dict()
    calibration = figures["calibration"]
    return [name, f"{calibration['entities']:,}", f"{100 * figures['f1']:.2f}", f"{calibration['ece']:.3f}"]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("stock", nargs="?", default="dslim/bert-base-NER")
    parser.add_argument("--sentences", type=int, default=800, help="for the stock pipeline, which is slow")
    args = parser.parse_args()
    ner, test = hf_ner.load(args.model), list(read_examples(conll("eng.testb")))
    rows = [row("hf-ner", predictions(ner, test))]
    ner.model.config.calibration = None
    rows.append(row("the same, uncalibrated", predictions(ner, test)))
    some = sorted(sentences("eng.testb", args.sentences), key=lambda example: len(example.text))
    stock = pipeline("ner", model=args.stock, aggregation_strategy="first", batch_size=16)
    found = stock([example.text for example in some])
    entities = ([Entity(e["start"], e["end"], e["entity_group"], float(e["score"])) for e in each] for each in found)
    rows.append(row(f'stock `pipeline("ner")`, {args.stock}', zip(some, entities, strict=True)))
    print_table(["", "predictions", "F1", "calibration error"], rows)
