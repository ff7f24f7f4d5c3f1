"""`hf-ner evaluate`."""

import argparse
import json
import logging
from pathlib import Path

from hf_ner.cli.model_options import add_model_arguments, known_labels, load_model
from hf_ner.cli.reading import add_read_arguments, read_options
from hf_ner.cli.reporting import add_report_arguments, emit_report, training_examples
from hf_ner.data.reading import read_examples
from hf_ner.data.tagging import predictions
from hf_ner.evaluation.report import build_report
from hf_ner.evaluation.scores import HISTORY_NAME

logger = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_arguments(parser)
    parser.add_argument("data", metavar="DATA", help="labelled text: a file, a folder or a Hub dataset")
    parser.add_argument("--split", help="of data that has several; by default test, or else validation")
    add_report_arguments(parser)
    add_read_arguments(parser)


def run(args: argparse.Namespace) -> None:
    examples = list(read_examples(args.data, read_options(args), args.split, prefer=("test", "validation")))
    train = training_examples(args)
    ner = load_model(args)
    config = ner.model.config
    labels = {entity.label for example in examples for entity in example.entities}
    if unknown := sorted(labels - set(known_labels(ner))):
        logger.warning("The model does not know these types, so they all count as missed: %s.", ", ".join(unknown))
    report = build_report(
        predictions(ner, examples),
        parents=config.parents() or None,
        label_counts=config.observed.label_counts or None,
        train=train,
    )
    history_file = Path(args.model, HISTORY_NAME)
    history = json.loads(history_file.read_text(encoding="utf-8")) if history_file.is_file() else None
    title = f"{Path(args.model).name} on {Path(args.data).name}"
    emit_report(report, args, history=history, transitions=ner.model.transition_table(), title=title)
