"""Running the encoder and the head over many texts with as little padding as can be."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import accumulate
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from .subwords import EncodedText
from .windows import Windowing

Item = TypeVar("Item")

# Padded subwords per encoder pass. On a CPU, larger batches fall out of the cache and get slower.
_CPU_BUDGET, _GPU_BUDGET = 1024, 32_768
_DECODING_BUDGET = 8192


def buffers(items: Iterable[Item], size: Callable[[Item], int], limit: int) -> Iterator[list[Item]]:
    """Consecutive items in lists that end as soon as their sizes reach `limit`."""
    buffer, total = [], 0
    for item in items:
        buffer.append(item)
        total += size(item)
        if total >= limit:
            yield buffer
            buffer, total = [], 0
    if buffer:
        yield buffer


def batches_by_length(lengths: Sequence[int], budget: int, max_items: int | None = None) -> Iterator[list[int]]:
    """The indices of the non-empty items, longest first, in batches that fit `budget` when padded."""
    order = sorted((index for index, length in enumerate(lengths) if length), key=lambda index: -lengths[index])
    position = 0
    while position < len(order):
        count = max(1, min(budget // lengths[order[position]], max_items or budget))
        yield order[position : position + count]
        position += count


class FeatureRunner:
    """Computes the features of every word of some texts, window by window."""

    def __init__(self, model: Any, windowing: Windowing) -> None:
        self.model = model
        self.windowing = windowing
        self.budget = _CPU_BUDGET if model.device.type == "cpu" else _GPU_BUDGET

    def __call__(self, texts: Sequence[EncodedText], batch_size: int | None) -> Sequence[Tensor]:
        """Features (words, size) for each text. The budget is halved, for good, each time that memory runs out."""
        while True:
            try:
                return self._run(texts, batch_size)
            except torch.OutOfMemoryError:
                if self.budget < 2 * self.windowing.size:
                    raise
                self.budget //= 2

    def _run(self, texts: Sequence[EncodedText], batch_size: int | None) -> Sequence[Tensor]:
        windows = [window for text in texts for window in self.windowing.cut(text)]
        offsets = [0, *accumulate(window.end - window.start for window in windows)]
        features = torch.empty(0, 0)
        for batch in batches_by_length([self.windowing.length(window) for window in windows], self.budget, batch_size):
            inputs = self.windowing.stack([windows[index] for index in batch])
            output = self.model.word_features(**{name: value.to(self.model.device) for name, value in inputs.items()})
            if not len(features):
                features = output.new_empty(offsets[-1], output.shape[1])
            places = [place for index in batch for place in range(offsets[index], offsets[index + 1])]
            features[places] = output
        return features.split([text.num_words for text in texts])


def padded_batches(features: Sequence[Tensor]) -> Iterator[tuple[list[int], Tensor, Tensor]]:
    """The non-empty texts' indices, features (batch, words, size) and mask (batch, words), batch by batch."""
    for batch in batches_by_length([len(text) for text in features], _DECODING_BUDGET):
        texts = [features[index] for index in batch]
        padded = pad_sequence(texts, batch_first=True) if len(texts) > 1 else texts[0][None]
        lengths = torch.tensor([len(text) for text in texts], device=padded.device)
        yield batch, padded, torch.arange(padded.shape[1], device=padded.device) < lengths[:, None]
