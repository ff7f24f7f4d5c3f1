"""`hf-ner import-crfpp`."""

import argparse
from pathlib import Path

from hf_ner.data.options import ReadOptions


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL.txt", help="the text model that `crf_learn -t` wrote")
    parser.add_argument("--output_dir", required=True, metavar="DIR", help="the folder to write")
    parser.add_argument("--overwrite_output_dir", action="store_true", help="replace a model in DIR")
    parser.add_argument("--encoding", help="of MODEL.txt; by default it is recognised")
    group = parser.add_argument_group("raw text", "How to give it the rows that the model was trained on.")
    group.add_argument(
        "--word_rule", choices=("words", "shapes", "characters", "jieba"), help="by default, from the model's words"
    )
    group.add_argument("--column_names", metavar="A,B", help="the built-in columns that rebuild columns 1, 2...")
    group.add_argument(
        "--dictionary", action="append", default=[], metavar="[TYPE=]FILE", help="names for the `dictionary` column"
    )


def run(args: argparse.Namespace) -> None:
    encoding = ReadOptions(encoding=args.encoding).encoding
    from hf_ner.classic.card import write_card
    from hf_ner.classic.crfpp import import_crfpp
    from hf_ner.evaluation.scores import HISTORY_NAME
    from hf_ner.taggers.dictionary import read_dictionary
    from hf_ner.training.checkpoints import refuse_to_overwrite

    refuse_to_overwrite(args)
    names, folder = read_dictionary(args.dictionary), Path(args.output_dir)
    model = import_crfpp(
        args.model, encoding=encoding, word_rule=args.word_rule, column_names=args.column_names, names=names
    )
    model.card = write_card(model, folder.absolute().name)
    model.save_pretrained(folder)
    (folder / HISTORY_NAME).unlink(missing_ok=True)
    print(f"Wrote {folder}: {len(model.config.tags)} tags, {model.config.training['features']:,} features.")
