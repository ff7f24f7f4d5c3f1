"""`hf-ner import-crfpp`."""

import argparse
from typing import get_args

import hf_ner
from hf_ner.classic.options import WordRule
from hf_ner.cli.flags import keywords


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("path", metavar="MODEL.txt", help="the text model that `crf_learn -t` wrote")
    parser.add_argument("--output_dir", required=True, metavar="DIR", help="the folder to write")
    parser.add_argument("--overwrite_output_dir", action="store_true", help="replace a model in DIR")
    parser.add_argument("--encoding", help="of MODEL.txt; by default it is recognised")
    group = parser.add_argument_group("raw text", "How to give it the rows that the model was trained on.")
    group.add_argument("--word_rule", choices=get_args(WordRule), help="by default, from the model's words")
    group.add_argument("--column_names", metavar="A,B", help="the built-in columns that rebuild columns 1, 2...")
    group.add_argument("--dictionary", action="append", metavar="[TYPE=]FILE", help="names for the `dictionary` column")


def run(args: argparse.Namespace) -> None:
    model = hf_ner.import_crfpp(**keywords(args))
    print(f"Wrote {args.output_dir}: {len(model.config.tags)} tags, {model.config.training['features']:,} features.")
