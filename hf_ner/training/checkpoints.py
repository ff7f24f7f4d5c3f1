"""Finding the checkpoint that a run may resume from, and refusing to trample what another run left."""

import hashlib
import json
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from transformers.utils import CONFIG_NAME

from hf_ner.modeling.errors import NerError
from hf_ner.modeling.saving import STAGING_PREFIX

MANIFEST_NAME = "run.json"
# The arguments that decide which weights a run ends with.
_DECISIVE = (
    "seed data_seed learning_rate num_train_epochs max_steps per_device_train_batch_size gradient_accumulation_steps "
    "world_size lr_scheduler_type warmup_steps optim weight_decay adam_beta1 adam_beta2 adam_epsilon max_grad_norm "
    "train_sampling_strategy layerwise_lr_decay head_lr_multiplier transition_lr_multiplier flatten"
).split()


def describe_run(model: Any, args: Any, digests: Mapping[str, str]) -> dict[str, Any]:
    """Everything that must be the same for a checkpoint to belong to this run."""
    config = model.config
    # A few rows of one matrix tell encoders apart, wherever their files are kept.
    sample = model.get_input_embeddings().weight[:256].detach().float().cpu().numpy()
    run: dict[str, Any] = {f"{split} data": digest for split, digest in digests.items()}
    run |= {"labels": config.labels, "model": config.model_type, "encoder": hashlib.sha256(sample).hexdigest()}
    run |= {name: getattr(config, name) for name in config.options()}
    run |= {name: getattr(args, name) for name in _DECISIVE}
    return json.loads(json.dumps(run))


def write_manifest(checkpoint: Path, run: Mapping[str, Any]) -> None:
    sizes = {file.name: file.stat().st_size for file in checkpoint.iterdir() if file.is_file()}
    (checkpoint / MANIFEST_NAME).write_text(json.dumps({"run": run, "sizes": sizes}, indent=2), encoding="utf-8")


def refuse_to_overwrite(args: Any) -> None:
    output = Path(args.output_dir)
    if output.is_file():
        raise NerError(f"{output} is a file. Give a folder as --output_dir.")
    if (output / CONFIG_NAME).exists() and not args.overwrite_output_dir:
        raise NerError(f"{output} already holds a model. Choose another --output_dir, or add --overwrite_output_dir.")


def checkpoint_to_resume(args: Any, run: Mapping[str, Any], asked: str | bool | None) -> Path | None:
    """The checkpoint that was `asked` for, or else the last whole one in `output_dir` if it is this run's."""
    if isinstance(asked, bool) or asked is None:
        found = next((path for path in reversed(checkpoints_in(args.output_dir)) if _saved_run(path)), None)
    else:
        found = Path(asked)
    if asked and not (found and _saved_run(found)):
        raise NerError(f"There is no whole checkpoint to resume from in {found or args.output_dir}.")
    if found is None:
        return None
    saved = _saved_run(found) or {}
    changed = [name for name in run if saved.get(name) != run[name]]
    if not changed and asked is not False:
        return found
    if args.overwrite_output_dir and not asked:
        return None
    reason = f"is from a run with other {', '.join(changed)}" if changed else "is from an unfinished run"
    raise NerError(
        f"{found} {reason}. To resume, run the same command on the same data as before. To start afresh, choose "
        "another --output_dir or add --overwrite_output_dir."
    )


def checkpoints_in(output_dir: str) -> list[Path]:
    """Oldest first."""
    paths = (path for path in Path(output_dir).glob("checkpoint-*") if path.name.split("-", 1)[1].isdecimal())
    return sorted(paths, key=step_of)


def step_of(checkpoint: Path) -> int:
    return int(checkpoint.name.split("-", 1)[1])


def remove_checkpoints(output_dir: str, keep: Any = ()) -> None:
    """Removes all but `keep`, and whatever a killed save left behind."""
    for path in checkpoints_in(output_dir):
        if path not in keep:
            # Renamed first, so that a kill cannot leave half of it under a checkpoint's name.
            path.replace(path.with_name(f"{STAGING_PREFIX}old-{path.name}"))
    for path in Path(output_dir).glob(f"{STAGING_PREFIX}*"):
        shutil.rmtree(path)


def _saved_run(checkpoint: Path) -> dict[str, Any] | None:
    """The run that wrote `checkpoint`, if all of its files are there in full."""
    try:
        manifest = json.loads((checkpoint / MANIFEST_NAME).read_text(encoding="utf-8"))
        is_whole = all((checkpoint / name).stat().st_size == size for name, size in manifest["sizes"].items())
    except (OSError, ValueError):
        return None
    return manifest["run"] if is_whole else None
