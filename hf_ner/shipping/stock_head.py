"""Decoding the logits of a stock token classifier."""

from collections.abc import Iterator, Sequence
from dataclasses import field
from typing import Any, Self

import torch
from torch import Tensor

from hf_ner.modeling.head_crf import TaggingConfig, TagSet, doubted_words, spans_by_row
from hf_ner.modeling.model import Head
from hf_ner.modeling.spans import Span
from hf_ner.shipping.stock_tags import Reading, readings, tag_columns


class StockConfig(TaggingConfig):
    """`stock_tags` names the checkpoint's outputs. `id2label` holds the well-formed tags that they are read as."""

    model_type = "hf-ner-stock"

    stock_tags: list[str] = field(default_factory=list)

    @classmethod
    def for_tags(cls, tags: Sequence[str], **settings: Any) -> Self:
        columns = tag_columns(tags)
        scheme = "BIOES" if any(prefix in "ES" for prefix, _ in columns) else "BIO"
        labels = list(dict.fromkeys(name for _, name in columns))
        settings.update(stock_tags=list(tags), labels=labels, tag_scheme=scheme)
        return cls(**settings)


class StockHead(Head):
    """Has no weights: its features are the checkpoint's own logits.

    Nothing in a checkpoint tells IOB1 from IOB2, so each text is decoded under the one that fits its logits better.
    """

    def __init__(self, config: Any, hidden_size: int) -> None:
        super().__init__(config, hidden_size)
        self.readings = readings(config.stock_tags, TagSet(config.labels, config.tag_scheme))

    def decode(self, features: Tensor, mask: Tensor, min_score: float | None = None) -> list[list[Span]]:
        found, scores = [], []
        for reading, rows in self._rows_by_reading(features, mask):
            spans, probabilities = reading.best_spans(features[rows], mask[rows])
            found.append(torch.cat([rows[spans[:, :1]], spans[:, 1:]], dim=1))
            scores.append(probabilities)
        return spans_by_row(torch.cat(found), torch.cat(scores), len(mask))

    def near_misses(self, features: Tensor, mask: Tensor, probability: float) -> list[list[Span]]:
        return doubted_words(*self.tag_words(features, mask), mask, probability)

    def tag_words(self, features: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        tags, scores = torch.zeros_like(mask, dtype=torch.long), features.new_zeros(mask.shape)
        for reading, rows in self._rows_by_reading(features, mask):
            tags[rows], scores[rows] = reading.tag_words(features[rows], mask[rows])
        return tags, scores

    def _rows_by_reading(self, features: Tensor, mask: Tensor) -> Iterator[tuple[Reading, Tensor]]:
        log_probabilities = features.log_softmax(-1)  # Sums of raw logits would lose digits on a long text.
        best = torch.stack([reading.fit(log_probabilities, mask) for reading in self.readings]).argmax(0)  # (batch,)
        for index in best.unique().tolist():
            yield self.readings[index], (best == index).nonzero()[:, 0]
