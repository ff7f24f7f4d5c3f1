"""Fitting a model's open settings to its training data, and turning each dataset into what the model reads."""

import hashlib
import inspect
import logging
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from copy import copy
from dataclasses import replace
from itertools import groupby
from operator import itemgetter
from typing import Any

import numpy as np
import torch
from datasets import Dataset, IterableDataset
from datasets.exceptions import DatasetGenerationError
from datasets.fingerprint import Hasher
from transformers import DataCollator

from hf_ner.data.dataset import as_ner_dataset, examples_of, join_datasets
from hf_ner.data.example import Entity
from hf_ner.data.flattening import report_fragments, report_overlaps
from hf_ner.data.splits import listed
from hf_ner.data.survey import (
    DatasetStats,
    choose_word_rule,
    has_compound_words,
    has_prefixed_names,
    has_real_spacing,
    sample_of,
)
from hf_ner.labelling.augmentation import Augmenter
from hf_ner.modeling.chain import IGNORE
from hf_ner.modeling.errors import NerError
from hf_ner.modeling.head_crf import read_spans, tag_table
from hf_ner.modeling.nesting import OVERLAPS, Observed, depths, overlap_of
from hf_ner.modeling.spans import Document, from_labels, keep_uncontained
from hf_ner.modeling.subwords import TextEncoder
from hf_ner.modeling.windows import passages
from hf_ner.models.base import PretrainedNerModel
from hf_ner.models.collator import DataCollatorForNer
from hf_ner.models.configuration import CheckedConfig
from hf_ner.models.loading import longest_window
from hf_ner.taggers.dictionary import read_dictionary
from hf_ner.training.arguments import NerTrainingArguments
from hf_ner.training.batching import RowCollator
from hf_ner.training.partial import EarlierTypes, LabelledShares
from hf_ner.training.rows import COUNTS, FEATURES, Augmentation, RowBuilder, Rows, records
from hf_ner.version import __version__

logger = logging.getLogger(__name__)

# Windows as long as the training texts keep a long input close to what the model knows.
_WINDOW_SIZES = (128, 256)
# With fewer of its words inside a subword, each is as well tokenized by itself.
_SHARING_SHARE = 0.02
_MODEL_INPUTS = inspect.signature(PretrainedNerModel.forward).parameters


class Tokenized(torch.utils.data.Dataset[dict[str, Any]]):
    """A dataset that its user has tokenized, as for the stock `Trainer`. It has a `DatasetStats`' counts and digest."""

    is_partial = False

    def __init__(self, dataset: Sequence[Mapping[str, Any]], config: CheckedConfig, all_columns: bool) -> None:
        self.dataset, self.examples = dataset, len(dataset)
        self.columns = dataset[0].keys() & (dataset[0] if all_columns else _MODEL_INPUTS)
        self.lengths, self.label_counts, digest = [], Counter[str](), hashlib.sha256()
        self.has_labels = "labels" in self.columns
        for example in map(self.__getitem__, range(len(dataset) if self.has_labels else 0)):
            ids, labels = np.asarray(example["input_ids"]), torch.as_tensor(example["labels"])
            self.lengths.append(len(ids))
            self.label_counts.update(entity.label for entity in word_entities(labels, config))
            digest.update(ascii((ids.tolist(), labels.tolist())).encode())
        self.digest = digest.hexdigest()

    def __len__(self) -> int:
        return self.examples

    def __getitem__(self, index: int) -> dict[str, Any]:
        return {name: value for name, value in self.dataset[index].items() if name in self.columns}


class PreparedData:
    """A run's datasets, as `model` reads them. Making it fits the model's open settings to the training data."""

    def __init__(
        self,
        model: PretrainedNerModel,
        args: NerTrainingArguments,
        given: Mapping[str, Any],
        augment: Augmentation | None,
    ) -> None:
        self.model, self.args = model, args
        # By the id of a dataset, which is kept beside its result so that no other can get that id.
        self._read: dict[int, tuple[Any, Dataset | Tokenized]] = {}
        self._rows: dict[int, Rows] = {}
        self._earlier: EarlierTypes | None = None
        self.splits: dict[str, Dataset | Tokenized] = {}
        self.stats: dict[str, DatasetStats | Tokenized] = {}
        given = {name: split for name, split in given.items() if split is not None}
        self._read_splits(given)
        # Of the data as it was given, so that they tell whether a run resumes on the same.
        self.digests = {name: stats.digest for name, stats in self.stats.items()}
        self.train: Rows | Tokenized | None = self.splits.get("train")
        if isinstance(train := self.stats.get("train"), DatasetStats):
            self._earlier = EarlierTypes(model, train, args.device)
            if self._earlier.unlabelled:
                self._read.clear()
                self._read_splits({name: split for name, split in given.items() if name != "train"})
            self.train = self._training_rows(self.splits["train"], train, self._earlier, augment)
            if self.encoder_pace < 1:
                self._earlier.start_new_tags_as_outside()
        elif self.train is not None and augment is not None:
            raise NerError("augment changes text, so it needs labelled text in place of a tokenized train_dataset.")

    @property
    def is_tokenized(self) -> bool:
        """Whether the training data is, or without that, the first split. The run's collator is for that form."""
        return isinstance(next(iter(self.splits.values()), None), Tokenized)

    @property
    def kept_types(self) -> list[str]:
        """Those that the model found before, and that the training data has no label for."""
        return sorted(self._earlier.unlabelled) if self._earlier else []

    @property
    def encoder_pace(self) -> float:
        """Under 1 where the model has types to keep, and the data is too small to stand for them."""
        return self._earlier.pace(len(self.train or ())) if self._earlier else 1.0

    def augment_as_set(self) -> None:
        """Once the arguments are filled in, augments the training rows as they say, unless `augment` was given."""
        args = self.args
        if not isinstance(self.train, Rows) or self.train.augment:
            if self.train is not None and args.asks_for_augmentation:
                settings = f"{', '.join(args.chances)} and mention_dictionary"
                raise NerError(f"{settings} apply only to labelled text, and not beside `augment`.")
        elif any(args.chances.values()) or args.mention_dictionary:
            names = read_dictionary(listed(args.mention_dictionary)) if args.mention_dictionary else ()
            self.train.augment = Augmenter(self.splits["train"], names=names, **args.chances)

    def keeping_types(self) -> AbstractContextManager[None]:
        """The block to train in."""
        return self._earlier.holding_weights() if self._earlier and self.encoder_pace < 1 else nullcontext()

    def default_collator(self, tokenized: bool) -> DataCollator:
        return DataCollatorForNer(self.model.tokenizer) if tokenized else RowCollator(self.model)

    def read(self, dataset: Any, needs_labels: bool = True) -> Dataset | Tokenized:
        """Data that has `input_ids` is taken as it is, and any other as labelled text."""
        if isinstance(dataset, IterableDataset | torch.utils.data.IterableDataset):
            raise NerError("NerTrainer passes over its data more than once, so it needs a Dataset, not a stream.")
        if id(dataset) not in self._read:
            if _has_input_ids(dataset):
                result = Tokenized(dataset, self.model.config, all_columns=not self.args.remove_unused_columns)
            else:
                result = as_ner_dataset(dataset).with_format(None)
                result = self._earlier.mark(result) if self._earlier else result
            self._read[id(dataset)] = dataset, result
        _, result = self._read[id(dataset)]
        if needs_labels and isinstance(result, Tokenized) and not result.has_labels:
            raise NerError("The dataset has input_ids but no labels. Give a tag for each subword, or -100.")
        return result

    def rows_for_loss(self, dataset: Dataset) -> Rows:
        """The rows of what `read` returned. They leave out the entities that the model has no way to give."""
        if id(dataset) not in self._rows:
            config, stats = self.model.config, DatasetStats.of(dataset)
            shares = LabelledShares.estimate(config.schema, stats, [], self.args.labelled_share)
            depth = (getattr(config, "max_depth", None) or config.nesting.depth) if config.nested else 1
            limits = {"max_width": config.max_width, "max_depth": depth}
            self._rows[id(dataset)] = _rows(self.model, self.args, dataset, stats, shares, **limits)
        return self._rows[id(dataset)]

    def _training_rows(
        self, dataset: Dataset, stats: DatasetStats, earlier: EarlierTypes, augment: Augmentation | None
    ) -> Rows:
        model, args, config = self.model, self.args, self.model.config
        if not stats.label_counts:
            raise NerError("The training data has no entities, so there is nothing to learn.")
        if unknown := sorted(stats.label_counts.keys() - set(config.labels)):
            raise NerError(
                f"The training data has types that the model lacks: {', '.join(unknown)}. Build the model with "
                "labels=hf_ner.entity_labels(dataset)."
            )
        if (marked := earlier.mark(dataset)) is not dataset:
            dataset, stats = marked, DatasetStats.of(marked)
        if (completed := earlier.complete(dataset, stats)) is not dataset:
            dataset, stats = completed, DatasetStats.of(completed)
        _settle_text_options(model, dataset, stats)
        validation = [each for each in [self.stats.get("validation")] if isinstance(each, DatasetStats)]
        shares = LabelledShares.estimate(config.schema, stats, validation, args.labelled_share)
        shares.report()
        rows = _rows(model, args, dataset, stats, shares, max_width=getattr(config, "max_span_width", None))
        multiline = sorted(rows.builder.label_ids[label] for label in stats.multiline)
        observed = _observe(rows.stored, config)
        model.observe(replace(observed, cuts_given_words=stats.cuts_given_words, multiline=multiline))
        return replace(rows, augment=augment, seed=args.order_seed)

    def _read_splits(self, given: Mapping[str, Any]) -> None:
        for name, split in given.items():
            self.splits[name] = data = self._join(split) if name == "validation" else self.read(split)
            self.stats[name] = data if isinstance(data, Tokenized) else DatasetStats.of(data)

    def _join(self, split: Any) -> Dataset | Tokenized:
        if not isinstance(split, Mapping):
            return self.read(split)
        parts = list(map(self.read, split.values()))
        if all(isinstance(part, Dataset) for part in parts):
            return join_datasets(parts)
        if all(isinstance(part, Tokenized) for part in parts):
            return self.read(torch.utils.data.ConcatDataset(parts))
        raise NerError("The validation sets must all be labelled text, or all be tokenized.")


def _has_input_ids(dataset: Any) -> bool:
    is_indexed = isinstance(dataset, Dataset | list | torch.utils.data.Dataset)
    return is_indexed and len(dataset) > 0 and "input_ids" in dataset[0]


def word_entities(labels: torch.Tensor, config: CheckedConfig) -> list[Entity]:
    """The entities, in words, in one text's tags (length,) or spans (count, 3). -100 is skipped."""
    if labels.ndim == 1 and len(labels):
        if config.nested:
            raise NerError("A nested model's labels are spans, not tags. See DataCollatorForNer.")
        labels = read_spans(labels[labels != IGNORE][None], tag_table(config.tags, config.labels))[:, 1:]
    types, entities = config.labels, from_labels(span for span in labels.tolist() if span[0] != IGNORE)
    return [Entity(0, 0, types[label]).over(parts) for parts, label in entities]


def _settle_text_options(model: PretrainedNerModel, dataset: Dataset, stats: DatasetStats) -> None:
    """Chooses the settings for reading text that are still open."""
    config = model.config
    config.word_rule = config.word_rule or choose_word_rule(dataset)
    if config.document_context and not (stats.has_documents or model.learned_labels):
        raise NerError(
            "document_context needs neighbouring training examples that share a document_id. A column file marks "
            "documents with -DOCSTART- lines."
        )
    if config.boundary_embedding is None or (config.boundary_embedding and not config.training_data):
        is_compound = has_compound_words(dataset, config.word_rule)
        config.real_spacing = config.reads_runs and not is_compound and has_real_spacing(dataset)
        is_telling = is_compound or config.real_spacing or (config.reads_runs and has_prefixed_names(dataset))
        config.boundary_embedding = config.boundary_embedding or is_telling
    if config.character_embedding is None:
        config.character_embedding = config.reads_runs and _shares_subwords(model, dataset)
    if config.window_size is None:
        encoder = model.text_encoder()
        texts = (Document(example.text) for example in sample_of(dataset))
        usual = np.percentile([len(encoder.encode(text, encoder.split(text)).subwords) for text in texts], 99)
        size = next((size for size in _WINDOW_SIZES if usual < size), _WINDOW_SIZES[-1])
        config.window_size = min(size, longest_window(model.encoder, model.tokenizer))


def _shares_subwords(model: PretrainedNerModel, dataset: Dataset) -> bool:
    """Whether the tokenizer would join many of the data's letters. Digits and signs gain nothing by it."""
    config = copy(model.config)
    config.character_embedding = True
    encoder, shared, total = TextEncoder(config, model.tokenizer, _WINDOW_SIZES[-1]), 0, 0
    for example in sample_of(dataset, 500):
        words = encoder.split(document := Document(example.text))
        for index in np.flatnonzero(encoder.encode(document, words).characters):
            start, end = words[index]
            shared += example.text[start].isalpha() and example.text[end : end + 1].isalpha()
        total += len(words)
    return shared > _SHARING_SHARE * total


def _rows(
    model: PretrainedNerModel,
    args: NerTrainingArguments,
    dataset: Dataset,
    stats: DatasetStats,
    shares: LabelledShares,
    **limits: int | None,
) -> Rows:
    """From the `datasets` cache, if the data and the model's reading of text are unchanged."""
    config, tokenizer = model.config, model.tokenizer
    label_ids = {label: index for index, label in enumerate(config.labels)}
    builder = RowBuilder(
        model.text_encoder(), label_ids, shares.rows, args.flatten, discontinuous=config.discontinuous, **limits
    )

    def build() -> Iterator[dict[str, Any]]:
        for passage in passages(
            enumerate(examples_of(dataset)),
            lambda numbered: numbered[1].document_id if config.document_context else None,
            lambda numbered: len(numbered[1].text.split()),
        ):
            yield from builder(passage)

    vocabulary = tokenizer.backend_tokenizer.to_str() if tokenizer.is_fast else sorted(tokenizer.get_vocab().items())
    settings = [value for name, value in vars(builder).items() if name != "encoder"]
    settings += [config.case_embedding, config.boundary_embedding, config.document_context]
    settings += [config.character_embedding, config.reads_runs, config.real_spacing]
    settings += [config.word_rule, config.window_size, config.normalize_text, list(FEATURES)]
    fingerprint = Hasher.hash((__version__, stats.digest, stats.layout_digest, vocabulary, repr(settings)))
    try:
        # The other processes then find the rows in the cache.
        with args.main_process_first(desc="preparing the data"):
            stored = Dataset.from_generator(build, FEATURES, fingerprint=fingerprint, writer_batch_size=256)
    except DatasetGenerationError as error:
        raise error.__cause__ or error from None
    return Rows(stored, dataset, builder, shares.missing(), config)


def _observe(rows: Dataset, config: CheckedConfig) -> Observed:
    """What the rows show. It stops if the head cannot learn them, and tells of every entity that is not trained on."""
    counts, totals = Counter[int](), Counter[str]()
    longest, depth, overlap, shared = 0, 1, OVERLAPS[0], False
    for batch in rows.select_columns(["start", "end", "spans", *COUNTS]).iter(batch_size=1000):
        totals.update({column: sum(values) for column, values in batch.items() if column != "spans"})
        texts = (list(spans) for row in batch["spans"] for _, spans in groupby(records(row, 4), itemgetter(0)))
        for spans in texts:
            entities = from_labels(span[1:] for span in spans)
            ranges = [parts[0] for parts, _ in entities if len(parts) == 1]
            layers = depths(ranges)
            counts.update(label for _, label in entities)
            totals["overlapping"] += sum(layer > 0 for layer in layers)
            longest = max(longest, *(end - start for _, start, end, _ in spans))
            depth = max(depth, max(layers, default=0) + 1)
            overlap = max(overlap, overlap_of(ranges), key=OVERLAPS.index)
            places = [tuple(parts) for parts, _ in entities]
            if len(ranges) < len(places) and len(keep_uncontained(places)) < len(places):
                overlap = max(overlap, "nested", key=OVERLAPS.index)
            shared = shared or len(set(places)) < len(places)
    _report(totals, config)
    label_counts = [counts[index] for index in range(len(config.labels))]
    return Observed(label_counts, [], totals["end"] - totals["start"], longest, depth, overlap, shared)


def _report(totals: Counter[str], config: CheckedConfig) -> None:
    report_overlaps(0 if config.nested else totals["overlapping"], totals["flattened"])
    report_fragments(totals["discontinuous"])
    if totals["too_wide"]:
        logger.warning("%d training entities are wider than max_span_width and are left out.", totals["too_wide"])
    if totals["invisible"]:
        logger.warning("%d training entities hold only invisible characters and are left out.", totals["invisible"])
    if totals["inside_words"]:
        logger.warning(
            "%d training entities start or end inside a word. They are trained on, but in new text only "
            "--word_rule characters could find such a boundary.",
            totals["inside_words"],
        )
