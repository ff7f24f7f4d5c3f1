"""The trainer of every neural model."""

import copy
import json
import logging
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack
from functools import partial, reduce
from operator import add
from pathlib import Path
from typing import Any

import numpy as np
import torch
from accelerate.utils import gather_object
from datasets import Dataset, DatasetDict, concatenate_datasets
from torch import Tensor, nn
from torch.distributed.checkpoint.state_dict import StateDictOptions, get_model_state_dict
from torch.utils.data import DataLoader
from transformers import (
    AutoModelForTokenClassification,
    PreTrainedTokenizerBase,
    PrinterCallback,
    ProgressCallback,
    Trainer,
    set_seed,
)
from transformers.trainer_utils import BestRun, PredictionOutput, TrainOutput, seed_worker, speed_metrics

from hf_ner.data.atomic import atomic_write
from hf_ner.data.dataset import as_ner_dataset
from hf_ner.evaluation.scores import HISTORY_NAME, tally
from hf_ner.modeling.errors import NerError
from hf_ner.modeling.model import NerModel
from hf_ner.models.loading import MODEL_TYPE_PREFIX
from hf_ner.shipping.cards import CARD_NAME, is_edited, render_card
from hf_ner.shipping.hub import advising_retry
from hf_ner.training.arguments import NerTrainingArguments
from hf_ner.training.augmenting import Augmentation
from hf_ner.training.batching import SimilarLengthSampler
from hf_ner.training.callbacks import Progress, Schedule, has_stalled, keep_best_or_stop
from hf_ner.training.checkpoints import (
    HOW_TO_RESUME,
    Checkpoints,
    check_output_dir,
    describe_model,
    point_at_best,
    reporting_write_errors,
    state_of,
)
from hf_ner.training.optimizer import parameter_groups, training_used_rows
from hf_ner.training.preparation import prepare_training
from hf_ner.training.survey import Contents
from hf_ner.training.validation import Validator, metrics_of

logger = logging.getLogger(__name__)

_CARD_TEMPLATE = Path(__file__).with_name("card.md.jinja")
# In fp16 the gradient scaler skips a step that overflows. With more batches than this in a row, the weights are lost.
_MOST_OVERFLOWS = 20


class NerTrainer(Trainer):
    """Trains on labelled text, and leaves the best model in `output_dir`, with its tokenizer, code and card.

    Use it in place of the stock `Trainer` to skip tokenizing and aligning labels, to be scored on whole entities, and
    to resume exactly. It takes all of `Trainer`'s arguments.

    ```python
    data = load_ner_dataset(train="train.conll", validation="dev.conll")
    NerTrainer(model, NerTrainingArguments("out"), train_dataset=data["train"], eval_dataset=data["validation"]).train()
    ```

    Args:
        model: Any of hf-ner's neural models. Its open settings are fitted to the training data.
        args: By default, those that suit the encoder and the size of the data.
        train_dataset: A split from `load_ner_dataset`, or any `Dataset` with `tokens` and `ner_tags`.
        eval_dataset: The same, or a dict of them. It chooses the best model, its threshold and its calibration.
        test_dataset: Scored once, at the end. `scores` then holds each split's figures by type.
        processing_class: The tokenizer, if the model does not carry one.
        model_init: Builds a new model for each call of `train`, in place of `model`, as `hyperparameter_search` needs.
        augment: Changes each training example anew in each epoch: an `Augmenter`, or a function like it.
    """

    args: NerTrainingArguments
    control: Any
    hub_model_id: str | None
    optimizer: Any

    def __init__(
        self,
        model: NerModel | None = None,
        args: NerTrainingArguments | None = None,
        *,
        train_dataset: Dataset | None = None,
        eval_dataset: Dataset | Mapping[str, Dataset] | None = None,
        test_dataset: Dataset | None = None,
        processing_class: PreTrainedTokenizerBase | None = None,
        model_init: Callable[..., NerModel] | None = None,
        augment: Augmentation | None = None,
        **kwargs: Any,
    ) -> None:
        if args is not None and not isinstance(args, NerTrainingArguments):
            raise NerError("NerTrainer takes NerTrainingArguments, which accept every TrainingArguments setting.")
        if (model is None) == (model_init is None):
            raise NerError("NerTrainer needs either a model or a model_init.")
        # Open settings are filled in for this model and data alone.
        self.args = args = copy.copy(args or NerTrainingArguments())
        self.model_init, self.augment, self._tokenizer = model_init, augment, processing_class
        if isinstance(eval_dataset, Mapping):
            eval_dataset = {name: _labelled(split) for name, split in eval_dataset.items()}
        given = {"train": train_dataset, "validation": eval_dataset, "test": test_dataset}
        self.splits = {name: _labelled(split) for name, split in given.items() if split is not None}
        self.contents = {name: Contents.of(split) for name, split in self.splits.items()}
        self.scores: dict[str, dict[str, Any]] = {}
        self.schedule = Schedule()
        self.train_dataset = self.data_collator = self._checkpoints = None
        if not self.splits.get("validation"):
            args.eval_strategy = "no"
        self._asked_metric = args.metric_for_best_model
        is_partial = "validation" in self.contents and self.contents["validation"].is_partial
        if is_partial and args.best_metric_key in ("eval_f1", "eval_macro_f1", "eval_precision"):
            args.metric_for_best_model = "agreement"
        if args.n_gpu > 1:
            logger.warning("Training on one GPU. To use them all, start with `accelerate launch`.")
            args._n_gpu = 1
        # Workers that outlive an epoch would go on augmenting as in the first.
        args.dataloader_persistent_workers &= augment is None

        set_seed(args.seed)
        optimized = {id(weight) for weight in model.parameters()} if any(kwargs.get("optimizers", ())) else None
        model = self.call_model_init() if model is None else self._fit_to_data(model)
        if optimized and any(id(weight) not in optimized for weight in model.parameters()):
            raise NerError(
                "The head has grown to fit the data, so your optimizer lacks it. Use optimizer_cls_and_kwargs."
            )
        self._model_description = describe_model(model)
        validation = eval_dataset if isinstance(eval_dataset, dict) else self.splits.get("validation")
        super().__init__(model, args, self.data_collator, self.train_dataset, validation, **kwargs)
        self.model_init = model_init
        if self.is_fsdp_enabled:
            # Its policy would cast the head's weights too. Autocast alone keeps them in fp32.
            self.accelerator.state.fsdp_plugin.mixed_precision_policy = None
        self.remove_callback(PrinterCallback if args.disable_tqdm else ProgressCallback)
        self.add_callback(self.schedule)
        self.add_callback(Progress)

    @property
    def ner_model(self) -> NerModel:
        """The model, without what distributes or compiles it."""
        return self.accelerator.unwrap_model(self.model, keep_torch_compile=False)

    def call_model_init(self, trial: Any = None) -> NerModel:
        if trial is not None:
            self.args.reopen_defaults()
        return self._fit_to_data(super().call_model_init(trial))

    def train(self, resume_from_checkpoint: str | bool | None = None, trial: Any = None, **kwargs: Any) -> TrainOutput:
        """Trains, or resumes this run if it was cut short. Then tunes on validation data, saves, and may push."""
        if self.train_dataset is None:
            raise NerError("There is nothing to train on. Pass a train_dataset.")
        self._checkpoints = self._resumed_state = None
        if trial is not None:
            return self._run_loop(resume_from_checkpoint, trial=trial, **kwargs)

        args = self.args
        check_output_dir(Path(args.output_dir), overwrite=args.overwrite_output_dir, tokenizer=self._model_tokenizer)
        self._checkpoints = checkpoints = Checkpoints(Path(args.output_dir), self._describe_run())
        asked = args.resume_from_checkpoint if resume_from_checkpoint is None else resume_from_checkpoint
        checkpoint = checkpoints.to_resume(asked, args.overwrite_output_dir)
        self.accelerator.wait_for_everyone()
        if args.should_save:
            checkpoints.rewind_to(checkpoint)
        self.accelerator.wait_for_everyone()
        if checkpoint:
            logger.info("Resuming from %s.", checkpoint)
            self._resumed_state = state_of(checkpoint)
        try:
            output = self._run_loop(checkpoint and str(checkpoint), **kwargs)
        except KeyboardInterrupt:
            raise KeyboardInterrupt(HOW_TO_RESUME) from None

        self._tune_and_score()
        self.create_model_card()
        with reporting_write_errors(checkpoints.folder):
            self.save_model(_internal_call=True)
            if args.should_save:
                with atomic_write(checkpoints.folder / HISTORY_NAME) as file:
                    json.dump(self.state.log_history, file)
        if args.should_save and not args.keep_checkpoints:
            checkpoints.remove()
        self.accelerator.wait_for_everyone()
        if args.push_to_hub:
            self.push_to_hub()
        return output

    def hyperparameter_search(
        self, hp_space: Any = None, compute_objective: Any = None, *args: Any, **kwargs: Any
    ) -> BestRun | list[BestRun]:
        """As `Trainer`'s, but the objective is by default `metric_for_best_model`. Trials save nothing."""
        if compute_objective is None:
            compute_objective = self.args.best_metric_of
            if len(args) < 2:
                kwargs.setdefault("direction", "maximize" if self.args.greater_is_better else "minimize")
        return super().hyperparameter_search(hp_space, compute_objective, *args, **kwargs)

    def get_train_dataloader(self) -> DataLoader:
        """Batches in an order that depends on the seed and the epoch alone, so that a run resumes exactly."""
        args = self.args
        if args.train_sampling_strategy != "sequential":
            lengths = self.train_dataset.data["length"].to_numpy()
            self.schedule.sampler = SimilarLengthSampler(
                lengths if args.train_sampling_strategy == "group_by_length" else np.zeros_like(lengths),
                step_size=self.get_total_train_batch_size(args),
                seed=args.order_seed,
            )
        loader = DataLoader(
            self.train_dataset,
            batch_size=self._train_batch_size,
            sampler=None if args.train_sampling_strategy == "sequential" else self.schedule.sampler,
            collate_fn=self.data_collator,
            drop_last=args.dataloader_drop_last,
            num_workers=args.dataloader_num_workers,
            pin_memory=args.dataloader_pin_memory,
            persistent_workers=args.dataloader_persistent_workers,
            prefetch_factor=args.dataloader_prefetch_factor,
            multiprocessing_context=args.dataloader_multiprocessing_context,
            worker_init_fn=partial(seed_worker, num_workers=args.dataloader_num_workers, rank=args.process_index),
        )
        return self.accelerator.prepare(loader)

    def set_initial_training_values(self, args: NerTrainingArguments, dataloader: DataLoader) -> tuple[Any, ...]:
        """No epoch is left after a checkpoint from the very end of a run. The stock loop would take one step more."""
        epochs, *others = super().set_initial_training_values(args, dataloader)
        state = self._resumed_state
        has_ended = state is not None and (state.global_step >= state.max_steps or has_stalled(args, state))
        return 0 if has_ended else epochs, *others

    def create_optimizer(self, model: nn.Module | None = None) -> torch.optim.Optimizer:
        if self.optimizer is None:
            model = model or self.model
            # A wrapper that shards weights holds on to the whole embedding table.
            if self.is_in_train and not (self.is_fsdp_enabled or self.is_deepspeed_enabled):
                used = training_used_rows(self.ner_model, self.train_dataset, self.data_collator.encoder)
                self._after_loop.enter_context(used)
                self._after_loop.callback(self._drop_optimizer)
            optimizer_class, options = self.optimizer_cls_and_kwargs or self.get_optimizer_cls_and_kwargs(
                self.args, model
            )
            self.optimizer = optimizer_class(parameter_groups(model, self.args), **options)
        return self.optimizer

    def create_scheduler(self, *args: Any, **kwargs: Any) -> torch.optim.lr_scheduler.LRScheduler:
        try:
            return super().create_scheduler(*args, **kwargs)
        except (TypeError, ValueError) as error:
            raise NerError(f"lr_scheduler_kwargs do not suit {self.args.lr_scheduler_type.value}: {error}") from error

    def get_batch_samples(
        self, epoch_iterator: Iterator[Any], num_batches: int, device: torch.device
    ) -> tuple[list[Any], Tensor | None]:
        """A step's batches, and their words on all processes together, by which the loss is divided."""
        batches, _ = super().get_batch_samples(epoch_iterator, num_batches, device)
        words = torch.tensor(sum(int((batch["word_positions"][..., 0] >= 0).sum()) for batch in batches), device=device)
        return batches, self.accelerator.reduce(words) if self.args.average_tokens_across_devices else words

    def compute_loss(self, model: nn.Module, inputs: Mapping[str, Any], *args: Any, **kwargs: Any) -> Any:
        progress = (self.state.global_step + 1) / max(self.state.max_steps, 1)
        return super().compute_loss(model, {**inputs, "progress": progress, "skip_logits": True}, *args, **kwargs)

    def training_step(self, *args: Any, **kwargs: Any) -> Tensor:
        loss = super().training_step(*args, **kwargs)
        # Summed over the processes, so that they all stop together.
        self._overflows = 0 if self.accelerator.reduce(loss).isfinite() else self._overflows + 1
        if self._overflows > (_MOST_OVERFLOWS if self._mixed_precision == "fp16" else 0):
            best = self.state.best_model_checkpoint
            raise NerError(
                f"The loss became NaN or infinite at step {self.state.global_step + 1}. Lower --learning_rate, or use "
                f"--bf16 in place of --fp16.{f' The best model so far is {best}.' if best else ''}"
            )
        return loss

    def evaluate(
        self, eval_dataset: Any = None, ignore_keys: list[str] | None = None, metric_key_prefix: str = "eval"
    ) -> dict[str, float]:
        """Entity precision, recall and F1, exactly as the saved model's pipeline will get them.

        A dict of datasets gives each one's metrics under its name, and those of all together.
        """
        given = self.eval_dataset if eval_dataset is None else eval_dataset
        if given is None:
            raise NerError("There is nothing to evaluate on. Pass an eval_dataset.")
        if isinstance(given, str):
            given = self.eval_dataset[given]
        start, validator = time.time(), self._validator()
        named = {f"{metric_key_prefix}_{name}": given[name] for name in given} if isinstance(given, Mapping) else {}
        datasets = {prefix: _labelled(split) for prefix, split in (named or {metric_key_prefix: given}).items()}
        totals = {prefix: validator.tally(dataset) for prefix, dataset in datasets.items()}
        totals[metric_key_prefix] = reduce(add, totals.values())
        metrics = {key: value for prefix, total in totals.items() for key, value in metrics_of(total, prefix).items()}
        metrics |= speed_metrics(metric_key_prefix, start, num_samples=sum(map(len, datasets.values())))
        self.log(metrics)
        self.control = self.callback_handler.on_evaluate(self.args, self.state, self.control, metrics)
        if self.is_in_train and eval_dataset is None and metric_key_prefix == "eval" and self.state.global_step:
            keep_best_or_stop(self.args, self.state, self.control, metrics)
        return metrics

    def predict(
        self, test_dataset: Dataset, ignore_keys: list[str] | None = None, metric_key_prefix: str = "test"
    ) -> PredictionOutput:
        """`predictions` and `label_ids` hold the found and the gold entities of each example, in order."""
        pairs = gather_object(list(self._validator().predictions(_labelled(test_dataset))))
        metrics = metrics_of(tally(pairs), metric_key_prefix)
        return PredictionOutput([found for _, found in pairs], [list(gold.entities) for gold, _ in pairs], metrics)

    def save_model(self, output_dir: str | None = None, _internal_call: bool = False) -> None:
        """Saves the model with its tokenizer, code and card. Unlike the stock method, it pickles no arguments."""
        is_sharded = self.is_fsdp_enabled or self.is_deepspeed_enabled
        state_dict = self.accelerator.get_state_dict(self.model_wrapped) if is_sharded else None
        if self.args.should_save:
            self.ner_model.save_pretrained(output_dir or self.args.output_dir, state_dict=state_dict)
        if self.args.push_to_hub and not _internal_call:
            self.push_to_hub()

    def _save_checkpoint(self, model: nn.Module, trial: Any) -> None:
        """Has the stock method write aside, and then moves the whole checkpoint into place. No public hook can."""
        if self._checkpoints is None:
            return
        output_dir = self.args.output_dir
        with self._checkpoints.staging(self.state.global_step) as staging:
            try:
                self.args.output_dir = str(staging)
                super()._save_checkpoint(model, trial)
            finally:
                self.args.output_dir = output_dir
            self.accelerator.wait_for_everyone()
            if self.args.should_save:
                self._checkpoints.publish(self.state, self.args.save_total_limit)
        self.accelerator.wait_for_everyone()
        point_at_best(self.state, output_dir)

    def _issue_warnings_after_load(self, load_result: Any) -> None:
        """The stock method would let a run go on with weights that the checkpoint did not fill."""
        if keys := load_result.missing_keys + load_result.unexpected_keys:
            raise NerError(f"The checkpoint's weights do not match the model's, beginning with {keys[0]}.")

    def create_model_card(self, **unused: Any) -> None:
        """Gives the model a card for this run, which is then saved and pushed with it."""
        args, config = self.args, self.ner_model.config
        settings = {name: getattr(config, name) for name in config.options() if name != "hierarchy"}
        self.ner_model.card = render_card(
            _CARD_TEMPLATE,
            name=args.model_name,
            kind=config.model_type.removeprefix(MODEL_TYPE_PREFIX),
            library="transformers",
            config=config,
            contents=self.contents,
            scores=self.scores,
            settings=settings | self._hyperparameters(),
            packages=("transformers", "torch"),
            base_model=config.base_model,
            language=args.language,
            license=args.license,
            dataset_name=args.dataset_name,
        )

    def init_hf_repo(self, token: str | None = None) -> None:
        """Runs before training, so that a push that would be refused does not come to light after it."""
        if self.is_world_process_zero():
            lists_words = getattr(self.ner_model, "lists_words", False)
            self.hub_model_id = self.args.check_push(lists_words, token=token or self.args.hub_token)

    def push_to_hub(
        self, commit_message: str = "Upload model", token: str | None = None, revision: str | None = None, **unused: Any
    ) -> str | None:
        """Uploads the model alone: no checkpoints, logs or arguments."""
        model, args = self._whole_model(), self.args
        if not self.is_world_process_zero():
            return None
        card = Path(args.output_dir, CARD_NAME)
        if card.exists() and is_edited(text := card.read_text(encoding="utf-8")):
            model.card = text
        if self.hub_model_id is None:
            self.init_hf_repo(token)
        options = args.push_options | {"token": token or args.hub_token, "revision": revision or args.hub_revision}
        with advising_retry(args.output_dir, self.hub_model_id, **options):
            return model.push_to_hub(self.hub_model_id, commit_message=commit_message, **options)

    def _fit_to_data(self, model: NerModel) -> NerModel:
        """Settles what `model` and the arguments leave open, and prepares the training rows for it."""
        self._model_tokenizer = model.tokenizer = self._tokenizer or model.tokenizer
        if "train" in self.splits:
            self.train_dataset, self.data_collator = prepare_training(
                model, self.args, self.splits["train"], self.contents, self.augment
            )
            self.schedule.augmenter = self.data_collator.refresh
        self.args.fill_in_defaults(model, len(self.train_dataset or ()))
        return model

    def _describe_run(self) -> dict[str, Any]:
        """Everything that must be the same for a checkpoint to belong to this run."""
        data = {f"{name} data": contents.digest for name, contents in self.contents.items() if name != "test"}
        # A function's `repr` has its address in it, which differs from run to run.
        augmentation = self.augment and (getattr(self.augment, "__qualname__", None) or repr(self.augment))
        own = {"augmentation": augmentation, "metric_for_best_model": self._asked_metric}
        return data | self._model_description | self._hyperparameters() | own

    def _hyperparameters(self) -> dict[str, Any]:
        settings = {name: getattr(self.args, name) for name in self.args.HYPERPARAMETERS}
        return settings | {"mixed_precision": self._mixed_precision}

    @property
    def _mixed_precision(self) -> str:
        """What really runs: a launcher can set it, and on a CPU fp16 is passed over."""
        return self.accelerator.mixed_precision if self.accelerator.native_amp or self.is_deepspeed_enabled else "no"

    def _run_loop(self, checkpoint: str | bool | None, **kwargs: Any) -> TrainOutput:
        self._overflows = 0
        try:
            with ExitStack() as self._after_loop:
                return super().train(checkpoint, **kwargs)
        finally:
            self.is_in_train = False

    def _drop_optimizer(self) -> None:
        self.optimizer, self.model_wrapped = None, self.model

    def _tune_and_score(self) -> None:
        model = self.ner_model
        model.learned_labels = list(model.config.labels)
        self.scores, validator = {}, self._validator()
        if validation := self.splits.get("validation"):
            validator.tune_threshold(validation)
            self.scores["validation"] = validator.tally(validation, calibrate=self.args.calibrate).scores()
            if model.config.boundary_embedding:
                raw = validator.tally(validation.remove_columns(["word_starts", "word_ends"]))
                figure = f"{'recall' if raw.is_partial else 'F1'} is {100 * raw.scores()[raw.metric]:.2f}"
                logger.info("Validation %s if the texts come as strings, not split into words.", figure)
        if test := self.splits.get("test"):
            self.scores["test"] = validator.tally(test).scores()

    def _validator(self) -> Validator:
        return Validator(self._whole_model(), self.args)

    def _whole_model(self) -> NerModel:
        """A model that one process can run alone. Under FSDP that takes a copy with the shards gathered."""
        model = self.ner_model
        if not self.is_fsdp_enabled:
            return model
        whole = AutoModelForTokenClassification.from_config(model.config)
        whole.load_state_dict(get_model_state_dict(self.model, options=StateDictOptions(full_state_dict=True)))
        whole.tokenizer, whole.card = model.tokenizer, model.card
        return whole.to(self.args.device)


def _labelled(data: Dataset | Mapping[str, Dataset]) -> Dataset:
    if isinstance(data, dict) and not isinstance(data, DatasetDict):
        return concatenate_datasets(list(data.values()))
    return as_ner_dataset(data).with_format(None)
