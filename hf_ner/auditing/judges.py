"""Models that say which of two labellings of a text they find likelier, and by how much."""

import math
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch

from hf_ner.classic.model import ClassicModel
from hf_ner.classic.tags import Scores
from hf_ner.classic.training import encode_tags
from hf_ner.data.example import Entity, Example
from hf_ner.data.flattening import flattened
from hf_ner.data.tagging import ColumnText
from hf_ner.modeling.entities import Recognizer
from hf_ner.modeling.heads import label_counts
from hf_ner.modeling.model import Targets
from hf_ner.modeling.spans import Document, Range
from hf_ner.modeling.text import overlapping
from hf_ner.modeling.windows import BUFFER_WORDS, buffers
from hf_ner.models.base import PretrainedNerModel
from hf_ner.training.rows import RowBuilder

# With these settings, the loss of every head is the negative log-likelihood of the labels.
_PLAIN_LOSS = {"focal_gamma": 0.0, "class_weights": "none", "type_smoothing": 0.0}


class Choice(NamedTuple):
    """One text with the labels that it has, and with those that a model would give it."""

    given: Example
    suggested: Example


class Judge(ABC):
    """A trained model. It has learned the `types`, and of nested entities only the layer `flatten`, if that is set."""

    ner: Recognizer
    types: Collection[str]
    flatten: str | None

    @abstractmethod
    def log_odds(self, choices: Iterable[Choice]) -> Iterator[float]:
        """For each choice, the log of how many times likelier the suggested labels are than the given ones.

        Labels are read as whole words. It is NaN where the model has no way to spell them.
        """

    def can_find(self, example: Example, entity: Entity) -> bool:
        return not entity.fragments

    def learnable(self, example: Example) -> list[Entity]:
        """The labels of the sort that the model was trained on. It has nothing to say of any other."""
        entities = [entity for entity in example.entities if entity.label in self.types]
        entities = [entity for entity in entities if self.can_find(example, entity)]
        return [entity for *_, entity in flattened([(e.start, e.end, e) for e in entities], self.flatten)]


class NeuralJudge(Judge):
    """Asks the head for its loss on both labellings, so it serves every head. It changes `model`'s settings."""

    def __init__(self, model: PretrainedNerModel, flatten: str | None) -> None:
        config = model.config
        config.update({name: value for name, value in _PLAIN_LOSS.items() if name in config.options()})
        self.model, self.flatten, self.tagger = model.eval(), flatten, model.tagger()
        self.ner = Recognizer(self.tagger)
        self.types = {label for label, count in zip(config.labels, label_counts(config), strict=True) if count}
        self.rows = RowBuilder(
            self.tagger.text_encoder,
            {label: index for index, label in enumerate(config.labels)},
            missing_rows={},
            flatten=flatten,
            max_width=config.max_width,
            max_depth=(getattr(config, "max_depth", None) or config.nesting.depth) if config.nested else 1,
            discontinuous=config.discontinuous,
        )

    def can_find(self, example: Example, entity: Entity) -> bool:
        if entity.fragments and not self.rows.discontinuous:
            return False
        widest, name = self.rows.max_width, Document(example.text[entity.start : entity.end])
        return widest is None or len(self.rows.encoder.split(name)) <= widest

    def log_odds(self, choices: Iterable[Choice]) -> Iterator[float]:
        encoder = self.rows.encoder
        split = ((choice, encoder.split(Document(choice.given.text, choice.given.words))) for choice in choices)
        for buffer in buffers(split, lambda text: len(text[1]), BUFFER_WORDS):
            encoded = (encoder.encode(Document(given.text, given.words), words) for (given, _), words in buffer)
            features = self.tagger.features([window for text in encoded for window in encoder.cut(text)], None)
            for (choice, words), own in zip(buffer, features.split([len(words) for _, words in buffer]), strict=True):
                yield self._loss(choice.given, words, own) - self._loss(choice.suggested, words, own)

    @torch.no_grad()
    def _loss(self, example: Example, words: Sequence[Range], features: torch.Tensor) -> float:
        rows = [(0, *span) for span in self.rows.spans(example, words, Counter())]
        spans = torch.tensor(rows, dtype=torch.long, device=features.device).view(-1, 4)
        mask = features.new_ones(1, len(words), dtype=torch.bool)
        return self.model.classifier.loss(features[None].float(), mask, Targets(spans)).item()


class ClassicJudge(Judge):
    """Compares the scores of two paths of tags, whose normaliser is the same."""

    def __init__(self, model: ClassicModel, flatten: str | None) -> None:
        self.model, self.ner, self.types, self.flatten = model, Recognizer(model), model.config.labels, flatten
        self.scheme = model.config.training.get("tag_scheme", "bioes")
        self.tag_ids = {name: number for number, name in enumerate(model.config.tags)}

    def log_odds(self, choices: Iterable[Choice]) -> Iterator[float]:
        for choice in choices:
            sentence = self.model.split(ColumnText.from_example(choice.given))
            paths = [self._path(example, sentence.words) for example in choice]
            yield _gain(self.model.scores([sentence]), *paths)

    def _path(self, example: Example, words: Sequence[Range]) -> np.ndarray:
        """(words,): the number of each tag, or -1 for one that the model lacks."""
        spans = sorted((*overlapping(words, entity.start, entity.end), entity.label) for entity in example.entities)
        tags = encode_tags([span for span in spans if span[0] < span[1]], len(words), self.scheme)
        return np.array([self.tag_ids.get(tag, -1) for tag in tags])


def _gain(scores: Scores, old: np.ndarray, new: np.ndarray) -> float:
    """How much more the path `new` scores than `old`. It is NaN if the model has no way to take one of them."""
    is_changed = old != new
    if (old[is_changed] < 0).any() or (new[is_changed] < 0).any():
        return math.nan
    transitions = np.broadcast_to(scores.transitions, (len(old), *scores.transitions.shape[-2:]))
    (words,), (steps,) = is_changed.nonzero(), (is_changed[:-1] | is_changed[1:]).nonzero()

    def total(tags: np.ndarray) -> float:
        ends = np.array([scores.start[tags[0]], scores.end[tags[-1]]])[is_changed[[0, -1]]]
        parts = scores.emissions[words, tags[words]], transitions[steps + 1, tags[steps], tags[steps + 1]], ends
        return float(np.concatenate(parts).sum())

    return gain if math.isfinite(gain := total(new) - total(old)) else math.nan
