"""`hf-ner score`, and the flags and output that `evaluate` shares with it."""

import argparse
import json
from contextlib import suppress

from hf_ner.cli.flags import add_overwrite_argument, add_type_arguments, keywords
from hf_ner.cli.reading import add_read_arguments
from hf_ner.evaluation.report import Report
from hf_ner.evaluation.scoring import score


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("gold", metavar="GOLD", help="labelled text: a file, a folder or a Hub dataset")
    parser.add_argument("predicted", metavar="PREDICTED", help="the same texts with predicted labels; - is stdin")
    parser.add_argument("--split", help="the split of GOLD (default: test, or else validation)")
    parser.add_argument("--against", action="append", metavar="OTHER", help="other predictions, for a paired test")
    parser.add_argument(
        "--strict", action="store_true", help="a predicted run of tags that is ill-formed (O I-LOC) is no entity"
    )
    parser.add_argument("--hierarchy", action="append", metavar="FILE", help="a YAML tree, to score each of its levels")
    parser.add_argument(
        "--predicted_tag_column", metavar="COLUMN", help="where the predictions are, if not in --tag_column"
    )
    add_report_arguments(parser)
    add_read_arguments(parser)


def run(args: argparse.Namespace) -> None:
    print_report(score(**keywords(args, "json")), args.json)


def add_report_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("the report")
    group.add_argument("--json", action="store_true", help="print one JSON object instead of tables")
    group.add_argument("--html", metavar="FILE", help="also write a page that shows each error in its text")
    add_overwrite_argument(group)
    group.add_argument(
        "--train", action="append", metavar="DATA", help="the training data, to score unseen names and rare types apart"
    )
    group.add_argument(
        "--precision", type=_share, metavar="P", help="find the lowest score threshold that reaches P, such as 0.95"
    )
    add_type_arguments(parser)


def print_report(report: Report, as_json: bool) -> None:
    print(json.dumps(report.to_dict(), ensure_ascii=False) if as_json else report.to_text(), flush=True)


def _share(text: str) -> float:
    with suppress(ValueError):
        if 0 < (share := float(text)) <= 1:
            return share
    raise argparse.ArgumentTypeError(f"{text} is not a share above 0 and up to 1, such as 0.95.")
