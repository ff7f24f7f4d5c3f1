"""How far default tagging is from fp32, and how far its scores move with the batch."""

import argparse
from collections.abc import Sequence
from itertools import islice
from typing import Any

import numpy as np
from common import print_table, processor

import hf_ner
from hf_ner.data.reading import read_examples

Scores = dict[tuple[int, int, int, str], float]  # by text, start, end and type


def scores(ner: Any, texts: Sequence[str], **options: Any) -> Scores:
    found = enumerate(ner(texts, **options))
    return {(text, e["start"], e["end"], e["entity_group"]): e["score"] for text, row in found for e in row}


def f1(found: Scores, expected: Any) -> str:
    return f"{200 * len(found.keys() & expected) / (len(found) + len(expected)):.2f}"


def movement(found: Scores, expected: Scores) -> str:
    changes = [abs(found[entity] - expected[entity]) for entity in found.keys() & expected.keys()]
    return f"{np.mean(changes):.1g}, {np.max(changes):.1g}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pairs", nargs="+", metavar="MODEL=DATA")
    parser.add_argument("--sentences", type=int, help="read only the first so many")
    parser.add_argument("--alone", type=int, default=300, help="how many to tag one at a time too")
    args = parser.parse_args()

    rows = []
    for name, data in (pair.split("=") for pair in args.pairs):
        examples = list(islice(read_examples(data), args.sentences))
        texts = [example.text for example in examples]
        gold = {(text, e.start, e.end, e.label) for text, each in enumerate(examples) for e in each.entities}
        exact, fast = scores(hf_ner.load(name, dtype="float32"), texts), scores(ner := hf_ner.load(name), texts)
        alone = scores(ner, texts[: args.alone], batch_size=1)
        agreement = [f"{len(exact):,}", f"{f1(fast, exact.keys())}%", f1(exact, gold), f1(fast, gold)]
        rows.append([name, *agreement, movement(fast, exact), movement(alone, fast)])
    print(processor())
    moves = (f"mean and largest change of a score {against}" for against in ("from fp32", "when tagged alone"))
    print_table(["model", "entities", "agree", "F1 in fp32", "F1 by default", *moves], rows)


if __name__ == "__main__":
    main()
