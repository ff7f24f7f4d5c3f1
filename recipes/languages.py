"""Which language a text is in, so that no model reads one that it was not trained on."""

import sys
from collections.abc import Callable
from functools import cache

import regex

_HAN = regex.compile(r"\p{Han}")
_LATIN_WORD = regex.compile(r"\p{Latin}{2,}")
# Japanese has Chinese characters too, and is told by its particles. Chinese shops borrow の.
_HIRAGANA = regex.compile(r"[\p{Hiragana}--の]", regex.V1)
_OTHER_LETTER = regex.compile(r"[\p{L}--[\p{Han}\p{Latin}\p{Common}]]", regex.V1)
_ENGLISH_WORD = regex.compile(
    r"(?i)\b(the|an|of|to|is|are|was|were|and|with|do|does|you|have|has|how|what|which|this|that|not|any|my)\b"
)
# A name or a symbol in another script does not change the language of a text.
_FOREIGN_SHARE, _HIRAGANA_SHARE = 0.25, 0.04
# How much likelier than English another language must be, in log-probability. Names and jargon stay under it.
_FOREIGN_MARGIN = 15
# py3langid takes medical terms for Latin, and terse notes for Nigerian Pidgin or for no language.
_LIKE_ENGLISH = ("en", "la", "pcm", "zxx")
_ENOUGH_CHARACTERS = 2000


def language_of(text: str, bare_names: str = "en") -> str | None:
    """`zh`, `en` or `other`, or None for a text with no words.

    Args:
        text: Of any length.
        bare_names: The language of Latin letters that show none, such as `iPhone 15 Pro`.
    """
    han, latin, other = (len(pattern.findall(text)) for pattern in (_HAN, _LATIN_WORD, _OTHER_LETTER))
    if not (total := han + latin + other):
        return None
    if other > max(_FOREIGN_SHARE * total, 1) or len(_HIRAGANA.findall(text)) > _HIRAGANA_SHARE * len(text):
        return "other"
    english = len(_ENGLISH_WORD.findall(text))
    if han > 2 * english and 2 * han >= latin:
        return "zh"
    ranking = _ranker()(_HAN.sub(" ", text[:_ENOUGH_CHARACTERS]))
    lead = ranking[0][1] - max(score for language, score in ranking if language in _LIKE_ENGLISH)
    if lead > _FOREIGN_MARGIN:
        return "other"
    return "en" if english else bare_names


@cache
def _ranker() -> Callable[[str], list[tuple[str, float]]]:
    try:
        from py3langid import rank
    except ModuleNotFoundError:
        print("All Latin script is taken for English. To tell: pip install 'hf-ner[recipes]'", file=sys.stderr)
        return lambda _: [("en", 0.0)]
    return rank
