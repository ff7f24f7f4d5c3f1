"""Nested entities as a stack of flat layers."""

from collections.abc import Iterator
from itertools import groupby
from typing import Any

import torch
from torch import Tensor, nn

from .chain import CRF
from .errors import NerError, option
from .head_crf import ChainOptions, TagSet, best_tags, doubted_words
from .heads import NestedConfig, NestedHead, NestedModel
from .model import Targets, spans_by_text
from .nesting import depths
from .spans import Span


class BertLayeredConfig(ChainOptions, NestedConfig):
    model_type = "hf-ner-layered"

    max_depth: int | None = option(None, "The number of layers. By default, as the data needs.", within=(1, 100))


class Layer(nn.Module):
    """The CRF of one depth. It reads each word, and what the layer inside believes of the word and its neighbours."""

    def __init__(self, config: Any, tags: TagSet, has_inner: bool) -> None:
        super().__init__()
        size = config.head_size
        self.inner = nn.Conv1d(len(tags.names), size, kernel_size=3, padding=1) if has_inner else None
        self.hidden = nn.Linear(size, size)
        self.output = nn.Linear(size, len(tags.names))
        self.crf = CRF(len(tags.names), tags.constraints(), config.crf_backend)

    def forward(self, features: Tensor, inner_marginals: Tensor | None) -> Tensor:
        hidden = self.hidden(features)
        if self.inner is not None and inner_marginals is not None:
            hidden = hidden + self.inner(inner_marginals.mT).mT
        return self.output(features + nn.functional.gelu(hidden))


class LayeredHead(NestedHead):
    """Layer 0 holds the outermost entities, so it learns the plain flat task. The deepest layer runs first."""

    def __init__(self, config: Any) -> None:
        super().__init__(config)
        self.tags = TagSet(config.labels, config.tag_scheme)
        self.projection = nn.Linear(self.hidden_size, config.head_size)
        depth = config.max_depth or config.nesting.depth
        self.layers = nn.ModuleList(Layer(config, self.tags, has_inner=index + 1 < depth) for index in range(depth))

    def forward(self, words: Tensor) -> Tensor:
        return self.projection(words)

    def loss(self, features: Tensor, mask: Tensor, targets: Targets) -> Tensor:
        spans = targets.spans
        rows = groupby(spans.tolist(), key=lambda span: span[0])
        span_depths = spans.new_tensor([depth for _, row in rows for depth in depths([span[1:3] for span in row])])
        if len(spans) and (deepest := int(span_depths.max()) + 1) > len(self.layers):
            raise NerError(f"The entities nest {deepest} deep. Build the model with max_depth={deepest} or more.")
        losses = [
            self.tags.loss(crf.chain(), emissions, mask, spans[span_depths == depth], targets.missing)
            for depth, crf, emissions in self._emissions(features, mask)
        ]
        return torch.stack(losses).sum()

    def find(self, features: Tensor, mask: Tensor, min_score: float | None = None) -> list[list[Span]]:
        layers = [self.tags.best_spans(crf.chain(), scores, mask) for _, crf, scores in self._emissions(features, mask)]
        spans, scores = (torch.cat(part) for part in zip(*layers, strict=True))
        return list(map(self.config.schema.resolve, spans_by_text(spans, scores, self.config.labels, len(mask))))

    def near_misses(self, features: Tensor, mask: Tensor, probability: float) -> list[list[Span]]:
        *_, (_, outermost, emissions) = self._emissions(features, mask)
        return doubted_words(*best_tags(outermost.chain(), emissions, mask), mask, probability)

    def logits(self, features: Tensor, mask: Tensor) -> Tensor:
        """(texts, words, layers, tags): each layer's emissions, from the outermost in."""
        return torch.stack([emissions for *_, emissions in self._emissions(features, mask)][::-1], dim=2)

    def _emissions(self, features: Tensor, mask: Tensor) -> Iterator[tuple[int, CRF, Tensor]]:
        marginals = None
        for depth in reversed(range(len(self.layers))):
            layer: Any = self.layers[depth]
            emissions = layer(features, marginals)
            yield depth, layer.crf, emissions
            if depth:
                # Beliefs, not gold tags, so that training sees the same kind of input as prediction.
                with torch.no_grad():
                    marginals = layer.crf.chain().marginals(emissions, mask) * mask[..., None]


class BertLayeredForNestedNER(NestedModel):
    config_class, head_class = BertLayeredConfig, LayeredHead
