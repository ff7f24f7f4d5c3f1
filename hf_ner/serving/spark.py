"""Tagging in Spark."""

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from hf_ner.data.entity_type import ENTITIES, entity_cell
from hf_ner.extras import require
from hf_ner.inference.columns import Columns, tag_batches
from hf_ner.modeling.entities import Recognizer
from hf_ner.modeling.errors import NerError
from hf_ner.serving.workers import RemoteModel, load_once

if TYPE_CHECKING:
    from pyspark.sql import Column, DataFrame
    from pyspark.sql.types import DataType

    from hf_ner.inference.running import Model


def spark_udf(model: "Model", **options: Any) -> Callable[..., "Column"]:
    """A pandas UDF from a column of texts to one of entities, as `add_entities` gives them. Use it in any query.

    ```python
    letters.withColumn("entities", hf_ner.spark_udf("out")("body"))
    ```

    Args:
        model: A folder that every machine can read, a name on the Hub, or a `Tagger` that can be pickled.
        options: The arguments of `ModelOptions`, such as `min_score`, and of `Rules`.
    """
    remote = RemoteModel.of(model, options)
    if remote.reads_documents():
        raise NerError("This model reads whole documents, and Spark gives a UDF any rows it likes. Use tag_on_spark.")
    return _udf(remote)


def tag_on_spark(
    model: "Model",
    data: "DataFrame",
    text_column: str | None = None,
    *,
    output_column: str = "entities",
    document_column: str | None = None,
    order_column: str | None = None,
    overwrite: bool = False,
    **options: Any,
) -> "DataFrame":
    """`add_entities` for a Spark frame. It applies `spark_udf`, or gives a model with document context whole documents.

    ```python
    hf_ner.tag_on_spark("out", spark.read.parquet("/data/letters"), "body").write.parquet("/data/found")
    ```

    Args:
        model: A folder that every machine can read, a name on the Hub, or a `Tagger` that can be pickled.
        data: The frame.
        text_column: By default `text`, or the only column.
        output_column: The name of the new column.
        document_column: For a model with document context. By default `document_id`, if there is one.
        order_column: What orders the rows of a document. Only such a model needs it.
        overwrite: Replace a column that already has the name `output_column`.
        options: The arguments of `ModelOptions`, such as `min_score`, and of `Rules`.
    """
    functions, remote = require("pyspark.sql.functions", "spark"), RemoteModel.of(model, options)
    # Spark would replace a column whose name differs only in case.
    output_column = next((name for name in data.columns if name.lower() == output_column.lower()), output_column)
    columns = Columns.among(data.columns, text_column, document_column, output_column, overwrite)

    def column(name: str | None) -> "Column":
        return functions.col("`{}`".format(str(name).replace("`", "``")))  # A dot would mean a field of a struct.

    if not remote.needs_whole_documents(columns, data.columns, order_column):
        return data.withColumn(columns.output, _udf(remote)(column(columns.text)))

    def tag(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        return tag_batches(_pipeline(remote), batches, columns)

    document, order = column(columns.document), column(order_column)
    # Rows of no document stand alone, and need not all go to one worker.
    spread = data.repartition(functions.coalesce(document.cast("string"), order.cast("string")))
    schema = data.drop(columns.output).withColumn(columns.output, functions.lit(None).cast(_entities_type())).schema
    return spread.sortWithinPartitions(document, order).mapInArrow(tag, schema)


def _udf(remote: RemoteModel) -> Callable[..., "Column"]:
    functions = require("pyspark.sql.functions", "spark")
    from pandas import Series

    def entities(texts: Series) -> Series:
        return Series(list(map(entity_cell, _pipeline(remote)(texts))), dtype=object)

    # Spark would otherwise run the model once more for each filter on the result.
    return functions.pandas_udf(entities, _entities_type()).asNondeterministic()


def _entities_type() -> "DataType":
    from pyspark.sql.pandas.types import from_arrow_type

    return from_arrow_type(ENTITIES)


def _pipeline(remote: RemoteModel) -> Recognizer:
    """Spark keeps a Python process from task to task, and so its model."""
    from pyspark import TaskContext

    task = TaskContext.get()
    return load_once(remote, max(1, int(task.cpus())) if task else 1)
