"""`hf-ner export`."""

import argparse

from hf_ner.cli.reading import add_read_arguments, read_options
from hf_ner.data.reading import read_examples


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="a model's folder, or its name on the Hub")
    parser.add_argument("out", metavar="OUT", help="the folder to write")
    parser.add_argument("--int8", action="store_true", help="multiply in 8-bit integers; needs --validation")
    parser.add_argument(
        "--validation", action="append", metavar="DATA", help="labelled text to compare the export and the original on"
    )
    parser.add_argument("--split", help="of data that has several; by default validation, or else test")
    parser.add_argument(
        "--max_f1_loss", type=float, default=0.5, metavar="POINTS", help="refuse an export that loses more; 0.5 of 100"
    )
    parser.add_argument("--overwrite", action="store_true", help="replace an earlier export at OUT")
    add_read_arguments(parser)


def run(args: argparse.Namespace) -> None:
    examples = None
    if args.validation:
        examples = list(read_examples(args.validation, read_options(args), args.split, prefer=("validation", "test")))
    from hf_ner.shipping.export import export_onnx

    comparison = export_onnx(
        args.model,
        args.out,
        int8=args.int8,
        validation=examples,
        max_f1_loss=args.max_f1_loss,
        overwrite=args.overwrite,
    )
    print(f"Wrote {args.out}." + (f" {comparison}." if comparison else ""))
