"""Labelled text as `datasets` objects, memory-mapped from the Arrow cache."""

import hashlib
import json
import logging
import random
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict
from functools import cache
from itertools import chain
from pathlib import Path
from typing import Any

import datasets
import numpy as np
from datasets import Dataset, DatasetDict, Features, List, Value, concatenate_datasets
from datasets.arrow_writer import ArrowWriter

from hf_ner.modeling import spans, text
from hf_ner.modeling.errors import NerError

from .atomic import atomic_path, atomic_write
from .example import Example
from .files import Spool
from .formats import arrow, brat
from .options import ReadOptions
from .output import digest
from .own_columns import own_cells, with_own_columns, write_own_columns
from .reading import as_gold, read_parts
from .report import Problem, Report, UnlabelledError
from .splits import Part, Sources, named_splits
from .writing import Record

logger = logging.getLogger(__name__)

FEATURES = Features(
    text=Value("string"),
    entities=List({"start": Value("int32"), "end": Value("int32"), "label": Value("string")}),
    word_starts=List(Value("int32")),
    word_ends=List(Value("int32")),
    id=Value("string"),
    document_id=Value("string"),
    complete_for=List(Value("string")),
    unknown=List({"start": Value("int32"), "end": Value("int32")}),
)
# Only data that has a discontinuous entity gets the field for it.
FEATURES_WITH_FRAGMENTS = Features(
    FEATURES | {"entities": List(FEATURES["entities"].feature | {"fragments": List(List(Value("int32")))})}
)
# A trainer takes data with `input_ids` to be tokenized.
_TAKEN_NAMES = {*FEATURES, "input_ids"}
_ENOUGH_HELD_OUT = 1000
# With fewer examples, none is held out. With fewer documents, examples are held out in runs.
MIN_TO_HOLD_OUT = 10
_HELD_OUT_RUNS = 20
_BATCH_SIZE = 256


def load_ner_dataset(
    path: Sources | None = None,
    *,
    train: Sources | None = None,
    validation: Sources | None = None,
    test: Sources | None = None,
    validation_share: float | None = None,
    seed: int = 42,
    own_columns: bool = True,
    **read_options: Any,
) -> DatasetDict:
    """Reads labelled text, in any format that hf-ner knows, into datasets to train and score on.

    Use it in place of `datasets.load_dataset` for NER data: whether the files hold tags or offsets, each entity
    becomes a span of the text, in characters with the end exclusive. The format, the encoding and the tag scheme are
    recognised, and the rows are cached on disk.

    ```python
    data = load_ner_dataset(train=["news.conll", "export.jsonl"], validation="dev.conll")
    data["train"][0]["entities"]
    # [{'start': 10, 'end': 14, 'label': 'LOC'}]
    ```

    Args:
        path: A file, a folder or a Hub dataset (`name` or `name:config`), or a list of them, which add up. It brings
            its splits along; data that has none becomes `train`.
        train: Like `path`. Where both are given, it only replaces the training split.
        validation: One or more sources that replace the split of that name.
        test: One or more sources that replace the split of that name.
        validation_share: How much of `train` is held out when there is no validation split. 0 holds out nothing. By
            default a tenth, but at most 1,000 examples.
        seed: Decides what is held out.
        own_columns: Keep the data's other columns and fields. Training does not read them.
        read_options: The fields of `ReadOptions`, such as `encoding` or `tag_column`. `partial` and
            `complete_for` mark the training data only.

    Returns:
        The splits `train`, `validation` and `test`, as far as there are any. Each row has `text`, `entities` (`start`,
        `end`, `label`), `word_starts`, `word_ends`, `id` and `document_id`, and for partial labels `complete_for` and
        `unknown`. In a split that has discontinuous entities, each entity also has `fragments`, or None.
        The data's own columns follow, the same in every split.

    Raises:
        NerError: A row is broken, or a file can be read in two ways. The message names the line and the cure.
    """
    if not 0 <= (validation_share or 0) < 1:
        raise NerError(f"validation_share must be at least 0 and below 1, not {validation_share}.")
    options = ReadOptions(**read_options)
    splits = named_splits(path, train, validation, test, options)
    if not splits:
        raise NerError("No data was named. Give a file, a folder or a Hub dataset as `path` or `train`.")

    data: dict[str, Dataset] = {}
    own: dict[str, Dataset] = {}
    for name, parts in splits.items():
        try:
            data[name], columns = _cached(parts, options if name == "train" else options.unmarked(), own_columns)
            own |= {} if columns is None else {name: columns}
        except UnlabelledError as error:  # Shared tasks keep their test labels to themselves.
            if name != "test" or test is not None:
                raise
            logger.warning("The test split has no labels, and is left out. %s", error)
    data = with_own_columns(data, own)
    if "train" in data and "validation" not in data and validation_share != 0:
        data = _hold_out(data.pop("train"), validation_share, seed) | data
    return DatasetDict(data)


def as_ner_dataset(dataset: Dataset) -> Dataset:
    """A dataset with `tokens` and `ner_tags`, or `text` and `entities`, checked and with our own columns alone."""
    if not isinstance(dataset, Dataset):
        hint = ' Pass one split, such as data["train"].' if isinstance(dataset, dict) else ""
        raise NerError(f"Expected a datasets.Dataset, not {type(dataset).__name__}.{hint}")
    features = FEATURES_WITH_FRAGMENTS if has_fragments(dataset) else FEATURES
    is_ours = all(dataset.features.get(name) == feature for name, feature in features.items())
    if is_ours and "partial" not in dataset.features:
        return _only_ours(dataset)
    # There are no flags to ask for here, and `text` with `entities` is our own form.
    offsets = "characters" if {"text", "entities", "tokens"} & dataset.features.keys() == {"text", "entities"} else None
    return _cached([arrow.Table.from_dataset(dataset, "the dataset", "a Dataset")], ReadOptions(offsets=offsets))[0]


def entity_labels(dataset: Dataset) -> list[str]:
    """The entity types that occur in a dataset, sorted. Use it to give a new model its labels.

    ```python
    entity_labels(load_ner_dataset("train.conll")["train"])
    # ['LOC', 'ORG', 'PER']
    ```

    Args:
        dataset: One split from `load_ner_dataset`, or any dataset with `tokens` and `ner_tags` or with `text` and
            `entities`.
    """
    labels: set[str] = set()
    for batch in as_ner_dataset(dataset).with_format("arrow", columns=["entities"]).iter(4096):
        labels.update(batch["entities"].combine_chunks().flatten().field("label").unique().to_pylist())
    return sorted(labels)


def examples_of(dataset: Dataset) -> Iterator[Example]:
    """The rows of one of our datasets as examples."""
    for batch in _only_ours(dataset).iter(batch_size=_BATCH_SIZE):
        for values in zip(*batch.values(), strict=True):
            yield Example.from_row(dict(zip(batch, values, strict=True)))


def has_fragments(dataset: Dataset) -> bool:
    """Whether its entities have that field."""
    return dataset.features.get("entities") == FEATURES_WITH_FRAGMENTS["entities"]


def with_fragments(dataset: Dataset) -> Dataset:
    """One of our datasets, with room for discontinuous entities."""
    return dataset if has_fragments(dataset) else dataset.cast_column("entities", FEATURES_WITH_FRAGMENTS["entities"])


def join_datasets(parts: Sequence[Dataset]) -> Dataset:
    """Some of our datasets, end to end."""
    parts = list(map(_only_ours, parts))
    return concatenate_datasets(list(map(with_fragments, parts) if any(map(has_fragments, parts)) else parts))


def _only_ours(dataset: Dataset) -> Dataset:
    others = [name for name in dataset.column_names if name not in FEATURES]
    return dataset.remove_columns(others) if others else dataset


def _cached(parts: Sequence[Part], options: ReadOptions, own_columns: bool = False) -> tuple[Dataset, Dataset | None]:
    """The rows, and apart from them the user's own columns, if those are asked for and there are any."""
    key = _fingerprint(parts, options) + "-all" * own_columns
    rows = Path(datasets.config.HF_DATASETS_CACHE, "hf_ner", f"{key}.arrow")
    summary, own = rows.with_suffix(".json"), rows.with_suffix(".own.arrow")
    report = Report()
    if rows.is_file() and summary.is_file():
        said = json.loads(summary.read_text(encoding="utf-8"))
        for description, name in said["formats"].items():
            report.recognise(name, description)
        report.problems = {kind: Problem(**problem) for kind, problem in said["problems"].items()}
    else:
        with atomic_path(rows) as draft:
            examples, cells = as_gold(read_parts(parts, options, report), report), Spool[Record]()
            examples = _setting_aside(examples, cells) if own_columns else examples
            if unfit := _write(examples, draft, FEATURES):
                written = examples_of(Dataset.from_file(str(draft), in_memory=True))
                _write(chain(written, [unfit], examples), draft, FEATURES_WITH_FRAGMENTS)
        if any(cells):
            with atomic_path(own) as draft:
                write_own_columns(cells, draft)
        with atomic_write(summary) as output:
            json.dump(asdict(report), output)
    report.warn()
    return Dataset.from_file(str(rows)), Dataset.from_file(str(own)) if own.is_file() else None


def _setting_aside(examples: Iterable[Example], cells: Spool[Record]) -> Iterator[Example]:
    for example in examples:
        cells.append(own_cells(example, _TAKEN_NAMES))
        yield example


def _write(examples: Iterable[Example], path: Path, features: Features) -> Example | None:
    """Stops at the first example that `features` has no room for, and returns it."""
    unfit = None
    with ArrowWriter(features=features, path=str(path), writer_batch_size=_BATCH_SIZE) as writer:
        for example in examples:
            if features is FEATURES and example.has_fragments:
                unfit = example
                break
            writer.write(example.to_row())
        writer.finalize()
    return unfit


def _fingerprint(parts: Sequence[Part], options: ReadOptions) -> str:
    """Changes with the data, the options and the code that reads them. File times are not trusted."""
    marks = [_code_digest(), repr(options)]
    for part in parts:
        if isinstance(part, arrow.Table):
            marks += [part.name, part.fingerprint]
        else:
            for path in part.files() if isinstance(part, brat.Collection) else [part]:
                # A pipe can be read only once, and is never the same data again.
                marks += [str(path), digest(path) if path.is_file() else random.SystemRandom().randbytes(16).hex()]
    return hashlib.sha256(json.dumps(marks).encode()).hexdigest()[:32]


@cache
def _code_digest() -> str:
    return "".join(
        map(digest, [*sorted(Path(__file__).parent.rglob("*.py")), Path(spans.__file__), Path(text.__file__)])
    )


def _hold_out(dataset: Dataset, share: float | None, seed: int) -> dict[str, Dataset]:
    if len(dataset) < MIN_TO_HOLD_OUT:
        logger.warning("No validation set, and %d examples are too few to hold any out.", len(dataset))
        return {"train": dataset}
    share = share or min(0.1, _ENOUGH_HELD_OUT / len(dataset))
    wanted = min(max(1, round(share * len(dataset))), len(dataset) - 1)
    generator = np.random.default_rng(seed)
    # Sentences of one document share their names, so splitting it would flatter the validation score.
    sizes = Counter(_document_ids(dataset))
    chosen, size = set(), 0
    if len(sizes) >= MIN_TO_HOLD_OUT and None not in sizes:
        documents = list(sizes)
        for index in generator.permutation(len(documents)):
            if size < wanted and size + sizes[documents[index]] <= min(1.5 * wanted, len(dataset) - 1):
                chosen.add(documents[index])
                size += sizes[documents[index]]
    if 2 * size >= wanted:
        held = np.fromiter((name in chosen for name in _document_ids(dataset)), bool, len(dataset))
        unit = ", in whole documents"
    else:
        # Files keep a document's sentences together even where they do not say so, hence runs of neighbours.
        runs = np.arange(len(dataset)) // max(1, wanted // _HELD_OUT_RUNS)
        held, unit = np.zeros(len(dataset), bool), ""
        held[np.argsort(generator.permutation(runs[-1] + 1)[runs], kind="stable")[:wanted]] = True
    logger.info("No validation set: holding out %d of %d examples%s (seed %d).", held.sum(), len(dataset), unit, seed)
    return {
        name: dataset.select(np.flatnonzero(mask), keep_in_memory=True)
        for name, mask in (("train", ~held), ("validation", held))
    }


def _document_ids(dataset: Dataset) -> Iterator[str | None]:
    for chunk in dataset.data.column("document_id").chunks:
        yield from chunk.to_pylist()
