"""A stock token-classification checkpoint, run with our words, windows and decoding."""

import inspect
import os
from collections.abc import Mapping
from copy import deepcopy
from pathlib import Path
from typing import Any, NoReturn, Self

import torch
from torch import Tensor
from transformers import CONFIG_MAPPING, MODEL_FOR_TOKEN_CLASSIFICATION_MAPPING, AutoModelForTokenClassification
from transformers.utils import SAFE_WEIGHTS_INDEX_NAME, SAFE_WEIGHTS_NAME, cached_file

from hf_ner.modeling.cpu_layers import speed_up_on_cpu
from hf_ner.modeling.errors import NerError
from hf_ner.modeling.model import pool_words
from hf_ner.modeling.spans import OUTSIDE
from hf_ner.models.base import DEFAULT_WINDOW_SIZE
from hf_ner.models.loading import load_tokenizer, load_weights, longest_window, read_config
from hf_ner.shipping.inference_model import InferenceModel
from hf_ner.shipping.stock_head import StockConfig, StockHead
from hf_ner.shipping.stock_tags import tag_columns

# What pretraining leaves in a checkpoint, and token classification never used.
_LEFTOVERS = ("cls.", "lm_head.", "pooler.")


class StockModel(InferenceModel):
    """Runs the checkpoint whole, whatever lies between its encoder and its logits. A word takes its first subword's."""

    config_class = StockConfig
    head_class = StockHead

    def __init__(self, network: Any, tokenizer: Any, tags: list[str], base_model: str | None = None) -> None:
        # A copy, because a config resets the attention implementation of the configs inside it.
        encoder_config = deepcopy(network.config)
        encoder_config.name_or_path = ""
        size = min(DEFAULT_WINDOW_SIZE, longest_window(network.base_model, tokenizer))
        config = StockConfig.for_tags(tags, encoder_config=encoder_config, window_size=size, base_model=base_model)
        super().__init__(config, StockHead(config, network.config.hidden_size), tokenizer)
        self.network = network
        speed_up_on_cpu(network)
        self.eval()

    @classmethod
    def from_pretrained(cls, name: str | os.PathLike[str], **download: Any) -> Self:
        """The checkpoint, if it is an NER model that runs as it was trained with nothing but transformers' code."""
        saved = read_config(name, **download)
        _check_architecture(name, saved)
        tags = _ner_tags(name, saved)
        _check_safetensors(name, download)
        options = download | {"trust_remote_code": False}
        load = AutoModelForTokenClassification.from_pretrained
        network, info = load_weights(load, name, dtype=torch.float32, use_safetensors=True, **options)
        known = (f"{network.base_model_prefix}.", *_LEFTOVERS)
        if extra := sorted(key for key in info["unexpected_keys"] if not key.startswith(known)):
            raise NerError(
                f"{name} has layers that {type(network).__name__} would leave out, such as {extra[0]}. If they are a "
                "CRF, convert the model with BertCrfForTokenClassification.from_bert_crf_state_dict."
            )
        if "bbox" in inspect.signature(network.forward).parameters:
            raise NerError(f"{name} reads the layout of a page, and hf-ner has only text to give it.")
        base_model = None if Path(name).exists() else str(name)
        return cls(network, load_tokenizer(name, **options), tags, base_model)

    @property
    def device(self) -> torch.device:
        return self.network.device

    def word_features(self, input_ids: Tensor, attention_mask: Tensor, word_pieces: Tensor) -> Tensor:
        logits = self.network(input_ids=input_ids, attention_mask=attention_mask, return_dict=True).logits
        return pool_words(logits.float(), word_pieces, "first")

    def save_pretrained(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise NerError(
            "This is a stock transformers checkpoint, which hf-ner runs but does not save or upload. "
            "Upload its folder with `hf upload`, or make an ONNX model of it with `hf-ner export`."
        )

    push_to_hub = save_pretrained


def _check_architecture(name: Any, saved: Mapping[str, Any]) -> None:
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


def _ner_tags(name: Any, saved: Mapping[str, Any]) -> list[str]:
    names = {int(index): str(tag) for index, tag in (saved.get("id2label") or {}).items()}
    tags = [names[index] for index in sorted(names)]
    if OUTSIDE not in tags or not tag_columns(tags):
        raise NerError(
            f"{name} is not an NER model: its labels ({', '.join(tags[:4]) or 'none'}) are not {OUTSIDE} and entity "
            "tags. If it was trained for NER, write its tags into id2label in its config.json."
        )
    return tags


def _check_safetensors(name: Any, download: Mapping[str, Any]) -> None:
    files = (SAFE_WEIGHTS_NAME, SAFE_WEIGHTS_INDEX_NAME)
    if not any(cached_file(name, file, _raise_exceptions_for_missing_entries=False, **download) for file in files):
        raise NerError(
            f"{name} has no {SAFE_WEIGHTS_NAME}, and hf-ner does not unpickle weights. If you trust it, convert it: "
            f'transformers.pipeline("ner", model={str(name)!r}).save_pretrained(FOLDER)'
        )
