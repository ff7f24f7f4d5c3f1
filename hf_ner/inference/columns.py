"""Tagging a column of a data frame or a dataset."""

import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice, tee
from typing import TYPE_CHECKING, Any, Self, TypeVar
from uuid import uuid4

import pyarrow as pa
from tqdm.auto import tqdm

from hf_ner.data.entity_type import ENTITIES, entity_cell
from hf_ner.data.tagging import reads_documents
from hf_ner.data.writing import Record
from hf_ner.inference.running import ModelOptions
from hf_ner.modeling.entities import DOCUMENT_COLUMNS, Recognizer, text_column_of
from hf_ner.modeling.errors import NerError
from hf_ner.modeling.spans import Document

if TYPE_CHECKING:
    from datasets import Dataset, IterableDataset
    from pandas import DataFrame

    from hf_ner.inference.running import Model

Table = TypeVar("Table")
Batch = TypeVar("Batch", pa.Table, pa.RecordBatch)

BATCH_ROWS = 1000


@dataclass(frozen=True)
class Columns:
    """Where a table has its texts and any document ids, and where the entities go."""

    text: str
    document: str | None
    output: str

    @classmethod
    def among(cls, names: Sequence[str], text: str | None, document: str | None, output: str, overwrite: bool) -> Self:
        """Finds those that are None by their usual names."""
        text = text_column_of(names) if text is None else text
        document = next(filter(names.count, DOCUMENT_COLUMNS), None) if document is None else document
        if text is None:
            raise NerError(f"Which of the columns {names!r:.200} holds the texts? Name it with text_column.")
        for name in (text, document):
            if name is not None and names.count(name) != 1:
                raise NerError(f"The data needs exactly one column {name!r}. It has {names!r:.200}.")
        if output in names and not overwrite:
            raise NerError(f"The data already has a column {output!r}. Give another output_column, or overwrite=True.")
        return cls(text, document, output)

    def documents(self, ner: Recognizer, batch: Any, first_row: int = 0) -> Iterator[Document]:
        """The texts of anything that gives a column for its name."""
        return ner.documents(batch[self.text], None if self.document is None else batch[self.document], first_row)


def add_entities(
    model: "Model",
    data: Table,
    text_column: str | None = None,
    *,
    output_column: str = "entities",
    document_column: str | None = None,
    overwrite: bool = False,
    progress: bool = True,
    **options: Any,
) -> Table:
    """Tag a column of a pandas frame or a dataset, and return a copy that also has a column of the entities.

    Each entity has `start`, `end`, `label`, `score`, `word`, `fragments` and `path`, whatever the model. The last two
    are None where they do not apply. A blank cell has no entities.

    ```python
    hf_ner.add_entities("out", pd.DataFrame({"review": ["We met in Oslo.", None]}), "review")
    ```

    Args:
        model: A model's folder, its name on the Hub, a pipeline or any `Tagger`.
        data: A `DataFrame`, a `Dataset`, an `IterableDataset`, which is tagged as it is read, or a dict of those.
        text_column: By default `text`, or the only column.
        output_column: The name of the new column.
        document_column: For a model with document context, which reads neighbouring rows of one document together.
            By default `document_id`, if there is one.
        overwrite: Replace a column that already has the name `output_column`.
        progress: Show a progress bar.
        options: The arguments of `ModelOptions`, such as `min_score`, and of `Rules`.
    """
    running = ModelOptions.take(options)
    if options:
        raise NerError(f"add_entities has no option {min(options)}.")
    splits: Mapping[Any, Any] = data if isinstance(data, dict) else {None: data}
    # A mistake in any split shows before the model takes its time to load.
    columns = {
        name: Columns.among(_column_names(split), text_column, document_column, output_column, overwrite)
        for name, split in splits.items()
    }
    ner, tagged = running.pipeline(model, only_tags=True), {}
    for name, split in splits.items():
        bar = partial(tqdm, desc=f"Tagging {name or ''}".strip(), unit=" texts", disable=not progress)
        if _is_instance(split, "pandas", "DataFrame"):
            tagged[name] = _tag_frame(ner, split, columns[name], bar)
        elif _is_instance(split, "datasets", "Dataset"):
            tagged[name] = _tag_dataset(ner, split, columns[name], bar)
        else:
            tagged[name] = _tag_stream(ner, split, columns[name])
    return type(data)(tagged) if isinstance(data, dict) else tagged[None]


def tag_batches(ner: Recognizer, batches: Iterable[Batch], columns: Columns) -> Iterator[Batch]:
    """Each batch with its entities. The model reads them as one stream, so their edges cut no document."""

    def documents(batches: Iterable[Batch]) -> Iterator[Document]:
        row = 0
        for batch in batches:
            yield from columns.documents(ner, batch, row)
            row += len(batch)

    batches, ahead = tee(batches)
    results = ner(documents(ahead))
    for batch in batches:
        found = pa.array(list(map(entity_cell, islice(results, len(batch)))), ENTITIES)
        kept = batch.drop_columns([columns.output] if columns.output in batch.column_names else [])
        yield kept.append_column(columns.output, found)


def _column_names(data: Any) -> list[str]:
    if _is_instance(data, "pandas", "DataFrame"):
        return list(data.columns)
    if _is_instance(data, "datasets", "Dataset") or _is_instance(data, "datasets", "IterableDataset"):
        return data.column_names or list(next(iter(data), ["text"]))  # A stream need not know its columns.
    raise NerError(
        f"add_entities takes a pandas DataFrame or a Dataset, not a {type(data).__name__}. "
        "For other texts, call the pipeline of hf_ner.load. For a cluster, see tag_on_ray and tag_on_spark."
    )


def _is_instance(data: object, library: str, name: str) -> bool:
    """A library that has not been imported made none of the data, and takes a second to import."""
    return library in sys.modules and isinstance(data, getattr(sys.modules[library], name))


def _tag_frame(ner: Recognizer, frame: "DataFrame", columns: Columns, bar: "partial[tqdm]") -> "DataFrame":
    from pandas import Series

    documents = list(columns.documents(ner, frame))
    cells = list(map(entity_cell, bar(ner(iter(documents)), total=len(frame))))
    frame = frame.copy(deep=False)
    frame[columns.output] = Series(cells, dtype=object).array  # By position, since an index may repeat itself.
    return frame


def _tag_dataset(ner: Recognizer, dataset: "Dataset", columns: Columns, bar: "partial[tqdm]") -> "Dataset":
    """`map` would cut documents at the edges of its batches, and pickle the model for a fingerprint."""
    read = dataset.with_format("arrow", columns=list({columns.text, columns.document} - {None}))
    chunks = []
    with bar(total=len(dataset)) as shown:
        for batch in tag_batches(ner, read.iter(BATCH_ROWS), columns):
            chunks += batch[columns.output].chunks
            shown.update(len(batch))
    kept = dataset.remove_columns(columns.output) if columns.output in dataset.column_names else dataset
    return kept.add_column(columns.output, pa.chunked_array(chunks, ENTITIES), new_fingerprint=uuid4().hex)


def _tag_stream(ner: Recognizer, stream: "IterableDataset", columns: Columns) -> "IterableDataset":
    """`map` keeps the stream's shards, but cannot end its batches where documents end."""
    from datasets import Features

    features = stream.features and Features(
        stream.features | Features.from_arrow_schema(pa.schema({columns.output: ENTITIES}))
    )
    if columns.document is not None and reads_documents(ner):
        return stream.from_generator(partial(_tag_rows, ner, stream, columns), features)
    tag = partial(_tag_batch, ner, columns)
    return stream.map(tag, with_indices=True, batched=True, batch_size=BATCH_ROWS, features=features)


def _tag_batch(ner: Recognizer, columns: Columns, batch: Mapping[str, Any], rows: list[int]) -> dict[str, Any]:
    return {columns.output: list(map(entity_cell, ner(columns.documents(ner, batch, rows[0]))))}


def _tag_rows(ner: Recognizer, stream: "IterableDataset", columns: Columns) -> Iterator[Record]:
    rows, texts, ids = tee(stream, 3)
    results = ner((row[columns.text] for row in texts), document_ids=(row[columns.document] for row in ids))
    for row, entities in zip(rows, results, strict=True):
        yield row | {columns.output: entity_cell(entities)}
