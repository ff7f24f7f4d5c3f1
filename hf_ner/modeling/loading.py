"""Opening a saved model: all of it, or an error that says what is wrong."""

import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from safetensors import SafetensorError
from transformers import AutoTokenizer, PreTrainedConfig
from transformers.utils import cached_file, logging

from .cards import CARD_NAME
from .configuration import MODEL_TYPE_PREFIX
from .errors import NerError

_DOWNLOAD_OPTIONS = ("cache_dir", "force_download", "local_files_only", "revision", "subfolder", "token")


def download_options(options: Mapping[str, Any]) -> dict[str, Any]:
    return {name: options[name] for name in _DOWNLOAD_OPTIONS if options.get(name) is not None}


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


def load_whole(model_class: Any, load: Callable[..., Any], name: Any, *args: Any, **kwargs: Any) -> Any:
    """Runs `load`, the stock `from_pretrained`, which would fill whatever it does not find with random values."""
    download = download_options(kwargs)
    _check_kind(model_class, name, read_config(name, **download))
    wants_info = kwargs.pop("output_loading_info", False)
    model, info = load_weights(load, name, *args, **kwargs | {"use_safetensors": True})
    if info["unexpected_keys"]:
        raise NerError(f"{name} has weights that its config has no place for: {_some(info['unexpected_keys'])}.")
    model.tokenizer = load_tokenizer(name, config=model.config.encoder_config, **download)
    card = cached_file(name, CARD_NAME, _raise_exceptions_for_missing_entries=False, **download)
    model.card = Path(card).read_text(encoding="utf-8") if card else None
    return (model, info) if wants_info else model


def load_weights(load: Callable[..., Any], name: Any, *args: Any, **kwargs: Any) -> tuple[Any, dict[str, Any]]:
    """The model and its loading report. Only a sentence pooler, which nothing here uses, may be missing."""
    try:
        with quietly():
            model, info = load(name, *args, **kwargs | {"output_loading_info": True, "ignore_mismatched_sizes": True})
    except SafetensorError as error:
        raise NerError(f"The safetensors weights of {name} are cut short or damaged ({error}).") from error
    lacking = [key for key in info["missing_keys"] if "pooler." not in key]
    lacking += [key for key, *_ in info["mismatched_keys"]]
    if lacking:
        raise NerError(f"{name} lacks weights of the right shape for {_some(lacking)}.")
    return model, info


def load_tokenizer(name: Any, **options: Any) -> Any:
    tokenizer = AutoTokenizer.from_pretrained(name, **options)
    # With no vocabulary file, transformers builds a tokenizer that knows only the special tokens.
    if len(tokenizer) <= len(tokenizer.all_special_ids) + 1:
        raise NerError(f"{name} has no tokenizer files. Save the tokenizer beside the weights.")
    return tokenizer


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


def _check_kind(model_class: Any, name: Any, config: Mapping[str, Any]) -> None:
    if config["model_type"] == model_class.config_class.model_type:
        return
    call = f"{model_class.__name__}.from_encoder_pretrained({str(name)!r}, labels=[...])"
    if config["model_type"].startswith(MODEL_TYPE_PREFIX):
        saved = config["architectures"][0]
        raise NerError(f"{name} is a {saved}. Load it with that class, or train a new head on it with {call}.")
    raise NerError(f"{name} is a {config['model_type']} model, not one saved by hf-ner. To train on it, call {call}.")


def _some(keys: Any) -> str:
    keys = sorted(keys)
    return ", ".join(keys[:3]) + (f" and {len(keys) - 3} more" if len(keys) > 3 else "")
