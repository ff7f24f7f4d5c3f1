"""Finding the checkpoint that a run may resume from, and refusing to trample what another run left."""

import hashlib
import json
import os
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from hf_ner.modeling.errors import NerError
from hf_ner.shipping.saving import STAGING_PREFIX, check_output_folder

MANIFEST_NAME = "run.json"
_NOT_FLAGS = ("train data", "validation data", "encoder", "model", "augmentation", "world_size")


def describe_run(model: Any, args: Any, digests: Mapping[str, str]) -> dict[str, Any]:
    """Everything that must be the same for a checkpoint to belong to this run."""
    config = model.config
    # A few rows of one matrix tell encoders apart, wherever their files are kept.
    sample = model.get_input_embeddings().weight[:256].detach().float().cpu().numpy()
    run: dict[str, Any] = {f"{split} data": digest for split, digest in digests.items()}
    run |= {"labels": config.labels, "model": config.model_type, "encoder": hashlib.sha256(sample).hexdigest()}
    run |= {name: getattr(config, name) for name in config.options() if name != "crf_backend"}
    run |= {name: getattr(args, name) for name in args.HYPERPARAMETERS}
    return json.loads(json.dumps(run))


def write_manifest(checkpoint: Path, run: Mapping[str, Any]) -> None:
    manifest = json.dumps({"run": run, "sizes": _sizes(checkpoint)}, indent=2)
    (checkpoint / MANIFEST_NAME).write_text(manifest, encoding="utf-8")


def refuse_to_overwrite(args: Any) -> None:
    check_output_folder(args.output_dir, overwrite=args.overwrite_output_dir)


def checkpoint_to_resume(args: Any, run: Mapping[str, Any], asked: str | bool | None) -> Path | None:
    """The checkpoint that was `asked` for, or else this run's last whole one in `output_dir`.

    Checkpoints of any other run in `output_dir` stop this one, unless it may overwrite them.
    """
    own = own_checkpoints(args.output_dir, run) if asked is not False else []
    present = checkpoints_in(args.output_dir)
    # Beside this run's own, a folder with no manifest is only the remains of one.
    others = [path for path in present if _changes(path, run) or (not own and (asked is False or not _manifest(path)))]
    if others and not args.overwrite_output_dir:
        raise _refusal(others[-1], run)
    if not isinstance(asked, str | os.PathLike):
        if asked and not own:
            raise NerError(f"There is no whole checkpoint of this run to resume from in {args.output_dir}.")
        return own[-1] if own else None
    if not _is_whole(Path(asked)):
        raise NerError(f"{asked} is not a whole checkpoint.")
    if _changes(Path(asked), run):
        raise _refusal(Path(asked), run)
    return Path(asked)


def own_checkpoints(folder: str | Path, run: Mapping[str, Any]) -> list[Path]:
    return [path for path in checkpoints_in(folder) if _is_whole(path) and not _changes(path, run)]


def checkpoints_in(output_dir: str | Path) -> list[Path]:
    """Oldest first."""
    paths = (path for path in Path(output_dir).glob("checkpoint-*") if path.name.split("-", 1)[1].isdecimal())
    return sorted(paths, key=step_of)


def step_of(checkpoint: Path) -> int:
    return int(checkpoint.name.split("-", 1)[1])


def remove_checkpoints(output_dir: str | Path, keep: Any = ()) -> None:
    """Removes all but `keep`, and whatever a killed save left behind."""
    for path in checkpoints_in(output_dir):
        if path not in keep:
            # Renamed first, so that a kill cannot leave half of it under a checkpoint's name.
            path.replace(path.with_name(f"{STAGING_PREFIX}old-{path.name}"))
    for path in Path(output_dir).glob(f"{STAGING_PREFIX}*"):
        shutil.rmtree(path)


def _manifest(checkpoint: Path) -> dict[str, Any] | None:
    try:
        return json.loads((checkpoint / MANIFEST_NAME).read_text(encoding="utf-8"))
    except (OSError, ValueError):
        return None


def _is_whole(checkpoint: Path) -> bool:
    manifest = _manifest(checkpoint)
    return manifest is not None and manifest["sizes"].items() <= _sizes(checkpoint).items()


def _sizes(checkpoint: Path) -> dict[str, int]:
    return {file.name: file.stat().st_size for file in checkpoint.iterdir() if file.is_file()}


def _changes(checkpoint: Path, run: Mapping[str, Any]) -> list[str]:
    if (manifest := _manifest(checkpoint)) is None:
        return []
    # A setting that the checkpoint's version of hf-ner did not have was off.
    return [name for name, value in run.items() if manifest["run"].get(name, value and None) != value]


def _refusal(checkpoint: Path, run: Mapping[str, Any]) -> NerError:
    changes = _changes(checkpoint, run)
    origin = f"a run with other {', '.join(changes)}" if changes else "an earlier run"
    then = (_manifest(checkpoint) or {"run": {}})["run"]
    # Defaults can change from one release to the next, so the same command is not always enough.
    flags = [
        f"--{name} {then.get(name, type(run[name])())}"
        for name in changes
        if isinstance(then.get(name, run[name]), str | float | int) and name not in _NOT_FLAGS
    ]
    settings = f", with {' '.join(flags)}" if flags else ""
    return NerError(
        f"{checkpoint} is from {origin}. To resume that run, give the same command and data as before{settings}. To "
        "start afresh, choose another --output_dir or add --overwrite_output_dir."
    )
