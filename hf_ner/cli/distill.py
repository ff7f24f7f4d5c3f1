"""`hf-ner distill`."""

import argparse
from itertools import takewhile

import hf_ner
from hf_ner.cli.spelling import check_spelling
from hf_ner.cli.train import print_run
from hf_ner.data.paths import user_path

_HELP = """\
usage: hf-ner distill [TEACHER...] [CONFIG.yaml] --unlabelled TEXT... --output_dir DIR [the settings of train]

Label raw text with each TEACHER and any rules, and train a student on that and on any labelled data. What the teachers
doubt, or differ on, is left unknown. Run the same command again to resume a run that was cut short.

  TEACHER                  a model's folder or Hub name, openai:MODEL or gliner:NAME
  --unlabelled TEXT...     a text per line, JSONL, CSV, a folder, or any labelled data, whose labels are not used
  --types FILE|A,B         what the models are to find; openai:MODEL also needs --base_url URL
  --dictionary [TYPE=]FILE names that teach too, or alone; also --patterns FILE and the other flags of annotate
  --train DATA             labelled data to mix in; also --validation and --test
  --model, --encoder       the student, as for train; --model bilstm-crf is the smallest
  --noisy_labels false     for a teacher that is nearly always right: train as long as on people's labels
  --confidence P           how sure a teacher must be of an entity, or of there being none (0.8)
  --balanced_share SHARE   keep up to this share of the entities instead, the surest of each type, in the proportions
                           of the labelled data (0.7 in self-training, and else 0, which is off)
  --gold_share SHARE       repeat the labelled data, up to 20 times, until it is this share of the whole (0.2)
  --keep_labels FILE       also save the teachers' labels here; --overwrite lets it replace any file but an input
  --help_all               list every setting of train
"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.format_help = lambda: _HELP  # type: ignore[method-assign]
    parser.set_defaults(words=[])


def run(args: argparse.Namespace) -> None:
    if not args.words:
        print(_HELP)
        raise SystemExit(2)
    teachers = list(takewhile(lambda word: not word.startswith("-") and not _is_config(word), args.words))
    words = args.words[len(teachers) :]
    check_spelling(words, with_teachers=True)
    from hf_ner.cli.settings import SettingsParser
    from hf_ner.data.output import Output
    from hf_ner.taggers.zero_shot import ZeroShotOptions
    from hf_ner.training.settings import DistillSettings

    parser = SettingsParser(DistillSettings, ZeroShotOptions)
    if "--help_all" in words:
        parser.print_help()
    else:
        settings = parser.settings(words)
        if "keep_labels" in settings and not words[0].startswith("-"):
            Output(settings["keep_labels"], "distill", words[:1], overwrite=True)  # The YAML file is an input too.
        print_run(lambda: hf_ner.distill(teachers, **settings))


def _is_config(word: str) -> bool:
    """A teacher is a folder or a name, and never a file."""
    path = user_path(word)
    return path.suffix.lower() in (".yaml", ".yml") or (path.exists() and not path.is_dir())
