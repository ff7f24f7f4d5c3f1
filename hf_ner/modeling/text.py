"""Text preparation: from text to words, from words to the encoder's subwords, and from those to batches of windows."""

import unicodedata
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import chain, pairwise
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np
import regex

from .errors import NerError
from .spans import Document, Range

MAX_TEXT_LENGTH = 10_000_000
MAX_WORD_LENGTH = 100  # longer runs (base64, DNA) become several words, so that no word outgrows a window

_UNSPACED = r"\p{scx=Han}\p{scx=Hiragana}\p{scx=Katakana}\p{sc=Thai}\p{sc=Lao}\p{sc=Khmer}\p{sc=Myanmar}"
STANDS_ALONE = regex.compile(rf"[{_UNSPACED}\p{{sc=Hangul}}]", regex.V1)
_LETTER = rf"[[\p{{L}}\p{{N}}]--{STANDS_ALONE.pattern}]"
_INNER = rf"[{_LETTER}\p{{M}}\u200c\u200d\u00ad]"
_CHARACTER = r"\S[\p{M}\u1160-\u11ff\uff9e\uff9f]*+"  # with its accents, or the rest of a decomposed syllable
_SHAPE_CHANGE = r"(?<=\p{L}\p{M}{0,3})\p{N}|(?<=\p{N})\p{L}|(?<=\p{Ll}\p{M}{0,3})\p{Lu}"
# From coarse to fine. Under each, a CJK character or a punctuation mark is a word of its own.
WORD_RULES = {
    rule: regex.compile(rf"{_LETTER}(?:{inner}){{0,{MAX_WORD_LENGTH - 1}}}|{_CHARACTER}", regex.V1)
    for rule, inner in {"words": _INNER, "shapes": rf"(?!{_SHAPE_CHANGE}){_INNER}"}.items()
} | {"characters": regex.compile(_CHARACTER, regex.V1)}
# Latin-1 and general punctuation are left out: Han shares the middle dot, for one, with Catalan.
_TAKES_NO_SPACE = regex.compile(rf"[[{_UNSPACED}\u3000-\u303f\uff00-\uff9f]--[\x00-\u036f\u2000-\u206f]]", regex.V1)
_INVISIBLE = regex.compile(r"[\p{Cf}\p{Cc}--\s]", regex.V1)
_VISIBLE_PART = regex.compile(r"[^\s\p{Cf}\p{Cc}](?:.*[^\s\p{Cf}\p{Cc}])?", regex.DOTALL)
_LINE_END = regex.compile(r"\r\n|[\n\r\v\f\x85\u2028\u2029]")
_PROSE = regex.compile(r"\w \p{Ll}+,? \S|\b\p{Ll}+ \p{Lu}\S+ \S")
_STRAIGHT_QUOTES = str.maketrans("‘’“”", "''\"\"", "\u00ad")


def split_words(text: str, rule: str = "words", skip_invisible: bool = False) -> list[Range]:
    """The offsets of each word of `text` under one of `WORD_RULES`."""
    if len(text) > MAX_TEXT_LENGTH:
        raise NerError(f"A text of {len(text):,} characters is over the limit of {MAX_TEXT_LENGTH:,}. Split it up.")
    words = [match.span() for match in WORD_RULES[rule].finditer(text)]
    return visible_parts(text, words) if skip_invisible and _INVISIBLE.search(text) else words


def visible_parts(text: str, ranges: Sequence[Range]) -> list[Range]:
    """`ranges` without white space or invisible characters at their edges, and without those that hold no more."""
    return [match.span() for start, end in ranges if (match := _VISIBLE_PART.search(text, start, end))]


def normalize(word: str) -> str:
    """One spelling for composed and decomposed, full-width and plain letters, and for curly and straight quotes."""
    return unicodedata.normalize("NFKC", word).translate(_STRAIGHT_QUOTES)


def join_words(words: Sequence[str], delimiter: str | None = None) -> tuple[str, list[Range]]:
    """The text that `words` spell, and their offsets. By default spaces join them, in the scripts that use spaces."""
    if delimiter is None and all(len(word) == 1 for word in words) and any(map(_TAKES_NO_SPACE.match, words)):
        delimiter = ""  # `1 9 6 3 年` reads `1963年`
    parts, offsets, end = [], [], 0
    for left, word in pairwise([None, *words]):
        gap = "" if left is None else delimiter
        if gap is None:
            gap = " " if (edges := left[-1:] + word[:1]).isascii() or not _TAKES_NO_SPACE.search(edges) else ""
        parts.append(gap + word)
        offsets.append((end + len(gap), end := end + len(gap) + len(word)))
    return "".join(parts), offsets


def overlapping(words: Sequence[Range], start: int, end: int) -> Range:
    """The first of the words that overlap the characters `start` to `end`, and the one after the last."""
    return bisect_right(words, start, key=itemgetter(1)), bisect_left(words, end, key=itemgetter(0))


def line_breaks(text: str, start: int, end: int) -> Iterator[int]:
    """The offsets from `start` to `end` at which a line ends on purpose, and not because prose was wrapped there."""
    for match in _LINE_END.finditer(text, start, end):
        line = _LINE_END.split(text[max(match.start() - 200, 0) : match.start()])[-1].rstrip()
        following = _LINE_END.split(text[match.end() : match.end() + 200].lstrip(" \t"))[0]
        is_prose = len(line.encode(errors="replace")) >= 45 or _PROSE.search(line)
        is_full = len(f"{line} {following.partition(' ')[0]}") > 0.7 * len(following)
        if not (is_prose and is_full and following[:1].isalnum()):
            yield match.start()


def letter_case(word: str) -> int:
    """A word's value in `case_ids`: 0 for lower case, 1 for Title, 2 for UPPER and 3 for miXed."""
    return 0 if word == word.lower() else 1 if word.istitle() else 2 if word.isupper() else 3


@lru_cache(maxsize=4)
def token_kinds(tokenizer: Any, size: int) -> np.ndarray:
    """(size, 3): whether each token is special, whether it can go on with a word, and whether a word can go on."""
    special = set(tokenizer.all_special_tokens) - {tokenizer.unk_token}
    tokens = [token or " " for token in tokenizer.convert_ids_to_tokens(range(size))]
    is_wordpiece = any(token[:2] == "##" and token[2:].isalnum() for token in tokens)
    inner = regex.compile("##." if is_wordpiece else rf"[{_INNER}--Ġ]", regex.V1)  # `Ġ` and `▁` stand for a space
    last = regex.compile("." if is_wordpiece else rf"[{_INNER}▁]", regex.V1)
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
        return split_words(document.text, self.config.word_rule or "words", self.config.normalize_text)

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
        is_inner = regex.match(_INNER, before, regex.V1)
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
