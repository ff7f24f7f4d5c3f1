"""The trainer of every neural model."""

import copy
import json
import logging
import math
import time
from collections.abc import Iterator, Mapping
from contextlib import nullcontext
from dataclasses import replace
from functools import reduce
from operator import add
from pathlib import Path
from typing import Any

import numpy as np
import torch
from accelerate.utils import gather_object
from datasets import Dataset
from torch.distributed.checkpoint.state_dict import StateDictOptions, get_model_state_dict
from transformers import PrinterCallback, ProgressCallback
from transformers.trainer_utils import PredictionOutput, speed_metrics

from hf_ner.data.atomic import atomic_write
from hf_ner.data.dataset import as_ner_dataset
from hf_ner.data.example import Entity, Example
from hf_ner.modeling.cards import CARD_NAME, is_edited
from hf_ner.modeling.encoders import can_pack
from hf_ner.modeling.errors import NerError
from hf_ner.modeling.hub import create_repo
from hf_ner.modeling.pipeline import NerPipeline
from hf_ner.modeling.saving import saved_class
from hf_ner.training.arguments import NerTrainingArguments
from hf_ner.training.batching import Collator, SimilarLengthSampler
from hf_ner.training.callbacks import Progress, Schedule
from hf_ner.training.card import write_card
from hf_ner.training.checkpoints import describe_run, remove_checkpoints
from hf_ner.training.embeddings import training_used_rows
from hf_ner.training.optimizer import default_learning_rate, parameter_groups
from hf_ner.training.preparation import observe_rows, prepare_rows
from hf_ner.training.resumable import ResumableTrainer, reporting_write_errors
from hf_ner.training.survey import Contents, examples_of, settle_text_options
from hf_ner.training.validation import HISTORY_NAME, THRESHOLDS, predictions, tally, tally_by_threshold

logger = logging.getLogger(__name__)

_TARGET_STEPS, _MIN_EPOCHS, _MAX_EPOCHS = 2000, 3, 20
_OWN_PARTS = ("data_collator", "compute_metrics", "compute_loss_func", "model_init")
_METRICS = ("precision", "recall", "f1", "macro_f1", "support")


class NerTrainer(ResumableTrainer):
    """Trains on raw labelled text, and leaves the best model in `output_dir`, with its tokenizer, code and card.

    ```python
    data = load_ner_dataset(train="train.conll", validation="dev.conll")
    NerTrainer(model, NerTrainingArguments("out"), train_dataset=data["train"], eval_dataset=data["validation"]).train()
    ```

    `test_dataset` is scored once, at the end, for the card. `scores` then holds each split's per-type figures.
    """

    optimizer: Any
    control: Any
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
        self.splits = {name: _labelled(split) for name, split in given.items() if split is not None}
        self.contents = {name: Contents.of(split) for name, split in self.splits.items()}
        self.scores: dict[str, dict[str, Any]] = {}
        if not self.splits.get("validation"):
            args.eval_strategy = "no"
        if args.n_gpu > 1:
            logger.warning("Training on one GPU. To use them all, start with `accelerate launch`.")
            args._n_gpu = 1

        head = model.head
        rows = self._prepare(model, args) if "train" in self.splits else None
        if model.head is not head and any(kwargs.get("optimizers", ())):
            raise NerError(
                "The head has grown to fit the data, so your optimizer lacks it. Use optimizer_cls_and_kwargs."
            )
        steps = len(rows or ()) / (args.train_batch_size * args.gradient_accumulation_steps * args.world_size)
        epochs = min(max(math.ceil(_TARGET_STEPS / max(steps, 1)), _MIN_EPOCHS), _MAX_EPOCHS)
        args.num_train_epochs = args.num_train_epochs or epochs
        if args.learning_rate is None:
            args.learning_rate = default_learning_rate(model.config.encoder_config.hidden_size)
        # Batches of mixed lengths learn more steadily, and packing takes away the padding that they would cost.
        packs = can_pack(model.encoder)
        args.train_sampling_strategy = args.train_sampling_strategy or ("random" if packs else "group_by_length")
        args.remove_unused_columns = False
        args.ddp_find_unused_parameters = bool(args.ddp_find_unused_parameters)
        # No buffer changes in training, and the untrained part of the embedding table is one.
        args.ddp_broadcast_buffers = bool(args.ddp_broadcast_buffers)
        digests = {name: contents.digest for name, contents in self.contents.items() if name != "test"}
        self.run = describe_run(model, args, digests)

        collator = Collator(model.text_encoding()[1], pack=packs)
        super().__init__(model, args, collator, rows, self.splits.get("validation"), **kwargs)
        if self.is_fsdp_enabled:
            # Its policy would cast the head's weights too. Autocast alone keeps them in fp32.
            self.accelerator.state.fsdp_plugin.mixed_precision_policy = None
        self.schedule = Schedule()
        self.remove_callback(PrinterCallback if args.disable_tqdm else ProgressCallback)
        self.add_callback(self.schedule)
        self.add_callback(Progress)

    def train(self, resume_from_checkpoint: str | bool | None = None, **kwargs: Any) -> Any:
        """Trains, or resumes this run if it was cut short. Then tunes on validation data, saves, and may push."""
        if self.train_dataset is None:
            raise NerError("There is nothing to train on. Pass a train_dataset.")
        # An optimizer that exists already, or a wrapper that shards weights, holds on to the whole table.
        is_plain = self.optimizer is None and not (self.is_fsdp_enabled or self.is_deepspeed_enabled)
        rows_only = training_used_rows(self.model, self.train_dataset, self.data_collator.windowing)
        try:
            with rows_only if is_plain else nullcontext():
                output = super().train(resume_from_checkpoint, **kwargs)
        finally:
            if is_plain:
                self.optimizer, self.model_wrapped = None, self.model
        self._tune_threshold()
        self.scores = {name: self._score(split) for name, split in self.splits.items() if name != "train" and split}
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

    def evaluate(self, eval_dataset: Any = None, ignore_keys: Any = None, metric_key_prefix: str = "eval") -> Any:
        """Entity precision, recall and F1, exactly as the saved model's pipeline will get them."""
        dataset = self.eval_dataset if eval_dataset is None else eval_dataset
        if dataset is None:
            raise NerError("There is nothing to evaluate on. Pass an eval_dataset.")
        if isinstance(dataset, Mapping):
            parts = (self.evaluate(split, None, f"{metric_key_prefix}_{name}") for name, split in dataset.items())
            return {key: value for part in parts for key, value in part.items()}
        start = time.time()
        metrics = _metrics(self._score(_labelled(dataset)), metric_key_prefix)
        metrics |= speed_metrics(metric_key_prefix, start, num_samples=len(dataset))
        self.log(metrics)
        self.control = self.callback_handler.on_evaluate(self.args, self.state, self.control, metrics)
        return metrics

    def predict(self, test_dataset: Dataset, ignore_keys: Any = None, metric_key_prefix: str = "test") -> Any:
        """`predictions` and `label_ids` hold the found and the gold entities of each example, in order."""
        pairs = gather_object(list(self._predictions(_labelled(test_dataset))))
        metrics = _metrics(tally(pairs).scores(), metric_key_prefix)
        return PredictionOutput([found for _, found in pairs], [list(gold.entities) for gold, _ in pairs], metrics)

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
            self.hub_model_id = create_repo(
                name, private=self.args.hub_private_repo, token=token or self.args.hub_token
            )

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

    def _prepare(self, model: Any, args: NerTrainingArguments) -> Dataset:
        dataset, contents = self.splits["train"], self.contents["train"]
        if not contents.label_counts:
            raise NerError("The training data has no entities, so there is nothing to learn.")
        if unknown := sorted(contents.label_counts.keys() - set(model.config.labels)):
            raise NerError(
                f"The training data has types that the model lacks: {', '.join(unknown)}. Build the model with "
                "labels=hf_ner.entity_labels(dataset)."
            )
        settle_text_options(model, dataset)
        # The other processes then find the rows in the cache.
        with args.main_process_first(desc="preparing the data"):
            rows = prepare_rows(model, dataset, contents.digest, args.flatten)
        model.observe(replace(observe_rows(rows, model.config), cuts_given_words=contents.cuts_given_words))
        return rows

    def _get_train_sampler(self, train_dataset: Any = None) -> Any:
        strategy = self.args.train_sampling_strategy
        if strategy == "sequential":
            return super()._get_train_sampler(train_dataset)
        lengths = self.train_dataset.data["length"].to_numpy()
        self.schedule.sampler = SimilarLengthSampler(
            lengths if strategy == "group_by_length" else np.zeros_like(lengths),
            step_size=self.get_total_train_batch_size(self.args),
            seed=self.args.seed if self.args.data_seed is None else self.args.data_seed,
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

    def _score(self, dataset: Dataset) -> dict[str, Any]:
        return reduce(add, gather_object([tally(self._predictions(dataset))])).scores()

    def _tune_threshold(self) -> None:
        config = self._unwrapped().config
        if config.thresholded and self.eval_dataset:
            own = tally_by_threshold(self._predictions(self.eval_dataset, min_score=min(THRESHOLDS)))
            scores = [reduce(add, tallies).scores()["f1"] for tallies in zip(*gather_object([own]), strict=True)]
            config.tuned_threshold = THRESHOLDS[scores.index(max(scores))]

    def _predictions(self, dataset: Dataset, **options: Any) -> Iterator[tuple[Example, list[Entity]]]:
        """This process's share of the examples. No example is repeated to even the shares out."""
        model = self._whole_model()
        ner = NerPipeline(model, device=model.device, batch_size=self.args.per_device_eval_batch_size)
        index, count = self.args.process_index, self.args.world_size
        share = range(len(dataset) * index // count, len(dataset) * (index + 1) // count)
        return predictions(ner, examples_of(dataset.select(share)) if share else (), **options)

    def _unwrapped(self) -> Any:
        return self.accelerator.unwrap_model(self.model, keep_torch_compile=False)

    def _whole_model(self) -> Any:
        """A model that one process can run alone. Under FSDP that takes a copy with the shards gathered."""
        model = self._unwrapped()
        if not self.is_fsdp_enabled:
            return model
        whole = saved_class(model)(model.config)
        whole.load_state_dict(get_model_state_dict(self.model, options=StateDictOptions(full_state_dict=True)))
        whole.tokenizer, whole.card = model.tokenizer, model.card
        return whole.to(self.args.device)


def _labelled(dataset: Dataset) -> Dataset:
    return as_ner_dataset(dataset).with_format(None)


def _metrics(scores: Mapping[str, Any], prefix: str) -> dict[str, float]:
    return {f"{prefix}_{name}": scores[name] for name in _METRICS}
