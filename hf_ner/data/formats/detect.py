"""Telling a file's format from its content."""

import json
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice, pairwise
from typing import NamedTuple

from hf_ner.modeling.errors import NerError
from hf_ner.modeling.spans import UNTYPED, split_tag

from ..files import TextFile
from ..options import ReadOptions
from ..schemes import OUTSIDE
from . import markup, standoff, treebanks
from .fields import Record, is_record
from .inline import is_inline
from .json_files import opens_json
from .layout import DOCUMENT_START, find_layout, is_word_header
from .notes import NOTE_MARK
from .rows import MAX_TITLE_ROWS, Grid, text_grid
from .tables import find_record_header

_JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
_COLUMN_SUFFIXES = (".conll", ".iob", ".iob2", ".bio", ".bmes", ".bioes")
_MAGIC = {b"PAR1": "parquet", b"PK\x03\x04": "xlsx"}
_MARKS = {"boson": ("}}", markup.BOSON), "yedda": ("*]", markup.YEDDA)}
_RASA = re.compile(r"^nlu:(?:\s|#.*+)*+- ", re.MULTILINE)
# Fewer lines that end in O or in a single letter could be prose: blood types, vitamins.
_CONVINCING_ROWS = 8


class RecordFormat(NamedTuple):
    """A format with a reader that yields records. What follows is shared with JSON."""

    description: str
    read: Callable[[TextFile, ReadOptions], Iterator[Record]]


RECORD_FORMATS = {
    "conllu": RecordFormat("CoNLL-U", treebanks.read_conllu),
    "conll2012": RecordFormat("CoNLL-2012", treebanks.read_conll2012),
    "webanno": RecordFormat("WebAnno TSV 3", treebanks.read_webanno),
    "pubtator": RecordFormat("PubTator", standoff.read_pubtator),
    "bioc": RecordFormat("BioC XML", standoff.read_bioc),
    "chip": RecordFormat("CHIP lines, with inclusive ends", standoff.read_chip),
    "spacy": RecordFormat("a spaCy DocBin", standoff.read_docbin),
    "rasa": RecordFormat("Rasa's YAML", markup.read_rasa),
    "enamex": RecordFormat("ENAMEX markup", markup.read_enamex),
    "boson": RecordFormat("BosonNLP markup", markup.read_boson),
    "yedda": RecordFormat("YEDDA markup", markup.read_yedda),
}


def format_of(file: TextFile, options: ReadOptions, labelled: bool = True) -> str:
    """The format that was asked for, or else the one that is found. `conll` and `csv` take in their dialects."""
    if options.format in ("conll", "csv"):
        return _column_dialect(file.head) or options.format
    return options.format or (detect_format(file) if labelled else detect_text_format(file, options))


def detect_format(file: TextFile) -> str:
    """One of `FORMATS`, for a file that should hold labels. `conll` stands for rows with any separator."""
    if found := _binary_format(file):
        return found
    if _is_json(file.head, file.suffix):
        return "json"
    found = _column_dialect(file.head) or _standoff_format(file.head) or _markup_format(file)
    return found or ("inline" if is_inline(file.head) else "conll")


def detect_text_format(file: TextFile, options: ReadOptions) -> str:
    """One of `FORMATS`, for a file that may be plain text, which is what it is taken for in case of doubt."""
    kind = detect_format(file)
    if kind == "json" and file.suffix not in _JSON_SUFFIXES and not _starts_with_record(file.head):
        return "text"
    if kind == "inline" and not is_inline(file.head, _CONVINCING_ROWS):
        return "text"
    if kind in _MARKS and file.suffix != ".ann" and 2 * len(_marked_lines(file.head, kind)) < len(_filled(file.head)):
        return "text"
    if kind != "conll":
        return kind
    if file.suffix in (".csv", ".tsv"):
        return "conll" if has_tagged_rows(text_grid(file), options) else "csv"
    if file.suffix in _JSON_SUFFIXES:
        return "json"
    marked = any(line.startswith((DOCUMENT_START, NOTE_MARK)) for line in file.head[:2])
    if marked or file.suffix in _COLUMN_SUFFIXES or has_tagged_rows(text_grid(file), options):
        return "conll"
    return "text" if options.text_column is None else "csv"


def detect_stream_format(head: bytes, options: ReadOptions) -> str | None:
    """`text` or `json` if the first bytes of a stream leave no doubt, and None if more must be seen."""
    if re.search(rb"[\x00-\x08\x0e-\x1a\x1c-\x1f]", head):
        return None
    lines = [line for line in head.decode("utf-8-sig", errors="replace").splitlines() if line.strip()]
    if lines and opens_json(lines[0]):
        return "json" if _starts_with_record(lines) else None
    if _column_dialect(lines) or _standoff_format(lines) or any(_marked_lines(lines, kind) for kind in _MARKS):
        return None
    if any(map(markup.ENAMEX.search, lines)) or _RASA.search("\n".join(lines)):
        return None
    rows = [re.split(r"[ \t,;|/]", line) for line in lines]
    tagged = sum(any(cell == "O" or (len(cell) > 2 and split_tag(cell)) for cell in row[1:]) for row in rows)
    single_letters = sum(bool(split_tag(row[-1])) for row in rows)
    opens_rows = bool(lines) and (lines[0].startswith(("# ", "#\t", DOCUMENT_START)) or is_word_header(rows[0]))
    if options.text_column is not None or opens_rows or 4 * max(tagged, single_letters) > len(rows):
        return None
    return "text"


def has_tagged_rows(grid: Grid, options: ReadOptions) -> bool:
    """Whether nearly every row is a word with its tag."""
    try:
        if find_record_header(grid, options):
            return False
        layout = find_layout(grid, options, any_tags=True)
        rows = (cells for number, cells in grid.rows() if number > layout.header_line and cells)
        sample = [cells for cells in islice(rows, 1000) if not cells[0].startswith("#")]
    except NerError:
        return False
    full = [cells for cells in sample if len(cells) == layout.width]
    phrases = sum(" " in cells[layout.word].strip() for cells in full)
    if not full or len(full) < 0.9 * len(sample) or 4 * phrases > len(full):
        return False
    tags = [split_tag(cells[layout.tags[0]].strip()) for cells in full]
    typed = [tag for tag in tags if tag and tag[1] not in ("", UNTYPED) and not tag[1].isdecimal()]
    if typed and None not in tags:
        return OUTSIDE in tags or any(a[1] == b[1] and a[0] == "B" != b[0] for a, b in pairwise(typed))
    convincing = len(tags) >= _CONVINCING_ROWS or layout.header_line > 0
    varied = len({cells[0] for cells in full}) > 1
    return convincing and varied and (2 * tags.count(OUTSIDE) >= len(tags) or _mostly_tags(tags))


def _mostly_tags(tags: Sequence[tuple[str, str] | None]) -> bool:
    prefixes = {tag[0] for tag in tags if tag}
    return 10 * tags.count(None) <= len(tags) and "B" in prefixes and bool(prefixes & set("IMEO"))


def _filled(lines: Iterable[str]) -> list[str]:
    return [line for line in lines if line.strip()]


def _column_dialect(lines: Sequence[str]) -> str | None:
    top = _filled(lines[:200])
    rows = [line for line in top if not line.startswith("#")][: 2 * MAX_TITLE_ROWS]

    def mostly(pattern: Callable[[str], object]) -> bool:
        return 2 * sum(bool(pattern(row)) for row in rows) > len(rows)

    if any(line.startswith(NOTE_MARK) for line in top):
        return None
    if any(line.startswith("#FORMAT=WebAnno TSV 3") for line in top) or mostly(treebanks.WEBANNO_ROW.match):
        return "webanno"
    if any(map(treebanks.CONLLU_COLUMNS.match, top)) or mostly(treebanks.CONLLU_ROW.fullmatch):
        return "conllu"
    begins = any(line.startswith("#begin document") for line in top) and mostly(lambda row: len(row.split()) > 10)
    return "conll2012" if begins or mostly(treebanks.CONLL2012_ROW.match) else None


def _standoff_format(lines: Sequence[str]) -> str | None:
    top = _filled(lines[:200])
    start = "".join(top)[:5000].lstrip()
    if start.startswith("<") and re.search(r"<collection[\s>]", start):
        return "bioc"
    if top and re.match(r"T\d+\t\S+ \d+ \d+[;\t]", top[0]):
        return "brat"
    titles = filter(None, map(standoff.PUBTATOR_TEXT.fullmatch, top[: MAX_TITLE_ROWS + 1]))
    # In `今天|t|O`, the `t` is a part of speech.
    if any(match["section"] == "t" and "|" not in match["text"] and not split_tag(match["text"]) for match in titles):
        return "pubtator"
    cells = [line.split("|||", 2)[1] for line in top if "|||" in line]
    return "chip" if 2 * len(cells) > len(top) and any(map(standoff.CHIP_ENTITY.fullmatch, cells)) else None


def _markup_format(file: TextFile) -> str | None:
    """Marks can also be among the words of a column file, or in the texts of a table."""
    if _RASA.search("\n".join(file.head)):
        return "rasa"
    kind = next((kind for kind in _MARKS if _marked_lines(file.head, kind)), None)
    # A GROBID document may have no entity at all.
    if any(map(markup.ENAMEX.search, file.head)) or (file.suffix == ".xml" and "<subcorpus" in "".join(file.head[:9])):
        kind = "enamex"
    if kind is None or file.suffix in (".csv", ".tsv"):
        return None
    return None if has_tagged_rows(text_grid(file), ReadOptions()) else kind


def _marked_lines(lines: Sequence[str], kind: str) -> list[str]:
    sign, marks = _MARKS[kind]
    return [line for line in lines if sign in line and any(mark["type"] for mark in marks.finditer(line))]


def _binary_format(file: TextFile) -> str | None:
    with file.open_bytes() as stream:
        magic = stream.read(5)
    if file.suffix == ".spacy" or magic.startswith(b"x\x9c"):  # A DocBin is a zlib stream.
        return "spacy"
    # A text can begin with PAR1 too, but Parquet goes on with a control character.
    return _MAGIC.get(magic[:4]) if min(magic, default=32) < 32 else None


def _is_json(lines: Sequence[str], suffix: str) -> bool:
    top = [line for line in lines if line.strip()][: MAX_TITLE_ROWS + 1]
    if suffix in _JSON_SUFFIXES:
        return any(line.lstrip().startswith(("{", "[")) for line in top)
    return bool(top) and (opens_json(top[0]) or (len(top) > 1 and all(line.startswith('{"') for line in top[1:])))


def _starts_with_record(lines: Sequence[str]) -> bool:
    """`["Sic"] he wrote` opens like JSON, and is prose."""
    start = "\n".join(islice(filter(str.strip, lines), 3)).lstrip()
    if re.match(r'[\[\s]*\{\s*"[^"\n]*"\s*:', start):
        return True
    try:
        value, _ = json.JSONDecoder().raw_decode(start)
    except (ValueError, RecursionError):
        return False
    return is_record(value) or (isinstance(value, list) and any(map(is_record, value)))
