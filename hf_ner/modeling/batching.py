"""Running the encoder and the head over many texts with as little padding as can be."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import nullcontext
from typing import Any, NamedTuple, TypeVar

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from .subwords import EncodedText, join_texts
from .windows import Window, Windowing

Item = TypeVar("Item")

# Padded subwords per encoder pass. On a CPU, larger batches fall out of the cache and get slower.
_CPU_BUDGET, _GPU_BUDGET = 1024, 32_768
_DECODING_BUDGET = 8192
_STRETCH_WORDS, _STRETCH_MARGIN = 20_000, 500
_PASSAGE_WORDS = 10_000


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


def passages(
    items: Iterable[Item], document: Callable[[Item], Any], words: Callable[[Item], int]
) -> Iterator[list[Item]]:
    """Runs of neighbours from one document, of bounded size. An item whose document is None stands alone."""
    passage: list[Item] = []
    total = 0
    for item in items:
        size = words(item) + 1
        if passage and (document(item) != document(passage[0]) or total + size > _PASSAGE_WORDS):
            yield passage
            passage, total = [], 0
        if document(item) is None:
            yield [item]
        else:
            passage.append(item)
            total += size
    if passage:
        yield passage


def batches_by_length(lengths: Sequence[int], budget: int, max_items: int | None = None) -> Iterator[list[int]]:
    """The indices of the non-empty items, longest first, in batches that fit `budget` when padded."""
    order = sorted((index for index, length in enumerate(lengths) if length), key=lambda index: -lengths[index])
    position = 0
    while position < len(order):
        count = max(1, min(budget // lengths[order[position]], max_items or budget))
        yield order[position : position + count]
        position += count


class Stretch(NamedTuple):
    """The features of a text from word `offset` on. The entities that start in `own` are its to report."""

    document: int
    features: Tensor
    offset: int
    own: range


class FeatureRunner:
    """Computes the features of every word of some texts, window by window."""

    def __init__(self, model: Any, windowing: Windowing, half_precision: bool | None = None, scale: int = 1) -> None:
        self.model = model
        self.windowing = windowing
        self.budget = scale * (_CPU_BUDGET if model.device.type == "cpu" else _GPU_BUDGET)
        if half_precision is None:
            half_precision = model.device.type == "cuda" and torch.cuda.get_device_capability(model.device) >= (7, 0)
        self.half_precision = half_precision

    def __call__(self, together: Sequence[Sequence[EncodedText]], batch_size: int | None) -> Iterator[list[Stretch]]:
        """Groups of stretches to decode together. A text is one stretch, unless its features would fill the memory.

        The texts in each list of `together` are encoded as one, and so are each other's context.
        """
        texts = [text for passage in together for text in passage]
        margin = max(_STRETCH_MARGIN, self.model.config.widest_entity() or 0)
        limit = math.inf if self.model.head.reads_whole_text else max(_STRETCH_WORDS, 4 * margin)
        whole = {index: text for index, text in enumerate(texts) if 0 < text.num_words <= limit}
        if whole:
            joined = (text for text in map(join_texts, together) if text.num_words <= limit)
            windows = [window for text in joined for window in self.windowing.cut(text)]
            features = self._features(windows, batch_size).split([text.num_words for text in whole.values()])
            yield [Stretch(index, own, 0, range(len(own))) for index, own in zip(whole, features, strict=True)]
        for index, text in enumerate(texts):
            if text.num_words > limit:
                yield from ([stretch] for stretch in self._stretches(index, text, int(limit), margin, batch_size))

    def _stretches(self, index: int, text: EncodedText, size: int, margin: int, batch_size: Any) -> Iterator[Stretch]:
        """Neighbours share the very same features for `margin` words on both sides of their seam."""
        carried: list[Tensor] = []
        start = end = 0
        for windows in buffers(self.windowing.cut(text), _word_count, size):
            features = torch.cat([*carried, self._features(windows, batch_size)])
            end += sum(map(_word_count, windows))
            stop = end if end == text.num_words else end - margin
            yield Stretch(index, features, end - len(features), range(start, stop))
            carried, start = [features[-2 * margin :].clone()], stop

    def _features(self, windows: Sequence[Window], batch_size: int | None) -> Tensor:
        """(words, size). Running out of memory halves the budget, and overflowing fp16 ends its use, both for good."""
        while True:
            try:
                with torch.autocast(self.model.device.type, torch.float16) if self.half_precision else nullcontext():
                    features = self._run(windows, batch_size)
            except torch.OutOfMemoryError:
                if self.budget < 2 * self.windowing.size:
                    raise
                self.budget //= 2
                continue
            if not self.half_precision or not (features.isnan() | features.isposinf()).any():
                return features
            self.half_precision = False

    def _run(self, windows: Sequence[Window], batch_size: int | None) -> Tensor:
        outputs: dict[int, Tensor] = {}
        for batch in batches_by_length([self.windowing.length(window) for window in windows], self.budget, batch_size):
            inputs = self.windowing.stack([windows[index] for index in batch])
            output = self.model.word_features(**{name: value.to(self.model.device) for name, value in inputs.items()})
            outputs.update(zip(batch, output.split([_word_count(windows[index]) for index in batch]), strict=True))
        return torch.cat([outputs[index] for index in range(len(windows))])


def _word_count(window: Window) -> int:
    return window.end - window.start


def padded_batches(stretches: Sequence[Stretch]) -> Iterator[tuple[list[Stretch], Tensor, Tensor]]:
    """Some of the stretches at a time, with their features (batch, words, size) and mask (batch, words)."""
    for indices in batches_by_length([len(stretch.features) for stretch in stretches], _DECODING_BUDGET):
        batch = [stretches[index] for index in indices]
        padded = pad_sequence([stretch.features for stretch in batch], batch_first=True)
        lengths = torch.tensor([len(stretch.features) for stretch in batch], device=padded.device)
        yield batch, padded, torch.arange(padded.shape[1], device=padded.device) < lengths[:, None]
