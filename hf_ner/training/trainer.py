"""The trainer of every neural model."""

import copy
import json
import logging
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from datasets import Dataset
from torch import nn
from torch.distributed.checkpoint.state_dict import StateDictOptions, get_model_state_dict
from transformers import (
    AutoModelForTokenClassification,
    DataCollator,
    PreTrainedTokenizerBase,
    PrinterCallback,
    ProgressCallback,
    set_seed,
)
from transformers.trainer_utils import BestRun, PredictionOutput, TrainOutput, speed_metrics

from hf_ner.data.atomic import atomic_write
from hf_ner.data.paths import output_path
from hf_ner.evaluation.scores import HISTORY_NAME, Figures
from hf_ner.modeling.errors import NerError
from hf_ner.models.base import PretrainedNerModel
from hf_ner.training import adapters, checkpoints
from hf_ner.training.adapters import AnyModel
from hf_ner.training.arguments import NerTrainingArguments
from hf_ner.training.callbacks import LossWatch, Progress, Schedule, keep_best_or_stop
from hf_ner.training.checkpoints import Checkpoints
from hf_ner.training.loop import TrainingLoop
from hf_ner.training.optimizer import add_new_weights
from hf_ner.training.preparation import PreparedData
from hf_ner.training.publishing import push_run, run_card
from hf_ner.training.rows import Augmentation
from hf_ner.training.validation import Validator

if TYPE_CHECKING:
    from peft import PeftConfig

logger = logging.getLogger(__name__)


class NerTrainer(TrainingLoop):
    """Trains on labelled text, and leaves the best model in `output_dir`, with its tokenizer, code and card.

    Use it in place of the stock `Trainer` to skip tokenizing and aligning labels, to be scored on whole entities, and
    to resume exactly. It takes all of `Trainer`'s arguments.

    ```python
    data = load_ner_dataset(train="train.conll", validation="dev.conll")
    NerTrainer(model, NerTrainingArguments("out"), train_dataset=data["train"], eval_dataset=data["validation"]).train()
    ```

    Args:
        model: Any of hf-ner's neural models, also one that PEFT has wrapped. Its open settings are fitted to the data.
        args: By default, those that suit the encoder and the size of the data.
        data_collator: For labelled text it gets a list of `Row`s, so wrap a `RowCollator`. For tokenized data it gets
            the examples, as in `Trainer`, and is by default a `DataCollatorForNer`.
        train_dataset: Labelled text: a split from `load_ner_dataset`, or any `Dataset` with `tokens` and `ner_tags`.
            Or tokenized data, with `input_ids` and `labels`.
        eval_dataset: The same, or a dict of them. It chooses the best model, its threshold and its calibration.
        test_dataset: Scored once, at the end. `scores` then holds each split's figures by type.
        processing_class: The tokenizer, if the model does not carry one.
        model_init: Builds a new model for each call of `train`, in place of `model`, as `hyperparameter_search` needs.
        compute_metrics: Adds to the metrics. It gets a flat head's logits and tags, or a nested head's spans.
        peft_config: Such as a `LoraConfig`, to train only an adapter and the head.
        augment: Changes each training example anew in each epoch, in place of the `Augmenter` that `args` describe.
    """

    control: Any
    hp_space: Any
    hub_model_id: str

    def __init__(
        self,
        model: nn.Module | None = None,
        args: NerTrainingArguments | None = None,
        data_collator: DataCollator | None = None,
        train_dataset: Dataset | None = None,
        eval_dataset: Dataset | Mapping[str, Dataset] | None = None,
        processing_class: PreTrainedTokenizerBase | None = None,
        model_init: Callable[..., nn.Module] | None = None,
        *,
        test_dataset: Dataset | None = None,
        peft_config: "PeftConfig | None" = None,
        augment: Augmentation | None = None,
        **kwargs: Any,
    ) -> None:
        if args is not None and not isinstance(args, NerTrainingArguments):
            raise NerError("NerTrainer takes NerTrainingArguments, which accept every TrainingArguments setting.")
        if (model is None) == (model_init is None):
            raise NerError("NerTrainer needs either a model or a model_init.")
        # Open settings are filled in for this model and data alone.
        self.args = args = copy.copy(args or NerTrainingArguments())
        args.output_dir = str(output_path(args.output_dir))
        self.model_init, self.peft_config, self.augment = model_init, peft_config, augment
        self.data_collator, self._default_collator, self._tokenizer = data_collator, None, processing_class
        self._given = {"train": train_dataset, "validation": eval_dataset, "test": test_dataset}
        self._asked_metric = args.metric_for_best_model
        self._checkpoints: Checkpoints | None = None
        self._resumed_state = None
        self.scores: dict[str, Figures] = {}
        self.card_settings: dict[str, object] = {}
        self.schedule, self._losses = Schedule(), LossWatch(is_fp16=False)
        if args.n_gpu > 1:
            logger.warning("Training on one GPU. To use them all, start with `accelerate launch`.")
            args._n_gpu = 1

        set_seed(args.seed)
        optimizer, _ = kwargs.get("optimizers", (None, None))
        before = set(model.parameters()) if model is not None and optimizer is not None else set()
        model = self.call_model_init() if model is None else self._fit_to_data(model)
        if before:
            add_new_weights(optimizer, model, before)
        self._model_description = checkpoints.describe_model(model)
        super().__init__(model, args, self.data_collator, self.train_dataset, eval_dataset, processing_class, **kwargs)
        self.model_init = model_init
        # A nested head declines the stock count, which is of labels. `get_batch_samples` counts words.
        self.model_accepts_loss_kwargs = True
        if self._is_sharded and adapters.has_adapter(model):
            raise NerError("An adapter trains on whole copies of the model. Use DDP in place of FSDP or DeepSpeed.")
        if self.is_fsdp_enabled:
            # Its policy would cast the head's weights too. Autocast alone keeps them in fp32.
            self.accelerator.state.fsdp_plugin.mixed_precision_policy = None
        self.remove_callback(PrinterCallback if args.disable_tqdm else ProgressCallback)
        self.add_callback(self.schedule)
        self.add_callback(Progress)

    def call_model_init(self, trial: Any = None) -> nn.Module:
        if trial is not None and self.hp_search_backend is not None:
            # The stock loop sets these only later, when the defaults and the augmentation are settled.
            self.args.reopen_defaults(trial if isinstance(trial, Mapping) else self.hp_space(trial))
        return self._fit_to_data(super().call_model_init(trial))

    def train(self, resume_from_checkpoint: str | bool | None = None, trial: Any = None, **kwargs: Any) -> TrainOutput:
        """Trains, or resumes this run if it was cut short. Then tunes on validation data, saves, and may push."""
        if self.train_dataset is None:
            raise NerError("There is nothing to train on. Pass a train_dataset.")
        self._checkpoints, self._resumed_state = None, None
        if trial is not None:
            return self._run_loop(resume_from_checkpoint, trial=trial, **kwargs)
        args = self.args
        self._checkpoints = own = Checkpoints(Path(args.output_dir), self._describe_run())
        checkpoint = self._clear_the_way(own, resume_from_checkpoint)
        try:
            output = self._run_loop(str(checkpoint) if checkpoint else None, **kwargs)
        except KeyboardInterrupt:
            raise KeyboardInterrupt(checkpoints.HOW_TO_RESUME) from None
        self.finish()
        return output

    def finish(self) -> None:
        """Tunes the model as it is on validation data, scores it, saves it with its card, and may push it."""
        args, folder = self.args, Path(self.args.output_dir)
        self.ner_model.learned_labels, self.ner_model.earlier_model = list(self.ner_model.config.labels), None
        self.scores = self._validator().tune_and_score()
        self.create_model_card()
        with checkpoints.reporting_write_errors(folder):
            self.save_model(_internal_call=True)
            if args.should_save:
                with atomic_write(folder / HISTORY_NAME) as file:
                    json.dump(self.state.log_history, file)
        if self._checkpoints and args.should_save and not args.keep_checkpoints:
            self._checkpoints.remove()
        self.accelerator.wait_for_everyone()
        if args.push_to_hub:
            self.push_to_hub()

    def hyperparameter_search(
        self, hp_space: Any = None, compute_objective: Any = None, *args: Any, **kwargs: Any
    ) -> BestRun | list[BestRun]:
        """As `Trainer`'s, but the objective is by default `metric_for_best_model`. Trials save nothing."""
        if compute_objective is None:
            compute_objective = self.args.best_metric_of
            if len(args) < 2:
                kwargs.setdefault("direction", "maximize" if self.args.greater_is_better else "minimize")
        return super().hyperparameter_search(hp_space, compute_objective, *args, **kwargs)

    def evaluate(
        self, eval_dataset: Any = None, ignore_keys: list[str] | None = None, metric_key_prefix: str = "eval"
    ) -> dict[str, float]:
        """The loss per word, and entity precision, recall and F1, exactly as the saved model's pipeline will get them.

        A dict of datasets gives each one's metrics under its name, and those of all together.
        """
        given = self.eval_dataset if eval_dataset is None else eval_dataset
        if given is None:
            raise NerError("There is nothing to evaluate on. Pass an eval_dataset.")
        if isinstance(given, str):
            given = self.eval_dataset[given]
        self._losses.check(self.state)
        start = time.time()
        metrics = self._validator().evaluate(given, metric_key_prefix)
        examples = sum(map(len, given.values())) if isinstance(given, Mapping) else len(given)
        metrics |= speed_metrics(metric_key_prefix, start, num_samples=examples)
        self.log(metrics)
        self.control = self.callback_handler.on_evaluate(self.args, self.state, self.control, metrics)
        if self.is_in_train and eval_dataset is None and metric_key_prefix == "eval" and self.state.global_step:
            keep_best_or_stop(self.args, self.state, self.control, metrics)
        return metrics

    def predict(
        self, test_dataset: Dataset, ignore_keys: list[str] | None = None, metric_key_prefix: str = "test"
    ) -> PredictionOutput:
        """For labelled text, each example's found and gold entities. For tokenized data, as `compute_metrics` gets."""
        return self._validator().predict(test_dataset, metric_key_prefix)

    def save_model(self, output_dir: str | None = None, _internal_call: bool = False) -> None:
        """Saves the model with its tokenizer, code and card. An adapter is merged into it, and also saved beside it."""
        model, folder = self._unwrapped(), output_path(output_dir or self.args.output_dir)
        state_dict = self.accelerator.get_state_dict(self.model_wrapped) if self._is_sharded else None
        if self.args.should_save and _internal_call and output_dir:  # In a checkpoint, an adapter stands alone.
            model.save_pretrained(folder, state_dict=state_dict)
        elif self.args.should_save:
            checkpoints.save_final_model(model, folder, state_dict)
        if self.args.push_to_hub and not _internal_call:
            self.push_to_hub()

    def _save_checkpoint(self, model: nn.Module, trial: Any) -> None:
        """Has the stock method write aside, and then moves the whole checkpoint into place. No public hook can."""
        if self._checkpoints is None:
            return
        self._losses.check(self.state)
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
        checkpoints.point_at_best(self.state, output_dir)

    def _issue_warnings_after_load(self, load_result: Any) -> None:
        """The stock method would let a run go on with weights that the checkpoint did not fill."""
        if keys := load_result.missing_keys + load_result.unexpected_keys:
            raise NerError(f"The checkpoint's weights do not match the model's, beginning with {keys[0]}.")

    def create_model_card(self, **unused: Any) -> None:
        """Gives the model a card for this run, which is then saved and pushed with it."""
        is_augmented = self.augment is None and not self.data.is_tokenized
        settings = self._hyperparameters() | (self.args.chances if is_augmented else {}) | self.card_settings
        self.ner_model.card = run_card(self.ner_model, self.args, self.data, self.scores, settings)

    def init_hf_repo(self, token: str | None = None) -> None:
        """Runs before training, so that a push that would be refused does not come to light after it."""
        if self.is_world_process_zero():
            self.hub_model_id = self.args.check_push(self.ner_model.lists_words, token=token or self.args.hub_token)

    def push_to_hub(
        self, commit_message: str = "Upload model", token: str | None = None, revision: str | None = None, **unused: Any
    ) -> str | None:
        """Uploads the model alone: no checkpoints, logs or arguments."""
        model = self._whole_model() if self.is_fsdp_enabled else self._unwrapped()
        if not self.is_world_process_zero():
            return None
        if self.hub_model_id is None:
            self.init_hf_repo(token)
        return push_run(model, self.args, self.hub_model_id, commit_message, token, revision)

    def _fit_to_data(self, model: AnyModel) -> AnyModel:
        """Settles what `model` and the arguments leave open, and prepares the data for it."""
        args, base = self.args, adapters.without_adapter(model)
        base.tokenizer = self._tokenizer or base.tokenizer
        self._prepare_data(base)
        if self.peft_config is not None:
            model = adapters.add_adapter(model, self.peft_config)
        if adapters.has_adapter(model):
            adapters.check_adapter(model)
        earlier = checkpoints.earlier_settings(
            Path(args.output_dir), args.resume_from_checkpoint, args.overwrite_output_dir
        )
        rows, pace = len(self.train_dataset or ()), self.data.encoder_pace
        args.fill_in_defaults(base, rows, adapters.has_adapter(model), pace, earlier)
        self.data.augment_as_set()
        self._autocasts = args.leaves_precision_open and args.gains_from_bf16(base)
        self._weight_count = base.num_parameters(exclude_embeddings=True)
        validation = self.data.stats.get("validation")
        if validation is None or not validation.examples:
            args.eval_strategy = "no"
        elif validation.is_partial and args.best_metric_key in ("eval_f1", "eval_macro_f1", "eval_precision"):
            args.metric_for_best_model = "agreement"
        return model

    def _prepare_data(self, model: PretrainedNerModel) -> None:
        with adapters.bare_head(model):
            self.data = PreparedData(model, self.args, self._given, self.augment)
        self.train_dataset = self.data.train
        if self.data_collator is self._default_collator:
            self.data_collator = self._default_collator = self.data.default_collator(self.data.is_tokenized)
        elif self.data.splits and not self.data.is_tokenized and hasattr(self.data_collator, "tokenizer"):
            raise NerError(
                f"{type(self.data_collator).__name__} pads tokenized examples, but the data is labelled text, which "
                "NerTrainer tokenizes itself. Leave out data_collator, or wrap hf_ner.RowCollator(model)."
            )

    def _clear_the_way(self, own: Checkpoints, asked: str | bool | None) -> Path | None:
        """Checks `output_dir`, and returns the checkpoint to resume from."""
        args = self.args
        options = {"overwrite": args.overwrite_output_dir, "tokenizer": self.data.model.tokenizer}
        checkpoints.check_output_dir(own.folder, adapter="adapter" in self._model_description, **options)
        asked = args.resume_from_checkpoint if asked is None else asked
        if args.leaves_precision_open:
            self._autocasts = own.adopt_precision(asked) == "bf16"
        checkpoint = own.to_resume(asked, args.overwrite_output_dir)
        self.accelerator.wait_for_everyone()
        if args.should_save:
            own.rewind_to(checkpoint)
        self.accelerator.wait_for_everyone()
        if checkpoint:
            logger.info("Resuming from %s.", checkpoint)
            self._resumed_state = checkpoints.state_of(checkpoint)
            if checkpoints.read_text_as_before(self.data.model, checkpoint):
                self._prepare_data(self.data.model)
                self.data.augment_as_set()
        return checkpoint

    def _describe_run(self) -> dict[str, Any]:
        """Everything that must be the same for a checkpoint to belong to this run."""
        data = {f"{name} data": digest for name, digest in self.data.digests.items() if name != "test"}
        augment = getattr(self.train_dataset, "augment", None)
        # A function's `repr` has its address in it, which differs from run to run.
        augmentation = augment and (getattr(augment, "__qualname__", None) or repr(augment))
        own = {"augmentation": augmentation, "metric_for_best_model": self._asked_metric}
        return data | self._model_description | self._hyperparameters() | own

    def _hyperparameters(self) -> dict[str, Any]:
        settings = {name: getattr(self.args, name) for name in self.args.HYPERPARAMETERS}
        return settings | {"mixed_precision": self._mixed_precision}

    def _validator(self) -> Validator:
        extras = self.data_collator, self.compute_metrics, self.preprocess_logits_for_metrics
        return Validator(self._whole_model(), self.args, self.data, *extras)

    def _whole_model(self) -> PretrainedNerModel:
        """A model that one process can run alone. Under FSDP that takes a copy with the shards gathered."""
        model = self.ner_model
        if not self.is_fsdp_enabled:
            return model
        whole = AutoModelForTokenClassification.from_config(model.config)
        whole.load_state_dict(get_model_state_dict(self.model, options=StateDictOptions(full_state_dict=True)))
        whole.tokenizer, whole.card = model.tokenizer, model.card
        return whole.to(self.args.device)
