"""From words to the encoder's subwords, and from those to batches of overlapping windows."""

import re
import unicodedata
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from functools import cached_property, lru_cache
from itertools import accumulate, chain, groupby, pairwise
from typing import Any, NamedTuple

import numpy as np
from tokenizers import Tokenizer

from .spans import Document, Range
from .text import (
    PREFIXED_NAME,
    STANDS_ALONE,
    is_word_part,
    normalize,
    overlapping,
    split_words,
    touching,
    visible_parts,
)

# The values of `boundary_ids`: unknown; a given word's first part, or a word after a space; any other; and `@name`.
STARTS, GOES_ON, PREFIXED = 1, 2, 3
# `EncodedText.characters` tells this many characters apart, and the places in a subword: whole, first, last and inner.
CHARACTER_IDS, PLACES = 2048, 4

# Which of the words that touch are tokenized together, over `_word_kind`: `1,000`, `don't` and a corpus's `'s`.
_RUN = re.compile(r"(?<![ws])[ws](?:['.][ws])+|^'s$|.")
_RUN_OF_CHARACTERS = re.compile(r".*c.*|[ws]+(?:['.][ws]+)*|^'s$|.")
_MAX_RUN = 128  # words
# Base64 or hex, in one line or wrapped, or a row of signs. Its many subwords tell nothing.
# A comma, colon or full stop ends it, since CSV, JSON and URLs hold names.
_CODE, _SIGN = "[A-Za-z0-9+/=_-]", r"[!-/:-@\[-`{-~]"
_BLOB = re.compile(rf"(?<!{_CODE}){_CODE}{{60,}}+(?:\r?\n{_CODE}{{60,}}+)*+|(?<!{_SIGN}){_SIGN}{{60,}}+")
_MIN_BLOB_LENGTH = 500
_MAX_BLOB_WORD = 16  # Longer words in a blob are read as their first and last characters.
_NO_LOWER_CASE = re.compile(r"(?<![^a-z])[^a-z]{16,}")


def letter_case(word: str) -> int:
    """A word's value in `case_ids`: 0 for lower case, 1 for Title, 2 for UPPER and 3 for miXed."""
    return 0 if word == word.lower() else 1 if word.istitle() else 2 if word.isupper() else 3


@lru_cache(maxsize=4)
def token_kinds(tokenizer: Any, size: int) -> np.ndarray:
    """(size, 3): whether each token is special, whether it can go on with a word, and whether a word can go on."""
    special = set(tokenizer.all_special_tokens) - {tokenizer.unk_token}
    tokens = [token or " " for token in tokenizer.convert_ids_to_tokens(range(size))]
    is_wordpiece = any(token[:2] == "##" and token[2:].isalnum() for token in tokens)
    if is_wordpiece:
        return np.array([(token in special, token[:2] == "##" != token, True) for token in tokens])
    # `Ġ` and `▁` stand for a space.
    inner = [is_word_part(token[0]) and token[0] != "Ġ" for token in tokens]
    is_open = [is_word_part(token[-1]) or token[-1] == "▁" for token in tokens]
    return np.array([[token in special for token in tokens], inner, is_open]).T.copy()


class EncodedText(NamedTuple):
    """Word `i` is `subwords[starts[i]:ends[i]]`. That is never empty, and neighbouring words may share a subword."""

    subwords: np.ndarray  # (subwords, 3): each one's value in `input_ids`, `case_ids` and `boundary_ids`
    starts: np.ndarray  # (words,)
    ends: np.ndarray  # (words,)
    # (words,) under `character_embedding`: 0 for a word that shares no subword, or `PLACES` × its id + its place.
    characters: np.ndarray = np.zeros(0, np.int64)

    def words(self, first: int, stop: int) -> "EncodedText":
        start, end = (self.starts[first], self.ends[stop - 1]) if first < stop else (0, 0)
        starts, ends = self.starts[first:stop] - start, self.ends[first:stop] - start
        return EncodedText(self.subwords[start:end], starts, ends, self.characters[first:stop])


def join_texts(texts: Sequence[EncodedText]) -> EncodedText:
    if len(texts) == 1:
        return texts[0]
    subwords, starts, ends, characters = map(np.concatenate, zip(*texts, strict=True))
    shifts = np.cumsum([0, *(len(text.subwords) for text in texts[:-1])]).repeat([len(text.starts) for text in texts])
    return EncodedText(subwords, starts + shifts, ends + shifts, characters)


class Window(NamedTuple):
    """One row of the encoder's input. Its words `start` to `end` take their vectors from it; the rest are context."""

    text: EncodedText
    start: int
    end: int


class _Encoded(NamedTuple):
    """A few words that touch, in flat lists, which are the quickest to join."""

    subwords: list[int]  # the rows of `EncodedText.subwords`
    words: list[int]  # for each: how many subwords it adds, how many it has, and its value in `characters`


class TextEncoder:
    """Turns text into a model's inputs.

    BPE and SentencePiece spell a word differently after a space. Here a word of letters always takes that form and
    punctuation never does, so the `Oslo .` of a column file and the `Oslo.` of raw text reach the encoder alike.
    Under `reads_runs`, a run such as `U.S` or `1,000` has the tokenizer's own subwords; under `character_embedding`
    so has a run of Thai or CJK characters. Any other word is tokenized by itself.

    Args:
        config: The model's config, or any object with its settings as attributes.
        tokenizer: One of transformers', or a bare `tokenizers.Tokenizer`, which is then set not to pad or truncate.
        window_size: Subwords per encoder pass.
    """

    batch_scale = 1  # an encoder that spends little on each subword takes this many times more of them in a pass

    def __init__(self, config: Any, tokenizer: Any, window_size: int) -> None:
        self.config, self.tokenizer, self.window_size = config, tokenizer, window_size
        ids, special = self._adopt(tokenizer)
        self.prefix, self.suffix = ids[: special.index(0)], ids[len(ids) - special[::-1].index(0) :]
        self.capacity = window_size - len(self.prefix) - len(self.suffix)
        self.context = self.capacity // 6  # on either side of the words in a window's middle
        self.core = self.capacity - 2 * self.context
        self.space = self._pretokenize("a")[0].removesuffix("a") if self._backend else ""
        self._cache: dict[str | tuple[str, ...], _Encoded] = {}
        self._reads_runs = bool(self._backend and config.word_rule and config.reads_runs)

    def _adopt(self, tokenizer: Any) -> tuple[list[int], list[int]]:
        """Takes what it needs from `tokenizer`. Returns the ids of a short text, and which of them are special."""
        if isinstance(tokenizer, Tokenizer):
            self._backend: Any = tokenizer
            tokenizer.no_padding()
            tokenizer.no_truncation()
            tokenizer.encode_special_tokens = True
            ids, special = (probe := tokenizer.encode("a")).ids, probe.special_tokens_mask
            unknown = tokenizer.model.tokenize("\U0010ffff")  # A tokenizer that falls back on bytes gives four.
            self._padding, self._unknown = 0, unknown[0].id if len(unknown) == 1 else None
            self._added = {token.content: index for index, token in tokenizer.get_added_tokens_decoder().items()}
        else:
            self._backend = tokenizer.backend_tokenizer if tokenizer.is_fast else None
            probe = tokenizer("a", return_special_tokens_mask=True)
            ids, special = probe["input_ids"], probe["special_tokens_mask"]
            self._padding, self._unknown = tokenizer.pad_token_id or 0, tokenizer.unk_token_id
            self._added = tokenizer.get_added_vocab()
        return ids, special

    @cached_property
    def _plain(self) -> Any:
        """The tokenizer without its special tokens, padding and truncation."""
        plain = Tokenizer(self._backend.model)
        plain.normalizer, plain.pre_tokenizer = self._backend.normalizer, self._backend.pre_tokenizer
        return plain

    def split(self, document: Document) -> list[Range]:
        """The model's words. One that has no `word_rule` was trained on words as they were given."""
        if document.words and not self.config.word_rule:
            return visible_parts(document.text, document.words)
        return split_words(document.text, self.config.word_rule, self.config.normalize_text)

    def encode(self, document: Document, words: Sequence[Range]) -> EncodedText:
        if len(self._cache) > 100_000:
            self._cache = {}
        is_cased = self.config.reads_runs and self.config.word_rule and not self.config.case_embedding
        text = _NO_LOWER_CASE.sub(_in_title_case, document.text) if is_cased else document.text
        keys, cached = _word_keys(text, words), self._cache.get
        parts = [
            cached(key) or self._encode_key(key)
            for key in (_grouped(keys, touching(document.text, words)) if self._reads_runs else keys)
        ]
        subwords, rows = (np.fromiter(chain.from_iterable(part[i] for part in parts), np.int64) for i in (0, 1))
        subwords, (added, sizes, characters) = subwords.reshape(-1, 3), rows.reshape(-1, 3).T
        if self.config.boundary_embedding and words:
            subwords[:, 2] = self._boundaries(document, words).repeat(added)
        ends = added.cumsum()
        return EncodedText(subwords, ends - sizes, ends, characters[: None if self.config.character_embedding else 0])

    def cut(self, text: EncodedText, start: int = 0, end: int | None = None) -> list[Window]:
        """Windows that cover words `start` to `end` exactly once between them."""
        subwords, starts, ends, windows = text.subwords, text.starts, text.ends, []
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

    def stack(self, windows: Sequence[Window], places: Sequence[Range] = (), width: int = 0) -> dict[str, np.ndarray]:
        """The arguments of `NerModel.encode`. `places` has each window's row and column, if not a row for each."""
        places = places or [(row, 0) for row in range(len(windows))]
        width = width or max(map(self.length, windows))
        inputs = np.zeros((4, max(places)[0] + 1, width), np.int64)  # (4, rows, length)
        inputs[0], positions = self._padding, []
        for ((subwords, starts, ends, characters), first, stop), (row, column) in zip(windows, places, strict=True):
            start = column + len(self.prefix)
            end = start + len(subwords)
            inputs[0, row, column:start], inputs[0, row, end : end + len(self.suffix)] = self.prefix, self.suffix
            inputs[:3, row, start:end], inputs[3, row, column : end + len(self.suffix)] = subwords.T, 1
            positions.append([np.full(stop - first, row), starts[first:stop] + start, ends[first:stop] + start])
            if self.config.character_embedding:
                positions[-1].append(characters[first:stop])
        batch = dict(zip(("input_ids", "case_ids", "boundary_ids", "attention_mask"), inputs, strict=True))
        return batch | {"word_positions": np.concatenate(positions, axis=1).T.copy()}

    def tokenize(self, before: str, word: str) -> list[int]:
        """The ids of `word`, which follows the character `before`."""
        if not self.config.word_rule:  # It was trained on the tokenizer's own output for words.
            return self._as_given(" " + word if self.config.prefix_space else word) or [self._unknown or 0]
        is_inner = is_word_part(before) or (self.config.reads_runs and before in "@#")
        spaced = before.isspace() if STANDS_ALONE.match(word) else word[0].isalnum() and not is_inner
        ids = self._look_up(word, spaced)
        if self._unknown in ids:
            # Some vocabularies, such as bert-base-chinese's, have no capitals although they do not lower-case.
            folded = self._look_up(unicodedata.normalize("NFKC", word).lower(), spaced)
            ids = ids if self._unknown in folded else folded
        return ids or [self._unknown or 0]  # a word with no subword still needs a vector

    def _boundaries(self, document: Document, words: Sequence[Range]) -> np.ndarray:
        """Each word's value in `boundary_ids`. Spaces count only if training had real ones, and so has this text."""
        ids, given = np.zeros(len(words), np.int64), document.words
        if self.config.real_spacing:
            if not given or any(touching(document.text, given)):
                ids[:] = np.where(touching(document.text, words), GOES_ON, STARTS)
        elif starts := {start for start, _ in given}:
            ids[:] = [STARTS if start in starts else GOES_ON for start, _ in words]
        for name in PREFIXED_NAME.finditer(document.text) if self.config.reads_runs else ():
            ids[slice(*overlapping(words, *name.span()))] = PREFIXED
        return ids

    def _spelling(self, key: str) -> str:
        word = key[1:].encode(errors="replace").decode()  # half of a surrogate pair is not text to a tokenizer
        return (self.config.normalize_text and normalize(word)) or word

    def _encode_key(self, key: str | tuple[str, ...]) -> _Encoded:
        if isinstance(key, str):
            word = self._spelling(key)
            ids, case = self.tokenize(key[0].encode(errors="replace").decode(), word), letter_case(word)
            ids = [*ids[:-1][: self.core - 1], ids[-1]]
            encoded = _Encoded([value for subword in ids for value in (subword, case, 0)], [len(ids), len(ids), 0])
        else:
            words = list(map(self._spelling, key))
            pattern = _RUN_OF_CHARACTERS if self.config.character_embedding else _RUN
            runs = (slice(*run.span()) for run in pattern.finditer("".join(map(_word_kind, words))))
            encoded = _joined([self._encode_run(key[run], words[run]) for run in runs])
        if isinstance(key, str) or len(key) <= 8:  # Longer runs seldom come again.
            self._cache[key] = encoded
        return encoded

    def _encode_run(self, keys: Sequence[str], words: Sequence[str]) -> _Encoded:
        """The tokenizer's own subwords for `words` together. A word that those fail is tokenized by itself."""
        if len(keys) == 1:
            return self._cache.get(keys[0]) or self._encode_key(keys[0])
        lead = " a" if words[0] == "'" else " "  # `'s` is spelt as it is after a word.
        kept = [placed for placed in self._placed(lead + "".join(words)) if placed[2] > len(lead)]
        ids, lefts, rights = zip(*kept, strict=True) if kept else ((), (), ())
        edges = list(accumulate(map(len, words), initial=len(lead)))
        starts, ends = [bisect_right(rights, at) for at in edges[:-1]], [bisect_left(lefts, at) for at in edges[1:]]
        fits = [
            0 < end - start <= self.core and self._unknown not in ids[start:end] and word not in self._added
            for word, start, end in zip(words, starts, ends, strict=True)
        ]
        if not all(fits):
            groups = groupby(range(len(words)), lambda index: fits[index] or -1 - index)
            parts = (slice(indices[0], indices[-1] + 1) for indices in (list(group) for _, group in groups))
            return _joined([self._encode_run(keys[part], words[part]) for part in parts])
        spelt, rows = [""] * ends[-1], list[int]()
        for word, before, start, end, after in zip(words, [0, *ends], starts, ends, [*starts[1:], None], strict=False):
            place = 2 * (start < before) + (after is not None and after < end)
            rows += end - before, end - start, place and ord(word[0]) % CHARACTER_IDS * PLACES + place
            for subword in range(start, end):
                spelt[subword] += word
        cases = zip(ids, map(letter_case, spelt), strict=False)
        return _Encoded([value for subword, case in cases for value in (subword, case, 0)], rows)

    def _as_given(self, word: str) -> list[int]:
        if self.tokenizer is self._backend:
            return self.tokenizer.encode([word], is_pretokenized=True, add_special_tokens=False).ids
        options = {"is_split_into_words": True, "add_special_tokens": False, "split_special_tokens": True}
        return self.tokenizer([word], **options)["input_ids"]

    def _look_up(self, word: str, spaced: bool) -> list[int]:
        if not self._backend:
            return self.tokenizer.encode(" " * spaced + word, add_special_tokens=False)
        chunks = self._pretokenize(word)
        for spelling in (word, "".join(chunks).removeprefix(self.space)):
            if spelling in self._added:
                return [self._added[spelling]]
        if chunks and not spaced:
            chunks[0] = chunks[0].removeprefix(self.space)
        return [token for chunk in chunks if chunk for token in self._pieces(chunk)]

    def _pieces(self, chunk: str) -> list[int]:
        """The ids that the tokenizer's model gives `chunk`, but for a lone space's."""
        return [token.id for token in self._backend.model.tokenize(chunk) if token.value != self.space]

    def _placed(self, text: str) -> list[tuple[int, int, int]]:
        """The id, start and end of each subword of `text`, which starts with a space, but for lone spaces."""
        found = self._plain.encode(text)
        tokens = zip(found.ids, found.offsets, found.tokens, strict=True)
        return [(token, start, end) for token, (start, end), name in tokens if name != self.space]

    def _pretokenize(self, word: str) -> list[str]:
        """What the tokenizer's model is given for `word` after a space."""
        backend = self._backend
        text = backend.normalizer.normalize_str(" " + word) if backend.normalizer else " " + word
        return [chunk for chunk, _ in backend.pre_tokenizer.pre_tokenize_str(text)] if backend.pre_tokenizer else [text]


def _in_title_case(match: re.Match[str]) -> str:
    """A cased vocabulary spells capitals nearly letter by letter, so a passage in them is read in title case."""
    text = match[0]
    is_shouted = text.isupper() and 2 * sum(map(str.isupper, text)) > len(text)
    return title if is_shouted and len(title := text.title()) == len(text) else text


def _word_keys(text: str, words: Sequence[Range]) -> list[str]:
    """Each word with the character before it."""
    padded = " " + text
    keys = [padded[start : end + 1] for start, end in words]
    for blob in _BLOB.finditer(text) if len(text) >= _MIN_BLOB_LENGTH else ():
        is_list = "\n" in blob[0] and "+" not in blob[0]  # of hashes, keys or paths
        if len(blob[0]) >= _MIN_BLOB_LENGTH and not is_list:
            inside = slice(*overlapping(words, *blob.span()))
            keys[inside] = [key[:3] + key[-1] if len(key) > _MAX_BLOB_WORD + 1 else key for key in keys[inside]]
    return keys


def _grouped(keys: Sequence[str], touches: Sequence[bool]) -> list[str | tuple[str, ...]]:
    """`keys`, with those of words that touch in one tuple."""
    firsts = [index for index, touch in enumerate(touches) if not (touch and index % _MAX_RUN)]
    groups = pairwise([*firsts, len(keys)])
    return [keys[first] if stop - first == 1 else tuple(keys[first:stop]) for first, stop in groups]


def _word_kind(word: str) -> str:
    """`c` stands alone, `s` is an ending that follows an apostrophe, `w` is any other word and `.` any other sign."""
    if not word[0].isalnum():
        return "'" if word == "'" else "."
    return "c" if STANDS_ALONE.match(word) else "s" if word in ("s", "re", "ve", "m", "ll", "d") else "w"


def _joined(parts: Sequence[_Encoded]) -> _Encoded:
    return _Encoded(*(list(chain.from_iterable(lists)) for lists in zip(*parts, strict=True)))
