"""`hf-ner predict`."""

import argparse
import os
import sys

from hf_ner.cli.flags import add_overwrite_argument, keywords
from hf_ner.cli.model_options import add_model_arguments
from hf_ner.cli.reading import add_read_arguments
from hf_ner.data.converting import SUFFIXES
from hf_ner.data.writing import Record
from hf_ner.evaluation.highlight import highlight
from hf_ner.inference import predict
from hf_ner.modeling.errors import NerError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_arguments(parser)
    parser.add_argument(
        "file", nargs="?", metavar="FILE", help="a text per line, JSONL, CSV or any labelled data; by default stdin"
    )
    parser.add_argument("--text", action="append", help="tag this text instead of a file; may be repeated")
    parser.add_argument("--whole_files", action="store_true", help="each file is one text")
    parser.add_argument("--split", help="of data that has several; by default the test split")
    parser.add_argument("-o", "--output", metavar="OUT", help="such as found.jsonl, .csv, .xlsx or .parquet")
    parser.add_argument("--to", choices=SUFFIXES, help="default: what the extension of OUT says, or else jsonl")
    add_overwrite_argument(parser)
    parser.add_argument("--least_confident", type=int, metavar="N", help="write only the N texts to label next")
    group = parser.add_argument_group("columns", "The output of crf_test, for a template CRF, an MEMM or an HMM.")
    group.add_argument("--columns", action="store_true", help="write each word's row with its tag added, not JSONL")
    group.add_argument("--marginals", choices=("best", "all"), help="add the probability of that tag, or of all tags")
    group.add_argument("--nbest", type=int, metavar="N", help="write the N most probable taggings")
    add_read_arguments(parser)


def run(args: argparse.Namespace) -> None:
    if not args.text and not args.file and sys.stdin.isatty():
        raise NerError("Give a file to tag, or --text, or pipe text in.")
    if args.file and " " in args.file and not os.path.exists(os.path.expanduser(args.file)):  # noqa: PTH110, PTH111
        raise NerError(f"There is no file {args.file!r:.80}. To tag that text itself, put --text before it.")
    data = args.file or (None if args.text else "-")
    in_colour = args.text and sys.stderr.isatty() and "NO_COLOR" not in os.environ
    predict(data=data, on_tagged=_show if in_colour else None, **keywords(args, "file"))


def _show(text: str, entities: list[Record]) -> None:
    print(highlight(text, entities).ansi(), file=sys.stderr)
