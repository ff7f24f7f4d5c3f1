"""The template CRF and the MEMM: the same features and weights, normalised over a sentence or at each word."""

from collections.abc import Sequence
from itertools import compress
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from hf_ner.classic.casing import is_caseless
from hf_ner.classic.features import Expansion, Extractor, Template, Templates, feature_matrix
from hf_ner.classic.model import ClassicConfig, ClassicModel
from hf_ner.classic.saving import Contents, SavedFiles
from hf_ner.classic.sentences import DictionaryColumn, Sentence
from hf_ner.classic.tags import Scores
from hf_ner.classic.vocabulary import Ids, Indices, Vocabulary
from hf_ner.modeling.errors import NerError

Floats = NDArray[np.float32]
# Beyond this, the engine's table of transitions between pairs of tags takes gigabytes.
_MAX_PAIRED_TAGS = 80


class Weights(NamedTuple):
    """Features, and a row of weights for each: K for a unigram, K * K for a bigram."""

    features: Vocabulary
    values: Floats

    @classmethod
    def of(cls, features: Sequence[str], values: Floats) -> Self:
        """Features with no weight are left out."""
        used = np.asarray(values.any(1))
        return cls(Vocabulary(list(compress(features, used))), values[used])

    def ids(self, expansion: Expansion, templates: Sequence[Template]) -> Ids:
        return self.features.find(np.concatenate([expansion.keys(template) for template in templates]))

    def hashed(self) -> "Weights":
        features, order = self.features.hashed()
        return Weights(features, self.values[order])

    def scores(self, ids: Ids) -> Floats:
        """(words, width)."""
        return feature_matrix(ids, np.ones(len(ids), bool), len(self.values)) @ self.values


class LinearModel(ClassicModel):
    """Adds up the weights of the features that fire at each word. `transitions` are those of the bare `B`."""

    def __init__(
        self, config: ClassicConfig, extractor: Extractor, unigrams: Weights, bigrams: Weights, transitions: Floats
    ) -> None:
        check_tag_count(extractor.templates, len(config.tags))
        self.config, self.extractor, self.required_column = config, extractor, extractor.required_column
        self.unigrams, self.bigrams, self.transitions = unigrams, bigrams, transitions
        self.states = len(config.tags) ** (2 if extractor.templates.bigrams else 1)

    @staticmethod
    def normalised(emissions: Floats, transitions: Floats, lengths: Indices) -> Floats:
        return emissions

    def scores(self, sentences: Sequence[Sentence]) -> Scores:
        lengths, transitions = np.array([len(sentence.words) for sentence in sentences]), self.transitions
        unigrams, bigrams = self.extractor.ids(sentences, self.unigrams.ids, self.bigrams.ids)
        if self.extractor.templates.bigrams:
            transitions = transitions + self.bigrams.scores(bigrams).reshape(-1, *transitions.shape)
        emissions = self.normalised(self.unigrams.scores(unigrams), transitions, lengths)
        return self.config.tag_set.constrained(emissions, lengths, transitions)

    def prepared(self, sentence: Sentence) -> Sentence:
        self.extractor.check(sentence)
        if self.config.training_data.get("caseless") and is_caseless(sentence.text, len(sentence.words)):
            return sentence._replace(caseless=True)
        return sentence

    def strongest_features(self, count: int) -> dict[str, dict[str, float]]:
        tags, unigrams = self.config.tags, self.unigrams.features.strings
        bigrams = ["B", *self.bigrams.features.strings]
        transitions = np.concatenate([self.transitions, self.bigrams.values.reshape(-1, len(tags))])

        def name(row: int) -> str:
            feature, previous = divmod(row - len(unigrams), len(tags))
            return unigrams[row] if feature < 0 else f"{bigrams[feature]} after {tags[previous]}"

        strongest = {}
        for index, tag in enumerate(tags):
            weights = np.concatenate([self.unigrams.values[:, index], transitions[:, index]])
            best = np.argsort(-weights, kind="stable")[:count]
            strongest[tag] = {name(row): float(weights[row]) for row in best if weights[row] > 0}
        return strongest

    def _contents(self) -> Contents:
        arrays = {"unigrams": self.unigrams.values, "bigrams": self.bigrams.values, "transitions": self.transitions}
        features = {"unigrams": self.unigrams.features.strings, "bigrams": self.bigrams.features.strings}
        return Contents(arrays, features | self.extractor.dictionary.to_json(), str(self.extractor.templates))

    def _hashed(self, config: ClassicConfig) -> Self:
        extractor = Extractor(self.extractor.templates, config.column_names, self.extractor.dictionary.hashed())
        return type(self)(config, extractor, self.unigrams.hashed(), self.bigrams.hashed(), self.transitions)

    @classmethod
    def _from_files(cls, config: ClassicConfig, files: SavedFiles) -> Self:
        features, size = files.features(), len(config.tags)
        unigrams, bigrams = (
            Weights(Vocabulary(features[name], config.hashed), files.array(name, len(features[name]), width))
            for name, width in (("unigrams", size), ("bigrams", size * size))
        )
        dictionary = DictionaryColumn.from_json(features, config.hashed)
        extractor = Extractor(files.templates(), config.column_names, dictionary)
        return cls(config, extractor, unigrams, bigrams, files.array("transitions", size, size))


class TemplateCrf(LinearModel):
    """A linear-chain CRF, as CRF++ has it."""

    kind = "template-crf"


class Memm(LinearModel):
    """A classifier of each tag, given the text and the tag before it."""

    kind = "memm"

    @staticmethod
    def normalised(emissions: Floats, transitions: Floats, lengths: Indices) -> Floats:
        """A word's normaliser depends on the tag before it alone, so it comes off that tag's emission."""
        emissions = emissions - emissions.max(1, keepdims=True)
        if transitions.ndim == 2:
            totals = np.log(np.exp(emissions, dtype=float) @ np.exp(transitions, dtype=float).T)
        else:
            totals = np.logaddexp.reduce(emissions[:, None] + transitions, axis=2)
        totals[lengths.cumsum() - lengths] = 0  # (words, K), by the previous tag
        emissions[:-1] -= totals[1:]
        return emissions


def check_tag_count(templates: Templates, tags: int) -> None:
    if templates.bigrams and tags > _MAX_PAIRED_TAGS:
        raise NerError(
            f"{templates.bigrams[0].where}: a B template that reads the text allows {_MAX_PAIRED_TAGS} tags, and "
            f"there are {tags}. Make it a U template, or use fewer tags with --tag_scheme iob2."
        )
