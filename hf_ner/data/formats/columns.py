"""One word per row: CoNLL files, and the same layout in CSV or in a spreadsheet."""

import json
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import compress
from typing import Any

from hf_ner.modeling.errors import NerError
from hf_ner.modeling.spans import split_tag
from hf_ner.modeling.text import MAX_TEXT_LENGTH, join_words

from ..cleaning import check_text_length, without_blanks
from ..example import Example, Offsets, WordSpan, entities_at, spell_words
from ..options import ReadOptions
from ..report import Report
from ..schemes import TagDecoder, is_typed, name_tags
from .layout import DOCUMENT_START, EXTRA_ROW, NO_VALUE, Layout, find_layout, is_word_header
from .notes import NOTE_MARK, restore_note
from .rows import Grid

_ID_COMMENT = re.compile(r"# ?(?:sent_id ?=|id ?=?) ?(\S+)")
_SWALLOWED_ROW = re.compile(r"[,;|\t](?:O|[BI]-\w+)\r?\n")
_NEW_DOCUMENT_COMMENT = re.compile(r"# ?(?:newdoc(?: id ?= ?(.+))?|(?:hipe2022:)?document_id *= *(.+))")


@dataclass(slots=True)
class _Sentence:
    document_id: str | None = None
    id: str | None = None
    note: dict[str, Any] | None = None
    names_document: bool = False
    first_line: int = 0
    length: int = 0
    lines: list[int] = field(default_factory=list)
    cells: list[str] = field(default_factory=list)  # of all its rows, end to end

    def add(self, lines: Sequence[int], cells: list[str], names_document: bool) -> None:
        if not self.lines:
            self.first_line, self.names_document = lines[0], names_document
        self.lines += lines
        self.cells += cells


def read(grid: Grid, options: ReadOptions, report: Report) -> Iterator[Example]:
    layout = find_layout(grid, options)

    def sentences() -> Iterator[_Sentence]:
        for sentence in _sentences(grid, layout):
            for row, number in enumerate(sentence.lines) if layout.numbered else ():
                for at in (row * layout.width + column for column in layout.tags):
                    (sentence.cells[at],) = name_tags([sentence.cells[at]], options.tag_names, f"{grid.name}:{number}")
            yield sentence

    decoder = TagDecoder.survey(_tag_sequences(sentences(), grid, layout), grid.name, options.scheme, options.strict)
    report.recognise(grid.name, f"{grid.description}; {layout}; {decoder}")
    for sentence in sentences():
        yield _example(sentence, grid, layout, decoder, report)


def read_words(grid: Grid, options: ReadOptions, report: Report) -> Iterator[Example]:
    """The sentences alone, whatever state their tags are in."""
    layout = find_layout(grid, options, any_tags=True)
    report.recognise(grid.name, f"{grid.description}; words in column {layout.word + 1}")
    for sentence in _sentences(grid, layout):
        yield _example(sentence, grid, layout, None, report)


def _example(sentence: _Sentence, grid: Grid, layout: Layout, decoder: TagDecoder | None, report: Report) -> Example:
    def where(index: int) -> str:
        return f"{grid.name}:{sentence.lines[index]}"

    columns = [sentence.cells[column :: layout.width] for column in range(layout.width)]
    words = columns[layout.word]
    words = list(map(layout.unwrap, words)) if layout.wrapping else words
    spans = []
    if decoder is not None:
        for column in layout.tags:
            spans += decoder.decode(columns[column], where, report)
    has_empty = not all(words)
    if has_empty and (grid.spreadsheet or layout.header_line) and layout.space_word is None:
        _check_empty_words(words, spans, where, report)
    text, offsets = _spell(words, columns, layout)
    entities = entities_at(offsets, spans)
    if has_empty:
        entities = without_blanks(entities, text, where(words.index("")), report)
    features = tuple(zip(*[columns[column] for column in layout.features], strict=True))
    if layout.space_word is not None:  # A space is not a word.
        kept = [word != layout.space_word for word in words]
        offsets, features = list(compress(offsets, kept)), tuple(compress(features, kept))
    origin = f"{grid.name}:{sentence.first_line}"
    example = Example(
        text,
        entities,
        tuple(offsets),
        sentence.id,
        sentence.document_id,
        features,
        origin=origin,
        names_document=sentence.names_document or layout.document is not None,
    )
    return example if sentence.note is None else restore_note(example, sentence.note)


def _spell(words: Sequence[str], columns: Sequence[Sequence[str]], layout: Layout) -> tuple[str, Offsets]:
    if not all(words) or layout.space_word is not None:
        words = [" " if word in ("", layout.space_word) else word for word in words]
    if layout.space_word is not None:
        return spell_words(words, [False] * len(words))
    if layout.spacing is not None:
        return spell_words(words, ["NoSpaceAfter" not in cell for cell in columns[layout.spacing]])
    return join_words(words)


def _check_empty_words(
    words: Sequence[str], spans: Sequence[WordSpan], where: Callable[[int], str], report: Report
) -> None:
    """Data frames write the words `NA`, `null` and `None` as empty cells. Among single characters, one is a space."""
    if 2 * words.count("") < len(words) > 3 and all(len(word) <= 1 for word in words):
        return
    for start, end, label in spans:
        if missing := [index for index in (start, end - 1) if not words[index]]:
            raise NerError(
                f"{where(missing[0])}: the word of this {label} entity is missing. Fill it in, or remove the row."
            )
    report.count("empty_words", "rows with no word, read as a space", where(words.index("")), words.count(""))


def _tag_sequences(found: Iterator[_Sentence], grid: Grid, layout: Layout) -> Iterator[list[str]]:
    sentences = longest = continuing = 0
    for sentence in found:
        sequences = [sentence.cells[column :: layout.width] for column in layout.tags]
        yield from sequences
        sentences, longest = sentences + 1, max(longest, len(sentence.lines))
        continuing += longest == 1 and any(tag[:2].upper() in ("I-", "M-", "E-") for tag in sequences[0])
    if longest == 1 and sentences > 5 and continuing:
        raise NerError(
            f"{grid.name}: every row is followed by an empty one, so the sentences cannot be told apart. "
            "Keep empty rows only between sentences."
        )


def _sentences(grid: Grid, layout: Layout) -> Iterator[_Sentence]:
    sentence, documents, named = _Sentence(), 0, False
    numbered = (layout.sentence, layout.document, layout.index) != (None, None, None)
    rows = grid.rows() if grid.runs is None or numbered or layout.header_line else grid.runs(layout.width)
    for number, cells in rows:
        if isinstance(cells, str):
            flat = cells.split()
            sentence.add(range(number, number + len(flat) // layout.width), flat, named)
            sentence.length += len("".join(flat[layout.word :: layout.width]))
            check_text_length(sentence.length, grid.name)
            continue
        if number <= layout.header_line:
            continue
        if grid.spreadsheet:
            cells = [cell.strip(" ") for cell in cells]
            if any("\n" in cell and _SWALLOWED_ROW.search(cell) for cell in cells):
                raise NerError(
                    f'{grid.name}:{number}: a quotation mark takes in the rows below. In CSV, write " as """".'
                )
        document_id = sentence.document_id
        if not cells:
            if layout.sentence is not None:  # The column alone says where a sentence ends.
                continue
        elif sentence.note is None and DOCUMENT_START in cells and cells.index(DOCUMENT_START) in (0, layout.word):
            documents += 1
            document_id, named = str(documents), False
        elif cells[0].startswith("#") and _is_comment(cells, layout, inside_sentence=bool(sentence.lines)):
            comment = " ".join(cells)
            if not (match := _NEW_DOCUMENT_COMMENT.fullmatch(comment)):
                _read_comment(comment, sentence, f"{grid.name}:{number}")
                sentence.first_line = sentence.first_line or number
                continue
            documents += 1
            document_id, named = match[1] or match[2] or str(documents), bool(match[1] or match[2])
        elif layout.header_line and not split_tag(cells[-1]) and is_word_header(cells):
            continue  # Files that were joined repeat their header.
        elif layout.index == 0 and EXTRA_ROW.fullmatch(cells[0]) and not any(map(is_typed, cells[2:])):
            continue
        else:
            if len(cells) != layout.width:
                cells = _fit(cells, layout, grid, number)
            if numbered:
                following = _next_sentence(sentence, cells, layout)
                if following is not sentence and sentence.lines:
                    yield sentence
                sentence = following
            sentence.add((number,), cells, named)
            sentence.length += len(cells[layout.word]) or 1
            if sentence.length > MAX_TEXT_LENGTH:
                check_text_length(sentence.length, grid.name)
            continue
        if sentence.lines or sentence.note is not None:
            yield sentence
            sentence = _Sentence()
        sentence.document_id = document_id
    if sentence.lines or sentence.note is not None:
        yield sentence


def _next_sentence(sentence: _Sentence, cells: list[str], layout: Layout) -> _Sentence:
    """A new sentence if the numbering on this row starts one, or else `sentence`."""
    document_id = (cells[layout.document] if layout.document is not None else "") or sentence.document_id
    sentence_id = (
        sentence.id if layout.sentence is None or cells[layout.sentence] in NO_VALUE else cells[layout.sentence]
    )
    if (document_id, sentence_id) != (sentence.document_id, sentence.id):
        return _Sentence(document_id, sentence_id if layout.sentence is not None or not sentence.lines else None)
    if layout.index is not None and layout.sentence is None and sentence.lines:
        index = cells[layout.index]
        if index in ("0", "1") and index == sentence.cells[layout.index]:
            return _Sentence(document_id)
    return sentence


def _is_comment(cells: list[str], layout: Layout, inside_sentence: bool) -> bool:
    """`#oslo B-LOC` and `# O` are words with their tags; `# id 17` is not."""
    if cells[0].startswith("## ") and not inside_sentence:  # KLUE's, which end in a text that may begin like a tag.
        return True
    spaced = cells[0].strip("#") == "" or cells[0].startswith(("# ", "## "))
    if len(cells) != layout.width:
        return spaced or not (inside_sentence or cells[-1] == "O" or is_typed(cells[-1]))
    if all(split_tag(cells[column]) or cells[column] in layout.known_tags for column in layout.tags):
        return layout.index == 0
    return not inside_sentence and (spaced or layout.word != 0)


def _read_comment(comment: str, sentence: _Sentence, where: str) -> None:
    if comment.startswith(NOTE_MARK):
        try:
            sentence.note = dict(json.loads(comment.removeprefix(NOTE_MARK)))
        except (ValueError, TypeError, RecursionError):
            raise NerError(f"{where}: this comment by `hf-ner convert` is damaged. Remove it.") from None
    elif not sentence.lines and (match := _ID_COMMENT.match(comment)):
        sentence.id = match[1]


def _fit(cells: list[str], layout: Layout, grid: Grid, number: int) -> list[str]:
    """Makes up for empty cells at the end of the row, and for separators that were typed twice to line things up."""
    if len(cells) > layout.width and not any(cells[layout.width :]):
        return cells[: layout.width]
    if len(filled := [cell for cell in cells if cell]) == layout.width:
        return filled
    if max(layout.word, *layout.tags) < len(cells) < layout.width:
        return cells + [""] * (layout.width - len(cells))
    raise NerError(
        f"{grid.name}:{number}: expected {layout.width} columns ({layout}) but found {len(cells)}: "
        f"{' '.join(cells)[:80]!r}. Mend the row, or remove it if it is a title."
    )
