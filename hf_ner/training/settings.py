"""The settings of a whole run, in groups. Each is a keyword of `hf_ner.train` and a flag of `hf-ner train`."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import Field, dataclass, fields
from typing import TYPE_CHECKING, Any

from hf_ner.classic.options import OPTIONS as CLASSIC_OPTIONS
from hf_ner.data.splits import Source, listed
from hf_ner.extras import require
from hf_ner.labelling.pseudo_labels import DEFAULT_CONFIDENCE
from hf_ner.modeling.errors import NerError
from hf_ner.models.base import DEFAULT_ENCODER
from hf_ner.models.classes import MODELS
from hf_ner.options import not_a_setting, option
from hf_ner.taggers.zero_shot import ZeroShotOptions
from hf_ner.training.arguments import NerTrainingArguments

if TYPE_CHECKING:
    from peft import LoraConfig

BILSTM, BILSTM_CRF = "bilstm", "bilstm-crf"
_FILES = ("unlabelled", "template", "dictionary", "mention_dictionary", "hierarchy", "vectors", "bigram_vectors")
MODEL_NAMES = (*MODELS, BILSTM_CRF, *CLASSIC_OPTIONS)


@dataclass
class RunSettings:
    train: list[str] | None = option(None, "Files, folders or Hub datasets.")
    validation: list[str] | None = option(None, "By default, validation_share of the training data is held out.")
    test: list[str] | None = option(None, "Scored once, at the end.")
    validation_share: float | None = option(None, "The share to hold out: a tenth, but at most 1,000 examples.")
    model: str = option("crf", f"One of {', '.join(MODEL_NAMES)}.")
    encoder: str | None = option(
        None, f"A pretrained encoder, a trained model to go on from, or `{BILSTM}`. By default {DEFAULT_ENCODER}."
    )
    public: bool = option(False, "With push_to_hub, make a new repo public.")

    def __post_init__(self) -> None:
        if self.model.lower() not in MODEL_NAMES:
            raise NerError(f"There is no model {self.model!r}. Choose from {', '.join(MODEL_NAMES)}.")
        self.model, self.encoder = self.model.lower(), self.encoder and os.path.expanduser(self.encoder)
        if self.model == BILSTM_CRF:
            if self.encoder not in (None, BILSTM):
                raise NerError(f"{BILSTM_CRF} builds its own encoder. To go on from {self.encoder}, use --model crf.")
            self.model, self.encoder = "crf", BILSTM

    @property
    def splits(self) -> dict[str, Any]:
        return {"train": self.train, "validation": self.validation, "test": self.test}


@dataclass
class BiLstmSettings:
    vectors: str | None = option(None, "word2vec or GloVe vectors to start from; in Chinese, those of characters.")
    bigram_vectors: str | None = option(None, "The same for pairs of Chinese characters.")
    max_vectors: int | None = option(None, "Of a file's words that the data lacks, take the first 100,000.")
    embedding_size: int | None = option(None, "By default that of the vectors, or 100.")
    hidden_size: int | None = option(None, "Of both directions together: 256.")
    num_layers: int | None = option(None, "By default 1.")


@dataclass
class LoraSettings:
    """Under the names, and with the defaults, that TRL gives them."""

    use_peft: bool = option(False, "Train only a LoRA adapter and the head.")
    lora_r: int = option(16, "The adapter's rank.")
    lora_alpha: int = option(32, "Its output is scaled by lora_alpha / lora_r.")
    lora_dropout: float = option(0.05, "Dropout on its input.")
    lora_target_modules: list[str] | None = option(None, "The layers to adapt, or all-linear. By default query, value.")
    lora_target_parameters: list[str] | None = option(None, "Parameters to adapt that are not in such a layer.")
    lora_modules_to_save: list[str] | None = option(None, "Further layers to train in full.")
    lora_task_type: str = option("TOKEN_CLS", "There is no other for these models.")
    use_rslora: bool = option(False, "Scale by lora_alpha / √lora_r instead.")
    use_dora: bool = option(False, "Learn each weight's magnitude apart from its direction.")

    def peft_config(self) -> "LoraConfig | None":
        if not self.use_peft:
            if changed := [name for name, value in vars(self).items() if value != getattr(LoraSettings, name)]:
                raise NerError(f"{changed[0]} applies only with --use_peft.")
            return None
        if self.lora_task_type != "TOKEN_CLS":
            raise NerError(f"lora_task_type must be TOKEN_CLS, not {self.lora_task_type!r}.")
        if self.lora_r < 1 or not 0 <= self.lora_dropout < 1:
            raise NerError("lora_r must be at least 1, and lora_dropout at least 0 and below 1.")
        targets = self.lora_target_modules
        return require("peft", "peft").LoraConfig(
            task_type="TOKEN_CLS",
            r=self.lora_r,
            lora_alpha=self.lora_alpha,
            lora_dropout=self.lora_dropout,
            target_modules="all-linear" if targets == ["all-linear"] else targets,
            target_parameters=self.lora_target_parameters,
            modules_to_save=self.lora_modules_to_save,
            use_rslora=self.use_rslora,
            use_dora=self.use_dora,
        )


@dataclass
class SelfTrainingSettings:
    unlabelled: list[str] | None = option(None, "Raw text, which the model labels to go on training on.")
    rounds: int = option(4, "How many times it labels that text anew.")

    def __post_init__(self) -> None:
        if self.rounds != SelfTrainingSettings.rounds and not self.unlabelled:
            raise NerError("rounds applies only with --unlabelled.")
        if self.rounds < 1:
            raise NerError(f"rounds must be at least 1, not {self.rounds}.")


@dataclass
class DistillSettings:
    unlabelled: list[str] | None = option(None, "Raw text for the teachers to label.")
    dictionary: list[str] | None = option(None, "Names that teach too: FILE with their types, or TYPE=FILE.")
    patterns: list[str] | None = option(None, "Regular expressions that teach too, in YAML files.")
    ignore_case: bool = option(False, "Match the dictionary's names in any letter case.")
    keep_nested: bool = option(False, "Also keep the rules' matches that lie inside a longer one.")
    ambiguous: str | None = option(None, "A name with several types gets none (skip), the first, or all.")
    confidence: float = option(DEFAULT_CONFIDENCE, "How sure the teacher must be of an entity, or of there being none.")
    balanced_share: float | None = option(
        None, "Keep this share of the entities, the surest of each type: 0.7 in self-training, else 0, which is off."
    )
    gold_share: float = option(0.2, "Repeat the labelled data, up to 20 times, until it is this share of the texts.")
    keep_labels: str | None = option(None, "Also save the teacher's labels in this file.")
    overwrite: bool = option(False, "Let keep_labels replace a file that is not an earlier run's.")

    def __post_init__(self) -> None:
        if not self.unlabelled:
            raise NerError("--unlabelled is required.")
        if not 0.5 <= self.confidence < 1:
            raise NerError(f"confidence must be at least 0.5 and below 1, not {self.confidence}.")
        if not 0 <= self.gold_share < 1:
            raise NerError(f"gold_share must be at least 0 and below 1, not {self.gold_share}.")
        if self.balanced_share is not None and not 0 <= self.balanced_share <= 1:
            raise NerError(f"balanced_share must be at least 0 and at most 1, not {self.balanced_share}.")


def model_settings() -> dict[str, list[Field[Any]]]:
    """Each model's own settings."""
    neural = {name: list(model.config_class.options().values()) for name, model in MODELS.items()}
    return neural | {name: list(fields(options)) for name, options in CLASSIC_OPTIONS.items()}


def take(settings: dict[str, Any], group: Any) -> dict[str, Any]:
    """Removes from `settings` those that are in `group`, a dataclass or a list of fields, and returns them."""
    names = [field.name for field in (fields(group) if isinstance(group, type) else group)]
    return {name: settings.pop(name) for name in names if name in settings}


def files_named(settings: Mapping[str, Any]) -> list[Source]:
    """The files besides the labelled data that `settings` name to be read."""
    return [source for given in map(settings.get, _FILES) if not isinstance(given, Mapping) for source in listed(given)]


def refuse_leftovers(settings: Iterable[str]) -> None:
    """Says of a setting that no part of the run took which runs it is for, or what it may be a misspelling of."""
    models: dict[str, list[str]] = {}
    for model, own in model_settings().items():
        for field in own:
            models.setdefault(field.name, []).append(model)
    groups = {
        DistillSettings: "distill",
        ZeroShotOptions: "distill",
        SelfTrainingSettings: "train, with a neural model",
        NerTrainingArguments: "the neural models",
        LoraSettings: "the neural models",
        BiLstmSettings: f"--model {BILSTM_CRF} or --encoder {BILSTM}",
    }
    owners = {field.name: owner for group, owner in groups.items() for field in fields(group)}
    owners |= {name: f"--model {', '.join(names)}" for name, names in models.items()}
    for name in settings:
        if name in owners:
            raise NerError(f"{name} applies only to {owners[name]}.")
        raise NerError(f"{name} {not_a_setting(name, [*owners, *(field.name for field in fields(RunSettings))])}")
