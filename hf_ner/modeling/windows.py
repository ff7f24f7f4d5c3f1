"""Running a model over the windows of a stream of texts, in bounded memory. It needs neither torch nor transformers."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import groupby
from typing import Any, Generic, TypeVar

from .spans import Document, Range, Schema, Span, TagOptions
from .subwords import TextEncoder, Window, join_texts

T = TypeVar("T")
Array = TypeVar("Array")

BUFFER_WORDS = 20_000  # read ahead and sorted by length, which bounds the memory that a stream takes
PASSAGE_WORDS = 10_000  # read together under `document_context`


class WindowTagger(Generic[Array]):
    """Cuts texts into windows, and places in characters what is found there. A subclass has `features` and `find`."""

    def __init__(self, config: Any, schema: Schema, text_encoder: TextEncoder) -> None:
        self.config, self.schema, self.text_encoder = config, schema, text_encoder

    def features(self, windows: list[Window], batch_size: int | None) -> Array:
        """(words, size): what the head needs to know of each word of `windows`."""
        raise NotImplementedError

    def find(self, features: Array, lengths: list[int], options: TagOptions) -> list[list[Span]]:
        """The spans, in words, of texts of so many words. `features` has them end to end. None of them is empty."""
        raise NotImplementedError

    def rescore(self, span: Span, change: Callable[[float], float]) -> Span:
        return span._replace(score=change(span.score))

    def tag(self, documents: Iterable[Document], options: TagOptions) -> Iterator[list[Span]]:
        return self.tag_words(((document, self.text_encoder.split(document)) for document in documents), options)

    def tag_words(self, texts: Iterable[tuple[Document, list[Range]]], options: TagOptions) -> Iterator[list[Span]]:
        """As `tag`, for documents that come with the model's words."""
        encoder, together = self.text_encoder, self.config.document_context
        runs = passages(texts, lambda text: text[0].document_id if together else None, lambda text: len(text[1]) + 1)
        for buffer in buffers(runs, lambda passage: sum(len(words) + 1 for _, words in passage), BUFFER_WORDS):
            joined = (join_texts([encoder.encode(*text) for text in passage]) for passage in buffer)
            windows = [window for text in joined for window in encoder.cut(text)]
            words = [words for passage in buffer for _, words in passage]
            if windows:
                yield from self.decode(self.features(windows, options.batch_size), words, options)
            else:
                yield from ([] for _ in words)

    def decode(self, features: Array, texts: Sequence[list[Range]], options: TagOptions) -> list[list[Span]]:
        """The spans, in characters, of some texts given as words. `features` has all their words, end to end."""
        slope, intercept = (not options.per_word and self.config.calibration) or (1, 0)
        if options.min_score:  # Callers speak of calibrated scores, and heads of their own.
            options = options._replace(min_score=calibrate(1 / slope, -intercept / slope, options.min_score))
        found = iter(self.find(features, [len(words) for words in texts if words], options))
        calibrated, results = partial(calibrate, slope, intercept), []
        for words in texts:
            spans = next(found) if words else ()
            placed = (span.in_characters(words) for span in spans)
            results.append([self.rescore(span, calibrated) if span.label else span for span in placed])
        return results


def calibrate(slope: float, intercept: float, score: float) -> float:
    """`score` after a line on its log-odds. A float32 probability cannot come nearer to 1 than 1e-7."""
    near = min(max(score, 1e-7), 1 - 1e-7)
    odds = slope * math.log(near / (1 - near)) + intercept
    return score if (slope, intercept) == (1, 0) else 1 / (1 + math.exp(min(-odds, 700)))


def buffers(items: Iterable[T], size: Callable[[T], int], limit: int) -> Iterator[list[T]]:
    """Consecutive items in lists that end as soon as their sizes reach `limit`."""
    buffer, total = [], 0
    for item in items:
        buffer.append(item)
        if (total := total + size(item)) >= limit:
            yield buffer
            buffer, total = [], 0
    if buffer:
        yield buffer


def passages(items: Iterable[T], document: Callable[[T], Any], words: Callable[[T], int]) -> Iterator[list[T]]:
    """Runs of neighbours from one document, of bounded size. An item whose document is None stands alone."""
    for key, run in groupby(items, document):
        yield from buffers(run, words, 0 if key is None else PASSAGE_WORDS)


def batches_by_length(lengths: Sequence[int], budget: int, max_items: int | None = None) -> Iterator[list[int]]:
    """The indices of the non-empty items, longest first, in batches that fit `budget` when padded."""
    order, position = sorted(filter(lengths.__getitem__, range(len(lengths))), key=lambda index: -lengths[index]), 0
    while position < len(order):
        count = max(1, min(budget // lengths[order[position]], max_items or budget))
        yield order[position : position + count]
        position += count
