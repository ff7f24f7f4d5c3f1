"""`hf-ner convert`."""

import argparse

from hf_ner.cli.flags import add_overwrite_argument, add_type_arguments, keywords
from hf_ner.cli.reading import add_read_arguments
from hf_ner.data.converting import SUFFIXES, convert
from hf_ner.data.schemes import SCHEMES


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("data", metavar="DATA", nargs="+", help="files, folders, Hub datasets, or - for stdin")
    parser.add_argument("-o", "--output", metavar="OUT", help="a file, or a folder for brat; default: stdout")
    parser.add_argument("--to", choices=SUFFIXES, help="default: what the extension of OUT says, or else jsonl")
    add_overwrite_argument(parser)
    parser.add_argument("--split", help="which split of DATA, if it has several")
    parser.add_argument("--to_scheme", help=f"the tags to write: {', '.join(SCHEMES)}; default: --scheme, or iob2")
    parser.add_argument("--layers", action="store_true", help="write nested entities as further columns of tags")
    parser.add_argument(
        "--lossy", action="store_true", help="go without the entities and marks that the format can't hold"
    )
    parser.add_argument("--no_notes", action="store_true", help="keep no record of spacing, ids and other fields")
    add_type_arguments(parser)
    add_read_arguments(parser)


def run(args: argparse.Namespace) -> None:
    convert(**keywords(args))
