"""Handing examples to a pipeline, with all that their file says of them except the labels."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import tee
from typing import Any, Self, TypeVar

from hf_ner.modeling.entities import Recognizer
from hf_ner.modeling.spans import Document
from hf_ner.modeling.text import join_words
from hf_ner.modeling.windows import passages

from .example import Entity, Example
from .writing import Record

T = TypeVar("T")


@dataclass(frozen=True)
class ColumnText(Document):
    """An input for the pipeline whose words have further columns, such as parts of speech."""

    features: Sequence[Sequence[str]] = ()
    origin: str = ""

    @classmethod
    def from_rows(cls, rows: Sequence[Sequence[str]], origin: str = "") -> Self:
        """From one row a word, with the word first."""
        return cls(*join_words([row[0] for row in rows]), [row[1:] for row in rows], origin)

    @classmethod
    def from_example(cls, example: Example) -> Self:
        return cls(example.text, example.words, example.features, example.origin, document_id=example.document_id)


def tagged(ner: Recognizer, examples: Iterable[Example], **options: Any) -> Iterator[tuple[Example, list[Record]]]:
    """Each example with what the pipeline `ner` returns for it."""
    examples, inputs = tee(examples)
    return zip(examples, ner(map(ColumnText.from_example, inputs), **options), strict=True)


def predictions(ner: Recognizer, examples: Iterable[Example], **options: Any) -> Iterator[tuple[Example, list[Entity]]]:
    return ((example, list(map(Entity.from_prediction, found))) for example, found in tagged(ner, examples, **options))


def as_record(entity: Record) -> Record:
    """One of the pipeline's entities, with the names that it has in files and columns."""
    rest = {key: value for key, value in entity.items() if key not in ("entity_group", "start_word", "end_word")}
    return {"start": entity["start"], "end": entity["end"], "label": entity["entity_group"]} | rest


def reads_documents(ner: Recognizer) -> bool:
    """Whether the model has document context, so that what it finds in a text depends on the neighbours."""
    return bool(getattr(getattr(model_tagger(ner), "config", None), "document_context", False))


def read_together(ner: Recognizer, items: Iterable[T], document: Callable[[T], Document]) -> Iterator[list[T]]:
    """The runs of items that the model reads as one. Cutting a stream only between them changes no entity."""
    if not reads_documents(ner):
        return ([item] for item in items)
    split = model_tagger(ner).text_encoder.split
    return passages(items, lambda item: document(item).document_id, lambda item: len(split(document(item))) + 1)


def model_tagger(ner: Recognizer) -> Any:
    """The tagger behind any rules."""
    return getattr(ner.tagger, "tagger", ner.tagger)


def share_of(document_ids: Sequence[str | None], index: int, count: int, whole_documents: bool) -> range:
    """The indices of the texts for process `index` of `count`. With `whole_documents`, no document is divided."""

    def edge(share: int) -> int:
        place = len(document_ids) * share // count
        while whole_documents and 0 < place < len(document_ids):
            if document_ids[place] is None or document_ids[place] != document_ids[place - 1]:
                break
            place += 1
        return place

    return range(edge(index), edge(index + 1))
