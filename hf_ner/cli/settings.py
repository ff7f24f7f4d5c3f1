"""The settings of a training command: a YAML file, overridden by flags of the same names."""

import json
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import Field
from difflib import get_close_matches
from typing import Any, NamedTuple, get_args, get_origin

from hf_ner.data.yaml_files import read_yaml_mapping
from hf_ner.modeling.errors import NerError

_TRUE, _FALSE = ("true", "yes", "on", "1"), ("false", "no", "off", "0")
# Settings that earlier versions of transformers had, and that tutorials still show.
_RENAMED = {
    "batch_size": "per_device_train_batch_size",
    "epochs": "num_train_epochs",
    "evaluation_strategy": "eval_strategy",
    "group_by_length": "train_sampling_strategy",
    "lr": "learning_rate",
    "warmup_ratio": "warmup_steps",
}


class Given(NamedTuple):
    value: Any  # text, or a list or mapping of text; True for a bare flag
    place: str


class Settings:
    """Each part of a run takes the settings that it knows. Whatever is left at the end is a mistake."""

    def __init__(self, words: Sequence[str]) -> None:
        """`words` is what followed the command: perhaps a YAML file, then flags."""
        self.given: dict[str, Given] = {}
        self.known: set[str] = set()
        if words and not words[0].startswith("--"):
            path, *words = words
            for key, value in read_yaml_mapping(path).items():
                value = os.path.expandvars(value) if isinstance(value, str) else value
                self.given[_normalise(str(key))] = Given(value, f"{path}: {key}")
        self.given |= _flags(words)

    def take(self, types: Mapping[str, Any]) -> dict[str, Any]:
        """Those of the settings in `types` that were given, each as its type."""
        self.known |= types.keys()
        for name in types:
            if self.given.get(f"no_{name}", Given(None, "")).value is True:
                self.given[name] = Given("false", self.given.pop(f"no_{name}").place)
        taken = {name: self.given.pop(name) for name in types if name in self.given}
        return {name: _convert(given, types[name]) for name, given in taken.items() if given.value is not None}

    def refuse_the_rest(self, elsewhere: Mapping[str, str]) -> None:
        """`elsewhere` says, for a setting that exists but not in this run, what it belongs to."""
        for name, given in self.given.items():
            if name in elsewhere:
                raise NerError(f"{given.place} applies only to {elsewhere[name]}.")
            nearest = [_RENAMED[name]] if name in _RENAMED else get_close_matches(name, [*self.known, *elsewhere], n=1)
            cure = f"Did you mean {nearest[0]}?" if nearest else "`--help_all` lists them all."
            raise NerError(f"{given.place} is not a setting. {cure}")


def types_of(settings: Iterable[Field[Any]]) -> dict[str, Any]:
    return {field.name: field.type for field in settings if field.init}


def _normalise(name: str) -> str:
    return re.sub(r"[- ]", "_", name.strip().lstrip("-").lower())


def _flags(words: Sequence[str]) -> dict[str, Given]:
    values: dict[str, list[str]] = {}
    for word in words:
        if word.startswith("--"):
            flag, equals, value = word.partition("=")
            current = values[flag] = [value] if equals else []
        else:
            current.append(word)
    return {
        _normalise(flag): Given(found if len(found) > 1 else next(iter(found), True), flag)
        for flag, found in values.items()
    }


def _convert(given: Given, annotation: Any) -> Any:
    value, place = given
    members = (annotation, *get_args(annotation)) if get_origin(annotation) is not list else (annotation,)
    kinds = {get_origin(member) or member for member in members}
    if isinstance(value, dict) and dict in kinds:
        return {key: _typed(item) for key, item in value.items()}
    if list in kinds and not isinstance(value, dict | bool):
        return value if isinstance(value, list) else [value]
    if isinstance(value, dict | list):
        raise NerError(f"{place} takes one value, not {json.dumps(value, ensure_ascii=False)}.")
    if bool in kinds and (value is True or value.lower() in _TRUE + _FALSE):
        return value is True or value.lower() in _TRUE
    if value is True:
        raise NerError(f"{place} needs a value.")
    if bool in kinds and str not in kinds:
        raise NerError(f"{place} must be true or false, not {value!r}.")
    for kind, wanted in ((float, "a number"), (int, "a whole number")):
        if kind in kinds:
            try:
                return kind(value)
            except ValueError:
                raise NerError(f"{place} must be {wanted}, not {value!r}.") from None
    return value


def _typed(value: Any) -> Any:
    """Inside a free-form mapping there is no annotation to go by."""
    try:
        return json.loads(value) if isinstance(value, str) else value
    except ValueError:
        return value
