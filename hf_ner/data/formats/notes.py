"""What `convert` writes beside CoNLL rows and brat files, so that reading them back loses nothing.

A note is a JSON object with whichever parts of our JSONL record the format has no place for.
"""

from dataclasses import replace
from typing import Any

from hf_ner.modeling.errors import NerError

from ..example import Example, locate_words, words_fit

NOTE_MARK = "# hf-ner = "
NOTES_FILE = "hf-ner.notes"


def make_note(example: Example, read_back: Example) -> dict[str, Any]:
    """What it takes to turn `read_back`, the example as the bare format gives it, into `example`."""
    note: dict[str, Any] = {
        name: getattr(example, name)
        for name in ("text", "id", "document_id", "features", "fields")
        if getattr(example, name) != getattr(read_back, name)
    }
    if example.words != read_back.words and (example.words or note):
        note["words"] = example.words
    if any(entity.score is not None for entity in example.entities):
        note["scores"] = [entity.score for entity in sorted(example.entities)]
    return note


def restore_note(example: Example, note: dict[str, Any]) -> Example:
    try:
        if "text" in note:
            example = _respace(example, note["text"])
        changes: dict[str, Any] = {
            name: None if note[name] is None else str(note[name]) for name in ("id", "document_id") if name in note
        }
        words = changes["words"] = tuple((int(start), int(end)) for start, end in note.get("words", example.words))
        features = changes["features"] = tuple(tuple(map(str, row)) for row in note.get("features", example.features))
        if not words_fit(words, example.text) or len(features) not in (0, len(words)):
            raise ValueError("the words do not fit the text")
        if "scores" in note and example.entities:
            scored = zip(sorted(example.entities), note["scores"], strict=True)
            changes["entities"] = tuple(replace(entity, score=score) for entity, score in scored)
        return replace(example, fields=dict(note.get("fields", {})), **changes)
    except (ValueError, TypeError, AttributeError, OverflowError, KeyError):
        raise NerError(
            f"{example.origin}: the example no longer fits the note that `hf-ner convert` wrote for it. "
            f"Remove its `{NOTE_MARK.strip()}` comment, or its line in {NOTES_FILE}."
        ) from None


def _respace(example: Example, text: str) -> Example:
    offsets = locate_words((example.text[start:end] for start, end in example.words), text)
    if offsets is None:
        raise ValueError("the words do not spell the text")
    starts = {old[0]: new[0] for old, new in zip(example.words, offsets, strict=True)}
    ends = {old[1]: new[1] for old, new in zip(example.words, offsets, strict=True)}
    entities = tuple(e.over([(starts[start], ends[end]) for start, end in e.parts]) for e in example.entities)
    return replace(example, text=text, entities=entities, words=tuple(offsets))
