"""The settings that the nested heads share."""

from typing import ClassVar

from .configuration import NerConfig, SizeOptions
from .options import option
from .spans import Overlap

# Until a model has seen data, and on data with only short entities, it still reaches this far.
_MIN_WIDTH = 8


class NestedConfig(SizeOptions, NerConfig):
    nested: ClassVar = True

    overlap: Overlap | None = option(
        None, "How predicted entities may overlap. By default, as those in the training data do."
    )

    def allowed_overlap(self) -> Overlap:
        return self.overlap or self.observed.overlap


class WidthLimitedConfig(NestedConfig):
    max_span_width: int | None = option(
        None, "The most words in an entity. By default, as in the longest one in training.", within=(1, 10_000)
    )

    def widest_entity(self) -> int:
        return self.max_span_width or max(self.observed.longest_entity, _MIN_WIDTH)
