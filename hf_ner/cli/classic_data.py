"""The data of a classic model's run, as examples: a dataset would lose the files' further columns."""

import logging
from typing import Any

from hf_ner.data.cleaning import clean
from hf_ner.data.example import Example
from hf_ner.data.options import ReadOptions
from hf_ner.data.reading import read_parts
from hf_ner.data.report import Report, UnlabelledError
from hf_ner.data.splits import Part, choose_split, find_splits
from hf_ner.modeling.errors import NerError

logger = logging.getLogger(__name__)


def read_splits(run: Any, options: ReadOptions) -> tuple[dict[str, list[Example]], str | None]:
    """The examples of each split, and the tag scheme of the training data if it has tags.

    Nothing is tuned on validation data, so none is held out.
    """
    data, scheme = {}, None
    for name, parts in _find(run, options).items():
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


def _find(run: Any, options: ReadOptions) -> dict[str, list[Part]]:
    splits = {} if run.train is None else find_splits(run.train, options)
    if len(splits) == 1:
        splits = {"train": next(iter(splits.values()))}
    if splits and "train" not in splits:
        raise NerError(f"{run.train} has no train split, only {', '.join(splits)}. Name the file to train on.")
    for name, source in (("validation", run.validation), ("test", run.test)):
        if source is not None:
            found = find_splits(source, options)
            splits[name] = choose_split(found, source, name if len(found) > 1 else None)
    return {name: splits[name] for name in ("train", "validation", "test") if name in splits}
