"""Writing a model with everything that it needs to run where hf-ner is not installed."""

import json
import logging
import os
import re
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from transformers.dynamic_module_utils import custom_object_save
from transformers.utils import CONFIG_NAME

from .cards import CARD_NAME, is_edited
from .errors import NerError
from .loading import quietly

logger = logging.getLogger(__name__)

STAGING_PREFIX = ".saving-"
GENERATED_CARD_NAME = "README.generated.md"
_CODE_MARK = b"# Part of a model that hf-ner saved. Saving a model here again replaces this file.\n"
_WEIGHTS = re.compile(r"model(-\d{5}-of-\d{5})?\.safetensors(\.index\.json)?")


def save_whole(model: Any, save: Callable[..., None], directory: str | os.PathLike[str], **kwargs: Any) -> None:
    """Runs `save`, the stock `save_pretrained`, in a staging folder, and moves the files in with the config last."""
    if model.tokenizer is None:
        raise NerError("This model has no tokenizer to save with it. Set model.tokenizer first.")
    if not kwargs.get("is_main_process", True):
        return
    directory = Path(directory)
    directory.mkdir(parents=True, exist_ok=True)
    refuse_to_replace_code(directory)
    with tempfile.TemporaryDirectory(prefix=STAGING_PREFIX, dir=directory) as folder, quietly():
        staging = Path(folder)
        _save_code(model, staging)
        # Some encoders' weights would otherwise go back to older names, which checkpoints are not loaded by.
        save(staging, **{"save_original_format": False} | kwargs)
        for file in staging.glob("*.py"):
            file.write_bytes(_CODE_MARK + file.read_bytes().removeprefix(_CODE_MARK))
        save_tokenizer(model.tokenizer, staging)
        save_card(model.card, staging, directory)
        # Without its config a folder is not a model, so old and new files are never loaded together.
        (directory / CONFIG_NAME).unlink(missing_ok=True)
        for stale in [file for file in directory.iterdir() if _WEIGHTS.fullmatch(file.name)]:
            stale.unlink()
        for file in sorted(staging.iterdir(), key=lambda file: file.name == CONFIG_NAME):
            # safetensors writes for its owner alone, which would lock a serving account out.
            shutil.copymode(staging / CONFIG_NAME, file)
            file.replace(directory / file.name)


def refuse_to_replace_code(directory: Path) -> None:
    """A model's code has everyday names, such as model.py, which a user's own folder may have too."""
    for file in sorted(directory.glob("*.py")):
        is_taken = file.name != "__init__.py" and Path(__file__).with_name(file.name).exists()
        if is_taken and not file.read_bytes().startswith(_CODE_MARK):
            raise NerError(f"Saving a model in {directory} would replace {file}. Give the model a folder of its own.")


def saved_class(model: Any) -> Any:
    """The model's own class. FSDP swaps in a subclass that it makes up."""
    return next(cls for cls in type(model).__mro__ if "head_class" in vars(cls))


def _save_code(model: Any, folder: Path) -> None:
    # The model's module imports the config's and the pipeline's, so they are copied along.
    custom_object_save(saved_class(model), folder)
    classes = {"AutoConfig": type(model.config), "AutoModelForTokenClassification": saved_class(model)}
    model.config.auto_map = {auto: f"{cls.__module__.split('.')[-1]}.{cls.__name__}" for auto, cls in classes.items()}


def save_tokenizer(tokenizer: Any, folder: Path) -> None:
    tokenizer.save_pretrained(folder)
    # transformers records where the tokenizer's files were read from.
    path = folder / "tokenizer_config.json"
    settings = json.loads(path.read_text(encoding="utf-8"))
    settings = {key: value for key, value in settings.items() if not key.endswith(("_file", "_path"))}
    path.write_text(json.dumps(settings, indent=2, ensure_ascii=False) + "\n", encoding="utf-8")


def save_card(card: str | None, staging: Path, directory: Path) -> None:
    existing = directory / CARD_NAME
    present = existing.read_text(encoding="utf-8", errors="replace") if existing.exists() else None
    if card is None or card == present:
        return
    name = CARD_NAME
    if present is not None and is_edited(present):
        name = GENERATED_CARD_NAME
        logger.warning("%s has been edited, so it stays. The new card is %s.", existing, name)
    (staging / name).write_text(card, encoding="utf-8", newline="\n")
