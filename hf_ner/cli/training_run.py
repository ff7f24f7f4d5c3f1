"""From a command's settings to a trained model and its report."""

import logging
import sys
from collections import ChainMap
from collections.abc import Iterable
from contextlib import redirect_stdout
from dataclasses import MISSING, Field, dataclass, fields
from typing import Any

import datasets

from hf_ner.cli.reading import READ_FLAGS
from hf_ner.cli.settings import Settings
from hf_ner.data.dataset import entity_labels, load_ner_dataset
from hf_ner.data.hierarchy import read_tree
from hf_ner.evaluation.tables import format_table, type_table
from hf_ner.modeling.configuration import option
from hf_ner.modeling.errors import NerError
from hf_ner.modeling.model import DEFAULT_ENCODER
from hf_ner.modeling.models import MODELS
from hf_ner.training.arguments import NerTrainingArguments
from hf_ner.training.checkpoints import refuse_to_overwrite
from hf_ner.training.trainer import NerTrainer

logger = logging.getLogger(__name__)


@dataclass
class Run:
    train: str | None = option(None, "A file, a folder or a Hub dataset.")
    validation: str | None = option(None, "By default, validation_share of the training data is held out.")
    test: str | None = option(None, "Scored once, at the end.")
    validation_share: float = option(0.1, "The share to hold out where there is no validation data.")
    model: str = option("crf", f"One of {', '.join(MODELS)}.")
    encoder: str = option(DEFAULT_ENCODER, "A pretrained encoder, or a trained model to go on from.")
    public: bool = option(False, "With push_to_hub, make a new repo public.")


def train(settings: Settings) -> None:
    run = Run(**settings.take(_types(fields(Run))))
    if (model_class := MODELS.get(run.model.lower())) is None:
        raise NerError(f"There is no model {run.model!r}. Choose from {', '.join(MODELS)}.")
    reading = settings.take(dict.fromkeys(READ_FLAGS, str))
    options = settings.take(_types(model_class.config_class.options().values()))
    training = settings.take(_types(fields(NerTrainingArguments)))
    settings.refuse_the_rest(_models_by_option())
    for name, value in (("train", run.train), ("output_dir", training.get("output_dir"))):
        if value is None:
            raise NerError(f"--{name} is required.")
    if isinstance(path := options.get("hierarchy"), str):
        options["hierarchy"] = read_tree(path)
    if run.public:
        training["hub_private_repo"] = False
    try:
        args = NerTrainingArguments(**training)
    except (ValueError, ImportError) as error:
        raise NerError(str(error)) from error
    refuse_to_overwrite(args)

    datasets.disable_progress_bars()
    if args.process_index:
        logging.getLogger("hf_ner").setLevel(logging.ERROR)
    with args.main_process_first(desc="reading the data"):
        data = load_ner_dataset(
            train=run.train, validation=run.validation, test=run.test, validation_share=run.validation_share, **reading
        )
    labels = entity_labels(data["train"])
    if not labels:
        raise NerError(f"{run.train} has no entities, so there is nothing to learn.")
    model = model_class.from_encoder_pretrained(run.encoder, labels=labels, seed=args.seed, **options)
    with redirect_stdout(sys.stderr):
        trainer = NerTrainer(
            model, args, train_dataset=data["train"], eval_dataset=data.get("validation"), test_dataset=data.get("test")
        )
        trainer.train()
    if args.process_index == 0:
        for split, scores in trainer.scores.items():
            print(f"Scores on the {split} split\n{format_table(type_table(scores))}\n")
        logger.info("Saved the model in %s.", args.output_dir)
    trainer.accelerator.end_training()


def describe_settings() -> str:
    belongs_to = _models_by_option()
    options = ChainMap(*(model.config_class.options() for model in MODELS.values()))
    sections = {
        "The run": map(_describe, fields(Run)),
        "Reading data": (f"  --{name}\n      {summary}" for name, summary in READ_FLAGS.items()),
        "The model": (f"{_describe(field)}\n      For {belongs_to[name]}." for name, field in options.items()),
        "Training": (_describe(field) for field in fields(NerTrainingArguments) if field.init),
    }
    return "\n\n".join("\n".join([title, *lines]) for title, lines in sections.items())


def _describe(field: Field[Any]) -> str:
    default = "" if field.default in (None, MISSING) else f" ({field.default})"
    return f"  --{field.name}{default}\n      {field.metadata.get('help', '')}".rstrip()


def _types(settings: Iterable[Field[Any]]) -> dict[str, Any]:
    return {field.name: field.type for field in settings if field.init}


def _models_by_option() -> dict[str, str]:
    models: dict[str, list[str]] = {}
    for name, model in MODELS.items():
        for option_name in model.config_class.options():
            models.setdefault(option_name, []).append(name)
    return {option_name: f"--model {', '.join(names)}" for option_name, names in models.items()}
