"""From words to text and offsets."""

from collections.abc import Iterable, Sequence

from hf_ner.modeling.words import join_words

from ..example import Entity, Example
from ..schemes import WordSpan

Offsets = Sequence[tuple[int, int]]


def example_from_words(words: Sequence[str], spans: Iterable[WordSpan]) -> Example:
    text, offsets = join_words(words)
    return Example(text, entities_at(offsets, spans), tuple(offsets))


def entities_at(offsets: Offsets, spans: Iterable[WordSpan]) -> tuple[Entity, ...]:
    return tuple(Entity(offsets[start][0], offsets[end - 1][1], label) for start, end, label in spans)


def locate_words(words: Iterable[str], text: str) -> Offsets | None:
    """Where each word is in `text`, or None if the words do not spell it."""
    offsets, position = [], 0
    for word in words:
        start = text.find(word, position)
        if start < 0 or text[position:start].strip():
            return None
        position = start + len(word)
        offsets.append((start, position))
    return None if text[position:].strip() else offsets
