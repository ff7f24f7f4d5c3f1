"""`hf-ner convert`: labelled text as JSONL, CoNLL or brat."""

import argparse
import logging
from dataclasses import replace
from pathlib import Path

from hf_ner.data.exporting import brat_names, feature_width, fit_brat, fit_conll, write_brat, write_conll
from hf_ner.data.files import COMPRESSION_SUFFIXES
from hf_ner.data.output import Output
from hf_ner.data.reading import Rereadable
from hf_ner.data.report import Report
from hf_ner.data.schemes import SCHEMES, scheme_named
from hf_ner.data.writing import write_jsonl
from hf_ner.modeling.errors import NerError

from .reading import add_read_arguments, read_options

logger = logging.getLogger(__name__)
_SCHEME_OF_SUFFIX = {
    ".conll": "iob2",
    ".bio": "iob2",
    ".iob": "iob2",
    ".iob2": "iob2",
    ".bmes": "bmes",
    ".bioes": "bioes",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("data", metavar="DATA", help="a file, a folder, a Hub dataset, or - for stdin")
    parser.add_argument("--to", choices=("jsonl", "conll", "brat"), help="default: jsonl, or conll if OUT is named so")
    parser.add_argument(
        "-o", "--output", metavar="OUT", type=Path, help="a file, or a folder for brat; default: stdout"
    )
    parser.add_argument("--overwrite", action="store_true", help="replace a file that is not this command's own output")
    parser.add_argument("--split", help="which split of DATA, if it has several")
    parser.add_argument("--to_scheme", help=f"the tags to write: {', '.join(SCHEMES)}; default: --scheme, or iob2")
    parser.add_argument("--layers", action="store_true", help="write nested entities as further columns of tags")
    parser.add_argument(
        "--lossy", action="store_true", help="go without the entities and marks that the format can't hold"
    )
    parser.add_argument("--no_notes", action="store_true", help="keep no record of spacing, ids and other fields")
    add_read_arguments(parser)


def run(args: argparse.Namespace) -> None:
    suffix = args.output.suffix.lower() if args.output else ""
    target = args.to or ("conll" if suffix in _SCHEME_OF_SUFFIX else "jsonl")
    _check_arguments(args, target, suffix)
    options = read_options(args)
    scheme = args.to_scheme or args.scheme or _SCHEME_OF_SUFFIX.get(suffix, "iob2")
    scheme_named(scheme)
    if target == "conll" and args.to_scheme is None:  # `--to conll --scheme bioes` speaks of the output.
        options = replace(options, scheme=None)
    examples = Rereadable(args.data, options, args.split)
    if target == "brat":
        _to_brat(examples, args)
    elif target == "conll":
        _to_conll(examples, scheme, args)
    else:
        with args.target.text() as output:
            write_jsonl(examples, output)
    if args.output:
        logger.info("Wrote %s", args.output)


def _check_arguments(args: argparse.Namespace, target: str, suffix: str) -> None:
    if target != "conll" and (args.to_scheme or args.layers):
        raise NerError("--to_scheme and --layers are for --to conll.")
    if suffix in COMPRESSION_SUFFIXES or (args.to is None and suffix in (".csv", ".tsv", ".xlsx", ".parquet", ".ann")):
        raise NerError(f"convert does not write {suffix} files. Choose jsonl, conll or brat with --to, uncompressed.")
    if target == "brat" and args.output is None:
        raise NerError("brat data is a folder. Name a new one with -o.")
    args.target = Output(args.output, "convert", [args.data], args.overwrite, folder=target == "brat")


def _to_conll(examples: Rereadable, scheme_name: str, args: argparse.Namespace) -> None:
    """A first pass finds the number of columns, and refuses before anything is written."""
    scheme, losses = scheme_named(scheme_name), Report()
    depth, widths = 1, set()
    for example in examples:
        depth = max(depth, len(fit_conll(example, scheme, args.layers, losses)[1]))
        widths.add(feature_width(example))
    _refuse_or_warn(losses, "CoNLL", args.lossy)
    with args.target.text() as output:
        write_conll(examples, output, scheme, depth, widths.pop() if len(widths) == 1 else 0, not args.no_notes)


def _to_brat(examples: Rereadable, args: argparse.Namespace) -> None:
    losses = Report()
    names = brat_names([fit_brat(example, losses).id for example in examples])
    _refuse_or_warn(losses, "brat", args.lossy)
    with args.target.folder() as draft:
        write_brat(examples, draft, names, not args.no_notes)


def _refuse_or_warn(losses: Report, name: str, lossy: bool) -> None:
    counts = "; ".join(map(str, losses.problems.values()))
    if counts and not lossy:
        raise NerError(f"{name} cannot hold {counts}. Convert --to jsonl, which can, or pass --lossy to go without.")
    if counts:
        logger.warning("Left out or changed, as %s cannot hold them: %s", name, counts)
