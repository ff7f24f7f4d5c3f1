"""How the stock training loop takes its steps here: the batches, the optimizer, the loss and the precision."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, nullcontext
from functools import partial
from itertools import islice
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader
from transformers import DataCollator, Trainer, TrainerState
from transformers.trainer_utils import TrainOutput

from hf_ner.kernels.gpu_encoder import without_cudnn_attention
from hf_ner.kernels.memory import keep_freed_memory
from hf_ner.modeling.errors import NerError
from hf_ner.models.base import PretrainedNerModel
from hf_ner.training import adapters
from hf_ner.training.adapters import AnyModel
from hf_ner.training.adversarial import adversarial_step
from hf_ner.training.arguments import NerTrainingArguments
from hf_ner.training.batching import count_words, train_loader
from hf_ner.training.callbacks import LossWatch, Schedule, has_stalled
from hf_ner.training.few_labels import help_new_tags
from hf_ner.training.optimizer import accept_fewer_rows, clip_within_step, parameter_groups, training_only_rows
from hf_ner.training.preparation import PreparedData
from hf_ner.training.rows import Rows


class TrainingLoop(Trainer):
    """The base of `NerTrainer`, which sets these attributes, and does all that comes before and after the steps."""

    args: NerTrainingArguments
    data: PreparedData
    schedule: Schedule
    train_dataset: Any
    optimizer: Any
    _default_collator: DataCollator | None
    _resumed_state: TrainerState | None
    _losses: LossWatch
    _autocasts: bool
    _weight_count: int

    @property
    def ner_model(self) -> PretrainedNerModel:
        """The model, without what distributes, compiles or adapts it."""
        return adapters.without_adapter(self._unwrapped())

    def get_train_dataloader(self) -> DataLoader:
        """Batches in an order that depends on the seed and the epoch alone, so that a run resumes exactly."""
        step_size = self.get_total_train_batch_size(self.args)
        loader = train_loader(self.train_dataset, self.data_collator, self.args, self._train_batch_size, step_size)
        self.schedule.loader = loader
        return self.accelerator.prepare(loader)

    def set_initial_training_values(self, args: NerTrainingArguments, dataloader: DataLoader) -> tuple[Any, ...]:
        """No epoch is left after a checkpoint from the very end of a run. The stock loop would take one step more."""
        epochs, *others = super().set_initial_training_values(args, dataloader)
        state = self._resumed_state
        has_ended = state is not None and (state.global_step >= state.max_steps or has_stalled(args, state))
        return 0 if has_ended else epochs, *others

    def create_optimizer(self, model: nn.Module | None = None) -> torch.optim.Optimizer:
        """Gives each part of the model its rate, and leaves out the embeddings that no batch can have."""
        if self.optimizer is not None:
            return self.optimizer
        model, rows, table = model or self.model, self.train_dataset, None
        # A wrapper that shards weights holds on to the whole embedding table.
        if self.is_in_train and not self._is_sharded:
            self._after_loop.callback(self._drop_optimizer)
            self._after_loop.enter_context(self.data.keeping_types())
            if isinstance(rows, Rows):
                ids = rows.reachable_ids() if self.data_collator is self._default_collator else None
                table = self._after_loop.enter_context(training_only_rows(self.ner_model.encoder, ids))
        optimizer_class, options = self.optimizer_cls_and_kwargs or self.get_optimizer_cls_and_kwargs(self.args, model)
        self.optimizer = optimizer_class(parameter_groups(model, self.args), **options)
        if self.args.few_labels and self.is_in_train and not (self._is_sharded or adapters.has_adapter(self.model)):
            help_new_tags(self.ner_model, self.optimizer, is_resumed=self._resumed_state is not None)
        if table is not None and self._resumed_state:
            stored = rows.stored_ids()
            accept_fewer_rows(self.optimizer, table, stored if ids is None else ids.searchsorted(stored))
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
        batches = list(islice(epoch_iterator, num_batches))
        words = torch.as_tensor(sum(map(count_words, batches)), device=device)
        return batches, self.accelerator.reduce(words) if self.args.average_tokens_across_devices else words

    def compute_loss(self, model: nn.Module, inputs: Any, return_outputs: bool = False, **kwargs: Any) -> Any:
        progress = (self.state.global_step + 1) / max(self.state.max_steps, 1)
        own = {"progress": progress, "skip_logits": not (return_outputs or self.compute_loss_func)}
        return super().compute_loss(model, {**inputs, **own}, return_outputs, **kwargs)

    @without_cudnn_attention()
    def training_step(self, *args: Any, **kwargs: Any) -> Tensor:
        step = partial(super().training_step, *args, **kwargs)
        loss = adversarial_step(step, self.ner_model.get_input_embeddings()) if self.args.preset else step()
        # Summed over the processes, so that they all stop together.
        self._losses.add(self.accelerator.reduce(loss), self.state)
        return loss

    def autocast_smart_context_manager(self, cache_enabled: bool | None = True) -> AbstractContextManager[Any]:
        """bf16 by default. It depends on the model and the checkpoint, and Accelerate's precision is fixed earlier."""
        return torch.autocast(self.args.device.type, torch.bfloat16) if self._autocasts else nullcontext()

    def floating_point_ops(self, inputs: Any) -> int:
        """The stock estimate, without counting the weights again at every step."""
        return 6 * self._weight_count * inputs["input_ids"].numel() if "input_ids" in inputs else 0

    def _clip_grad_norm(self, model: nn.Module) -> Tensor:
        optimizer = None if self._is_sharded else self.optimizer.optimizer
        if self._mixed_precision == "bf16" and type(optimizer) is torch.optim.AdamW and optimizer.defaults["fused"]:
            return clip_within_step(optimizer, self.args.max_grad_norm)
        return super()._clip_grad_norm(model)

    def _run_loop(self, checkpoint: str | bool | None, **kwargs: Any) -> TrainOutput:
        self._losses = LossWatch(is_fp16 := self._mixed_precision == "fp16")
        # The filter waits for the device at every step, and only in fp16 does a run outlive a NaN.
        self.args.logging_nan_inf_filter &= is_fp16
        try:
            with keep_freed_memory(), ExitStack() as self._after_loop:
                output = super().train(checkpoint, **kwargs)
            self._losses.check(self.state)
            return output
        finally:
            self.is_in_train = False

    def _drop_optimizer(self) -> None:
        self.optimizer, self.model_wrapped = None, self.model

    @property
    def _mixed_precision(self) -> str:
        """What really runs: a launcher can set it, and on a CPU fp16 is passed over."""
        if self._autocasts:
            return "bf16"
        return self.accelerator.mixed_precision if self.accelerator.native_amp or self.is_deepspeed_enabled else "no"

    @property
    def _is_sharded(self) -> bool:
        return self.is_fsdp_enabled or self.is_deepspeed_enabled

    def _unwrapped(self) -> AnyModel:
        return self.accelerator.unwrap_model(self.model, keep_torch_compile=False)
