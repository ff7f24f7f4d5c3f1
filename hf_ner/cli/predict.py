"""`hf-ner predict`."""

import argparse
import os
import sys
from pathlib import Path

from hf_ner.cli.flags import add_overwrite_argument, keywords
from hf_ner.cli.model_options import add_model_arguments
from hf_ner.cli.reading import add_read_arguments, read_options
from hf_ner.data.converting import SUFFIXES, ExampleOutput
from hf_ner.data.example import Example
from hf_ner.data.texts import read_texts
from hf_ner.data.writing import Record
from hf_ner.evaluation.highlight import highlight
from hf_ner.inference import ModelOptions, predict
from hf_ner.modeling.errors import NerError

_MAX_NBEST = 1000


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
    if args.text and args.file:
        raise NerError("Give either a file or --text, not both.")
    if not args.text and not args.file and sys.stdin.isatty():
        raise NerError("Give a file to tag, or --text, or pipe text in.")
    if args.file and " " in args.file and not os.path.exists(os.path.expanduser(args.file)):  # noqa: PTH110, PTH111
        raise NerError(f"There is no file {args.file!r:.80}. To tag that text itself, put --text before it.")
    data = None if args.text else args.file or "-"
    if args.columns or args.marginals or args.nbest is not None:
        return _write_columns(args, data)
    in_colour = args.text and sys.stderr.isatty() and "NO_COLOR" not in os.environ
    predict(data=data, on_tagged=_show if in_colour else None, **keywords(args, "file", "columns"))


def _show(text: str, entities: list[Record]) -> None:
    print(highlight(text, entities).ansi(), file=sys.stderr)


def _write_columns(args: argparse.Namespace, data: str | None) -> None:
    if args.nbest is not None and not 1 <= args.nbest <= _MAX_NBEST:
        raise NerError(f"--nbest must be between 1 and {_MAX_NBEST:,}, not {args.nbest}.")
    if args.min_score is not None or args.least_confident is not None or int(os.environ.get("WORLD_SIZE", 1)) > 1:
        raise NerError("--columns tags every word in one process, with no --min_score or --least_confident.")
    if args.to not in (None, "conll"):
        raise NerError(f"--columns writes CoNLL, not {args.to}. Leave one of the two flags out.")
    from hf_ner.classic.crfpp import crf_test
    from hf_ner.classic.model import ClassicModel

    running = ModelOptions.take(keywords(args))
    target = ExampleOutput(args.output, "predict", [data, *running.files], args.overwrite, "conll")
    if not isinstance(model := running.pipeline(args.model).tagger, ClassicModel):
        raise NerError(
            "--columns is for a template CRF, an MEMM or an HMM, with no dictionary or patterns beside it. "
            "Otherwise, use --to conll."
        )
    reading, source = read_options(args), data or map(Example, args.text)
    if data and (args.whole_files or not (data == "-" or Path(data).is_file())):
        source = read_texts(data, reading, args.whole_files, args.split)
    with target.text() as output:
        output.writelines(crf_test(model, source, reading, args.marginals, args.nbest))
