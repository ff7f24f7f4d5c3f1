"""From words to the encoder's subwords, and from those to batches of overlapping windows."""

import unicodedata
from collections.abc import Sequence
from functools import lru_cache
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import regex

from .spans import Document, Range
from .text import STANDS_ALONE, WORD_PART, normalize, split_words, visible_parts


def letter_case(word: str) -> int:
    """A word's value in `case_ids`: 0 for lower case, 1 for Title, 2 for UPPER and 3 for miXed."""
    return 0 if word == word.lower() else 1 if word.istitle() else 2 if word.isupper() else 3


@lru_cache(maxsize=4)
def token_kinds(tokenizer: Any, size: int) -> np.ndarray:
    """(size, 3): whether each token is special, whether it can go on with a word, and whether a word can go on."""
    special = set(tokenizer.all_special_tokens) - {tokenizer.unk_token}
    tokens = [token or " " for token in tokenizer.convert_ids_to_tokens(range(size))]
    is_wordpiece = any(token[:2] == "##" and token[2:].isalnum() for token in tokens)
    inner = regex.compile("##." if is_wordpiece else rf"[{WORD_PART}--Ġ]", regex.V1)  # `Ġ` and `▁` stand for a space
    last = regex.compile("." if is_wordpiece else rf"[{WORD_PART}▁]", regex.V1)
    return np.array([(token in special, inner.match(token), last.match(token[-1])) for token in tokens], bool)


class EncodedText(NamedTuple):
    """Word `i` is `subwords[starts[i]:ends[i]]`. That is never empty, and neighbouring words may share a subword."""

    subwords: np.ndarray  # (subwords, 3): each one's value in `input_ids`, `case_ids` and `boundary_ids`
    starts: np.ndarray  # (words,)
    ends: np.ndarray  # (words,)

    def words(self, first: int, stop: int) -> "EncodedText":
        start, end = (self.starts[first], self.ends[stop - 1]) if first < stop else (0, 0)
        return EncodedText(self.subwords[start:end], self.starts[first:stop] - start, self.ends[first:stop] - start)


def join_texts(texts: Sequence[EncodedText]) -> EncodedText:
    if len(texts) == 1:
        return texts[0]
    subwords, starts, ends = map(np.concatenate, zip(*texts, strict=True))
    shifts = np.cumsum([0, *(len(text.subwords) for text in texts[:-1])]).repeat([len(text.starts) for text in texts])
    return EncodedText(subwords, starts + shifts, ends + shifts)


class Window(NamedTuple):
    """One row of the encoder's input. Its words `start` to `end` take their vectors from it; the rest are context."""

    text: EncodedText
    start: int
    end: int


class TextEncoder:
    """Turns text into a model's inputs. Each word is tokenized by itself.

    BPE and SentencePiece spell a word differently after a space. Here a word of letters always takes that form and
    punctuation never does, so the `Oslo .` of a column file and the `Oslo.` of raw text reach the encoder alike.
    """

    batch_scale = 1  # an encoder that spends little on each subword takes this many times more of them in a pass

    def __init__(self, config: Any, tokenizer: Any, window_size: int) -> None:
        self.config, self.tokenizer, self.window_size = config, tokenizer, window_size
        probe = tokenizer("a", return_special_tokens_mask=True)
        ids, special = probe["input_ids"], probe["special_tokens_mask"]
        self.prefix, self.suffix = ids[: special.index(0)], ids[len(ids) - special[::-1].index(0) :]
        self.capacity = window_size - len(self.prefix) - len(self.suffix)
        self.context = self.capacity // 6  # on either side of the words in a window's middle
        self.core = self.capacity - 2 * self.context
        self.space = self._pretokenize("a")[0].removesuffix("a") if tokenizer.is_fast else ""
        self._added, self._unknown = tokenizer.get_added_vocab(), tokenizer.unk_token_id
        self._cache: dict[str, list[int]] = {}

    def split(self, document: Document) -> list[Range]:
        """The model's words. One that has no `word_rule` was trained on words as they were given."""
        if document.words and not self.config.word_rule:
            return visible_parts(document.text, document.words)
        return split_words(document.text, self.config.word_rule, self.config.normalize_text)

    def encode(self, document: Document, words: Sequence[Range]) -> EncodedText:
        if len(self._cache) > 100_000:
            self._cache = {}
        padded, cached = " " + document.text, self._cache.get
        keys = [padded[start : end + 1] for start, end in words]  # each word with the character before it
        values = [cached(key) or self._encode_word(key) for key in keys]
        sizes = np.fromiter(map(len, values), np.int64, len(words)) // 3
        subwords, ends = np.fromiter(chain.from_iterable(values), np.int64).reshape(-1, 3), sizes.cumsum()
        if self.config.boundary_embedding and (given := {start for start, _ in document.words}):
            subwords[:, 2] = np.repeat([1 if start in given else 2 for start, _ in words], sizes)
        return EncodedText(subwords, ends - sizes, ends)

    def cut(self, text: EncodedText, start: int = 0, end: int | None = None) -> list[Window]:
        """Windows that cover words `start` to `end` exactly once between them."""
        (subwords, starts, ends), windows = text, []
        end = len(starts) if end is None else end
        while start < end:
            # Near the end of the text, room that the right side has no use for goes to the left.
            first = int(starts.searchsorted(min(starts[start] - self.context, len(subwords) - self.capacity)))
            last = int(ends.searchsorted(starts[first] + self.capacity, "right"))
            stop = last if last == len(starts) else int(ends.searchsorted(ends[last - 1] - self.context, "right"))
            stop = min(max(stop, start + 1), end)
            windows.append(Window(text.words(first, last), start - first, stop - first))
            start = stop
        return windows

    def length(self, window: Window) -> int:
        return len(self.prefix) + len(window.text.subwords) + len(self.suffix)

    def stack(self, windows: Sequence[Window], places: Sequence[Range] = ()) -> dict[str, np.ndarray]:
        """The arguments of `NerModel.encode`. `places` has each window's row and column, if not a row for each."""
        places = places or [(row, 0) for row in range(len(windows))]
        inputs = np.zeros((4, max(places)[0] + 1, max(map(self.length, windows))), np.int64)  # (4, rows, length)
        inputs[0], positions = self.tokenizer.pad_token_id or 0, []
        for ((subwords, starts, ends), first, stop), (row, column) in zip(windows, places, strict=True):
            start = column + len(self.prefix)
            end = start + len(subwords)
            inputs[0, row, column:start], inputs[0, row, end : end + len(self.suffix)] = self.prefix, self.suffix
            inputs[:3, row, start:end], inputs[3, row, column : end + len(self.suffix)] = subwords.T, 1
            positions.append([np.full(stop - first, row), starts[first:stop] + start, ends[first:stop] + start])
        batch = dict(zip(("input_ids", "case_ids", "boundary_ids", "attention_mask"), inputs, strict=True))
        return batch | {"word_positions": np.concatenate(positions, axis=1).T.copy()}

    def tokenize(self, before: str, word: str) -> list[int]:
        """The ids of `word`, which follows the character `before`."""
        if not self.config.word_rule:  # It was trained on the tokenizer's own output for words.
            options = {"is_split_into_words": True, "add_special_tokens": False, "split_special_tokens": True}
            return self.tokenizer([" " + word if self.config.prefix_space else word], **options)["input_ids"] or [
                self._unknown or 0
            ]
        is_inner = regex.match(WORD_PART, before, regex.V1)
        spaced = before.isspace() if STANDS_ALONE.match(word) else word[0].isalnum() and not is_inner
        ids = self._look_up(word, spaced)
        if self._unknown in ids:
            # Some vocabularies, such as bert-base-chinese's, have no capitals although they do not lower-case.
            folded = self._look_up(unicodedata.normalize("NFKC", word).lower(), spaced)
            ids = ids if self._unknown in folded else folded
        return ids or [self._unknown or 0]  # a word with no subword still needs a vector

    def _encode_word(self, key: str) -> list[int]:
        text = key.encode(errors="replace").decode()  # half of a surrogate pair is not text to a tokenizer
        word = (self.config.normalize_text and normalize(text[1:])) or text[1:]
        ids, case = self.tokenize(text[0], word), letter_case(word)
        ids = [*ids[:-1][: self.core - 1], ids[-1]]
        self._cache[key] = values = [value for subword in ids for value in (subword, case, 0)]
        return values

    def _look_up(self, word: str, spaced: bool) -> list[int]:
        if not self.tokenizer.is_fast:
            return self.tokenizer.encode(" " * spaced + word, add_special_tokens=False)
        chunks, model = self._pretokenize(word), self.tokenizer.backend_tokenizer.model
        for spelling in (word, "".join(chunks).removeprefix(self.space)):
            if spelling in self._added:
                return [self._added[spelling]]
        if chunks and not spaced:
            chunks[0] = chunks[0].removeprefix(self.space)
        return [token.id for chunk in chunks if chunk for token in model.tokenize(chunk) if token.value != self.space]

    def _pretokenize(self, word: str) -> list[str]:
        """What the tokenizer's model is given for `word` after a space."""
        backend = self.tokenizer.backend_tokenizer
        text = backend.normalizer.normalize_str(" " + word) if backend.normalizer else " " + word
        return [chunk for chunk, _ in backend.pre_tokenizer.pre_tokenize_str(text)] if backend.pre_tokenizer else [text]
