"""`hf-ner predict --columns`: the input and output of `crf_test`."""

import argparse
from collections.abc import Iterator, Sequence
from itertools import groupby
from pathlib import Path
from typing import Any

from hf_ner.classic.columns_output import tagged_blocks
from hf_ner.classic.pipeline import ClassicPipeline
from hf_ner.classic.sentences import ColumnText, Sentence
from hf_ner.cli.reading import read_options
from hf_ner.data.files import TextFile
from hf_ner.data.formats.detect import detect_text_format
from hf_ner.data.formats.rows import text_grid
from hf_ner.data.reading import open_file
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


def _sentences(model: Any, args: argparse.Namespace) -> Iterator[Sentence]:
    options, source = read_options(args), Path(args.file or "-")
    if args.text:
        yield from (model.split(ColumnText(text, ())) for text in args.text)
    elif args.whole_files or (str(source) != "-" and not source.is_file()):
        examples = read_texts(args.file or "-", options, args.whole_files, args.split)
        yield from (model.split(ColumnText.from_example(example)) for example in examples)
    else:
        with open_file(source, options) as file:
            kind = options.format or detect_text_format(file, options)
            # Columns with no tags look like plain text, which is of no use to a model that needs columns.
            if kind == "conll" or (kind == "text" and not options.format and model.unbuildable_columns()):
                yield from _rows(file, model)
            else:
                examples = read_texts(file.path, options)
                yield from (model.split(ColumnText.from_example(example)) for example in examples)


def _rows(file: TextFile, model: Any) -> Iterator[Sentence]:
    """Each row is a word, and keeps all its cells, its gold tag included."""
    separator = "\t" if any("\t" in line for line in file.head) else " "
    for filled, run in groupby(text_grid(file, separator).rows(), key=lambda row: bool(row[1])):
        if filled:
            numbers, rows = zip(*run, strict=True)
            _check_widths(rows, numbers, file.name)
            source = ColumnText.from_rows(rows)
            sentence = Sentence(source.text, source.words, source.features, f"{file.name}:{numbers[0]}")
            model.check(sentence)
            yield sentence


def _check_widths(rows: Sequence[Sequence[str]], numbers: Sequence[int], name: str) -> None:
    for number, row in zip(numbers, rows, strict=True):
        if len(row) != len(rows[0]):
            raise NerError(
                f"{name}:{number}: the row has {len(row)} columns, and its sentence's first has {len(rows[0])}. "
                "Give one word a row, with an empty row after each sentence."
            )
