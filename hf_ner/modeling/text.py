"""Splitting text into words and lines, and joining words into text. Entities start and end at word boundaries."""

import re
import unicodedata
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from itertools import pairwise
from operator import itemgetter
from typing import Any

from .errors import NerError
from .spans import Range

MAX_TEXT_LENGTH = 10_000_000
MAX_WORD_LENGTH = 100  # longer runs (base64, DNA) become several words, so that no word outgrows a window

# The standard library knows no scripts. Thai, Lao, Myanmar and Khmer; then Han and kana, with the signs that they use.
_UNSPACED = (
    "\u0e01-\u0e3a\u0e40-\u0edf\u1000-\u109f\u1780-\u17f9\u19e0-\u19ff\ua9e0-\ua9fe\uaa60-\uaa7f\U000116d0-\U000116e3"
    "\u2e80-\u2fff\u3001-\u3003\u3005-\u3011\u3013-\u301f\u3021-\u302d\u3030-\u3035\u3037-\u30ff\u3190-\u319f"
    "\u31c0-\u31ff\u3220-\u3247\u3280-\u32b0\u32c0-\u32cb\u32d0-\u3370\u337b-\u337f\u33e0-\u33fe\u3400-\u4dbf"
    "\u4e00-\u9fff\ua700-\ua707\uf900-\ufad9\ufe45\ufe46\uff61-\uff9f\U00016fe2\U00016fe3\U00016ff0-\U00016ff6"
    "\U0001aff0-\U0001b168\U0001d360-\U0001d371\U0001f200\U0001f250\U0001f251\U00020000-\U0003ffff"
)
_HANGUL = "\u1100-\u11ff\u302e\u302f\u3131-\u318e\u3200-\u321e\u3260-\u327e\ua960-\ua97c\uac00-\ud7fb\uffa0-\uffdc"
_SPACES = "\t-\r \x85\xa0\u1680\u2000-\u200a\u2028\u2029\u202f\u205f\u3000"
# Unicode's format characters but the two joiners, which are spelling in some scripts; and all that else takes no room.
_FORMAT = (
    "\xad\u0600-\u0605\u061c\u06dd\u070f\u0890\u0891\u08e2\u180e\u200b\u200e\u200f\u202a-\u202e\u2060-\u2064"
    "\u2066-\u206f\ufeff\ufff9-\ufffb\U000110bd\U000110cd\U00013430-\U0001343f\U0001bca0-\U0001bca3"
    "\U0001d173-\U0001d17a\U000e0001\U000e0020-\U000e007f"
)
_CONTROL = f"\x00-\x08\x0e-\x1f\x7f-\x84\x86-\x9f\u200c\u200d{_FORMAT}"
_IGNORABLE = (
    "\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2065\u3164\ufe00-\ufe0f\uffa0\ufff0-\ufff8\U000e0000-\U000e0fff"
)

STANDS_ALONE = re.compile(f"[{_UNSPACED}{_HANGUL}\xb7\u0305\u0323]")
# It leaves out the middle dot, which Han shares with Catalan.
_TAKES_NO_SPACE = re.compile(f"[{_UNSPACED}\u3000-\u303f\uff00-\uff9f]")
PREFIXED_NAME = re.compile(rf"[@#＠＃](?<!\w.)[{_FORMAT}]*\w+")
_SPACE = re.compile(f"[{_SPACES}]")
_WIDE_WORD = re.compile("[ａ-ｚ]{2}")
_FORMATTING = re.compile(f"[{_FORMAT}]")
_INVISIBLE = re.compile(f"[{_CONTROL}{_IGNORABLE}]")
_VISIBLE_PART = re.compile(f"[^{_SPACES}{_CONTROL}{_IGNORABLE}](?:.*[^{_SPACES}{_CONTROL}])?", re.DOTALL)
_LINE_END = re.compile(r"\r\n|[\n\r\v\f\x85\u2028\u2029]")
_LIST_MARK = re.compile(r"[-*+•·–—>] |[•·]|\(?\d+(?:[.)] |[、）])")
_PUNCTUATION = re.compile("[,.;!?。、]")
_PARTICLE = re.compile("of|for|and|the|v[ao]n|d[aeio][lnrs]?|l[ae]|bin|al|y")
_STRAIGHT_QUOTES = str.maketrans("‘’“”", "''\"\"")


class _CharacterKinds(dict[int, str]):
    """For `str.translate`: one letter for each character's kind. `re` has no Unicode properties, so it reads these.

    `A`, `a` and `o` are letters in upper, lower and no case; `0` is a digit and `1` another number; `m` is an accent,
    `j` a joiner and `h` a soft hyphen; `v` is the rest of a decomposed syllable; `x` is a letter or number that stands
    alone, or an underscore. `!` is a symbol, and so is a character that this Python does not know: most are emoji.
    """

    def __missing__(self, code: int) -> str:
        character = chr(code)
        category = unicodedata.category(character)
        if category[0] == "M":
            kind = "m"
        elif category == "Pc" or (category[0] in "LN" and STANDS_ALONE.match(character)):
            kind = "v" if 0x1160 <= code <= 0x11FF or code in (0xFF9E, 0xFF9F) else "x"
        elif category[0] in "LN":
            kind = {"Lu": "A", "Ll": "a", "Nd": "0", "Nl": "1", "No": "1"}.get(category, "o")
        else:
            kind = " " if _SPACE.match(character) else "!"
        self[code] = kind
        return kind


# Later versions of Unicode take the case from ʕ.
_KINDS = _CharacterKinds(str.maketrans({"\n": "\n", ".": ".", "\u200c": "j", "\u200d": "j", "\xad": "h", "ʕ": "o"}))
_WORD_PARTS = "Aao01mjh"
_WORD = rf"[Aao01]%s{{0,{MAX_WORD_LENGTH - 1}}}+|\S[mv]*+"
_SAME_SHAPE = (
    "(?:(?<![01])[ao]|[mjh]|(?<![01a])(?<!am)(?<!amm)(?<!ammm)A|(?<![Aao])(?<![Aao]m)(?<![Aao]mm)(?<![Aao]mmm)[01])"
)
# From coarse to fine. Under each, a CJK character or a punctuation mark is a word of its own.
WORD_RULES = {
    "words": re.compile(_WORD % f"[{_WORD_PARTS}]"),
    "shapes": re.compile(_WORD % _SAME_SHAPE),
    "characters": re.compile(r"\S[mv]*+"),
}
# Corpora keep `J.`, `U.S.` and a list's `1.` whole, so a model that saw only their words never tagged those full stops.
_CORPUS_WORD = re.compile(
    _WORD % rf"(?:[{_WORD_PARTS}]|\.(?:(?<=A.)(?<![Aao0mjvx]..)|(?<=^0.)|(?<=^00.)))", re.MULTILINE
)
_RULED_LINE = re.compile(r"(?<![!.])([!.]{8})([!.]{500,})([!.]{8})")
_LOWER_CASE_WORD = re.compile(r"(?<![Aao0mjvx])a[Aao0mjvx]*")


def split_words(text: str, rule: str | None = "words", skip_invisible: bool = False) -> list[Range]:
    """The offsets of each word of `text` under one of `WORD_RULES`, or with None, as a corpus would have them."""
    if len(text) > MAX_TEXT_LENGTH:
        raise NerError(f"A text of {len(text):,} characters is over the limit of {MAX_TEXT_LENGTH:,}. Split it up.")
    has_invisible = skip_invisible and _INVISIBLE.search(text)  # Inside a word, they count as a soft hyphen does.
    kinds = (_FORMATTING.sub("\xad", text) if has_invisible else text).translate(_KINDS)
    if len(kinds) > 500:  # Hundreds of signs in a row hold no entity, so they need not be a word each.
        kinds = _RULED_LINE.sub(lambda line: line[1] + "o" * len(line[2]) + line[3], kinds)
    words = list(map(re.Match.span, (WORD_RULES[rule] if rule else _CORPUS_WORD).finditer(kinds)))
    return visible_parts(text, words) if has_invisible else words


def touching(text: str, words: Sequence[Range]) -> list[bool]:
    """Whether each word follows another with no white space between them."""
    gaps = (text[left[1] : right[0]] for left, right in pairwise(words))
    return [False, *(gap != " " and not _SPACE.search(gap) for gap in gaps)][: len(words)]


def is_word_part(character: str) -> bool:
    """Whether it can be inside a word of several letters."""
    return _KINDS[ord(character)] in _WORD_PARTS


def visible_parts(text: str, ranges: Sequence[Range]) -> list[Range]:
    """`ranges` without white space or invisible characters at their edges, and without those that hold no more."""
    return [match.span() for start, end in ranges if (match := _VISIBLE_PART.search(text, start, end))]


def normalize(word: str) -> str:
    """One spelling for composed and decomposed, full-width and plain letters, and for curly and straight quotes."""
    visible = word if word.isprintable() else _FORMATTING.sub("", word)
    return unicodedata.normalize("NFKC", visible).translate(_STRAIGHT_QUOTES)


def join_words(words: Sequence[str], delimiter: str | None = None) -> tuple[str, list[Range]]:
    """The text that `words` spell, and their offsets. By default spaces join them, in the scripts that use spaces."""
    if delimiter is None and "".join(words).isascii():
        delimiter = " "
    elif delimiter is None and all(len(word) == 1 for word in words) and any(map(_TAKES_NO_SPACE.match, words)):
        delimiter = ""  # `1 9 6 3 年` reads `1963年`
    elif delimiter is None and _WIDE_WORD.search(letters := "".join(words)):
        delimiter = None if "Lo" in map(unicodedata.category, letters) else " "  # Only Latin, in full width.
    if delimiter is not None:
        step = len(delimiter)
        end = -step
        return delimiter.join(words), [(start := end + step, end := start + len(word)) for word in words]
    parts: list[str] = []
    offsets, end = [], 0
    for left, word in pairwise(["", *words]):
        is_spaced = (edges := left[-1:] + word[:1]).isascii() or not _TAKES_NO_SPACE.search(edges)
        gap = " " if parts and is_spaced else ""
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
        is_prose, goes_on = _is_prose(before.rstrip(". ")), _is_prose(after) or next_words >= 20
        is_wrapped = words >= (3 if is_prose else 6) if goes_on else is_prose and words >= (3 if next_words == 1 else 8)
        if not (is_wrapped and after) or _LIST_MARK.match(after):
            yield match.start()


def _is_prose(line: str) -> bool:
    """Whether it has what names do not: a sentence's punctuation, or a word in lower case that is no particle."""
    words = _LOWER_CASE_WORD.finditer(line.translate(_KINDS))
    return bool(_PUNCTUATION.search(line)) or not all(_PARTICLE.fullmatch(line, *word.span()) for word in words)
