"""A text on its way through the pipeline, and the dicts that come out for it."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Mapping, Sequence, Sized
from operator import attrgetter, itemgetter
from typing import Any, NamedTuple

from .errors import NerError
from .spans import Range, Span, outer_first
from .words import SplitText, join_words


class Document(NamedTuple):
    text: str
    words: list[tuple[int, int]]
    # Where the caller's own words are, if the text came as words. The model splits them further by its rule.
    given_words: list[tuple[int, int]] | None
    document_id: Any = None

    def entities(self, spans: Iterable[Span], config: Any) -> list[dict[str, Any]]:
        if self.given_words and not config.observed.cuts_given_words:
            spans = list(spans)
            if (widened := [self._widened(span) for span in spans]) != spans:
                spans = config.resolve(widened)
        entities = []
        for span in sorted(spans, key=outer_first):
            start, end = self.words[span.start][0], self.words[span.end - 1][1]
            entity = {"entity_group": config.labels[span.label], "score": span.score, **self._place(start, end)}
            if self.given_words is not None:
                entity["start_word"], entity["end_word"] = overlapping(self.given_words, start, end)
            entities.append(entity | dict(span.details))
        return entities

    def near_misses(self, spans: Iterable[Span], found: Iterable[Span]) -> list[dict[str, Any]]:
        """A dict with no type for each place among `spans` where no entity was `found`."""
        scores = {span[:2]: span.score for span in sorted(spans, key=attrgetter("score"))}
        return [
            {
                "entity_group": None,
                "score": scores[start, end],
                **self._place(self.words[start][0], self.words[end - 1][1]),
            }
            for start, end in sorted(scores.keys() - {span[:2] for span in found})
        ]

    def rows(self, tags: Sequence[int], scores: Sequence[float], names: Mapping[int, str]) -> list[dict[str, Any]]:
        """One row per word. A word that the caller gave takes the tag of its first part that is in an entity."""
        rows = []
        for index, (start, end) in enumerate(self.words if self.given_words is None else self.given_words):
            parts = range(*overlapping(self.words, start, end))
            part = max(parts, key=lambda part: tags[part] > 0, default=None)
            tag, score = (0, 1.0) if part is None else (tags[part], scores[part])
            rows.append({"entity": names[tag], "score": score, "index": index, **self._place(start, end)})
        return rows

    def _widened(self, span: Span) -> Span:
        """`span`, grown to take in the whole of each given word that it touches."""
        given, start, end = self.given_words or [], self.words[span.start][0], self.words[span.end - 1][1]
        first, stop = overlapping(given, start, end)
        if first < stop:
            start, end = min(start, given[first][0]), max(end, given[stop - 1][1])
        start, end = overlapping(self.words, start, end)
        return span._replace(start=start, end=end)

    def _place(self, start: int, end: int) -> dict[str, Any]:
        return {"word": self.text[start:end], "start": start, "end": end}


def overlapping(words: Sequence[Range], start: int, end: int) -> Range:
    """The first of the words that overlap the characters `start` to `end`, and the one after the last."""
    return bisect_right(words, start, key=itemgetter(1)), bisect_left(words, end, key=itemgetter(0))


def is_one_input(inputs: Any, is_split_into_words: bool) -> bool:
    if is_split_into_words and isinstance(inputs, list | tuple) and inputs:
        return isinstance(inputs[0], str)
    return isinstance(inputs, str | bytes | Mapping) or not isinstance(inputs, Iterable | Sized)


def text_of(item: Any, is_split_into_words: bool, delimiter: str | None) -> tuple[str, list[tuple[int, int]] | None]:
    """The text of one input, and the places of its words if it came as words."""
    if isinstance(item, SplitText):
        return item.text, list(item.words) or None
    if not is_split_into_words:
        if not isinstance(item, str):
            raise NerError(
                f"The pipeline tags strings, not {type(item).__name__}. Give a dataset's column, such as "
                'dataset["text"]; for lists of words, pass is_split_into_words=True.'
            )
        return item, None
    if isinstance(item, str) or not all(isinstance(word, str) for word in item):
        raise NerError("With is_split_into_words=True, each text must be a list of strings.")
    if delimiter is None:
        return join_words(item)
    places, position = [], 0
    for word in item:
        places.append((position, position + len(word)))
        position += len(word) + len(delimiter)
    return delimiter.join(item), places
