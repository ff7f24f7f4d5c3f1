"""Looking features up without building their strings, which would be most of the work of tagging.

The hash is a polynomial modulo 2⁶⁴, so that of a feature follows from those of its parts. In a model of a million
features, an unknown one is taken for a known one about once in 10¹³ look-ups.
"""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Keys = NDArray[np.uint64]

_BASE = 0x9E3779B97F4A7C15
_INVERSE = pow(_BASE, -1, 2**64)
_STRINGS_AT_ONCE = 100_000


class Hashed(NamedTuple):
    """Strings, each as its hash and as the base to the power of its length."""

    keys: Keys
    shifts: Keys

    def take(self, indices: NDArray[np.int64]) -> "Hashed":
        return Hashed(self.keys[indices], self.shifts[indices])

    def then(self, other: "Hashed") -> "Hashed":
        """Each string with the other's after it."""
        return Hashed(self.keys + self.shifts * other.keys, self.shifts * other.shifts)


def hashed(strings: Sequence[str]) -> Hashed:
    if len(strings) > _STRINGS_AT_ONCE:
        parts = [hashed(strings[at : at + _STRINGS_AT_ONCE]) for at in range(0, len(strings), _STRINGS_AT_ONCE)]
        return Hashed(*map(np.concatenate, zip(*parts, strict=True)))
    codes = np.frombuffer("".join(strings).encode("utf-32-le", "surrogatepass"), "<u4")
    lengths = np.fromiter(map(len, strings), np.int64, len(strings))
    powers, ends = _powers(_BASE, len(codes)), lengths.cumsum()
    sums = np.zeros(len(codes) + 1, np.uint64)
    np.cumsum((codes + 1) * powers[1:], out=sums[1:])
    return Hashed((sums[ends] - sums[ends - lengths]) * _powers(_INVERSE, len(codes))[ends - lengths], powers[lengths])


@lru_cache(maxsize=4096)
def hashed_literal(literal: str) -> Hashed:
    return hashed([literal])


def _powers(base: int, last: int) -> Keys:
    factors = np.full(last + 1, base, np.uint64)
    factors[0] = 1
    return factors.cumprod()


class Index:
    """Finds strings by their hashes. The top bits of a hash lead to its neighbourhood among the sorted ones."""

    def __init__(self, strings: Sequence[str]) -> None:
        keys, bits = hashed(strings).keys, len(strings).bit_length() + 1
        order = keys.argsort()
        self._keys = np.append(keys[order], np.uint64(2**64 - 1))
        self._numbers = np.append(order, -1).astype(np.int32)
        self._shift = np.uint64(64 - bits)
        self._firsts = self._keys.searchsorted(np.arange(2**bits, dtype=np.uint64) << self._shift).astype(np.int32)

    def find(self, keys: Keys) -> NDArray[np.int32]:
        """The number of each key's string, or -1."""
        places = self._firsts.take((keys >> self._shift).view(np.int64))
        behind = np.flatnonzero(self._keys.take(places) < keys)
        while len(behind):
            places[behind] += 1
            behind = behind[self._keys.take(places[behind]) < keys[behind]]
        return np.where(self._keys.take(places) == keys, self._numbers.take(places), -1)
