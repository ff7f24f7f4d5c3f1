"""Stock token-classification checkpoints, run with hf-ner's words, windows and constrained decoding."""

import inspect
import os
from collections.abc import Iterable, Mapping, Sequence
from contextlib import nullcontext
from copy import deepcopy
from pathlib import Path
from typing import Any, NamedTuple, NoReturn, Self

import numpy as np
import torch
from torch import Tensor, nn
from transformers import (
    CONFIG_MAPPING,
    MODEL_FOR_TOKEN_CLASSIFICATION_MAPPING,
    AutoModelForTokenClassification,
    PreTrainedModel,
    PreTrainedTokenizerBase,
)
from transformers.utils import SAFE_WEIGHTS_INDEX_NAME, SAFE_WEIGHTS_NAME, cached_file

from hf_ner.kernels.cpu_layers import fast_cpu_layers
from hf_ner.kernels.encoders import encode_fast
from hf_ner.kernels.gpu_encoder import without_cudnn_attention
from hf_ner.modeling.decoding import FlatDecoder, StockDecoder
from hf_ner.modeling.errors import NerError
from hf_ner.modeling.head_crf import FlatConfig, TagSet
from hf_ner.modeling.lattice import Lattice
from hf_ner.modeling.model import Head, pool_words
from hf_ner.modeling.pipeline import NeuralTagger
from hf_ner.modeling.spans import OUTSIDE, split_tags
from hf_ner.modeling.subwords import TextEncoder
from hf_ner.models.base import DEFAULT_WINDOW_SIZE, TransitionTable, transition_table
from hf_ner.models.configuration import CheckedConfig
from hf_ner.models.loading import download_options, load_tokenizer, load_weights, longest_window, read_config

Source = str | os.PathLike[str]

# What pretraining leaves in a checkpoint, and token classification never used.
_LEFTOVERS = ("cls.", "lm_head.", "pooler.")
# The roles that stand in for those of BIOES in the schemes that lack some, such as BIOS and IOE.
_STAND_INS = {"B": "BI", "I": "I", "E": "EI", "S": "SBE"}


class StockConfig(CheckedConfig, FlatConfig):
    """`id2label` holds the checkpoint's own tags."""

    model_type = "hf-ner-stock"


class State(NamedTuple):
    tag: int  # what it means, in our tag set
    column: int  # the logit that scores it
    after_own_type: bool | None = None  # whether the word before must be of its type, or must not


def _lattice(tag_set: TagSet, states: Sequence[State]) -> Lattice:
    """The legal sequences under one tagging scheme. A logit may score two states, as I does under IOB1."""
    tags = np.array([state.tag for state in states])
    start, transitions, end = tag_set.constraints()
    types = tag_set.table[tags, 0]
    must, must_not = (np.array([state.after_own_type is value for state in states]) for value in (True, False))
    barred = np.where(types[:, None] == types, must_not, must)  # (states, states), [from, to]
    legal = start[tags] & ~must, transitions[np.ix_(tags, tags)] & ~barred, end[tags]
    start, transitions, end = (np.where(part, 0, -np.inf) for part in legal)
    return Lattice(start, transitions, end, tag_set.table[tags])


class StockHead(Head):
    """Has no weights: its features are the checkpoint's own logits."""

    def __init__(self, config: StockConfig) -> None:
        super().__init__(config)
        tag_set, outside = TagSet(config.labels, config.tag_scheme), State(0, config.label2id[OUTSIDE])
        columns = {part: column for column, part in enumerate(config.tags)}
        if tag_set.marks_ends:
            schemes = [_bioes_states(columns, tag_set)]
        else:
            schemes = list(dict.fromkeys(_bio_states(columns, tag_set, iob1) for iob1 in (False, True)))
        self.schemes = [[outside, *states] for states in schemes]
        self.lattices = [_lattice(tag_set, states) for states in self.schemes]

    def decoder(self) -> StockDecoder:
        labels = self.config.labels
        names = self.config.output_names(labels)
        flat = [
            FlatDecoder(labels, [names[state.tag] for state in states], lattice)
            for states, lattice in zip(self.schemes, self.lattices, strict=True)
        ]
        return StockDecoder(labels, flat, [[state.column for state in states] for states in self.schemes])


class PredictOnlyModel(nn.Module):
    """What a tagger and the pipeline need of a `NerModel`. A subclass adds `device` and `encode_batches`."""

    input_modalities, dtype = "text", torch.float32

    def __init__(self, config: CheckedConfig, head: Head, tokenizer: PreTrainedTokenizerBase) -> None:
        super().__init__()
        self.config, self.classifier, self.tokenizer = config, head, tokenizer

    def text_encoder(self) -> TextEncoder:
        return TextEncoder(self.config, self.tokenizer, self.config.window_size or DEFAULT_WINDOW_SIZE)

    def tagger(self, half_precision: bool | None = None) -> NeuralTagger:
        return NeuralTagger(self, half_precision)

    def transition_table(self) -> TransitionTable | None:
        return transition_table(self.classifier)

    def can_generate(self) -> bool:
        return False


class StockModel(PredictOnlyModel):
    """Runs a checkpoint whole, whatever lies between its encoder and its logits. A word takes its first subword's."""

    config_class, head_class = StockConfig, StockHead

    def __init__(self, network: PreTrainedModel, tokenizer: PreTrainedTokenizerBase, base_model: str | None) -> None:
        # A copy, because a config resets the attention implementation of the configs inside it.
        encoder_config = deepcopy(network.config)
        encoder_config.name_or_path = ""
        config = StockConfig(
            encoder_config=encoder_config,
            id2label=network.config.id2label,
            base_model=base_model,
            word_rule="words",
            window_size=min(DEFAULT_WINDOW_SIZE, longest_window(network.base_model, tokenizer)),
        )
        super().__init__(config, StockHead(config), tokenizer)
        self.network, self.dtype = network, network.dtype
        self.hf_device_map = getattr(network, "hf_device_map", None)
        self.eval()

    @classmethod
    def from_pretrained(cls, name: Source, **options: Any) -> Self:
        """The checkpoint, if it is an NER model that runs as it was trained with nothing but transformers' code."""
        download = download_options(options)
        saved = read_config(name, **download)
        _check_architecture(name, saved)
        _check_tags(name, saved)
        _check_safetensors(name, download)
        options = {"dtype": torch.float32} | options | {"use_safetensors": True, "trust_remote_code": False}
        network, info = load_weights(AutoModelForTokenClassification.from_pretrained, name, **options)
        known = (f"{network.base_model_prefix}.", *_LEFTOVERS)
        if extra := sorted(key for key in info["unexpected_keys"] if not key.startswith(known)):
            raise NerError(
                f"{name} has layers that {type(network).__name__} would leave out, such as {extra[0]}. If they are a "
                "CRF, convert the model with BertCrfForTokenClassification.from_bert_crf_state_dict."
            )
        if "bbox" in inspect.signature(network.forward).parameters:
            raise NerError(f"{name} reads the layout of a page, and hf-ner has only text to give it.")
        tokenizer = load_tokenizer(name, trust_remote_code=False, **download)
        return cls(network, tokenizer, base_model=None if Path(name).exists() else str(name))

    @property
    def device(self) -> torch.device:
        return self.network.device

    def encode(
        self, input_ids: Tensor, attention_mask: Tensor, word_positions: Tensor, encoder: Any = None, **unused: Any
    ) -> tuple[Tensor, None]:
        """As `NerModel.encode`, with each word's logits as its features."""
        with nullcontext() if encoder else fast_cpu_layers():
            output = (encoder or self.network)(input_ids=input_ids, attention_mask=attention_mask, return_dict=True)
        is_pooled = isinstance(output, Tensor)
        return output if is_pooled else pool_words(output.logits.float(), word_positions, "first"), None

    @without_cudnn_attention()
    def encode_batches(self, batches: Iterable[Mapping[str, Tensor]], allows_bf16: bool) -> list[Tensor]:
        fast = encode_fast(self.network, self.encode, "first", None, batches, allows_bf16)
        return fast or [self.encode(**batch)[0] for batch in batches]

    def save_pretrained(self, *args: object, **kwargs: object) -> NoReturn:
        raise NerError(
            "This is a stock transformers checkpoint, which hf-ner runs but does not save or upload. "
            "Upload its folder with `hf upload`, or make an ONNX model of it with `hf-ner export`."
        )

    push_to_hub = save_pretrained


def _bioes_states(columns: Mapping[tuple[str, str], int], tag_set: TagSet) -> tuple[State, ...]:
    states = []
    for tag, (role, name) in enumerate(tag_set.parts[1:], start=1):
        states += [State(tag, columns[other, name]) for other in _STAND_INS[role] if (other, name) in columns][:1]
    return tuple(states)


def _bio_states(columns: Mapping[tuple[str, str], int], tag_set: TagSet, iob1: bool) -> tuple[State, ...]:
    """Under IOB1, I opens an entity and B only parts it from one of the same type. IO is IOB1 with no B."""
    states = []
    for tag in range(1, len(tag_set.parts), 2):
        begin, inside = (columns.get(part) for part in tag_set.parts[tag : tag + 2])
        if begin is not None:
            states.append(State(tag, begin, after_own_type=True if iob1 and inside is not None else None))
        if inside is not None:
            states.append(State(tag + 1, inside))
            if iob1 or begin is None:
                states.append(State(tag, inside, after_own_type=False))
    return tuple(states)


def _check_architecture(name: Source, saved: Mapping[str, Any]) -> None:
    model_type, classes = saved["model_type"], saved.get("architectures") or []
    if model_type not in CONFIG_MAPPING or "AutoModelForTokenClassification" in saved.get("auto_map", {}):
        raise NerError(
            f"{name} needs code that is not in transformers, and hf-ner never runs a model's own code. "
            'If you trust it, use pipeline("ner", model=..., trust_remote_code=True).'
        )
    is_tagger = not classes or any(each.endswith("ForTokenClassification") for each in classes)
    if not is_tagger or CONFIG_MAPPING[model_type] not in MODEL_FOR_TOKEN_CLASSIFICATION_MAPPING:
        raise NerError(
            f"{name} is a {classes[0] if classes else model_type}, not an NER model. "
            f"To train one on it: hf-ner train --encoder {name}"
        )


def _check_tags(name: Source, saved: Mapping[str, Any]) -> None:
    names = {int(index): str(tag) for index, tag in (saved.get("id2label") or {}).items()}
    tags = [names[index] for index in sorted(names)]
    if OUTSIDE not in tags or not any(label for _, label in split_tags(tags)):
        raise NerError(
            f"{name} is not an NER model: its labels ({', '.join(tags[:4]) or 'none'}) are not {OUTSIDE} and entity "
            "tags. If it was trained for NER, write its tags into id2label in its config.json."
        )


def _check_safetensors(name: Source, download: Mapping[str, Any]) -> None:
    files = (SAFE_WEIGHTS_NAME, SAFE_WEIGHTS_INDEX_NAME)
    if not any(cached_file(name, file, _raise_exceptions_for_missing_entries=False, **download) for file in files):
        raise NerError(
            f"{name} has no {SAFE_WEIGHTS_NAME}, and hf-ner does not unpickle weights. If you trust it, convert it: "
            f'transformers.pipeline("ner", model={str(name)!r}).save_pretrained(FOLDER)'
        )
