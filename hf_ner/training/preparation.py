"""A dataset's training rows, kept in the `datasets` Arrow cache, and what they show."""

import logging
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import groupby
from operator import itemgetter
from typing import Any

from datasets import Dataset
from datasets.exceptions import DatasetGenerationError
from datasets.fingerprint import Hasher

from hf_ner.data.flattening import report_overlaps
from hf_ner.modeling.errors import NerError
from hf_ner.modeling.nesting import OVERLAPS, Observed, depths, overlap_of
from hf_ner.modeling.pipeline import passages
from hf_ner.models.loading import first_position
from hf_ner.training.augmenting import Augmentation, RowAugmenter
from hf_ner.training.batching import Collator, can_pack
from hf_ner.training.partial import Gaps
from hf_ner.training.pseudo_labels import with_learned_types
from hf_ner.training.rows import COUNTS, FEATURES, RowMaker, records
from hf_ner.training.survey import Contents, examples_of, settle_text_options
from hf_ner.version import __version__

logger = logging.getLogger(__name__)


def prepare_training(
    model: Any, args: Any, dataset: Dataset, splits: Mapping[str, Contents], augment: Augmentation | None
) -> tuple[Dataset, Collator]:
    """The rows of `dataset`, and what batches them. The model's open settings are fitted to them on the way."""
    config, contents = model.config, splits["train"]
    if not contents.label_counts:
        raise NerError("The training data has no entities, so there is nothing to learn.")
    if unknown := sorted(contents.label_counts.keys() - set(config.labels)):
        raise NerError(
            f"The training data has types that the model lacks: {', '.join(unknown)}. Build the model with "
            "labels=hf_ner.entity_labels(dataset)."
        )
    if (completed := with_learned_types(model, dataset, contents, args.device)) is not dataset:
        dataset, contents = completed, Contents.of(completed)
    settle_text_options(model, dataset, contents)
    gaps = Gaps.of(config, contents, [splits["validation"]] if "validation" in splits else [], args.labelled_share)
    label_ids = {label: index for index, label in enumerate(config.labels)}
    max_width = getattr(config, "max_span_width", None)
    row_maker = RowMaker(model.text_encoder(), label_ids, args.flatten, max_width, gaps.kinds)
    # The other processes then find the rows in the cache.
    with args.main_process_first(desc="preparing the data"):
        rows = _cached_rows(model, dataset, contents, row_maker)
    multiline = sorted(label_ids[label] for label in contents.multiline)
    model.observe(replace(_observe(rows, config), cuts_given_words=contents.cuts_given_words, multiline=multiline))
    augmenter = RowAugmenter(augment, dataset, row_maker, config, args.order_seed) if augment else None
    position = first_position(model.encoder) if can_pack(model.encoder) else None
    return rows, Collator(row_maker.encoder, position, gaps.missing, augmenter)


def _cached_rows(model: Any, dataset: Dataset, contents: Contents, row_maker: RowMaker) -> Dataset:
    """The training rows of `dataset`, from the cache if its contents and the model's reading of text are unchanged."""
    config, tokenizer = model.config, model.tokenizer

    def rows() -> Iterator[dict[str, Any]]:
        for passage in passages(
            enumerate(examples_of(dataset)),
            lambda numbered: numbered[1].document_id if config.document_context else None,
            lambda numbered: len(numbered[1].text.split()),
        ):
            yield from row_maker(passage)

    vocabulary = tokenizer.backend_tokenizer.to_str() if tokenizer.is_fast else sorted(tokenizer.get_vocab().items())
    settings = [value for name, value in vars(row_maker).items() if name != "encoder"]
    settings += [config.case_embedding, config.boundary_embedding, config.document_context]
    settings += [config.word_rule, config.window_size, config.normalize_text]
    fingerprint = Hasher.hash((__version__, contents.digest, contents.layout_digest, vocabulary, repr(settings)))
    try:
        return Dataset.from_generator(rows, FEATURES, fingerprint=fingerprint, writer_batch_size=256)
    except DatasetGenerationError as error:
        raise error.__cause__ or error from None


def _observe(rows: Dataset, config: Any) -> Observed:
    """What the rows show. It stops if the head cannot learn them, and tells of every entity that is not trained on."""
    counts, totals = Counter[int](), Counter[str]()
    longest, depth, overlap, shared = 0, 1, OVERLAPS[0], False
    for batch in rows.select_columns(["start", "end", "spans", *COUNTS]).iter(batch_size=1000):
        totals.update({column: sum(values) for column, values in batch.items() if column != "spans"})
        texts = (list(spans) for row in batch["spans"] for _, spans in groupby(records(row, 4), itemgetter(0)))
        for spans in texts:
            ranges = [(start, end) for _, start, end, _ in spans]
            layers = depths(ranges)
            counts.update(label for *_, label in spans)
            totals["overlapping"] += sum(layer > 0 for layer in layers)
            longest, depth = max(longest, *(end - start for start, end in ranges)), max(depth, max(layers) + 1)
            overlap = max(overlap, overlap_of(ranges), key=OVERLAPS.index)
            shared = shared or len(set(ranges)) < len(ranges)
    _report(totals, config)
    label_counts = [counts[index] for index in range(len(config.labels))]
    return Observed(label_counts, [], totals["end"] - totals["start"], longest, depth, overlap, shared)


def _report(totals: Counter[str], config: Any) -> None:
    report_overlaps(0 if config.nested else totals["overlapping"], totals["flattened"])
    if totals["too_wide"]:
        logger.warning("%d training entities are wider than max_span_width and are left out.", totals["too_wide"])
    if totals["inside_words"]:
        logger.warning(
            "%d training entities start or end inside a word. They are trained on, but in new text only "
            "--word_rule characters could find such a boundary.",
            totals["inside_words"],
        )
