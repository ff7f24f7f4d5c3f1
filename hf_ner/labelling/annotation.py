"""Partial labels for raw text, from dictionaries and patterns."""

import logging
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import chain, islice
from typing import Any

from hf_ner.data.converting import ExampleOutput
from hf_ner.data.example import Example
from hf_ner.data.options import ReadOptions
from hf_ner.data.splits import Source
from hf_ner.data.texts import read_texts
from hf_ner.modeling.errors import NerError
from hf_ner.options import take_arguments
from hf_ner.taggers.rules import Rules, rule_files

logger = logging.getLogger(__name__)


def annotate(
    data: Source,
    output: Source | None = None,
    *,
    complete_for: str | Sequence[str] = (),
    skip_unmatched: bool = False,
    whole_files: bool = False,
    split: str | None = None,
    overwrite: bool = False,
    **options: Any,
) -> dict[str, int]:
    """Labels raw text by rules, to train on where there are no labels yet. Returns the count of each type.

    The labels are partial: a word that no rule matches is unknown, not outside.

    ```python
    hf_ner.annotate("raw.txt", "labelled.jsonl", dictionary=["places.tsv", "PER=people.txt"])
    ```

    Args:
        data: A text per line, JSONL, a table, a folder, or `-` for standard input.
        output: Its extension decides the format. The default is JSONL on standard output.
        complete_for: The types of which the rules miss nothing.
        skip_unmatched: Write only the texts that get a label.
        whole_files: Each file is one text.
        split: Of data that has several. The default is the training split.
        overwrite: Replace a file that is not an unedited output of `annotate`.
        options: The arguments of `Rules`, such as `dictionary` and `patterns`, and of `ReadOptions`.
    """
    of_rules = take_arguments(options, Rules)
    target = ExampleOutput(output, "annotate", [data, *rule_files(of_rules)], overwrite)
    raw = read_texts(data, target.reading(ReadOptions(**options)), whole_files, split, prefer=["train"])
    # A mistake in the file shows before a large dictionary takes its time to load.
    first = list(islice(raw, 1))
    rules = Rules(**of_rules)
    complete = ReadOptions(complete_for=complete_for or None).complete_types or ()
    if unknown := [name for name in complete if name not in rules.labels]:
        raise NerError(f"--complete_for names {unknown[0]!r}, but the rules' types are {_shortened(rules.labels)}.")
    entities, texts = Counter(dict.fromkeys(rules.labels, 0)), Counter[bool]()

    def examples() -> Iterator[Example]:
        for text in chain(first, raw):
            example = rules.annotate(text, complete)
            entities.update(entity.label for entity in example.entities)
            texts[bool(example.entities)] += 1
            if example.entities or not skip_unmatched:
                yield example

    target.write(examples())
    found = _shortened([f"{count:,} {label}" for label, count in entities.most_common()])
    logger.info("Labelled %s of %s texts: %s.", f"{texts[True]:,}", f"{texts.total():,}", found)
    return dict(entities)


def _shortened(items: Sequence[str]) -> str:
    return ", ".join(items[:20]) + ", ..." * (len(items) > 20)
