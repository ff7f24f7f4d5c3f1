"""`hf-ner annotate`: partial labels for raw text, from dictionaries and patterns."""

import argparse

from hf_ner.cli.flags import add_overwrite_argument, comma_separated, keywords
from hf_ner.cli.model_options import add_rule_arguments
from hf_ner.cli.reading import add_read_arguments
from hf_ner.labelling.annotation import annotate


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("data", metavar="TEXT", help="a text per line, JSONL, CSV, a folder, or - for stdin")
    parser.add_argument("-o", "--output", metavar="OUT", help="such as labelled.jsonl; by default stdout")
    add_overwrite_argument(parser)
    parser.add_argument("--whole_files", action="store_true", help="each file is one text")
    parser.add_argument("--split", help="of data that has several; by default the training split")
    parser.add_argument("--skip_unmatched", action="store_true", help="write only the texts that get a label")
    parser.add_argument(
        "--complete_for", action="extend", type=comma_separated, metavar="TYPES", help="of these, the rules miss none"
    )
    add_rule_arguments(parser)
    add_read_arguments(parser, without=("partial", "complete_for"))


def run(args: argparse.Namespace) -> None:
    annotate(**keywords(args))
