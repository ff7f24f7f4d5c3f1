"""Recognising a classic model's config, and telling those who hand it to transformers what to do instead."""

from collections.abc import Mapping
from typing import Any, NoReturn

from transformers import AutoConfig, PreTrainedConfig

from hf_ner.classic import MODEL_TYPES
from hf_ner.modeling.errors import NerError


class _Refusal(PreTrainedConfig):
    @classmethod
    def from_dict(cls, config_dict: Mapping[str, Any], **kwargs: Any) -> NoReturn:
        name = str(kwargs.get("name_or_path", "the model"))
        raise NerError(
            f"{name} is a {cls.model_type} model, with no neural network for transformers to load. "
            f'hf_ner.load({name!r}) gives the same callable as pipeline("ner").'
        )


def register_refusals() -> None:
    """Without this, transformers would advise an upgrade of itself."""
    for model_type in MODEL_TYPES:
        AutoConfig.register(model_type, type("ClassicRefusal", (_Refusal,), {"model_type": model_type}), exist_ok=True)
