"""`hf-ner train`."""

import argparse
import logging
import os
import sys
from collections.abc import Callable
from contextlib import redirect_stdout
from typing import TYPE_CHECKING

import hf_ner
from hf_ner.cli.spelling import check_spelling

if TYPE_CHECKING:
    from hf_ner.training.runs import RunResult

_HELP = """\
usage: hf-ner train [CONFIG.yaml] --train DATA --output_dir DIR [--SETTING VALUE ...]

Train a model on labelled text. Flags override the YAML file, and have the same names as its keys.
Run the same command again to resume a run that was cut short.

  --train DATA             a file, a folder (with any validation and test files) or a Hub dataset; several add up
  --validation DATA        by default, a tenth of the training data is held out, up to 1,000 examples
  --test DATA              scored once, at the end
  -o, --output_dir DIR     where the model goes
  --model NAME             flat: crf (default), softmax; nested: span, layered, generative; many types: hierarchical;
                           discontinuous: fragments, the default for such data;
                           small and fast: bilstm-crf, template-crf, memm, hmm
  --encoder NAME           a pretrained encoder, or a trained model to go on from (FacebookAI/xlm-roberta-base)
  --hierarchy FILE         YAML of parent: [children], for the hierarchical model
  --template FILE          CRF++ feature templates, for template-crf and memm
  --partial                words with no label may be entities too; --complete_for TYPES says of which that is not so
  --unlabelled TEXT        raw text to self-train on; the model is never worse for it on validation data
  --preset accurate        train adversarially and longer, in 2 to 3 times the time
  --flatten outer|inner    train a flat model on nested data
  --use_peft               train only a LoRA adapter and the head; see --lora_r and the rest in --help_all
  --learning_rate RATE     by default, from the encoder's width
  --num_train_epochs N     by default, from the size of the data
  --overwrite_output_dir   replace the model in output_dir
  --push_to_hub            upload the model as --hub_model_id; the repo is private unless --public
  --help_all               list every setting: the reader's, each model's, and all of TrainingArguments
"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Most settings are known only once torch is imported, so they are parsed later, and help stays quick."""
    parser.format_help = lambda: _HELP  # type: ignore[method-assign]
    parser.set_defaults(words=[])


def run(args: argparse.Namespace) -> None:
    if not args.words:
        print(_HELP)
        raise SystemExit(2)
    check_spelling(args.words)
    from hf_ner.cli.settings import SettingsParser

    parser = SettingsParser()
    if "--help_all" in args.words:
        parser.print_help()
    else:
        print_run(lambda: hf_ner.train(**parser.settings(args.words)))


def print_run(start: Callable[[], "RunResult"]) -> None:
    """Runs `start` with its progress on stderr, and prints its scores. Under a launcher, the first process does."""
    import datasets
    import torch

    from hf_ner.evaluation.tables import format_table, type_table

    is_first = os.environ.get("RANK", "0") == "0"
    datasets.disable_progress_bars()
    if not is_first:
        logging.getLogger("hf_ner").setLevel(logging.ERROR)
    with redirect_stdout(sys.stderr):
        result = start()
    if is_first:
        for split, scores in result.scores.items():
            print(f"Scores on the {split} split\n{format_table(type_table(scores))}\n")
    if torch.distributed.is_available() and torch.distributed.is_initialized():
        torch.distributed.destroy_process_group()
