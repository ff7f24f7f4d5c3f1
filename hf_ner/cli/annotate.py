"""`hf-ner annotate`: partial labels for raw text, from dictionaries and patterns."""

import argparse
import logging
from collections import Counter
from collections.abc import Sequence
from itertools import chain, islice
from pathlib import Path

from hf_ner.cli.model_options import add_rule_arguments, load_rules
from hf_ner.cli.reading import add_read_arguments, read_options
from hf_ner.data.output import Output
from hf_ner.data.texts import read_texts
from hf_ner.data.writing import write_jsonl
from hf_ner.modeling.errors import NerError

logger = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("text", metavar="TEXT", help="a text per line, JSONL, CSV, a folder, or - for stdin")
    parser.add_argument("-o", "--output", metavar="OUT", type=Path, help="write here instead of to stdout")
    parser.add_argument("--overwrite", action="store_true", help="replace a file that is not this command's own output")
    parser.add_argument("--whole_files", action="store_true", help="each file is one text")
    parser.add_argument("--split", help="of data that has several; by default the training split")
    parser.add_argument("--skip_unmatched", action="store_true", help="write only the texts that get a label")
    parser.add_argument("--complete_for", metavar="TYPES", help="the types of which the rules miss nothing: DATE,MONEY")
    add_rule_arguments(parser)
    add_read_arguments(parser, without=("partial", "complete_for"))


def run(args: argparse.Namespace) -> None:
    target = Output(args.output, "annotate", [args.text, *args.dictionary, *args.patterns], args.overwrite)
    options = read_options(args)
    texts = read_texts(args.text, options, args.whole_files, args.split, prefer=["train"])
    # A mistake in the file shows before a large dictionary takes its time to load.
    texts = chain(list(islice(texts, 1)), texts)
    rules = load_rules(args)
    complete_for = options.complete_types or ()
    if unknown := [name for name in complete_for if name not in rules.labels]:
        raise NerError(f"--complete_for names {unknown[0]!r}, but the rules' types are {_listed(rules.labels)}.")
    counts: Counter[str] = Counter()
    read = matched = 0
    with target.text() as output:
        for text in texts:
            example = rules.annotate(text, complete_for)
            counts.update(entity.label for entity in example.entities)
            read, matched = read + 1, matched + bool(example.entities)
            if example.entities or not args.skip_unmatched:
                write_jsonl([example], output)
    ranked = sorted(rules.labels, key=lambda label: -counts[label])
    found = _listed([f"{counts[label]:,} {label}" for label in ranked])
    logger.info("Labelled %s of %s texts: %s.", f"{matched:,}", f"{read:,}", found)


def _listed(items: Sequence[str]) -> str:
    return ", ".join(items[:20]) + ", ..." * (len(items) > 20)
