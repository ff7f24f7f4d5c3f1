"""What the template CRF, the MEMM and the HMM have in common: their config, tagging, saving and card."""

import os
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from copy import copy
from dataclasses import asdict, dataclass, field, fields, replace
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from hf_ner.classic.saving import Contents, SavedFiles, save_folder
from hf_ner.classic.sentences import Sentence, split_sentence
from hf_ner.classic.tags import Scores, Tags
from hf_ner.modeling.errors import NerError
from hf_ner.modeling.spans import Document, Schema, Span, TagOptions
from hf_ner.modeling.windows import BUFFER_WORDS, batches_by_length, buffers
from hf_ner.shipping.cards import render_card
from hf_ner.shipping.hub import push_model

BATCH_WORDS = 8192
# A text with more scores than this is decoded in overlapping windows, which bounds the memory.
MAX_SCORES = 5_000_000
MARGIN_WORDS = 1000


@dataclass
class ClassicConfig:
    tags: list[str]
    document_context: ClassVar = False
    # The scheme whose illegal sequences are never decoded. None allows all, as CRF++ does.
    scheme: str | None = None
    word_rule: str = "words"
    # Whether words that a file or a caller gives are tagged as they are, not split further by `word_rule`.
    keeps_words: bool = False
    # Whether every spelling of a word (see `normalize`) is read alike, and invisible characters are passed over.
    normalize_text: bool = False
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

    @property
    def label_counts(self) -> dict[str, int]:
        return self.training_data.get("label_counts", {})

    @cached_property
    def schema(self) -> Schema:
        """An imported model, or one of format 1, does not know which types run across lines, so any may."""
        seen, labels = self.training_data, self.labels
        return Schema(labels, splits_words=seen.get("cuts_given_words", False), multiline=seen.get("multiline", labels))


class _Window(NamedTuple):
    """Some words of text number `text`, or usually all. It reports the spans that start in its `own` words."""

    text: int
    sentence: Sentence
    own: range


class ClassicModel(ABC):
    """A `Tagger` that runs on the CPU. A subclass scores sentences, and says what is saved of it."""

    kind: ClassVar[str]
    lists_words: ClassVar = True
    config: ClassicConfig
    transitions: NDArray[np.floating]  # (K, K), [from, to]
    states: int  # how many scores a word has in the lattice
    card: str | None = None
    # The last of a file's columns that the input has to bring, or 0 if raw text will do.
    required_column = 0

    @abstractmethod
    def scores(self, sentences: Sequence[Sentence]) -> Scores:
        """The scores of sentences that each have a word at least."""

    @abstractmethod
    def strongest_features(self, count: int) -> dict[str, dict[str, float]]:
        """For each tag, the `count` features that speak most for it, with their weights."""

    @abstractmethod
    def _hashed(self, config: ClassicConfig) -> Self: ...

    @abstractmethod
    def _contents(self) -> Contents: ...

    @classmethod
    @abstractmethod
    def _from_files(cls, config: ClassicConfig, files: SavedFiles) -> Self: ...

    @property
    def model(self) -> Self:
        """What a pipeline saves and pushes."""
        return self

    @property
    def schema(self) -> Schema:
        return self.config.schema

    def prepared(self, sentence: Sentence) -> Sentence:
        """As the model reads it. Stops if the sentence lacks the `required_column`."""
        return sentence

    def split(self, document: Document) -> Sentence:
        config = self.config
        return self.prepared(split_sentence(document, config.word_rule, config.keeps_words, config.normalize_text))

    def tag(self, documents: Iterable[Document], options: TagOptions) -> Iterator[list[Span]]:
        for sentences in buffers(map(self.split, documents), lambda sentence: len(sentence.words) + 1, BUFFER_WORDS):
            windows, found = list(self._windows(sentences)), [list[Span]() for _ in sentences]
            for batch in batches_by_length([len(window.sentence.words) for window in windows], BATCH_WORDS):
                scores = self.scores([windows[index].sentence for index in batch])
                for index, spans in zip(batch, self.config.tag_set.decode(scores, options), strict=True):
                    text, (_, words, *_), own = windows[index]
                    found[text] += (span.in_characters(words) for span in spans if span.start in own)
            yield from found

    def _windows(self, sentences: Sequence[Sentence]) -> Iterator[_Window]:
        size = max(MAX_SCORES // self.states, 2 * MARGIN_WORDS)
        for index, sentence in enumerate(sentences):
            for start in range(0, len(sentence.words), size):
                left = min(start, MARGIN_WORDS)
                yield _Window(index, sentence.part(start - left, start + size + MARGIN_WORDS), range(left, left + size))

    def hashed(self) -> Self:
        """A copy that tags alike, and holds hashes in place of the words of its training data and dictionaries."""
        return self if self.config.hashed else self._hashed(replace(self.config, hashed=True))

    def transition_table(self) -> tuple[list[str], list[list[float | None]]]:
        """The tags, and the score of each step between two. A step that is never taken has None."""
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
        run = {"contents": {}, "scores": {}, **run}
        return render_card(
            Path(__file__).with_name("card.md.jinja"),
            name=name,
            kind=self.kind,
            library="hf-ner",
            config=self.config,
            settings=self.config.training,
            packages=("scipy", "torch"),
            details={"columns": self.required_column},
            **run,
        )
