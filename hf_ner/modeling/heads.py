"""What the heads that score spans share: span vectors, thresholds, nesting, and losses for rare types."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

import torch
from torch import Tensor, nn
from torch.nn.functional import embedding, logsigmoid
from torch.nn.utils.rnn import pad_sequence

from .chain import IGNORE
from .errors import NerError, option
from .model import Head, NerConfig, NerModel, range_means
from .nesting import Observed
from .spans import Overlap, Schema, Span, TagOptions, as_labels, outer_first

ClassWeighting = Literal["none", "inverse", "effective"]

# Each short width has its own embedding, and longer ones share.
_WIDTH_BUCKETS = (1, 2, 3, 4, 5, 6, 7, 8, 10, 12, 16, 24, 32, 48, 64)
# On data with only short entities, a model still reaches this far.
_MIN_WIDTH = 8
# What a nested head allows for, until `NerTrainer` has shown it the data.
_UNOBSERVED = Observed(longest_entity=32, depth=3, overlap="nested")


@dataclass(kw_only=True, init=False, repr=False, eq=False)
class SizeOptions:
    head_size: int = option(256, "The width of the head's hidden vectors.", within=(1, 16_384))


@dataclass(kw_only=True, init=False, repr=False, eq=False)
class ImbalanceOptions:
    """The options of the heads that can lean towards hard or rare examples."""

    focal_gamma: float = option(0.0, "Focal loss exponent; 0 is cross-entropy.", within=(0, 10))
    class_weights: ClassWeighting = option(
        "none", "Weigh types by inverse frequency or by effective number, as hierarchical does."
    )
    effective_beta: float = option(
        0.998, "An effective-number weight stops falling at about 1 / (1 - beta) examples.", within=(0, 0.999999)
    )


class ThresholdedConfig(NerConfig):
    """For a head that keeps the spans above some score, which training sets as `tuned_threshold`."""

    untuned_threshold: ClassVar[float]

    tuned_threshold: float | None = None
    threshold: float | None = option(
        None, "Keep the spans that score at least this. By default, tuned on validation data.", within=(0, 1)
    )

    def threshold_in_use(self) -> float:
        choices = self.threshold, self.tuned_threshold, self.untuned_threshold
        return next(value for value in choices if value is not None)

    def sure_spans(self, spans: Iterable[Span], threshold: float) -> Iterable[Span]:
        return (span for span in spans if span.score >= threshold)


class NestedConfig(SizeOptions, NerConfig):
    """`id2label` lists the types."""

    nested: ClassVar = True
    # So that `Trainer` hands `compute_metrics` the decoded spans alone.
    keys_to_ignore_at_inference: ClassVar = ["logits"]

    overlap: Overlap | None = option(
        None, "How predicted entities may overlap. By default, as those in the training data do."
    )

    @property
    def nesting(self) -> Observed:
        return Observed.of(self) if self.training_data else _UNOBSERVED

    @property
    def schema(self) -> Schema:
        seen = self.nesting
        return super().schema._replace(overlap=self.overlap or seen.overlap, shared_spans=seen.shared_spans)


class WidthLimitedConfig(NestedConfig):
    max_span_width: int | None = option(
        None, "The most words in an entity. By default, as in the longest one in training.", within=(1, 10_000)
    )

    def widest_entity(self) -> int:
        return self.max_span_width or max(self.nesting.longest_entity, _MIN_WIDTH)


class NestedHead(Head):
    """A head with no tag for each word."""

    def logits(self, features: Tensor, mask: Tensor) -> Tensor:
        """The head's raw scores, (texts, words, ...)."""
        raise NotImplementedError

    @property
    def decoder_settings(self) -> dict[str, Any]:
        """What every nested head tells its decoder."""
        schema = self.config.schema
        return {"labels": schema.labels, "overlap": schema.overlap, "shared_spans": schema.shared_spans}

    def read_labels(self, labels: Tensor, word_positions: Tensor) -> Tensor:
        if labels.ndim != 3:
            raise NerError("A nested head learns from spans, not tags. Batch them with hf_ner.DataCollatorForNer.")
        spans = super().read_labels(labels, word_positions).tolist()
        width = max((end - start for _, start, end, _ in spans), default=0)
        if width > (widest_entity(self.config) or width):
            raise NerError(f"An entity has {width} words. Build the model with max_span_width={width} or more.")
        return labels.new_tensor(sorted(spans, key=lambda span: (span[0], *outer_first(span[1:])))).view(-1, 4)

    @torch.compiler.disable
    def outputs(self, features: Tensor, mask: Tensor, word_positions: Tensor, shape: torch.Size) -> dict[str, Tensor]:
        if self.training:
            return {"logits": self.logits(features, mask)}
        decoded = self.decoder().decode(self.network(), features[mask], mask.sum(1).tolist(), TagOptions())
        found = [sorted(spans, key=outer_first) for spans in decoded]
        ids = {label: index for index, label in enumerate(self.config.labels)}
        rows = ([row for span in spans for row in as_labels(span.parts, ids[span.label])] for spans in found)
        spans = pad_sequence(
            [torch.tensor(row or [(IGNORE,) * 3]) for row in rows], batch_first=True, padding_value=IGNORE
        )
        return {"logits": self.logits(features, mask), "spans": spans.to(word_positions)}


class NestedModel(NerModel):
    # `Trainer` would count the numbers in the span labels, not the words.
    accepts_loss_kwargs = False


class SpanVectors(nn.Module):
    """Each word is projected once, as a start, an end and content. A span then costs only additions."""

    def __init__(self, hidden_size: int, size: int) -> None:
        super().__init__()
        self.feature_size = 3 * size
        self.projection = nn.Linear(hidden_size, self.feature_size)
        self.widths = nn.Embedding(len(_WIDTH_BUCKETS) + 1, size)

    def forward(self, words: Tensor) -> Tensor:
        return self.projection(words)

    def between(self, features: Tensor, rows: Tensor, starts: Tensor, ends: Tensor) -> Tensor:
        """Vectors (count, size) for some spans of `features` (batch, words, 3 × size)."""
        as_start, as_end, content = features.flatten(0, 1).chunk(3, dim=-1)
        firsts, stops = rows * features.shape[1] + starts, rows * features.shape[1] + ends
        total = as_start[firsts] + as_end[stops - 1] + range_means(content, firsts, stops)
        return total + self.width_vectors(ends - starts)

    def bands(self, features: Tensor, bands: Iterable[range]) -> Iterator[Tensor]:
        """For each band of offsets from a span's first word to its last, the vectors that `ahead` lays out."""
        as_start, as_end, content = features.chunk(3, dim=-1)
        through = content.cumsum(1)
        before = through - content
        for band in bands:
            widths = torch.arange(band.start + 1, band.stop + 1, device=features.device)
            starts = slice(features.shape[1] - band.start)
            shares = 1 / widths[:, None]
            # In place: a new table for each term would cost more than the sums.
            vectors = (as_start[:, starts, None] + ahead(as_end, band)).add_(self.width_vectors(widths))
            yield vectors.addcmul_(ahead(through, band), shares).addcmul_(before[:, starts, None], -shares)

    def from_starts(self, features: Tensor, starts: Tensor, width: int) -> Tensor:
        """Vectors (count, width, size) for every width from some starts in `features` (words, 3 × size).

        Those that run past the end of their text are junk.
        """
        widths = torch.arange(1, width + 1, device=features.device)
        lasts = (starts[:, None] + widths - 1).clamp(max=features.shape[0] - 1)
        as_start, as_end, content = features.chunk(3, dim=-1)
        edges = (embedding(starts, as_start)[:, None] + self.width_vectors(widths)).add_(embedding(lasts, as_end))
        averages = (widths <= widths[:, None]) / widths[:, None]  # (width, width): a product is faster than `cumsum`
        return edges.baddbmm(averages.to(edges).expand(starts.shape[0], -1, -1), embedding(lasts, content))

    def width_vectors(self, widths: Tensor) -> Tensor:
        return self.widths(torch.bucketize(widths, widths.new_tensor(_WIDTH_BUCKETS)))


def ahead(values: Tensor, band: range) -> Tensor:
    """A view (batch, words - band.start, len(band), ...) of `values[b, i + offset]`, which is zero past the end."""
    padding = values.new_zeros(values.shape[0], len(band) - 1, *values.shape[2:])
    return torch.cat([values[:, band.start :], padding], dim=1).unfold(1, len(band), 1).movedim(-1, 2)


def widest_entity(config: Any) -> int | None:
    """The most words that an entity can have, if the head has a limit."""
    return config.widest_entity() if hasattr(config, "widest_entity") else None


def label_counts(config: Any) -> list[int]:
    """How many training entities each type had."""
    counts = Observed.of(config).label_counts
    return counts + [0] * (len(config.labels) - len(counts))


def focal_loss(log_probabilities: Tensor, gamma: float) -> Tensor:
    """The loss for each log-probability of a right answer."""
    if not gamma:
        return -log_probabilities
    # The clamp keeps the gradient finite at probability 1 when gamma is under 1.
    return -log_probabilities * (-torch.expm1(log_probabilities)).clamp(min=1e-12) ** gamma


def log_unlabelled(logits: Tensor, missing: Tensor | None) -> Tensor:
    """The log-probability of seeing no label: there is no entity, or there is one and its label is `missing`."""
    if missing is None:
        return logsigmoid(-logits)
    return logsigmoid(-logits) - logsigmoid(-logits - missing)


def pooled_missing(missing: Tensor, config: Any, labels: list[int]) -> Tensor:
    """`missing` (batch, words) for an entity that may have any of `labels`, each as likely as in the training data."""
    counts = missing.new_tensor(label_counts(config))[labels].clamp(min=1)
    return (missing[..., labels] + (counts / counts.sum()).log()).logsumexp(-1).clamp(max=0)


def class_weights(config: Any) -> Tensor:
    """A weight for each of the config's labels, scaled so that the average training entity weighs 1."""
    sizes = torch.tensor(label_counts(config), dtype=torch.float64).clamp(min=1)
    worth = {"none": sizes**0, "inverse": sizes, "effective": 1 - config.effective_beta**sizes}[config.class_weights]
    return (sizes.sum() / (sizes / worth).sum() / worth).float()
