"""Discontinuous entities, as an extent that fragments and gaps fill in turn.

"pain in legs and arms" has the extent "pain ... arms", the fragments "pain in" and "arms", and the gap "legs and". Each
is a span, so one table of spans scores them all, beside the entities that have no gap.
"""

from typing import Any, ClassVar

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, pad

from .head_span import BertSpanConfig, SpanHead
from .heads import NestedModel
from .model import Head, Targets
from .span_decoding import FIRST_TYPE_CHANNEL, FragmentDecoder
from .spans import GAP, from_labels

# Far more of the spans in an extent are a part of it than spans in a text are entities.
_INITIAL_PART_LOGIT = -2.0


class BertFragmentsConfig(BertSpanConfig):
    model_type = "hf-ner-fragments"
    discontinuous: ClassVar = True


class FragmentsHead(SpanHead):
    """The channels of its `logits` are fragment and gap, and then for each type, whole entity and extent."""

    decoder_class = FragmentDecoder

    def __init__(self, config: Any) -> None:
        super().__init__(config, channels=FIRST_TYPE_CHANNEL + 2 * len(config.labels))

    def init_weights(self) -> None:
        super().init_weights()
        torch.nn.init.constant_(self.types.bias[:FIRST_TYPE_CHANNEL], _INITIAL_PART_LOGIT)

    def read_labels(self, labels: Tensor, word_positions: Tensor) -> Tensor:
        """Checked as for any nested head, but left in their order, as a gap belongs to the entity before it."""
        super().read_labels(on_host := labels.cpu(), word_positions)
        for text in on_host.tolist():
            from_labels(text)
        return Head.read_labels(self, on_host, word_positions).to(labels.device)

    def loss(self, features: Tensor, mask: Tensor, targets: Targets) -> Tensor:
        parts, types = self.logits(features, mask).tensor_split([FIRST_TYPE_CHANNEL], dim=-1)
        spans, is_gap = targets.spans, targets.spans[:, 3] == GAP
        has_gap = is_gap | is_gap.roll(-1)
        # Each gap gives way to a repeat of its entity. To leave it out would mean waiting for a GPU.
        entities = spans[(torch.arange(len(spans), device=spans.device) * ~is_gap).cummax(0).values]
        # The extents are scored like the whole entities of as many texts again.
        in_both = entities + pad(has_gap[:, None] * len(mask), (0, 3))
        missing = None if targets.missing is None else targets.missing.repeat(2, 1, 1)
        both = torch.cat([types[..., 0::2], types[..., 1::2]]), mask.repeat(2, 1)
        typed = self.table_loss(*both, targets._replace(spans=in_both, missing=missing))
        return typed + _parts_loss(parts, spans, entities[:, 2], has_gap)


def _parts_loss(logits: Tensor, spans: Tensor, entity_ends: Tensor, has_gap: Tensor) -> Tensor:
    """For `logits` (texts, words, width, 2) of fragments and gaps. `spans` (count, 4) are entities and their gaps.

    Only the spans in an extent count. Their probabilities are then conditional on it, and multiply to an entity's. An
    entity that partial labels leave out has no extent, and so costs nothing here.
    """
    (texts, starts, ends, labels), (count, words, width, _) = spans.unbind(1), logits.shape
    is_gap = labels == GAP
    # A fragment begins with each extent and after each gap, and runs to the next gap or else to the extent's end.
    firsts, stops = torch.where(is_gap, ends, starts), torch.where(is_gap.roll(-1), starts.roll(-1), entity_ends)
    gold = torch.zeros_like(logits)
    gold[..., 0].index_put_((texts, firsts, stops - firsts - 1), has_gap.to(gold), accumulate=True)
    gold[..., 1].index_put_((texts, starts, ends - starts - 1), is_gap.to(gold), accumulate=True)
    losses = binary_cross_entropy_with_logits(logits, gold.clamp(max=1), reduction="none")

    reach = ends.new_zeros(count * words).scatter_reduce(0, texts * words + starts, ends * has_gap, "amax")
    lasts = torch.arange(words, device=ends.device)[:, None] + torch.arange(width, device=ends.device)
    in_extent = lasts < reach.view(count, words, 1).cummax(1).values  # (texts, words, width)
    return (losses * in_extent[..., None]).sum()


class BertFragmentsForDiscontinuousNER(NestedModel):
    config_class, head_class = BertFragmentsConfig, FragmentsHead
