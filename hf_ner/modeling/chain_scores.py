"""The scores of a linear chain, and the packing of masked positions that the plain-torch recursions share."""

from typing import NamedTuple

import torch
from torch import Tensor

IGNORE = -100


class Scores(NamedTuple):
    """What a path earns besides its emissions. -inf forbids."""

    start: Tensor  # (K,)
    transitions: Tensor  # (K, K), [from, to]
    end: Tensor  # (K,)


def widest_float(device: torch.device) -> torch.dtype:
    """The recursions are bound by launches, not arithmetic, so float64 is cheap; autocast and TF32 leave it alone."""
    return torch.float32 if device.type == "mps" else torch.float64


class Packing:
    """Moves the unmasked positions of each row to its front, and time to the first axis."""

    def __init__(self, mask: Tensor) -> None:
        self.mask = mask  # (B, L)
        self.order = (~mask).argsort(dim=1, stable=True)  # (B, L)
        self.lengths = mask.sum(1)  # (B,)
        steps = torch.arange(mask.shape[1], device=mask.device)[:, None]  # (L, 1)
        self.live = steps < self.lengths  # (L, B)
        self.last = steps == self.lengths - 1  # (L, B)

    def pack(self, values: Tensor) -> Tensor:
        """(B, L, ...) to (L, B, ...), with zeros after each row's end."""
        packed = values.gather(1, _spread(self.order, values)).transpose(0, 1).contiguous()
        return packed.masked_fill(_spread(~self.live, packed), 0)

    def unpack(self, packed: Tensor, fill: float = 0) -> Tensor:
        """(L, B, ...) to (B, L, ...), with `fill` where masked."""
        values = packed.transpose(0, 1)
        values = values.new_empty(values.shape).scatter_(1, _spread(self.order, values), values)
        return values.masked_fill_(_spread(~self.mask, values), fill)

    def fold(self, scores: Scores, emissions: Tensor) -> Tensor:
        """Packed emissions (L, B, K) that include the start and end scores, so that no step is special."""
        folded = self.pack(emissions).to(widest_float(emissions.device))
        folded[0] += torch.where(self.live[0, :, None], scores.start, 0)
        rows = torch.arange(len(emissions), device=emissions.device)
        folded[self.lengths - 1, rows] += torch.where(self.live[0, :, None], scores.end, 0)
        return folded


def finite_peak(values: Tensor) -> Tensor:
    """The maximum over the last axis, kept; 0 where all is forbidden, so that subtracting it makes no NaN."""
    return values.amax(-1, keepdim=True).nan_to_num(neginf=0.0)


def _spread(index: Tensor, like: Tensor) -> Tensor:
    return index if like.dim() == 2 else index[..., None].expand_as(like)
