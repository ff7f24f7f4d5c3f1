"""CSV files and spreadsheets. Their rows are either words, as in a column file, or whole records."""

import ast
import datetime
import json
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import count, islice
from typing import Any

from hf_ner.modeling.errors import NerError

from ..example import Example
from ..files import Spool, TextFile
from ..options import ReadOptions
from ..partial import PARTIAL_KEYS
from ..report import Report
from ..schemes import tags_in_cell
from . import columns, label_studio, records
from .fields import SPAN_KEYS, TAG_KEYS, TEXT_KEYS, TOKEN_KEYS
from .json_files import MAX_JSON_DEPTH
from .merging import has_entity_columns
from .rows import MAX_TITLE_ROWS, WORD_MARK, Grid, Row, find_column, find_tagged_text, normal_name

_EXCEL_ESCAPE = re.compile(r"_x([0-9A-Fa-f]{4})_")
_SHEET = "a spreadsheet"
_LABEL_NAMES = frozenset(map(normal_name, (*SPAN_KEYS, *TAG_KEYS)))
_LIST_NAMES = _LABEL_NAMES | set(map(normal_name, TOKEN_KEYS)) - {"text", "sentence"}
# An item of a list, and the white space that stands for a comma where NumPy printed it.
_ITEM = re.compile(r"""(\\.|'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+"|[\d}\]])(\s++(?=['"\d{\[]))?""")


def read(grid: Grid, options: ReadOptions, report: Report) -> Iterator[Example]:
    header = find_record_header(grid, options)
    if header is None:
        return columns.read(grid, options, report)
    return records.read(
        lambda: read_values(grid, header, options),
        grid.name,
        grid.description,
        options,
        report,
        grid.description != _SHEET,
    )


def find_record_header(grid: Grid, options: ReadOptions) -> Row | None:
    """The header of a table that has a text a row, with a list of its entities or tags in one cell."""
    top = list(islice((row for row in grid.rows() if row[1]), 5 * MAX_TITLE_ROWS))
    names = _LABEL_NAMES if options.tag_column is None else {normal_name(options.tag_column)}
    for position, (number, cells) in enumerate(top[: MAX_TITLE_ROWS + 1]):
        header = [cell.strip() for cell in cells]
        if label_studio.is_export(dict.fromkeys(header)):
            return number, header
        if options.tag_column is None and has_entity_columns(header) and not any("O" in row for _, row in top):
            return number, header
        for index in (index for index, cell in enumerate(cells) if normal_name(cell) in names):
            if len(cells) > 1 and any(_is_list(row[index]) for _, row in top[position + 1 :] if len(row) > index):
                return number, header
    return _make_header(top, options, grid.name)


def _make_header(top: list[Row], options: ReadOptions, name: str) -> Row | None:
    """Texts beside their tags need no header, or may have one with any names."""
    found = [places for _, cells in top if (places := find_tagged_text(cells))]
    if 4 * len(found) <= len(top):
        return None
    number, cells = top[0]
    width = max(len(cells), max(found[0]) + 1)
    header = cells if len(cells) == width and not tags_in_cell(cells[found[0][1]]) else []
    names = list(header) or [f"column_{index + 1}" for index in range(width)]
    roles = ((options.text_column, "--text_column", "text"), (options.tag_column, "--tag_column", "ner_tags"))
    for index, (choice, flag, usual) in zip(found[0], roles, strict=True):
        names[index if choice is None else find_column(choice, header, width, flag, name)] = str(choice or usual)
    return number if header else 0, names


def read_values(grid: Grid, header: Row, options: ReadOptions) -> Iterator[tuple[str, dict[str, Any]]]:
    header_line, names = header[0], _distinct(header[1])
    list_names = _LIST_NAMES | ({normal_name(options.tag_column)} if options.tag_column else set())
    lists = [name for name in names if normal_name(name) in list_names or name in PARTIAL_KEYS]
    if label_studio.is_export(dict.fromkeys(names)):
        lists = [name for name in names if name and name not in (*TEXT_KEYS, options.text_column)]
    text_names = TEXT_KEYS if options.text_column is None else [normal_name(options.text_column)]
    text_at = next((index for index, name in enumerate(names) if normal_name(name) in text_names), 0)
    for number, cells in grid.rows():
        if number <= header_line or not cells:
            continue
        where = f"{grid.name}:{number}"
        # A sheet's rows end at their last value. In CSV, one cell that is not the text is a title or a footer.
        is_stray = len(cells) == 1 and grid.description != _SHEET and text_at > 0
        if any(cells[len(names) :]) or is_stray:
            raise NerError(
                f"{where}: the row has {len(cells)} cells but the header has {len(names)}. "
                "Put quotation marks around a cell that holds the separator, or remove a line that is no row."
            )
        padded = cells + [""] * (len(names) - len(cells))
        record: dict[str, Any] = {name: cell for name, cell in zip(names, padded, strict=False) if name or cell}
        marked = {name: cell.split(WORD_MARK) for name, cell in record.items() if WORD_MARK in cell}
        yield where, record | {name: _parse_list(record[name]) for name in lists} | marked


def _distinct(names: Sequence[str]) -> list[str]:
    """A second column `note` becomes `note_2`."""
    taken, repeats, distinct = set(names), Counter[str](), []
    for name in names:
        repeats[name] += 1
        if name and repeats[name] > 1:
            name = next(new for number in count(repeats[name]) if (new := f"{name}_{number}") not in taken)
            taken.add(name)
        distinct.append(name)
    return distinct


def _is_list(cell: str) -> bool:
    return isinstance(_parse_list(cell), list) or len(tags_in_cell(cell)) > 1


def _parse_list(cell: str) -> Any:
    """The list in `cell`, written as JSON or as Python or NumPy prints it, or else `cell`."""
    if not cell.startswith(("[", "{")) or cell.startswith("[" * MAX_JSON_DEPTH):
        return cell
    try:
        value = json.loads(cell)
    except (ValueError, RecursionError):
        try:
            with_commas = _ITEM.sub(lambda match: match[1] + ", " * bool(match[2]), cell)
            value = json.loads(json.dumps(ast.literal_eval(with_commas)))
        except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            return cell
    return value.get("entities", value) if isinstance(value, dict) else value  # spaCy's `{"entities": ...}`


def sheet_grids(file: TextFile) -> list[Grid]:
    """A grid for each visible sheet that has cells. Parsing a sheet is slow, so it is done once."""
    from openpyxl import load_workbook

    with file.open_bytes() as stream:
        try:
            sheets = load_workbook(stream, read_only=True).worksheets
            rows = {sheet.title: Spool(_sheet_rows(sheet)) for sheet in sheets if sheet.sheet_state == "visible"}
        except Exception as error:  # The zip file, two XML parsers and openpyxl each have errors of their own.
            raise NerError(f"{file.name} is not an xlsx workbook ({error}). Unpack it, or save it as xlsx.") from None
    grids = (Grid(f"{file.name}[{title}]", _SHEET, rows[title].__iter__, spreadsheet=True) for title in rows)
    return [grid for grid in grids if any(cells for _, cells in grid.rows())]


def _sheet_rows(sheet: Any) -> Iterator[Row]:
    sheet.reset_dimensions()  # Many programs write a wrong size, which would cut the sheet short.
    for number, values in enumerate(sheet.iter_rows(values_only=True), 1):
        cells = [_cell_text(value) for value in values]
        while cells and not cells[-1]:
            cells.pop()
        yield number, cells if any(cell.strip(" ") for cell in cells) else []


def _cell_text(value: Any) -> str:
    if isinstance(value, str):  # Excel writes a CR as `_x000D_`.
        return _EXCEL_ESCAPE.sub(lambda match: chr(int(match[1], 16)), value)
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    if isinstance(value, datetime.datetime) and value.time() == datetime.time():
        return value.date().isoformat()
    return "" if value is None else str(value)
