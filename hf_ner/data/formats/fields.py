"""What the fields of a record mean. Each annotation tool has its own names for the same few things."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from hf_ner.modeling.errors import NerError
from hf_ner.modeling.spans import split_tag
from hf_ner.modeling.text import join_words

from ..cleaning import check_text_length
from ..example import Offsets, locate_words, words_fit
from ..options import OFFSETS, ReadOptions
from ..partial import PARTIAL_KEYS, Ranges, Types, read_partial_fields
from ..schemes import tags_in_cell
from . import label_studio
from .spans import RawSpan, holds_spans, read_spans

TEXT_KEYS = (
    *("text", "data", "content", "sentence", "context", "document", "body"),
    *("originaltext", "full_text", "text_a"),
)
ID_KEYS = ("id", "document_id", "doc_id", "doc_key")
TOKEN_KEYS = ("tokens", "words", "tokenized_text", "token", "sentence", "text", "chars", "text_a")
SPAN_KEYS = (
    *("entities", "spans", "label", "labels", "ner", "entity_mentions", "entity_list", "mentions", "ents"),
    *("annotations", "annotation"),
)
TAG_KEYS = (
    *("ner_tags", "ner", "ner_labels", "bio_tags", "tags", "labels", "label", "tag"),
    *("word_labels", "nested_ner_tags", "fine_ner_tags"),
)
_LABEL_KEYS = tuple(dict.fromkeys(("entities", "ner_tags", "spans", *TAG_KEYS, *SPAN_KEYS)))
# Fields by which a record is known to come from us, Prodigy, doccano or Label Studio, whose ends are all exclusive.
_EXCLUSIVE_KEYS = frozenset(("word_offsets", "word_starts", "_input_hash", "answer", "Comments", "annotation_id"))
_DOUBTFUL, _NAMES, _EMPTY, _LIKELY, _SURE = range(1, 6)


@dataclass
class Record:
    """One record taken apart. Its labels are in `tags` or in `spans`; an unlabelled record has neither."""

    where: str
    text: str
    words: Offsets = ()
    # Offsets can count tokens only if the record has some, and must if it has no text beside them.
    has_tokens: bool = False
    only_tokens: bool = False
    # What the offsets count, if the format defines it. Failing that, whether the tool's ends are known to be inclusive.
    offsets: str | None = None
    inclusive: bool | None = None
    tags: Sequence[Any] | None = None
    label_key: str = ""
    # Another field with labels in it, which is not read.
    rival_key: str = ""
    spans: list[RawSpan] | None = None
    complete_for: Types | None = None
    # As the file counts offsets.
    unknown: Ranges = ()
    features: tuple[tuple[str, ...], ...] = ()
    fields: dict[str, Any] = field(default_factory=dict)
    names_document: bool = False
    left_out: Counter[str] = field(default_factory=Counter)

    @property
    def is_rejected(self) -> bool:
        return self.fields.get("answer") in ("reject", "ignore")


class _Fields:
    """A record's fields, found whatever their letter case. Those that are not taken remain."""

    def __init__(self, values: Mapping[str, Any], where: str) -> None:
        self.where = where
        self._keys = {str(key).strip().lower(): key for key in reversed(list(values))}
        ids = {self._keys[name]: name for name in ID_KEYS if name in self._keys and name not in values}
        self.remaining = {ids.get(key, key): item for key, item in values.items()} if ids else dict(values)

    def find(self, names: Sequence[str]) -> Iterator[tuple[str, Any]]:
        for name in names:
            key = name if name in self.remaining else self._keys.get(name.lower())
            if key in self.remaining:
                yield key, self.remaining[key]

    def take(self, names: Sequence[str], kind: type) -> Any:
        for key, value in self.find(names):
            if isinstance(value, kind):
                return self.remaining.pop(key)
        return None

    def names(self) -> str:
        return ", ".join(map(repr, list(self.remaining)[:20])) or "none"


@contextmanager
def expecting(what: str, where: str) -> Iterator[None]:
    """For code that walks through data of a known shape: whatever breaks the shape becomes one message."""
    try:
        yield
    except NerError:
        raise
    except (TypeError, ValueError, LookupError, AttributeError, OverflowError, RecursionError):
        raise NerError(f"{where}: expected {what}. Mend or remove it.") from None


def is_record(value: Any) -> bool:
    if isinstance(value, list):
        return len(value) == 2 and isinstance(value[0], str) and isinstance(value[1], dict | list)
    if not isinstance(value, dict):
        return False
    if isinstance(value.get("text"), str):  # as in nearly all
        return True
    fields = _Fields(value, "")
    has_text = fields.take(TEXT_KEYS, str) is not None or _take_tokens(fields, TOKEN_KEYS) is not None
    return has_text or label_studio.is_export(value)


def parse_record(value: Any, where: str, options: ReadOptions, labels: bool = True) -> Record:
    """With `labels` false, the fields that hold labels and their marks are only set aside."""
    if isinstance(value, Record):
        return value
    left_out: Counter[str] = Counter()
    mapping = _as_mapping(value, where)
    if from_label_studio := label_studio.is_export(mapping):
        mapping = label_studio.flatten(mapping, where, TEXT_KEYS, options, labels, left_out)
    fields = _Fields(mapping, where)
    record = _take_text(fields, options)
    if "tokenized_text" in mapping and not {"ner", "predicted_ner"}.isdisjoint(mapping):  # GLiNER and DyGIE
        record.inclusive = True
    elif from_label_studio or _has_exclusive_ends(value, mapping):
        record.inclusive = False
    record.features = _take_features(fields, len(record.words))
    record.fields, record.left_out = fields.remaining, left_out
    if record.fields.get("offsets") in OFFSETS:
        record.offsets = record.fields.pop("offsets")
    if not record.fields.keys().isdisjoint(PARTIAL_KEYS):
        _take_partial_fields(record, labels)
    chosen = () if options.tag_column is None else (str(options.tag_column),)
    ranks = {key: _rank(key, item, record, bool(chosen)) for key, item in fields.find(chosen or _LABEL_KEYS)}
    keys = sorted((key for key in ranks if ranks[key]), key=ranks.__getitem__, reverse=True)
    for key in keys:
        item = record.fields[key]
        if (tags := item if key == "ner_tags" and item == [] else _as_tags(item, record)) is not None:
            record.tags, record.words = tags, record.words or _words_for(tags, record.text)
        else:
            try:
                record.spans = read_spans(item, record.text, where, left_out)
            except NerError:
                if labels and (chosen or key.lower() != "mentions"):  # Those of tweets are not spans.
                    raise
                continue
        del record.fields[key]
        rivals = (other for other in keys if ranks[other] == _SURE and _has_entities(record.fields.get(other)))
        record.label_key, record.rival_key = key, next(rivals, "")
        break
    return record


def _has_exclusive_ends(value: Any, mapping: Mapping[str, Any]) -> bool:
    """Whether the record has the shape of a tool that defines them so."""
    entities = mapping.get("entities")
    from_doccano = isinstance(entities, list) and any(isinstance(e, dict) and "end_offset" in e for e in entities[:1])
    from_spacy = isinstance(value, list) and isinstance(value[1], dict)
    return from_doccano or from_spacy or not _EXCLUSIVE_KEYS.isdisjoint(mapping)


def _take_partial_fields(record: Record, labels: bool) -> None:
    try:
        record.complete_for, record.unknown = read_partial_fields(record.fields, record.where)
    except NerError:
        if labels:
            raise
        return  # Beside a text to tag, these are fields like any other.
    for key in PARTIAL_KEYS:
        record.fields.pop(key, None)


def _rank(key: str, item: Any, record: Record, chosen: bool) -> int:
    """How surely a field holds the labels. A record's `tags` may as well be keywords or parts of speech."""
    if (tags := _as_tags(item, record)) is not None:
        if key == "ner_tags" or "O" in tags:
            return _SURE
        if len(tags) != len(record.words or _words_for(tags, record.text)):
            return _DOUBTFUL if chosen or key.lower() in TAG_KEYS else 0
        if all(split_tag(str(tag)) for tag in tags) and not record.inclusive:
            return _SURE
        # As many names as tokens may be a list of types by chance, so an empty list of entities says more.
        return _LIKELY if all(str(tag).isdecimal() for tag in tags) else _NAMES
    if holds_spans(item):
        # An empty list says less than a field with labels in it, unless it is our own.
        return _SURE if item or key == "entities" else _EMPTY
    broken = isinstance(item, str) and item.startswith(("[[", "[{", "[("))
    return _DOUBTFUL if chosen or broken or key.lower() in SPAN_KEYS[:2] else 0


def _has_entities(item: Any) -> bool:
    return bool(item) and any(part != "O" for part in item)


def _as_mapping(value: Any, where: str) -> Mapping[str, Any]:
    if isinstance(value, list) and is_record(value):  # spaCy's `[text, {"entities": ...}]`
        return {"text": value[0], **(value[1] if isinstance(value[1], dict) else {"entities": value[1]})}
    if not isinstance(value, dict):
        raise NerError(f'{where}: expected a record like {{"text": "...", "entities": []}}, not {value!r:.60}.')
    return value


def _take_text(fields: _Fields, options: ReadOptions) -> Record:
    where = fields.where
    chosen = () if options.text_column is None else (str(options.text_column),)
    text = fields.take(chosen or TEXT_KEYS, str)
    if text is None and chosen and not any(fields.find(chosen)):  # What `predict` wrote calls it "text".
        text = fields.take(("text",), str) if "entities" in fields.remaining else None
    if text is not None and (offsets := _take_word_offsets(fields, text)) is not None:
        check_text_length(len(text), where)
        return Record(where, text, offsets)
    tokens = _take_tokens(fields, chosen if chosen and text is None else TOKEN_KEYS)
    if text is None and tokens is None:
        if any(item is None for _, item in fields.find(chosen or ("text",))):
            fields.take(chosen or ("text",), type(None))
            return Record(where, "")
        wanted = f"no text in the field {chosen[0]!r}" if chosen else 'no "text" string and no "tokens" list'
        texts = [key for key, item in fields.remaining.items() if item and _is_text(item)]
        cure = f"If one of {', '.join(map(repr, texts[:10]))} is the text, name it with --text_column." if texts else ""
        raise NerError(f"{where}: the record has {wanted}. Its fields: {fields.names()}. {cure or 'Give it one.'}")
    check_text_length(len(text) if text is not None else sum(map(len, tokens or ())), where)
    if tokens is None:
        return Record(where, text)
    if text is not None and (offsets := locate_words(tokens, text)) is not None:
        return Record(where, text, offsets, has_tokens=True)
    if text is not None and not any(
        item and _as_tags(item, Record(where, "", [(0, 0)])) for _, item in fields.find(TAG_KEYS)
    ):
        return Record(where, text)
    joined, offsets = join_words([token or " " for token in tokens])
    return Record(where, joined, offsets, has_tokens=True, only_tokens=True)


def _is_text(item: Any) -> bool:
    return isinstance(item, str) or (isinstance(item, list) and all(isinstance(token, str) for token in item))


def _take_tokens(fields: _Fields, names: Sequence[str]) -> list[str] | None:
    for key, item in fields.find(names):
        if isinstance(item, list):
            tokens = [token.get("text") if isinstance(token, dict) else token for token in item]
            if set(map(type, tokens)) <= {str, int, float, bool}:
                del fields.remaining[key]
                return list(map(str, tokens))
    return None


def _take_word_offsets(fields: _Fields, text: str) -> Offsets | None:
    """The words of our own JSONL and of our own datasets."""
    offsets = fields.take(("word_offsets",), list)
    if offsets is None and {"word_starts", "word_ends"} <= fields.remaining.keys():
        starts, ends = fields.take(("word_starts",), list), fields.take(("word_ends",), list)
        offsets = list(zip(starts or (), ends or (), strict=False))
    if offsets is None:
        return None
    try:
        words = [(int(start), int(end)) for start, end in offsets]
    except (TypeError, ValueError, OverflowError):
        words = [(0, -1)]
    if not words_fit(words, text):
        raise NerError(f'{fields.where}: "word_offsets" does not fit the text. Mend or remove that field.')
    return words


def _take_features(fields: _Fields, words: int) -> tuple[tuple[str, ...], ...]:
    rows = fields.remaining.get("word_features")
    if not isinstance(rows, list) or len(rows) != words or not all(isinstance(row, list | tuple) for row in rows):
        return ()
    return tuple(tuple(map(str, row)) for row in fields.remaining.pop("word_features"))


def _as_tags(item: Any, record: Record) -> Sequence[Any] | None:
    """`item` as a list of tags, if it may be one."""
    if isinstance(item, str):
        tags = tags_in_cell(item)
        # One letter is a grade or a class more often than the tag of a text of one word.
        return tags if len(tags) > 1 or (tags and len(record.text.split()) == 1 and item not in "BIMELSUW") else None
    if not isinstance(item, list) or not item or not all(isinstance(tag, str | int) for tag in item):
        return None
    return item if record.words or any(isinstance(tag, str) and split_tag(tag) for tag in item) else None


def _words_for(tags: Sequence[Any], text: str) -> Offsets:
    """The words that the tags of a text with no tokens stand for."""
    words = text.split()
    if len(tags) == len(text) != len(words):
        return [(index, index + 1) for index in range(len(text))]
    return locate_words(words, text) or ()
