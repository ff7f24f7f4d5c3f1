"""`hf-ner score GOLD PREDICTED`: the report of `evaluate`, for the output of any tagger."""

import argparse
import json
import logging
from dataclasses import replace
from pathlib import Path

from hf_ner.cli.reading import add_read_arguments, read_options
from hf_ner.cli.reporting import add_report_arguments, emit_report, training_examples
from hf_ner.data.example import Example
from hf_ner.data.options import ReadOptions
from hf_ner.data.reading import read_examples
from hf_ner.data.yaml_files import read_hierarchy
from hf_ner.evaluation.scoring import Pair, line_up
from hf_ner.evaluation.report import Report, build_report

logger = logging.getLogger(__name__)

SCORED_SPLITS = ("test", "validation")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("gold", metavar="GOLD", help="labelled text: a file, a folder or a Hub dataset")
    parser.add_argument("predicted", metavar="PREDICTED", help="the same texts with predicted labels; - is stdin")
    parser.add_argument("--split", help="the split of GOLD (default: test, or else validation)")
    parser.add_argument("--against", metavar="OTHER", help="a second file of predictions, for a paired test")
    parser.add_argument(
        "--strict", action="store_true", help="a predicted run of tags that is ill-formed (O I-LOC) is no entity"
    )
    parser.add_argument("--hierarchy", metavar="FILE", help="a YAML tree of types, to score each of its levels")
    parser.add_argument(
        "--predicted_tag_column", metavar="COLUMN", help="where the predictions are, if not in --tag_column"
    )
    add_report_arguments(parser)
    add_read_arguments(parser)


def run(args: argparse.Namespace) -> None:
    parents = read_hierarchy(args.hierarchy) if args.hierarchy else None
    gold = list(read_examples(args.gold, read_options(args), args.split, prefer=SCORED_SPLITS))
    report = build_report(_pairs(gold, args.predicted, args), parents=parents, train=training_examples(args))
    if args.against:
        report = report.compared_with(build_report(_pairs(gold, args.against, args)), args.against)
    _warn_if_types_differ(report)
    emit_report(report, args, title=f"{Path(args.predicted).name} against {Path(args.gold).name}")


def _pairs(gold: list[Example], source: str, args: argparse.Namespace) -> list[Pair]:
    # The flags describe GOLD. They would misread what `predict` wrote, which needs none.
    options = ReadOptions() if source == "-" or _is_our_jsonl(Path(source)) else read_options(args).unmarked()
    options = replace(options, strict=args.strict, tag_column=args.predicted_tag_column or options.tag_column)
    splits = [args.split] if args.split else SCORED_SPLITS
    return line_up(gold, read_examples(source, options, prefer=splits), args.gold, source)


def _is_our_jsonl(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        try:
            record = json.loads(file.readline())
        except (ValueError, RecursionError):
            return False
    return isinstance(record, dict) and record.keys() >= {"text", "entities"}


def _warn_if_types_differ(report: Report) -> None:
    """`PER` against `PERSON` scores zero, and looks like a bad model."""
    per_label = report.figures["per_label"]
    predicted = {entity.label for text in report.texts for entity in text.predicted}
    only_predicted = [label for label, scores in per_label.items() if not scores["support"]]
    only_gold = [label for label in per_label if label not in predicted]
    if only_predicted and only_gold:
        logger.warning(
            "Only the predictions have the types %s, and only the gold data has %s. Are they spelled differently?",
            only_predicted[:5],
            only_gold[:5],
        )
