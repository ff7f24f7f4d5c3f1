"""Training a flat model on entities that overlap or have gaps."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, TypeVar

from hf_ner.modeling.errors import NerError
from hf_ner.modeling.spans import keep_compatible, outer_first

from .example import Example

logger = logging.getLogger(__name__)

AnySpan = TypeVar("AnySpan", bound=tuple[int, int, Any])


def flattened(spans: Sequence[AnySpan], keep: str | None) -> list[AnySpan]:
    """Of `spans` that overlap, only the `outer` or the `inner` ones. With None, all stay."""
    if keep is None:
        return list(spans)
    preferred = sorted(spans, key=lambda span: span[1] - span[0], reverse=keep == "outer")
    kept = keep_compatible((span[:2] for span in preferred), "flat")
    return sorted((preferred[index] for index in kept), key=outer_first)


def without_fragments(example: Example) -> Example:
    return replace(example, entities=tuple(entity for entity in example.entities if not entity.fragments))


def report_overlaps(too_deep: int, left_out: int) -> None:
    """Stops at training entities that a flat model cannot learn, and tells of those that flattening took away."""
    if too_deep:
        raise NerError(
            f"{too_deep:,} training entities overlap another, and this model finds only flat ones. Use "
            "--model span to learn them all, or --flatten outer or --flatten inner to keep one layer."
        )
    if left_out:
        logger.warning("Flattening leaves %d entities out of training. They still count in scores.", left_out)


def report_fragments(left_out: int) -> None:
    if left_out:
        logger.warning(
            "%d training entities are discontinuous, and this model cannot learn them: --model fragments does. They "
            "are left out of training, and still count in scores.",
            left_out,
        )
