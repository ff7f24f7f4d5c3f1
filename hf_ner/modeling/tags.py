"""Flat entities as one tag per word."""

from collections.abc import Iterable, Sequence

import numpy as np
import regex
import torch
from torch import Tensor

from .chain import IGNORE, Chain, Constraints
from .spans import Span

OUTSIDE = "O"
SCHEMES = {"BIO": "BI", "BIOES": "BIES"}
_BEGIN, _INSIDE, _END, _SINGLE = range(4)
_PREFIXED = regex.compile(r"([BIESLUMW])[-_](.+)")
_SAME_PREFIX = {"L": "E", "U": "S", "W": "S", "M": "I"}
# Older code tags padding, special tokens and the later subwords of a word.
_SPECIAL = regex.compile(r"X|PAD|\[\w+\]|</?\w+>")


def split_tag(tag: str) -> tuple[str, str]:
    """`B-PER` as `("B", "PER")`. A tag with no prefix is inside its type, as in the IO scheme."""
    match = _PREFIXED.fullmatch(tag)
    return (match[1], match[2]) if match else ("I", tag)


def split_as_bioes(tag: str) -> tuple[str, str]:
    """As `split_tag`, with the prefixes of BILOU, BMES and BMEWO under their names in BIOES."""
    prefix, name = split_tag(tag)
    return _SAME_PREFIX.get(prefix, prefix), name


def entity_types(labels: Iterable[str]) -> list[str]:
    """The distinct types in `labels`, which are either types (`PER`) or tags (`O`, `B-PER`, `I-PER`)."""
    labels = list(labels)
    types = [label for label in labels if label != OUTSIDE]
    if OUTSIDE in labels:
        types = [tag for tag in types if not _SPECIAL.fullmatch(tag)]
    if all(map(_PREFIXED.fullmatch, types)) and (OUTSIDE in labels or any(label[0] == "B" for label in types)):
        types = [split_tag(tag)[1] for tag in types]
    return list(dict.fromkeys(types))


class TagSet:
    """The tags of some types under a scheme. `O` comes first, then each type's tags, so new types go at the end."""

    def __init__(self, types: Sequence[str], scheme: str = "BIO") -> None:
        prefixes = SCHEMES[scheme]
        self.names = [OUTSIDE, *(f"{prefix}-{name}" for name in types for prefix in prefixes)]
        self.roles = len(prefixes)
        self.marks_ends = "E" in prefixes

    def __len__(self) -> int:
        return len(self.names)

    def constraints(self) -> Constraints:
        """Which tags may come first, follow one another and come last."""
        label, role = np.divmod(np.arange(len(self)) - 1, self.roles)
        continues = (label >= 0) & np.isin(role, (_INSIDE, _END))
        is_open = (label >= 0) & np.isin(role, (_BEGIN, _INSIDE))
        may_close = ~is_open | (not self.marks_ends)
        transitions = np.where(continues, is_open[:, None] & (label[:, None] == label), may_close[:, None])
        return Constraints(start=~continues, transitions=transitions, end=may_close)

    def encode(self, spans: Tensor, mask: Tensor) -> Tensor:
        """Tags (batch, words) for `spans` (count, 4) of row, start, end and label, which must not overlap."""
        rows, starts, ends, labels = spans.unbind(1)
        first_tags = 1 + labels * self.roles
        changes = spans.new_zeros(mask.shape[0], mask.shape[1] + 1)
        changes.index_put_((rows, starts), first_tags + _INSIDE, accumulate=True)
        changes.index_put_((rows, ends), -(first_tags + _INSIDE), accumulate=True)
        tags = changes.cumsum(1)[:, :-1]
        tags[rows, starts] = first_tags + _BEGIN
        if self.marks_ends:
            tags[rows, ends - 1] = first_tags + torch.where(ends - starts == 1, _SINGLE, _END)
        return tags.masked_fill(~mask, IGNORE)

    def agreeing(self, spans: Tensor, mask: Tensor, missing: Tensor) -> Tensor:
        """Log-weights (batch, words, tags) under which only the paths that agree with partial labels are possible."""
        role = torch.arange(len(self) - 1, device=mask.device) % self.roles
        continues = (role == _INSIDE) | (role == _END)
        weights = missing.repeat_interleave(self.roles, dim=2)
        # An entity is paid for once, at its first word, and a labelled one cannot be carried on.
        weights = weights.masked_fill(continues & weights.isfinite(), 0)
        gold = self.encode(spans, mask)[..., None]
        weights = weights.masked_fill(continues & (gold > 0).roll(1, dims=1), -torch.inf)
        only_gold = torch.where(gold == torch.arange(len(self), device=mask.device), 0, -torch.inf)
        return torch.where(gold > 0, only_gold, torch.nn.functional.pad(weights, (1, 0)))

    def loss(self, chain: Chain, emissions: Tensor, mask: Tensor, spans: Tensor, missing: Tensor | None) -> Tensor:
        """The summed negative log-likelihood of `spans`, or with `missing`, of all the paths that agree with them."""
        if missing is None:
            return -chain.log_likelihood(emissions, self.encode(spans, mask), mask).sum()
        agreeing = chain.log_partition(emissions + self.agreeing(spans, mask, missing), mask)
        return (chain.log_partition(emissions, mask) - agreeing).sum()

    def decode(self, tags: Tensor) -> Tensor:
        """The spans (count, 4) of well-formed tags (batch, words)."""
        role = (tags - 1) % self.roles
        inside = tags > 0
        continues = inside & ((role == _INSIDE) | (role == _END))
        rows, starts = (inside & ~continues).nonzero(as_tuple=True)
        # No row begins with a continuation, so what rolls round to the last word is always false.
        _, lasts = (inside & ~continues.roll(-1, dims=1)).nonzero(as_tuple=True)
        return torch.stack([rows, starts, lasts + 1, (tags[rows, starts] - 1) // self.roles], dim=1)

    def best_spans(self, chain: Chain, emissions: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        """The spans (count, 4) on the best path, and the marginal probability (count,) of exactly each of them."""
        tags = chain.viterbi(emissions, mask)
        spans = self.decode(tags)
        # Where no tag marks an end, a span ends only if the next tag does not carry it on.
        carries_on = torch.full_like(spans[:, 3], -1) if self.marks_ends else 1 + spans[:, 3] * self.roles + _INSIDE
        return spans, chain.run_probabilities(emissions, tags, spans[:, :3], carries_on, mask)


def spans_by_row(spans: Tensor, scores: Tensor, batch_size: int) -> list[list[Span]]:
    """`spans` (count, 4) and their `scores` (count,) as one list per row of the batch."""
    rows: list[list[Span]] = [[] for _ in range(batch_size)]
    for (row, start, end, label), score in zip(spans.tolist(), scores.tolist(), strict=True):
        rows[row].append(Span(start, end, label, score))
    return rows
