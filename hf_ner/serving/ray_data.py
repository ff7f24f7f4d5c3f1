"""Tagging on Ray Data."""

import os
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from hf_ner.data.files import data_suffix
from hf_ner.data.options import ReadOptions
from hf_ner.data.paths import user_path
from hf_ner.data.splits import Source, list_files
from hf_ner.extras import require
from hf_ner.inference.columns import BATCH_ROWS, Columns, tag_batches
from hf_ner.modeling.errors import NerError
from hf_ner.serving.workers import RemoteModel, load_once

if TYPE_CHECKING:
    from ray.data import Dataset

    from hf_ner.inference.running import Model

_CORES_PER_READER = 16
_READERS = {".parquet": "read_parquet", ".jsonl": "read_json", ".ndjson": "read_json", ".json": "read_json"}


def tag_on_ray(
    model: "Model",
    data: "Source | Dataset",
    text_column: str | None = None,
    *,
    output_column: str = "entities",
    document_column: str | None = None,
    order_column: str | None = None,
    overwrite: bool = False,
    workers: int | None = None,
    cpus: int = 1,
    gpus: float = 0,
    **options: Any,
) -> "Dataset":
    """`add_entities` for more text than one machine can tag, on Ray Data. Nothing is tagged until the result is read.

    ```python
    hf_ner.tag_on_ray("out", "/data/letters", "body", workers=8).write_parquet("/data/found", mode="error")
    ```

    Args:
        model: A folder that every machine can read, a name on the Hub, or a `Tagger` that can be pickled.
        data: A folder of Parquet or JSONL that every machine can read, or a Ray dataset.
        text_column: By default `text`, or the only column.
        output_column: The name of the new column.
        document_column: For a model with document context. By default `document_id`, if there is one.
        order_column: What orders the rows of a document. Only such a model needs it.
        overwrite: Replace a column that already has the name `output_column`.
        workers: At most this many, each with its own copy of the model. By default, as many as there is room for.
        cpus: The cores, and so the threads, of each worker.
        gpus: The GPUs of each worker, such as 1 or 0.5.
        options: The arguments of `ModelOptions`, such as `min_score`, and of `Rules`.
    """
    ray_data, remote = require("ray.data", "ray"), RemoteModel.of(model, options)
    if cpus < 1 or (workers is not None and workers < 1):
        raise NerError("workers and cpus must each be at least 1.")
    dataset = _read(data) if isinstance(data, str | os.PathLike) else data
    names = dataset.columns() or []
    columns = Columns.among(names, text_column, document_column, output_column, overwrite)
    pool = ray_data.ActorPoolStrategy(min_size=_first_workers(workers, cpus, gpus), max_size=workers)
    settings = {"compute": pool, "num_cpus": cpus, "num_gpus": gpus, "batch_format": "pyarrow"}
    if remote.needs_whole_documents(columns, names, order_column):
        documents = dataset.groupby(columns.document)
        return documents.map_groups(AddEntities, fn_constructor_args=(remote, cpus, columns, order_column), **settings)
    # A worker takes a block at a time, and one of Ray's usual size would keep it busy for an hour while others idle.
    return dataset.repartition(target_num_rows_per_block=BATCH_ROWS).map_batches(
        AddEntities, fn_constructor_args=(remote, cpus, columns, None), batch_size=None, **settings
    )


class AddEntities:
    """A worker. Ray starts another in the place of one that dies, and gives it the batches that were under way."""

    def __init__(self, remote: RemoteModel, threads: int, columns: Columns, order_column: str | None) -> None:
        self.ner, self.columns, self.order_column = load_once(remote, threads), columns, order_column

    def __call__(self, batch: pa.Table) -> pa.Table:
        in_order = batch if self.order_column is None else batch.sort_by(self.order_column)
        return next(tag_batches(self.ner, [in_order], self.columns))


def _first_workers(workers: int | None, cpus: int, gpus: float) -> int:
    """Left to itself, Ray keeps half of the cores for writing. With none kept, nothing would ever be read."""
    total = require("ray", "ray").cluster_resources()
    cores = total.get("CPU", 0)
    room = (cores - max(1, cores // _CORES_PER_READER)) // cpus
    if gpus:
        room = min(room, total.get("GPU", 0) // gpus)
    return max(1, int(min(room, workers or room)))


def _read(source: Source) -> "Dataset":
    path = user_path(source).absolute()
    files = list_files(path, ReadOptions()) if path.is_dir() else [path] * path.is_file()
    # Spark leaves a _SUCCESS, and in _temporary the rows of failed tasks, which others have written again.
    files = [file for file in files if file.name[0] != "_" and "_temporary" not in file.relative_to(path).parts]
    readers = {_READERS.get(data_suffix(file), "") for file in files}
    if len(readers) != 1 or "" in readers:
        raise NerError(
            f"{source} is not a folder of Parquet files alone, or of JSONL files alone. "
            "For anything else, such as a bucket, give what one of Ray's readers returns: ray.data.read_parquet(URL)."
        )
    return getattr(require("ray.data", "ray"), readers.pop())(list(map(str, files)))
