"""What the template CRF, the MEMM and the HMM have in common: their config, tagging, saving and card."""

import os
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from copy import copy
from dataclasses import asdict, dataclass, field, fields, replace
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray

from hf_ner.classic.lattice import Lattice, Tags
from hf_ner.classic.saving import Contents, SavedFiles, save_folder
from hf_ner.classic.sentences import Sentence, split_sentence
from hf_ner.data.tagging import ColumnText
from hf_ner.modeling.errors import NerError
from hf_ner.modeling.nesting import Observed
from hf_ner.modeling.spans import Overlap, Span, keep_compatible
from hf_ner.models.base import TransitionTable
from hf_ner.shipping.cards import render_card
from hf_ner.shipping.hub import push_model


@dataclass
class ClassicConfig:
    """Its methods are those of `NerConfig` that documents and reports call."""

    tags: list[str]
    document_context: ClassVar = False
    # The scheme whose illegal sequences are never decoded. None allows all, as CRF++ does.
    scheme: str | None = None
    word_rule: str = "words"
    # Whether words that a file or a caller gives are tagged as they are, not split further by `word_rule`.
    keeps_words: bool = False
    # The built-in columns that stand in for columns 1, 2... of the training file.
    column_names: list[str] = field(default_factory=list)
    training_data: dict[str, Any] = field(default_factory=dict)
    # The settings and figures of the run. Nothing depends on them.
    training: dict[str, Any] = field(default_factory=dict)
    # Whether the model holds digests in place of its words, as one that was pushed does.
    hashed: bool = False

    @cached_property
    def tag_set(self) -> Tags:
        return Tags(self.tags, self.scheme)

    @property
    def labels(self) -> list[str]:
        return self.tag_set.labels

    @cached_property
    def observed(self) -> Observed:
        return Observed(**self.training_data)

    def parents(self) -> dict[str, str]:
        return {}

    def allowed_overlap(self) -> Overlap:
        return "flat"

    def resolve(self, spans: Iterable[Span]) -> list[Span]:
        """The spans that are left when, best first, each rules out those that overlap it."""
        ranked = sorted(spans, key=lambda span: -span.score)
        return [ranked[index] for index in keep_compatible((span[:2] for span in ranked), "flat")]


class ClassicModel(ABC):
    """A subclass scores sentences as a `Lattice`, and says what is saved of it."""

    kind: ClassVar[str]
    lists_words: ClassVar = True
    config: ClassicConfig
    transitions: NDArray[np.floating]  # (K, K), [from, to]
    card: str | None = None
    # The last of a file's columns that the input has to bring, or 0 if raw text will do.
    required_column = 0

    @abstractmethod
    def lattice(self, sentences: Sequence[Sentence]) -> Lattice:
        """The scores of sentences that each have a word at least."""

    @abstractmethod
    def _strongest_features(self, count: int) -> dict[str, dict[str, float]]: ...

    @abstractmethod
    def _hashed(self, config: ClassicConfig) -> Self: ...

    @abstractmethod
    def _contents(self) -> Contents: ...

    @classmethod
    @abstractmethod
    def _from_files(cls, config: ClassicConfig, files: SavedFiles) -> Self: ...

    @property
    def states(self) -> int:
        """How many scores a word has in the lattice."""
        return len(self.config.tags)

    def checked(self, sentence: Sentence) -> Sentence:
        """Stops if the sentence lacks the `required_column`."""
        return sentence

    def split(self, source: ColumnText) -> Sentence:
        return self.checked(split_sentence(source, self.config.word_rule, self.config.keeps_words))

    def strongest_features(self, count: int) -> dict[str, dict[str, float]]:
        """For each tag, the `count` features that speak most for it, with their weights."""
        if self.config.hashed:
            raise NerError(
                "This model was pushed with hashes in place of its words, so its features cannot be listed. "
                "Give the folder that training wrote."
            )
        return self._strongest_features(count)

    def hashed(self) -> Self:
        """A copy that tags alike, and holds hashes in place of the words of its training data and dictionaries."""
        return self if self.config.hashed else self._hashed(replace(self.config, hashed=True))

    def transition_table(self) -> TransitionTable:
        legal = self.config.tag_set.constraints.transitions & (self.transitions > -float("inf"))
        rows = zip(self.transitions.tolist(), legal.tolist(), strict=True)
        return self.config.tags, [[score if ok else None for score, ok in zip(*row, strict=True)] for row in rows]

    @classmethod
    def load(cls, files: SavedFiles) -> Self:
        names = [field.name for field in fields(ClassicConfig)]
        if missing := [name for name in names if name not in files.config]:
            raise NerError(f"The config.json of {files.name} lacks {', '.join(missing)}. Copy or train it again.")
        try:
            model = cls._from_files(ClassicConfig(**{name: files.config[name] for name in names}), files)
        except NerError:
            raise
        except (KeyError, TypeError, ValueError) as error:
            raise NerError(f"The files of {files.name} do not belong together. Copy or train it again.") from error
        model.card = files.card()
        return model

    def save_pretrained(self, save_directory: str | os.PathLike[str]) -> None:
        config = {"model_type": f"hf-ner-{self.kind}", **asdict(self.config)}
        save_folder(save_directory, config, self._contents(), self.card)

    def push_to_hub(self, repo_id: str, **options: Any) -> str:
        """Uploads the model and its card, to a repo that is private if it is new. Returns the commit's URL."""
        with_card = copy(self)
        with_card.card = self.card or self.render_card(repo_id)
        return push_model(with_card, repo_id, **options)

    def render_card(self, name: str, **run: Any) -> str:
        """`run` has what `cards.render_card` takes about the data and the scores."""
        return render_card(
            Path(__file__).with_name("card.md.jinja"),
            name=name,
            kind=self.kind,
            library="hf-ner",
            config=self.config,
            settings=self.config.training,
            packages=("scipy", "torch"),
            details={"columns": self.required_column},
            **{"contents": {}, "scores": {}} | run,
        )
