"""What commands' flags have in common. When one is repeated, files and types add up, and any other is a mistake."""

import argparse
from collections.abc import Sequence
from typing import Any


class Parser(argparse.ArgumentParser):
    """An `ArgumentParser` that never lets a later flag silently replace an earlier one.

    A flag adds up if it takes several values (`nargs="+"`), or has `action="append"` or `"extend"`. To parse
    dataclasses by the same rule, derive from both: `class TrainingParser(HfArgumentParser, Parser)`.
    """

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.given: set[str] = set()
        for name, action in {None: _Store, "store": _Store, "store_true": _On, "store_false": _Off}.items():
            self.register("action", name, action)

    def parse_known_args(self, args: Any = None, namespace: Any = None) -> Any:
        self.given = set()
        return super().parse_known_args(args, namespace)


def comma_separated(text: str) -> list[str]:
    """The `type` of a flag with `action="extend"`, so that `--drop A,B` is `--drop A --drop B`."""
    return [name.strip() for name in text.split(",")]


def keywords(args: argparse.Namespace, *without: str) -> dict[str, Any]:
    """The flags that were given, as keywords for the function of the same name as the command."""
    return {name: value for name, value in vars(args).items() if value is not None and name not in ("run", *without)}


def add_overwrite_argument(parser: argparse._ActionsContainer) -> None:
    parser.add_argument("--overwrite", action="store_true", help="replace a file that is not this command's own output")


def add_type_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("changing types", "Each may be repeated, or list several with commas.")
    group.add_argument("--rename", action=_Rename, type=comma_separated, metavar="OLD=NEW", help="rename or merge")
    group.add_argument("--drop", action="extend", type=comma_separated, metavar="TYPE", help="leave out a type")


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


class _On(_Store):
    def __init__(self, option_strings: Sequence[str], dest: str, default: Any = False, **kwargs: Any) -> None:
        super().__init__(option_strings, dest, nargs=0, const=True, default=default, **kwargs)


class _Off(_Store):
    def __init__(self, option_strings: Sequence[str], dest: str, default: Any = True, **kwargs: Any) -> None:
        super().__init__(option_strings, dest, nargs=0, const=False, default=default, **kwargs)
