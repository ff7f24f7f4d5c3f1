"""The data of a classic model's run, as examples: a dataset would lose the files' further columns."""

import logging
from typing import Any

from hf_ner.data.cleaning import clean
from hf_ner.data.example import Example
from hf_ner.data.options import ReadOptions
from hf_ner.data.reading import read_parts
from hf_ner.data.report import Report, UnlabelledError
from hf_ner.data.splits import named_splits

logger = logging.getLogger(__name__)


def read_splits(run: Any, options: ReadOptions) -> tuple[dict[str, list[Example]], str | None]:
    """The examples of each split, and the tag scheme of the training data if it has tags.

    Nothing is tuned on validation data, so none is held out.
    """
    data, scheme = {}, None
    for name, parts in named_splits(None, run.train, run.validation, run.test, options).items():
        report, is_train = Report(), name == "train"
        try:
            # CRF++ learns the tag of a row that is white space, so such entities stay as the file has them.
            examples = list(read_parts(parts, options if is_train else options.unmarked(), report, verbatim=is_train))
        except UnlabelledError as error:
            if name != "test" or run.test is not None:
                raise
            logger.warning("The test split has no labels, and is left out. %s", error)
            continue
        if is_train:
            scheme = report.scheme
            examples = examples if scheme else list(clean(examples, report))
        data[name] = examples
        report.warn()
    return data, scheme
