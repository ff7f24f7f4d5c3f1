"""CSV files and spreadsheets. Their rows are either words, as in a column file, or whole records."""

import ast
import datetime
import json
import zipfile
from collections.abc import Iterator
from itertools import islice
from typing import Any

from hf_ner.modeling.errors import NerError

from ..example import Example
from ..files import TextFile
from ..limits import MAX_JSON_DEPTH
from ..options import ReadOptions
from ..report import Report
from ..schemes import split_tag
from . import columns, records
from .fields import SPAN_KEYS, TAG_KEYS, TOKEN_KEYS
from .rows import MAX_TITLE_ROWS, Grid, Row, normal_name

_LABEL_NAMES = frozenset(map(normal_name, (*SPAN_KEYS, *TAG_KEYS)))
_LIST_NAMES = _LABEL_NAMES | set(map(normal_name, TOKEN_KEYS)) - {"text", "sentence"}


def read(grid: Grid, options: ReadOptions, report: Report) -> Iterator[Example]:
    header = find_record_header(grid, options)
    if header is None:
        return columns.read(grid, options, report)
    return records.read(lambda: read_values(grid, header, options), grid.name, grid.description, options, report)


def find_record_header(grid: Grid, options: ReadOptions) -> Row | None:
    """The header of a table that has a text a row, with a list of its entities or tags in one cell."""
    top = list(islice((row for row in grid.rows() if row[1]), 5 * MAX_TITLE_ROWS))
    names = _LABEL_NAMES if options.tag_column is None else {normal_name(options.tag_column)}
    for position, (number, cells) in enumerate(top[: MAX_TITLE_ROWS + 1]):
        for index in (index for index, cell in enumerate(cells) if normal_name(cell) in names):
            if len(cells) > 1 and any(_is_list(row[index]) for _, row in top[position + 1 :] if len(row) > index):
                return number, [cell.strip() for cell in cells]
    return None


def read_values(grid: Grid, header: Row, options: ReadOptions) -> Iterator[tuple[str, dict[str, Any]]]:
    header_line, names = header
    list_names = _LIST_NAMES | ({normal_name(options.tag_column)} if options.tag_column else set())
    lists = [name for name in names if normal_name(name) in list_names]
    for number, cells in grid.rows():
        if number <= header_line or not cells:
            continue
        where = f"{grid.name}:{number}"
        if any(cells[len(names) :]):
            raise NerError(
                f"{where}: the row has {len(cells)} cells but the header has {len(names)}. "
                "Put quotation marks around a cell that holds the separator."
            )
        padded = cells + [""] * (len(names) - len(cells))
        record: dict[str, Any] = {name: cell for name, cell in zip(names, padded, strict=False) if name or cell}
        yield where, record | {name: _parse_list(record[name]) for name in lists}


def _is_list(cell: str) -> bool:
    parts = cell.split()
    return isinstance(_parse_list(cell), list) or (len(parts) > 1 and all(map(split_tag, parts)))


def _parse_list(cell: str) -> Any:
    """The list in `cell`, written as JSON or as Python prints it, or else `cell`."""
    if not cell.startswith("[") or cell.startswith("[" * MAX_JSON_DEPTH):
        return cell
    try:
        return json.loads(cell)
    except (ValueError, RecursionError):
        try:
            return json.loads(json.dumps(ast.literal_eval(cell)))
        except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            return cell


def sheet_grids(file: TextFile) -> list[Grid]:
    """A grid for each visible sheet that has cells."""
    from openpyxl import load_workbook

    def rows(title: str | None) -> Iterator[Any]:
        with file.open_bytes() as stream:
            try:
                workbook = load_workbook(stream, read_only=True)
            except (zipfile.BadZipFile, KeyError, OSError) as error:
                raise NerError(
                    f"{file.name} is not an xlsx workbook ({error}). Unpack it, or save it as xlsx."
                ) from None
            if title is None:
                yield from (sheet.title for sheet in workbook.worksheets if sheet.sheet_state == "visible")
                return
            workbook[title].reset_dimensions()  # Many programs write a wrong size, which would cut the sheet short.
            for number, values in enumerate(workbook[title].iter_rows(values_only=True), 1):
                cells = [_cell_text(value) for value in values]
                while cells and not cells[-1]:
                    cells.pop()
                yield number, cells if any(cell.strip(" ") for cell in cells) else []

    def grid(title: str) -> Grid:
        return Grid(f"{file.name}[{title}]", "a spreadsheet", lambda: rows(title), spreadsheet=True)

    return [sheet for sheet in map(grid, list(rows(None))) if any(cells for _, cells in sheet.rows())]


def _cell_text(value: Any) -> str:
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    if isinstance(value, datetime.datetime) and value.time() == datetime.time():
        return value.date().isoformat()
    return "" if value is None else str(value)
