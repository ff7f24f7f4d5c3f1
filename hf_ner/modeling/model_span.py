"""Nested entities by scoring every span."""

from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from .configuration import option
from .head import Head, Targets
from .losses import ImbalanceOptions, class_weights, focal_loss
from .model import NerModel
from .nesting import WidthLimitedConfig
from .span_vectors import SpanVectors, ahead
from .spans import Span
from .tags import spans_by_row

# Nearly every span is no entity. Starting from that belief spares the first steps a flood of gradient.
_INITIAL_LOGIT = -6.0
# Cells of the table that are scored at once when decoding.
_CELL_BUDGET = 16_384


class BertSpanConfig(ImbalanceOptions, WidthLimitedConfig):
    model_type = "hf-ner-span"
    thresholded: ClassVar = True

    threshold: float | None = option(
        None, "Keep the spans that score at least this. By default, tuned on validation data.", within=(0.01, 1)
    )


class SpanHead(Head):
    def __init__(self, config: Any, hidden_size: int) -> None:
        super().__init__(config, hidden_size)
        self.spans = SpanVectors(hidden_size, config.head_size)
        self.factors = nn.Linear(hidden_size, 2 * config.head_size)
        self.types = nn.Linear(config.head_size, len(config.labels))

    def init_weights(self) -> None:
        nn.init.constant_(self.types.bias, _INITIAL_LOGIT)

    def forward(self, words: Tensor) -> Tensor:
        return torch.cat([self.spans(words), self.factors(words)], dim=-1)

    def logits(self, features: Tensor, width: int) -> Tensor:
        """(batch, words, width, types). Each type is a decision of its own, so a span can have several."""
        size = self.config.head_size
        parts, of_start, of_end = features.split([self.spans.feature_size, size, size], dim=-1)
        # A low-rank biaffine term, which lets the two boundaries be judged as a pair.
        vectors = self.spans.table(parts, width).addcmul(of_start[:, :, None], ahead(of_end, width))
        return self.types(nn.functional.gelu(vectors))

    def loss(self, features: Tensor, mask: Tensor, targets: Targets) -> Tensor:
        width = self._width(mask)
        logits, inside = self.logits(features, width), ahead(mask, width)
        rows, starts, ends, labels = targets.spans.unbind(1)
        is_gold = torch.zeros_like(logits, dtype=torch.bool)
        is_gold[rows, starts, ends - starts - 1, labels] = True
        losses = focal_loss(nn.functional.logsigmoid(torch.where(is_gold, logits, -logits)), self.config.focal_gamma)
        weights = class_weights(self.config.label_counts(), self.config.class_weights).to(losses)
        return (losses * torch.where(is_gold, weights, inside[..., None])).sum()

    def decode(self, features: Tensor, mask: Tensor, min_score: float | None = None) -> list[list[Span]]:
        threshold = min_score or self.config.threshold or self.config.tuned_threshold or 0.5
        width = self._width(mask)
        step = max(width, _CELL_BUDGET // (len(mask) * width))
        found, scores = [], []
        for first in range(0, mask.shape[1], step):
            reach = slice(first, first + step + width - 1)
            inside = ahead(mask[:, reach], width)
            probabilities = (self.logits(features[:, reach], width).sigmoid() * inside[..., None])[:, :step]
            rows, starts, widths, labels = cells = (probabilities >= threshold).nonzero(as_tuple=True)
            found.append(torch.stack([rows, first + starts, first + starts + widths + 1, labels], dim=1))
            scores.append(probabilities[cells])
        return [self.config.resolve(spans) for spans in spans_by_row(torch.cat(found), torch.cat(scores), len(mask))]

    def _width(self, mask: Tensor) -> int:
        return min(self.config.widest_entity(), mask.shape[1])


class BertSpanForNestedNER(NerModel):
    """Scores every start, width and type. The first choice for entities that nest, cross or share a span."""

    config_class = BertSpanConfig
    head_class = SpanHead
