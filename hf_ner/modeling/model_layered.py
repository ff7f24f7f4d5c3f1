"""Nested entities as a stack of flat layers."""

from collections.abc import Iterator
from itertools import groupby
from typing import Any

import torch
from torch import Tensor, nn

from .chain import CRF
from .head import Head, Targets, TransitionTable
from .model import NerModel
from .nesting import NestedConfig
from .spans import Span, depths
from .tagging import ChainOptions, best_tags, doubted_words, transition_table
from .tags import TagSet, spans_by_row


class BertLayeredConfig(ChainOptions, NestedConfig):
    model_type = "hf-ner-layered"


class Layer(nn.Module):
    """The CRF of one depth. It reads each word, and what the layer inside believes of the word and its neighbours."""

    def __init__(self, config: Any, tags: TagSet, has_inner: bool) -> None:
        super().__init__()
        size = config.head_size
        self.inner = nn.Conv1d(len(tags), size, kernel_size=3, padding=1) if has_inner else None
        self.hidden = nn.Linear(size, size)
        self.classifier = nn.Linear(size, len(tags))
        self.crf = CRF(len(tags), tags.constraints(), config.crf_backend)

    def forward(self, features: Tensor, inner_marginals: Tensor | None) -> Tensor:
        hidden = self.hidden(features)
        if self.inner is not None and inner_marginals is not None:
            hidden = hidden + self.inner(inner_marginals.mT).mT
        return self.classifier(features + nn.functional.gelu(hidden))


class LayeredHead(Head):
    """Layer 0 holds the outermost entities, so it learns the plain flat task. The deepest layer runs first."""

    def __init__(self, config: Any, hidden_size: int) -> None:
        super().__init__(config, hidden_size)
        self.tags = TagSet(config.labels, config.tag_scheme)
        self.projection = nn.Linear(hidden_size, config.head_size)
        depth = config.observed.depth
        self.layers = nn.ModuleList(Layer(config, self.tags, has_inner=index + 1 < depth) for index in range(depth))

    def forward(self, words: Tensor) -> Tensor:
        return self.projection(words)

    def loss(self, features: Tensor, mask: Tensor, targets: Targets) -> Tensor:
        spans = targets.spans
        rows = groupby(spans.tolist(), key=lambda span: span[0])
        span_depths = spans.new_tensor([depth for _, row in rows for depth in depths([span[1:3] for span in row])])
        losses = [
            self.tags.loss(crf.chain(), emissions, mask, spans[span_depths == depth], targets.missing)
            for depth, crf, emissions in self._emissions(features, mask)
        ]
        return torch.stack(losses).sum()

    def decode(self, features: Tensor, mask: Tensor, min_score: float | None = None) -> list[list[Span]]:
        layers = [self.tags.best_spans(crf.chain(), scores, mask) for _, crf, scores in self._emissions(features, mask)]
        spans, scores = (torch.cat(part) for part in zip(*layers, strict=True))
        return [self.config.resolve(row) for row in spans_by_row(spans, scores, len(mask))]

    def near_misses(self, features: Tensor, mask: Tensor, probability: float) -> list[list[Span]]:
        *_, (_, outermost, emissions) = self._emissions(features, mask)
        return doubted_words(*best_tags(outermost.chain(), emissions, mask), mask, probability)

    def transition_table(self) -> TransitionTable:
        return transition_table(self.tags, self._layer(0).crf.chain())

    def _emissions(self, features: Tensor, mask: Tensor) -> Iterator[tuple[int, CRF, Tensor]]:
        marginals = None
        for depth in reversed(range(len(self.layers))):
            layer = self._layer(depth)
            emissions = layer(features, marginals)
            yield depth, layer.crf, emissions
            if depth:
                # Beliefs, not gold tags, so that training sees the same kind of input as prediction.
                with torch.no_grad():
                    marginals = layer.crf.chain().marginals(emissions, mask) * mask[..., None]

    def _layer(self, depth: int) -> Any:
        return self.layers[depth]


class BertLayeredForNestedNER(NerModel):
    """One CRF per depth of nesting. Unlike the span model, it sets no limit on an entity's length."""

    config_class = BertLayeredConfig
    head_class = LayeredHead
