"""Words that look like a dictionary's names, and so may be names that it lacks.

A student that takes every unlisted word for outside learns the list by heart. Under partial labels it does too, only
later, since the same names are missing every time. With the lookalikes unknown, it can only learn what names are like.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace
from itertools import compress
from random import Random

import numpy as np
import torch

from hf_ner.data.example import Example
from hf_ner.labelling.distillation import sample
from hf_ner.modeling.pipeline import NerPipeline
from hf_ner.modeling.spans import Document, Range, join_fragments
from hf_ner.modeling.subwords import letter_case
from hf_ner.modeling.text import overlapping
from hf_ner.modeling.windows import BUFFER_WORDS, buffers
from hf_ner.models.classes import BertCrfForTokenClassification

_SAMPLE = 2000
# A few dozen names would overfit a covariance that was not shrunk, by so many times the mean variance.
_SHRINKAGE = 10
# The length of a word's vector of letter case, against that of the encoder's.
_CASE_WEIGHT = 0.25
# On a scale where the average word has 0, and a name that was held out has 1.
_LEAST_LIKENESS = 0.4


class Lookalikes:
    """A linear discriminant between the names and all words, on the vectors of `encoder`, which is not trained."""

    def __init__(self, encoder: str, device: torch.device | None = None) -> None:
        model = BertCrfForTokenClassification.from_encoder_pretrained(encoder, labels=["name"], word_rule="words")
        model.classifier.output = torch.nn.Identity()
        self._tagger = NerPipeline(model.eval(), device=device).tagger

    def mark(self, examples: Iterable[Example], types: Collection[str]) -> Iterator[Example]:
        """`examples`, in which the words like their entities of `types` are unknown. It reads them three times."""
        if (discriminant := self._fit(examples, types)) is None:
            yield from examples
            return
        weights, threshold = discriminant
        for example, words, vectors in self._encode(examples):
            is_like = vectors @ weights > threshold
            for entity in example.entities:
                is_like[slice(*overlapping(words, entity.start, entity.end))] = False
            unknown = join_fragments(example.text, [*example.unknown, *compress(words, is_like)])
            yield replace(example, unknown=tuple(unknown))

    def _fit(self, examples: Iterable[Example], types: Collection[str]) -> tuple[np.ndarray, float] | None:
        """The weights and the threshold, or None if the names have nothing in common."""
        by_type = self._name_vectors(examples, types)
        if sum(map(len, by_type)) < 2:
            return None
        mean, covariance = self._moments(sample(examples, _SAMPLE, Random(0)))
        # Each of the encoder's dimensions counts alike, since some encoders have a few huge ones.
        variances = covariance.diagonal().copy()
        variances[-4:] = 1 / (_CASE_WEIGHT**2 * len(variances))
        precision = np.linalg.inv(covariance + _SHRINKAGE * np.diag(variances))

        names = np.concatenate(by_type) - mean  # (names, size)
        shares = np.concatenate([np.full(len(own), 1 / (len(own) * len(by_type))) for own in by_type])
        weights = precision @ (shares @ names)
        # Each name's score under the weights that the other names give.
        held_out = (names @ weights - shares * (names @ precision * names).sum(1)) / (1 - shares)
        scale = shares @ held_out
        return (weights, mean @ weights + _LEAST_LIKENESS * scale) if scale > 0 else None

    def _name_vectors(self, examples: Iterable[Example], types: Collection[str]) -> list[np.ndarray]:
        """For each type that has any, (names, size): the mean vector of each distinct name."""
        matched = (example for example in examples if any(entity.label in types for entity in example.entities))
        sums: dict[str, dict[str, np.ndarray]] = defaultdict(dict)
        for example, words, vectors in self._encode(sample(matched, _SAMPLE, Random(0))):
            for entity in example.entities:
                own = vectors[slice(*overlapping(words, entity.start, entity.end))]
                if entity.label in types and len(own):
                    name, total = entity.text_in(example.text).casefold(), np.append(own.sum(0), len(own))
                    sums[entity.label][name] = sums[entity.label].get(name, 0) + total
        return [np.stack([total[:-1] / total[-1] for total in own.values()]) for own in sums.values()]

    def _moments(self, examples: Iterable[Example]) -> tuple[np.ndarray, np.ndarray]:
        """The mean and the covariance of their words' vectors."""
        count, total, products = 0, np.zeros(1), np.zeros(1)
        for buffer in buffers((vectors for *_, vectors in self._encode(examples)), len, BUFFER_WORDS):
            vectors = np.concatenate(buffer, dtype=float)
            count, total, products = count + len(vectors), total + vectors.sum(0), products + vectors.T @ vectors
        return total / count, products / count - np.outer(total, total) / count**2

    def _encode(self, examples: Iterable[Example]) -> Iterator[tuple[Example, list[Range], np.ndarray]]:
        """Each example with its words and their vectors (words, size), of which the last four tell letter case."""
        encoder = self._tagger.text_encoder
        texts = ((example, encoder.split(Document(example.text, example.words))) for example in examples)
        for buffer in buffers(texts, lambda text: len(text[1]) + 1, BUFFER_WORDS):
            encoded = (encoder.encode(Document(example.text, example.words), words) for example, words in buffer)
            windows = [window for text in encoded for window in encoder.cut(text)]
            size = self._tagger.model.classifier.hidden_size
            features = self._tagger.features(windows, None) if windows else torch.empty(0, size)
            for (example, words), own in zip(buffer, features.split([len(words) for _, words in buffer]), strict=True):
                cases = np.eye(4, dtype=np.float32)[[letter_case(example.text[start:end]) for start, end in words]]
                yield example, words, np.hstack([own.float().numpy(force=True), cases])
