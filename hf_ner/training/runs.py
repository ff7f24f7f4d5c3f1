"""Whole runs: from files and settings to a saved model and its scores."""

import logging
import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

from datasets import Dataset

from hf_ner.classic.options import OPTIONS as CLASSIC_OPTIONS
from hf_ner.classic.training import train_classic
from hf_ner.data.dataset import entity_labels, examples_of, has_fragments, load_ner_dataset
from hf_ner.data.inspection import NESTED_FROM
from hf_ner.data.options import ReadOptions
from hf_ner.data.paths import output_path
from hf_ner.data.splits import listed
from hf_ner.data.yaml_files import read_tree
from hf_ner.modeling.errors import NerError
from hf_ner.models.base import DEFAULT_ENCODER, PretrainedNerModel
from hf_ner.models.bilstm import bilstm_model
from hf_ner.models.classes import MODELS
from hf_ner.models.loading import MODEL_TYPE_PREFIX, read_config
from hf_ner.shipping.hub import advising_retry, check_push
from hf_ner.training.arguments import NerTrainingArguments
from hf_ner.training.checkpoints import check_output_dir
from hf_ner.training.self_training import SelfTraining
from hf_ner.training.settings import (
    BILSTM,
    BiLstmSettings,
    LoraSettings,
    RunSettings,
    SelfTrainingSettings,
    model_settings,
    refuse_leftovers,
    take,
)
from hf_ner.training.trainer import NerTrainer

logger = logging.getLogger(__name__)

# The fields of NerTrainingArguments that a classic model's run has too.
_CARD_SETTINGS = ("language", "license", "dataset_name")
_OUTPUT_SETTINGS = ("output_dir", "overwrite_output_dir", "push_to_hub", "hub_model_id", "hub_revision", "hub_token")


class RunResult(NamedTuple):
    """Where the model is, and its scores by split: `precision`, `recall`, `f1` and the same `per_label`."""

    output_dir: Path
    scores: Mapping[str, Mapping[str, Any]]


def train(**settings: Any) -> RunResult:
    """Trains any kind of model on labelled files, as `hf-ner train` does. To pass objects, use `NerTrainer`.

    The same call again resumes a run that was cut short.

    ```python
    result = hf_ner.train(train="train.conll", test="test.conll", output_dir="out")
    print(result.scores["test"]["f1"])
    ```

    Args:
        settings: The command's flags as keywords; `hf-ner train --help_all` lists them. `train` (a file, a folder, a
            Hub dataset or a list of these) and `output_dir` are required. `model` names the head or the classic
            model, and `encoder` what it starts from. With `unlabelled`, files of raw text, the model then teaches
            itself on those, and is never the worse for it on validation data.
    """
    settings = given_settings(settings)
    names_model, run = "model" in settings, RunSettings(**take(settings, RunSettings))
    if run.model in CLASSIC_OPTIONS:
        return _train_classic(run, settings)
    self_training = SelfTrainingSettings(**take(settings, SelfTrainingSettings))
    neural = NeuralRun(run, settings)
    if not run.train:
        raise NerError("--train is required.")
    with neural.args.main_process_first(desc="reading the data"):
        data = neural.read_data()
    neural = neural if names_model else neural.suited_to(data["train"])
    if not self_training.unlabelled:
        return neural.train(data)
    if neural.args.push_to_hub and neural.args.should_save:
        neural.args.check_push(lists_words=run.encoder == BILSTM)
    return result_of(SelfTraining(neural, self_training, data).train())


class NeuralRun:
    """A neural model's settings, sorted into their groups and checked before any data is read."""

    def __init__(self, run: RunSettings, settings: dict[str, Any]) -> None:
        self.run, self.settings = run, dict(settings)
        self.reading = take(settings, ReadOptions)
        self.options = take(settings, model_settings()[run.model])
        if run.encoder == BILSTM:
            self.options |= take(settings, BiLstmSettings)
        self.peft_config = LoraSettings(**take(settings, LoraSettings)).peft_config()
        arguments = take(settings, NerTrainingArguments)
        if run.public:
            arguments["hub_private_repo"] = False
        refuse_leftovers(settings)
        arguments["output_dir"] = str(_output_dir(arguments))
        if isinstance(path := self.options.get("hierarchy"), str | os.PathLike):
            self.options["hierarchy"] = read_tree(path)
        try:
            self.args = NerTrainingArguments(**arguments)
        except (ValueError, ImportError) as error:
            raise NerError(str(error)) from error
        check_output_dir(Path(self.args.output_dir), overwrite=self.args.overwrite_output_dir)

    @property
    def text_options(self) -> ReadOptions:
        """How to read raw text."""
        return ReadOptions(encoding=self.reading.get("encoding"), text_column=self.reading.get("text_column"))

    def changed(self, **settings: object) -> "NeuralRun":
        return NeuralRun(self.run, given_settings(self.settings | settings))

    def going_on_from(self, model: str) -> "NeuralRun":
        settings = dict(self.settings)
        take(settings, BiLstmSettings)
        return NeuralRun(replace(self.run, encoder=model), settings)

    def suited_to(self, dataset: Dataset) -> "NeuralRun":
        """With the head for discontinuous entities if the data needs it, unless a setting is for a flat one."""
        config, encoder = MODELS["fragments"].config_class, self.run.encoder
        flat_settings = self.options.keys() - {*config.options(), *vars(BiLstmSettings())}
        if not has_fragments(dataset) or self.args.flatten or flat_settings:
            return self
        saved_type = "" if encoder in (None, BILSTM) else read_config(encoder)["model_type"]
        has_other_head = saved_type.startswith(MODEL_TYPE_PREFIX) and saved_type != config.model_type
        share = fmean([bool(entity.fragments) for each in examples_of(dataset) for entity in each.entities] or [0])
        if has_other_head or share <= NESTED_FROM:
            return self
        logger.info("%.0f%% of the training entities are discontinuous, so the model is `fragments`.", 100 * share)
        return NeuralRun(replace(self.run, model="fragments"), dict(self.settings))

    def read_data(self) -> Mapping[str, Dataset]:
        share = self.run.validation_share
        return load_ner_dataset(**self.run.splits, validation_share=share, own_columns=False, **self.reading)

    def train(self, data: Mapping[str, Dataset]) -> RunResult:
        trainer = self.trainer(data)
        trainer.train()
        return result_of(trainer)

    def trainer(self, data: Mapping[str, Dataset], trained: PretrainedNerModel | None = None) -> NerTrainer:
        """For a new model, or to score and save a `trained` one."""
        return NerTrainer(
            trained or self._new_model(data["train"]),
            self.args,
            train_dataset=data["train"],
            eval_dataset=data.get("validation"),
            test_dataset=data.get("test"),
            peft_config=None if trained else self.peft_config,
        )

    def _new_model(self, dataset: Dataset) -> Any:
        if not (labels := entity_labels(dataset)):
            sources = ", ".join(map(str, listed(self.run.train))) or "The text"
            raise NerError(f"{sources} has no entities, so there is nothing to learn.")
        model_class, options = MODELS[self.run.model], self.options | {"seed": self.args.seed}
        if self.run.encoder == BILSTM:
            return bilstm_model(dataset, model_class, **options)
        return model_class.from_encoder_pretrained(self.run.encoder or DEFAULT_ENCODER, labels=labels, **options)


def take_classic_options(run: RunSettings, settings: dict[str, Any]) -> Any:
    """Removes the options of `run`'s classic model from `settings`."""
    if run.encoder is not None:
        raise NerError(f"--model {run.model} has no encoder. Leave out --encoder.")
    return CLASSIC_OPTIONS[run.model](**take(settings, CLASSIC_OPTIONS[run.model]))


def _train_classic(run: RunSettings, settings: dict[str, Any]) -> RunResult:
    reading = ReadOptions(**take(settings, ReadOptions))
    options = take_classic_options(run, settings)
    card = {name: settings.pop(name, None) for name in _CARD_SETTINGS}
    output = {name: settings.pop(name, None) for name in _OUTPUT_SETTINGS}
    pushing = {"private": not run.public, "revision": output["hub_revision"], "token": output["hub_token"]}
    pushing["allow_public_words"] = settings.pop("allow_public_words", False)
    refuse_leftovers(settings)
    folder = _output_dir(output)
    check_output_dir(folder, MODEL_TYPE_PREFIX + run.model, overwrite=output["overwrite_output_dir"])
    name = output["hub_model_id"] or folder.absolute().name
    if output["push_to_hub"]:
        name = check_push(name, language=card["language"], license=card["license"], lists_words=True, **pushing)

    trained = train_classic(run.model, folder, **run.splits, options=options, reading=reading, name=name, **card)
    logger.info("Saved the model in %s.", folder)
    if output["push_to_hub"]:
        with advising_retry(folder, name, **pushing):
            logger.info("Pushed it: %s", trained.model.push_to_hub(name, **pushing))
    return RunResult(folder, trained.scores)


def result_of(trainer: NerTrainer) -> RunResult:
    logger.info("Saved the model in %s.", trainer.args.output_dir)
    return RunResult(Path(trainer.args.output_dir), trainer.scores)


def given_settings(settings: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in settings.items() if value is not None}


def _output_dir(settings: Mapping[str, Any]) -> Path:
    if not settings.get("output_dir"):
        raise NerError("--output_dir is required.")
    return output_path(settings["output_dir"])
