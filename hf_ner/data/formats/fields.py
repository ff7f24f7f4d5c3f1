"""What the fields of a record mean. Each annotation tool has its own names for the same few things."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from hf_ner.modeling.errors import NerError
from hf_ner.modeling.words import join_words

from ..limits import check_text_length
from ..options import ReadOptions
from ..schemes import split_tag
from .spans import Span, holds_spans, read_spans
from .tokens import Offsets, locate_words

TEXT_KEYS = ("text", "data", "content", "sentence", "context", "document", "body", "originaltext", "full_text")
TOKEN_KEYS = ("tokens", "words", "tokenized_text", "token", "sentence", "text", "chars")
SPAN_KEYS = (
    *("entities", "spans", "label", "labels", "ner", "entity_mentions", "entity_list", "mentions", "ents"),
    *("annotations", "annotation"),
)
TAG_KEYS = ("ner_tags", "tags", "labels", "ner", "label", "ner_labels", "bio_tags", "tag")


@dataclass
class Record:
    """One record taken apart. Its labels are in `tags` or in `spans`; an unlabelled record has neither."""

    where: str
    text: str
    words: Offsets = ()
    # Offsets can count tokens only if the record has some, and must if it has no text beside them.
    has_tokens: bool = False
    only_tokens: bool = False
    tags: Sequence[Any] | None = None
    tag_key: str = ""
    spans: list[Span] | None = None
    features: tuple[tuple[str, ...], ...] = ()
    fields: dict[str, Any] = field(default_factory=dict)


class _Fields:
    """A record's fields, found whatever their letter case. Those that are not taken remain."""

    def __init__(self, values: Mapping[str, Any], where: str) -> None:
        self.remaining = dict(values)
        self.where = where
        self._keys = {str(key).strip().lower(): key for key in reversed(list(values))}

    def find(self, names: Sequence[str]) -> Iterator[tuple[str, Any]]:
        for name in names:
            key = name if name in self.remaining else self._keys.get(name.lower())
            if key in self.remaining:
                yield key, self.remaining[key]

    def take(self, names: Sequence[str], kind: type) -> Any:
        key = next((key for key, value in self.find(names) if isinstance(value, kind)), None)
        return None if key is None else self.remaining.pop(key)

    def names(self) -> str:
        return ", ".join(map(repr, list(self.remaining)[:20])) or "none"


def is_record(value: Any) -> bool:
    if isinstance(value, list):
        return len(value) == 2 and isinstance(value[0], str) and isinstance(value[1], dict | list)
    if not isinstance(value, dict):
        return False
    fields = _Fields(value, "")
    return fields.take(TEXT_KEYS, str) is not None or _take_tokens(fields, TOKEN_KEYS) is not None or _is_task(value)


def parse_record(value: Any, where: str, options: ReadOptions, labels: bool = True) -> Record:
    """With `labels` false, the fields that hold labels are only set aside."""
    fields = _Fields(_as_mapping(value, where, options, labels), where)
    record = _take_text(fields, options)
    record.features = _take_features(fields, len(record.words))
    chosen = () if options.tag_column is None else (str(options.tag_column),)
    candidates = list(fields.find(chosen or tuple(dict.fromkeys((*SPAN_KEYS[:2], *TAG_KEYS, *SPAN_KEYS)))))
    if not chosen and "annotation_id" in fields.remaining:  # Label Studio's JSON-MIN, where users name the field.
        candidates += [(key, item) for key, item in fields.remaining.items() if item and holds_spans(item)]
    # An empty list says less than a field with labels in it, unless it is our own.
    candidates.sort(key=lambda candidate: not candidate[1] and candidate[0] != "entities")
    for key, item in candidates:
        if (tags := item if key == "ner_tags" and item == [] else _as_tags(item, record)) is not None:
            record.tags, record.tag_key = tags, key
        elif holds_spans(item) or (labels and key.lower() in (*SPAN_KEYS[:2], *chosen)):
            try:
                record.spans = read_spans(item, where)
            except NerError:
                if labels and (chosen or key.lower() in SPAN_KEYS[:4]):
                    raise
                continue  # Tweets have `mentions` that are not spans.
        else:
            continue
        del fields.remaining[key]
        break
    record.fields = fields.remaining
    return record


def _as_mapping(value: Any, where: str, options: ReadOptions, labels: bool) -> Mapping[str, Any]:
    if isinstance(value, list) and is_record(value):  # spaCy's `[text, {"entities": ...}]`
        return {"text": value[0], **(value[1] if isinstance(value[1], dict) else {"entities": value[1]})}
    if not isinstance(value, dict):
        raise NerError(f'{where}: expected a record like {{"text": "...", "entities": []}}, not {value!r:.60}.')
    return _flatten_task(value, options, labels) if _is_task(value) else value


def _is_task(value: Mapping[str, Any]) -> bool:
    return isinstance(value.get("data"), dict) and not isinstance(value.get("text"), str)


def _flatten_task(task: Mapping[str, Any], options: ReadOptions, labels: bool) -> dict[str, Any]:
    """A Label Studio task as a plain record. Like Prodigy's, it gets an `answer` if it must not be learned from."""
    record = {**({"id": task["id"]} if "id" in task else {}), **task["data"]}
    strings = [key for key, item in task["data"].items() if isinstance(item, str)]
    if len(strings) == 1 and options.text_column is None:
        record["text"] = record.pop(strings[0])
    if not labels:
        return record
    annotations = task.get("annotations") or task.get("completions") or []
    done = [item for item in annotations if isinstance(item, dict) and not item.get("was_cancelled")]
    if not done:
        return record | {"entities": [], "answer": "ignore"}
    best = max(reversed(done), key=lambda item: (bool(item.get("ground_truth")), str(item.get("updated_at", ""))))
    values = [result.get("value") for result in best.get("result") or [] if isinstance(result, dict)]
    record["entities"] = [item for item in values if isinstance(item, dict) and "start" in item and "labels" in item]
    return record | ({"annotations_left_out": len(done) - 1} if len(done) > 1 else {})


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
        raise NerError(f"{where}: the record has {wanted}. Its fields: {fields.names()}. Name one with --text_column.")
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


def _take_tokens(fields: _Fields, names: Sequence[str]) -> list[str] | None:
    for key, item in fields.find(names):
        if isinstance(item, list):
            tokens = [token.get("text") if isinstance(token, dict) else token for token in item]
            if all(isinstance(token, str | int | float) for token in tokens):
                del fields.remaining[key]
                return list(map(str, tokens))
    return None


def _take_word_offsets(fields: _Fields, text: str) -> Offsets | None:
    """The words of our own JSONL and of our own datasets."""
    offsets = fields.take(("word_offsets",), list)
    if offsets is None and {"word_starts", "word_ends"} <= fields.remaining.keys():
        offsets = list(zip(fields.remaining.pop("word_starts"), fields.remaining.pop("word_ends"), strict=False))
    if offsets is None:
        return None
    try:
        words = [(int(start), int(end)) for start, end in offsets]
    except (TypeError, ValueError, OverflowError):
        words = [(0, -1)]
    edges = [0, *(edge for word in words for edge in word), len(text)]
    if edges != sorted(edges):
        raise NerError(f'{fields.where}: "word_offsets" does not fit the text. Mend or remove that field.')
    return words


def _take_features(fields: _Fields, words: int) -> tuple[tuple[str, ...], ...]:
    rows = fields.remaining.get("word_features")
    if not isinstance(rows, list) or len(rows) != words or not all(isinstance(row, list | tuple) for row in rows):
        return ()
    return tuple(tuple(map(str, row)) for row in fields.remaining.pop("word_features"))


def _as_tags(item: Any, record: Record) -> Sequence[Any] | None:
    """`item` as a tag for each word. A text with no tokens gets the words that its tags stand for."""
    if isinstance(item, str) and len(parts := item.split()) > 1 and all(map(split_tag, parts)):
        item = parts
    if not isinstance(item, list) or not item or not all(isinstance(tag, str | int) for tag in item):
        return None
    if record.words:
        return item
    if not any(isinstance(tag, str) and split_tag(tag) for tag in item):
        return None
    words = record.text.split()
    by_character = len(item) == len(record.text) and len(item) != len(words)
    record.words = [(i, i + 1) for i in range(len(item))] if by_character else locate_words(words, record.text) or ()
    return item
