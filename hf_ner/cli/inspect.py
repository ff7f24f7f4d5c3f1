"""`hf-ner inspect`: what is in labelled data, and what is wrong with it."""

import argparse
import json
from collections.abc import Iterator
from typing import Any

from hf_ner.cli.flags import keywords
from hf_ner.cli.reading import add_read_arguments
from hf_ner.data.inspection import inspect
from hf_ner.data.report import Problem
from hf_ner.evaluation.tables import Table, format_table, printable

_BAR_LENGTH = 24
_LENGTH_NAMES = {
    "text_words": "text, in words",
    "text_characters": "text, in characters",
    "entity_characters": "entity, in characters",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "data", metavar="DATA", nargs="+", help="a file, a folder or a Hub dataset; several are compared"
    )
    parser.add_argument("--split", help="look at one split only")
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    add_read_arguments(parser)


def run(args: argparse.Namespace) -> None:
    summary = inspect(**keywords(args, "json"))
    print(json.dumps(summary, ensure_ascii=False) if args.json else "\n".join(map(printable, _lines(summary))))


def _lines(summary: dict[str, Any]) -> Iterator[str]:
    labels = summary["labels"]
    documents = f" in {summary['documents']:,} documents" if summary["documents"] else ""
    yield f"{summary['examples']:,} examples{documents}, {summary['entities']:,} entities, {len(labels):,} types"
    yield f"{summary['examples_without_entities']:,} without entities, {summary['repeated_texts']:,} repeated texts"
    if summary["partial_examples"]:
        yield f"{summary['partial_examples']:,} with partial labels"
    splits = summary["splits"]
    yield from _table(
        ["split", "examples", "entities"],
        [[name, split["examples"], split["entities"]] for name, split in splits.items()],
    )
    most = max(labels.values(), default=1)
    yield from _table(
        ["type", "entities", "share", ""],
        [
            [
                name,
                count,
                f"{count / summary['entities']:.1%}",
                "#" * round(_BAR_LENGTH * count / most),
            ]
            for name, count in labels.items()
        ],
    )
    lengths = summary["lengths"]
    yield from _table(
        ["length", "min", "median", "95%", "max"],
        [[title, *lengths[name].values()] for name, title in _LENGTH_NAMES.items() if name in lengths],
    )
    yield ""
    yield (
        "Nesting: {nested:,} inside another, {crossing:,} crossing, {same_span:,} on the same span as another, "
        "{discontinuous:,} discontinuous; depth {depth}"
    ).format(**summary["nesting"])
    yield "Problems:" if summary["problems"] else "Problems: none"
    yield from (f"  - {Problem(**problem)}" for problem in summary["problems"])
    yield f"Use --model {summary['model']}: {summary['model_reason']}."


def _table(header: list[str], rows: list[list[Any]]) -> Iterator[str]:
    if rows:
        cells = [[f"{cell:,}" if isinstance(cell, int) else cell for cell in row] for row in rows]
        yield from ["", *format_table(Table(header, cells)).split("\n")]
