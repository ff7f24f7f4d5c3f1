"""`hf-ner distill`."""

import argparse

import hf_ner
from hf_ner.cli.spelling import check_spelling
from hf_ner.cli.train import print_run

_HELP = """\
usage: hf-ner distill TEACHER [CONFIG.yaml] --unlabelled TEXT... --output_dir DIR [the settings of train]

Label raw text with the model TEACHER, and train a student on that and on any labelled data. What the teacher is unsure
of is left unknown. Run the same command again to resume a run that was cut short.

  --unlabelled TEXT...     a text per line, JSONL, CSV, or any labelled data, whose labels are not used
  --train DATA             labelled data to mix in; also --validation and --test
  --model, --encoder       the student, as for train; --model bilstm-crf is the smallest
  --confidence P           how sure the teacher must be of an entity, or of there being none (0.8)
  --balanced_share SHARE   keep up to this share of the entities instead, the surest of each type, in the proportions
                           of the labelled data (0.7 in self-training, and else 0, which is off)
  --gold_share SHARE       repeat the labelled data, up to 20 times, until it is this share of the whole (0.2)
  --keep_labels FILE       also save the teacher's labels here; --overwrite lets it replace any file but an input
  --help_all               list every setting of train
"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.format_help = lambda: _HELP  # type: ignore[method-assign]
    parser.set_defaults(words=[])


def run(args: argparse.Namespace) -> None:
    if "--help_all" not in args.words and (not args.words or args.words[0].startswith("-")):
        print(_HELP)
        raise SystemExit(2)
    check_spelling(args.words[1:])
    from hf_ner.cli.settings import SettingsParser
    from hf_ner.data.output import Output
    from hf_ner.training.settings import DistillSettings

    parser = SettingsParser(DistillSettings)
    if "--help_all" in args.words:
        parser.print_help()
    else:
        teacher, *words = args.words
        settings = parser.settings(words)
        if "keep_labels" in settings and not words[0].startswith("-"):
            Output(settings["keep_labels"], "distill", words[:1], overwrite=True)  # The YAML file is an input too.
        print_run(lambda: hf_ner.distill(teacher, **settings))
