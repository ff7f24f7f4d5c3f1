"""What a classic model's config.json holds."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, ClassVar

from hf_ner.classic.tags import Tags
from hf_ner.modeling.configuration import Observed
from hf_ner.modeling.spans import Overlap, Span, keep_compatible

FORMAT_VERSION = 1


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

    @cached_property
    def meaning(self) -> Tags:
        return Tags(self.tags, self.scheme)

    @property
    def labels(self) -> list[str]:
        return self.meaning.labels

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
