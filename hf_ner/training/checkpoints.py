"""A run's checkpoints: each is whole or absent, and says which run it is from."""

import hashlib
import json
import os
import shutil
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from safetensors import SafetensorError
from transformers import PreTrainedModel, TrainerState
from transformers.trainer import TRAINER_STATE_NAME

from hf_ner.data.atomic import atomic_path
from hf_ner.data.paths import user_path
from hf_ner.evaluation.scores import HISTORY_NAME
from hf_ner.modeling.bilstm import BiLstmConfig
from hf_ner.modeling.errors import NerError
from hf_ner.modeling.subwords import PREFIXED
from hf_ner.models.base import PretrainedNerModel
from hf_ner.models.migration import migrate_config
from hf_ner.shipping.saving import CONFIG_NAME, STAGING_PREFIX, check_output_folder, own_files
from hf_ner.training.adapters import ADAPTER_FOLDER, has_adapter, merged

MANIFEST_NAME = "run.json"
# Inside output_dir, from which distilling resumes until the student is saved.
LABELS_FOLDER = ".teacher-labels"
HOW_TO_RESUME = "Run the same command again to resume from the last checkpoint."

_STAGING_NAME = f"{STAGING_PREFIX}checkpoint"
_TRASH_PREFIX = f"{STAGING_PREFIX}old-"
_NOT_FLAGS = ("train data", "validation data", "encoder", "model", "augmentation", "world_size", "mixed_precision")
# More data turns these on than up to 0.2.0. A run of that time resumes with them as it had them.
_READING_OPTIONS = ("boundary_embedding", "character_embedding")
_ADAPTER_SETTINGS = {
    "peft_type", "r", "lora_alpha", "lora_dropout", "target_modules", "target_parameters", "modules_to_save",
    "use_rslora", "use_dora", "layers_to_transform", "rank_pattern", "alpha_pattern", "bias",
}  # fmt: skip


class Checkpoints:
    """The checkpoints in `folder`. `run` has everything that must be the same for one to belong to this run."""

    def __init__(self, folder: Path, run: Mapping[str, Any]) -> None:
        self.folder = folder
        self.run = json.loads(json.dumps(run))

    def to_resume(self, asked: str | bool | None, overwrite: bool) -> Path | None:
        """The checkpoint that was `asked` for, or else this run's last whole one.

        Checkpoints of any other run in the folder stop this one, unless it may `overwrite` them.
        """
        own = self._own()
        others = [path for path in checkpoints_in(self.folder) if asked is False or self._changes(path)]
        if others and not overwrite:
            raise self._refusal(others[-1])
        if not isinstance(asked, str | os.PathLike):
            if asked and not own:
                raise NerError(f"There is no whole checkpoint of this run to resume from in {self.folder}.")
            return own[-1] if own and asked is not False else None
        if not _is_whole(checkpoint := user_path(asked)):
            raise NerError(f"{asked} is not a whole checkpoint.")
        if self._changes(checkpoint):
            raise self._refusal(checkpoint)
        return checkpoint

    def adopt_precision(self, asked: str | bool | None) -> str:
        """Lets a run that left its precision open go on in its checkpoint's, also on another machine. Returns it."""
        candidates = [user_path(asked)] if isinstance(asked, str | os.PathLike) else checkpoints_in(self.folder)
        changes = self._changes(candidates[-1]) if candidates and asked is not False else {}
        if changes in ({"mixed_precision": "no"}, {"mixed_precision": "bf16"}):
            self.run |= changes
        return self.run["mixed_precision"]

    def rewind_to(self, checkpoint: Path | None) -> None:
        """Leaves in the folder only this run's checkpoints up to `checkpoint`, which may lie elsewhere."""
        state = state_of(checkpoint) if checkpoint else TrainerState()
        self.remove(keep=[path for path in self._own() if _step_of(path) <= state.global_step])
        best = f"checkpoint-{state.best_global_step}"
        if checkpoint and (checkpoint.parent / best).exists() and not (self.folder / best).exists():
            shutil.copytree(checkpoint.parent / best, self.folder / best)

    @contextmanager
    def staging(self, step: int) -> Iterator[Path]:
        """A hidden folder in which to write `checkpoint-{step}`."""
        staging = self.folder / _STAGING_NAME
        try:
            with reporting_write_errors(self.folder):
                (staging / f"checkpoint-{step}").mkdir(parents=True, exist_ok=True)
                yield staging
        except NerError:
            shutil.rmtree(staging, ignore_errors=True)
            raise

    def publish(self, state: TrainerState, limit: int | None) -> None:
        """Moves the staged checkpoint into place, and removes all but the `limit` newest and the best."""
        name, best = f"checkpoint-{state.global_step}", self.folder / f"checkpoint-{state.best_global_step}"
        staged = self.folder / _STAGING_NAME / name
        state.best_model_checkpoint = str(best) if best.name == name or best.exists() else None
        state.save_to_json(staged / TRAINER_STATE_NAME)
        write_manifest(staged, self.run)
        shutil.rmtree(self.folder / name, ignore_errors=True)
        staged.replace(self.folder / name)
        self.remove(keep=[*checkpoints_in(self.folder)[-(limit or 0) :], best])

    def remove(self, keep: Collection[Path] = ()) -> None:
        """Removes all but `keep`, and whatever a killed save left behind."""
        for path in checkpoints_in(self.folder):
            if path not in keep and _manifest(path):
                # Renamed first, so that a kill cannot leave half of it under a checkpoint's name.
                path.replace(path.with_name(_TRASH_PREFIX + path.name))
        _empty_trash(self.folder)
        shutil.rmtree(self.folder / _STAGING_NAME, ignore_errors=True)

    def _own(self) -> list[Path]:
        return [path for path in checkpoints_in(self.folder) if _is_whole(path) and not self._changes(path)]

    def _changes(self, checkpoint: Path) -> dict[str, Any]:
        """The settings that the checkpoint's run had other values for, with those values."""
        if (manifest := _manifest(checkpoint)) is None:
            return {}
        # Up to 0.2.0, a run recorded its own flags, but not a precision that the launcher had set.
        flagged = (name for name in ("bf16", "fp16") if manifest["run"].get(name))
        recorded = {"mixed_precision": next(flagged, self.run["mixed_precision"])} | manifest["run"]
        config = _config(checkpoint)
        encoder = config.get("encoder_config", {})
        if encoder.get("model_type") == BiLstmConfig.model_type and not encoder.get("hash_salt"):
            recorded["encoder"] = self.run["encoder"]  # The same data gave an earlier release's BiLSTM other ids.
        if config and not config.get("reads_runs"):
            recorded |= {name: True for name in _READING_OPTIONS if self.run[name]}
        # A setting that the checkpoint's version of hf-ner did not have was off.
        then = {name: recorded.get(name, value and type(value)()) for name, value in self.run.items()}
        changes = {name: value for name, value in then.items() if value != self.run[name]}
        return changes | ({"adapter": None} if "adapter" in recorded.keys() - self.run.keys() else {})

    def _refusal(self, checkpoint: Path) -> NerError:
        changes = self._changes(checkpoint)
        origin = f"a run with other {', '.join(changes)}" if changes else "an earlier run"
        # Defaults can change from one release to the next, so the same command is not always enough.
        flags = [
            f"--{name} {value}"
            for name, value in changes.items()
            if isinstance(value, str | float | int) and value != "" and name not in _NOT_FLAGS
        ]
        if precision := changes.get("mixed_precision"):
            flags.append("--no_bf16" if precision == "no" else f"--{precision}")
        settings = f", with {' '.join(flags)}" if flags else ""
        return NerError(
            f"{checkpoint} is from {origin}. To resume that run, give the same command and data as before{settings}. "
            "To start afresh, choose another --output_dir or add --overwrite_output_dir."
        )


def check_output_dir(folder: Path, model_type: str = "", adapter: bool = False, **options: Any) -> None:
    """Refuses a folder in which a run would replace something that hf-ner did not write.

    It also finishes a clean-up that was killed. `adapter` says that the run saves one, and the other arguments are
    those of `check_output_folder`.
    """
    _empty_trash(folder)
    remove_used_labels(folder)
    check_output_folder(folder, model_type, **options)
    checkpoints = checkpoints_in(folder)
    # Only a neural model's run writes checkpoints.
    foreign = [path for path in checkpoints if not (model_type or _manifest(path))]
    if (folder / HISTORY_NAME).exists() and not (own_files(folder) or any(map(_manifest, checkpoints))):
        foreign.append(folder / HISTORY_NAME)
    if adapter and (folder / ADAPTER_FOLDER).exists() and not _manifest(folder / ADAPTER_FOLDER):
        foreign.append(folder / ADAPTER_FOLDER)
    if foreign:
        raise NerError(
            f"Training could replace {foreign[0]}, which hf-ner did not write. Move it, or choose another --output_dir."
        )


def remove_used_labels(folder: Path) -> None:
    """Removes a teacher's labels if a model has been saved since. Beside an older model, they are still in use."""
    labels = folder / LABELS_FOLDER
    with suppress(OSError):
        written = max(path.stat().st_mtime_ns for path in (labels, *labels.iterdir()))
        if written <= (folder / CONFIG_NAME).stat().st_mtime_ns:
            shutil.rmtree(labels)


def describe_model(model: PreTrainedModel) -> dict[str, Any]:
    """What tells the model that a run starts from apart from any other."""
    config = model.config
    # A few rows of one matrix tell encoders apart, wherever their files are kept.
    sample = model.get_input_embeddings().weight[:256].detach().float().cpu().numpy()
    description: dict[str, Any] = {
        "labels": config.labels,
        "model": config.model_type,
        "encoder": hashlib.sha256(sample).hexdigest(),
    }
    if has_adapter(model):
        settings = model.active_peft_config.to_dict()
        description["adapter"] = {name: _in_order(settings[name]) for name in _ADAPTER_SETTINGS & settings.keys()}
    return description | {name: getattr(config, name) for name in config.options() if name != "crf_backend"}


def checkpoints_in(folder: Path) -> list[Path]:
    """Oldest first."""
    return sorted(
        (path for path in folder.glob("checkpoint-*") if path.name.split("-", 1)[1].isdecimal()), key=_step_of
    )


def state_of(checkpoint: Path) -> TrainerState:
    return TrainerState.load_from_json(checkpoint / TRAINER_STATE_NAME)


def earlier_settings(folder: Path, asked: str | bool | None, overwrite: bool) -> dict[str, Any]:
    """Those of the run to resume, if a release with other defaults began it. Only later runs record `few_labels`."""
    found = [] if overwrite else checkpoints_in(folder)
    found = [user_path(asked)] if isinstance(asked, str | os.PathLike) else found
    manifest = _manifest(found[-1]) if found else None
    return manifest["run"] if manifest and "few_labels" not in manifest["run"] else {}


def read_text_as_before(model: PretrainedNerModel, checkpoint: Path) -> bool:
    """Has a run that an earlier release began go on reading text as it did. Returns whether that changed `model`."""
    config, earlier = model.config, _config(checkpoint)
    if stops_normalizing := config.normalize_text and not earlier.get("normalize_text", True):
        config.normalize_text = False
    if config.reads_runs and earlier and not earlier.get("reads_runs"):
        config.update({name: bool(earlier.get(name)) for name in ("reads_runs", "real_spacing", *_READING_OPTIONS)})
        if (vectors := model.classifier.boundary_vectors) is not None:
            vectors.data = vectors.data[:PREFIXED]
        return True
    if not (config.is_bilstm and earlier):
        return stops_normalizing
    saved = type(model).from_pretrained(checkpoint).to(model.device)
    if saved.tokenizer.get_vocab() == model.tokenizer.get_vocab():
        return stops_normalizing
    model.encoder, model.tokenizer = saved.encoder, saved.tokenizer
    config.encoder_config = saved.config.encoder_config
    return True


def save_final_model(model: PreTrainedModel, folder: Path, state_dict: Mapping[str, Any] | None) -> None:
    """Saves a model that loads by itself, and beside it any adapter that was merged into it."""
    adapter = folder / ADAPTER_FOLDER
    if has_adapter(model) and adapter.exists() and not _manifest(adapter):
        raise NerError(
            f"Saving would replace {adapter}, which hf-ner did not write. Move it, or choose another folder."
        )
    (merged(model) if has_adapter(model) else model).save_pretrained(folder, state_dict=state_dict)
    if has_adapter(model):
        with atomic_path(adapter) as draft:
            model.save_pretrained(draft)
            write_manifest(draft, {})
    elif _manifest(adapter):  # An earlier run's would not fit this model.
        shutil.rmtree(adapter)


def point_at_best(state: TrainerState, output_dir: str) -> None:
    """Finds the best checkpoint by its step, since the folder may have moved after its path was recorded."""
    best = Path(output_dir, f"checkpoint-{state.best_global_step}")
    state.best_model_checkpoint = str(best) if best.exists() and not state.is_hyper_param_search else None


def write_manifest(folder: Path, run: Mapping[str, Any]) -> None:
    manifest = json.dumps({"run": run, "sizes": _sizes(folder)}, indent=2)
    (folder / MANIFEST_NAME).write_text(manifest, encoding="utf-8")


@contextmanager
def reporting_write_errors(folder: Path) -> Iterator[None]:
    """safetensors and torch report a full disk with errors of their own."""
    try:
        yield
    except (OSError, SafetensorError, RuntimeError) as error:
        raise NerError(
            f"Could not write to {folder}; is the disk full? ({error}) Earlier checkpoints are whole. {HOW_TO_RESUME}"
        ) from error


def _empty_trash(folder: Path) -> None:
    for path in folder.glob(f"{_TRASH_PREFIX}checkpoint-*"):
        shutil.rmtree(path, ignore_errors=True)


def _config(checkpoint: Path) -> dict[str, Any]:
    """An adapter's checkpoint has none."""
    path = checkpoint / CONFIG_NAME
    return migrate_config(json.loads(path.read_bytes())) if _is_whole(checkpoint) and path.exists() else {}


def _in_order(value: Any) -> Any:
    return sorted(value) if isinstance(value, set) else value


def _step_of(checkpoint: Path) -> int:
    return int(checkpoint.name.split("-", 1)[1])


def _manifest(folder: Path) -> dict[str, Any] | None:
    """None for a folder that hf-ner did not write."""
    try:
        manifest = json.loads((folder / MANIFEST_NAME).read_text(encoding="utf-8"))
    except (OSError, ValueError):
        return None
    return manifest if isinstance(manifest, dict) and manifest.keys() == {"run", "sizes"} else None


def _is_whole(checkpoint: Path) -> bool:
    manifest = _manifest(checkpoint)
    return manifest is not None and manifest["sizes"].items() <= _sizes(checkpoint).items()


def _sizes(folder: Path) -> dict[str, int]:
    return {file.name: file.stat().st_size for file in folder.iterdir() if file.is_file()}
