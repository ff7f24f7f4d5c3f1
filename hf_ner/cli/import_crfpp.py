"""`hf-ner import-crfpp`."""

import argparse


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
    from hf_ner.classic.crfpp import import_crfpp

    model = import_crfpp(
        args.model,
        args.output_dir,
        overwrite_output_dir=args.overwrite_output_dir,
        encoding=args.encoding,
        word_rule=args.word_rule,
        column_names=args.column_names,
        dictionary=args.dictionary,
    )
    print(f"Wrote {args.output_dir}: {len(model.config.tags)} tags, {model.config.training['features']:,} features.")
