"""The one shape that labelled text has inside hf-ner, whatever file it came from."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Self


@dataclass(frozen=True, slots=True, order=True)
class Entity:
    """A span of the text, in characters with the end exclusive. Only a prediction has a `score`.

    A discontinuous entity lists its parts in `fragments`, and `start` and `end` enclose them all.
    """

    start: int
    end: int
    label: str
    score: float | None = field(default=None, compare=False)
    fragments: tuple[tuple[int, int], ...] = ()

    @classmethod
    def from_prediction(cls, entity: Mapping[str, Any]) -> Self:
        """From one of the dicts that the pipeline returns."""
        return cls(entity["start"], entity["end"], entity["entity_group"], entity["score"])


@dataclass(frozen=True, slots=True)
class Example:
    """A text and its entities. `words` holds the file's own word boundaries, and is empty for raw text.

    `features` has the other columns (part of speech...) of each word, `fields` the other fields of the record as
    the file had them, and `origin` the file and line, for messages.
    """

    text: str
    entities: tuple[Entity, ...] = ()
    words: tuple[tuple[int, int], ...] = ()
    id: str | None = None
    document_id: str | None = None
    features: tuple[tuple[str, ...], ...] = ()
    fields: dict[str, Any] = field(default_factory=dict, hash=False)
    origin: str = field(default="", compare=False)

    @classmethod
    def from_row(cls, row: Mapping[str, Any]) -> Self:
        """From a row of a dataset made by `load_ner_dataset`. Only `text` and `entities` are required."""
        return cls(
            text=row["text"],
            entities=tuple(Entity(entity["start"], entity["end"], entity["label"]) for entity in row["entities"]),
            words=tuple(zip(row.get("word_starts", ()), row.get("word_ends", ()), strict=True)),
            id=row.get("id"),
            document_id=row.get("document_id"),
        )
