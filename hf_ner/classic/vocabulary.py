"""Looking strings up by their hashes, so that tagging never has to build the string of a feature.

The hash is a polynomial modulo 2⁶⁴, so that of a feature follows from those of its parts. In a model of a million
features, an unknown one is taken for a known one about once in 10¹³ look-ups.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Keys = NDArray[np.uint64]
Ids = NDArray[np.int32]
Indices = NDArray[np.int64]

_BASE = 0x9E3779B97F4A7C15
_INVERSE = pow(_BASE, -1, 2**64)
_STRINGS_AT_ONCE = 100_000


class Hashes(NamedTuple):
    """Strings, each as its hash and as the base to the power of its length."""

    keys: Keys
    shifts: Keys

    @classmethod
    def of(cls, strings: Sequence[str]) -> "Hashes":
        if len(strings) > _STRINGS_AT_ONCE:
            parts = [cls.of(strings[at : at + _STRINGS_AT_ONCE]) for at in range(0, len(strings), _STRINGS_AT_ONCE)]
            return cls(*map(np.concatenate, zip(*parts, strict=True)))
        lengths = np.fromiter(map(len, strings), np.int64, len(strings))
        ends = lengths.cumsum()
        return Substrings("".join(strings)).hashes(ends - lengths, ends)

    def take(self, indices: Indices) -> "Hashes":
        return Hashes(self.keys[indices], self.shifts[indices])

    def followed_by(self, other: "Hashes") -> "Hashes":
        return Hashes(self.keys + self.shifts * other.keys, self.shifts * other.shifts)


class Substrings:
    """Hashes any slice of a text in constant time."""

    def __init__(self, text: str) -> None:
        codes = np.frombuffer(text.encode("utf-32-le", "surrogatepass"), "<u4")
        self._powers, self._inverses = _powers(_BASE, len(codes)), _powers(_INVERSE, len(codes))
        self._sums = np.zeros(len(codes) + 1, np.uint64)
        np.cumsum((codes + 1) * self._powers[1:], out=self._sums[1:])

    def hashes(self, starts: Indices, ends: Indices) -> Hashes:
        return Hashes((self._sums[ends] - self._sums[starts]) * self._inverses[starts], self._powers[ends - starts])


def _powers(base: int, last: int) -> Keys:
    factors = np.full(last + 1, base, np.uint64)
    factors[0] = 1
    return factors.cumprod()


class Vocabulary:
    """Numbers `strings` in order. The top bits of a hash lead to its neighbourhood among the sorted ones."""

    def __init__(self, strings: Sequence[str]) -> None:
        self.strings = list(strings)
        keys, bits = Hashes.of(strings).keys, len(strings).bit_length() + 1
        order = keys.argsort()
        self._keys = np.append(keys[order], np.uint64(2**64 - 1))
        self._ids = np.append(order, -1).astype(np.int32)
        self._shift = np.uint64(64 - bits)
        self._firsts = self._keys.searchsorted(np.arange(2**bits, dtype=np.uint64) << self._shift).astype(np.int32)

    def __len__(self) -> int:
        return len(self.strings)

    def find(self, keys: Keys) -> Ids:
        """The number of each key's string, or -1."""
        places = self._firsts.take((keys >> self._shift).view(np.int64))
        behind = np.flatnonzero(self._keys.take(places) < keys)
        while len(behind):
            places[behind] += 1
            behind = behind[self._keys.take(places[behind]) < keys[behind]]
        return np.where(self._keys.take(places) == keys, self._ids.take(places), -1)
