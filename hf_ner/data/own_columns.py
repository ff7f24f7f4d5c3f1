"""The columns of a user's data that are neither text nor labels, such as a source, a date or a rating."""

from collections.abc import Collection, Iterable, Mapping
from pathlib import Path

import pyarrow as pa
from datasets import Dataset, concatenate_datasets

from .example import Example
from .spreadsheets import arrow_tables, as_text, common_type
from .writing import Record


def own_cells(example: Example, taken: Collection[str]) -> Record:
    """A field whose name is `taken` gets `input_` before it, unless it only repeats the example's id."""
    cells: Record = {"word_features": example.features} if example.features else {}
    for key, value in example.fields.items():
        name = str(key)
        if name in ("id", "document_id") and str(value) == getattr(example, name):
            continue
        while name in taken or name in cells or (name != str(key) and name in example.fields):
            name = f"input_{name}"
        cells[name] = value
    return cells


def write_own_columns(rows: Iterable[Record], path: Path) -> None:
    """Goes through the rows twice."""
    schema, tables = arrow_tables(lambda: rows, {})
    with pa.ipc.new_stream(str(path), schema) as writer:
        for table in tables:
            writer.write_table(table)


def with_own_columns(splits: Mapping[str, Dataset], own: Mapping[str, Dataset]) -> dict[str, Dataset]:
    """Every split gets every column in one type, without which splits can be neither joined nor pushed to the Hub."""
    types: dict[str, pa.DataType | None] = {}
    for columns in own.values():
        for field in columns.data.schema:
            types[field.name] = common_type(types.get(field.name, pa.null()), field.type)
    joined = {}
    for split, rows in splits.items():
        rows = concatenate_datasets([rows, own[split]], axis=1) if split in own else rows
        for name, kind in types.items():
            if name not in rows.column_names:
                rows = rows.add_column(name, pa.nulls(len(rows), kind or pa.string()))
            elif (column := rows.data.column(name)).type != (kind or pa.string()):
                values = column.to_pylist() if kind else list(map(as_text, column.to_pylist()))
                rows = rows.remove_columns(name).add_column(name, pa.array(values, kind or pa.string()))
        joined[split] = rows
    return joined
