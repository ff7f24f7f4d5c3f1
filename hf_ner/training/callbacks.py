"""When to stop, when to checkpoint, and what to tell the user meanwhile."""

import logging
import sys
from collections.abc import Mapping
from typing import Any

import torch
from tqdm.auto import tqdm
from transformers import ProgressCallback, TrainerCallback, TrainerControl, TrainerState

from hf_ner.modeling.errors import NerError
from hf_ner.training.arguments import NerTrainingArguments
from hf_ner.training.checkpoints import point_at_best

logger = logging.getLogger(__name__)

# In fp16 the gradient scaler skips a step that overflows. With more batches than this in a row, the weights are lost.
_MOST_OVERFLOWS = 20
_STEPS_UNREAD = 50


def has_stalled(args: NerTrainingArguments, state: TrainerState) -> bool:
    """Whether the last `early_stopping_patience` evaluations were all worse than the best.

    It reads the log, which checkpoints hold, so a resumed run stops where an uninterrupted one would. Warm-up does
    not count, and neither does a model that has yet to find its first entity.
    """
    after = max(state.best_global_step or 0, args.get_warmup_steps(state.max_steps))
    since_best = [entry for entry in state.log_history if args.best_metric_key in entry and entry["step"] > after]
    return 0 < (args.early_stopping_patience or 0) <= len(since_best)


def keep_best_or_stop(
    args: NerTrainingArguments, state: TrainerState, control: TrainerControl, metrics: Mapping[str, float]
) -> None:
    """Has a new best model checkpointed, or stops a run that has stalled. A tie goes to the later model."""
    score, best = args.best_metric_of(metrics), state.best_metric
    if best is None or (score >= best if args.greater_is_better else score <= best):
        state.best_metric, state.best_global_step = score, state.global_step
        control.should_save |= args.saves_each_best
    elif has_stalled(args, state):
        logger.info("Stopping early: no better score in %d evaluations.", args.early_stopping_patience)
        control.should_training_stop = True


class Schedule(TrainerCallback):
    """Tells the sampler and the rows the epoch, and keeps checkpoints exact."""

    def __init__(self) -> None:
        self.loader: Any = None
        self.save_is_due = False

    def on_train_begin(
        self, args: NerTrainingArguments, state: TrainerState, control: TrainerControl, model: Any, **kwargs: Any
    ) -> None:
        point_at_best(state, args.output_dir)
        # It was fitted to the weights that are about to change.
        model.config.calibration = None

    def on_epoch_begin(
        self, args: NerTrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any
    ) -> None:
        self.loader.sampler.epoch = self.loader.dataset.epoch = int(state.epoch or 0)

    def on_step_end(
        self, args: NerTrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any
    ) -> None:
        # A checkpoint from just before the epoch's evaluation would resume just after it.
        if control.should_save and (state.epoch.is_integer() or control.should_training_stop):
            self.save_is_due, control.should_save = True, False

    def on_epoch_end(
        self, args: NerTrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any
    ) -> None:
        if args.skips_epoch(round(state.epoch or 0)) and not control.should_training_stop:
            control.should_evaluate &= args.eval_strategy != "epoch"
            control.should_save &= args.save_strategy != "epoch"
        control.should_save, self.save_is_due = control.should_save or self.save_is_due, False


class LossWatch:
    """Stops a run whose loss is no longer a number. Losses are read in bulk, since each look waits for a GPU."""

    def __init__(self, is_fp16: bool) -> None:
        self.allowed = _MOST_OVERFLOWS if is_fp16 else 0
        self.unread: list[tuple[int, torch.Tensor]] = []
        self.overflows = 0

    def add(self, loss: torch.Tensor, state: TrainerState) -> None:
        self.unread.append((state.global_step + 1, loss))
        if loss.is_cpu or len(self.unread) >= _STEPS_UNREAD:
            self.check(state)

    def check(self, state: TrainerState) -> None:
        """Call it before the weights are scored or saved."""
        unread, self.unread = self.unread, []
        are_finite = torch.stack([loss for _, loss in unread]).isfinite().tolist() if unread else []
        for (step, _), is_finite in zip(unread, are_finite, strict=True):
            self.overflows = 0 if is_finite else self.overflows + 1
            if self.overflows > self.allowed:
                best = state.best_model_checkpoint
                raise NerError(
                    f"The loss became NaN or infinite at step {step}. Lower --learning_rate, or use --bf16 in place "
                    f"of --fp16.{f' The best model so far is {best}.' if best else ''}"
                )


class Progress(ProgressCallback):
    """The stock bar, with the loss on it and a line per evaluation, all on stderr. A log file gets lines alone."""

    def on_train_begin(
        self, args: NerTrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any
    ) -> None:
        self.current_step = state.global_step
        if state.is_world_process_zero:
            self.training_bar = tqdm(
                desc="Training",
                total=state.max_steps,
                initial=state.global_step,
                disable=args.disable_tqdm or None,  # None leaves it out of a file
                dynamic_ncols=True,
            )

    def on_log(
        self, args: NerTrainingArguments, state: TrainerState, control: TrainerControl, logs: Any = None, **kwargs: Any
    ) -> None:
        if self.training_bar is None:
            return
        if "loss" in logs:
            self.training_bar.set_postfix(loss=f"{logs['loss']:.4f}", refresh=False)
            if self.training_bar.disable and not args.disable_tqdm:
                print(f"Step {state.global_step:,} of {state.max_steps:,}: loss {logs['loss']:.4f}", file=sys.stderr)
        if "eval_recall" in logs:
            names = ("F1", "precision", "recall") if "eval_f1" in logs else ("recall", "agreement")
            scores = (f"{name} {100 * logs[f'eval_{name.lower()}']:.2f}" for name in names)
            tqdm.write(f"Epoch {state.epoch or 0:.3g}: validation {', '.join(scores)}", file=sys.stderr)
