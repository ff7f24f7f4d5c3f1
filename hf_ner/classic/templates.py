"""Feature templates in the syntax of CRF++."""

import os
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from hf_ner.classic.columns import BUILT_IN, Column
from hf_ner.data.files import TextFile
from hf_ner.modeling.errors import NerError

MAX_REACH = 100
_MACRO = re.compile(r"%x\[\s*([-+]?[0-9]{1,9})\s*,\s*(\w{1,40})\s*\]", re.ASCII)


@dataclass(frozen=True)
class Template:
    """One line. Its `cells`, each a row offset and a column, stand between its `literals`."""

    line: str
    where: str
    literals: tuple[str, ...]
    cells: tuple[tuple[int, Column], ...]

    @classmethod
    def parse(cls, line: str, where: str) -> Self:
        if line[0] not in "UB":
            raise NerError(f"{where}: {line[:60]!r} is no template. Start it with U or B, or with # for a comment.")
        parts = _MACRO.split(line)
        if any("%" in literal for literal in parts[::3]):
            raise NerError(f"{where}: {line[:60]!r} has a % that is not a macro. Write macros like %x[-1,0].")
        columns = [int(name) if name.isdecimal() else name for name in parts[2::3]]
        cells = tuple(zip(map(int, parts[1::3]), columns, strict=True))
        for row, column in cells:
            if isinstance(column, str) and column not in BUILT_IN:
                raise NerError(f"{where}: there is no column {column!r}. Use a number, or {', '.join(BUILT_IN)}.")
            if abs(row) > MAX_REACH:
                raise NerError(f"{where}: row {row} is too far away. Keep within {MAX_REACH} rows.")
        return cls(line, where, tuple(parts[::3]), cells)


class Templates:
    """`unigrams` score a tag, and `bigrams` a tag with the one before it. `transition` is the bare `B`, if any."""

    def __init__(self, lines: Iterable[tuple[int, str]], name: str) -> None:
        stripped = ((number, line.strip(" \t")) for number, line in lines)
        self.all = [Template.parse(line, f"{name}:{n}") for n, line in stripped if line.strip() and line[0] != "#"]
        if not self.all:
            raise NerError(f"{name} has no templates. Write one on each line, such as U00:%x[0,0].")
        self.unigrams = [template for template in self.all if template.line[0] == "U"]
        bigrams = [template for template in self.all if template.line[0] == "B"]
        self.transition = next((template for template in bigrams if not template.cells), None)
        self.bigrams = [template for template in bigrams if template is not self.transition]
        self.reach = max((abs(row) for template in self.all for row, _ in template.cells), default=0)

    @classmethod
    def from_text(cls, text: str, name: str = "template") -> Self:
        return cls(enumerate(re.split(r"\r\n?|\n", text), 1), name)

    @classmethod
    def from_file(cls, path: str | os.PathLike[str]) -> Self:
        if not Path(path).is_file():
            raise NerError(f"The template file {path} does not exist.")
        return cls(TextFile(Path(path)).lines(), str(path))

    def columns(self) -> dict[Column, Template]:
        """Each column that is read, and the first template that reads it."""
        return {column: template for template in reversed(self.all) for _, column in template.cells}

    def __str__(self) -> str:
        return "".join(f"{template.line}\n" for template in self.all)
