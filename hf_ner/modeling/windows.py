"""Running a model over the windows of a stream of texts, in bounded memory. It needs neither torch nor transformers."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import groupby
from typing import Any, Generic, TypeVar

from .decoding import Decoder, Network
from .spans import Document, Range, Schema, Span, TagOptions
from .subwords import TextEncoder, Window, join_texts

T = TypeVar("T")
Array = TypeVar("Array")
Text = tuple[Document, list[Range]]  # with the model's words
Decode = Callable[[Any, list[Text]], list[list[Span]]]

BUFFER_WORDS = 20_000  # read ahead and sorted by length, which bounds the memory that a stream takes
PASSAGE_WORDS = 10_000  # read together under `document_context`


class WindowTagger(Generic[Array]):
    """Cuts texts into windows, and places in characters what is found. A subclass has the first three methods."""

    piece_words = 3000  # of a text that is longer than a buffer, if the decoder has a `margin`

    def __init__(self, config: Any, schema: Schema, text_encoder: TextEncoder) -> None:
        self.config, self.schema, self.text_encoder = config, schema, text_encoder

    def features(self, windows: list[Window], batch_size: int | None) -> Array:
        """(words, size): what the head needs to know of each word of `windows`."""
        raise NotImplementedError

    def decoding(self) -> tuple[Decoder, Network]:
        """The head's decoder, and what runs its steps. It is asked for at each call, so it follows the model."""
        raise NotImplementedError

    def join(self, features: list[Array]) -> Array:
        raise NotImplementedError

    def tag(self, documents: Iterable[Document], options: TagOptions) -> Iterator[list[Span]]:
        decoder, network = self.decoding()
        decode = partial(self._decode, decoder, network, options)
        texts = ((document, self.text_encoder.split(document)) for document in documents)
        for in_pieces, run in groupby(texts, lambda text: bool(decoder.margin) and len(text[1]) > BUFFER_WORDS):
            if in_pieces:
                yield from (list(self._tag_in_pieces(text, decode, decoder.margin or 0, options)) for text in run)
            else:
                yield from self._tag_whole(run, decode, options)

    def _tag_whole(self, texts: Iterable[Text], decode: Decode, options: TagOptions) -> Iterator[list[Span]]:
        encoder, together = self.text_encoder, self.config.document_context
        runs = passages(texts, lambda text: text[0].document_id if together else None, lambda text: len(text[1]) + 1)
        for buffer in buffers(runs, lambda passage: sum(len(words) + 1 for _, words in passage), BUFFER_WORDS):
            joined = (join_texts([encoder.encode(*text) for text in passage]) for passage in buffer)
            windows = [window for text in joined for window in encoder.cut(text)]
            features = self.features(windows, options.batch_size) if windows else None
            yield from decode(features, [text for passage in buffer for text in passage])

    def _tag_in_pieces(self, text: Text, decode: Decode, margin: int, options: TagOptions) -> Iterator[Span]:
        """Neighbouring pieces share the very same features for `margin` words on both sides of their seam."""
        (document, words), encoder = text, self.text_encoder
        windows = encoder.cut(encoder.encode(document, words))
        carried: list[Array] = []
        start = end = 0  # the first word whose entities are still to come, and the first that has no features yet
        for piece in buffers(windows, lambda window: window.end - window.start, max(self.piece_words, 4 * margin)):
            features: Any = self.join([*carried, self.features(piece, options.batch_size)])
            end += sum(window.end - window.start for window in piece)
            stop = end if end == len(words) else end - margin
            (spans,) = decode(features, [(document, words[end - len(features) : end])])
            yield from (span for span in spans if words[start][0] <= span.start <= words[stop - 1][0])
            carried, start = [self.join([features[-2 * margin :]])], stop  # a copy, so that the rest is freed
            del features

    def _decode(
        self, decoder: Decoder, network: Network, options: TagOptions, features: Array | None, texts: list[Text]
    ) -> list[list[Span]]:
        """The spans, in characters, of some texts. `features` has all their words, end to end."""
        slope, intercept = (not options.per_word and self.config.calibration) or (1, 0)
        if options.min_score:  # Callers speak of calibrated scores, and heads of their own.
            options = options._replace(min_score=calibrate(1 / slope, -intercept / slope, options.min_score))
        found = decoder.decode(network, features, [len(words) for _, words in texts], options)
        calibrated, results = partial(calibrate, slope, intercept), []
        for (document, words), spans in zip(texts, found, strict=True):
            placed = [span.in_characters(words) for span in spans]
            if (slope, intercept) != (1, 0):
                placed = [decoder.rescore(span, calibrated) if span.label else span for span in placed]
            results.append(placed if options.per_word else decoder.mend(document.text, placed))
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
