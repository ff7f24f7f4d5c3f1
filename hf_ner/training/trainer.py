"""The trainer of every neural model."""

import copy
import json
import logging
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import numpy as np
import torch
from datasets import Dataset
from transformers import PrinterCallback, ProgressCallback

from hf_ner.data.atomic import atomic_write
from hf_ner.evaluation.scores import HISTORY_NAME
from hf_ner.modeling.errors import NerError
from hf_ner.shipping.cards import CARD_NAME, is_edited
from hf_ner.shipping.hub import check_push
from hf_ner.training.arguments import NerTrainingArguments
from hf_ner.training.augmenting import Augmentation
from hf_ner.training.batching import SimilarLengthSampler
from hf_ner.training.callbacks import Progress, Schedule
from hf_ner.training.card import write_card
from hf_ner.training.checkpoints import describe_run, remove_checkpoints
from hf_ner.training.defaults import fill_in_arguments
from hf_ner.training.embeddings import training_used_rows
from hf_ner.training.optimizer import parameter_groups
from hf_ner.training.preparation import prepare_training
from hf_ner.training.resumable import reporting_write_errors
from hf_ner.training.scoring import ScoringTrainer, labelled
from hf_ner.training.survey import Contents

logger = logging.getLogger(__name__)

_OWN_PARTS = ("data_collator", "compute_metrics", "compute_loss_func", "model_init")


class NerTrainer(ScoringTrainer):
    """Trains on raw labelled text, and leaves the best model in `output_dir`, with its tokenizer, code and card.

    ```python
    data = load_ner_dataset(train="train.conll", validation="dev.conll")
    NerTrainer(model, NerTrainingArguments("out"), train_dataset=data["train"], eval_dataset=data["validation"]).train()
    ```

    `test_dataset` is scored once, at the end, for the card. `scores` then holds each split's per-type figures.
    `augment`, such as an `Augmenter`, changes each training example anew in each epoch.
    """

    optimizer: Any
    hub_model_id: Any

    def __init__(
        self,
        model: Any,
        args: NerTrainingArguments | None = None,
        *,
        train_dataset: Dataset | None = None,
        eval_dataset: Dataset | None = None,
        test_dataset: Dataset | None = None,
        processing_class: Any = None,
        augment: Augmentation | None = None,
        **kwargs: Any,
    ) -> None:
        if args is not None and not isinstance(args, NerTrainingArguments):
            raise NerError("NerTrainer takes NerTrainingArguments, which accept every TrainingArguments setting.")
        if unused := [name for name in _OWN_PARTS if kwargs.pop(name, None) is not None]:
            raise NerError(f"NerTrainer batches, scores and builds for itself, so it takes no {unused[0]}.")
        # Open settings are filled in below, for this model and data alone.
        args = copy.copy(args or NerTrainingArguments())
        model.tokenizer = processing_class or model.tokenizer
        given = {"train": train_dataset, "validation": eval_dataset, "test": test_dataset}
        self.splits = {name: labelled(split) for name, split in given.items() if split is not None}
        self.contents = {name: Contents.of(split) for name, split in self.splits.items()}
        self.scores: dict[str, dict[str, Any]] = {}
        if not self.splits.get("validation"):
            args.eval_strategy = "no"
        if args.n_gpu > 1:
            logger.warning("Training on one GPU. To use them all, start with `accelerate launch`.")
            args._n_gpu = 1

        head = model.head
        rows = collator = None
        if "train" in self.splits:
            rows, collator = prepare_training(model, args, self.splits["train"], self.contents, augment)
        if model.head is not head and any(kwargs.get("optimizers", ())):
            raise NerError(
                "The head has grown to fit the data, so your optimizer lacks it. Use optimizer_cls_and_kwargs."
            )
        fill_in_arguments(args, model, len(rows or ()))
        # Workers that outlive an epoch would go on augmenting as in the first.
        args.dataloader_persistent_workers &= augment is None
        args.remove_unused_columns = False
        args.ddp_find_unused_parameters = bool(args.ddp_find_unused_parameters)
        # No buffer changes in training, and the untrained part of the embedding table is one.
        args.ddp_broadcast_buffers = bool(args.ddp_broadcast_buffers)
        digests = {name: contents.digest for name, contents in self.contents.items() if name != "test"}
        self.run = describe_run(model, args, digests) | {"augmentation": augment and _describe(augment)}

        super().__init__(model, args, collator, rows, self.splits.get("validation"), **kwargs)
        if self.is_fsdp_enabled:
            # Its policy would cast the head's weights too. Autocast alone keeps them in fp32.
            self.accelerator.state.fsdp_plugin.mixed_precision_policy = None
        self.schedule = Schedule()
        self.schedule.augmenter = collator and collator.refresh
        self.remove_callback(PrinterCallback if args.disable_tqdm else ProgressCallback)
        self.add_callback(self.schedule)
        self.add_callback(Progress)

    def train(self, resume_from_checkpoint: str | bool | None = None, **kwargs: Any) -> Any:
        """Trains, or resumes this run if it was cut short. Then tunes on validation data, saves, and may push."""
        if self.train_dataset is None:
            raise NerError("There is nothing to train on. Pass a train_dataset.")
        self._unwrapped().config.calibration = None
        # An optimizer that exists already, or a wrapper that shards weights, holds on to the whole table.
        is_plain = self.optimizer is None and not (self.is_fsdp_enabled or self.is_deepspeed_enabled)
        rows_only = training_used_rows(self.model, self.train_dataset, self.data_collator.windowing)
        try:
            with rows_only if is_plain else nullcontext():
                output = super().train(resume_from_checkpoint, **kwargs)
        finally:
            if is_plain:
                self.optimizer, self.model_wrapped = None, self.model
        self._unwrapped().learned_labels = list(self._unwrapped().config.labels)
        self.scores = {}
        if self.eval_dataset:
            self._tune_threshold()
            self.scores["validation"] = self._score_and_calibrate()
            if self._unwrapped().config.boundary_embedding:
                raw = self._score(self.eval_dataset.remove_columns(["word_starts", "word_ends"]))
                logger.info(
                    "Validation F1 is %.2f if the texts come as strings, not split into words.", 100 * raw["f1"]
                )
        if self.splits.get("test"):
            self.scores["test"] = self._score(self.splits["test"])
        self.create_model_card()
        with reporting_write_errors(Path(self.args.output_dir)):
            if self.args.should_save:
                with atomic_write(Path(self.args.output_dir, HISTORY_NAME)) as file:
                    json.dump(self.state.log_history, file)
            self.save_model(_internal_call=True)
        if self.args.should_save and not self.args.keep_checkpoints:
            remove_checkpoints(self.args.output_dir)
        self.accelerator.wait_for_everyone()
        if self.args.push_to_hub:
            self.push_to_hub()
        return output

    def create_optimizer(self, model: Any = None) -> torch.optim.Optimizer:
        if self.optimizer is None:
            model = model or self.model
            optimizer_class, options = self.optimizer_cls_and_kwargs or self.get_optimizer_cls_and_kwargs(
                self.args, model
            )
            self.optimizer = optimizer_class(parameter_groups(model, self.args), **options)
        return self.optimizer

    def create_scheduler(self, *args: Any, **kwargs: Any) -> Any:
        try:
            return super().create_scheduler(*args, **kwargs)
        except (TypeError, ValueError) as error:
            raise NerError(f"lr_scheduler_kwargs do not suit {self.args.lr_scheduler_type.value}: {error}") from error

    def compute_loss(self, model: Any, inputs: dict[str, Any], *args: Any, **kwargs: Any) -> Any:
        progress = (self.state.global_step + 1) / max(self.state.max_steps, 1)
        return super().compute_loss(model, inputs | {"progress": progress}, *args, **kwargs)

    def create_model_card(self, **unused: Any) -> None:
        """Gives the model a card for this run, which is then saved and pushed with it."""
        self._unwrapped().card = write_card(self._unwrapped(), self.args, self.contents, self.scores)

    def init_hf_repo(self, token: str | None = None) -> None:
        """Runs before training, so that a missing login does not come to light after it."""
        name = self.args.hub_model_id or Path(self.args.output_dir).absolute().name
        if self.is_world_process_zero():
            self.hub_model_id = check_push(name, private=self.args.hub_private_repo, token=token or self.args.hub_token)

    def push_to_hub(self, commit_message: str = "Upload model", token: str | None = None, **unused: Any) -> str | None:
        """Uploads the model alone: no checkpoints, logs or arguments."""
        model = self._whole_model()
        if not self.is_world_process_zero():
            return None
        card = Path(self.args.output_dir, CARD_NAME)
        if card.exists() and is_edited(text := card.read_text(encoding="utf-8")):
            model.card = text
        if self.hub_model_id is None:
            self.init_hf_repo(token)
        try:
            options = {"revision": self.args.hub_revision, "token": token or self.args.hub_token}
            return model.push_to_hub(self.hub_model_id, commit_message=commit_message, **options)
        except NerError as error:
            raise NerError(f"{error}\nTo try again: hf-ner push {self.args.output_dir} {self.hub_model_id}") from error

    def _get_train_sampler(self, train_dataset: Any = None) -> Any:
        strategy = self.args.train_sampling_strategy
        if strategy == "sequential":
            return super()._get_train_sampler(train_dataset)
        lengths = self.train_dataset.data["length"].to_numpy()
        self.schedule.sampler = SimilarLengthSampler(
            lengths if strategy == "group_by_length" else np.zeros_like(lengths),
            step_size=self.get_total_train_batch_size(self.args),
            seed=self.args.order_seed,
        )
        return self.schedule.sampler

    def _get_num_items_in_batch(self, batch_samples: list[Any], device: torch.device) -> Any:
        """The loss is divided by the words of the whole step, which the stock method counts from `labels`."""
        words = [{"labels": batch["word_pieces"][:, 0]} for batch in batch_samples]
        return super()._get_num_items_in_batch(words, device)

    def _save(self, output_dir: str | None = None, state_dict: Any = None) -> None:
        """Unlike the stock method, writes no pickle of the arguments."""
        if self.args.should_save:
            self._unwrapped().save_pretrained(output_dir or self.args.output_dir, state_dict=state_dict)


def _describe(augment: Augmentation) -> str:
    """A function's `repr` has its address in it, which differs from run to run."""
    return getattr(augment, "__qualname__", None) or repr(augment)
