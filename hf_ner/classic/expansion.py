"""What templates expand to at every word of some sentences: strings for training, and their hashes for tagging."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import repeat

import numpy as np
from numpy.typing import NDArray

from hf_ner.classic.columns import Column
from hf_ner.classic.hashing import Hashed, Keys, hashed, hashed_literal
from hf_ner.classic.templates import Template


class Expander:
    """`read` gives a column's values for all the words. No template looks further than `reach` rows."""

    def __init__(self, lengths: Sequence[int], read: Callable[[Column], list[str]], reach: int) -> None:
        sizes = np.array(lengths)
        self.positions = np.arange(sizes.sum()) - np.repeat(sizes.cumsum() - sizes, sizes)
        self._following = np.repeat(sizes, sizes) - self.positions - 1
        self._read, self._reach = read, reach
        # What a template finds before a sentence and after it. These follow each column's values.
        self._edges = [f"_B{beyond:+}" for beyond in range(-reach, reach + 1)]
        self._places: dict[int, NDArray[np.int64]] = {}
        self._strings: dict[Column, NDArray[np.object_]] = {}
        self._hashes: dict[Column, Hashed] = {}

    def strings(self, template: Template) -> Iterator[str]:
        parts: list[Iterable[str]] = [repeat(template.literals[0], len(self.positions))]
        for (row, column), literal in zip(template.cells, template.literals[1:], strict=True):
            if column not in self._strings:
                self._strings[column] = np.array(self._read(column) + self._edges, object)
            parts += [self._strings[column][self._place(row)].tolist(), repeat(literal)]
        return map("".join, zip(*parts, strict=False))

    def keys(self, template: Template) -> Keys:
        whole = hashed_literal(template.literals[0])
        for (row, column), literal in zip(template.cells, template.literals[1:], strict=True):
            if column not in self._hashes:
                self._hashes[column] = hashed(self._read(column) + self._edges)
            whole = whole.then(self._hashes[column].take(self._place(row)))
            if literal:
                whole = whole.then(hashed_literal(literal))
        return np.broadcast_to(whole.keys, self.positions.shape)

    def _place(self, row: int) -> NDArray[np.int64]:
        """For each word, the index of the value that is `row` rows away."""
        if row not in self._places:
            count = len(self.positions)
            beyond = np.minimum(self.positions + row, 0) + np.maximum(row - self._following, 0)
            self._places[row] = np.where(beyond, count + self._reach + beyond, np.arange(count) + row)
        return self._places[row]
