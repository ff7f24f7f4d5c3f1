"""`hf-ner predict --columns`: the input and output of `crf_test`."""

import argparse
from collections.abc import Iterator
from pathlib import Path

from hf_ner.classic.crfpp import crf_test, read_rows, split_rows
from hf_ner.classic.pipeline import ClassicPipeline
from hf_ner.cli.reading import read_options
from hf_ner.data.example import Example
from hf_ner.data.texts import read_texts
from hf_ner.modeling.errors import NerError


def blocks(ner: object, args: argparse.Namespace) -> Iterator[str]:
    """The output for each sentence, in order."""
    if not isinstance(ner, ClassicPipeline):
        raise NerError(
            "--columns is for a template CRF, an MEMM or an HMM, with no dictionary or patterns beside it. "
            "Otherwise, pipe the predictions into `hf-ner convert - --to conll`."
        )
    model, options, source = ner.model, read_options(args), args.file or "-"
    if args.text:
        rows = split_rows(model, map(Example, args.text))
    elif args.whole_files or (source != "-" and not Path(source).is_file()):
        rows = split_rows(model, read_texts(source, options, args.whole_files, args.split))
    else:
        rows = read_rows(model, Path(source), options)
    return crf_test(model, rows, args.marginals, args.nbest)
