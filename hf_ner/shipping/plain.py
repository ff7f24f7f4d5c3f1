"""One of our models as the encoder's own token classifier, which transformers runs with no code of ours."""

import json
import logging
from collections.abc import Iterable, Iterator, Sequence
from copy import deepcopy
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from tokenizers import Tokenizer
from tokenizers.models import WordPiece
from torch import Tensor
from transformers import (
    MODEL_FOR_TOKEN_CLASSIFICATION_MAPPING,
    AutoModelForTokenClassification,
    PreTrainedModel,
    PreTrainedTokenizerBase,
    PreTrainedTokenizerFast,
    pipeline,
)

from hf_ner.data.example import Entity, Example
from hf_ner.data.options import ReadOptions
from hf_ner.data.splits import Source, Sources
from hf_ner.data.tagging import predictions
from hf_ner.kernels.cpu_layers import fast_cpu_layers
from hf_ner.modeling.chain import IGNORE
from hf_ner.modeling.entities import Recognizer
from hf_ner.modeling.errors import NerError
from hf_ner.modeling.head_crf import FlatHead, TagSet, nearest_tags
from hf_ner.modeling.spans import Range
from hf_ner.modeling.subwords import letter_case
from hf_ner.modeling.text import visible_parts
from hf_ner.models.base import PretrainedNerModel, seeded
from hf_ner.models.configuration import CheckedConfig
from hf_ner.models.loading import MODEL_TYPE_PREFIX, longest_window, quietly, read_config
from hf_ner.shipping.cards import CARD_NAME, seal
from hf_ner.shipping.export import Comparison, check_baseline, check_original, compare, describe, read_validation
from hf_ner.shipping.saving import (
    CONFIG_NAME,
    check_output_folder,
    model_folder,
    own_files,
    save_tokenizer,
    writing_model,
)
from hf_ner.shipping.teaching import (
    Inputs,
    Lesson,
    Network,
    Passage,
    as_tensors,
    load_teacher,
    pools,
    read_passages,
    repeated,
    shuffled_batches,
    teach,
)

logger = logging.getLogger(__name__)

# The steps of each round of distillation. Copied weights are tried as they are first.
_ROUNDS = (100, 300, 900)
_HEAD_LR_MULTIPLIER = 10
# Training goes on until no more points than this are lost, even where more are allowed.
_NEAR_ENOUGH = 0.5
_LONGEST_WINDOW, _LONGEST_STRIDE = 8192, 128


def export_transformers(
    model: Source,
    out: Source,
    *,
    validation: "Sources | list[Example]",
    unlabelled: Sources = (),
    max_f1_loss: float = 3.0,
    overwrite: bool = False,
    **options: Any,
) -> Comparison:
    """Writes a model as a plain `BertForTokenClassification`, or its encoder's own class, for use with no remote code.

    Such a model has no CRF and tags each subword, so copying the weights is seldom enough: it is distilled until the
    stock pipeline comes near the original, or else nothing is written. The result and the card name the
    `aggregation_strategy` to call it with.

    ```python
    hf_ner.export_transformers("out", "out-plain", unlabelled="letters.txt", validation="dev.conll")
    ```

    Args:
        model: The folder or Hub name of one of our neural models, whose entities do not overlap.
        out: The folder to write.
        validation: Labelled text to compare the export with the original on. Both read it as raw text.
        unlabelled: Text to distil on, such as the training data. Labels are not used.
        max_f1_loss: The most F1, in points out of 100, that the export may lose on `validation`. A CRF is worth some.
        overwrite: Replace an earlier export of this kind at `out`.
        options: The arguments of `ReadOptions`.
    """
    reading = ReadOptions(**options)
    check_original(model, max_f1_loss)
    _check_folder(out, overwrite)
    examples = [_as_raw_text(example) for example in read_validation(validation, reading)]
    original = _checked_teacher(load_teacher(model), model)
    texts = read_passages(unlabelled, reading, examples, original.config.document_context) if unlabelled else []
    teacher = Recognizer(original.tagger())
    check_baseline(before := list(predictions(teacher, examples)), original.config, max_f1_loss)
    if any(entity.fragments for _, found in before for entity in found):
        raise _not_flat(model)
    network, tokenizer = _plain_copy(original)
    lessons = repeated(partial(_lessons, teacher, texts, network, tokenizer)) if texts else None
    comparison = _distil(network, tokenizer, lessons, before, min(max_f1_loss, _NEAR_ENOUGH))
    if (lost := _points_lost(comparison)) > max_f1_loss:
        cure = "Give more unlabelled text" if texts else "Give text to distil on with --unlabelled"
        raise NerError(
            f"{comparison}. That loses {lost:.2f} points where {max_f1_loss:g} are allowed, "
            f"so nothing was written. {cure}, raise --max_f1_loss, or export to ONNX, which loses nothing."
        )
    settings = f'aggregation_strategy="{comparison.strategy}", stride={_stride(tokenizer)}'
    usage = f'from transformers import pipeline\n\nner = pipeline("ner", FOLDER_OR_REPO, {settings})'
    card = student_card(original.config, str(comparison), usage)
    with writing_model(out) as folder:
        save_plain(network, tokenizer, folder)
        (folder / CARD_NAME).write_text(card, encoding="utf-8", newline="\n")
    return comparison


def save_plain(network: PreTrainedModel, tokenizer: PreTrainedTokenizerBase, folder: Path) -> None:
    with quietly():
        network.save_pretrained(folder)
    save_tokenizer(tokenizer, folder)


def student_card(config: CheckedConfig, checked: str, loading: str) -> str:
    return seal(
        "---\npipeline_tag: token-classification\ntags:\n- hf-ner\n---\n\n"
        f"{describe(config, 'distilled from another')} {checked}, on the validation data.\n\n"
        f'```python\n{loading}\nner("Some text.")\n```\n'
    )


def _distil(
    network: PreTrainedModel,
    tokenizer: PreTrainedTokenizerBase,
    lessons: Iterator[Lesson] | None,
    before: list[tuple[Example, list[Entity]]],
    near_enough: float,
) -> Comparison:
    """Trains in rounds until `network` is near enough to what was found `before`, and leaves it at its best."""

    def loss(inputs: Inputs, labels: list[Tensor]) -> Tensor:
        with fast_cpu_layers():
            return network(**inputs, labels=labels[0]).loss

    def score(trained: int) -> Comparison:
        # The stock pipeline can tell words only under WordPiece, and an entity may end inside one.
        is_wordpiece = isinstance(tokenizer.backend_tokenizer.model, WordPiece)
        comparisons = []
        for strategy in ("simple", "first") if is_wordpiece else ("simple",):
            found = _tag_as_stock(network, tokenizer, [example for example, _ in before], strategy)
            comparisons.append(compare(before, found)._replace(strategy=strategy))
            logger.info("After %d steps of distillation: %s.", trained, comparisons[-1])
        return min(comparisons, key=_points_lost)

    best, weights, trained = score(0), deepcopy(network.state_dict()), 0
    for steps in _ROUNDS:
        if lessons is None or _points_lost(best) <= near_enough:
            break
        trained += teach(network, network.base_model, lessons, loss, steps, head_lr_multiplier=_HEAD_LR_MULTIPLIER)
        if _points_lost(comparison := score(trained)) <= _points_lost(best):
            best, weights = comparison, deepcopy(network.state_dict())
    network.load_state_dict(weights)
    return best


def _points_lost(comparison: Comparison) -> float:
    return 100 * (comparison.original_f1 - comparison.exported_f1)


def _check_folder(out: Source, overwrite: bool) -> None:
    folder = model_folder(out)
    if (folder / CONFIG_NAME).exists():
        if CONFIG_NAME not in own_files(folder) or read_config(folder)["model_type"].startswith(MODEL_TYPE_PREFIX):
            raise NerError(f"{out} holds a model that is not such an export. Give a new folder.")
        if not overwrite:
            raise NerError(f"{out} already holds an export. Give a new folder, or replace it with --overwrite.")
    check_output_folder(folder, overwrite=overwrite)


def _checked_teacher(model: Network, name: Source) -> PretrainedNerModel:
    if not isinstance(model, PretrainedNerModel):
        raise NerError(f"{name} is a plain transformers model already. Use it as it is.")
    schema, encoder = model.config.schema, model.config.encoder_config
    if schema.overlap != "flat" or schema.shared_spans:
        raise _not_flat(name)
    if type(encoder) not in MODEL_FOR_TOKEN_CLASSIFICATION_MAPPING or not model.tokenizer.is_fast:
        raise NerError(f"transformers has no token classifier with offsets for {encoder.model_type}. Export to ONNX.")
    return model


def _not_flat(name: Source) -> NerError:
    return NerError(
        f"The entities of {name} can be nested or have gaps, and a plain model has one tag for each subword. Export it "
        "to ONNX, which keeps them and needs no remote code either, or train a flat model with --model crf."
    )


@torch.no_grad()
def _plain_copy(original: PretrainedNerModel) -> tuple[PreTrainedModel, PreTrainedTokenizerBase]:
    """The encoder's own token classifier, with as many of the original's weights as it has a place for."""
    config, head, tags = deepcopy(original.encoder.config), original.classifier, TagSet(original.config.labels)
    config.id2label, config.label2id = dict(enumerate(tags.names)), {tag: i for i, tag in enumerate(tags.names)}
    with seeded(0):
        network = AutoModelForTokenClassification.from_config(config).to(original.device).eval()
    network.base_model.load_state_dict(original.encoder.state_dict(), strict=False)  # One may have a pooler.
    output = getattr(head, "output", None)
    if isinstance(head, FlatHead) and output is not None and hasattr(network, "classifier"):
        rows = nearest_tags(tags.parts, head.tags.parts)
        network.classifier.load_state_dict({name: weight[rows] for name, weight in output.state_dict().items()})
    tokenizer = deepcopy(original.tokenizer)
    if head.case_vectors is not None:
        tokenizer = _keep_case(network, tokenizer, head.case_vectors)
    # With a stride, the stock pipeline cuts a long text into windows of this size. With none, it reads no further.
    tokenizer.model_max_length = min(longest_window(original.encoder, original.tokenizer), _LONGEST_WINDOW)
    return network, tokenizer


def _keep_case(network: PreTrainedModel, tokenizer: Any, case_vectors: Tensor) -> PreTrainedTokenizerBase:
    """Moves the case embedding into the table of subwords, and returns the tokenizer for that table.

    An uncased WordPiece vocabulary gains `Oslo` and `OSLO` beside `oslo`. With any other, case is lost.
    """
    saved, vocabulary = json.loads(tokenizer.backend_tokenizer.to_str()), tokenizer.get_vocab()
    normalizer, table = saved["normalizer"] or {}, network.get_input_embeddings().weight.data.clone()
    if saved["model"]["type"] != "WordPiece" or normalizer.get("type") != "BertNormalizer" or "A" in vocabulary:
        network.get_input_embeddings().weight.add_(case_vectors[0])
        return tokenizer
    sources, cases, added = list(range(len(vocabulary))), [0] * len(vocabulary), tokenizer.get_added_vocab()
    for token, index in sorted(vocabulary.items() - added.items()):
        for spelling in (token.title(), token.upper()):
            if spelling not in vocabulary and spelling.lower() == token and not token.startswith("[unused"):
                vocabulary[spelling] = len(vocabulary)
                sources.append(index)
                cases.append(letter_case(spelling.replace("##", "X")))  # as if its word began with a capital
    embeddings = network.resize_token_embeddings(len(vocabulary), mean_resizing=False)
    embeddings.weight.copy_(table[sources] + case_vectors[cases])
    strips_accents = normalizer["lowercase"] if normalizer["strip_accents"] is None else normalizer["strip_accents"]
    normalizer |= {"lowercase": False, "strip_accents": strips_accents}
    saved["model"]["vocab"] = vocabulary
    backend = Tokenizer.from_str(json.dumps(saved))
    return PreTrainedTokenizerFast(tokenizer_object=backend, **tokenizer.special_tokens_map)


def _lessons(
    teacher: Recognizer, texts: Iterable[Passage], network: PreTrainedModel, tokenizer: PreTrainedTokenizerBase
) -> Iterator[Lesson]:
    """Batches of `texts` as the stock pipeline would read them, with the teacher's entities as each subword's tag."""
    for pool in pools(texts):
        tagged = list(predictions(teacher, (_as_raw_text(text) for passage in pool for text in passage)))
        windows = tokenizer(
            [example.text for example, _ in tagged],
            truncation=True,
            stride=_stride(tokenizer),
            return_overflowing_tokens=True,
            return_offsets_mapping=True,
        )
        ids, offsets, sources = (windows[key] for key in ("input_ids", "offset_mapping", "overflow_to_sample_mapping"))
        for batch in shuffled_batches(list(map(len, ids))):
            rows = {"input_ids": [ids[row] for row in batch]}
            inputs = tokenizer.pad(rows, padding_side="right", return_tensors="np")
            labels = np.full_like(inputs["input_ids"], IGNORE)
            for tags, row in zip(labels, batch, strict=True):
                tags[: len(ids[row])] = _subword_tags(offsets[row], tagged[sources[row]][1], network.config.label2id)
            yield as_tensors(inputs, network.device), [torch.as_tensor(labels, device=network.device)]


def _subword_tags(offsets: Sequence[Range], entities: Iterable[Entity], label2id: dict[str, int]) -> np.ndarray:
    starts, ends = np.array(offsets).T
    tags = np.zeros(len(offsets), np.int64)
    for entity in entities:
        inside = np.flatnonzero((starts < entity.end) & (ends > entity.start))
        tags[inside] = label2id[f"I-{entity.label}"]
        tags[inside[:1][starts[inside[:1]] <= entity.start]] = label2id[f"B-{entity.label}"]
    return tags


def _tag_as_stock(
    network: PreTrainedModel, tokenizer: PreTrainedTokenizerBase, examples: Sequence[Example], strategy: str
) -> list[list[Entity]]:
    """What transformers' own pipeline finds, less the white space that some tokenizers count to a subword."""
    options = {"aggregation_strategy": strategy, "stride": _stride(tokenizer), "device": network.device}
    order = sorted(range(len(examples)), key=lambda index: len(examples[index].text))
    with quietly(), fast_cpu_layers():
        ner = pipeline("token-classification", network, tokenizer=tokenizer, batch_size=16, **options)
        found = dict(zip(order, ner([examples[index].text for index in order]), strict=True))
    return [
        [
            Entity(start, end, entity["entity_group"])
            for entity in found[index]
            for start, end in visible_parts(example.text, [(entity["start"], entity["end"])])
        ]
        for index, example in enumerate(examples)
    ]


def _as_raw_text(example: Example) -> Example:
    return replace(example, words=(), features=())


def _stride(tokenizer: PreTrainedTokenizerBase) -> int:
    return min(tokenizer.model_max_length // 4, _LONGEST_STRIDE)
