"""Dictionaries as people keep them: tables of names and types, and bare lists of names."""

import os
import sys
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path

from hf_ner.data.cleaning import MAX_TYPES
from hf_ner.data.files import TextFile
from hf_ner.data.formats.detect import detect_format
from hf_ner.data.formats.rows import Grid, csv_grid
from hf_ner.data.formats.tables import sheet_grids
from hf_ner.data.options import ReadOptions
from hf_ner.data.reading import open_file
from hf_ner.data.report import Report
from hf_ner.data.splits import Source
from hf_ner.modeling.errors import NerError

from .dictionary_layout import CURE, SAMPLE_ROWS, filled_rows, find_layout

Entry = tuple[str, str]


def read_dictionary(sources: Source | Iterable[Source], encoding: str | None = None) -> list[Entry]:
    """The distinct pairs of a name and its type, in the order of the files.

    Args:
        sources: One or more of `FILE`, a table of names and types, and `TYPE=FILE`, a list of names of one type.
        encoding: Of text files. By default it is recognised.
    """
    return list(dict.fromkeys(read_entries(sources, encoding)))


def read_entries(sources: Source | Iterable[Source], encoding: str | None = None) -> Iterator[Entry]:
    """`read_dictionary` as a stream, with any repeats."""
    for source in [sources] if isinstance(sources, str | os.PathLike) else sources:
        label, path = _label_and_path(os.fspath(source))
        report = Report()
        counts: Counter[str] = Counter()
        with open_file(path, ReadOptions(encoding=encoding)) as file:
            for grid in _grids(file, is_list=label is not None):
                for entry in _entries(grid, label, report):
                    counts[entry[1]] += 1
                    yield entry
        if not counts:
            raise NerError(f"{path} has no names. {CURE}")
        if len(counts) > MAX_TYPES:
            raise NerError(f"{path} is over the limit of {MAX_TYPES:,} entity types. {CURE}")
        shown = ", ".join(f"{count:,} {name}" for name, count in counts.most_common(10))
        report.recognise(str(path), f"names: {shown}{', ...' * (len(counts) > 10)}")
        report.warn()


def _label_and_path(source: str) -> tuple[str | None, Path]:
    label, equals, rest = source.partition("=")
    is_labelled = equals and label.strip() and not Path(source).exists()
    path = Path(rest if is_labelled else source).expanduser()
    if not path.exists() or path.is_dir():
        raise NerError(f"The dictionary {path} is not a file. Give FILE, or TYPE=FILE for a list of names.")
    return label.strip() if is_labelled else None, path


def _grids(file: TextFile, is_list: bool) -> list[Grid]:
    kind = detect_format(file)
    if kind == "xlsx":
        return sheet_grids(file)
    if kind in ("json", "parquet"):
        raise NerError(f"{file.name} is {kind}, but a dictionary is text, CSV or xlsx. {CURE}")
    lines = [line for line in file.head if line.strip() and not line.startswith("# ")][:SAMPLE_ROWS]
    is_table = not is_list or file.suffix in (".csv", ".tsv")
    # In a plain list, commas are part of the names.
    common = [mark for mark in ("\t,;|" if is_table else "\t") if 2 * sum(mark in line for line in lines) > len(lines)]
    if not common and not is_table:
        return [Grid(file.name, f"a list, {file.encoding}", lambda: ((n, [line]) for n, line in file.lines()), False)]
    if not common and not is_list:  # Titles can outnumber the rows of a short table.
        common = [mark for mark in "\t,;|" if lines and mark in lines[-1]]
    if not common or "\t" in common:
        return [csv_grid(file, "\t")]

    def variety(separator: str) -> int:
        """Under the right separator of `Smith, John;PER`, one end of the rows repeats itself."""
        return min(len({line.split(separator)[end] for line in lines}) for end in (0, -1))

    return [csv_grid(file, min(reversed(common), key=variety))]


def _entries(grid: Grid, label: str | None, report: Report) -> Iterator[Entry]:
    if (layout := find_layout(grid, label, report)) is None:
        return
    report.recognise(grid.name, f"{grid.description}; {layout}")
    for number, cells in filled_rows(grid):
        if number <= layout.skipped or cells == layout.header:
            continue
        if len(cells) > layout.width:
            raise NerError(
                f"{grid.name}:{number}: the row has {len(cells)} cells, and the others {layout.width}. "
                "Put quotation marks around a name that holds the separator."
            )
        cells += [""] * (layout.width - len(cells))
        name, type_ = cells[layout.name], label if layout.type is None else cells[layout.type]
        if not type_:
            raise NerError(f"{grid.name}:{number}: {name or max(cells)!r:.60} has no type. {CURE}")
        if name:
            yield " ".join(name.split()), sys.intern(type_)
        else:
            report.count("no_name", "rows with no name, left out", f"{grid.name}:{number}")
