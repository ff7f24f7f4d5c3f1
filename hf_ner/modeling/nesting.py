"""The settings that the nested heads share."""

from typing import ClassVar, Literal

from .configuration import NerConfig, SizeOptions, option
from .spans import Span, keep_compatible

# Until a model has seen data, and on data with only short entities, it still reaches this far.
_MIN_WIDTH = 8


class NestedConfig(SizeOptions, NerConfig):
    nested: ClassVar = True

    overlap: Literal["flat", "nested", "crossing"] | None = option(
        None, "How predicted entities may overlap. By default, as those in the training data do."
    )

    def resolve(self, spans: list[Span]) -> list[Span]:
        """The spans that are left when, best first, each rules out those that may not overlap it."""
        observed = self.observed
        spans = sorted(spans, key=lambda span: -span.score)
        ranges = ((span.start, span.end) for span in spans)
        kept = keep_compatible(ranges, self.overlap or observed.overlap, repeats=observed.shared_spans)
        return [spans[index] for index in kept]


class WidthLimitedConfig(NestedConfig):
    max_span_width: int | None = option(
        None, "The most words in an entity. By default, as in the longest one in training.", within=(1, 10_000)
    )

    def widest_entity(self) -> int:
        return self.max_span_width or max(self.observed.longest_entity, _MIN_WIDTH)
