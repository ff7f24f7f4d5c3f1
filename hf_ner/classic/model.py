"""What the template CRF, the MEMM and the HMM have in common."""

import os
from collections.abc import Sequence
from copy import copy
from dataclasses import asdict
from typing import Any, ClassVar, Self

from hf_ner.classic.card import write_card
from hf_ner.classic.configuration import FORMAT_VERSION, ClassicConfig
from hf_ner.classic.lattice import Lattice
from hf_ner.classic.sentences import Sentence, split_sentence
from hf_ner.classic.storage import Contents, SavedFiles, save_folder
from hf_ner.data.tagging import ColumnText
from hf_ner.modeling.configuration import MODEL_TYPE_PREFIX
from hf_ner.modeling.head import TransitionTable
from hf_ner.shipping.cards import CARD_NAME
from hf_ner.shipping.hub import push_model


class ClassicModel:
    """A subclass scores sentences as a `Lattice`, and says which files it is saved as."""

    kind: ClassVar[str]
    transitions: Any  # (K, K), [from, to]

    def __init__(self, config: ClassicConfig) -> None:
        self.config = config
        self.card: str | None = None

    def lattice(self, sentences: Sequence[Sentence]) -> Lattice:
        """For sentences that each have a word at least."""
        raise NotImplementedError

    def strongest_features(self, count: int) -> dict[str, list[tuple[str, float]]]:
        """For each tag, the `count` features that speak most for it, with their weights."""
        raise NotImplementedError

    def contents(self) -> Contents:
        raise NotImplementedError

    @classmethod
    def from_files(cls, config: ClassicConfig, files: SavedFiles) -> Self:
        raise NotImplementedError

    @property
    def states(self) -> int:
        """How many scores a word has in the lattice."""
        return len(self.config.tags)

    def unbuildable_columns(self) -> list[int]:
        """The columns that the model reads and that raw text cannot give."""
        return []

    def check(self, sentence: Sentence) -> None:
        """Stops if the sentence lacks one of those columns."""

    def split(self, source: ColumnText) -> Sentence:
        sentence = split_sentence(source, self.config.word_rule, self.config.keeps_words)
        self.check(sentence)
        return sentence

    def transition_table(self) -> TransitionTable:
        legal = self.config.meaning.constraints.transitions & (self.transitions > -float("inf"))
        rows = zip(self.transitions.tolist(), legal.tolist(), strict=True)
        return self.config.tags, [[score if ok else None for score, ok in zip(*row, strict=True)] for row in rows]

    def save_pretrained(self, save_directory: str | os.PathLike[str]) -> None:
        config = {"model_type": MODEL_TYPE_PREFIX + self.kind, "format_version": FORMAT_VERSION, **asdict(self.config)}
        arrays, files = self.contents()
        save_folder(
            save_directory, config, Contents(arrays, {**files, **({CARD_NAME: self.card} if self.card else {})})
        )

    def push_to_hub(self, repo_id: str, **options: Any) -> str:
        """Uploads the model and its card, to a repo that is private if it is new. Returns the commit's URL."""
        with_card = copy(self)
        with_card.card = self.card or write_card(self, repo_id)
        return push_model(with_card, repo_id, **options)
