"""A user's mistakes: the one error that stands for them, and settings that know their legal values."""

from dataclasses import field
from typing import Any


class NerError(ValueError):
    """A mistake in the input or the settings. The message names the place, the cause and the cure."""


def option(default: Any, help: str, *, within: tuple[float, float] | None = None) -> Any:
    """A dataclass field that users set. It is also a flag of `hf-ner train`."""
    return field(default=default, metadata={"help": help, "within": within})
