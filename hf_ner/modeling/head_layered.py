"""Nested entities as a stack of flat layers."""

from collections.abc import Iterator
from itertools import groupby
from typing import Any

import torch
from torch import Tensor, nn

from .chain import CRF
from .errors import NerError, option
from .head_crf import ChainOptions, TagSet
from .heads import NestedConfig, NestedHead, NestedModel
from .model import Targets
from .nesting import depths
from .span_decoding import LayeredDecoder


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

    def forward(self, features: Tensor, around: Tensor | None = None) -> Tensor:
        """`around` (..., tags, 3) has the inner layer's marginals for the word before, the word and the one after."""
        hidden = self.hidden(features)
        if self.inner is not None and around is not None:
            hidden = hidden + nn.functional.linear(around.flatten(-2), self.inner.weight.flatten(1), self.inner.bias)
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

    def decoder(self) -> LayeredDecoder:
        layers: Any = self.layers
        return LayeredDecoder(**self.decoder_settings, lattices=[self.tags.lattice(layer.crf) for layer in layers])

    def steps(self) -> dict[str, tuple[Tensor, ...]]:
        inputs = torch.zeros(5, self.config.head_size), torch.zeros(5, len(self.tags.names), 3)
        return {f"layers.{depth}": inputs[: 2 if layer.inner else 1] for depth, layer in enumerate(self.layers)}

    def logits(self, features: Tensor, mask: Tensor) -> Tensor:
        """(texts, words, layers, tags): each layer's emissions, from the outermost in."""
        return torch.stack([emissions for *_, emissions in self._emissions(features, mask)][::-1], dim=2)

    def _emissions(self, features: Tensor, mask: Tensor) -> Iterator[tuple[int, CRF, Tensor]]:
        around = None
        for depth in reversed(range(len(self.layers))):
            layer: Any = self.layers[depth]
            emissions = layer(features, around)
            yield depth, layer.crf, emissions
            if depth:
                # Beliefs, not gold tags, so that training sees the same kind of input as prediction.
                with torch.no_grad():
                    marginals = layer.crf.chain().marginals(emissions, mask) * mask[..., None]
                around = nn.functional.pad(marginals, (0, 0, 1, 1)).unfold(1, 3, 1)


class BertLayeredForNestedNER(NestedModel):
    config_class, head_class = BertLayeredConfig, LayeredHead
