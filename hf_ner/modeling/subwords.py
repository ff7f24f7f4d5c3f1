"""Words as the encoder's subwords."""

import unicodedata
from collections.abc import Sequence
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from .spans import Range
from .words import STANDS_ALONE

_CACHE_SIZE = 100_000
# A subword is its id plus these strides times its word's case and boundary, where a model reads those.
CASE_STRIDE = 2**24
CASES = ("lower", "Title", "UPPER", "miXed")
BOUNDARY_STRIDE = CASE_STRIDE * len(CASES)
BOUNDARIES = ("raw text", "starts a given word", "continues a given word")


class EncodedText(NamedTuple):
    """A text's subword ids. Word `i` is `pieces[bounds[i]:bounds[i + 1]]`, and is never empty."""

    pieces: np.ndarray
    bounds: np.ndarray

    @property
    def num_words(self) -> int:
        return len(self.bounds) - 1

    def words(self, start: int, end: int) -> "EncodedText":
        bounds = self.bounds[start : end + 1]
        return EncodedText(self.pieces[bounds[0] : bounds[-1]], bounds - bounds[0])


def join_texts(texts: Sequence[EncodedText]) -> EncodedText:
    if len(texts) == 1:
        return texts[0]
    sizes = np.concatenate([[0], *(np.diff(text.bounds) for text in texts)])
    return EncodedText(np.concatenate([text.pieces for text in texts]), sizes.cumsum())


class SubwordSplitter:
    """Encodes each word by itself, so that no subword straddles two words.

    BPE and SentencePiece spell a word differently after a space. Here a word of letters always takes that form and
    punctuation never does, so the `Oslo .` of a column file and the `Oslo.` of raw text reach the encoder alike.
    """

    # An encoder that spends little on each piece takes this many times more of them in a pass.
    batch_scale = 1

    def __init__(
        self, tokenizer: Any, max_pieces: int, marks_case: bool = False, marks_boundaries: bool = False
    ) -> None:
        self.tokenizer = tokenizer
        self.max_pieces = max_pieces
        self.marks_case = marks_case
        self.marks_boundaries = marks_boundaries
        self._added = tokenizer.get_added_vocab()
        self._unknown = tokenizer.unk_token_id
        self._space = self._chunks("a")[0].removesuffix("a") if tokenizer.is_fast else ""
        self._cache: dict[str, Sequence[int]] = {}

    def __call__(self, text: str, words: Sequence[Range], given_words: Sequence[Range] | None = None) -> EncodedText:
        if len(self._cache) > _CACHE_SIZE:
            self._cache = {}
        padded, cached = " " + text, self._cache.get
        # A key is a word with the character before it.
        keys = [padded[start : end + 1] for start, end in words]
        pieces = [cached(key) or self._encode(key) for key in keys]
        bounds = np.cumsum([0, *map(len, pieces)])
        ids = np.fromiter(chain.from_iterable(pieces), np.int64, bounds[-1])
        if self.marks_boundaries and given_words and words:
            starts = {start for start, _ in given_words}
            ids += BOUNDARY_STRIDE * np.repeat([1 if start in starts else 2 for start, _ in words], np.diff(bounds))
        return EncodedText(ids, bounds)

    def _encode(self, key: str) -> Sequence[int]:
        # Half of a surrogate pair, as a cut-off emoji leaves in JSON, is not text to the tokenizer.
        before, word = key[0], key[1:].encode(errors="replace").decode()
        spaced = _starts_word(before, word[0])
        pieces = self._pieces(word, spaced)
        if self._unknown in pieces:
            # Some vocabularies, such as bert-base-chinese's, have no capitals although they do not lower-case.
            folded = self._pieces(unicodedata.normalize("NFKC", word).lower(), spaced)
            pieces = pieces if self._unknown in folded else folded
        if len(pieces) > self.max_pieces:
            pieces = [*pieces[: self.max_pieces - 1], pieces[-1]]
        # An invisible character has no subword, but it is still a word that needs a vector.
        pieces = pieces or [self._unknown or 0]
        mark = CASE_STRIDE * _case(word) if self.marks_case else 0
        self._cache[key] = pieces = [piece + mark for piece in pieces]
        return pieces

    def _pieces(self, word: str, spaced: bool) -> list[int]:
        if not self.tokenizer.is_fast:
            return self.tokenizer.encode(" " * spaced + word, add_special_tokens=False)
        chunks = self._chunks(word)
        for spelling in (word, "".join(chunks).removeprefix(self._space)):
            if spelling in self._added:
                return [self._added[spelling]]
        if chunks and not spaced:
            chunks[0] = chunks[0].removeprefix(self._space)
        model = self.tokenizer.backend_tokenizer.model
        return [token.id for chunk in chunks if chunk for token in model.tokenize(chunk) if token.value != self._space]

    def _chunks(self, word: str) -> list[str]:
        """What the tokenizer's model is given for `word` after a space."""
        backend = self.tokenizer.backend_tokenizer
        text = backend.normalizer.normalize_str(" " + word) if backend.normalizer else " " + word
        return [chunk for chunk, _ in backend.pre_tokenizer.pre_tokenize_str(text)] if backend.pre_tokenizer else [text]


def loses_case(tokenizer: Any) -> bool:
    return tokenizer.tokenize("A") == tokenizer.tokenize("a")


def _case(word: str) -> int:
    """An index into `CASES`."""
    return 0 if word == word.lower() else 1 if word.istitle() else 2 if word.isupper() else 3


def _starts_word(before: str, first: str) -> bool:
    if STANDS_ALONE.match(first):
        return before.isspace()
    return first.isalnum() and (not before.isalnum() or bool(STANDS_ALONE.match(before)))
