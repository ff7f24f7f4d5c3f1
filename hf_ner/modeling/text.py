"""Splitting text into words and lines, and joining words into text. Entities start and end at word boundaries."""

import unicodedata
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from itertools import pairwise
from operator import itemgetter
from typing import Any

import regex

from .errors import NerError
from .spans import Range

MAX_TEXT_LENGTH = 10_000_000
MAX_WORD_LENGTH = 100  # longer runs (base64, DNA) become several words, so that no word outgrows a window

_UNSPACED = r"\p{scx=Han}\p{scx=Hiragana}\p{scx=Katakana}\p{sc=Thai}\p{sc=Lao}\p{sc=Khmer}\p{sc=Myanmar}"
STANDS_ALONE = regex.compile(rf"[{_UNSPACED}\p{{sc=Hangul}}]", regex.V1)
_LETTER = rf"[[\p{{L}}\p{{N}}]--{STANDS_ALONE.pattern}]"
WORD_PART = rf"[{_LETTER}\p{{M}}\u200c\u200d\u00ad]"
_CHARACTER = r"\S[\p{M}\u1160-\u11ff\uff9e\uff9f]*+"  # with its accents, or the rest of a decomposed syllable
_SHAPE_CHANGE = r"(?<=\p{L}\p{M}{0,3})\p{N}|(?<=\p{N})\p{L}|(?<=\p{Ll}\p{M}{0,3})\p{Lu}"
_WORD = rf"{_LETTER}(?:%s){{0,{MAX_WORD_LENGTH - 1}}}|{_CHARACTER}"
# From coarse to fine. Under each, a CJK character or a punctuation mark is a word of its own.
WORD_RULES = {
    "words": regex.compile(_WORD % WORD_PART, regex.V1),
    "shapes": regex.compile(_WORD % rf"(?!{_SHAPE_CHANGE}){WORD_PART}", regex.V1),
    "characters": regex.compile(_CHARACTER, regex.V1),
}
# Corpora keep `J.`, `U.S.` and a list's `1.` whole, so a model that saw only their words never tagged those full stops.
_CORPUS_WORD = regex.compile(_WORD % rf"{WORD_PART}|(?<=\b\p{{Lu}}|^\d\d?)\.", regex.V1 | regex.MULTILINE)
# Latin-1 and general punctuation are left out: Han shares the middle dot, for one, with Catalan.
_TAKES_NO_SPACE = regex.compile(rf"[[{_UNSPACED}\u3000-\u303f\uff00-\uff9f]--[\x00-\u036f\u2000-\u206f]]", regex.V1)
_ONLY_WIDE_WORDS = regex.compile(r"(?=.*[ａ-ｚ]{2})[^\p{Lo}]*")  # full-width Latin, and no script that lacks case
_INVISIBLE = regex.compile(r"[\p{DI}\p{Cf}\p{Cc}--\s]", regex.V1)
_VISIBLE_PART = regex.compile(r"[^\s\p{DI}\p{Cf}\p{Cc}](?:.*[^\s\p{Cf}\p{Cc}])?", regex.DOTALL)
_FORMATTING = regex.compile(r"[\p{Cf}--\u200c\u200d]", regex.V1)  # but the joiners, which are spelling in some scripts
_LINE_END = regex.compile(r"\r\n|[\n\r\v\f\x85\u2028\u2029]")
_LIST_MARK = regex.compile(r"[-*+•·–—>] |[•·]|\(?\d+(?:[.)] |[、）])")
# What names do not have: a sentence's punctuation, or a word in lower case that is no particle.
_PROSE = regex.compile(r"[,.;!?。、]|\b(?!(?:of|for|and|the|v[ao]n|d[aeio][lnrs]?|l[ae]|bin|al|y)\b)\p{Ll}")
_STRAIGHT_QUOTES = str.maketrans("‘’“”", "''\"\"")


def split_words(text: str, rule: str | None = "words", skip_invisible: bool = False) -> list[Range]:
    """The offsets of each word of `text` under one of `WORD_RULES`, or with None, as a corpus would have them."""
    if len(text) > MAX_TEXT_LENGTH:
        raise NerError(f"A text of {len(text):,} characters is over the limit of {MAX_TEXT_LENGTH:,}. Split it up.")
    pattern = WORD_RULES[rule] if rule else _CORPUS_WORD
    if skip_invisible and _INVISIBLE.search(text):  # Inside a word, they count as a soft hyphen does.
        return visible_parts(text, [match.span() for match in pattern.finditer(_FORMATTING.sub("\u00ad", text))])
    return [match.span() for match in pattern.finditer(text)]


def visible_parts(text: str, ranges: Sequence[Range]) -> list[Range]:
    """`ranges` without white space or invisible characters at their edges, and without those that hold no more."""
    return [match.span() for start, end in ranges if (match := _VISIBLE_PART.search(text, start, end))]


def normalize(word: str) -> str:
    """One spelling for composed and decomposed, full-width and plain letters, and for curly and straight quotes."""
    visible = word if word.isprintable() else _FORMATTING.sub("", word)
    return unicodedata.normalize("NFKC", visible).translate(_STRAIGHT_QUOTES)


def join_words(words: Sequence[str], delimiter: str | None = None) -> tuple[str, list[Range]]:
    """The text that `words` spell, and their offsets. By default spaces join them, in the scripts that use spaces."""
    if delimiter is None and all(len(word) == 1 for word in words) and any(map(_TAKES_NO_SPACE.match, words)):
        delimiter = ""  # `1 9 6 3 年` reads `1963年`
    elif delimiter is None and _ONLY_WIDE_WORDS.fullmatch("".join(words)):
        delimiter = " "
    parts: list[str] = []
    offsets, end = [], 0
    for left, word in pairwise(["", *words]):
        is_spaced = (edges := left[-1:] + word[:1]).isascii() or not _TAKES_NO_SPACE.search(edges)
        gap = "" if not parts else " " * is_spaced if delimiter is None else delimiter
        parts.append(gap + word)
        end += len(parts[-1])
        offsets.append((end - len(word), end))
    return "".join(parts), offsets


def overlapping(words: Sequence[Sequence[Any]], start: int, end: int) -> Range:
    """The first of the words that overlap the characters `start` to `end`, and the one after the last."""
    return bisect_right(words, start, key=itemgetter(1)), bisect_left(words, end, key=itemgetter(0))


def line_breaks(text: str, start: int, end: int) -> Iterator[int]:
    """The offsets from `start` to `end` at which a line ends on purpose, and not because prose was wrapped there."""
    for match in _LINE_END.finditer(text, start, end):
        before = normalize(_LINE_END.split(text[max(match.start() - 200, 0) : match.start()])[-1])
        after = normalize(_LINE_END.split(text[match.end() : match.end() + 200])[0]).strip()
        words, next_words = (sum(line[first].isalnum() for first, _ in split_words(line)) for line in (before, after))
        is_prose, goes_on = _PROSE.search(before.rstrip(". ")), _PROSE.search(after) or next_words >= 20
        is_wrapped = words >= (3 if is_prose else 6) if goes_on else is_prose and words >= (3 if next_words == 1 else 8)
        if not (is_wrapped and after) or _LIST_MARK.match(after):
            yield match.start()
