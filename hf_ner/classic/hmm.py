"""A hidden Markov model of words, with tags as its states."""

from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import chain
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from hf_ner.classic.model import ClassicConfig, ClassicModel
from hf_ner.classic.saving import Contents, SavedFiles
from hf_ner.classic.sentences import Sentence, shape
from hf_ner.classic.tags import PLAIN, Scores
from hf_ner.classic.vocabulary import Categorical, Hashes, Indices, Vocabulary
from hf_ner.modeling.errors import NerError

Doubles = NDArray[np.float64]
Words = Sequence[str]

# A class of unknown words needs this many words that were seen once.
_MIN_CLASS_SIZE = 3


class Tables(NamedTuple):
    """Probabilities, their logarithms or counts. The last axis is what a probability is of."""

    start: Doubles  # (K,)
    transitions: Doubles  # (K, K), [from, to]
    emissions: Doubles  # (K, symbols)

    def logarithms(self) -> "Tables":
        """The log probabilities for these counts. A row with no counts becomes uniform."""
        filled = (np.where(part.any(-1, keepdims=True), part, 1) for part in self)
        with np.errstate(divide="ignore"):
            return Tables(*(np.log(part / part.sum(-1, keepdims=True)) for part in filled))


class Symbols:
    """What states emit: each known word, and classes for the others by their shape and ending."""

    def __init__(self, words: Vocabulary, classes: Vocabulary) -> None:
        self.words, self.classes = words, classes

    @classmethod
    def of(cls, sequences: Iterable[Words]) -> Self:
        counts = Counter(chain.from_iterable(sequences))
        sizes = Counter(name for word, seen in counts.items() if seen == 1 for name in set(_classes(word)[:-1]))
        classes = ["unknown", *sorted(name for name in sizes if sizes[name] >= _MIN_CLASS_SIZE)]
        return cls(Vocabulary(sorted(counts)), Vocabulary(classes))

    def __len__(self) -> int:
        return len(self.words) + len(self.classes)

    def numbers(self, sequences: Iterable[Words]) -> Indices:
        """One array for all the words of `sequences`."""
        words, indices = Categorical.of(chain.from_iterable(sequences))
        numbers = self.words.find(Hashes.of(words).keys).astype(np.int64)
        if unknown := np.flatnonzero(numbers < 0).tolist():
            numbers[unknown] = self.class_numbers([words[index] for index in unknown])
        return numbers[indices]

    def class_numbers(self, words: Words) -> Indices:
        """The finest class that there is for each word."""
        found = self.classes.find(Hashes.of([name for word in words for name in _classes(word)]).keys).reshape(-1, 3)
        return len(self.words) + found[np.arange(len(words)), (found >= 0).argmax(1)]


def _classes(word: str) -> tuple[str, str, str]:
    """From fine to coarse. Only a longer word has an ending."""
    shaped = f"unknown {shape(word)}"
    return f"{shaped} -{word[-2:].lower()}" if len(word) > 3 and word.isalpha() else shaped, shaped, "unknown"


class Hmm(ClassicModel):
    """`tables` are log probabilities. No state ends a sequence, so probabilities sum to 1 for each length."""

    kind = "hmm"

    def __init__(self, config: ClassicConfig, symbols: Symbols, tables: Tables) -> None:
        self.config, self.symbols, self.tables, self.transitions = config, symbols, tables, tables.transitions
        self.states = len(config.tags)
        # Tagging takes float32, for the engine's compiled back end.
        self._start, self._steps, self._emitted = (
            np.ascontiguousarray(part, np.float32) for part in (*tables[:2], tables.emissions.T)
        )

    @classmethod
    def random(cls, sequences: Iterable[Words], states: int, seed: int = 42) -> Self:
        """A start for `baum_welch`, over the words of `sequences`."""
        symbols, generator = Symbols.of(as_sequences(sequences)), np.random.default_rng(seed)
        shapes = states, (states, states), (states, len(symbols))
        counts = Tables(*(generator.uniform(0.1, 1, extents) for extents in shapes))
        config = ClassicConfig([f"state{state}" for state in range(states)], PLAIN, keeps_words=True)
        return cls(config, symbols, counts.logarithms())

    def scores(self, sentences: Sequence[Sentence]) -> Scores:
        sequences = [sentence.tokens() for sentence in sentences]
        emissions, lengths = self._emitted[self.symbols.numbers(sequences)], np.array(list(map(len, sequences)))
        return self.config.tag_set.constrained(emissions, lengths, self._steps, self._start)

    def log_probability(self, sequences: Iterable[Words]) -> list[float]:
        """Of each list of words, summed over all its sequences of states. An unknown word counts as its class."""
        from hf_ner.classic.hmm_training import log_probabilities  # Tagging needs no torch.

        return log_probabilities(self, as_sequences(sequences))

    def strongest_features(self, count: int) -> dict[str, dict[str, float]]:
        """The symbols that each tag emits most, with their probabilities."""
        names = [*self.symbols.words.strings, *(f"<{name}>" for name in self.symbols.classes.strings)]
        return {
            tag: {names[symbol]: float(row[symbol]) for symbol in np.argsort(-row, kind="stable")[:count]}
            for tag, row in zip(self.config.tags, np.exp(self.tables.emissions), strict=True)
        }

    def _contents(self) -> Contents:
        symbols = {"words": self.symbols.words.strings, "classes": self.symbols.classes.strings}
        return Contents(self.tables._asdict(), symbols)

    def _hashed(self, config: ClassicConfig) -> Self:
        (words, first), (classes, second) = self.symbols.words.hashed(), self.symbols.classes.hashed()
        emissions = self.tables.emissions[:, np.concatenate([first, len(words) + second])]
        return type(self)(config, Symbols(words, classes), self.tables._replace(emissions=emissions))

    @classmethod
    def _from_files(cls, config: ClassicConfig, files: SavedFiles) -> Self:
        features, size = files.features(), len(config.tags)
        symbols = Symbols(Vocabulary(features["words"], config.hashed), Vocabulary(features["classes"], config.hashed))
        shapes = {"start": (size,), "transitions": (size, size), "emissions": (size, len(symbols))}
        return cls(config, symbols, Tables(*(files.array(name, *extents) for name, extents in shapes.items())))


def as_sequences(sequences: Iterable[Words]) -> list[Words]:
    sequences = list(sequences)
    if any(isinstance(words, str) for words in sequences):
        raise NerError(
            "Give a list of sequences that are each a list of words, such as [text.split()] or [list(text)]."
        )
    return sequences
