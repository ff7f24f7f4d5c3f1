"""A classic model's folder: safetensors, JSON and text."""

import json
import os
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray
from transformers.utils import CONFIG_NAME, SAFE_WEIGHTS_NAME, cached_file

from hf_ner.modeling.errors import NerError
from hf_ner.shipping.saving import writing_model


class Contents(NamedTuple):
    arrays: Mapping[str, NDArray[Any]]
    # By file name: a string for a text file, anything else for JSON.
    files: Mapping[str, Any]


def save_folder(directory: str | os.PathLike[str], config: Mapping[str, Any], contents: Contents) -> None:
    tensors: dict[str, NDArray[Any]] = {}
    for name, array in contents.arrays.items():
        # Most weights of a large model are 0, and take a bit each.
        tensors |= {f"{name}.nonzero": np.packbits(array != 0), f"{name}.values": array[array != 0]}
    with writing_model(directory) as staging:
        (staging / SAFE_WEIGHTS_NAME).write_bytes(safetensors.numpy.save(tensors))
        for name, value in {**contents.files, CONFIG_NAME: config}.items():
            indent = 2 if name == CONFIG_NAME else 0
            text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, indent=indent) + "\n"
            (staging / name).write_text(text, encoding="utf-8", errors="backslashreplace", newline="\n")


class SavedFiles:
    """Reads the files of a model's folder or Hub repo."""

    def __init__(self, name: str | os.PathLike[str], download: Mapping[str, Any]) -> None:
        self.name, self._download = name, download

    def find(self, file: str) -> Path | None:
        path = cached_file(self.name, file, _raise_exceptions_for_missing_entries=False, **self._download)
        return Path(path) if path else None

    def path(self, file: str) -> Path:
        if (path := self.find(file)) is None:
            raise NerError(f"{self.name} lacks its {file}. Copy or train the model again.")
        return path

    def json(self, file: str) -> Any:
        path = self.path(file)
        try:
            return json.loads(path.read_bytes())
        except ValueError as error:
            raise self._damaged(file, error) from error

    def array(self, name: str, *shape: int) -> NDArray[Any]:
        size, tensors = int(np.prod(shape)), self._tensors
        packed, values = (tensors.get(f"{name}.{part}") for part in ("nonzero", "values"))
        if packed is None or values is None or len(packed) != -(-size // 8):
            raise self._damaged(SAFE_WEIGHTS_NAME, f"it has no {name} of shape {shape}")
        array = np.zeros(size, values.dtype)
        array[np.unpackbits(packed, count=size).view(bool)] = values
        return array.reshape(shape)

    @cached_property
    def _tensors(self) -> dict[str, NDArray[Any]]:
        try:
            return safetensors.numpy.load_file(self.path(SAFE_WEIGHTS_NAME))
        except safetensors.SafetensorError as error:
            raise self._damaged(SAFE_WEIGHTS_NAME, error) from error

    def _damaged(self, file: str, reason: object) -> NerError:
        return NerError(f"The {file} of {self.name} is cut short or damaged ({reason}). Copy or train the model again.")
