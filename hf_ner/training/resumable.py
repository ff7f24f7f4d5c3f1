"""A `Trainer` that can be killed at any moment and still end with the weights of an uninterrupted run."""

import logging
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from safetensors import SafetensorError
from transformers import Trainer, TrainerState
from transformers.trainer import TRAINER_STATE_NAME

from hf_ner.modeling.errors import NerError
from hf_ner.shipping.saving import STAGING_PREFIX
from hf_ner.training.callbacks import has_stalled
from hf_ner.training.checkpoints import (
    checkpoint_to_resume,
    checkpoints_in,
    own_checkpoints,
    refuse_to_overwrite,
    remove_checkpoints,
    step_of,
    write_manifest,
)

logger = logging.getLogger(__name__)

_HOW_TO_RESUME = "Run the same command again to resume from the last checkpoint."


class ResumableTrainer(Trainer):
    """Checkpoints are written aside and renamed when whole. A subclass sets `run`, which identifies them."""

    run: dict[str, Any]
    _staging: Path | None = None

    def train(self, resume_from_checkpoint: str | bool | None = None, **kwargs: Any) -> Any:
        refuse_to_overwrite(self.args)
        asked = self.args.resume_from_checkpoint if resume_from_checkpoint is None else resume_from_checkpoint
        checkpoint = checkpoint_to_resume(self.args, self.run, asked)
        self.accelerator.wait_for_everyone()
        if self.args.should_save:
            self._clear_the_way(checkpoint)
        self.accelerator.wait_for_everyone()
        if checkpoint:
            logger.info("Resuming from %s.", checkpoint)
        try:
            return super().train(checkpoint and str(checkpoint), **kwargs)
        except KeyboardInterrupt:
            raise KeyboardInterrupt(_HOW_TO_RESUME) from None

    def training_step(self, *args: Any, **kwargs: Any) -> Any:
        loss = super().training_step(*args, **kwargs)
        # Summed over the processes, so that they all stop together.
        if not self.accelerator.reduce(loss).isfinite():
            best = self.state.best_model_checkpoint
            raise NerError(
                f"The loss became NaN or infinite at step {self.state.global_step + 1}. Lower --learning_rate, or use "
                f"--bf16 in place of --fp16.{f' The best model so far is {best}.' if best else ''}"
            )
        return loss

    def _clear_the_way(self, checkpoint: Path | None) -> None:
        """Leaves in `output_dir` only this run's checkpoints up to `checkpoint`, which may lie elsewhere."""
        output_dir = Path(self.args.output_dir)
        reached = TrainerState.load_from_json(checkpoint / TRAINER_STATE_NAME) if checkpoint else TrainerState()
        own = own_checkpoints(output_dir, self.run)
        remove_checkpoints(output_dir, keep=[path for path in own if step_of(path) <= reached.global_step])
        best = f"checkpoint-{reached.best_global_step}"
        if checkpoint and (checkpoint.parent / best).exists() and not (output_dir / best).exists():
            shutil.copytree(checkpoint.parent / best, output_dir / best)

    def _issue_warnings_after_load(self, load_result: Any) -> None:
        if keys := load_result.missing_keys + load_result.unexpected_keys:
            raise NerError(f"The checkpoint's weights do not match the model's, beginning with {keys[0]}.")

    def _init_training_state(self, *args: Any, **kwargs: Any) -> Any:
        position = super()._init_training_state(*args, **kwargs)
        self._point_at_best()
        return position

    def _run_epoch(self, *args: Any, **kwargs: Any) -> None:
        # The checkpoint may be from the very end of the run.
        if self.state.global_step >= self.state.max_steps or has_stalled(self.args, self.state):
            self.control.should_training_stop = True
        else:
            super()._run_epoch(*args, **kwargs)

    def _determine_best_metric(self, metrics: dict[str, float], trial: Any) -> bool:
        """A tie goes to the model that has trained longer. Each new best is checkpointed."""
        score = metrics[f"eval_{self.args.metric_for_best_model.removeprefix('eval_')}"]
        is_best = self.state.best_metric is None or score >= self.state.best_metric
        if is_best:
            self.state.best_metric, self.state.best_global_step = score, self.state.global_step
            self.control.should_save |= self.args.load_best_model_at_end
        elif has_stalled(self.args, self.state):
            logger.info("Stopping early: no better score in %d evaluations.", self.args.early_stopping_patience)
            self.control.should_training_stop = True
        return is_best

    def _get_output_dir(self, trial: Any) -> str:
        return str(self._staging or super()._get_output_dir(trial))

    def _save_checkpoint(self, model: Any, trial: Any) -> None:
        output_dir, name = Path(self.args.output_dir), f"checkpoint-{self.state.global_step}"
        staging = self._staging = output_dir / f"{STAGING_PREFIX}checkpoint"
        try:
            with reporting_write_errors(output_dir):
                (staging / name).mkdir(parents=True, exist_ok=True)
                super()._save_checkpoint(model, trial)
                self.accelerator.wait_for_everyone()
                self._point_at_best(about_to_exist=output_dir / name)
                if self.args.should_save:
                    self._publish(staging / name, output_dir / name)
        except NerError:
            shutil.rmtree(staging, ignore_errors=True)
            raise
        finally:
            self._staging = None
        self.accelerator.wait_for_everyone()

    def _publish(self, staged: Path, checkpoint: Path) -> None:
        self.state.save_to_json(staged / TRAINER_STATE_NAME)
        write_manifest(staged, self.run)
        shutil.rmtree(checkpoint, ignore_errors=True)
        staged.replace(checkpoint)
        newest = checkpoints_in(self.args.output_dir)[-(self.args.save_total_limit or 0) :]
        remove_checkpoints(self.args.output_dir, keep=[*newest, Path(self.state.best_model_checkpoint or checkpoint)])

    def _point_at_best(self, about_to_exist: Path | None = None) -> None:
        """By step, not by the path that was recorded: the folder may have been staged or moved since."""
        best = Path(self.args.output_dir, f"checkpoint-{self.state.best_global_step}")
        self.state.best_model_checkpoint = str(best) if best == about_to_exist or best.exists() else None

    def _push_from_checkpoint(self, checkpoint_folder: str) -> None:
        """Checkpoints hold pickles and stay local."""


@contextmanager
def reporting_write_errors(folder: Path) -> Iterator[None]:
    """safetensors and torch report a full disk with errors of their own."""
    try:
        yield
    except (OSError, SafetensorError, RuntimeError) as error:
        raise NerError(
            f"Could not write to {folder}; is the disk full? ({error}) Earlier checkpoints are whole. {_HOW_TO_RESUME}"
        ) from error
