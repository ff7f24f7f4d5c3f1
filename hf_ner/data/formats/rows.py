"""Files made of rows and cells: finding the separator and the header, and splitting the lines."""

import csv
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

from hf_ner.modeling.errors import NerError
from hf_ner.modeling.spans import split_tag
from hf_ner.modeling.text import MAX_TEXT_LENGTH

from ..cleaning import check_text_length
from ..files import MAX_PIECE_LENGTH, TextFile
from ..schemes import tags_in_cell

# A line number and the cells on that line, of which an empty row has none.
Row = tuple[int, list[str]]
# A line number and the rows from there on, none of them a comment or a mark. `str.split()` gives their cells.
Run = tuple[int, str]
SEPARATORS = {"\t": "tabs", ",": "commas", ";": "semicolons", "|": "bars", " ": "spaces"}
MAX_TITLE_ROWS = 10
# PaddleNLP puts this between the words of a cell.
WORD_MARK = "\x02"
_SAMPLE_LINES = 300
_QUOTED = re.compile(r'"(?:[^"]|"")++"')
# `"Yes," she said` and a lone `"` between tabs show that quotation marks are ordinary characters in this file.
_STRAY_QUOTE = re.compile(r'(?:^|\t)"(?:\t|(?:[^"\t]|"")++"[^\t])')
# A quoted cell that goes on in the next line.
_OPEN_CELL = re.compile(r'(?:^|\t)"[^\t"]++$')


@dataclass(frozen=True)
class Grid:
    """Rows that can be gone through more than once. `spreadsheet` is false for CoNLL-style text.

    Such text also has `runs`, which is quicker: `rows`, but with neighbours of a given width as one string.
    """

    name: str
    description: str
    rows: Callable[[], Iterator[Row]]
    spreadsheet: bool
    runs: Callable[[int], Iterator[Row | Run]] | None = None


def normal_name(header: object) -> str:
    """`Sentence #`, `sentence_ID` and ` Word ` as `sentence`, `sentenceid` and `word`."""
    return re.sub(r"[\W_]+", "", str(header)).lower()


def text_grid(file: TextFile, separator: str | None = None) -> Grid:
    separator = separator or ("\t" if _is_our_table(file.head) else find_separator(file.head))
    kind = f"separated by {SEPARATORS[separator]}, {file.encoding}"
    if separator == " " or (separator == "\t" and not _has_quoting(file.head)):
        rows, runs = partial(_plain_rows, file, separator), partial(_plain_runs, file, separator)
        return Grid(file.name, f"columns {kind}", rows, False, runs)
    return csv_grid(file, separator)


def csv_grid(file: TextFile, separator: str) -> Grid:
    description = f"a table separated by {SEPARATORS[separator]}, {file.encoding}"
    return Grid(file.name, description, lambda: _csv_rows(file, separator), True)


def find_separator(lines: Sequence[str], candidates: Iterable[str] = SEPARATORS) -> str:
    """The separator that sets a tag apart on the most lines, or else gives the most lines the same width."""
    sample = [line for line in lines if line.strip() and not line.startswith(("# ", "## "))][:_SAMPLE_LINES]
    # `# O` is a row, and may be the only one.
    sample = sample or [line for line in lines if line.count(" ") == 1 and line.startswith("#")]

    def merit(separator: str) -> tuple[int, int]:
        rows = [_rough_split(line, separator) for line in sample]
        rows = [row for row in rows if len(row) > 1]
        if separator != " " and (texts := sum(find_tagged_text(row) is not None for row in rows)) > len(sample) / 4:
            return len(sample) + 1, texts
        tagged = sum(any(split_tag(cell.strip(' "')) for cell in row) for row in rows)
        steady = max(Counter(map(len, rows)).values(), default=0)
        if separator == " " and any("\t" in line for line in sample):
            # Splitting at spaces splits at tabs too, so it fits whatever they fit, and must do clearly better.
            return (tagged // 2 if 4 * tagged > 3 * len(sample) else 0), steady // 2
        return (tagged if 2 * tagged > len(sample) else 0), steady

    return max(candidates, key=merit)


def find_tagged_text(cells: Sequence[str]) -> tuple[int, int] | None:
    """Which cell is a text of several words, and which has a tag for each of those."""
    for index, cell in enumerate(cells):
        if (count := len(tags_in_cell(cell.strip(' "')))) > 1:
            for other, text in enumerate(cells):
                by_character = not text.isascii() and len(text) == count > 3
                if other != index and (by_character or len(text.replace(WORD_MARK, " ").split()) == count):
                    return other, index
    return None


def find_column(choice: str | int, header: Sequence[str], width: int, flag: str, name: str) -> int:
    """The index of the column that the user chose by its header or its number."""
    names = [normal_name(cell) for cell in header]
    choice = str(choice).strip()
    if choice in header:
        return header.index(choice)
    if re.fullmatch(r"-?[0-9]{1,6}", choice):
        if 0 < abs(int(choice)) <= width:
            return int(choice) - 1 if int(choice) > 0 else width + int(choice)
    elif normal_name(choice) in names:
        return names.index(normal_name(choice))
    known = f", or one of {', '.join(map(repr, header))}" if header else ""
    raise NerError(f"{name} has no column {choice!r}. Give {flag} a number from 1 to {width}{known}.")


def _rough_split(line: str, separator: str) -> list[str]:
    if separator == " ":
        return _split_at_spaces(line)
    return (line if separator == "\t" else _QUOTED.sub(lambda m: m[0].replace(separator, " "), line)).split(separator)


def _split_at_spaces(line: str) -> list[str]:
    """`str.split()` would also split at U+3000 and U+00A0, which can be tokens."""
    if line.isspace() or not line:
        return []
    if " -X- _ " in line:  # Label Studio leaves the spaces in its words and types.
        word, _, tag = line.partition(" -X- _ ")
        if len(tags_in_cell(tag)) < 2:
            return [word.strip(" ") or " ", "-X-", "_", tag.strip()]
    cells = line.replace("\t", " ").split(" ")
    if "" in cells:
        cells = [cell for cell in cells if cell]
        if len(cells) == 1 and line[0] in " \t":  # In files of characters, a space is a token like any other.
            return [" ", *cells]
    return cells


def _split_at_tabs(line: str) -> list[str]:
    if "\t" not in line or line.isspace():
        return _split_at_spaces(line)
    cells = line.rstrip(" \t").split("\t")
    if len(cells) == 1 and line.endswith("\t "):  # The tag comes first, and its word is a space.
        cells.append("")
    return [cell.strip(" ") for cell in cells] if " " in line else cells


def _is_our_table(lines: Sequence[str]) -> bool:
    return bool(lines) and "\tstart\tend\tlabel\tword\tscore" in lines[0]


def _has_stray_quotes(lines: Sequence[str]) -> bool:
    return not _is_our_table(lines) and any(map(_STRAY_QUOTE.search, lines))


def _has_quoting(lines: Sequence[str]) -> bool:
    """Whether a spreadsheet wrote these tab-separated lines. In a CoNLL file a quotation mark is just a token."""
    cells = [cell for line in lines if '"' in line for cell in line.split("\t") if cell.startswith('"')]
    if _has_stray_quotes(lines):
        return False
    if _is_our_table(lines) or (
        lines and "text" in map(normal_name, lines[0].split("\t")) and any(map(_OPEN_CELL.search, lines))
    ):
        return True
    return any(
        cell == '","' or '""' in cell[1:-1] or split_tag(cell[1:-1]) for cell in filter(_QUOTED.fullmatch, cells)
    )


def _plain_rows(file: TextFile, separator: str) -> Iterator[Row]:
    for number, line in file.lines():
        yield number, _split(line, separator, file.name, number)


def _plain_runs(file: TextFile, separator: str, width: int) -> Iterator[Row | Run]:
    row = "(?!#)" + separator.join([r"(?!-[DX])\S{1,1000}+"] * width)  # not -DOCSTART- or -X-
    run_or_line = re.compile(rf"((?:{row}\n)++)|(.*)\n")
    for number, block in file.blocks():
        for run, line in run_or_line.findall(block + "\n"):
            yield number, run or _split(line, separator, file.name, number)
            number += run.count("\n") or 1


def _split(line: str, separator: str, name: str, number: int) -> list[str]:
    if len(line) > MAX_TEXT_LENGTH:
        check_text_length(len(line), f"{name}:{number}")
    return _split_at_spaces(line) if separator == " " else _split_at_tabs(line)


def _csv_rows(file: TextFile, separator: str) -> Iterator[Row]:
    csv.field_size_limit(MAX_PIECE_LENGTH)
    lines = (line for _, line in file.lines(keep_ends=True))
    literal = separator == "\t" and _has_stray_quotes(file.head)
    # Elsewhere a space at the start of a cell belongs to the text, and offsets count it.
    padded = f"{separator} " in next((line for line in file.head if separator in line), "")
    reader = csv.reader(
        lines, delimiter=separator, quotechar=None if literal else '"', skipinitialspace=padded, strict=True
    )
    number = 1
    try:
        for cells in reader:
            yield number, cells if any(cell.strip(" \t") for cell in cells) else []
            number = reader.line_num + 1
    except csv.Error as error:
        raise NerError(
            f'{file.name}:{number}: a quotation mark is not closed properly ({error}). In CSV, write " as """".'
        ) from None
