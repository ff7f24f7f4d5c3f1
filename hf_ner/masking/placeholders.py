"""What takes the place of a name: its type, a number or a keyed hash."""

import hmac
import os
import re
from collections.abc import Iterable, Sequence
from itertools import count
from typing import Literal, get_args

from hf_ner.data.paths import user_path
from hf_ner.data.splits import Source
from hf_ner.masking.mentions import Mention
from hf_ner.modeling.errors import NerError
from hf_ner.modeling.spans import Range
from hf_ner.modeling.text import overlapping

Style = Literal["type", "number", "hash"]

KEY_VARIABLE = "HF_NER_MASK_KEY"
_SHORTEST_KEY = 16  # bytes
_HASH_DIGITS = 16  # Two of a million names share a hash in one data set of 37 million.
_NUMBERED = re.compile(r"\[[^\[\]]+_\d+\]")


def read_key(style: Style, key_file: Source | None) -> bytes:
    """The key that `style` needs, if any. No message shows `key_file`, which by mistake may be the key itself."""
    if style not in get_args(Style):
        raise NerError(f"placeholder must be one of {', '.join(get_args(Style))}, not {style!r}.")
    if style != "hash":
        if key_file is not None:
            raise NerError("--key_file is for --placeholder hash. Add that, or leave it out.")
        return b""
    try:
        key = os.fsencode(os.environ.get(KEY_VARIABLE, "")) if key_file is None else user_path(key_file).read_bytes()
    except OSError as error:
        raise NerError(f"--key_file cannot be read: {error.strerror}. Name a file that holds the key.") from None
    if len(key := key.removeprefix(b"\xef\xbb\xbf").strip()) < _SHORTEST_KEY:
        raise NerError(
            f"--placeholder hash needs a secret key of at least {_SHORTEST_KEY} characters, in ${KEY_VARIABLE} or in "
            "--key_file. `openssl rand -hex 32` makes one."
        )
    return key


def lookalikes(texts: Iterable[str]) -> set[str]:
    """What already reads as a numbered placeholder in `texts`."""
    return {found.casefold() for text in texts for found in _NUMBERED.findall(text)}


class Placeholders:
    """Those of one document. Numbers count up in the order of use, and pass over those that are `taken`."""

    def __init__(self, style: Style, key: bytes, taken: set[str]) -> None:
        self._style, self._key, self._taken = style, key, taken
        self._numbers: dict[str, count[int]] = {}
        self._given: dict[tuple[str, str], str] = {}

    def replace(self, text: str, mentions: Sequence[Mention]) -> tuple[str, list[Range]]:
        """`text` without `mentions`, which are in order and apart, and where their placeholders are in it."""
        pieces, places, end, length = list[str](), [], 0, 0
        for mention in mentions:
            pieces += text[end : mention.start], self._for(mention.label, mention.name)
            start = length + mention.start - end
            length, end = start + len(pieces[-1]), mention.end
            places.append((start, length))
        return "".join([*pieces, text[end:]]), places

    def _for(self, label: str, name: str) -> str:
        if self._style == "type":
            return f"[{label}]"
        if self._style == "hash":
            return f"[{label}_{hmac.digest(self._key, name.encode(), 'sha256').hex()[:_HASH_DIGITS]}]"
        if (label, name) not in self._given:
            numbered = (f"[{label}_{number}]" for number in self._numbers.setdefault(label, count(1)))
            self._given[label, name] = next(each for each in numbered if each.casefold() not in self._taken)
        return self._given[label, name]


def move_words(words: Iterable[Range], mentions: Sequence[Mention], places: Sequence[Range]) -> tuple[Range, ...]:
    """The offsets of `words` once `mentions` have become `places`. Those that share a placeholder become one word."""
    shifts = [0, *(place[1] - mention.end for mention, place in zip(mentions, places, strict=True))]
    moved: list[Range] = []
    for start, end in words:
        first, stop = overlapping(mentions, start, end)
        start, end = start + shifts[first], end + shifts[stop]
        if first < stop:
            start, end = min(start, places[first][0]), max(end, places[stop - 1][1])
        if moved and start < moved[-1][1]:
            start = moved.pop()[0]
        moved.append((start, end))
    return tuple(moved)
