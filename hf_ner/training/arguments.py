"""The settings of a training run."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import torch
from transformers import TrainingArguments
from transformers.integrations import get_reporting_integration_callbacks

from hf_ner.modeling.errors import NerError
from hf_ner.modeling.options import option
from hf_ner.shipping.hub import check_push

# The first two act on logits and would silently do nothing. The last would make resuming inexact.
_UNSUPPORTED = ("label_smoothing_factor", "prediction_loss_only", "save_only_model")
_CHOICES = {
    "flatten": ("outer", "inner"),
    "metric_for_best_model": ("f1", "macro_f1", "precision", "recall"),
    "train_sampling_strategy": ("group_by_length", "random", "sequential"),
}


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
        "bf16", "fp16", "labelled_share",
    )  # fmt: skip

    learning_rate: float | None = option(None, "For the encoder's top layer. By default 5e-5 × (768 / its width)².")
    num_train_epochs: float | None = option(None, "By default 3 to 20: enough for about 2,000 steps.")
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
    metric_for_best_model: str = option("f1", "Or `macro_f1`, `precision` or `recall`.")
    resume_from_checkpoint: bool | str | None = option(None, "By default, this run's last one in output_dir.")
    use_cpu: bool = option(False, "Train on the CPU although there is a GPU.")
    logging_steps: float = option(50, "Steps between logs of the loss.")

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
        self.eval_strategy = self.eval_strategy or ("steps" if self.eval_steps else "epoch")
        self.save_strategy = self.save_strategy or ("steps" if self.save_steps else "epoch")
        self.save_steps = self.save_steps or 500
        # Without this, processes on a machine with no accelerator would each take themselves for the only one.
        self.use_cpu |= not torch.accelerator.is_available()
        self._check()
        # The stock rule that checkpoints and evaluations coincide is not needed: each new best is checkpointed.
        wants_best, self.load_best_model_at_end = self.load_best_model_at_end, False
        super().__post_init__()
        self.load_best_model_at_end = wants_best
        # Found out here, a misspelt or missing logger costs no time.
        get_reporting_integration_callbacks(self.report_to)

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
        card = {"language": self.language, "license": self.license}
        return check_push(self.model_name, lists_words=lists_words, **card, **self.push_options | options)

    def _check(self) -> None:
        if self.greater_is_better is False:
            raise NerError("Every metric_for_best_model is better when greater, so leave greater_is_better out.")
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
            if (value := getattr(self, name)) is not None and value.removeprefix("eval_") not in choices:
                raise NerError(f"{name} must be one of {', '.join(choices)}, not {value!r}.")
