"""Flags: made from a function's signature and docstring, and never silently replaced by a repeat."""

import argparse
import inspect
import re
from collections.abc import Callable, Sequence
from dataclasses import is_dataclass
from functools import partial
from typing import Any, get_args, get_origin

from hf_ner.options import choices_of, options_of

# The entries under `Args:` in a docstring, which may run over several lines.
_ARGUMENT = re.compile(r"^ {4}(\w+): (.*(?:\n {8}.*)*)", re.MULTILINE)
_PYTHON_ONLY = ("on_tagged", "rules", "zero_shot")
_METAVARS = {"output": "OUT", "dictionary": "[TYPE=]FILE", "rename": "OLD=NEW"}
_METAVARS |= dict.fromkeys(("drop", "complete_for", "mask"), "TYPE")


class Parser(argparse.ArgumentParser):
    """An `ArgumentParser` that never lets a later flag silently replace an earlier one.

    A flag adds up if it takes several values (`nargs="+"`), or has `action="append"` or `"extend"`. To parse
    dataclasses by the same rule, derive from both: `class TrainingParser(HfArgumentParser, Parser)`.
    """

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.given: set[str] = set()
        self.register("action", None, _Store)
        self.register("action", "store", _Store)
        self.register("action", "store_true", partial(_Store, nargs=0, const=True, default=False))
        self.register("action", "store_false", partial(_Store, nargs=0, const=False, default=True))

    def parse_known_args(self, args: Any = None, namespace: Any = None) -> Any:
        self.given = set()
        return super().parse_known_args(args, namespace)


def add_flags(parser: argparse._ActionsContainer, function: Callable[..., object]) -> None:
    """A flag for each argument of `function`, with the help that its docstring or its `option` gives.

    `data` and what has no default are positional. What defaults to `()` may be repeated, and adds up.
    """
    helps = dict(_ARGUMENT.findall(inspect.getdoc(function) or ""))
    if is_dataclass(function):
        helps |= {name: setting.metadata["help"] for name, setting in options_of(function).items()}
    for name, argument in inspect.signature(function).parameters.items():
        if argument.kind is argument.VAR_KEYWORD or name in _PYTHON_ONLY:
            continue
        kind, default, is_required = argument.annotation, argument.default, argument.default is argument.empty
        names = ["-o", "--output"] if name == "output" else [f"--{name}"]
        flag: dict[str, Any] = {"help": helps.get(name, "").replace("%", "%%"), "metavar": _METAVARS.get(name)}
        if is_required or name == "data":
            names, flag["metavar"] = [name], flag["metavar"] or name.upper()
            takes_several = any(get_origin(member) is Sequence for member in get_args(kind))
            flag["nargs"] = "+" if takes_several else None if is_required else "?"
        elif kind is bool:
            flag["action"] = "store_true"
        elif name in ("rename", "drop", "complete_for", "mask"):
            flag |= {"action": _Rename if name == "rename" else "extend", "type": _comma_separated}
            flag["help"] += " May be repeated, or list several with commas."
        elif default == () or name == "types":
            flag["action"] = "append"
            flag["help"] += " May be repeated."
        else:
            first_type = (get_args(kind) or [kind])[0]
            flag |= {"type": first_type if first_type in (int, float) else str, "choices": choices_of(kind) or None}
            flag["help"] += "" if default is None else f" ({default})"
        parser.add_argument(*names, default=None, **flag)


def keywords(args: argparse.Namespace, *without: str) -> dict[str, Any]:
    """The flags that were given, as keywords for the command's function."""
    return {name: value for name, value in vars(args).items() if value is not None and name not in ("run", *without)}


def _comma_separated(text: str) -> list[str]:
    return [name.strip() for name in text.split(",")]


class _Rename(argparse.Action):
    def __call__(self, parser: Any, namespace: argparse.Namespace, values: Any, flag: str | None = None) -> None:
        names = getattr(namespace, self.dest) or {}
        for value in values:
            old, _, new = (part.strip() for part in value.partition("="))
            if not (old and new):
                raise argparse.ArgumentError(self, f"{value!r} is not OLD=NEW, such as PERSON=PER.")
            if names.setdefault(old, new) != new:
                raise argparse.ArgumentError(self, f"{old} would become both {names[old]} and {new}. Give it one name.")
        setattr(namespace, self.dest, names)


class _Store(argparse.Action):
    def __call__(self, parser: Any, namespace: argparse.Namespace, values: Any, flag: str | None = None) -> None:
        if self.dest in parser.given:
            if self.nargs not in ("+", "*"):
                raise argparse.ArgumentError(self, "given twice. Give it once.")
            values = [*getattr(namespace, self.dest), *values]
        parser.given.add(self.dest)
        setattr(namespace, self.dest, self.const if self.nargs == 0 else values)
