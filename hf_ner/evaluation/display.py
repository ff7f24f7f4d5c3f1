"""Showing users' text safely, and measuring it in a terminal."""

import re
import unicodedata

# Control characters, direction overrides and lone surrogates: what moves a cursor, reorders a line or fails to encode.
_UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str, keep: str = "") -> str:
    r"""`text` with such characters spelled out (`\x1b`), except those in `keep`."""
    return _UNPRINTABLE.sub(lambda match: match[0] if match[0] in keep else ascii(match[0])[1:-1], text)


def display_width(text: str) -> int:
    """The columns that `text` takes in a terminal: two for a CJK character, none for a combining mark."""
    return sum(
        2 if unicodedata.east_asian_width(character) in "WF" else 1
        for character in text
        if unicodedata.category(character) not in ("Mn", "Me", "Cf")
    )
