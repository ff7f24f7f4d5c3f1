"""A classic model's folder: safetensors, JSON and text."""

import json
import os
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import safetensors.numpy

from hf_ner.classic import is_classic
from hf_ner.classic.features import Templates
from hf_ner.data.files import TextFile
from hf_ner.modeling.errors import NerError
from hf_ner.shipping.cards import CARD_NAME
from hf_ner.shipping.saving import CONFIG_NAME, local_config, writing_model

FORMAT_VERSION = 2
# The settings that format 1 lacks, as its models behave.
_FORMAT_1 = {"normalize_text": False, "hashed": False}
FEATURES_NAME, TEMPLATE_NAME, WEIGHTS_NAME = "features.json", "template.txt", "model.safetensors"


class Contents(NamedTuple):
    arrays: Mapping[str, np.ndarray]
    features: Mapping[str, object]
    template: str | None = None


def save_folder(
    directory: str | os.PathLike[str], config: dict[str, object], contents: Contents, card: str | None
) -> None:
    tensors: dict[str, np.ndarray] = {}
    for name, array in contents.arrays.items():
        # Most weights of a large model are 0, and take a bit each.
        tensors |= {f"{name}.nonzero": np.packbits(array != 0), f"{name}.values": array[array != 0]}
    texts = {
        CONFIG_NAME: json.dumps(config | {"format_version": FORMAT_VERSION}),
        FEATURES_NAME: json.dumps(contents.features, ensure_ascii=False, indent=0) + "\n",
        TEMPLATE_NAME: contents.template,
        CARD_NAME: card,
    }
    with writing_model(directory) as staging:
        (staging / WEIGHTS_NAME).write_bytes(safetensors.numpy.save(tensors))
        for name, text in texts.items():
            if text:
                (staging / name).write_text(text, encoding="utf-8", errors="backslashreplace", newline="\n")


class SavedFiles:
    """Reads the files of a model's folder or Hub repo."""

    def __init__(self, name: str | os.PathLike[str], download: Mapping[str, Any]) -> None:
        self.name, self._download, self.config = name, download, {} if download else local_config(name)
        self._is_local = bool(self.config)
        if not self._is_local:  # transformers takes seconds to import, so it is left to fetch and to explain.
            from hf_ner.models.loading import read_config

            self.config = read_config(name, **download)
        if (version := self.config.get("format_version", 1)) == 1:
            self.config |= _FORMAT_1
        if is_classic(self.config) and version > FORMAT_VERSION:
            raise NerError(
                f"{name} has format version {version}, and this hf-ner reads up to version {FORMAT_VERSION}. "
                "Upgrade hf-ner."
            )

    def card(self) -> str | None:
        path = self._find(CARD_NAME)
        return path.read_text(encoding="utf-8", errors="replace") if path else None

    def templates(self) -> Templates:
        file = TextFile(self._path(TEMPLATE_NAME), "utf-8", f"{self.name}/{TEMPLATE_NAME}")
        return Templates(file.lines(), file.name)

    def features(self) -> dict[str, Any]:
        content = self._path(FEATURES_NAME).read_bytes()
        try:
            return json.loads(content)
        except ValueError as error:
            raise self._damaged(FEATURES_NAME, error) from error

    def array(self, name: str, *shape: int) -> np.ndarray:
        size, tensors = int(np.prod(shape)), self._tensors
        packed, values = (tensors.get(f"{name}.{part}") for part in ("nonzero", "values"))
        if packed is None or values is None or len(packed) != -(-size // 8):
            raise self._damaged(WEIGHTS_NAME, f"it has no {name} of shape {shape}")
        array = np.zeros(size, values.dtype)
        array[np.unpackbits(packed, count=size).view(bool)] = values
        return array.reshape(shape)

    @cached_property
    def _tensors(self) -> dict[str, np.ndarray]:
        try:
            return safetensors.numpy.load_file(self._path(WEIGHTS_NAME))
        except safetensors.SafetensorError as error:
            raise self._damaged(WEIGHTS_NAME, error) from error

    def _find(self, file: str) -> Path | None:
        if self._is_local:
            return path if (path := Path(self.name, file)).is_file() else None
        from transformers.utils import cached_file

        fetched = cached_file(self.name, file, _raise_exceptions_for_missing_entries=False, **self._download)
        return Path(fetched) if fetched else None

    def _path(self, file: str) -> Path:
        if (path := self._find(file)) is None:
            raise NerError(f"{self.name} lacks its {file}. Copy or train the model again.")
        return path

    def _damaged(self, file: str, reason: object) -> NerError:
        return NerError(f"The {file} of {self.name} is cut short or damaged ({reason}). Copy or train the model again.")
