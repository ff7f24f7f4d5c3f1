"""What a repeated flag means, in every command: files and types add up, and any other repeat is a mistake."""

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
