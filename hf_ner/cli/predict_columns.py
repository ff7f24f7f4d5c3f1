"""`hf-ner predict --columns`: the input and output of `crf_test`."""

import argparse
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from pathlib import Path
from typing import Any

from hf_ner.classic.columns_output import Rows, tagged_blocks
from hf_ner.classic.pipeline import ClassicPipeline
from hf_ner.classic.sentences import Sentence
from hf_ner.cli.reading import read_options
from hf_ner.data.example import Example
from hf_ner.data.files import TextFile
from hf_ner.data.formats.detect import detect_text_format
from hf_ner.data.formats.layout import find_layout
from hf_ner.data.formats.notes import NOTE_MARK
from hf_ner.data.formats.rows import Grid, find_separator, text_grid
from hf_ner.data.options import ReadOptions
from hf_ner.data.reading import open_file
from hf_ner.data.report import UnlabelledError
from hf_ner.data.tagging import ColumnText
from hf_ner.data.texts import read_texts
from hf_ner.modeling.errors import NerError


def blocks(ner: Any, args: argparse.Namespace) -> Iterator[str]:
    """The output for each sentence, in order."""
    if not isinstance(ner, ClassicPipeline):
        raise NerError(
            "--columns is for a template CRF, an MEMM or an HMM, with no dictionary or patterns beside it. "
            "Otherwise, pipe the predictions into `hf-ner convert - --to conll`."
        )
    return tagged_blocks(ner.model, _sentences(ner.model, args), args.marginals, args.nbest)


def _sentences(model: Any, args: argparse.Namespace) -> Iterator[Rows]:
    options, source = read_options(args), Path(args.file or "-")
    if args.text:
        yield from _split(model, map(Example, args.text))
    elif args.whole_files or (str(source) != "-" and not source.is_file()):
        yield from _split(model, read_texts(args.file or "-", options, args.whole_files, args.split))
    else:
        with open_file(source, options) as file:
            kind = options.format or detect_text_format(file, options)
            # Columns with no tags look like plain text, which is of no use to a model that needs columns.
            has_rows = kind == "conll" or (kind == "text" and not options.format and model.unbuildable_columns())
            rows = _rows(file, options, model) if has_rows and file.suffix != ".csv" else None
            yield from rows or _split(model, read_texts(file.path, options))


def _split(model: Any, examples: Iterable[Example]) -> Iterator[Rows]:
    for example in examples:
        sentence = model.split(ColumnText.from_example(example))
        others = sentence.features or [()] * len(sentence.words)
        yield Rows(sentence, [(token, *rest) for token, rest in zip(sentence.tokens(), others, strict=True)])


def _rows(file: TextFile, options: ReadOptions, model: Any) -> Iterator[Rows] | None:
    """The file's own rows, gold tags and all. None if they are not laid out as CRF++ has them."""
    grid = text_grid(file, find_separator(file.head, "\t "))
    try:
        layout = find_layout(grid, options, any_tags=True)
    except UnlabelledError:
        return _as_written(grid, None, model)
    in_order = (layout.word, *layout.features) == tuple(range(len(layout.features) + 1))
    if not in_order or layout.header_line or layout.wrapping or any(line.startswith(NOTE_MARK) for line in file.head):
        return None
    return _as_written(grid, 1 + max([len(layout.features), *model.unbuildable_columns()]), model)


def _as_written(grid: Grid, width: int | None, model: Any) -> Iterator[Rows]:
    """The model sees the first `width` cells of each row."""
    for filled, run in groupby(grid.rows(), key=lambda row: bool(row[1])):
        if filled:
            numbers, rows = zip(*run, strict=True)
            _check_widths(rows, numbers, grid.name)
            source = ColumnText.from_rows([row[:width] for row in rows])
            sentence = Sentence(source.text, list(source.words), source.features, f"{grid.name}:{numbers[0]}")
            model.check(sentence)
            yield Rows(sentence, rows)


def _check_widths(rows: Sequence[Sequence[str]], numbers: Sequence[int], name: str) -> None:
    for number, row in zip(numbers, rows, strict=True):
        if len(row) != len(rows[0]):
            raise NerError(
                f"{name}:{number}: the row has {len(row)} columns, and its sentence's first has {len(rows[0])}. "
                "Give one word a row, with an empty row after each sentence."
            )
