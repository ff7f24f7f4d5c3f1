"""What `distill` at its defaults makes of weak teachers, with MiniLM and 2,000 raw sentences of conll2003.

The student gets no gold label, to train or to validate on.
"""

import argparse
import random
import sys
import tempfile
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import chdir, redirect_stdout
from dataclasses import replace
from functools import partial
from itertools import chain, islice, product

from common import MINILM, print_table
from few_labels import shuffled, write

import hf_ner
from hf_ner.data.example import Example
from hf_ner.data.tagging import predictions
from hf_ner.evaluation.scores import Tally
from hf_ner.modeling.entities import Recognizer
from hf_ner.modeling.spans import Document, Schema, Span, TagOptions

TEACHERS = ("dictionary", "other-domain", "faulty-gold")
RAW, NAMES = 2000, 50
CONFUSED_WITH = {"LOC": "ORG", "ORG": "LOC", "MISC": "LOC", "PER": "ORG"}
# The chance that a name always has a fault, and again that any one mention has it.
FAULTS = {"missed": 0.1, "confused": 0.06, "edge": 0.04, "invented": 0.03}
MULTICONER_TYPES = {"Person": "PER", "Location": "LOC", "Group": "ORG"}


def dictionary(examples: Iterable[Example]) -> hf_ner.Rules:
    """The commonest names, each with its commonest type."""
    counts = Counter((entity.text_in(each.text), entity.label) for each in examples for entity in each.entities)
    types: dict[str, str] = {}
    for (name, label), _ in counts.most_common():
        types.setdefault(name, label)
    return hf_ner.Rules(dict(islice(types.items(), NAMES)))


class OtherDomain:
    """A model of multiconer2, which is lower-case sentences from Wikipedia, under conll2003's names for its types."""

    schema = Schema(sorted(MULTICONER_TYPES.values()))

    def __init__(self, folder: str) -> None:
        self.tagger = hf_ner.load(folder).tagger

    def tag(self, documents: Iterable[Document], options: TagOptions) -> Iterator[list[Span]]:
        names = {name: MULTICONER_TYPES.get(parent) for name, parent in self.tagger.schema.parents.items()}
        names |= MULTICONER_TYPES
        for spans in self.tagger.tag(documents, options):
            kept = (span for span in spans if span.label is None or names.get(span.label))
            yield [Span(span.start, span.end, names.get(span.label), span.score) for span in kept]


class FaultyGold:
    """Gold labels with an LLM's faults. Half of each kind go with the name, wherever it stands."""

    schema = Schema(sorted(CONFUSED_WITH))

    def __init__(self, examples: Iterable[Example], seed: int) -> None:
        self.gold, self.seed = {example.text: example for example in examples}, seed

    def tag(self, documents: Iterable[Document], options: TagOptions) -> Iterator[list[Span]]:
        return (self.schema.resolve(self._spans(self.gold[document.text])) for document in documents)

    def _spans(self, example: Example) -> Iterator[Span]:
        text, starts = example.text, [start for start, _ in example.words]

        def has(fault: str, start: int, end: int) -> bool:
            keys = text[start:end].lower(), f"{text} {start}"
            return any(random.Random(f"{self.seed} {fault} {key}").random() < FAULTS[fault] for key in keys)

        for entity in example.entities:
            start, end, place = entity.start, entity.end, starts.index(entity.start)
            if not has("missed", start, end):
                label = CONFUSED_WITH[entity.label] if has("confused", start, end) else entity.label
                if has("edge", start, end):  # It loses the first of several words, or takes in the word before.
                    start = starts[place + 1 if " " in text[start:end] else max(place - 1, 0)]
                yield Span(start, end, label, 1.0)
        for start, end in example.words[1:]:
            is_outside = not any(entity.start <= start < entity.end for entity in example.entities)
            if is_outside and text[start:end].istitle() and has("invented", start, end):
                yield Span(start, end, "MISC", 1.0)


def scores(ner: Recognizer, examples: Sequence[Example], types: Sequence[str]) -> str:
    tally = Tally()
    for example, found in predictions(ner, examples):
        tally.add(*([entity for entity in side if entity.label in types] for side in (example.entities, found)))
    f1, precision, recall = (100 * tally.scores()[name] for name in ("f1", "precision", "recall"))
    return f"{f1:.1f} ({precision:.0f}, {recall:.0f})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--multiconer2", default="outputs/multiconer2-minilm", help="the model of that config")
    parser.add_argument("--teachers", nargs="+", choices=TEACHERS, default=TEACHERS)
    parser.add_argument("--seeds", nargs="+", type=int, default=[1])
    parser.add_argument("--test", action="store_true", help="also score the test set")
    args = parser.parse_args()
    splits, rows = [shuffled(file, 0) for file in ("eng.testa", "eng.testb")[: 1 + args.test]], []
    for seed, name in product(args.seeds, args.teachers):
        gold = shuffled("eng.train.gz", seed)[:RAW]
        teacher = {
            "dictionary": partial(dictionary, gold),
            "other-domain": partial(OtherDomain, args.multiconer2),
            "faulty-gold": partial(FaultyGold, chain(gold, *splits), seed),
        }[name]()
        with tempfile.TemporaryDirectory() as folder, chdir(folder), redirect_stdout(sys.stderr):
            raw = write("raw.jsonl", (replace(example, entities=()) for example in gold))
            hf_ner.distill(teacher, unlabelled=raw, encoder=MINILM, seed=seed, output_dir="student")
            pair = Recognizer(teacher), hf_ner.load("student")
            figures = [scores(ner, split, teacher.schema.labels) for split in splits for ner in pair]
        rows.append([name, str(seed), *figures])
        print(*rows[-1], sep=" | ", file=sys.stderr, flush=True)
    columns = map(", ".join, product(["validation", "test"][: len(splits)], ["teacher", "student"]))
    print_table(["F1 (precision, recall)", "seed", *columns], rows)


if __name__ == "__main__":
    main()
