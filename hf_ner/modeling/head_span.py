"""Nested entities by scoring every span."""

from collections.abc import Iterable, Iterator
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from .errors import option
from .heads import (
    ImbalanceOptions,
    NestedHead,
    NestedModel,
    SpanVectors,
    ThresholdedConfig,
    WidthLimitedConfig,
    ahead,
    class_weights,
    focal_loss,
    log_unlabelled,
)
from .model import Targets
from .span_decoding import SpanDecoder, sure_spans
from .spans import Span

# Nearly every span is no entity. Starting from that belief spares the first steps a flood of gradient.
_INITIAL_LOGIT = -6.0
# A CPU takes a few widths at a time: that stays in its cache, and skips most spans that run past the end.
_CPU_BAND_CELLS = 2048


class BertSpanConfig(ImbalanceOptions, ThresholdedConfig, WidthLimitedConfig):
    model_type = "hf-ner-span"
    untuned_threshold: ClassVar = 0.5
    head_defaults: ClassVar = {"pooling": "mean", "word_dropout": 0.1}

    inner_threshold_share: float = option(
        0.6, "A span inside one that is kept needs only this share of the threshold.", within=(0.1, 1)
    )

    def sure_spans(self, spans: Iterable[Span], threshold: float) -> Iterator[Span]:
        return sure_spans(spans, threshold, self.inner_threshold_share)


class SpanHead(NestedHead):
    decoder_class = SpanDecoder

    def __init__(self, config: Any, channels: int | None = None) -> None:
        super().__init__(config)
        self.spans = SpanVectors(self.hidden_size, config.head_size)
        self.factors = nn.Linear(self.hidden_size, 2 * config.head_size)
        self.types = nn.Linear(config.head_size, channels or len(config.labels))

    def init_weights(self) -> None:
        nn.init.constant_(self.types.bias, _INITIAL_LOGIT)

    def forward(self, words: Tensor) -> Tensor:
        return torch.cat([self.spans(words), self.factors(words)], dim=-1)

    def logits(self, features: Tensor, mask: Tensor) -> Tensor:
        """(texts, words, width, types). Each type is a decision of its own, so a span can have several."""
        size, width = self.config.head_size, self._width(mask)
        parts, of_start, of_end = features.split([self.spans.feature_size, size, size], dim=-1)
        in_bands = features.is_cpu and not torch.compiler.is_exporting()
        step = max(1, _CPU_BAND_CELLS // features.shape[:2].numel()) if in_bands else width
        offsets = range(width)
        bands, logits = [offsets[first : first + step] for first in offsets[::step]], []
        for band, vectors in zip(bands, self.spans.bands(parts, bands), strict=True):
            # A low-rank biaffine term, which lets the two boundaries be judged as a pair.
            vectors.addcmul_(of_start[:, : vectors.shape[1], None], ahead(of_end, band))
            logits.append(nn.functional.pad(self.types(nn.functional.gelu(vectors)), (0, 0, 0, 0, 0, band.start)))
        return torch.cat(logits, dim=2)

    def loss(self, features: Tensor, mask: Tensor, targets: Targets) -> Tensor:
        return self.table_loss(self.logits(features, mask), mask, targets)

    def table_loss(self, logits: Tensor, mask: Tensor, targets: Targets) -> Tensor:
        """For `logits` that have a channel for each type."""
        width = self._width(mask)
        inside = ahead(mask, range(width))
        rows, starts, ends, labels = targets.spans.unbind(1)
        is_gold = torch.zeros_like(logits, dtype=torch.bool)
        is_gold[rows, starts, ends - starts - 1, labels] = True
        # A span's label can be missing only if that holds over all of its words.
        missing = None if targets.missing is None else ahead(targets.missing, range(width)).cummin(2).values
        seen = torch.where(is_gold, nn.functional.logsigmoid(logits), log_unlabelled(logits, missing))
        losses = focal_loss(seen, self.config.focal_gamma)
        weights = class_weights(self.config).to(losses)
        return (losses * torch.where(is_gold, weights, inside[..., None])).sum()

    def decoder(self) -> SpanDecoder:
        config = self.config
        own = {"threshold": config.threshold_in_use(), "inner_share": config.inner_threshold_share}
        return self.decoder_class(**self.decoder_settings, widest=config.widest_entity(), **own)

    def steps(self) -> dict[str, tuple[Tensor, ...]]:
        firsts = torch.arange(3)
        return {"cells": (self(torch.zeros(9, self.hidden_size)), firsts, firsts + 5, torch.arange(5), torch.zeros(1))}

    def cells(
        self, features: Tensor, firsts: Tensor, stops: Tensor, steps: Tensor, floor: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The places (count, 4) in `logits` that are as likely as `floor`, and how likely, in some stretches of words.

        Args:
            features: (words, size).
            firsts, stops: (stretches,): where each starts and ends.
            steps: Counts the words of the longest.
            floor: (1,).
        """
        mask = firsts[:, None] + steps < stops[:, None]
        words = (firsts[:, None] + steps) * mask
        inside = ahead(mask, range(self._width(mask)))[..., None]
        probabilities = self.logits_at(features, words, mask).sigmoid() * inside
        places = (probabilities >= floor).nonzero()
        return places, probabilities[places.unbind(1)]

    def logits_at(self, features: Tensor, words: Tensor, mask: Tensor) -> Tensor:
        """`logits` for rows of consecutive `words`. Installed hf-ner has a compiled form of this for the CPU."""
        return self.logits(nn.functional.embedding(words, features), mask)

    def _width(self, mask: Tensor) -> int:
        """A graph has one width for texts of any length."""
        widest = self.config.widest_entity()
        return widest if torch.compiler.is_exporting() else min(widest, mask.shape[1])


class BertSpanForNestedNER(NestedModel):
    config_class, head_class = BertSpanConfig, SpanHead
