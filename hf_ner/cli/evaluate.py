"""`hf-ner evaluate`."""

import argparse

from hf_ner.cli.flags import keywords
from hf_ner.cli.model_options import add_model_arguments
from hf_ner.cli.reading import add_read_arguments
from hf_ner.cli.score import add_report_arguments, print_report
from hf_ner.inference import evaluate


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_arguments(parser)
    parser.add_argument("data", metavar="DATA", nargs="+", help="labelled text: files, folders or Hub datasets")
    parser.add_argument("--split", help="of data that has several; by default test, or else validation")
    add_report_arguments(parser)
    add_read_arguments(parser)


def run(args: argparse.Namespace) -> None:
    print_report(evaluate(**keywords(args, "json")), args.json)
