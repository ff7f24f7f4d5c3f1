"""`hf-ner split`."""

import argparse

from hf_ner.cli.flags import add_overwrite_argument, keywords
from hf_ner.cli.reading import add_read_arguments
from hf_ner.data.splitting import split
from hf_ner.evaluation.tables import Table, format_table


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("data", metavar="DATA", nargs="+", help="files, folders, Hub datasets, or - for stdin")
    parser.add_argument("output", metavar="OUT", help="the folder for train.jsonl, validation.jsonl and test.jsonl")
    parser.add_argument("--by", metavar="FIELD", help="also keep together the records that have the same value here")
    parser.add_argument("--validation_share", type=float, metavar="SHARE", help="of the examples (0.1)")
    parser.add_argument("--test_share", type=float, metavar="SHARE", help="of the examples (0.1)")
    parser.add_argument("--seed", type=int, help="decides what goes where (42)")
    parser.add_argument("--split", help="which split of DATA to divide, if it has several")
    add_overwrite_argument(parser)
    add_read_arguments(parser)


def run(args: argparse.Namespace) -> None:
    sizes = split(**keywords(args))
    rows = [[name, f"{size:,}", f"{size / sum(sizes.values()):.1%}"] for name, size in sizes.items()]
    print(format_table(Table(["split", "examples", "share"], rows)))
