"""Dictionaries: finding any number of names in a text in one pass, and reading the files that people keep them in."""

import os
import sys
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice
from pathlib import Path

import ahocorasick
import regex

from hf_ner.data.cleaning import MAX_TYPES
from hf_ner.data.files import TextFile
from hf_ner.data.formats.detect import detect_format
from hf_ner.data.formats.rows import MAX_TITLE_ROWS, Grid, Row, csv_grid, normal_name
from hf_ner.data.formats.tables import sheet_grids
from hf_ner.data.options import ReadOptions
from hf_ner.data.paths import user_path
from hf_ner.data.reading import open_file
from hf_ner.data.report import Report
from hf_ner.data.splits import Sources, listed
from hf_ner.modeling.errors import NerError
from hf_ner.modeling.spans import Range
from hf_ner.modeling.text import line_breaks, normalize

# A name and its type.
Entry = tuple[str, str]
# Where a rule matched, and each type that it gives.
Match = tuple[int, int, tuple[str, ...]]

_INVISIBLE, _CLUSTER = regex.compile(r"\p{Cf}"), regex.compile(r"\X")
_GOES_ON_AS_PROSE = regex.compile(r"[^\r\n]{0,200}?\b\p{Ll}")
_SAMPLE_ROWS = 1000
_CURE = "Write each line as a name, a tab and its type, or give a list of names of one type as TYPE=FILE."
_NAME_THE_COLUMNS = "Put a header above the rows that calls the columns `name` and `type`."
# The likeliest first. `label` and `entity` can head either column.
_TYPE_HEADS = (
    *("type", "entitytype", "entitylabel", "label", "tag", "category", "class", "types", "labels", "entity"),
    *("类型", "实体类型", "类别", "标签"),
)
_NAME_HEADS = (
    *("name", "names", "entityname", "text", "term", "phrase", "pattern", "mention", "surface", "word", "keyword"),
    *("alias", "entity", "label", "名称", "实体名称", "实体", "词"),
)
# From this many rows on, a column whose values hardly ever repeat cannot hold the types.
_MIN_ROWS_FOR_REPEATS = 20


class Dictionary:
    """Matches whole words, whatever their white space, invisible characters, apostrophes, width and Unicode form."""

    def __init__(self, entries: Iterable[tuple[str, str]], ignore_case: bool = False) -> None:
        self.labels: set[str] = set()
        # The names that have several types.
        self.ambiguous: list[str] = []
        self._ignore_case = ignore_case
        self._automaton = ahocorasick.Automaton()
        # A million names have only a few hundred lengths and types between them.
        shared: dict[tuple[int, tuple[str, ...]], tuple[int, tuple[str, ...]]] = {}
        for name, label in entries:
            key = " ".join(self._fold(name).split())
            _, labels = self._automaton.get(key, (0, ()))
            if label not in labels:
                value = len(key), (*labels, label)
                self._automaton.add_word(key, shared.setdefault(value, value))
                self.labels.add(label)
                if len(labels) == 1:
                    self.ambiguous.append(name)
        self._automaton.make_automaton()

    def __len__(self) -> int:
        return len(self._automaton)

    def find(self, text: str, words: Sequence[Range]) -> Iterator[Match]:
        """Every name that starts and ends where one of `words` does, overlapping ones included."""
        # Folding changes lengths, so these lead from the folded text back to `text`.
        starts, ends = {}, {}
        pieces: list[str] = []
        length = previous_end = 0
        is_plain = text.isascii() and not self._ignore_case
        for start, end in words:
            gap, word = text[previous_end:start], text[start:end] if is_plain else self._fold(text[start:end])
            if gap not in ("", " "):
                gap = " " * any(map(str.isspace, gap))
            starts[length + len(gap)] = start
            length += len(gap) + len(word)
            ends[length] = previous_end = end
            pieces += gap, word
        for last, (size, labels) in self._automaton.iter("".join(pieces)):
            if last + 1 in ends and last + 1 - size in starts:
                start, end = starts[last + 1 - size], ends[last + 1]
                # A listed name is itself a sign of a wrapped line, so only what looks like a list on both sides is one.
                if next(line_breaks(text, start, end), None) is None or _GOES_ON_AS_PROSE.match(text, end):
                    yield start, end, labels

    def _fold(self, text: str) -> str:
        text = text if text.isascii() else normalize_visible(text)
        return text.casefold() if self._ignore_case else text


@lru_cache(maxsize=65_536)
def normalize_visible(text: str) -> str:
    return normalize(_INVISIBLE.sub("", text))


def respell(text: str, change: Callable[[str], str]) -> tuple[str, list[int]]:
    """`text` with `change` made to each character and its accents, and each new offset's place in `text`."""
    pieces, offsets = [], list[int]()
    for cluster in _CLUSTER.finditer(text):
        pieces.append(piece := change(cluster[0]))
        offsets += range(*cluster.span()) if piece == cluster[0] else [cluster.start()] * len(piece)
    return "".join(pieces), [*offsets, len(text)]


def read_dictionary(sources: Sources) -> list[Entry]:
    """The distinct entries of each `FILE`, a table of names and types, or `TYPE=FILE`, a list of names, in order."""
    return list(dict.fromkeys(read_entries(sources)))


def read_entries(sources: Sources) -> Iterator[Entry]:
    """`read_dictionary` as a stream, with any repeats."""
    for source in listed(sources):
        label, path = _label_and_path(os.fspath(source))
        report, counts = Report(), Counter[str]()
        with open_file(path, ReadOptions()) as file:
            for grid in _grids(file, is_list=label is not None):
                for entry in _entries(grid, label, report):
                    counts[entry[1]] += 1
                    yield entry
        if not counts:
            raise NerError(f"{path} has no names. {_CURE}")
        if len(counts) > MAX_TYPES:
            raise NerError(f"{path} is over the limit of {MAX_TYPES:,} entity types. {_CURE}")
        shown = ", ".join(f"{count:,} {name}" for name, count in counts.most_common(10))
        report.recognise(str(path), f"names: {shown}{', ...' * (len(counts) > 10)}")
        report.warn()


def _label_and_path(source: str) -> tuple[str | None, Path]:
    label, equals, rest = source.partition("=")
    is_labelled = equals and label.strip() and not user_path(source).exists()
    path = user_path(rest if is_labelled else source)
    if not path.exists() or path.is_dir():
        raise NerError(f"The dictionary {path} is not a file. Give FILE, or TYPE=FILE for a list of names.")
    return label.strip() if is_labelled else None, path


def _grids(file: TextFile, is_list: bool) -> list[Grid]:
    kind = detect_format(file)
    if kind == "xlsx":
        return sheet_grids(file)
    if kind in ("json", "parquet"):
        raise NerError(f"{file.name} is {kind}, but a dictionary is text, CSV or xlsx. {_CURE}")
    lines = [line for line in file.head if line.strip() and not line.startswith("# ")][:_SAMPLE_ROWS]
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
    if not (rows := list(islice(_filled_rows(grid), _SAMPLE_ROWS))):
        return
    layout = (
        _list_layout(rows, label, grid.name)
        if label
        else (_layout_by_header(rows) or _layout_by_content(rows, grid.name))
    )
    if layout.header is None or layout.width == 1:
        for number, cells in (row for row in rows if row[0] <= layout.skipped):
            place = f"{grid.name}:{number}, {' '.join(cells)!r:.60}"
            report.count("headings", "lines taken for a title or a header, and not for names", place)
    report.recognise(grid.name, f"{grid.description}; {layout}")
    for number, cells in _filled_rows(grid):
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
            raise NerError(f"{grid.name}:{number}: {name or max(cells)!r:.60} has no type. {_CURE}")
        if name:
            yield " ".join(name.split()), sys.intern(type_)
        else:
            report.count("no_name", "rows with no name, left out", f"{grid.name}:{number}")


@dataclass(frozen=True)
class _Layout:
    """Columns by their index. The lines up to number `skipped` are titles and the header."""

    name: int
    type: int | None
    width: int
    skipped: int = 0
    header: list[str] | None = None

    def __str__(self) -> str:
        types = "" if self.type is None else f", types in column {self.type + 1}"
        return f"names in column {self.name + 1}{types}" + f", below line {self.skipped}" * bool(self.skipped)


def _filled_rows(grid: Grid) -> Iterator[Row]:
    """The rows that are neither empty nor comments, trimmed. `#tag` is a name, and `# text` a comment."""
    for number, row in grid.rows():
        cells = [cell.strip() for cell in row]
        while cells and not cells[-1]:
            cells.pop()
        if cells and not cells[0].startswith("# "):
            yield number, cells


def _layout_by_header(rows: Sequence[Row]) -> _Layout | None:
    for number, cells in rows[: MAX_TITLE_ROWS + 1]:
        type_ = _column(cells, _TYPE_HEADS)
        if type_ is not None and (name := _column(cells, _NAME_HEADS, but=type_)) is not None:
            return _Layout(name, type_, len(cells), number, cells)
    return None


def _layout_by_content(rows: Sequence[Row], name: str) -> _Layout:
    full = [(number, cells) for number, cells in rows if sum(map(bool, cells)) > 1]
    if not full or rows.index(full[0]) > MAX_TITLE_ROWS:
        raise NerError(f"{name}:{rows[0][0]}: {rows[0][1][-1]!r:.60} has no type beside it. {_CURE}")
    width = Counter(len(cells) for _, cells in reversed(full)).most_common(1)[0][0]
    number, top = full[0]
    table = [cells for _, cells in full if len(cells) == width]
    columns = _text_columns(table, wanted=2)
    if len(columns) != 2:
        raise NerError(f"{name} has {width} columns. {_NAME_THE_COLUMNS}")
    for type_, other in (columns[::-1], columns):
        if len(top) == width and _is_header(top[type_], top[other], [cells[type_] for cells in table[1:]]):
            return _Layout(other, type_, width, number)
    names, types = _names_then_types(table, columns, name)
    if len(table) >= _MIN_ROWS_FOR_REPEATS and len({cells[types] for cells in table}) > 0.9 * len(table):
        raise NerError(f"{name}: nearly every row would have a type of its own. {_CURE}")
    titles = [title for title, _ in rows if title < number]
    return _Layout(names, types, width, max(titles, default=0))


def _is_header(type_: str, name: str, types_below: Sequence[str]) -> bool:
    """For headers in other words than ours: `Company,Type`, or `Firma;Typ` above `ORG` and `LOC`."""
    if normal_name(type_) in map(normal_name, types_below) or not types_below:
        return False
    if normal_name(type_) in _TYPE_HEADS:
        return name.isupper() or not type_.isupper()  # `Motown,LABEL` is an entry.
    return not type_.isupper() and all(map(str.isupper, types_below)) and len(set(types_below)) < len(types_below)


def _names_then_types(table: Sequence[list[str]], columns: Sequence[int], name: str) -> Sequence[int]:
    """Types come second, unless the first column is the one that repeats itself or is in capitals."""
    first, second = ({cells[column] for cells in table} for column in columns)
    capitals = [all(map(str.isupper, values)) for values in (first, second)]
    if capitals == [True, False] and len(first) == len(second):
        raise NerError(f"{name}: either column could hold the types. {_NAME_THE_COLUMNS}")
    if capitals == [True, False]:
        return columns[::-1] if len(first) < len(second) else columns
    return columns[::-1] if capitals != [False, True] and len(second) >= max(4, 2 * len(first)) else columns


def _list_layout(rows: Sequence[Row], label: str, name: str) -> _Layout:
    width = Counter(len(cells) for _, cells in reversed(rows)).most_common(1)[0][0]
    for position, (number, cells) in enumerate(rows[: MAX_TITLE_ROWS + 1]):
        # Alone on its line, `Word` or `Pattern` may well be a name.
        heads = _NAME_HEADS if width > 1 else _NAME_HEADS[:2]
        own = (normal_name(label), f"{normal_name(label)}s", f"{normal_name(label)}name") if position == 0 else ()
        if len(cells) >= width and (column := _column(cells, (*heads, *own))) is not None:
            return _Layout(column, None, len(cells), number, cells)
    columns = _text_columns([cells for _, cells in rows if len(cells) == width], wanted=1)
    if len(columns) != 1:
        raise NerError(
            f"{name} has {width} columns. Put `name` in a header above the names, or if it has their types, "
            f"give the file without {label}=."
        )
    return _Layout(columns[0], None, width)


def _text_columns(table: Sequence[list[str]], wanted: int) -> list[int]:
    """The columns that are not empty and, of too many, not ids or counts."""
    columns = [index for index, values in enumerate(zip(*table, strict=True)) if any(values)]
    if len(columns) <= wanted:
        return columns
    body = table[1:] or table
    return [index for index in columns if not all(cells[index].replace(".", "").isdecimal() for cells in body)]


def _column(cells: Sequence[str], heads: Sequence[str], but: int | None = None) -> int | None:
    columns = {normal_name(cell): index for index, cell in enumerate(cells) if index != but}
    return next((columns[head] for head in heads if head in columns), None)
