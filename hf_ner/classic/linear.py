"""The template CRF and the MEMM: the same features and weights, normalised over a sentence or at each word."""

from abc import abstractmethod
from collections.abc import Sequence
from itertools import compress
from typing import NamedTuple, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from hf_ner.classic.features import Expansion, Extractor, Template, Templates, feature_matrix
from hf_ner.classic.lattice import Lattice, mask_of, previous_tags
from hf_ner.classic.model import ClassicConfig, ClassicModel
from hf_ner.classic.saving import Contents, SavedFiles
from hf_ner.classic.sentences import DictionaryColumn, Sentence
from hf_ner.classic.vocabulary import Ids, Vocabulary
from hf_ner.modeling.chain import IGNORE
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

    def scores(self, ids: Ids, mask: NDArray[np.bool_]) -> Tensor:
        """(B, L, width)."""
        return torch.from_numpy(feature_matrix(ids, mask, len(self.values)) @ self.values).unflatten(0, mask.shape)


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
    @abstractmethod
    def loss(emissions: Tensor, transitions: Tensor, tags: Tensor) -> Tensor:
        """The negative log-likelihood of `tags` (B, L), summed. The scores are as a `Lattice` takes them."""

    @staticmethod
    def normalised(emissions: Tensor, transitions: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        return emissions, transitions

    def lattice(self, sentences: Sequence[Sentence]) -> Lattice:
        mask = mask_of([len(sentence.words) for sentence in sentences])
        unigrams, bigrams = self.extractor.ids(sentences, self.unigrams.ids, self.bigrams.ids)
        transitions = torch.from_numpy(self.transitions)
        if self.extractor.templates.bigrams:
            transitions = transitions + self.bigrams.scores(bigrams, mask).unflatten(2, transitions.shape)
        emissions, words = self.unigrams.scores(unigrams, mask), torch.from_numpy(mask)
        return Lattice(*self.normalised(emissions, transitions, words), words, legal=self.config.tag_set.constraints)

    def checked(self, sentence: Sentence) -> Sentence:
        self.extractor.check(sentence)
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

    @staticmethod
    def loss(emissions: Tensor, transitions: Tensor, tags: Tensor) -> Tensor:
        return -Lattice(emissions, transitions, tags != IGNORE).log_likelihood(tags).double().sum()


class Memm(LinearModel):
    """A classifier of each tag, given the text and the tag before it."""

    kind = "memm"

    @staticmethod
    def loss(emissions: Tensor, transitions: Tensor, tags: Tensor) -> Tensor:
        previous = previous_tags(tags)
        if transitions.dim() == 2:
            after = functional.embedding(previous, transitions)  # (B, L, K)
        else:
            after = transitions.take_along_dim(previous[:, :, None, None], dim=2)[:, :, 0]
        logits = emissions + functional.pad(after[:, 1:], (0, 0, 1, 0))
        return functional.cross_entropy(logits.flatten(0, 1), tags.flatten(), reduction="none").double().sum()

    @staticmethod
    def normalised(emissions: Tensor, transitions: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        """A word's normaliser depends on the tag before it alone, so it comes off that tag's emission."""
        if transitions.dim() == 2:
            totals = (emissions.double().softmax(2) @ transitions.double().exp().T).log().float()
            emissions = emissions.log_softmax(2)
        else:
            totals = (emissions[:, :, None] + transitions).logsumexp(3)  # (B, L, K), by the previous tag
        return emissions - functional.pad((totals * mask[..., None])[:, 1:], (0, 0, 0, 1)), transitions


def check_tag_count(templates: Templates, tags: int) -> None:
    if templates.bigrams and tags > _MAX_PAIRED_TAGS:
        raise NerError(
            f"{templates.bigrams[0].where}: a B template that reads the text allows {_MAX_PAIRED_TAGS} tags, and "
            f"there are {tags}. Make it a U template, or use fewer tags with --tag_scheme iob2."
        )
