"""A text as the rows that a classic model tags."""

from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate, chain, pairwise, tee
from typing import Any, NamedTuple, Self

import regex

from hf_ner.data.example import Entity, Example
from hf_ner.modeling.errors import NerError
from hf_ner.modeling.words import STANDS_ALONE, SplitText, cut_words, join_words, split_words

_NO_WORD_ALONE = regex.compile(r"[\s\p{M}]")
# Shared by short texts: finding and storing their characters one by one would take a third of the time of tagging.
_EACH_CHARACTER = list(pairwise(range(4097)))


@dataclass(frozen=True)
class ColumnText(SplitText):
    """An input for the pipeline whose words have further columns, such as parts of speech."""

    features: Sequence[Sequence[str]] = ()
    origin: str = ""

    @classmethod
    def from_rows(cls, rows: Sequence[Sequence[str]], origin: str = "") -> Self:
        """From one row a word, with the word first."""
        return cls(*join_words([row[0] for row in rows]), [row[1:] for row in rows], origin)

    @classmethod
    def from_example(cls, example: Example) -> Self:
        return cls(example.text, example.words, example.features, example.origin, document_id=example.document_id)


def predictions(ner: Any, examples: Iterable[Example]) -> Iterator[tuple[Example, list[Entity]]]:
    """Each example with the entities that any pipeline `ner` finds in it, given its words and their columns."""
    examples, inputs = tee(examples)
    for example, found in zip(examples, ner(map(ColumnText.from_example, inputs)), strict=True):
        yield example, [Entity.from_prediction(entity) for entity in found]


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
    return "jieba" if 10 * sum(bool(STANDS_ALONE.match(token)) for token in longer) > len(tokens) else "words"


def jieba() -> Any:
    try:
        import rjieba
    except ImportError:
        raise NerError('Chinese words and parts of speech need rjieba: pip install "hf-ner[chinese]".') from None
    return rjieba


def _words_by_rule(text: str, rule: str) -> list[tuple[int, int]]:
    if rule == "jieba":
        edges = pairwise(accumulate(map(len, jieba().cut(text)), initial=0))
        return [(start, end) for start, end in edges if not text[start:end].isspace()]
    if rule == "characters" and len(text) <= len(_EACH_CHARACTER) and not _NO_WORD_ALONE.search(text):
        return _EACH_CHARACTER[: len(text)]
    return split_words(text, rule)
