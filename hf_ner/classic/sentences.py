"""A text as the table that a classic model tags: a row for each word, and the columns that templates read."""

from bisect import bisect_right
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property, lru_cache
from itertools import accumulate, chain, groupby, pairwise
from operator import add, itemgetter
from typing import Any, NamedTuple, Self

import numpy as np
import regex

from hf_ner.classic.casing import CASELESS_MARK, lowered
from hf_ner.classic.vocabulary import Categorical, Substrings, Vocabulary
from hf_ner.data.example import cut_words
from hf_ner.data.schemes import SCHEMES
from hf_ner.data.tagging import ColumnText
from hf_ner.extras import require
from hf_ner.modeling.spans import Document, Range
from hf_ner.modeling.text import STANDS_ALONE, normalize, split_words, visible_parts
from hf_ner.taggers.dictionary import normalize_visible, respell

# A column's number, where 0 is the word, or the name of a built-in column.
Column = int | str

# The vowels and finals of decomposed Korean, and half-width Japanese voicing marks.
_ENDS_A_SYLLABLE = regex.compile(r"[\u1160-\u11ff\uff9e\uff9f]")
_JOINS_OR_VANISHES = regex.compile(rf"[\p{{M}}\p{{Cf}}{_ENDS_A_SYLLABLE.pattern}]", regex.V1)
_NO_WORD_ALONE = regex.compile(rf"[\s\p{{Cc}}{_JOINS_OR_VANISHES.pattern}]", regex.V1)
_HAN, _KANA = regex.compile(r"\p{Han}"), regex.compile(r"[\p{Hiragana}\p{Katakana}]")
# Shared by short texts: finding and storing their characters one by one would take a third of the time of tagging.
_EACH_CHARACTER = list(pairwise(range(4097)))
_SLICES_AT_ONCE = 32_768


class Sentence(NamedTuple):
    """`features` has the further columns of each word, and `origin` the file and line, for messages."""

    text: str
    words: list[Range]
    features: Sequence[Sequence[str]] = ()
    origin: str = ""
    normalize_text: bool = False
    caseless: bool = False  # whether templates read it in lower case

    def tokens(self) -> list[str]:
        """The words as the model reads them."""
        text = self.text
        is_characters = len(self.words) == len(text) and self.words == _EACH_CHARACTER[: len(text)]
        tokens = list(text) if is_characters else [text[start:end] for start, end in self.words]
        return list(map(normalize_visible, tokens)) if self.normalize_text and not text.isascii() else tokens

    @property
    def width(self) -> int:
        """The last column that every word has."""
        return min(map(len, self.features), default=0)

    def part(self, start: int, stop: int) -> "Sentence":
        return self._replace(words=self.words[start:stop], features=self.features[start:stop])


def split_sentence(
    source: Document, rule: str, keeps_words: bool, normalize_text: bool, cuts: Iterable[int] = ()
) -> Sentence:
    """The source's own words if it has any and the model `keeps_words`, or else those of `rule`.

    A word that is split, by the rule or at one of `cuts`, gives its columns to each of its parts.
    """
    words = given = list(source.words)
    if not given or not (keeps_words or all(end - start == 1 for start, end in given)):
        words = _words_by_rule(source.text, rule, normalize_text)
        cuts = chain(cuts, *given)
    if cuts := set(cuts):
        words = cut_words(words, cuts)
    features, origin = (source.features, source.origin) if isinstance(source, ColumnText) else ((), "")
    if features and words != given:
        starts = [start for start, _ in given]
        features = [features[max(bisect_right(starts, start) - 1, 0)] for start, _ in words]
    return Sentence(source.text, words, features, origin, normalize_text)


def rule_for_words(tokens: Sequence[str]) -> str:
    """The rule that comes nearest to splitting raw text into words like these."""
    longer = [token for token in tokens if len(token) > 1]
    if not longer:
        return "characters"
    han, kana = (sum(bool(script.match(token)) for token in longer) for script in (_HAN, _KANA))
    return "jieba" if 10 * han > len(tokens) and 10 * kana < han else "words"


def _for_jieba(text: str, normalize_text: bool) -> tuple[str, Sequence[int]]:
    """The text that jieba is to read, and the place in `text` of each of its offsets."""
    spelled = normalize(text) if normalize_text else text
    if normalize_text and (len(spelled) != len(text) or _JOINS_OR_VANISHES.search(text)):
        return respell(text, normalize_visible)
    return spelled, range(len(text) + 1)


def _words_by_rule(text: str, rule: str, normalize_text: bool) -> list[Range]:
    if rule == "jieba":
        spelled, offsets = _for_jieba(text, normalize_text)
        lengths = map(len, require("rjieba", "chinese").cut(spelled))
        words = list(pairwise(offsets[edge] for edge in accumulate(lengths, initial=0)))
        return visible_parts(text, words) if normalize_text else [w for w in words if not text[slice(*w)].isspace()]
    if rule == "characters" and len(text) <= len(_EACH_CHARACTER) and not _NO_WORD_ALONE.search(text):
        return _EACH_CHARACTER[: len(text)]
    words = split_words(text, rule, skip_invisible=normalize_text)
    if normalize_text or text.isascii() or not _ENDS_A_SYLLABLE.search(text):
        return words
    return cut_words(words, (part.start() for part in _ENDS_A_SYLLABLE.finditer(text)))  # as format 1 was trained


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


_WORD_COLUMNS: dict[str, Callable[[str], str]] = {
    "lower": str.lower,
    "shape": shape,
    **{f"prefix{size}": itemgetter(slice(size)) for size in range(1, 5)},
    **{f"suffix{size}": itemgetter(slice(-size, None)) for size in range(1, 5)},
}
_JIEBA_COLUMNS = ("jieba_word", "jieba_pos", "jieba_place")
BUILT_IN_COLUMNS = (*_WORD_COLUMNS, "dictionary", *_JIEBA_COLUMNS)


class DictionaryColumn(NamedTuple):
    """Tags each word with its place in a listed name. White space is ignored, so any splitting finds a name."""

    names: Vocabulary
    # Of each name, such as `LOC|PER`.
    types: list[str]
    # The lengths that names have, from the longest down.
    lengths: list[int]

    @classmethod
    def from_entries(cls, entries: Iterable[tuple[str, str]], normalize_text: bool) -> Self:
        """From names and their types. A name may be listed under several."""
        labels: dict[str, set[str]] = {}
        for name, label in entries:
            labels.setdefault(_without_spaces(normalize_visible(name) if normalize_text else name), set()).add(label)
        return cls.from_json({"dictionary": {name: "|".join(sorted(found)) for name, found in labels.items() if name}})

    @classmethod
    def from_json(cls, saved: Mapping[str, Any], is_hashed: bool = False) -> Self:
        types = saved["dictionary"]
        lengths = saved["name_lengths"] if is_hashed else sorted(set(map(len, types)), reverse=True)
        return cls(Vocabulary(list(types), is_hashed), list(types.values()), lengths)

    def to_json(self) -> dict[str, object]:
        return {"dictionary": dict(zip(self.names.strings, self.types, strict=True)), "name_lengths": self.lengths}

    def hashed(self) -> Self:
        names, order = self.names.hashed()
        return self._replace(names=names, types=[self.types[index] for index in order])

    def tags(self, words: Categorical, counts: Sequence[int]) -> list[str]:
        """BIOES tags for sentences of `counts` words. Of two names that overlap, the earlier wins, then the longer."""
        words, lengths = words.map(_without_spaces), np.array(self.lengths)
        sizes = np.fromiter(map(len, words.values), np.int64)[words.indices]
        text, ends, filled = Substrings("".join(words.tolist())), sizes.cumsum(), np.flatnonzero(sizes)
        starts, sentence_ends = ends - sizes, np.repeat(ends[np.cumsum(counts) - 1], counts)
        # At each offset where a word ends, the index of the next word. Elsewhere 0.
        stops = np.zeros(ends[-1] + lengths[0] + 1, np.int64)
        stops[ends[filled]] = filled + 1
        matches: list[tuple[int, int, str]] = []
        for block in np.array_split(filled, len(filled) * len(lengths) // _SLICES_AT_ONCE + 1):
            reached = starts[block, None] + lengths  # (words, lengths)
            whole = (stops.take(reached) > 0) & (reached <= sentence_ends[block, None])
            firsts, reached = np.repeat(block, whole.sum(1)), reached[whole]
            names = self.names.find(text.keys(starts.take(firsts), reached))
            hits = np.flatnonzero(names >= 0)
            for first, stop, name in np.stack([firsts[hits], stops[reached[hits]], names[hits]], axis=1).tolist():
                if not matches or matches[-1][1] <= first:
                    matches.append((first, stop, self.types[name]))
        return SCHEMES["bioes"].encode(matches, len(sizes))


def _without_spaces(text: str) -> str:
    return "".join(text.split())


class Columns:
    """The columns of a batch of sentences, each over all of their words.

    `names` are the built-in columns that stand in for columns 1, 2... of a sentence that lacks them.
    """

    def __init__(self, sentences: Sequence[Sentence], names: Sequence[str], dictionary: DictionaryColumn) -> None:
        self._sentences, self._names, self._dictionary = sentences, names, dictionary
        self._words = Categorical.of(chain.from_iterable(sentence.tokens() for sentence in sentences))

    def __getitem__(self, column: Column) -> Categorical:
        if isinstance(column, int) and column:
            return Categorical.of(self._numbered(column))
        if column == "dictionary":
            counts = [len(sentence.words) for sentence in self._sentences]
            return Categorical.of(self._dictionary.tags(self._words, counts))
        if column in _JIEBA_COLUMNS:
            return Categorical.of(map(itemgetter(_JIEBA_COLUMNS.index(column)), self._jieba_rows))
        words, marks = self._read_words
        if isinstance(column, str):
            words = words.map(_WORD_COLUMNS[column])
        # Both readings share their affixes. Were they to share their words, they would learn too little of the context.
        if marks and column in (0, "lower", "shape"):
            return Categorical(list(map(add, marks, words.values)), words.indices)
        return words

    @cached_property
    def _read_words(self) -> tuple[Categorical, list[str]]:
        """The words, in lower case where a sentence is caseless; and if any is, the mark of each value."""
        (values, indices), flags = self._words, [sentence.caseless for sentence in self._sentences]
        if not any(flags):
            return self._words, []
        caseless = np.repeat(flags, [len(sentence.words) for sentence in self._sentences])
        used, places = np.unique(indices[caseless], return_inverse=True)
        indices = indices.copy()
        indices[caseless] = len(values) + places
        marks = [""] * len(values) + [CASELESS_MARK] * len(used)
        return Categorical(values + [lowered(values[index]) for index in used.tolist()], indices), marks

    def _numbered(self, column: int) -> list[str]:
        given = [sentence.width >= column for sentence in self._sentences]
        built = [] if all(given) else self[self._names[column - 1]].tolist()
        values: list[str] = []
        for sentence, is_given in zip(self._sentences, given, strict=True):
            place = slice(len(values), len(values) + len(sentence.words))
            values += [row[column - 1] for row in sentence.features] if is_given else built[place]
        return values

    @cached_property
    def _jieba_rows(self) -> list[tuple[str, str, str]]:
        return [row for sentence in self._sentences for row in _jieba_rows(sentence)]


def _jieba_rows(sentence: Sentence) -> list[tuple[str, str, str]]:
    """For each word: jieba's word that it starts in, that word's part of speech, and its own place in that word."""
    offset = sentence.words[0][0]
    spelled, offsets = _for_jieba(sentence.text[offset : sentence.words[-1][1]], sentence.normalize_text)
    tagged = require("rjieba", "chinese").tag(spelled) or [("", "x")]
    edges = [offset + offsets[edge] for edge in accumulate((len(word) for word, _ in tagged), initial=0)]
    rows = []
    for start, end in sentence.words:
        index = min(bisect_right(edges, start), len(tagged)) - 1
        opens, closes = start == edges[index], end >= edges[index + 1]
        word, part_of_speech = tagged[index]
        rows.append((word, part_of_speech, "MBES"[opens + 2 * closes]))
    return rows
