"""The one interface of everything that finds entities."""

from collections.abc import Iterable, Iterator
from typing import Protocol, runtime_checkable

from hf_ner.modeling.spans import Document, Schema, Span, TagOptions


@runtime_checkable
class Tagger(Protocol):
    """Whatever finds entities. Write one to predict, score or distil with a method that hf-ner does not have.

    `NerPipeline` stands in front of it, and does the rest: it reads the input, widens entities to given words, filters
    by score and type, sorts, and builds the dicts.

    ```python
    class Years:
        schema = Schema(["YEAR"])

        def tag(self, documents, options):
            for document in documents:
                yield [Span(*match.span(), "YEAR", 1.0) for match in re.finditer(r"\\b\\d{4}\\b", document.text)]

    NerPipeline(Years())("Born in 1867.")
    ```
    """

    @property
    def schema(self) -> Schema:
        """The types that it finds, and how its entities may overlap."""

    def tag(self, documents: Iterable[Document], options: TagOptions) -> Iterator[list[Span]]:
        """For each document in turn, its spans in characters, in any order. `documents` may be endless."""
