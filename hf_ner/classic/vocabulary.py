"""Looking strings up by their hashes, so that tagging never has to build the string of a feature.

The hash is a polynomial modulo 2⁶⁴, so that of a feature follows from those of its parts. In a model of a million
features, an unknown one is taken for a known one about once in 10¹³ look-ups.

A polynomial can be solved for its string, so what a model publishes in place of its words is a one-way digest of that.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from itertools import count
from typing import NamedTuple

import numpy as np
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from numpy.typing import NDArray

Keys = NDArray[np.uint64]
Ids = NDArray[np.int32]
Indices = NDArray[np.int64]

_BASE = 0x9E3779B97F4A7C15
_INVERSE = pow(_BASE, -1, 2**64)
_STRINGS_AT_ONCE = 100_000
_CIPHER = Cipher(algorithms.AES(b"hf-ner classic 2"), modes.ECB())


class Categorical(NamedTuple):
    """A list of strings as its `values` and an index into them for each item, so that repeats cost no work."""

    values: list[str]
    indices: Indices

    @classmethod
    def of(cls, strings: Iterable[str]) -> "Categorical":
        numbers: dict[str, int] = defaultdict(count().__next__)
        indices = np.fromiter(map(numbers.__getitem__, strings), np.int64)
        return cls(list(numbers), indices)

    def map(self, change: Callable[[str], str]) -> "Categorical":
        return Categorical(list(map(change, self.values)), self.indices)

    def tolist(self) -> list[str]:
        return np.array(self.values, object)[self.indices].tolist()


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
        text = Substrings("".join(strings))
        return cls(text.keys(ends - lengths, ends), text.powers[lengths])

    def take(self, indices: Indices) -> "Hashes":
        return Hashes(self.keys[indices], self.shifts[indices])

    def followed_by(self, other: "Hashes") -> "Hashes":
        return Hashes(self.keys + self.shifts * other.keys, self.shifts * other.shifts)


class Substrings:
    """Hashes any slice of a text in constant time."""

    def __init__(self, text: str) -> None:
        codes = np.frombuffer(text.encode("utf-32-le", "surrogatepass"), "<u4")
        self.powers, self._inverses = _powers(_BASE, len(codes)), _powers(_INVERSE, len(codes))
        self._sums = np.zeros(len(codes) + 1, np.uint64)
        np.cumsum((codes + 1) * self.powers[1:], out=self._sums[1:])

    def keys(self, starts: Indices, ends: Indices) -> Keys:
        return (self._sums.take(ends) - self._sums.take(starts)) * self._inverses.take(starts)


def _powers(base: int, last: int) -> Keys:
    factors = np.full(last + 1, base, np.uint64)
    factors[0] = 1
    return factors.cumprod()


def _digests(keys: Keys) -> Keys:
    """Half of each key's AES block. With the other half gone, it cannot be decrypted, though the cipher's key is known.

    This takes nanoseconds a key, where a call of hashlib for each would make tagging several times slower.
    """
    blocks = np.zeros((len(keys), 2), "<u8")
    blocks[:, 0] = keys
    return np.frombuffer(_CIPHER.encryptor().update(blocks.view(np.uint8).ravel().data), "<u8")[::2].copy()


class Vocabulary:
    """Numbers `strings` in order. With `is_hashed`, each is the hexadecimal digest of the string that it stands for."""

    def __init__(self, strings: Sequence[str], is_hashed: bool = False) -> None:
        self.strings, self._is_hashed = list(strings), is_hashed
        keys = np.array([int(digest, 16) for digest in strings], np.uint64) if is_hashed else Hashes.of(strings).keys
        # The top bits of a key lead to its neighbourhood among the sorted ones.
        order, bits = keys.argsort(), len(strings).bit_length() + 1
        self._keys = np.append(keys[order], np.uint64(2**64 - 1))
        self._ids = np.append(order, -1).astype(np.int32)
        self._shift = np.uint64(64 - bits)
        self._firsts = self._keys.searchsorted(np.arange(2**bits, dtype=np.uint64) << self._shift).astype(np.int32)

    def __len__(self) -> int:
        return len(self.strings)

    def hashed(self) -> tuple["Vocabulary", Indices]:
        """A copy that holds digests, and the old number of each. They are sorted: the old order follows the text."""
        digests = _digests(Hashes.of(self.strings).keys)
        order = digests.argsort()
        return Vocabulary([f"{digest:016x}" for digest in digests[order].tolist()], is_hashed=True), order

    def find(self, keys: Keys) -> Ids:
        """The number of each key's string, or -1."""
        keys = _digests(keys) if self._is_hashed else keys
        places = self._firsts.take((keys >> self._shift).view(np.int64))
        behind = np.flatnonzero(self._keys.take(places) < keys)
        while len(behind):
            places[behind] += 1
            behind = behind[self._keys.take(places[behind]) < keys[behind]]
        return np.where(self._keys.take(places) == keys, self._ids.take(places), -1)
