"""`hf-ner export`."""

import argparse

import hf_ner
from hf_ner.cli.reading import READ_FLAGS, add_read_arguments, read_options
from hf_ner.data.reading import read_examples
from hf_ner.modeling.errors import NerError

_KINDS = ("onnx", "transformers")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="a model's folder, or its name on the Hub")
    parser.add_argument("out", metavar="OUT", help="the folder to write")
    parser.add_argument(
        "--format",
        action="append",
        help="onnx, the default, or transformers for a plain token classifier; any other is the data's format",
    )
    parser.add_argument(
        "--unlabelled", action="append", metavar="TEXT", help="text to distil on, for --format transformers"
    )
    parser.add_argument("--int8", action="store_true", help="multiply in 8-bit integers; needs --validation")
    parser.add_argument(
        "--validation", action="append", metavar="DATA", help="labelled text to compare the export and the original on"
    )
    parser.add_argument("--split", help="of data that has several; by default validation, or else test")
    parser.add_argument(
        "--max_f1_loss", type=float, metavar="POINTS", help="refuse to lose more; 0.5 of 100, or 3 for transformers"
    )
    parser.add_argument("--overwrite", action="store_true", help="replace an earlier export at OUT")
    add_read_arguments(parser, without=("format",))


def run(args: argparse.Namespace) -> None:
    kinds, formats = ([name for name in args.format or () if (name in _KINDS) is is_kind] for is_kind in (True, False))
    if len(kinds) > 1 or len(formats) > 1:
        raise NerError("--format is given twice. Give it at most once for the export, and once for the data.")
    args.format, is_plain = formats[0] if formats else None, kinds == ["transformers"]
    if is_plain and (args.int8 or not args.validation):
        raise NerError("--format transformers needs --validation, to check the export on, and takes no --int8.")
    if args.unlabelled and not is_plain:
        raise NerError("An ONNX export is not distilled. Leave out --unlabelled, or add --format transformers.")
    examples = None
    if args.validation:
        examples = list(read_examples(args.validation, read_options(args), args.split, prefer=("validation", "test")))
    settings = {"validation": examples, "overwrite": args.overwrite}
    if args.max_f1_loss is not None:
        settings["max_f1_loss"] = args.max_f1_loss
    comparison: object
    if is_plain:
        settings |= {name: getattr(args, name) for name in READ_FLAGS}
        comparison = hf_ner.export_transformers(args.model, args.out, unlabelled=args.unlabelled or (), **settings)
    else:
        comparison = hf_ner.export_onnx(args.model, args.out, int8=args.int8, **settings)
    print(f"Wrote {args.out}." + (f" {comparison}." if comparison else ""))
