"""When to stop, when to checkpoint, and what to tell the user meanwhile."""

import sys
from typing import Any

from tqdm.auto import tqdm
from transformers import ProgressCallback, TrainerCallback


def has_stalled(args: Any, state: Any) -> bool:
    """Whether the last `early_stopping_patience` evaluations were all below the best.

    It reads the log, which checkpoints hold, so a resumed run stops where an uninterrupted one would. Warm-up does
    not count, and neither does a model that has yet to find its first entity.
    """
    key = f"eval_{args.metric_for_best_model.removeprefix('eval_')}"
    after = max(state.best_global_step or 0, args.get_warmup_steps(state.max_steps))
    since_best = [entry for entry in state.log_history if key in entry and entry["step"] > after]
    return 0 < args.early_stopping_patience <= len(since_best)


class Schedule(TrainerCallback):
    """Stops early, tells the sampler and the augmenter the epoch, and keeps checkpoints exact."""

    def __init__(self) -> None:
        self.sampler: Any = None
        self.augmenter: Any = None
        self.save_is_due = False

    def on_epoch_begin(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        for listener in (self.sampler, self.augmenter):
            if listener is not None:
                listener.epoch = int(state.epoch or 0)

    def on_step_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        # A checkpoint from just before the epoch's evaluation would resume just after it.
        if control.should_save and (state.epoch.is_integer() or control.should_training_stop):
            self.save_is_due, control.should_save = True, False

    def on_epoch_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        control.should_save, self.save_is_due = control.should_save or self.save_is_due, False


class Progress(ProgressCallback):
    """The stock bar, with the loss on it and a line per evaluation, all on stderr. A log file gets lines alone."""

    def on_train_begin(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        self.current_step = state.global_step
        if state.is_world_process_zero:
            self.training_bar = tqdm(
                desc="Training",
                total=state.max_steps,
                initial=state.global_step,
                disable=args.disable_tqdm or None,  # None leaves it out of a file
                dynamic_ncols=True,
            )

    def on_log(self, args: Any, state: Any, control: Any, logs: Any = None, **kwargs: Any) -> None:
        if self.training_bar is None:
            return
        if "loss" in logs:
            self.training_bar.set_postfix(loss=f"{logs['loss']:.4f}", refresh=False)
            if self.training_bar.disable and not args.disable_tqdm:
                print(f"Step {state.global_step:,} of {state.max_steps:,}: loss {logs['loss']:.4f}", file=sys.stderr)
        if "eval_f1" in logs:
            scores = (f"{name} {100 * logs[f'eval_{name.lower()}']:.2f}" for name in ("F1", "precision", "recall"))
            tqdm.write(f"Epoch {state.epoch or 0:.3g}: validation {', '.join(scores)}", file=sys.stderr)
