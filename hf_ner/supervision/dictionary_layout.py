"""Which column of a dictionary has the names, which the types, and where they begin."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

from hf_ner.data.formats.rows import MAX_TITLE_ROWS, Grid, Row, normal_name
from hf_ner.data.report import Report
from hf_ner.modeling.errors import NerError

SAMPLE_ROWS = 1000
CURE = "Write each line as a name, a tab and its type, or give a list of names of one type as TYPE=FILE."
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
# From this many rows on, types that hardly ever repeat are no types.
_ENOUGH_TO_DOUBT = 20


@dataclass(frozen=True)
class Layout:
    """Columns by their index. The lines up to number `skipped` are titles and the header."""

    name: int
    type: int | None
    width: int
    skipped: int = 0
    header: list[str] | None = None

    def __str__(self) -> str:
        types = "" if self.type is None else f", types in column {self.type + 1}"
        return f"names in column {self.name + 1}{types}" + f", below line {self.skipped}" * bool(self.skipped)


def filled_rows(grid: Grid) -> Iterator[Row]:
    """The rows that are neither empty nor comments, trimmed. `#tag` is a name, and `# text` a comment."""
    for number, row in grid.rows():
        cells = [cell.strip() for cell in row]
        while cells and not cells[-1]:
            cells.pop()
        if cells and not cells[0].startswith("# "):
            yield number, cells


def find_layout(grid: Grid, label: str | None, report: Report) -> Layout | None:
    """None if there are no rows. With a `label`, no column of types is looked for."""
    rows = list(islice(filled_rows(grid), SAMPLE_ROWS))
    if not rows:
        return None
    layout = _list(rows, label, grid.name) if label else (_headed_table(rows) or _bare_table(rows, grid.name))
    if layout.header is None or layout.width == 1:
        for number, cells in (row for row in rows if row[0] <= layout.skipped):
            place = f"{grid.name}:{number}, {' '.join(cells)!r:.60}"
            report.count("headings", "lines taken for a title or a header, and not for names", place)
    return layout


def _headed_table(rows: Sequence[Row]) -> Layout | None:
    for number, cells in rows[: MAX_TITLE_ROWS + 1]:
        type_ = _column(cells, _TYPE_HEADS)
        if type_ is not None and (name := _column(cells, _NAME_HEADS, but=type_)) is not None:
            return Layout(name, type_, len(cells), number, cells)
    return None


def _bare_table(rows: Sequence[Row], name: str) -> Layout:
    full = [(number, cells) for number, cells in rows if sum(map(bool, cells)) > 1]
    if not full or rows.index(full[0]) > MAX_TITLE_ROWS:
        raise NerError(f"{name}:{rows[0][0]}: {rows[0][1][-1]!r:.60} has no type beside it. {CURE}")
    width = Counter(len(cells) for _, cells in reversed(full)).most_common(1)[0][0]
    number, top = full[0]
    table = [cells for _, cells in full if len(cells) == width]
    columns = _text_columns(table, wanted=2)
    if len(columns) != 2:
        raise NerError(f"{name} has {width} columns. {_NAME_THE_COLUMNS}")
    for type_, other in (columns[::-1], columns):
        if len(top) == width and _is_header(top[type_], top[other], [cells[type_] for cells in table[1:]]):
            return Layout(other, type_, width, number)
    names, types = _names_then_types(table, columns, name)
    if len(table) >= _ENOUGH_TO_DOUBT and len({cells[types] for cells in table}) > 0.9 * len(table):
        raise NerError(f"{name}: nearly every row would have a type of its own. {CURE}")
    titles = [title for title, _ in rows if title < number]
    return Layout(names, types, width, max(titles, default=0))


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


def _list(rows: Sequence[Row], label: str, name: str) -> Layout:
    width = Counter(len(cells) for _, cells in reversed(rows)).most_common(1)[0][0]
    for position, (number, cells) in enumerate(rows[: MAX_TITLE_ROWS + 1]):
        # Alone on its line, `Word` or `Pattern` may well be a name.
        heads = _NAME_HEADS if width > 1 else _NAME_HEADS[:2]
        own = (normal_name(label), f"{normal_name(label)}s", f"{normal_name(label)}name") if position == 0 else ()
        if len(cells) >= width and (column := _column(cells, (*heads, *own))) is not None:
            return Layout(column, None, len(cells), number, cells)
    columns = _text_columns([cells for _, cells in rows if len(cells) == width], wanted=1)
    if len(columns) != 1:
        raise NerError(
            f"{name} has {width} columns. Put `name` in a header above the names, or if it has their types, "
            f"give the file without {label}=."
        )
    return Layout(columns[0], None, width)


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
