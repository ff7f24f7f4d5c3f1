"""`hf-ner train`."""

import argparse

from hf_ner.cli.settings import Settings

_HELP = """\
usage: hf-ner train [CONFIG.yaml] --train DATA --output_dir DIR [--SETTING VALUE ...]

Train a model on labelled text. Flags override the YAML file, and have the same names as its keys.
Run the same command again to resume a run that was cut short.

  --train DATA             a file, a folder (with its validation and test files, if any) or a Hub dataset
  --validation DATA        by default, a tenth of the training data is held out
  --test DATA              scored once, at the end
  --output_dir DIR         where the model goes
  --model NAME             flat: crf (default), softmax; nested: span, layered, generative; many types: hierarchical;
                           small and fast: bilstm-crf, template-crf, memm, hmm
  --encoder NAME           a pretrained encoder, or a trained model to go on from (FacebookAI/xlm-roberta-base)
  --hierarchy FILE         YAML of parent: [children], for the hierarchical model
  --template FILE          CRF++ feature templates, for template-crf and memm
  --partial                words with no label may be entities too; --complete_for TYPES says of which that is not so
  --replace_mentions P     augment few examples with other mentions of the same type
  --flatten outer|inner    train a flat model on nested data
  --learning_rate RATE     by default, from the encoder's width
  --num_train_epochs N     by default, from the size of the data
  --overwrite_output_dir   replace the model in output_dir
  --push_to_hub            upload the model as --hub_model_id; the repo is private unless --public
  --help_all               list every setting: the reader's, each model's, and all of TrainingArguments
"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Most settings are known only once torch is imported, so `Settings` parses them all, and help stays quick."""
    parser.format_help = lambda: _HELP  # type: ignore[method-assign]
    parser.set_defaults(words=[])


def run(args: argparse.Namespace) -> None:
    if not args.words:
        print(_HELP)
        raise SystemExit(2)
    settings = Settings(args.words)
    from hf_ner.cli.training_help import describe_settings
    from hf_ner.cli.training_run import train

    if "help_all" in settings.given:
        print(describe_settings())
    else:
        train(settings)
