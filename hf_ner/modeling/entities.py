"""The one path from texts to entities, in front of any tagger. It needs neither torch nor transformers."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Sized
from dataclasses import replace
from itertools import pairwise, tee, zip_longest
from numbers import Real
from typing import Any

from .errors import NerError
from .spans import OUTSIDE, Document, Range, Schema, Span, TagOptions, join_fragments, outer_first
from .text import join_words, line_breaks, overlapping, visible_parts

_STRATEGIES = ("none", "simple", "first", "average", "max")
_OPTIONS = ("aggregation_strategy", "is_split_into_words", "delimiter", *TagOptions._fields[:-1])
DOCUMENT_COLUMNS = ("document_id", "doc_id", "doc_key")


class Recognizer:
    """Checks texts and options, runs a tagger, and writes its spans as entities. `NerPipeline` lists the options."""

    def __init__(self, tagger: Any, **options: Any) -> None:
        self.tagger, self.options = tagger, self._sanitize_parameters(**options)[2]

    def __call__(self, inputs: Any, *, document_ids: Iterable[Any] | None = None, **options: Any) -> Any:
        """A string gives a list of entities, a list or a table a list of those, and a generator a generator."""
        options = self.options | self._sanitize_parameters(**options)[2]
        is_split = options.get("is_split_into_words", False)
        if (names := _column_names(inputs)) is not None:
            inputs, own_ids = _texts_and_ids(inputs, names, is_split)
            document_ids = own_ids if document_ids is None and not _is_one_text(inputs, is_split) else document_ids
        is_single = _is_one_text(inputs, is_split)
        given = self.documents([self.preprocess(inputs, **options)] if is_single else inputs, document_ids, **options)
        # A mistake in the last row of a list shows before the others have taken their time.
        documents, copies = tee(list(given) if isinstance(inputs, Sized) else given)
        tagged = zip(copies, self._forward(documents, **options), strict=True)
        as_result = self._result_type(options)
        results = (as_result(self.postprocess(document, spans, **options)) for document, spans in tagged)
        return next(results) if is_single else list(results) if isinstance(inputs, Sized) else results

    def documents(
        self, items: Iterable[Any], document_ids: Iterable[Any] | None = None, first_row: int = 0, **options: Any
    ) -> Iterator[Document]:
        """The texts of a column, checked, and with their ids."""
        ids = () if document_ids is None else document_ids
        for row, (item, document_id) in enumerate(zip_longest(items, ids, fillvalue=...), first_row):
            if document_ids is not None and (item is ... or document_id is ...):
                raise NerError("document_ids must hold exactly one id for each text.")
            try:
                document = self.preprocess(item, **options)
            except NerError as error:
                raise NerError(f"Row {row:,} (the first is 0): {error}") from None
            yield document if document_ids is None else replace(document, document_id=plain_cell(document_id))

    def _result_type(self, options: Mapping[str, Any]) -> Callable[[list[Any]], list[Any]]:
        """Within `Dataset.map`, hf-ner has this be a list that knows its Arrow type."""
        return list

    def _sanitize_parameters(self, **options: Any) -> tuple[dict[str, Any], dict[str, Any], dict[str, Any]]:
        # `stride` is the stock pipeline's way to cover a long text, which here is always covered.
        if unknown := options.keys() - {*_OPTIONS, "stride", "num_workers"}:
            raise NerError(f"The pipeline has no option {min(unknown)}. It reads texts of any length by itself.")
        options = {name: value for name, value in options.items() if value is not None}
        if strategy := options.get("aggregation_strategy"):
            if (strategy := getattr(strategy, "value", strategy).lower()) not in _STRATEGIES:
                raise NerError(f"aggregation_strategy must be one of {', '.join(_STRATEGIES)}, not {strategy!r}.")
            options["per_word"] = strategy == "none"
        for name, least in {"min_score": 0, "near_misses": math.ulp(0)}.items():
            if not least <= options.get(name, 1) <= 1:
                raise NerError(f"{name} is a probability, so it must be between 0 and 1, not {options[name]}.")
        if options.get("batch_size", 1) < 1:
            raise NerError(f"batch_size must be at least 1, not {options['batch_size']}.")
        return {}, {}, options

    def preprocess(self, item: Any, is_split_into_words: bool = False, delimiter: Any = None, **_: Any) -> Document:
        if isinstance(item, Document) or (isinstance(item, str) and not is_split_into_words):
            return Document(item) if isinstance(item, str) else item
        if isinstance(item := plain_cell(item), Mapping):
            text, document_id = _texts_and_ids(item, list(item), is_split_into_words)
            return replace(self.preprocess(text, is_split_into_words, delimiter), document_id=plain_cell(document_id))
        if item is None or (isinstance(item, str) and not is_split_into_words):
            return Document(item or "")
        if not is_split_into_words:
            cure = "For words, pass is_split_into_words=True" if isinstance(item, Sized) else "Give a string or None"
            cure = "Decode it first" if isinstance(item, bytes) else cure
            raise NerError(f"The pipeline tags strings, not {type(item).__name__}. {cure}.")
        words = list(item) if isinstance(item, Iterable) and not isinstance(item, str) else None
        if words is None or not all(isinstance(word, str) for word in words):
            raise NerError("With is_split_into_words=True, each text must be a list of strings.")
        return Document(*join_words(words, delimiter))

    def _forward(self, documents: Iterable[Document], **options: Any) -> Iterator[list[Span]]:
        asked = TagOptions(**{name: options[name] for name in options.keys() & TagOptions._fields})
        return self.tagger.tag(documents, asked)

    def postprocess(self, document: Document, spans: list[Span], per_word: bool = False, **options: Any) -> list[Any]:
        spans = _by_given_word(document, spans) if per_word else tidy(document, spans, self.tagger.schema)
        ignored, least, rows = options.get("ignore_labels", (OUTSIDE,)), options.get("min_score", 0), []
        for index, (start, end, label, score, details) in enumerate(spans):
            row: dict[str, Any] = {"entity": label, "index": index} if per_word else {"entity_group": label}
            row |= {"score": float(score), "word": document.text[start:end], "start": int(start), "end": int(end)}
            if "fragments" in details:
                row["word"] = " ".join(document.text[first:stop] for first, stop in details["fragments"])
            if document.words and label and not per_word:
                row["start_word"], row["end_word"] = overlapping(document.words, start, end)
            if label is None or (label not in ignored and score >= least):
                rows.append(row | dict(details))
        return rows


def tidy(document: Document, spans: Sequence[Span], schema: Schema) -> list[Span]:
    """Entities in order, on whole given words, within one line of a list and with visible edges; then near misses."""
    text, words = document.text, () if schema.splits_words else document.words
    found = [span for span in spans if span.label is not None]
    entities = [part for span in found for part in _parts(span, text, words, span.label in schema.multiline)]
    entities = sorted(entities if entities == found else schema.resolve(entities), key=outer_first)
    if len(found) == len(spans):
        return entities
    misses = {span[:2]: span for span in sorted(spans, key=lambda span: span.score)}
    return entities + [misses[place] for place in sorted(misses.keys() - {span[:2] for span in found})]


def _parts(span: Span, text: str, words: Sequence[Range], is_multiline: bool) -> list[Span]:
    if "fragments" in span.details:
        parts = [part[:2] for each in span.fragments for part in _parts(span.over([each]), text, words, True)]
        return [span.over(join_fragments(text, parts))] if parts else []
    start, end = span[:2]
    if not 0 <= start <= end <= len(text):
        raise NerError(f"The tagger gave the span {start} to {end} for a text of {len(text)} characters.")
    if words and (touched := words[slice(*overlapping(words, start, end))]):
        start, end = min(start, touched[0][0]), max(end, touched[-1][1])
    if (start, end) == span[:2] and (own := text[start:end]).isprintable() and own and own == own.strip():
        return [span]  # as nearly all are
    lines = pairwise([start, *(() if is_multiline else line_breaks(text, start, end)), end])
    return [span._replace(start=start, end=end) for start, end in visible_parts(text, list(lines))]


def _by_given_word(document: Document, spans: list[Span]) -> list[Span]:
    """A word that the caller gave takes the tag of its first part that is in an entity."""
    spans, tagged = sorted(spans), []
    for start, end in document.words:
        parts = spans[slice(*overlapping(spans, start, end))]
        best = max(parts, key=lambda part: part.label != OUTSIDE, default=Span(start, end, OUTSIDE, 1.0))
        tagged.append(best._replace(start=start, end=end))
    return tagged or spans


def text_column_of(names: Sequence[Any], usual: str = "text") -> Any | None:
    """The column that a table's texts are in, if it is the only one or has the usual name."""
    found = [name for name in names if name == usual] or [name for name in names if str(name).lower() == usual] or names
    return found[0] if len(found) == 1 else None


def _column_names(inputs: Any) -> list[Any] | None:
    """Those of a dict, a `Dataset`, an Arrow table or a data frame, whose libraries need not be installed."""
    if isinstance(inputs, Mapping):
        return list(inputs)
    names = getattr(inputs, "column_names", getattr(inputs, "columns", None)) if isinstance(inputs, Sized) else None
    return None if names is None else list(names)


def _texts_and_ids(table: Any, names: list[Any], is_split: bool) -> tuple[Any, Any]:
    """The column of texts and any of document ids, or those two cells of a row."""
    usual = "tokens" if is_split else "text"
    if (name := text_column_of(names, usual)) is None:
        raise NerError(f"Which of {names!r:.200} holds the texts? Call one {usual!r}, or give it alone, as data[NAME].")
    return table[name], next((table[each] for each in DOCUMENT_COLUMNS if each in names), None)


def _is_one_text(inputs: Any, is_split: bool) -> bool:
    if isinstance(inputs, str | bytes) or not isinstance(inputs, Iterable | Sized):
        return True
    # A column of strings is more likely a mistake than the words of one text.
    return is_split and isinstance(inputs, list | tuple) and bool(inputs) and isinstance(inputs[0], str)


def plain_cell(value: Any) -> Any:
    """A value of Arrow's as Python's, and every library's blank as None."""
    value = value.as_py() if hasattr(value, "as_py") else value
    is_blank = type(value).__name__ in ("NAType", "NaTType") or (isinstance(value, Real) and value != value)
    return None if is_blank else value
