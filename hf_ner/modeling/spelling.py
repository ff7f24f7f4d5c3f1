"""Words as the BiLSTM reads them."""

import unicodedata
from collections.abc import Sequence
from typing import Any

import regex

from .bilstm import UNKNOWN_ID
from .subwords import SubwordSplitter
from .words import STANDS_ALONE

# No word has a space in it, so these entries of the vocabulary cannot be taken for words.
UNKNOWN_HINT, UNKNOWN_CHARACTER = "unknown hint", "unknown character"
_EDGE_CHARACTERS = 10
_DIGIT = regex.compile(r"\d")
_SHAPES = regex.compile(r"(?P<X>\p{Lu})|(?P<x>\p{L}\p{M}*)|(?P<d>\p{N})")
_REPEATS = regex.compile(r"(.)\1{2,}")


def plain_form(word: str) -> str:
    """The vocabulary's spelling of a word. Its case and digits are left to the shape and the characters."""
    return _DIGIT.sub("0", unicodedata.normalize("NFKC", word).lower()).replace(" ", "")


def bigram_entry(pair: str) -> str:
    return f"bigram {plain_form(pair)}"


def entries(key: str) -> list[str]:
    """The vocabulary's entries for a word that follows one character in `key`: itself, a hint, and its characters."""
    key = key.encode(errors="replace").decode()  # Half of a surrogate pair is not text to the tokenizer.
    before, word = key[0], key[1:]
    if STANDS_ALONE.match(word):
        return [plain_form(word), bigram_entry(before.strip() + word)]
    shape = _REPEATS.sub(r"\1\1", _SHAPES.sub(lambda match: match.lastgroup, word))
    edges = word if len(word) <= 2 * _EDGE_CHARACTERS else word[:_EDGE_CHARACTERS] + word[-_EDGE_CHARACTERS:]
    return [plain_form(word), f"shape {shape}", *(f"character {character}" for character in edges)]


class SpellingSplitter(SubwordSplitter):
    batch_scale = 16

    def __init__(self, tokenizer: Any, max_pieces: int) -> None:
        super().__init__(tokenizer, max_pieces)
        self._find = tokenizer.backend_tokenizer.token_to_id

    def _encode(self, key: str) -> Sequence[int]:
        form, hint, *characters = entries(key)
        pieces = [self._find(form) or UNKNOWN_ID, self._find(hint) or self._find(UNKNOWN_HINT)]
        pieces += [self._find(character) or self._find(UNKNOWN_CHARACTER) for character in characters]
        self._cache[key] = pieces = pieces[: self.max_pieces]
        return pieces
