"""Labelled examples from a file, a folder or a Hub dataset."""

import shutil
import sys
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import IO

from hf_ner.modeling.errors import NerError

from .cleaning import clean
from .example import Example
from .files import TextFile
from .formats import arrow, brat, inline, json_files, records, tables
from .formats.detect import RECORD_FORMATS, format_of
from .formats.offsets import check_pooled_ends
from .formats.rows import find_separator, text_grid
from .options import ReadOptions
from .partial import apply_complete_for
from .report import Report, UnlabelledError
from .splits import Part, Sources, find_parts

DEFAULTS = ReadOptions()


def read_examples(
    source: Sources,
    options: ReadOptions = DEFAULTS,
    split: str | None = None,
    *,
    prefer: Sequence[str] = (),
    verbatim: bool = False,
    report: Report | None = None,
) -> Iterator[Example]:
    """Streams the labelled examples of a source. Use it where `load_ner_dataset` would be too heavy.

    The format is logged first, and what was repaired or left out at the end.

    ```python
    next(read_examples("train.conll")).entities
    # (Entity(start=10, end=14, label='LOC', score=None, fragments=()),)
    ```

    Args:
        source: A file, a folder, `-` for standard input, or a Hub dataset as `name` or `name:config`. A list of
            them is read as one.
        options: What to take the data for, where it is not recognised.
        split: Needed if `source` has several, unless one of `prefer` is among them.
        prefer: The splits to fall back on, in order.
        verbatim: Keep what no model can predict: white space at an entity's edge, or as all that is in a gap.
        report: Receives the counts of what was repaired or left out.
    """
    report = Report() if report is None else report
    parts = find_parts(source, options, split, prefer)
    yield from read_parts(parts, options, report, verbatim)
    report.warn()


class Rereadable:
    """The examples of `source` as the files have them, for work that goes through them more than once."""

    def __init__(self, source: Sources, options: ReadOptions, split: str | None) -> None:
        self._parts = find_parts(source, options, split)
        self._options = options
        self._report = Report()
        self._warned = False
        piped = any(isinstance(part, Path) and not part.is_file() for part in self._parts)
        self._kept = list(self._read()) if piped else None

    def __iter__(self) -> Iterator[Example]:
        return self._read() if self._kept is None else iter(self._kept)

    def _read(self) -> Iterator[Example]:
        yield from read_parts(self._parts, self._options, self._report, verbatim=True)
        if not self._warned:
            self._report.warn()
        self._warned = True


def read_parts(
    parts: Sequence[Part], options: ReadOptions, report: Report, verbatim: bool = False
) -> Iterator[Example]:
    found = _read_part(parts[0], options, report) if len(parts) == 1 else _read_several(parts, options, report)
    empty = True
    for example in clean(apply_complete_for(found, options.complete_types, report), report, verbatim):
        empty = False
        yield example
    if empty:
        report.warn()
        name = parts[0] if isinstance(parts[0], Path) else next(iter(report.formats.values()), "The data")
        raise NerError(f"{name} has no examples to read.")


def as_gold(examples: Iterable[Example], report: Report) -> Iterator[Example]:
    """`examples`, to train or score on. Predictions that were corrected by hand look like those that were not."""
    for example in examples:
        scored = sum(entity.score is not None for entity in example.entities)
        if scored and example.fields.get("answer") != "accept":  # In Prodigy, a person said so.
            description = "entities with a model's score, taken as true labels (has a person checked them?)"
            report.count("scored", description, example.origin, scored)
        yield example


def read_file(file: TextFile, options: ReadOptions, report: Report) -> Iterator[Example]:
    match kind := format_of(file, options):
        case _ if kind in RECORD_FORMATS:
            description, read = RECORD_FORMATS[kind]
            container = description if kind == "spacy" else f"{description}, {file.encoding}"
            yield from records.read_records(lambda: read(file, options), file.name, container, options, report)
        case "json":
            yield from json_files.read([file], options, report)
        case "inline":
            yield from inline.read(file, options, report)
        case "parquet":
            yield from arrow.read(arrow.Table.from_parquet(file.path, file.name), options, report)
        case "xlsx":
            yield from _read_sheets(file, options, report)
        case "conll" | "csv" if any(line.strip() for line in file.head):
            separators = {"conll": "\t ", "csv": "\t,;|"}.get(options.format or "")
            grid = text_grid(file, find_separator(file.head, separators) if separators else None)
            yield from tables.read(grid, options, report)
        case "brat":
            raise NerError(
                f"{file.name}: brat data is pairs of files, NAME.txt and NAME.ann. Name one, or their folder."
            )
        case "text":
            raise NerError(f"{file.name}: plain text has no labels. --format text is for `predict`.")


@contextmanager
def open_file(path: Path, options: ReadOptions) -> Iterator[TextFile]:
    """Readers go through a file twice, so standard input and pipes are copied to disk first."""
    if str(path) == "-":
        with spool(sys.stdin.buffer, "<stdin>", options) as file:
            yield file
    elif path.is_file():
        yield TextFile(path, options.encoding)
    else:
        with path.open("rb") as stream, spool(stream, str(path), options) as file:
            yield file


@contextmanager
def spool(stream: IO[bytes], name: str, options: ReadOptions) -> Iterator[TextFile]:
    with ExitStack() as stack:
        # Where a file with no name can be opened again, a kill leaves no copy of the text behind.
        path = Path(f"/proc/self/fd/{stack.enter_context(tempfile.TemporaryFile()).fileno()}")
        if not path.is_file():
            path = Path(stack.enter_context(tempfile.TemporaryDirectory()), "input")
        with path.open("wb") as copy:
            shutil.copyfileobj(stream, copy)
        yield TextFile(path, options.encoding, name)


def _read_part(part: Part, options: ReadOptions, report: Report) -> Iterator[Example]:
    if isinstance(part, brat.Collection):
        yield from brat.read(part, options, report)
    elif isinstance(part, arrow.Table):
        yield from arrow.read(part, options, report)
    else:
        with open_file(part, options) as file:
            yield from read_file(file, options, report)


def _read_sheets(file: TextFile, options: ReadOptions, report: Report) -> Iterator[Example]:
    grids, failures = tables.sheet_grids(file), []
    for grid in grids:
        try:
            yield from tables.read(grid, options, report)
        except UnlabelledError as error:
            failures.append(error)
            report.count("sheets_without_tags", "sheets with no tags, left out", grid.name)
    if failures and len(failures) == len(grids):
        raise failures[0]


def _read_several(parts: Sequence[Part], options: ReadOptions, report: Report) -> Iterator[Example]:
    """An id that an earlier part has used gets the name of its own part before it, as does a document's number."""
    files = [TextFile(part, options.encoding) for part in parts if isinstance(part, Path) and part.is_file()]
    if len(files) == len(parts) and all(
        file.suffix in ("", ".json") and json_files.holds_annotation(file) for file in files
    ):
        yield from json_files.read(files, options, report)  # The annotators of one task are in different files.
        return
    names = [part.name for part in parts]
    if len(set(names)) < len(names):
        names = [f"{name}#{number}" for number, name in enumerate(names, 1)]
    taken: set[tuple[str, str]] = set()
    for part, name in zip(parts, names, strict=True):
        used = set()
        for example in _read_part(part, options, report):
            for key in ("id", "document_id"):
                if (value := getattr(example, key)) is None:
                    continue
                used.add((key, value))
                is_counter = key == "document_id" and value.isdecimal() and not example.fields
                if (key, value) in taken or (is_counter and isinstance(part, Path)):
                    fields = {other: item for other, item in example.fields.items() if other != key}
                    example = replace(example, fields=fields, **{key: f"{name}/{value}"})  # type: ignore[arg-type]
            yield example
        taken |= used
    check_pooled_ends(f"{names[0]} and the files read with it", report)
