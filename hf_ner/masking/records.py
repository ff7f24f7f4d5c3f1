"""Masking a record: its text, its ids and all its other fields."""

import re
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain
from typing import Any, NamedTuple, TypeGuard

from hf_ner.data.example import Entity, Example
from hf_ner.data.formats.fields import ID_KEYS
from hf_ner.data.partial import PARTIAL_KEYS
from hf_ner.data.writing import as_json
from hf_ner.masking.mentions import Mention, Names, fold, is_ordinary, merge
from hf_ner.masking.placeholders import Placeholders, move_words
from hf_ner.modeling.text import join_words, overlapping

# These spell the text in numbers, or count its characters.
_DROPPED_FIELDS = ("input_ids", "offset_mapping", *PARTIAL_KEYS)
_SHORTEST_NUMBER_IN_ID = 5  # digits; a shorter one is there by chance
# Out of any context, a model takes `en` or `zh-CN` for a firm.
_TOO_SHORT = re.compile(r"\s*|[a-z]{1,2}(?:[-_][A-Z]{2})?|[A-Z]")
_NAME_KEY = re.compile(
    r".*(?:(?:first|last|full|given|family|middle|maiden|sur|fore|patient|doctor|employee)[ _-]?names?|姓名)",
    re.IGNORECASE,
)
# Under these, one word is a class or a serial number, though a model would take `Open` or `T-1001` for a name.
_CODE_KEY = re.compile(
    r".*(?:category|channel|currency|lang|language|level|plan|priority|role|sentiment|severity|status|tier|type"
    r"|(?:event|invoice|item|message|order|product|request|row|thread|ticket)[ _-]?id)",
    re.IGNORECASE,
)
_ONE_WORD = re.compile(r"[A-Za-z]+|(?=.*\d)[\w-]+", re.ASCII)


class Tagged(NamedTuple):
    """A record with what was found in its text, and in each string of its ids and fields."""

    example: Example
    found: list[Mention]
    in_fields: dict[str, list[Mention]]


def places_to_mask(text: str, found: Sequence[Mention], names: Names) -> list[Mention]:
    """What was `found` in `text` and the other mentions of the document's names, in order and apart."""
    return merge(text, chain(map(names.resolve, found), names.find(text)))


def plain_keys(tagged: Tagged, names: Names) -> Iterator[str]:
    """The record's keys that hold no name. Masking them in another record would hide nothing, and split a column."""
    return (key for key in tagged.example.fields if not places_to_mask(key, tagged.in_fields[key], names))


class RecordMasker:
    """Masks one record, given the names and the placeholders of its document. Keys among `columns` stay."""

    def __init__(self, tagged: Tagged, names: Names, placeholders: Placeholders, columns: Collection[str]) -> None:
        self._tagged, self._names, self._placeholders, self._columns = tagged, names, placeholders, columns

    def masked(self, number: int, document_number: int) -> Example:
        """The record, with its placeholders as its entities. An id that changes gets its number, to stay unique."""
        example = self._tagged.example
        mentions = places_to_mask(example.text, self._tagged.found, self._names)
        text, places = self._placeholders.replace(example.text, mentions)
        entities = (Entity(*place, each.label, each.score) for each, place in zip(mentions, places, strict=True))
        numbers = {key: number if key.lower() == "id" else document_number for key in _ids_in(example)}
        values = [self._id(v, numbers[key]) if key in numbers else self._value(v) for key, v in example.fields.items()]
        return Example(
            text,
            tuple(entities),
            move_words(example.words, mentions, places),
            id=example.id and self._id(example.id, number),
            document_id=example.document_id and self._id(example.document_id, document_number),
            fields=self._with_keys(example.fields, values),
            origin=example.origin,
            names_document=example.names_document,
        )

    def _places(self, text: str) -> list[Mention]:
        return places_to_mask(text, self._tagged.in_fields.get(text, ()), self._names)

    def _text(self, text: str, is_masked: Callable[[str], bool] = bool) -> str:
        mentions = [mention for mention in self._places(text) if is_masked(text[mention.start : mention.end])]
        return self._placeholders.replace(text, mentions)[0]

    def _id(self, value: Any, number: int) -> Any:
        masked = self._text(str(value), lambda part: not part.isdecimal() or len(part) >= _SHORTEST_NUMBER_IN_ID)
        return value if masked == str(value) else f"{masked}#{number}"

    def _value(self, value: Any) -> Any:
        if isinstance(value, str):
            return self._text(value)
        if isinstance(value, dict):
            return self._with_keys(value, list(map(self._value, value.values())))
        if isinstance(value, list):
            return self._tokens(value) if _is_tokens(value) else list(map(self._value, value))
        if (text := _digits(value)) is None:
            return value
        masked = self._text(text, lambda part: fold(part) == fold(text))
        return value if masked == text else masked

    def _with_keys(self, keys: Iterable[str], values: Sequence[Any]) -> dict[str, Any]:
        masked: dict[str, Any] = {}
        for number, (key, value) in enumerate(zip(keys, values, strict=True), 1):
            if key not in self._columns:  # Even then, a column `page` outlives a Mr Page.
                key = self._text(key, lambda part: not (is_ordinary(part) or (part.isascii() and len(part) < 3)))
            masked[f"{key}#{number}" if key in masked else key] = value
        return masked

    def _tokens(self, tokens: list[str]) -> list[str]:
        """A name can run over several. Each of them gets its placeholder, so that lists beside this one still fit."""
        text, words = join_words(tokens)
        mentions, masked = self._places(text), []
        for token, (start, end) in zip(tokens, words, strict=True):
            touched = mentions[slice(*overlapping(mentions, start, end))]
            own = [each._replace(start=max(each.start - start, 0), end=each.end - start) for each in touched]
            masked.append(self._placeholders.replace(token, own)[0])
        return masked


def with_plain_fields(example: Example) -> Example:
    """Its fields as they will be written, so that dates and bytes are searched too."""
    fields = {str(key): as_json(value) for key, value in example.fields.items() if key not in _DROPPED_FIELDS}
    return replace(example, fields=fields)


def strings_of(example: Example) -> dict[str, bool]:
    """All that a record says beside its text, and whether the model is to read it. Rules read it all."""
    ids = _ids_in(example)
    strings = dict.fromkeys(example.fields, False)
    for text in map(str, filter(None, [example.id, example.document_id, *ids.values()])):
        strings[text] = " " in text or not any(map(str.isdigit, text))
    for text, is_prose in chain.from_iterable(
        _strings_in(v, key) for key, v in example.fields.items() if key not in ids
    ):
        strings[text] = is_prose or strings.get(text, False)
    return strings


def personal_names(example: Example) -> set[str]:
    """The strings under keys such as `last_name`. Out of any context, a model takes Blackburn for a town."""
    return {text for key, text in _values(example.fields) if _NAME_KEY.fullmatch(key) and isinstance(text, str)}


def _values(value: object, key: str = "") -> Iterator[tuple[str, object]]:
    """All that `value` holds at any depth, with the key that it is under."""
    if isinstance(value, dict):
        for own, item in value.items():
            yield from _values(item, own)
    elif isinstance(value, list):
        for item in value:
            yield from _values(item, key)
    else:
        yield key, value


def _strings_in(value: object, key: str) -> Iterator[tuple[str, bool]]:
    if isinstance(value, str):
        is_class = _ONE_WORD.fullmatch(value) and _CODE_KEY.fullmatch(key)
        yield value, not (_TOO_SHORT.fullmatch(value) or is_ordinary(value) or is_class)
    elif isinstance(value, dict):
        for own, item in value.items():
            yield own, " " in own or not own.islower()
            yield from _strings_in(item, own)
    elif _is_tokens(value):
        yield join_words(value)[0], True
    elif isinstance(value, list):
        for item in value:
            yield from _strings_in(item, key)
    elif (text := _digits(value)) and "." not in text:
        yield text, False


def is_code(text: str) -> bool:
    """Whether it is one word and not written as a name is, such as `a3f9`, `urgent` or `NNP`."""
    return text.isascii() and " " not in text and (text.islower() or text.isupper() or not text[:1].isalpha())


def _ids_in(example: Example) -> dict[str, str | int]:
    return {key: v for key, v in example.fields.items() if key.lower() in ID_KEYS and isinstance(v, str | int)}


def _is_tokens(value: Any) -> TypeGuard[list[str]]:
    """Whether it may be the words of a sentence. `["John", "Emily"]` is two people."""
    is_words = isinstance(value, list) and len(value) > 1 and all(isinstance(v, str) and " " not in v for v in value)
    return is_words and not all(map(str.istitle, value))


def _digits(value: object) -> str | None:
    """A number as a text would have it. A table with an empty cell turns whole numbers into floats."""
    if isinstance(value, bool) or not isinstance(value, int | float):
        return None
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)
