"""The columns that templates read: the word, the file's other columns, and those that are built from the text."""

from bisect import bisect_right
from collections.abc import Callable, Sequence
from functools import cached_property, lru_cache
from itertools import accumulate, groupby
from operator import itemgetter

from hf_ner.classic.dictionary import Dictionary
from hf_ner.classic.sentences import Sentence, jieba
from hf_ner.modeling.words import STANDS_ALONE

Column = int | str


@lru_cache(maxsize=65536)
def shape(word: str) -> str:
    """`McCoy-12` as `XxXx-d`: the classes of its characters, with repeats left out."""
    return "".join(kind for kind, _ in groupby(map(_character_class, word)))


def _character_class(character: str) -> str:
    if character.isnumeric():
        return "d" if character.isdigit() else "n"
    if character.isalpha():
        return "X" if character.isupper() else "c" if STANDS_ALONE.match(character) else "x"
    return character


_OF_THE_WORD: dict[str, Callable[[str], str]] = {
    "lower": str.lower,
    "shape": shape,
    **{f"prefix{size}": itemgetter(slice(size)) for size in range(1, 5)},
    **{f"suffix{size}": itemgetter(slice(-size, None)) for size in range(1, 5)},
}
JIEBA_COLUMNS = ("jieba_word", "jieba_pos", "jieba_place")
BUILT_IN = (*_OF_THE_WORD, "dictionary", *JIEBA_COLUMNS)


class Columns:
    """The columns of some sentences, each as one list over all of their words.

    `names` are the built-in columns that stand in for columns 1, 2... of a sentence that lacks them.
    """

    def __init__(self, sentences: Sequence[Sentence], names: Sequence[str], dictionary: Dictionary) -> None:
        self._sentences, self._names, self._dictionary = sentences, names, dictionary
        self._tokens = [sentence.tokens() for sentence in sentences]

    def __call__(self, column: Column) -> list[str]:
        values: list[str] = []
        for index in range(len(self._sentences)):
            values += self._of_sentence(index, column)
        return values

    def _of_sentence(self, index: int, column: Column) -> Sequence[str]:
        tokens, features = self._tokens[index], self._sentences[index].features
        if column == 0:
            return tokens
        if isinstance(column, int):
            if has_column(self._sentences[index], column):
                return [row[column - 1] for row in features]
            column = self._names[column - 1]
        if column == "dictionary":
            return self._dictionary.tags(tokens)
        if column in JIEBA_COLUMNS:
            return [row[JIEBA_COLUMNS.index(column)] for row in self._jieba_rows[index]]
        return list(map(_OF_THE_WORD[column], tokens))

    @cached_property
    def _jieba_rows(self) -> list[list[tuple[str, str, str]]]:
        return [_jieba_rows(sentence) for sentence in self._sentences]


def has_column(sentence: Sentence, column: int) -> bool:
    return column <= min(map(len, sentence.features), default=0)


def _jieba_rows(sentence: Sentence) -> list[tuple[str, str, str]]:
    """For each word: jieba's word that it starts in, that word's part of speech, and its own place in that word."""
    offset = sentence.words[0][0]
    tagged = jieba().tag(sentence.text[offset : sentence.words[-1][1]]) or [("", "x")]
    edges = list(accumulate((len(word) for word, _ in tagged), initial=offset))
    rows = []
    for start, end in sentence.words:
        index = min(bisect_right(edges, start), len(tagged)) - 1
        opens, closes = start == edges[index], end >= edges[index + 1]
        word, part_of_speech = tagged[index]
        rows.append((word, part_of_speech, "MBES"[opens + 2 * closes]))
    return rows
