"""The settings of a whole run, in groups. Each is a keyword of `hf_ner.train` and a flag of `hf-ner train`."""

from collections.abc import Iterable
from dataclasses import Field, dataclass, fields
from difflib import get_close_matches
from typing import Any

from hf_ner.classic.options import OPTIONS as CLASSIC_OPTIONS
from hf_ner.labelling.augmentation import check_chances
from hf_ner.labelling.pseudo_labels import DEFAULT_CONFIDENCE
from hf_ner.modeling.errors import NerError
from hf_ner.models.base import DEFAULT_ENCODER
from hf_ner.models.classes import MODELS
from hf_ner.options import option
from hf_ner.training.arguments import NerTrainingArguments

BILSTM, BILSTM_CRF = "bilstm", "bilstm-crf"
MODEL_NAMES = (*MODELS, BILSTM_CRF, *CLASSIC_OPTIONS)
# Names that earlier versions of transformers had, or that tutorials use.
_RENAMED = {
    "batch_size": "per_device_train_batch_size",
    "epochs": "num_train_epochs",
    "evaluation_strategy": "eval_strategy",
    "group_by_length": "train_sampling_strategy",
    "lr": "learning_rate",
    "warmup_ratio": "warmup_steps",
}


@dataclass
class RunSettings:
    train: list[str] | None = option(None, "Files, folders or Hub datasets.")
    validation: list[str] | None = option(None, "By default, validation_share of the training data is held out.")
    test: list[str] | None = option(None, "Scored once, at the end.")
    validation_share: float = option(0.1, "The share to hold out where there is no validation data.")
    model: str = option("crf", f"One of {', '.join(MODEL_NAMES)}.")
    encoder: str | None = option(
        None, f"A pretrained encoder, a trained model to go on from, or `{BILSTM}`. By default {DEFAULT_ENCODER}."
    )
    public: bool = option(False, "With push_to_hub, make a new repo public.")

    def __post_init__(self) -> None:
        if self.model.lower() not in MODEL_NAMES:
            raise NerError(f"There is no model {self.model!r}. Choose from {', '.join(MODEL_NAMES)}.")
        self.model = self.model.lower()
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
class AugmentationSettings:
    replace_mentions: float = option(0.0, "The chance that a training mention gives way to another of its type.")
    vary_case: float = option(0.0, "The chance that a training text is put in lower, upper or title case.")
    mention_dictionary: list[str] | None = option(None, "Further mentions, in files as for `annotate --dictionary`.")

    def __post_init__(self) -> None:
        check_chances(replace_mentions=self.replace_mentions, vary_case=self.vary_case)


@dataclass
class DistillSettings:
    unlabelled: list[str] | None = option(None, "Raw text for the teacher to label.")
    confidence: float = option(DEFAULT_CONFIDENCE, "How sure the teacher must be of an entity, or of there being none.")
    balanced_share: float | None = option(None, "Keep up to this share of the entities: the surest of each type.")
    gold_share: float = option(0.2, "Repeat the labelled data, up to 20 times, until it is this share of the texts.")
    keep_labels: str | None = option(None, "Also save the teacher's labels in this JSONL file.")

    def __post_init__(self) -> None:
        if not self.unlabelled:
            raise NerError("--unlabelled is required.")
        if not 0.5 <= self.confidence < 1:
            raise NerError(f"confidence must be at least 0.5 and below 1, not {self.confidence}.")
        if not 0 <= self.gold_share < 1:
            raise NerError(f"gold_share must be at least 0 and below 1, not {self.gold_share}.")
        if self.balanced_share is not None and not 0 < self.balanced_share <= 1:
            raise NerError(f"balanced_share must be above 0 and at most 1, not {self.balanced_share}.")


def model_settings() -> dict[str, list[Field[Any]]]:
    """Each model's own settings."""
    neural = {name: list(model.config_class.options().values()) for name, model in MODELS.items()}
    return neural | {name: list(fields(options)) for name, options in CLASSIC_OPTIONS.items()}


def take(settings: dict[str, Any], group: Any) -> dict[str, Any]:
    """Removes from `settings` those that are in `group`, a dataclass or a list of fields, and returns them."""
    names = [field.name for field in (fields(group) if isinstance(group, type) else group)]
    return {name: settings.pop(name) for name in names if name in settings}


def refuse_leftovers(settings: Iterable[str]) -> None:
    """Says of a setting that no part of the run took which runs it is for, or what it may be a misspelling of."""
    models: dict[str, list[str]] = {}
    for model, own in model_settings().items():
        for field in own:
            models.setdefault(field.name, []).append(model)
    groups = {
        DistillSettings: "distill",
        NerTrainingArguments: "the neural models",
        AugmentationSettings: "the neural models",
        BiLstmSettings: f"--model {BILSTM_CRF} or --encoder {BILSTM}",
    }
    owners = {field.name: owner for group, owner in groups.items() for field in fields(group)}
    owners |= {name: f"--model {', '.join(names)}" for name, names in models.items()}
    for name in settings:
        if name in owners:
            raise NerError(f"{name} applies only to {owners[name]}.")
        raise NerError(f"{name} {not_a_setting(name, [*owners, *(field.name for field in fields(RunSettings))])}")


def not_a_setting(name: str, known: Iterable[str]) -> str:
    """The rest of a sentence that begins with the unknown setting."""
    nearest = [_RENAMED[name]] if name in _RENAMED else get_close_matches(name, list(known), n=1)
    return "is not a setting. " + (f"Did you mean {nearest[0]}?" if nearest else "`--help_all` lists them all.")
