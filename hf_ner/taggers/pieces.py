"""Long texts in overlapping pieces, for models that take a string at a time, and their entities joined again."""

from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import accumulate, islice, tee
from typing import NamedTuple

from hf_ner.modeling.spans import Document, Range, Schema, Span

OVERLAP_WORDS = 60


class Piece(NamedTuple):
    """`text` begins at `start` of the whole. The piece answers for `own`, which ends halfway through each overlap."""

    text: str
    start: int
    own: Range


def cut(
    text: str,
    words: Sequence[Range],
    max_words: int,
    overlap: int = OVERLAP_WORDS,
    sizes: Iterable[int] = (),
    max_size: int = 0,
) -> list[Piece]:
    """One piece or more, of at most `max_words` words, whose `sizes` add up to at most `max_size`."""
    totals = [0, *accumulate(sizes)]
    pieces, first, own_start = [], 0, 0
    while True:
        stop = min(first + max_words, len(words))
        if len(totals) > 1:
            stop = min(stop, max(first + 1, bisect_right(totals, totals[first] + max_size) - 1))
        start, end = (words[first][0], words[stop - 1][1]) if words else (0, 0)
        shared = min(overlap, (stop - first) // 2)
        own_end = len(text) if stop == len(words) else words[stop - shared // 2][0]
        pieces.append(Piece(text[start:end], start, (own_start, own_end)))
        if stop == len(words):
            return pieces
        first, own_start = stop - shared, own_end


def join(pieces: Sequence[Piece], found: Iterable[list[Span]], schema: Schema) -> list[Span]:
    """The spans of all pieces, as offsets in the whole text. Only a piece's own part has context on both sides."""
    entities, misses = list[Span](), list[Span]()
    for (_, start, (own_start, own_end)), spans in zip(pieces, found, strict=True):
        for span in spans:
            span = span._replace(start=span.start + start, end=span.end + start)
            if span.start < own_end and own_start < span.end:
                (misses if span.label is None else entities).append(span)
    if len(pieces) > 1:  # An entity across a seam is found twice, and perhaps once cut short.
        entities = schema.resolve(sorted(entities, key=lambda span: span.start - span.end))
    return entities + misses


def tag_in_pieces(
    documents: Iterable[Document],
    pieces_of: Callable[[Document], list[Piece]],
    read: Callable[[Iterator[tuple[Document, Piece]]], Iterator[list[Span]]],
    schema: Schema,
) -> Iterator[list[Span]]:
    """`read` gives the spans of each piece in turn, and may read ahead into later documents."""
    ahead, behind = tee((document, pieces_of(document)) for document in documents)
    found = read((document, piece) for document, pieces in ahead for piece in pieces)
    for _, pieces in behind:
        yield join(pieces, islice(found, len(pieces)), schema)
