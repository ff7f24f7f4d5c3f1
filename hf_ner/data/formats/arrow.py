"""Data that has a schema: Parquet files, `save_to_disk` folders, Hub datasets and datasets in memory.

`datasets` takes seconds to import, so it is imported only once such a source has turned up.
"""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hf_ner.modeling.errors import NerError

from ..example import Example
from ..options import ReadOptions
from ..report import Report, UnlabelledError
from . import records

_BATCH_SIZE = 500


@dataclass(frozen=True)
class Table:
    """Rows with a schema. `fingerprint` changes when they do."""

    name: str
    description: str
    fingerprint: str
    features: Mapping[str, Any]
    batches: Callable[[], Iterator[Any]]

    @classmethod
    def from_dataset(cls, dataset: Any, name: str, description: str) -> "Table":
        def batches() -> Iterator[Any]:
            return dataset.with_format("arrow").iter(_BATCH_SIZE)

        return cls(name, description, dataset._fingerprint, dataset.features, batches)

    @classmethod
    def from_parquet(cls, path: Path, name: str) -> "Table":
        from datasets import Features
        from pyarrow import parquet

        with _reading(name):
            file = parquet.ParquetFile(path)
            features = Features.from_arrow_schema(file.schema_arrow)
        return cls(name, "Parquet", "", features, lambda: file.iter_batches(_BATCH_SIZE))

    def _rows(self) -> Iterator[dict[str, Any]]:
        with _reading(self.name):
            for batch in self.batches():
                yield from batch.to_pylist()

    def values(self, name_labels: bool = True) -> Iterator[tuple[str, Any]]:
        """The rows, with the names of class labels in place of their numbers."""
        labelled = {
            key: feature for key, feature in self.features.items() if name_labels and "ClassLabel" in repr(feature)
        }
        for number, row in enumerate(self._rows(), 1):
            where = f"{self.name}, row {number}"
            yield where, row | {key: _named(row[key], feature, where) for key, feature in labelled.items()}


@contextmanager
def _reading(name: str) -> Iterator[None]:
    from pyarrow import ArrowException

    try:
        yield
    except (ArrowException, OSError, ValueError) as error:
        raise NerError(f"{name} is not a readable Parquet or Arrow file ({error}). Fetch or write it again.") from None


def read(table: Table, options: ReadOptions, report: Report) -> Iterator[Example]:
    return records.read(table.values, table.name, table.description, options, report)


def is_saved_dataset(folder: Path) -> bool:
    return (folder / "dataset_dict.json").is_file() or (
        (folder / "state.json").is_file() and any(folder.glob("*.arrow"))
    )


def load_saved(folder: Path) -> dict[str, Table]:
    from datasets import load_from_disk

    try:
        return _tables(load_from_disk(str(folder)), str(folder), "a saved dataset")
    except (OSError, ValueError, KeyError) as error:
        raise NerError(f"{folder} is not a complete `save_to_disk` folder ({error}). Save it again.") from None


def load_from_hub(name: str, config: str | None) -> dict[str, Table]:
    from datasets import load_dataset

    try:
        loaded = load_dataset(name, config)
    except Exception as error:  # The Hub client, its HTTP library and each builder have errors of their own.
        raise NerError(
            f"{name} is no file or folder, and could not be loaded from the Hub: {' '.join(str(error).split())[:400]} "
            "Check the path or the name; a configuration is given as NAME:CONFIG."
        ) from error
    return _tables(loaded, name, "a Hub dataset")


def _tables(loaded: Any, name: str, description: str) -> dict[str, Table]:
    if not isinstance(loaded, dict):
        return {"": Table.from_dataset(loaded, name, description)}
    return {split: Table.from_dataset(rows, f"{name} ({split})", description) for split, rows in loaded.items()}


def _named(value: Any, feature: Any, where: str) -> Any:
    from datasets import ClassLabel

    if value is None:
        return None
    if isinstance(feature, ClassLabel):
        return feature.names[value] if 0 <= value < feature.num_classes else value
    if isinstance(feature, dict):
        return {key: _named(value[key], inner, where) for key, inner in feature.items()}
    if not isinstance(value, list):
        return value
    if isinstance(feature.feature, ClassLabel):
        names = feature.feature.names
        if all(item is not None and 0 <= item < len(names) for item in value):
            return [names[item] for item in value]
        if set(value) == {-1}:
            raise UnlabelledError(f"{where}: every label is -1, which stands for none.")
        raise NerError(f"{where}: a label is not one of the {len(names)} classes. Mend the row.")
    return [_named(item, feature.feature, where) for item in value]
