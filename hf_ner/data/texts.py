"""Texts to tag: plain text, records with a text field, or any labelled data with its labels set aside."""

import io
import sys
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

from hf_ner.modeling.errors import NerError

from .cleaning import repair_text
from .example import Example
from .files import HEAD_LENGTH, TextFile, decode_lines, detect_encoding
from .formats import arrow, brat, columns, json_files, tables
from .formats.detect import RECORD_FORMATS, detect_stream_format, format_of, has_tagged_rows
from .formats.fields import TEXT_KEYS, TOKEN_KEYS, is_record, parse_record
from .formats.records import to_example
from .formats.rows import MAX_TITLE_ROWS, Grid, Row, csv_grid, find_column, normal_name, text_grid
from .options import ReadOptions
from .partial import partial_fields
from .paths import user_path
from .reading import DEFAULTS, open_file, read_file, spool
from .report import Report
from .splits import Part, Source, choose_split, find_splits, list_files

_TEXT_NAMES = frozenset(map(normal_name, (*TEXT_KEYS, *TOKEN_KEYS)))


def read_texts(
    source: Source,
    options: ReadOptions = DEFAULTS,
    whole_files: bool = False,
    split: str | None = None,
    *,
    prefer: Sequence[str] = ("test", "validation"),
) -> Iterator[Example]:
    """Streams texts to tag, as examples with no entities. Use it to feed a model from the files that `predict` takes.

    There is one example for each line of plain text (empty or not), record or labelled sentence.

    ```python
    [example.text for example in read_texts("reviews.csv", ReadOptions(text_column="review"))]
    # ['We met in Oslo.', 'Never again.']
    ```

    Args:
        source: A file, a folder, a Hub dataset, or `-` for standard input.
        options: What to take the data for, where it is not recognised.
        whole_files: Each file is one text, with its name as the id.
        split: Of a source that has several.
        prefer: The splits to fall back on, in order.
    """
    report = Report()
    examples = _read_whole(source, options) if whole_files else _read_source(source, options, split, prefer, report)
    repairs = Report()  # The faults of labels that are not used are of no interest.
    for example in examples:
        if example.entities or example.is_partial:
            fields = example.fields | partial_fields(example)  # They say nothing of new labels, but are the user's.
            example = replace(example, entities=(), complete_for=None, unknown=(), fields=fields)
        yield repair_text(example, repairs)
    repairs.warn()


def _read_whole(source: Source, options: ReadOptions) -> Iterator[Example]:
    root = user_path(source)
    if str(source) != "-" and not root.exists():
        raise NerError(f"{source} does not exist. Give a text file or a folder of them.")
    for path in (
        (path for path in list_files(root, options) if path.suffix.lower() != ".ann") if root.is_dir() else [root]
    ):
        with open_file(path, options) as file:
            name = path.relative_to(root).as_posix() if root.is_dir() else path.name
            yield Example(file.read(), id=None if str(path) == "-" else name, origin=file.name)


def _read_source(
    source: Source, options: ReadOptions, split: str | None, prefer: Sequence[str], report: Report
) -> Iterator[Example]:
    if str(source) == "-":
        yield from _read_stdin(options, report)
        return
    parts = choose_split(find_splits(source, options, labelled=False), source, split, prefer)
    for part in parts:
        for example in _read_part(part, options, report):
            several = len(parts) > 1 and isinstance(part, Path)
            yield replace(example, fields={"file": str(part)} | example.fields) if several else example


def _read_part(part: Part, options: ReadOptions, report: Report) -> Iterator[Example]:
    if isinstance(part, brat.Collection):
        yield from brat.read(part, options, report)
    elif isinstance(part, arrow.Table):
        report.recognise(part.name, part.description)
        yield from _from_records(part.values(name_labels=False), options)
    else:
        with open_file(part, options) as file:
            yield from _read_file(file, options, report)


def _read_file(file: TextFile, options: ReadOptions, report: Report) -> Iterator[Example]:
    match kind := format_of(file, options, labelled=False):
        case _ if kind in RECORD_FORMATS:
            report.recognise(file.name, RECORD_FORMATS[kind].description)
            yield from map(to_example, RECORD_FORMATS[kind].read(file, options))
        case "text" | "json":
            yield from _from_lines(file.lines(), kind, file.name, file.encoding, options, report)
        case "parquet":
            yield from _read_part(arrow.Table.from_parquet(file.path, file.name), options, report)
        case "xlsx":
            for sheet in tables.sheet_grids(file):
                yield from _from_table([sheet], options, report)
        case "csv":
            yield from _from_table([csv_grid(file, separator) for separator in ",\t;|"], options, report)
        case "conll":
            yield from columns.read_words(text_grid(file), options, report)
        case _:
            yield from read_file(file, options, report)


def _read_stdin(options: ReadOptions, report: Report) -> Iterator[Example]:
    """Plain text and JSON Lines are passed on as they arrive. Anything else is read to its end first."""
    source = _Replayed(sys.stdin.buffer)
    stream = io.BufferedReader(source)
    kind = options.format or detect_stream_format(source.head, options)
    if kind in ("text", "json"):
        encoding = options.encoding or detect_encoding(source.head, "<stdin>")
        yield from _from_lines(decode_lines(stream, encoding, "<stdin>"), kind, "<stdin>", encoding, options, report)
    else:
        with spool(stream, "<stdin>", options) as file:
            yield from _read_file(file, options, report)


class _Replayed(io.RawIOBase):
    """A stream whose first bytes can be looked at without waiting for more than have arrived."""

    def __init__(self, stream: Any) -> None:
        self._stream = stream
        self.head: bytes = stream.read1(HEAD_LENGTH)
        self._unread = io.BytesIO(self.head)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = self._unread.read(len(buffer)) or self._stream.read1(len(buffer))
        buffer[: len(data)] = data
        return len(data)


def _from_lines(
    lines: Iterable[tuple[int, str]], kind: str, name: str, encoding: str, options: ReadOptions, report: Report
) -> Iterator[Example]:
    if kind == "json":
        report.recognise(name, f"JSON, {encoding}")
        return _from_records(json_files.read_values(lines, name, options), options)
    report.recognise(name, f"plain text, {encoding}; a text a line")
    return (Example(line, origin=f"{name}:{number}", is_line=True) for number, line in lines)


def _from_records(values: Iterable[tuple[str, Any]], options: ReadOptions) -> Iterator[Example]:
    for where, value in values:
        for item in value if isinstance(value, list) and not is_record(value) else [value]:
            record = {"text": item} if isinstance(item, str) else item
            parsed = parse_record(record, where, options, labels=False)
            yield replace(to_example(parsed), fields=parsed.fields)


def _from_table(readings: list[Grid], options: ReadOptions, report: Report) -> Iterator[Example]:
    """`readings` are the same file under each separator that it might have."""
    for grid in readings:
        if has_tagged_rows(grid, options):
            return columns.read_words(grid, options, report)
    headed = [(grid, header) for grid in readings if (header := _find_header(grid, options))]
    if not headed:
        raise NerError(
            f"{readings[0].name} has no column {str(options.text_column or 'text')!r}. Its first row: "
            f"{max((top[0][1] for top in map(_top_rows, readings) if top), key=len, default=[])!r:.200}. "
            "Name the column with --text_column, or read each line as a text with --format text."
        )
    # Under a header of one name, commas are part of the texts.
    grid, header = max(headed, key=lambda pair: (len(pair[1][1]), -sum(len(row) for _, row in _top_rows(pair[0]))))
    if options.text_column is not None:
        column = find_column(options.text_column, header[1], len(header[1]), "--text_column", grid.name)
        options = replace(options, text_column=header[1][column])
    report.recognise(grid.name, f"{grid.description}; a text a row")
    return _from_records(tables.read_values(grid, header, options), options)


def _find_header(grid: Grid, options: ReadOptions) -> Row | None:
    top = [(number, [cell.strip() for cell in cells]) for number, cells in _top_rows(grid)]
    if str(options.text_column).lstrip("-").isdecimal():
        return max(top[:2], key=lambda row: len(row[1]), default=None)
    names = _TEXT_NAMES if options.text_column is None else {normal_name(options.text_column)}
    return next((row for row in top if names.intersection(map(normal_name, row[1]))), None)


def _top_rows(grid: Grid) -> list[Row]:
    top: list[Row] = []
    try:
        top.extend(islice((row for row in grid.rows() if row[1]), MAX_TITLE_ROWS + 1))
    except NerError:  # Under the wrong separator, quotation marks make no sense.
        return top
    return top
