"""`hf-ner audit`."""

import argparse
from itertools import takewhile
from pathlib import Path

import hf_ner
from hf_ner.cli.flags import keywords
from hf_ner.cli.spelling import check_spelling
from hf_ner.data.yaml_files import read_yaml_mapping
from hf_ner.modeling.errors import NerError

_HELP = """\
usage: hf-ner audit DATA... [CONFIG.yaml] [-o OUT] [the settings of train]

List the labels that are likeliest to be wrong, each with a suggestion. Every text is checked by a model that was
trained on the other folds. No model is kept. Run the same command again to resume after the last finished fold.

  -o, --output OUT      .jsonl, .json, .csv, .tsv, .xlsx or .parquet; by default, JSONL on standard output
  --to label-studio     write tasks instead, whose export is the corrected data
  --folds N             how many models to train (3)
  --split NAME          of data that has several; by default, train
  --model, --encoder    as for train; --model template-crf needs no download
  --overwrite           replace a file that is not an unedited output of audit
  --help_all            list every setting of train
"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.format_help = lambda: _HELP  # type: ignore[method-assign]
    parser.add_argument("-o", "--output", default="-")
    parser.add_argument("--to")
    parser.add_argument("--folds", type=int, default=None)
    parser.add_argument("--split")
    parser.add_argument("--overwrite", action="store_true")
    parser.set_defaults(words=[])


def run(args: argparse.Namespace) -> None:
    data = list(takewhile(lambda word: word == "-" or not word.startswith("-"), args.words))
    if not args.words:
        print(_HELP)
        raise SystemExit(2)
    if not data and "--help_all" not in args.words:
        raise NerError("Name the data before the settings, as in `hf-ner audit train.conll --model template-crf`.")
    config = [data.pop()] if len(data) > 1 and _is_config(data[-1]) else []
    words = args.words[len(data) :]
    check_spelling(words)
    import datasets

    from hf_ner.cli.settings import SettingsParser
    from hf_ner.data.output import Output

    parser = SettingsParser()
    if "--help_all" in words:
        return parser.print_help()
    Output(args.output, "audit", config, overwrite=True)  # The YAML file is an input too.
    datasets.disable_progress_bars()
    hf_ner.audit(data, **keywords(args, "words"), **parser.settings(words))


def _is_config(path: str) -> bool:
    """Rasa's data is YAML too."""
    return Path(path).suffix.lower() in (".yaml", ".yml") and "nlu" not in read_yaml_mapping(path)
