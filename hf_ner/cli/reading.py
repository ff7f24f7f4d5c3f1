"""The flags that say how to read a file, shared by every command."""

import argparse
from collections.abc import Collection

from hf_ner.data.options import FORMATS, OFFSETS, ReadOptions
from hf_ner.data.schemes import SCHEMES

READ_FLAGS = {
    "format": f"one of {', '.join(FORMATS)}",
    "scheme": f"the tag scheme: {', '.join(SCHEMES)}",
    "encoding": "such as utf-8, gb18030 or cp1252",
    "tag_column": "the column or field with the labels: a name, or a number from 1; several columns as 3,4",
    "text_column": "the column or field with the words or the text",
    "offsets": f"what offsets count: {', '.join(OFFSETS)}",
    "tag_names": "the tags that integer tags stand for, in order: O,B-PER,I-PER",
    "dataset_config": "the configuration of a Hub dataset",
    "partial": "entities may be missing, so a word with no label is unknown rather than outside",
    "complete_for": "the only types of which no entity is missing: PER,LOC",
}
_ACTIONS = {"partial": "store_true", "complete_for": "append", "tag_names": "append"}


def add_read_arguments(parser: argparse.ArgumentParser, without: Collection[str] = ()) -> None:
    group = parser.add_argument_group("reading data", "Needed only where the data is not recognised.")
    for name, summary in READ_FLAGS.items():
        if name not in without:
            group.add_argument(f"--{name}", action=_ACTIONS.get(name, "store"), help=summary)


def read_options(args: argparse.Namespace) -> ReadOptions:
    """`strict` is not among them: it concerns one file of one command, which sets it itself."""
    return ReadOptions(**{name: value for name, value in vars(args).items() if name in READ_FLAGS})
