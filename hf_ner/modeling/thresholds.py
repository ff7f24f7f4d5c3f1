"""The setting of the heads that keep only the spans above some score."""

from collections.abc import Iterable
from typing import ClassVar

from .configuration import NerConfig
from .options import option
from .spans import Span


class ThresholdedConfig(NerConfig):
    thresholded: ClassVar = True
    untuned_threshold: ClassVar[float]

    threshold: float | None = option(
        None, "Keep the spans that score at least this. By default, tuned on validation data.", within=(0, 1)
    )

    def threshold_in_use(self) -> float:
        choices = self.threshold, self.tuned_threshold, self.untuned_threshold
        return next(value for value in choices if value is not None)

    def sure_spans(self, spans: Iterable[Span], threshold: float) -> Iterable[Span]:
        return (span for span in spans if span.score >= threshold)
