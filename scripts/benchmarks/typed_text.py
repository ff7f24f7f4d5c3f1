"""A model's F1 on labelled text as it is, in other letter case, and with `@` or `#` before every entity."""

import argparse
import json
from bisect import bisect_left, bisect_right
from collections.abc import Callable
from dataclasses import replace
from itertools import pairwise

import hf_ner
from hf_ner.data.example import Entity, Example
from hf_ner.data.reading import read_examples
from hf_ner.data.tagging import predictions
from hf_ner.evaluation.scores import tally


def in_case(change: Callable[[str], str]) -> Callable[[Example], Example]:
    return lambda example: (
        replace(example, text=text) if len(text := change(example.text)) == len(example.text) else example
    )


def after_sign(sign: str) -> Callable[[Example], Example]:
    def change(example: Example) -> Example:
        places = sorted({entity.start for entity in example.entities})
        text = sign.join(example.text[start:end] for start, end in pairwise([0, *places, len(example.text)]))
        entities = (
            Entity(start + bisect_right(places, start), end + bisect_left(places, end), label)
            for start, end, label in ((each.start, each.end, each.label) for each in example.entities)
        )
        return Example(text, tuple(entities))

    return change


CHANGES = {
    "as it is": lambda example: example,
    "lower case": in_case(str.lower),
    "upper case": in_case(str.upper),
    "title case": in_case(str.title),
    "@": after_sign("@"),
    "#": after_sign("#"),
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("data")
    args = parser.parse_args()
    # As typed, a text does not come split into words.
    ner, examples = hf_ner.load(args.model), [Example(each.text, each.entities) for each in read_examples(args.data)]
    scores = {name: tally(predictions(ner, map(change, examples))).scores() for name, change in CHANGES.items()}
    print(json.dumps({name: round(100 * each["f1"], 2) for name, each in scores.items()}))
