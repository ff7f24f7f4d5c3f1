"""Opening a saved model: all of it, or an error that says what is wrong."""

import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from accelerate.hooks import remove_hook_from_module
from accelerate.utils import align_module_device
from safetensors import SafetensorError
from transformers import AutoTokenizer, PreTrainedConfig
from transformers.utils import cached_file, logging

from hf_ner.modeling.errors import NerError
from hf_ner.modeling.model import DOWNLOAD_OPTIONS
from hf_ner.models.migration import RENAMED_WEIGHTS, is_old
from hf_ner.models.vocabulary import hash_vocabulary
from hf_ner.shipping.cards import CARD_NAME

MODEL_TYPE_PREFIX = "hf-ner-"


def download_options(options: Mapping[str, Any]) -> dict[str, Any]:
    return {name: options[name] for name in DOWNLOAD_OPTIONS if options.get(name) is not None}


def read_config(name: str | os.PathLike[str], **download: Any) -> dict[str, Any]:
    """The contents of a model's config.json, without running any of its code."""
    if Path(name).is_file():
        raise NerError(f"{name} is a file. Give the model's folder, or its name on the Hub.")
    if (Path(name).is_absolute() or str(name).startswith(".")) and not Path(name).exists():
        raise NerError(f"{name} does not exist, so it is not a model's folder.")
    try:
        config = PreTrainedConfig.get_config_dict(name, **download)[0]
    except (OSError, ValueError) as error:
        reason = str(error).splitlines()[0]
        raise NerError(f"{name} is not a model's folder, or a Hub model that can be read: {reason}") from error
    if "model_type" not in config:
        raise NerError(f"{name} holds no finished model: its config.json is missing or has no model_type.")
    return config


def load_whole(load: Callable[..., Any], name: Any, saved: Mapping[str, Any], *args: Any, **kwargs: Any) -> Any:
    """Runs `load`, the stock `from_pretrained`, which would fill whatever it does not find with random values."""
    wants_info = kwargs.pop("output_loading_info", False)
    kwargs |= {"use_safetensors": True} | ({"key_mapping": RENAMED_WEIGHTS} if is_old(saved) else {})
    model, info = load_weights(load, name, *args, **kwargs)
    if info["unexpected_keys"]:
        raise NerError(f"{name} has weights that its config has no place for: {_some(info['unexpected_keys'])}.")
    _check_tokenizer(model.tokenizer, name)
    _keep_head_in_memory(model)
    if model.lists_words:
        hash_vocabulary(model)
    card = cached_file(name, CARD_NAME, _raise_exceptions_for_missing_entries=False, **download_options(kwargs))
    model.card = Path(card).read_text(encoding="utf-8") if card else None
    return (model, info) if wants_info else model


def _keep_head_in_memory(model: Any) -> None:
    """An offloaded module has its weights only during its `forward`, and a head's are also read outside that."""
    head = model.classifier
    if any(weight.is_meta for weight in head.parameters()) and model.device.type != "meta":
        weights: dict[str, object] = {}
        for prefix, module in head.named_modules():
            with align_module_device(module, "cpu"):
                weights |= {name: weight.data for name, weight in module.named_parameters(prefix, recurse=False)}
        remove_hook_from_module(head, recurse=True).load_state_dict(weights, strict=False, assign=True)
        head.to(model.device)


def load_weights(load: Callable[..., Any], name: Any, *args: Any, **kwargs: Any) -> tuple[Any, dict[str, Any]]:
    """The model and its loading report. Only a sentence pooler, which nothing here uses, may be missing."""
    # By default, transformers fetches compiled kernels from the Hub once the model is on a GPU.
    kwargs = {"use_kernels": False} | kwargs | {"output_loading_info": True, "ignore_mismatched_sizes": True}
    try:
        with quietly():
            model, info = load(name, *args, **kwargs)
    except SafetensorError as error:
        raise NerError(f"The safetensors weights of {name} are cut short or damaged ({error}).") from error
    lacking = [key for key in info["missing_keys"] if "pooler." not in key]
    lacking += [key for key, *_ in info["mismatched_keys"]]
    if lacking:
        hint = " If id2label was edited, rename all the tags of a type alike." if info["mismatched_keys"] else ""
        raise NerError(f"{name} lacks weights of the right shape for {_some(lacking)}.{hint}")
    return model, info


def load_tokenizer(name: Any, **options: Any) -> Any:
    return _check_tokenizer(AutoTokenizer.from_pretrained(name, **options), name)


def first_position(encoder: Any) -> int:
    """RoBERTa and its kin count positions from just after the padding id."""
    padding = getattr(getattr(encoder, "embeddings", None), "padding_idx", None)
    return 0 if padding is None else padding + 1


def longest_window(encoder: Any, tokenizer: Any) -> int:
    # An encoder with relative positions has no such setting, or a negative one.
    positions = getattr(encoder.config, "max_position_embeddings", -1) - first_position(encoder)
    return min(positions, tokenizer.model_max_length) if positions > 0 else tokenizer.model_max_length


@contextmanager
def quietly() -> Iterator[None]:
    """Hides transformers' load reports, which read like errors and are checked here instead, and its progress bars."""
    verbosity = logging.get_verbosity()
    logging.set_verbosity_error()
    hook = logging.set_tqdm_hook(lambda bar, args, kwargs: bar(*args, **kwargs | {"disable": True}))
    try:
        yield
    finally:
        logging.set_tqdm_hook(hook)
        logging.set_verbosity(verbosity)


def _check_tokenizer(tokenizer: Any, name: Any) -> Any:
    # With no vocabulary file, transformers builds a tokenizer that knows only the special tokens.
    if len(tokenizer) <= len(tokenizer.all_special_ids) + 1:
        raise NerError(f"{name} has no tokenizer files. Save the tokenizer beside the weights.")
    return tokenizer


def _some(keys: Any) -> str:
    keys = sorted(keys)
    return ", ".join(keys[:3]) + (f" and {len(keys) - 3} more" if len(keys) > 3 else "")
