"""Writing tables: CSV, TSV, xlsx and Parquet. Users' text stays text, and what does not fit is refused, never cut."""

import csv
import json
import logging
import math
import re
from collections.abc import Callable, Iterable, Iterator, Sequence, Sized
from itertools import pairwise, starmap
from operator import eq
from typing import TYPE_CHECKING, BinaryIO, TextIO

from hf_ner.modeling.errors import NerError

from .writing import Record

if TYPE_CHECKING:
    import pyarrow as pa

logger = logging.getLogger(__name__)

ENTITY_COLUMNS = ("start", "end", "label", "word", "score")
EXCEL_ROWS, EXCEL_COLUMNS, EXCEL_CELL_LENGTH = 1_048_576, 16_384, 32_767
# A text is repeated in the row of each of its entities, which for a book would fill the disk.
MAX_REPEATED_CHARACTERS = 1_000_000_000
_EXCEL_DIGITS = 15
_BATCH_CHARACTERS = 4_000_000
_LEFT_OUT = ("entities", "word_offsets", "word_features")
_FORMULA = re.compile(r"(?!-\d+(?:\.\d+)?\Z)(?:\s*[=+\-@＝＋－＠]|[\t\r])")
# What XML cannot hold, and text that Excel would take for the escape of such a character.
_UNFIT_FOR_XML = re.compile(r"[\x00-\x08\x0b-\x1f\ud800-\udfff\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4}_)")


def told_apart(records: Iterable[Record], keep_empty: bool) -> Callable[[], Iterable[Record]]:
    """The records, with a column that numbers them if the rows of two would otherwise read as those of one text."""
    shown = (_own_cells(record) for record in records if keep_empty or record["entities"])
    if not any(starmap(eq, pairwise(shown))):
        return lambda: records
    name, taken = "text_number", {key for record in records for key in record}
    while name in taken:
        name = f"new_{name}"
    return lambda: ({name: number} | record for number, record in enumerate(records, 1))


def table_columns(records: Iterable[Record]) -> list[str]:
    """The records' own fields in the order that they first come in, then those of their entities."""
    own: dict[str, None] = {}
    of_entities = dict.fromkeys(ENTITY_COLUMNS)
    for number, record in enumerate(records, 1):
        if len(record["text"]) * len(record["entities"]) > MAX_REPEATED_CHARACTERS:
            raise NerError(
                f"Text {number:,} would be repeated in {len(record['entities']):,} rows, which is over the limit of "
                f"{MAX_REPEATED_CHARACTERS:,} characters. Write .jsonl, or split the text up."
            )
        own |= dict.fromkeys(_own_cells(record))
        of_entities |= dict.fromkeys(key for entity in record["entities"] for key in entity)
    return [*(own or ["text"]), *of_entities]


def entity_rows(records: Iterable[Record], keep_empty: bool) -> Iterator[Record]:
    """A row for each entity. With `keep_empty`, a text that has none gets a row too."""
    for record in records:
        text, cells = record["text"], _own_cells(record)
        for entity in record["entities"]:
            parts = entity.get("fragments") or [(entity["start"], entity["end"])]
            yield cells | {"word": " ".join(text[start:end] for start, end in parts)} | entity
        if keep_empty and not record["entities"]:
            yield cells


def write_csv(rows: Iterable[Record], columns: Sequence[str], file: TextIO, delimiter: str) -> None:
    """Excel reads a file as UTF-8 only after a byte order mark, and runs any cell that starts like a formula."""
    file.write("\ufeff")
    writer = csv.writer(file, delimiter=delimiter)
    too_long = count = 0
    for cells in _cells(rows, columns):
        writer.writerow(f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell for cell in cells)
        too_long += any(isinstance(cell, str) and len(cell) > EXCEL_CELL_LENGTH for cell in cells)
        count += 1
    if too_long or count > EXCEL_ROWS:
        limit = f"{EXCEL_CELL_LENGTH:,} characters of a cell" if too_long else f"{EXCEL_ROWS:,} rows"
        logger.warning("The table is whole, but Excel would open only the first %s.", limit)


def write_xlsx(rows: Iterable[Record], columns: Sequence[str], file: BinaryIO) -> None:
    from openpyxl import Workbook
    from openpyxl.cell import WriteOnlyCell

    def excel_cell(value: object, number: int, column: str) -> object:
        if value is None or (isinstance(value, int | float) and _is_exact_in_excel(value)):
            return value
        text = _UNFIT_FOR_XML.sub(lambda match: f"_x{ord(match[0]):04X}_", str(value))
        if len(text.encode("utf-16-le")) > 2 * EXCEL_CELL_LENGTH:
            raise _over_excel_limit(f"The {column!r:.60} of row {number:,}", f"{EXCEL_CELL_LENGTH:,} characters a cell")
        cell = WriteOnlyCell(sheet, text)
        cell.data_type = "s"  # openpyxl takes "=1+1" for a formula, and "#N/A" for an error.
        return cell

    workbook = Workbook(write_only=True)
    sheet = workbook.create_sheet("entities")
    sheet.freeze_panes = "A2"
    try:
        for number, cells in enumerate(_cells(rows, columns), 1):
            if number > EXCEL_ROWS or len(cells) > EXCEL_COLUMNS:
                raise _over_excel_limit("The table", f"{EXCEL_ROWS:,} rows and {EXCEL_COLUMNS:,} columns")
            sheet.append([excel_cell(cell, number, column) for cell, column in zip(cells, columns, strict=True)])
    except BaseException:
        sheet.close()  # Left open, it prints a traceback when it is collected.
        raise
    workbook.save(file)


def write_parquet(rows: Callable[[], Iterable[Record]], known: Record, file: BinaryIO) -> None:
    from pyarrow import parquet

    schema, tables = arrow_tables(rows, known)
    with parquet.ParquetWriter(file, schema) as writer:
        for table in tables:
            writer.write_table(table)


def arrow_tables(rows: Callable[[], Iterable[Record]], known: Record) -> tuple["pa.Schema", Iterator["pa.Table"]]:
    """Goes through the rows twice. A column whose values have no type in common becomes text.

    `known` is a row that shows the types of the columns that must be there, even if no row fills them.
    """
    import pyarrow as pa

    types: dict[str, pa.DataType | None] = dict.fromkeys(known, pa.null())
    for batch in _batches(rows()):
        for name in dict.fromkeys(name for row in batch for name in row):
            types[name] = common_type(types.get(name, pa.null()), _type_of([row.get(name) for row in batch]))
    for name, value in known.items():
        types[name] = common_type(types[name], _type_of([value]))
    schema = pa.schema({name: pa.string() if kind is None else kind for name, kind in types.items()})

    def table(batch: list[Record]) -> pa.Table:
        columns = {
            name: [as_text(row.get(name)) if kind is None else row.get(name) for row in batch]
            for name, kind in types.items()
        }
        return pa.table(columns, schema)

    return schema, map(table, _batches(rows()))


def _own_cells(record: Record) -> Record:
    """A field that has the name of one of the entities' columns gets `input_` before it."""
    cells = {}
    for key, value in record.items():
        if (name := str(key)) in (*ENTITY_COLUMNS, "fragments", "path"):
            while name in record:
                name = f"input_{name}"
        # A table's `word` shows what its offsets count.
        if key not in _LEFT_OUT and (key, value) != ("offsets", "characters"):
            cells[name] = value
    return cells


def _cells(rows: Iterable[Record], columns: Sequence[str]) -> Iterator[Sequence[object]]:
    yield columns
    for row in rows:
        yield [as_text(value) if isinstance(value, list | dict) else value for value in map(row.get, columns)]


def as_text(value: object) -> str | None:
    if value is None:
        return None
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)
    return text.encode(errors="backslashreplace").decode()


def _is_exact_in_excel(number: float) -> bool:
    return abs(number) < 10**_EXCEL_DIGITS if isinstance(number, int) else math.isfinite(number)


def _over_excel_limit(what: str, limit: str) -> NerError:
    return NerError(f"{what} is over Excel's limit of {limit}. Write .parquet, .csv or .jsonl, which hold it all.")


def _batches(rows: Iterable[Record]) -> Iterator[list[Record]]:
    batch, size = [], 0
    for row in rows:
        batch.append(row)
        size += sum(100 + len(value) if isinstance(value, Sized) else 100 for value in row.values())
        if size > _BATCH_CHARACTERS:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


def common_type(*kinds: "pa.DataType | None") -> "pa.DataType | None":
    """The type that holds the values of them all. None stands for there being no such type."""
    import pyarrow as pa

    if any(kind is None for kind in kinds):
        return None
    try:
        schemas = [pa.schema({"column": kind}) for kind in kinds]
        return pa.unify_schemas(schemas, promote_options="permissive").field(0).type
    except pa.ArrowException:
        return None


def _type_of(values: Sequence[object]) -> "pa.DataType | None":
    import pyarrow as pa

    try:
        kind = pa.array(values).type
    except (pa.ArrowException, OverflowError, UnicodeError):
        return None
    return None if "struct<>" in str(kind) else kind  # Parquet has no type for `{}`.
