"""Text whose case says nothing about names, which a template model reads in lower case, with weights of its own."""

import regex

from hf_ner.modeling.text import normalize

# Stands before each word and shape of such a text, so that its features are not those of ordinary text.
CASELESS_MARK = "↓"
# In a shorter text, a capital is more likely a name's than a title's or a sentence's first letter.
_FEWEST_WORDS = 4
# Not `I`, nor a sentence's first letter, which phones capitalise by themselves.
_TELLING_CAPITAL = regex.compile(r"\p{Lu}(?<!(?:^\W*|[.!?]\s+).|\bI\b)")
_CAPITALISED, _LOWER_WORD, _LONG_LOWER_WORD = map(regex.compile, (r"\b\p{Lu}", r"\b\p{Ll}", r"\b\p{Ll}{4}"))
_CASED, _UNCASED = regex.compile(r"\p{LC}+"), regex.compile(r"\p{Lo}")


def has_case(text: str) -> bool:
    """Whether `text` is mostly in a script that has capitals."""
    if text.isascii():
        return text.lower() != text.upper()
    text = normalize(text)
    return len(_CASED.findall(text)) > len(_UNCASED.findall(text))


def is_caseless(text: str, words: int) -> bool:
    """Whether a text of so many words is in lower case, in capitals or in title case."""
    text = text if text.isascii() else normalize(text)
    if text.islower() or text.isupper():
        return has_case(text)
    return words >= _FEWEST_WORDS and (not _TELLING_CAPITAL.search(text) or _is_title(text)) and has_case(text)


def lowered(text: str) -> str:
    """In lower case, with every character in its place."""
    return text.replace("İ", "I").lower()


def _is_title(text: str) -> bool:
    """A title may leave `of` and `the` in lower case."""
    if _LONG_LOWER_WORD.search(text):
        return False
    return len(_CAPITALISED.findall(text)) >= max(_FEWEST_WORDS, 2 * len(_LOWER_WORD.findall(text)))
