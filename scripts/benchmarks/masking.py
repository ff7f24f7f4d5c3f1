"""What masking leaks, and at what precision, beside Presidio at its defaults.

    python scripts/benchmarks/masking.py pii=MODEL conll2003=MODEL wnut17=MODEL [--test]

It needs the `presidio` extra and spaCy's en_core_web_lg. Without `--test` it scores the validation splits, at every
threshold. Both systems are counted by `count_leaks`, and each text is masked with those of its document.
"""

import argparse
import os
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from common import corpus, print_table

import hf_ner
from hf_ner.data.example import Example
from hf_ner.data.reading import read_examples
from hf_ner.masking.finding import Finder
from hf_ner.masking.masker import DEFAULT_THRESHOLD
from hf_ner.masking.recall import THRESHOLDS, Leaks, Validation, count_leaks, total

PATTERNS = Path(__file__).parents[2] / "configs/masking/patterns.yaml"
SAME_NAME = ("PERSON", "CREDIT_CARD", "DATE_TIME", "EMAIL_ADDRESS", "IBAN_CODE", "IP_ADDRESS", "NRP", "PHONE_NUMBER")
# The validation and test files, and Presidio's name for each of the types that it shares with the training data.
CORPORA = {
    "pii": ("dev.json.gz", "test.json.gz", {"GPE": "LOCATION", "DOMAIN_NAME": "URL"} | {n: n for n in SAME_NAME}),
    "conll2003": ("eng.testa", "eng.testb", {"PER": "PERSON"}),
    "wnut17": ("emerging.dev.conll", "emerging.test.annotated", {"person": "PERSON"}),
}


def read(name: str, file: str, types: Mapping[str, str]) -> list[Example]:
    """On pii, it is no mistake to mask the town in an address, or any other personal data outside `types`."""
    examples = list(read_examples(corpus(name, file)))
    if name != "pii":
        return examples
    others = [tuple((e.start, e.end) for e in example.entities if e.label not in types) for example in examples]
    return [replace(example, unknown=own) for example, own in zip(examples, others, strict=True)]


def presidio() -> Any:
    os.environ["TLDEXTRACT_PUBLIC_SUFFIX_LIST_URLS"] = ""  # Its own copy of the list will do.
    import spacy
    from presidio_analyzer import AnalyzerEngine

    if not spacy.util.is_package("en_core_web_lg"):
        sys.exit("Install spaCy's en_core_web_lg.")
    return AnalyzerEngine()


def timed(work: Callable[[], Any], examples: list[Example]) -> tuple[Any, str]:
    start = time.process_time()
    result = work()
    return result, f"{sum(len(example.text.split()) for example in examples) / (time.process_time() - start):,.0f}"


def row(system: str, leaks: Mapping[str, Leaks], speed: str = "") -> list[str]:
    each = total(leaks.values())
    by_type = ", ".join(f"{own.leaked} {label}" for label, own in leaks.items() if own.leaked and len(leaks) > 1)
    return [
        system,
        f"{each.leaked} of {each.entities:,}",
        f"{each.recall:.1%}",
        f"{each.precision:.1%}",
        speed,
        by_type,
    ]


def compare(name: str, model: str, analyzer: Any, is_test: bool) -> Iterator[list[str]]:
    dev, test, types = CORPORA[name]
    examples, wanted = read(name, test if is_test else dev, types), list(types.values())
    found, speed = timed(lambda: [analyzer.analyze(example.text, "en", wanted) for example in examples], examples)
    places = ([(each.start, each.end, each.entity_type) for each in own] for own in found)
    yield row("Presidio", count_leaks(zip(examples, places, strict=True), types), speed)

    ner = hf_ner.load(model)
    entities = ner([example.text for example in examples])
    places = (
        [(e["start"], e["end"], e["entity_group"]) for e in own if e["entity_group"] in types] for own in entities
    )
    yield row(
        "the model's entities", count_leaks(zip(examples, places, strict=True), {label: label for label in types})
    )
    systems = {"--mask": ner} | (
        {"--mask --patterns": hf_ner.Rules(patterns=PATTERNS).wrap(ner)} if name == "pii" else {}
    )
    for system, pipeline in systems.items():
        masker = hf_ner.Masker(pipeline, list(types))
        texts, ids = [example.text for example in examples], [example.document_id for example in examples]
        _, speed = timed(lambda: masker(texts, ids), examples)  # noqa: B023
        tagged = Validation(Finder(pipeline, list(types)), examples)
        for threshold in [DEFAULT_THRESHOLD] if is_test else THRESHOLDS:
            title, own_speed = (system, speed) if threshold == DEFAULT_THRESHOLD else (f"at {threshold:g}", "")
            yield row(title, tagged.leaks(dict.fromkeys(types, threshold)), own_speed)
    for recall in (0.95, 0.99) if is_test and name != "pii" else ():
        try:
            print(report := masker.tune(corpus(name, dev), recall), file=sys.stderr)
            thresholds = report.thresholds
            yield row(f"--recall {recall}, at {min(thresholds.values()):g}", tagged.leaks(thresholds))
        except hf_ner.NerError as error:
            print(error, file=sys.stderr)
            yield [f"--recall {recall}", "refused", "", "", "", ""]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+", metavar="CORPUS=MODEL")
    parser.add_argument("--test", action="store_true")
    args, analyzer = parser.parse_args(), presidio()
    for name, _, model in (each.partition("=") for each in args.models):
        header = [name, "leaked", "recall", "precision", "words/s", "by type"]
        print_table(header, list(compare(name, model, analyzer, args.test)))
        print(flush=True)


if __name__ == "__main__":
    main()
