"""The flags and the output that `score` and `evaluate` share."""

import argparse
import json
import logging
from contextlib import suppress
from pathlib import Path

from hf_ner.cli.reading import read_options
from hf_ner.data.atomic import atomic_write
from hf_ner.data.example import Example
from hf_ner.data.reading import read_examples
from hf_ner.evaluation.html import History, Transitions
from hf_ner.evaluation.report import Report

logger = logging.getLogger(__name__)


def add_report_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("the report")
    group.add_argument("--json", action="store_true", help="print one JSON object instead of tables")
    group.add_argument(
        "--html", type=_page_path, metavar="FILE", help="also write a page that shows each error in its text"
    )
    group.add_argument(
        "--train", metavar="DATA", help="the training data, to score seen and unseen names and rare types apart"
    )
    group.add_argument(
        "--precision", type=_share, metavar="P", help="find the lowest score threshold that reaches P, such as 0.95"
    )


def training_examples(args: argparse.Namespace) -> list[Example] | None:
    """The examples of `--train`, for `build_report`."""
    if args.train is None:
        return None
    return list(read_examples(args.train, read_options(args).unmarked(), prefer=["train"]))


def emit_report(
    report: Report,
    args: argparse.Namespace,
    *,
    history: History | None = None,
    transitions: Transitions | None = None,
    title: str | None = None,
) -> None:
    """Print the report, and write its page if `--html` asks for it. The keywords are those of `render_html`."""
    if args.precision is not None:
        report = report.at_precision(args.precision)
    try:
        print(json.dumps(report.to_dict(), ensure_ascii=False) if args.json else report.to_text(), flush=True)
    finally:
        # A pipe into `head` must not cost the page, nor a bad path the figures.
        if args.html:
            from hf_ner.evaluation.html import render_html  # Jinja would slow every start.

            with atomic_write(args.html) as page:
                page.write(render_html(report, history=history, transitions=transitions, title=title))
            logger.info("Wrote %s", args.html)


def _share(text: str) -> float:
    with suppress(ValueError):
        if 0 < (share := float(text)) <= 1:
            return share
    raise argparse.ArgumentTypeError(f"{text} is not a share above 0 and up to 1, such as 0.95.")


def _page_path(name: str) -> Path:
    """Checked before the work starts. `--html gold.conll predicted.conll ...` must not overwrite the data."""
    path = Path(name).expanduser()
    if path.is_dir():
        raise argparse.ArgumentTypeError(f"{path} is a folder. Give a file name, such as {path / 'report.html'}.")
    if path.is_file() and path.stat().st_size and path.suffix.lower() not in (".html", ".htm"):
        raise argparse.ArgumentTypeError(f"{path} exists and is not a page. Give a name that ends in .html.")
    return path
