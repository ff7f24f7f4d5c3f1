"""The settings of a training run."""

import math
import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, NamedTuple

import torch
from transformers import TrainingArguments
from transformers.integrations import get_reporting_integration_callbacks

from hf_ner.kernels.cpu_layers import has_native_bf16
from hf_ner.labelling.augmentation import check_chances
from hf_ner.modeling.errors import NerError
from hf_ner.models.base import PretrainedNerModel
from hf_ner.options import option
from hf_ner.shipping.hub import check_push
from hf_ner.training.batching import can_pack, has_wide_layers

ENTITY_METRICS = ("precision", "recall", "f1", "macro_f1", "agreement")
# These would silently do nothing, except the last, which would make resuming inexact.
_UNSUPPORTED = (
    "label_smoothing_factor",
    "prediction_loss_only",
    "batch_eval_metrics",
    "include_for_metrics",
    "save_only_model",
)
_CHOICES = {
    "flatten": ("outer", "inner"),
    "preset": ("accurate",),
    "train_sampling_strategy": ("group_by_length", "random", "sequential"),
}
_CHANCES = ("replace_mentions", "vary_case", "add_signs")
_WIDTH_OF_BASE, _HIGHEST_RATE = 768, 1e-3
# An encoder of up to this many layers has too few to spare the lower ones.
_SHALLOW = 6
# The fewest epochs where an epoch is cheap, or accuracy comes first.
_THOROUGH_EPOCHS = 5
# Up to so many rows are few labels. They get so many steps, within so many epochs, and are scored so many times.
_FEW_ROWS, _FEW_STEPS, _FEW_EPOCHS, _FEW_EVALUATIONS = 500, 300, 50, 10
# A model learns the rule behind noisy labels within so many steps, and their mistakes after that.
_NOISY_STEPS = 300


class _Recipe(NamedTuple):
    """Defaults for a kind of encoder. The number of epochs aims at `steps`, within the bounds of `epochs`."""

    base_rate: float  # which a pretrained encoder of another width than 768 scales
    batch_size: int
    weight_decay: float
    head_lr_multiplier: float
    transition_lr_multiplier: float
    patience: int
    steps: int
    epochs: tuple[int, int]


_PRETRAINED = _Recipe(5e-5, 16, 0.01, 10.0, 100.0, patience=5, steps=2000, epochs=(3, 20))
# An adapter learns at ten times the rate, and the head at the same rate as without one.
_ADAPTER = _PRETRAINED._replace(base_rate=5e-4, head_lr_multiplier=1.0, transition_lr_multiplier=10.0)
_BILSTM = _Recipe(4e-3, 32, 0.05, 1.0, 5.0, patience=10, steps=8000, epochs=(5, 40))


@dataclass
class NerTrainingArguments(TrainingArguments):
    """`TrainingArguments` with defaults that suit NER, and a few settings more.

    The model is scored and checkpointed after every epoch, and the one with the best entity F1 is kept.
    """

    # What decides the weights that a run ends with. The card lists these, and resuming requires the same.
    HYPERPARAMETERS = (
        "seed", "data_seed", "learning_rate", "num_train_epochs", "max_steps", "per_device_train_batch_size",
        "gradient_accumulation_steps", "world_size", "lr_scheduler_type", "warmup_steps", "optim", "weight_decay",
        "adam_beta1", "adam_beta2", "adam_epsilon", "max_grad_norm", "train_sampling_strategy", "layerwise_lr_decay",
        "head_lr_multiplier", "transition_lr_multiplier", "flatten", "lr_scheduler_kwargs", "metric_for_best_model",
        "labelled_share", "few_labels", "preset",
    )  # fmt: skip

    learning_rate: float | None = option(None, "For the encoder's top layer. By default 5e-5 × (768 / its width)².")
    num_train_epochs: float | None = option(None, "By default, enough for 2,000 steps, or 300 with few labels.")
    per_device_train_batch_size: int | None = option(
        None, "Texts or windows per step and device: 16, or 32 for a BiLSTM."
    )
    per_device_eval_batch_size: int = option(512, "At most this many windows per pass; fewer if they are long.")
    warmup_steps: float = option(0.1, "Steps of warm-up, or their share of all steps.")
    weight_decay: float | None = option(None, "0.01, or 0.05 for a BiLSTM. Not on biases, norms or transitions.")
    train_sampling_strategy: str | None = option(
        None, "By default `random` if the encoder can pack short texts into one row, and else `group_by_length`."
    )
    eval_strategy: str | None = option(None, "By default `epoch`, or `steps` if eval_steps is given.")
    save_strategy: str | None = option(None, "By default `epoch`, or `steps` if save_steps is given.")
    save_steps: float | None = option(None, "Steps between checkpoints.")
    save_total_limit: int | None = option(2, "Checkpoints to keep while training. The best one always stays.")
    load_best_model_at_end: bool = option(True, "End with the best checkpoint instead of the last.")
    metric_for_best_model: str = option("f1", "Or `macro_f1`, `precision`, `recall` or `loss`.")
    resume_from_checkpoint: bool | str | None = option(None, "By default, this run's last one in output_dir.")
    use_cpu: bool = option(False, "Train on the CPU although there is a GPU.")
    bf16: bool | None = option(None, "Run the encoder in bf16. By default, where the CPU or GPU has it natively.")
    ddp_find_unused_parameters: bool = option(False, "Every weight takes part in every loss, so there is no need.")
    ddp_broadcast_buffers: bool = option(False, "No buffer changes in training, so there is no need.")
    logging_steps: float = option(50, "Steps between logs of the loss.")

    preset: Literal["accurate"] | None = option(None, "Train adversarially and longer, in 2 to 3 times the time.")
    few_labels: bool | None = option(None, "Train as suits a few examples of each type. By default, up to 500 texts.")
    noisy_labels: bool | None = option(None, "Stop before a weak teacher's mistakes are learned. Default in distill.")
    replace_mentions: float | None = option(
        None,
        "The chance that a mention gives way to another of its type: 0.5 with few labels, 0.2 with noisy ones.",
    )
    mention_dictionary: list[str] | None = option(None, "Further mentions, in files as for `annotate --dictionary`.")
    vary_case: float | None = option(None, "The chance that a text is put in lower, upper or title case: 0.15.")
    add_signs: float | None = option(None, "The chance that it gets @ or # before some words: 0.1.")
    layerwise_lr_decay: float | None = option(None, "Each layer's rate against the next: 0.9, or 1 up to six layers.")
    head_lr_multiplier: float | None = option(None, "The head's multiple of learning_rate: 10, or 1 for a BiLSTM.")
    transition_lr_multiplier: float | None = option(None, "The same for CRF transitions: 100, or 5 for a BiLSTM.")
    early_stopping_patience: int | None = option(
        None, "Stop after this many evaluations below the best: 5, or 10 for a BiLSTM. 0 never stops."
    )
    labelled_share: float | None = option(
        None, "The share of its entities that partly labelled text has labels for. By default, estimated."
    )
    calibrate: bool = option(True, "Fit the entities' scores to validation data, and save that with the model.")
    flatten: Literal["outer", "inner"] | None = option(None, "Of overlapping training entities, keep only these.")
    overwrite_output_dir: bool = option(False, "Replace a model or another run's checkpoints in output_dir.")
    keep_checkpoints: bool = option(False, "Leave the checkpoints in output_dir when training has ended.")
    language: str | None = option(None, "For the model card: ISO codes, such as `zh` or `en,de`.")
    license: str | None = option(None, "For the model card: a Hub licence id, such as `apache-2.0`.")
    dataset_name: str | None = option(None, "For the model card: what to call the data.")
    allow_public_words: bool = option(False, "Push a BiLSTM or a classic model to a public repo.")

    def __post_init__(self) -> None:
        self._asks_for_each_epoch = "epoch" in (self.eval_strategy, self.save_strategy)
        self.eval_strategy = self.eval_strategy or ("steps" if self.eval_steps else "epoch")
        self.save_strategy = self.save_strategy or ("steps" if self.save_steps else "epoch")
        self.save_steps = self.save_steps or 500
        # Without this, processes on a machine with no accelerator would each take themselves for the only one.
        self.use_cpu |= not torch.accelerator.is_available()
        self._check()
        # Checkpoints hold pickles, and stay local.
        self.hub_strategy = "end"
        self.saves_each_best = self.load_best_model_at_end or self.save_strategy == "best"
        self.save_strategy = "no" if self.save_strategy == "best" else self.save_strategy
        self._filled_in: dict[str, Any] = {}
        # The stock rule that checkpoints and evaluations coincide is not needed: each new best is checkpointed.
        wants_best, self.load_best_model_at_end = self.load_best_model_at_end, False
        super().__post_init__()
        self.load_best_model_at_end = wants_best
        # Otherwise each tensor of each batch waits for the GPU.
        self.accelerator_config.non_blocking |= self.dataloader_pin_memory and self.device.type == "cuda"
        # Found out here, a misspelt or missing logger costs no time.
        get_reporting_integration_callbacks(self.report_to)

    def fill_in_defaults(
        self, model: PretrainedNerModel, rows: int, has_adapter: bool, pace: float, earlier: Mapping[str, Any] = {}
    ) -> None:
        """Chooses the settings that were left open, for `model` and a training set of so many rows.

        `pace` scales the encoder's default rate, and leaves the head's as it is. A run that an `earlier` release
        began goes on with the settings that it recorded.
        """
        is_augmented = not (model.config.is_bilstm or pace < 1 or earlier)
        few_labels = is_augmented and rows <= _FEW_ROWS if self.few_labels is None else self.few_labels
        encoder = model.config.encoder_config
        recipe = _BILSTM if model.config.is_bilstm else _ADAPTER if has_adapter else _PRETRAINED
        # Narrow encoders need higher rates: 2e-4 for MiniLM, 5e-5 for a base model, 2.8e-5 for a large one.
        rate = min(recipe.base_rate * (_WIDTH_OF_BASE / encoder.hidden_size) ** 2, _HIGHEST_RATE)
        pace = pace if self.learning_rate is None else 1.0
        batch_size = self.per_device_train_batch_size or recipe.batch_size
        steps_per_epoch = max(rows / (batch_size * self.gradient_accumulation_steps * self.world_size), 1)
        fewest, most = recipe.epochs
        if self.noisy_labels and not model.config.is_bilstm:
            recipe = recipe._replace(steps=_NOISY_STEPS)
        if self.preset or (encoder.num_hidden_layers <= _SHALLOW and not self.noisy_labels):
            fewest = max(fewest, _THOROUGH_EPOCHS)
        if few_labels:
            most = min(max(most, math.ceil(_FEW_STEPS / steps_per_epoch)), _FEW_EPOCHS)
        defaults: dict[str, Any] = {
            "few_labels": few_labels,
            "replace_mentions": 0.5 if few_labels or self.mention_dictionary else 0.2 * bool(self.noisy_labels),
            "vary_case": 0.15 * is_augmented,
            "add_signs": 0.1 * is_augmented,
            "learning_rate": (recipe.base_rate if model.config.is_bilstm else rate) * pace,
            "layerwise_lr_decay": 0.9 if encoder.num_hidden_layers > _SHALLOW else 1.0,
            "head_lr_multiplier": recipe.head_lr_multiplier / pace,
            "transition_lr_multiplier": recipe.transition_lr_multiplier / pace,
            "weight_decay": recipe.weight_decay,
            "per_device_train_batch_size": batch_size,
            "num_train_epochs": float(min(max(math.ceil(recipe.steps / steps_per_epoch), fewest), most)),
            "early_stopping_patience": recipe.patience,
            # Batches of mixed lengths learn more steadily, and packing takes away the padding that they would cost.
            "train_sampling_strategy": "random" if can_pack(model.encoder) else "group_by_length",
        }
        chosen = {name: earlier.get(name, value) for name, value in defaults.items() if getattr(self, name) is None}
        self.__dict__.update(chosen, _filled_in=self._filled_in | chosen)

    @property
    def chances(self) -> dict[str, Any]:
        """The keywords for an `Augmenter`."""
        return {name: getattr(self, name) or 0.0 for name in _CHANCES}

    @property
    def asks_for_augmentation(self) -> bool:
        """Whether the user did, and not the defaults."""
        has_chance = any(chance and not self._is_default(name) for name, chance in self.chances.items())
        return has_chance or bool(self.mention_dictionary)

    def skips_epoch(self, epoch: int) -> bool:
        """Whether to go on without scoring or saving. The many epochs of few labels are shorter than either.

        Their first half is skipped too, since a small validation set would now and then choose such a model.
        """
        is_scheduled = self._asks_for_each_epoch or self.max_steps > 0 or not self._is_default("num_train_epochs")
        if is_scheduled or not self.few_labels:
            return False
        epochs = int(self._filled_in["num_train_epochs"])
        return 2 * epoch < epochs or (epochs - epoch) % math.ceil(epochs / _FEW_EVALUATIONS) > 0

    @property
    def leaves_precision_open(self) -> bool:
        """Whether neither a flag nor a launcher has chosen it."""
        is_launched = "ACCELERATE_MIXED_PRECISION" in os.environ or self.fsdp or self.deepspeed
        return self.bf16 is None and not (self.fp16 or is_launched)

    def gains_from_bf16(self, model: PretrainedNerModel) -> bool:
        return has_wide_layers(model) and has_native_bf16(self.device)

    def reopen_defaults(self, tried: Mapping[str, Any]) -> None:
        """Undoes `fill_in_defaults` for a search's trial, and takes what it has `tried` for the open settings."""
        reopened = {name: None for name in self._filled_in if self._is_default(name)}
        given = {name: value for name, value in tried.items() if getattr(type(self), name, 0) is None}
        self.__dict__.update(reopened | given, _filled_in={})

    @property
    def best_metric_key(self) -> str:
        return f"eval_{self.metric_for_best_model.removeprefix('eval_')}"

    def best_metric_of(self, metrics: Mapping[str, float]) -> float:
        if self.best_metric_key not in metrics:
            names = ", ".join(key.removeprefix("eval_") for key in metrics if key.startswith("eval_"))
            raise NerError(f"metric_for_best_model is {self.metric_for_best_model!r}, but validation gives {names}.")
        return metrics[self.best_metric_key]

    @property
    def order_seed(self) -> int:
        """The seed of what is drawn from the data."""
        return self.seed if self.data_seed is None else self.data_seed

    @property
    def model_name(self) -> str:
        return self.hub_model_id or Path(self.output_dir).absolute().name

    @property
    def push_options(self) -> dict[str, Any]:
        """The keywords for `push_to_hub`."""
        return {
            "private": self.hub_private_repo,
            "token": self.hub_token,
            "revision": self.hub_revision,
            "allow_public_words": self.allow_public_words,
        }

    def check_push(self, lists_words: bool, **options: Any) -> str:
        """Stops a run whose push would fail. Creates the repo, and returns its full name."""
        card: dict[str, Any] = {"language": self.language, "license": self.license}
        return check_push(self.model_name, lists_words=lists_words, **card, **self.push_options | options)

    def _is_default(self, name: str) -> bool:
        """Whether the setting was left open, and has not been changed since it was filled in."""
        return name in self._filled_in and getattr(self, name) == self._filled_in[name]

    def _check(self) -> None:
        if self.greater_is_better is False and self.metric_for_best_model.removeprefix("eval_") in ENTITY_METRICS:
            raise NerError(f"{self.metric_for_best_model} is better when greater, so leave greater_is_better out.")
        check_chances(**self.chances)
        for name in _UNSUPPORTED:
            if getattr(self, name):
                raise NerError(f"{name} does not apply to hf-ner's models.")
        for name in ("num_train_epochs", "per_device_train_batch_size", "gradient_accumulation_steps"):
            if (value := getattr(self, name)) is not None and not value > 0:
                raise NerError(f"{name} must be more than 0, not {value}.")
        for name in ("learning_rate", "layerwise_lr_decay", "head_lr_multiplier", "transition_lr_multiplier"):
            if (value := getattr(self, name)) is not None and not value >= 0:
                raise NerError(f"{name} must not be negative, as {value} is.")
        if self.labelled_share is not None and not 0 <= self.labelled_share < 1:
            raise NerError(f"labelled_share must be at least 0 and below 1, not {self.labelled_share}.")
        for name, choices in _CHOICES.items():
            if (value := getattr(self, name)) is not None and value not in choices:
                raise NerError(f"{name} must be one of {', '.join(choices)}, not {value!r}.")
