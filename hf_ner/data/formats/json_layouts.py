"""JSON that does not list its records plainly: wrapped lists, DyGIE, Snips, BioC, and spaCy's version 2."""

from collections.abc import Iterator, Mapping
from itertools import chain
from typing import Any

from hf_ner.modeling.text import join_words

from ..example import locate_words, ranges_where, spell_words
from ..options import ReadOptions
from .fields import Record, expecting, is_record
from .markup import MarkedText
from .standoff import bioc_record

_WRAPPER_KEYS = (
    *("data", "annotations", "examples", "records", "documents", "items", "rows", "sentences", "tasks"),
    *("common_examples", "PubTator3"),
)


def unwrap(where: str, value: Any, options: ReadOptions) -> Iterator[tuple[str, Any]]:
    """The records in one JSON value, each as a `Record` or as something that `parse_record` takes apart."""
    if value is None:
        return
    if not isinstance(value, dict) or is_record(value):
        yield where, value
    elif _has_list(value, "passages", "offset"):
        with expecting("a BioC document", where):
            yield where, bioc_record(_bioc_document(value), where, options)
    elif _has_list(value, "paragraphs", "sentences"):
        with expecting("a document in spaCy's JSON, with sentences of tokens that have `orth`", where):
            yield from ((record.where, record) for record in _spacy_records(value, where))
    elif _is_utterance(value):
        with expecting('an utterance of Snips, with chunks like {"text": "Oslo", "entity": "city"}', where):
            yield where, _snips_record(value, where, options)
    elif isinstance(sentences := value.get("sentences"), list) and sentences and all(map(_are_tokens, sentences)):
        with expecting("a DyGIE document, with a list of entities for each sentence", where):
            yield where, _dygie_record(value)
    elif (items := _wrapped(value)) is not None:
        for number, item in enumerate(items, 1):
            yield from unwrap(f"{where} (record {number})", item, options)
    else:
        yield where, value


def _wrapped(value: Mapping[str, Any]) -> list[Any] | None:
    """The list in `{"classes": [...], "annotations": [...]}`, or the utterances that Snips lists by intent."""
    if isinstance(inner := value.get("rasa_nlu_data") or value.get("intents"), dict):
        value = inner
    for key in _WRAPPER_KEYS:
        if isinstance(items := value.get(key), list) and (
            any(map(is_record, items[:10])) or _has_list(value, key, "passages")
        ):
            return items
    intents = {name: item.get("utterances") if isinstance(item, dict) else item for name, item in value.items()}
    utterances = [
        {"intent": name} | item if isinstance(item, dict) else item
        for name, items in intents.items()
        if _has_list(intents, name, "data")
        for item in items or ()
    ]
    return utterances or None


def _has_list(value: Mapping[str, Any], key: str, inner_key: str) -> bool:
    items = value.get(key)
    return isinstance(items, list) and bool(items) and isinstance(items[0], dict) and inner_key in items[0]


def _is_utterance(value: Mapping[str, Any]) -> bool:
    """Chunks of one text, rather than whole records in a list that happens to be called `data`."""
    if not _has_list(value, "data", "text"):
        return False
    chunks = [chunk for chunk in value["data"] if isinstance(chunk, dict)]
    if any(isinstance(item, list) for chunk in chunks for item in chunk.values()):
        return False
    return "intent" in value or any("entity" in chunk or "slot_name" in chunk for chunk in chunks)


def _are_tokens(sentence: Any) -> bool:
    return isinstance(sentence, list) and all(isinstance(token, str) for token in sentence)


def _snips_record(value: Mapping[str, Any], where: str, options: ReadOptions) -> Record:
    text = MarkedText()
    for chunk in value["data"]:
        label = chunk.get(options.tag_column or "entity") or chunk.get("slot_name")
        text.add(chunk["text"], *[label] if label else [])
    return text.record(where, intent=value.get("intent"))


def _dygie_record(value: Mapping[str, Any]) -> dict[str, Any]:
    """As GLiNER has it: token offsets that run over the whole document, with inclusive ends."""
    record = {key: item for key, item in value.items() if key not in ("sentences", "clusters", "events", "relations")}
    for key in {"ner", "predicted_ner"} & value.keys():
        record[key] = [entity[:3] for entity in chain.from_iterable(value[key])]
    relations = list(chain.from_iterable(value.get("relations") or ()))
    return record | {"tokenized_text": list(chain.from_iterable(value["sentences"])), "relations": relations}


def _bioc_document(value: Mapping[str, Any]) -> Any:
    from bioc.biocjson.decoder import parse_doc

    def filled(holder: Mapping[str, Any]) -> dict[str, Any]:
        """Writers leave out what is empty, and the library wants every key."""
        inner = {key: list(map(filled, holder.get(key) or ())) for key in ("passages", "sentences", "annotations")}
        return {"id": "", "text": "", "infons": {}, "relations": [], "locations": [], **holder, **inner}

    return parse_doc(filled(value))


def _spacy_records(value: Mapping[str, Any], where: str) -> Iterator[Record]:
    """A sentence is an example. `-` is the tag of a token that nobody has looked at."""
    number = 0
    for paragraph in value["paragraphs"]:
        tokens = [token for sentence in paragraph["sentences"] for token in sentence["tokens"]]
        forms, raw = [token["orth"] for token in tokens], paragraph.get("raw") or ""
        if (offsets := locate_words(forms, raw)) is None:
            spaces = [token.get("space") for token in tokens]
            raw, offsets = join_words(forms) if None in spaces else spell_words(forms, map(bool, spaces))
        places = iter(offsets)
        for tokens in filter(None, (sentence["tokens"] for sentence in paragraph["sentences"])):
            words = [next(places) for _ in tokens]
            text = raw[words[0][0] : words[-1][1]]
            words = [(start - words[0][0], end - words[0][0]) for start, end in words]
            tags = [token.get("ner") or "-" for token in tokens]
            number += 1
            yield Record(
                f"{where}, sentence {number}",
                text,
                words,
                tags=tags if any("ner" in token for token in tokens) else None,
                offsets="characters",
                unknown=ranges_where([tag == "-" for tag in tags], words),
                fields={"document_id": str(value["id"])} if "id" in value else {},
            )
