"""Settings as dataclass fields that know their help text and their legal values."""

import inspect
from collections.abc import Callable, Iterable
from dataclasses import fields
from difflib import get_close_matches
from math import inf
from typing import Any, Literal, get_args, get_origin

from hf_ner.modeling.errors import NerError, option

__all__ = ["check_options", "choices_of", "not_a_setting", "option", "options_of", "take_arguments"]

# Names that earlier versions of transformers had, or that tutorials use.
_RENAMED = {
    "batch_size": "per_device_train_batch_size",
    "epochs": "num_train_epochs",
    "evaluation_strategy": "eval_strategy",
    "group_by_length": "train_sampling_strategy",
    "lr": "learning_rate",
    "warmup_ratio": "warmup_steps",
}


def options_of(owner: Any) -> dict[str, Any]:
    """The fields of a dataclass that `option` made, by name."""
    return {each.name: each for each in fields(owner) if "help" in each.metadata}


def check_options(owner: Any) -> None:
    for name, setting in options_of(owner).items():
        value, bounds = getattr(owner, name), setting.metadata["within"]
        if value is None:
            continue
        if (choices := choices_of(setting.type)) and value not in choices:
            raise NerError(f"{name} must be one of {', '.join(choices)}, not {value!r}.")
        if bounds and not bounds[0] <= value <= bounds[1]:
            limits = f"at least {bounds[0]:g}" if bounds[1] == inf else f"between {bounds[0]:g} and {bounds[1]:g}"
            raise NerError(f"{name} must be {limits}, not {value}.")


def choices_of(annotation: Any) -> list[str]:
    """The values of a `Literal`, which may be optional. Other types have none."""
    if get_origin(annotation) is Literal:
        return list(get_args(annotation))
    return [choice for member in get_args(annotation) for choice in choices_of(member)]


def take_arguments(keywords: dict[str, Any], function: Callable[..., object]) -> dict[str, Any]:
    """Removes from `keywords` those that `function` takes, and returns the ones that are not None."""
    taken = {name: keywords.pop(name, None) for name in inspect.signature(function).parameters}
    return {name: value for name, value in taken.items() if value is not None}


def not_a_setting(name: str, known: Iterable[str]) -> str:
    """The rest of a sentence that begins with the unknown setting."""
    nearest = [_RENAMED[name]] if name in _RENAMED else get_close_matches(name, list(known), n=1)
    return "is not a setting. " + (f"Did you mean {nearest[0]}?" if nearest else "`--help_all` lists them all.")
