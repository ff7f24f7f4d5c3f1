"""Paths as users give them, and which of the files there are a model's."""

import os
import re
from pathlib import Path

_WEIGHT_SUFFIXES = (".safetensors", ".onnx")
# What hf-ner, transformers, PEFT or a checkpoint keeps beside a config.
_MODEL_FILE = re.compile(
    r"(\w+_)?config\.json|README(\.generated)?\.md|template\.txt|merges\.txt|vocab\.(txt|json)|chat_template\.\w+"
    r"|(tokenizer|special_tokens_map|added_tokens|features|training_history|trainer_state|run|.*\.index)\.json"
    r"|.*\.(py|model|bin|pt|pth|h5|msgpack)|model\.onnx.data"
)


def user_path(path: str | os.PathLike[str]) -> Path:
    """`path` with `~` as the home folder, which no shell expands in Python, in YAML or after `--flag=`."""
    return Path(os.path.expanduser(path))


def output_path(path: str | os.PathLike[str]) -> Path:
    """Where writing to `path` would land, so that the checks look at the same place.

    Nothing is at `new/../gold.jsonl` until the folder `new` is made, and writing makes it.
    """
    given = user_path(path)
    return given if given.exists() or not (target := Path(os.path.realpath(given))).exists() else target


def sibling(path: Path, suffix: str) -> Path:
    """`path` with another `suffix`, in capitals if only that file exists."""
    lower, upper = path.with_suffix(suffix), path.with_suffix(suffix.upper())
    return upper if os.path.isfile(upper) and not os.path.isfile(lower) else lower  # noqa: PTH113


def is_model_folder(folder: Path) -> bool:
    config = folder / "config.json"
    is_other = any((folder / name).is_file() for name in ("adapter_config.json", "gliner_config.json"))
    return is_other or (config.is_file() and b'"model_type"' in config.read_bytes())


def is_model_file(path: Path) -> bool:
    """Users keep reports and predictions beside a model, and those are not its files."""
    return path.suffix in _WEIGHT_SUFFIXES or bool(_MODEL_FILE.fullmatch(path.name) and is_model_folder(path.parent))
