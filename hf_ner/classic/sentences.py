"""A text as the rows that a classic model tags."""

from bisect import bisect_right
from collections.abc import Iterable, Sequence
from itertools import accumulate, chain, pairwise
from typing import Any, NamedTuple

import regex

from hf_ner.data.tagging import ColumnText
from hf_ner.modeling.errors import NerError
from hf_ner.modeling.words import cut_words, split_words

_NO_WORD_ALONE = regex.compile(r"[\s\p{M}]")
_HAN, _KANA = regex.compile(r"\p{Han}"), regex.compile(r"[\p{Hiragana}\p{Katakana}]")
# Shared by short texts: finding and storing their characters one by one would take a third of the time of tagging.
_EACH_CHARACTER = list(pairwise(range(4097)))


class Sentence(NamedTuple):
    text: str
    words: list[tuple[int, int]]
    features: Sequence[Sequence[str]] = ()
    origin: str = ""

    def tokens(self) -> list[str]:
        text = self.text
        if len(self.words) == len(text) and self.words == _EACH_CHARACTER[: len(text)]:
            return list(text)
        return [text[start:end] for start, end in self.words]

    def part(self, start: int, stop: int) -> "Sentence":
        return self._replace(words=self.words[start:stop], features=self.features[start:stop])


def split_sentence(source: ColumnText, rule: str, keeps_words: bool, cuts: Iterable[int] = ()) -> Sentence:
    """The source's own words if it has any and the model `keeps_words`, or else those of `rule`.

    A word that is split, by the rule or at one of `cuts`, gives its columns to each of its parts.
    """
    words = given = list(source.words)
    if not given or not (keeps_words or all(end - start == 1 for start, end in given)):
        words = _words_by_rule(source.text, rule)
        cuts = chain(cuts, *given)
    if cuts := set(cuts):
        words = cut_words(words, cuts)
    features = source.features
    if features and words != given:
        starts = [start for start, _ in given]
        features = [features[max(bisect_right(starts, start) - 1, 0)] for start, _ in words]
    return Sentence(source.text, words, features, source.origin)


def rule_for_words(tokens: Sequence[str]) -> str:
    """The rule that comes nearest to splitting raw text into words like these."""
    longer = [token for token in tokens if len(token) > 1]
    if not longer:
        return "characters"
    han, kana = (sum(bool(script.match(token)) for token in longer) for script in (_HAN, _KANA))
    return "jieba" if 10 * han > len(tokens) and 10 * kana < han else "words"


def jieba() -> Any:
    try:
        import rjieba
    except ImportError:
        raise NerError("Chinese words and parts of speech need rjieba: pip install rjieba") from None
    return rjieba


def _words_by_rule(text: str, rule: str) -> list[tuple[int, int]]:
    if rule == "jieba":
        edges = pairwise(accumulate(map(len, jieba().cut(text)), initial=0))
        return [(start, end) for start, end in edges if not text[start:end].isspace()]
    if rule == "characters" and len(text) <= len(_EACH_CHARACTER) and not _NO_WORD_ALONE.search(text):
        return _EACH_CHARACTER[: len(text)]
    return split_words(text, rule)
