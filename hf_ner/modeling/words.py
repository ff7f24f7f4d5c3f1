"""Splitting raw text into words, and joining words into text. Entities start and end at word boundaries."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import pairwise

import regex

from .errors import NerError

MAX_TEXT_LENGTH = 10_000_000
# Longer runs (base64, DNA) become several words, so that no word outgrows a window.
MAX_WORD_LENGTH = 100

_UNSPACED = r"\p{scx=Han}\p{scx=Hiragana}\p{scx=Katakana}\p{sc=Thai}\p{sc=Lao}\p{sc=Khmer}\p{sc=Myanmar}"
_STANDS_ALONE = rf"[{_UNSPACED}\p{{sc=Hangul}}]"
_LETTER = rf"[[\p{{L}}\p{{N}}]--{_STANDS_ALONE}]"
_JOINER = r"[\p{M}\u200c\u200d\u00ad]"
_CHARACTER = r"\S\p{M}*+"
_SHAPE_CHANGE = r"(?<=\p{L}\p{M}?)\p{N}|(?<=\p{N})\p{L}|(?<=\p{Ll}\p{M}?)\p{Lu}"
_REST = f"{{0,{MAX_WORD_LENGTH - 1}}}"

# From coarse to fine. Under each, a CJK character or a punctuation mark is a word of its own.
WORD_RULES = {
    "words": regex.compile(rf"{_LETTER}[{_LETTER}{_JOINER}]{_REST}|{_CHARACTER}", regex.V1),
    "shapes": regex.compile(rf"{_LETTER}(?:(?!{_SHAPE_CHANGE})[{_LETTER}{_JOINER}]){_REST}|{_CHARACTER}", regex.V1),
    "characters": regex.compile(_CHARACTER, regex.V1),
}

STANDS_ALONE = regex.compile(_STANDS_ALONE, regex.V1)
# Latin-1 and general punctuation are left out: Han shares the middle dot, for one, with Catalan.
_TAKES_NO_SPACE = regex.compile(rf"[[{_UNSPACED}\u3000-\u303f\uff00-\uff9f]--[\x00-\u036f\u2000-\u206f]]", regex.V1)


@dataclass(frozen=True)
class SplitText:
    """An input for the pipeline: a text, and the start and end of each word that its file marks in it, if any."""

    text: str
    words: Sequence[tuple[int, int]]
    document_id: str | None = field(default=None, kw_only=True)


def split_words(text: str, rule: str = "words") -> list[tuple[int, int]]:
    """The start and end of each word of `text` under one of `WORD_RULES`."""
    if len(text) > MAX_TEXT_LENGTH:
        raise NerError(f"A text of {len(text):,} characters is over the limit of {MAX_TEXT_LENGTH:,}. Split it up.")
    return [match.span() for match in WORD_RULES[rule].finditer(text)]


def cut_words(words: Sequence[tuple[int, int]], cuts: Iterable[int]) -> list[tuple[int, int]]:
    """`words`, with each one split at every offset of `cuts` that falls inside it."""
    inner = set(cuts).difference(*zip(*words, strict=True))
    if not inner:
        return list(words)
    return [
        part
        for start, end in words
        for part in pairwise([start, *(offset for offset in range(start + 1, end) if offset in inner), end])
    ]


def join_words(words: Sequence[str]) -> tuple[str, list[tuple[int, int]]]:
    """The text that `words` spell, and where each of them is in it.

    A space goes between two words unless either side is in a script that is written without spaces. A sentence
    in such a script that is given character by character gets no spaces at all, so `1 9 6 3 年` reads `1963年`.
    """
    by_character = all(len(word) == 1 for word in words) and any(map(_TAKES_NO_SPACE.match, words))
    parts: list[str] = []
    offsets: list[tuple[int, int]] = []
    position = 0
    for word in words:
        if parts and not by_character and _takes_space(parts[-1], word):
            parts.append(" ")
            position += 1
        parts.append(word)
        offsets.append((position, position + len(word)))
        position += len(word)
    return "".join(parts), offsets


def _takes_space(left: str, right: str) -> bool:
    edges = left[-1:] + right[:1]
    return edges.isascii() or not _TAKES_NO_SPACE.search(edges)
