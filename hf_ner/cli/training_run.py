"""From a command's settings to a trained model and its report."""

import logging
import sys
from collections.abc import Mapping
from contextlib import redirect_stdout
from dataclasses import dataclass, fields
from typing import Any, Self

import datasets
from datasets import Dataset

from hf_ner.cli import classic_run
from hf_ner.cli.reading import READ_TYPES
from hf_ner.cli.settings import Settings, types_of
from hf_ner.data.dataset import entity_labels, load_ner_dataset
from hf_ner.data.yaml_files import read_tree
from hf_ner.evaluation.tables import format_table, type_table
from hf_ner.labelling.augmentation import Augmenter, check_chances
from hf_ner.modeling.errors import NerError
from hf_ner.modeling.model import DEFAULT_ENCODER
from hf_ner.modeling.models import MODELS
from hf_ner.modeling.options import option
from hf_ner.taggers.dictionary import read_dictionary
from hf_ner.training.arguments import NerTrainingArguments
from hf_ner.training.bilstm import bilstm_model
from hf_ner.training.checkpoints import refuse_to_overwrite
from hf_ner.training.trainer import NerTrainer

logger = logging.getLogger(__name__)

BILSTM, BILSTM_CRF = "bilstm", "bilstm-crf"
_MODEL_NAMES = ", ".join([*MODELS, BILSTM_CRF, *classic_run.MODELS])


@dataclass
class Run:
    train: str | None = option(None, "A file, a folder or a Hub dataset.")
    validation: str | None = option(None, "By default, validation_share of the training data is held out.")
    test: str | None = option(None, "Scored once, at the end.")
    validation_share: float = option(0.1, "The share to hold out where there is no validation data.")
    model: str = option("crf", f"One of {_MODEL_NAMES}.")
    encoder: str | None = option(
        None, f"A pretrained encoder, a trained model to go on from, or `{BILSTM}`. By default {DEFAULT_ENCODER}."
    )
    public: bool = option(False, "With push_to_hub, make a new repo public.")

    @classmethod
    def take(cls, settings: Settings) -> Self:
        run = cls(**settings.take(types_of(fields(cls))))
        if run.model.lower() not in (*MODELS, BILSTM_CRF, *classic_run.MODELS):
            raise NerError(f"There is no model {run.model!r}. Choose from {_MODEL_NAMES}.")
        run.model = run.model.lower()
        if run.model == BILSTM_CRF:
            if run.encoder not in (None, BILSTM):
                raise NerError(f"{BILSTM_CRF} builds its own encoder. To go on from {run.encoder}, use --model crf.")
            run.model, run.encoder = "crf", BILSTM
        return run


@dataclass
class BiLstm:
    vectors: str | None = option(None, "word2vec or GloVe vectors to start from; in Chinese, those of characters.")
    bigram_vectors: str | None = option(None, "The same for pairs of Chinese characters.")
    max_vectors: int | None = option(None, "Of a file's words that the data lacks, take the first 100,000.")
    embedding_size: int | None = option(None, "By default that of the vectors, or 100.")
    hidden_size: int | None = option(None, "Of both directions together: 256.")
    num_layers: int | None = option(None, "By default 1.")


@dataclass
class Augmenting:
    replace_mentions: float = option(0.0, "The chance that a training mention gives way to another of its type.")
    vary_case: float = option(0.0, "The chance that a training text is put in lower, upper or title case.")
    mention_dictionary: list[str] | None = option(None, "Further mentions, in files as for `annotate --dictionary`.")

    def __post_init__(self) -> None:
        check_chances(replace_mentions=self.replace_mentions, vary_case=self.vary_case)

    def augmenter(self, dataset: Dataset) -> Augmenter | None:
        if self == Augmenting():
            return None
        names = read_dictionary(self.mention_dictionary) if self.mention_dictionary else ()
        return Augmenter(dataset, self.replace_mentions, self.vary_case, names)


class NeuralRun:
    """A neural model's settings, taken and checked before any data is read."""

    def __init__(self, run: Run, settings: Settings) -> None:
        if run.model not in MODELS:
            raise NerError(f"{run.model} cannot learn from a teacher's partial labels. Try --model {BILSTM_CRF}.")
        self.run = run
        self.reading = settings.take(READ_TYPES)
        self.options = settings.take(types_of(MODELS[run.model].config_class.options().values()))
        if run.encoder == BILSTM:
            self.options |= settings.take(types_of(fields(BiLstm)))
        self.augmenting = Augmenting(**settings.take(types_of(fields(Augmenting))))
        training = settings.take(types_of(fields(NerTrainingArguments)))
        settings.refuse_the_rest(owners_of_settings())
        if "output_dir" not in training:
            raise NerError("--output_dir is required.")
        if isinstance(path := self.options.get("hierarchy"), str):
            self.options["hierarchy"] = read_tree(path)
        if run.public:
            training["hub_private_repo"] = False
        try:
            self.args = NerTrainingArguments(**training)
        except (ValueError, ImportError) as error:
            raise NerError(str(error)) from error
        refuse_to_overwrite(self.args)
        datasets.disable_progress_bars()
        if self.args.process_index:
            logging.getLogger("hf_ner").setLevel(logging.ERROR)

    def read_data(self) -> Mapping[str, Dataset]:
        sources: dict[str, Any] = {"train": self.run.train, "validation": self.run.validation, "test": self.run.test}
        return load_ner_dataset(**sources, validation_share=self.run.validation_share, **self.reading)

    def train(self, data: Mapping[str, Dataset]) -> None:
        splits = {"eval_dataset": data.get("validation"), "test_dataset": data.get("test")}
        augmenter = self.augmenting.augmenter(data["train"])
        model = self._new_model(data["train"])
        with redirect_stdout(sys.stderr):
            trainer = NerTrainer(model, self.args, train_dataset=data["train"], augment=augmenter, **splits)
            trainer.train()
        if self.args.process_index == 0:
            for split, scores in trainer.scores.items():
                print(f"Scores on the {split} split\n{format_table(type_table(scores))}\n")
            logger.info("Saved the model in %s.", self.args.output_dir)
        trainer.accelerator.end_training()

    def _new_model(self, dataset: Dataset) -> Any:
        if not (labels := entity_labels(dataset)):
            raise NerError(f"{self.run.train or 'The text'} has no entities, so there is nothing to learn.")
        model_class, options = MODELS[self.run.model], self.options | {"seed": self.args.seed}
        if self.run.encoder == BILSTM:
            return bilstm_model(dataset, model_class, **options)
        return model_class.from_encoder_pretrained(self.run.encoder or DEFAULT_ENCODER, labels=labels, **options)


def train(settings: Settings) -> None:
    run = Run.take(settings)
    if run.model in classic_run.MODELS:
        return classic_run.train(run.model, run, settings.take(READ_TYPES), settings, owners_of_settings())
    neural = NeuralRun(run, settings)
    if run.train is None:
        raise NerError("--train is required.")
    with neural.args.main_process_first(desc="reading the data"):
        data = neural.read_data()
    neural.train(data)


def owners_of_settings() -> dict[str, str]:
    """For each setting that only some runs have, the flag that brings it in."""
    models: dict[str, list[str]] = {}
    by_model = {name: model.config_class.options().values() for name, model in MODELS.items()}
    for name, own in (by_model | classic_run.setting_fields()).items():
        for field in own:
            models.setdefault(field.name, []).append(name)
    owners = {field.name: "the neural models" for field in (*fields(NerTrainingArguments), *fields(Augmenting))}
    owners |= {setting: f"--model {', '.join(names)}" for setting, names in models.items()}
    return owners | {field.name: f"--model {BILSTM_CRF} or --encoder {BILSTM}" for field in fields(BiLstm)}
