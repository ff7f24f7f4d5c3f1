"""Feature templates in the syntax of CRF++, and the features that they expand to at each word."""

import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import repeat
from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from hf_ner.classic.sentences import BUILT_IN_COLUMNS, Column, Columns, DictionaryColumn, Sentence
from hf_ner.classic.vocabulary import Categorical, Hashes, Ids, Indices, Keys
from hf_ner.data.files import TextFile
from hf_ner.data.paths import user_path
from hf_ner.modeling.errors import NerError

MAX_REACH = 100
# A short text takes all its templates in one look-up, and a long one stays in cache.
_LOOKUPS_AT_ONCE = 16_384
_MACRO = re.compile(r"%x\[\s*([-+]?[0-9]{1,9})\s*,\s*(\w{1,40})\s*\]", re.ASCII)

_CHOICES = ", ".join(BUILT_IN_COLUMNS)

# The default templates, which read only columns that raw text gives.
_CHARACTERS = """
%x[-2,0] %x[-1,0] %x[0,0] %x[1,0] %x[2,0]
%x[-2,0]/%x[-1,0] %x[-1,0]/%x[0,0] %x[0,0]/%x[1,0] %x[1,0]/%x[2,0] %x[-1,0]/%x[1,0]
%x[-1,0]/%x[0,0]/%x[1,0] %x[-1,shape]/%x[0,shape]/%x[1,shape]
"""
_WORDS = """
%x[0,0] %x[-2,lower] %x[-1,lower] %x[0,lower] %x[1,lower] %x[2,lower]
%x[-1,lower]/%x[0,lower] %x[0,lower]/%x[1,lower]
%x[-1,shape] %x[0,shape] %x[1,shape] %x[-1,shape]/%x[0,shape] %x[0,shape]/%x[1,shape]
%x[-1,shape]/%x[0,shape]/%x[1,shape] %x[-1,lower]/%x[0,shape] %x[0,shape]/%x[1,lower]
%x[0,prefix2] %x[0,prefix3] %x[0,prefix4] %x[0,suffix1] %x[0,suffix2] %x[0,suffix3] %x[0,suffix4]
"""
_DICTIONARY = "%x[-1,dictionary] %x[0,dictionary] %x[1,dictionary]"
_JIEBA = """
%x[0,jieba_word]/%x[0,jieba_place] %x[0,jieba_pos]/%x[0,jieba_place] %x[-1,jieba_pos]/%x[0,jieba_pos]
%x[0,jieba_pos]/%x[1,jieba_pos] %x[0,0]/%x[0,jieba_place]
"""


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
            if isinstance(column, str) and column not in BUILT_IN_COLUMNS:
                raise NerError(f"{where}: there is no column {column!r}. Use a number, or {_CHOICES}.")
            if abs(row) > MAX_REACH:
                raise NerError(f"{where}: row {row} is too far away. Keep within {MAX_REACH} rows.")
        return cls(line, where, tuple(parts[::3]), cells)

    @cached_property
    def literal_hashes(self) -> list[Hashes]:
        return [Hashes.of([literal]) for literal in self.literals]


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
    def from_file(cls, path: str | os.PathLike[str]) -> Self:
        if not user_path(path).is_file():
            raise NerError(f"The template file {path} does not exist.")
        return cls(TextFile(user_path(path)).lines(), str(path))

    @classmethod
    def default(cls, by_character: bool, dictionary: bool, jieba: bool) -> Self:
        bodies = " ".join([_CHARACTERS if by_character else _WORDS, _DICTIONARY * dictionary, _JIEBA * jieba]).split()
        lines = [f"U{number:02}:{body}" for number, body in enumerate(bodies)]
        return cls(enumerate([*lines, "B"], 1), "the default template")

    def columns(self) -> dict[Column, Template]:
        """Each column that is read, and the first template that reads it."""
        return {column: template for template in reversed(self.all) for _, column in template.cells}

    def __str__(self) -> str:
        return "".join(f"{template.line}\n" for template in self.all)


class Expansion:
    """What templates expand to at every word of a batch: strings for training, and their hashes for tagging."""

    def __init__(self, lengths: Sequence[int], columns: Columns, reach: int) -> None:
        sizes = np.array(lengths)
        self.positions = np.arange(sizes.sum()) - np.repeat(sizes.cumsum() - sizes, sizes)
        self._following = np.repeat(sizes, sizes) - self.positions - 1
        self._columns, self._reach = columns, reach
        self._indices: dict[int, Indices] = {}
        self._strings: dict[Column, NDArray[np.object_]] = {}
        self._hashes: dict[Column, Hashes] = {}

    def strings(self, template: Template) -> Iterator[str]:
        parts: list[Iterable[str]] = [repeat(template.literals[0], len(self.positions))]
        for (row, column), literal in zip(template.cells, template.literals[1:], strict=True):
            if column not in self._strings:
                self._strings[column] = np.array(self._padded(column).tolist(), object)
            parts += [self._strings[column][self._shifted(row)].tolist(), repeat(literal)]
        return map("".join, zip(*parts, strict=False))

    def keys(self, template: Template) -> Keys:
        whole = template.literal_hashes[0]
        for number, (row, column) in enumerate(template.cells, 1):
            if column not in self._hashes:
                values, indices = self._padded(column)
                self._hashes[column] = Hashes.of(values).take(indices)
            whole = whole.followed_by(self._hashes[column].take(self._shifted(row)))
            if template.literals[number]:
                whole = whole.followed_by(template.literal_hashes[number])
        return np.broadcast_to(whole.keys, self.positions.shape)

    def _padded(self, column: Column) -> Categorical:
        """The column's values, and then what a template finds before a sentence and after it."""
        values, indices = self._columns[column]
        padding = [f"_B{beyond:+}" for beyond in range(-self._reach, self._reach + 1)]
        return Categorical(values + padding, np.concatenate([indices, len(values) + np.arange(len(padding))]))

    def _shifted(self, row: int) -> Indices:
        """For each word, the index of the value that is `row` rows away."""
        if row not in self._indices:
            count = len(self.positions)
            beyond = np.minimum(self.positions + row, 0) + np.maximum(row - self._following, 0)
            self._indices[row] = np.where(beyond, count + self._reach + beyond, np.arange(count) + row)
        return self._indices[row]


# Gives the id of what each template in turn expands to at each word, or -1.
Lookup = Callable[[Expansion, Sequence[Template]], Ids]


class Extractor:
    """Templates, with what they need to read raw text. `column_names` say how to rebuild columns 1, 2..."""

    def __init__(self, templates: Templates, column_names: Sequence[str], dictionary: DictionaryColumn) -> None:
        self.templates, self.column_names, self.dictionary = templates, column_names, dictionary
        numbered = [column for column in templates.columns() if isinstance(column, int)]
        # The last column that the input has to bring, or 0 if raw text will do.
        self.required_column = max((column for column in numbered if column > len(column_names)), default=0)

    def check_sources(self, jieba: bool = False) -> None:
        """Stops where a column has no source, or a source has no template that reads it."""
        read = self.templates.columns()
        for number, name in enumerate(self.column_names, 1):
            if name not in BUILT_IN_COLUMNS:
                raise NerError(f"column_names: there is no built-in column {name!r}. Choose from {_CHOICES}.")
            if number in read:
                read[name] = read[number]
        if "dictionary" in read and not self.dictionary.types:
            raise NerError(f"{read['dictionary'].where}: this template reads a dictionary. Give one with --dictionary.")
        if self.dictionary.types and "dictionary" not in read:
            raise NerError("No template reads the dictionary. Add a line such as U90:%x[0,dictionary].")
        if jieba and not any(str(column).startswith("jieba") for column in read):
            raise NerError("--jieba only extends the default template. In yours, add a line like U91:%x[0,jieba_pos].")

    def check(self, sentence: Sentence) -> None:
        """Stops if a template reads a column that the sentence lacks and that cannot be built."""
        if self.required_column and sentence.words and sentence.width < self.required_column:
            template = self.templates.columns()[self.required_column]
            has = f"only columns 0 to {sentence.width}" if sentence.width else "only words"
            raise NerError(
                f"{template.where}: {template.line} reads column {self.required_column}, but "
                f"{sentence.origin or 'the text'} has {has}, and that column cannot be rebuilt from raw text. "
                "Give data that has it (columns count from 0, and leave out the tags), or train with built-in "
                "columns such as %x[0,shape], or name it in --column_names."
            )

    def ids(self, sentences: Sequence[Sentence], unigrams: Lookup, bigrams: Lookup) -> tuple[Ids, Ids]:
        """The ids (words, templates) of the unigram features, and of the bigram features."""
        lengths = [len(sentence.words) for sentence in sentences]
        expansion = Expansion(lengths, Columns(sentences, self.column_names, self.dictionary), self.templates.reach)
        step = max(_LOOKUPS_AT_ONCE // sum(lengths), 1)

        def looked_up(templates: Sequence[Template], lookup: Lookup) -> Ids:
            ids = np.empty((len(templates), sum(lengths)), np.int32)
            for at in range(0, len(templates), step):
                ids[at : at + step] = lookup(expansion, templates[at : at + step]).reshape(-1, ids.shape[1])
            return ids.T

        pairs = looked_up(self.templates.bigrams, bigrams)
        pairs[expansion.positions == 0] = -1  # No transition leads into a sentence's first word.
        return looked_up(self.templates.unigrams, unigrams), pairs


def parse_column_names(names: str | None) -> list[str]:
    return [name.strip() for name in names.split(",")] if names else []


def feature_matrix(ids: Ids, mask: NDArray[np.bool_], features: int) -> csr_array:
    """(B * L, features), with empty rows for the padding of `mask` (B, L)."""
    known = ids >= 0
    bounds = np.zeros(mask.size + 1, np.int32)
    bounds[1:][mask.ravel()] = known.sum(1)
    found = ids[known]
    return csr_array((np.ones(len(found), np.float32), found, bounds.cumsum(dtype=np.int32)), (mask.size, features))
