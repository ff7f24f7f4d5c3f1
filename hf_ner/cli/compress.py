"""`hf-ner compress`."""

import argparse

import hf_ner
from hf_ner.cli.flags import keywords
from hf_ner.cli.reading import add_read_arguments


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="a model's folder, or its name on the Hub")
    parser.add_argument("out", metavar="OUT", help="a new folder to write")
    parser.add_argument(
        "--unlabelled", action="append", required=True, metavar="TEXT", help="text to distil on; labels are not used"
    )
    parser.add_argument(
        "--validation", action="append", required=True, metavar="DATA", help="labelled text to compare the models on"
    )
    parser.add_argument("--max_f1_loss", type=float, metavar="POINTS", help="the most that may be lost; 0.5 of 100")
    parser.add_argument("--max_minutes", type=float, metavar="MINUTES", help="then write the best model so far; 45")
    parser.add_argument(
        "--no_int8", dest="int8", action="store_false", help="write a model of MODEL's class, for GPUs, and not ONNX"
    )
    add_read_arguments(parser)


def run(args: argparse.Namespace) -> None:
    compression = hf_ner.compress(**keywords(args))
    print(f"{compression}\n\nWrote the last of these to {args.out}.")
