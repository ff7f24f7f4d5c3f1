"""Cutting texts into overlapping windows that fit the encoder, and stacking windows into a batch."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from .subwords import EncodedText

# The share of a window, on either side, that is context for the words in its middle.
_CONTEXT_SHARE = 1 / 6


class Window(NamedTuple):
    """A stretch of text. Its words `start` to `end` take their vectors from it, and the rest are context."""

    text: EncodedText
    start: int
    end: int


@dataclass(frozen=True)
class Windowing:
    """How long a window may be, in subwords, and the special tokens that go round it."""

    size: int
    prefix: tuple[int, ...]
    suffix: tuple[int, ...]
    padding: int

    @classmethod
    def for_tokenizer(cls, tokenizer: Any, size: int) -> Self:
        probe = tokenizer("a", return_special_tokens_mask=True)
        ids, special = probe["input_ids"], probe["special_tokens_mask"]
        before, after = special.index(0), special[::-1].index(0)
        return cls(size, tuple(ids[:before]), tuple(ids[len(ids) - after :]), tokenizer.pad_token_id or 0)

    @property
    def capacity(self) -> int:
        return self.size - len(self.prefix) - len(self.suffix)

    @property
    def context(self) -> int:
        return int(self.capacity * _CONTEXT_SHARE)

    @property
    def core(self) -> int:
        """The subwords that are left between two full contexts."""
        return self.capacity - 2 * self.context

    def cut(self, text: EncodedText, start: int = 0, end: int | None = None) -> list[Window]:
        """Windows that cover words `start` to `end` exactly once between them."""
        end = text.num_words if end is None else end
        bounds, windows = text.bounds, []
        while start < end:
            # Near the end of the text, room that the right side has no use for goes to the left.
            first = int(bounds.searchsorted(min(bounds[start] - self.context, bounds[-1] - self.capacity)))
            last = int(bounds.searchsorted(bounds[first] + self.capacity, "right")) - 1
            stop = (
                last if last == text.num_words else int(bounds.searchsorted(bounds[last] - self.context, "right")) - 1
            )
            stop = min(max(stop, start + 1), end)
            windows.append(Window(text.words(first, last), start - first, stop - first))
            start = stop
        return windows

    def length(self, window: Window) -> int:
        return len(self.prefix) + len(window.text.pieces) + len(self.suffix)

    def stack(self, windows: Sequence[Window], *, pack: bool = False) -> dict[str, Tensor]:
        """The model's inputs for `windows`. With `pack`, short windows share a row instead of being padded.

        `attention_mask` numbers the windows from 1. `word_pieces` (words, 2) holds each word's first and last
        subword as an index into the flattened rows, window after window.
        """
        lengths = [self.length(window) for window in windows]
        width = max(lengths)
        offsets = _pack(lengths, width) if pack else range(0, width * len(windows), width)
        size = (max(offsets) // width + 1) * width
        input_ids = np.full(size, self.padding, np.int64)
        attention_mask, position_ids = np.zeros(size, np.int64), np.zeros(size, np.int64)
        firsts, lasts = [], []
        for number, (window, offset, length) in enumerate(zip(windows, offsets, lengths, strict=True), start=1):
            input_ids[offset : offset + length] = np.r_[self.prefix, window.text.pieces, self.suffix]
            attention_mask[offset : offset + length] = number if pack else 1
            position_ids[offset : offset + length] = np.arange(length)
            bounds = window.text.bounds[window.start : window.end + 1] + offset + len(self.prefix)
            firsts.append(bounds[:-1])
            lasts.append(bounds[1:] - 1)
        arrays = {
            "input_ids": input_ids.reshape(-1, width),
            "attention_mask": attention_mask.reshape(-1, width),
            "word_pieces": np.stack([np.concatenate(firsts), np.concatenate(lasts)], axis=1),
        }
        if size < width * len(windows):
            arrays["position_ids"] = position_ids.reshape(-1, width)
        else:
            arrays["attention_mask"] = arrays["attention_mask"].clip(max=1)
        return {name: torch.from_numpy(array) for name, array in arrays.items()}


def _pack(lengths: Sequence[int], width: int) -> list[int]:
    """Where each length goes in rows of `width`, flattened: longest first, into the first row with room."""
    used: list[int] = []
    offsets = [0] * len(lengths)
    for index in sorted(range(len(lengths)), key=lambda index: -lengths[index]):
        row = next((row for row, taken in enumerate(used) if taken + lengths[index] <= width), len(used))
        if row == len(used):
            used.append(0)
        offsets[index] = row * width + used[row]
        used[row] += lengths[index]
    return offsets
