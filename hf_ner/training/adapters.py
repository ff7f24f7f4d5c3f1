"""Training with PEFT: only an adapter on the encoder, and the head."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from types import ModuleType
from typing import TYPE_CHECKING, Any

from hf_ner.extras import require
from hf_ner.modeling.errors import NerError

if TYPE_CHECKING:
    from peft import PeftConfig, PeftModel

    from hf_ner.models.base import PretrainedNerModel

# One of our models, or PEFT's wrapper round one, which hands on its attributes.
AnyModel = Any

# Inside output_dir. In one folder with the model, transformers would load the adapter in the model's place.
ADAPTER_FOLDER = "adapter"

_HEADS = ("crf", "softmax", "span", "layered", "generative", "fragments", "hierarchical")
# The query and value projections, PEFT's own choice for BERT, under the names that encoders have for them.
_DEFAULT_TARGETS = r"encoder\..*\.(query|value|query_proj|value_proj|q_proj|v_proj|q_lin|v_lin|in_proj|Wqkv)"


def register_default_targets(constants: ModuleType) -> None:
    """Runs when PEFT is imported, which looks up a `LoraConfig`'s missing `target_modules` by model type."""
    targets = {f"hf-ner-{head}": _DEFAULT_TARGETS for head in _HEADS}
    constants.TRANSFORMERS_MODELS_TO_LORA_TARGET_MODULES_MAPPING.update(targets)


def has_adapter(model: AnyModel) -> bool:
    return hasattr(model, "get_base_model")


def without_adapter(model: AnyModel) -> "PretrainedNerModel":
    """The model inside PEFT's wrapper. The adapter's layers are in it, so it tags as the wrapper does."""
    return model.get_base_model() if has_adapter(model) else model


def add_adapter(model: "PretrainedNerModel", config: "PeftConfig") -> "PeftModel":
    if has_adapter(model):
        raise NerError("The model has an adapter already. Leave out peft_config.")
    config = replace(config, task_type=config.task_type or "TOKEN_CLS")
    # PEFT adds this itself, but only after targets such as "all-linear" have matched the head's layers too.
    if config.task_type == "TOKEN_CLS" and hasattr(config, "modules_to_save"):
        config.modules_to_save = list(dict.fromkeys([*(config.modules_to_save or ()), "classifier"]))
    try:
        adapted = require("peft", "peft").get_peft_model(model, config)
    except ValueError as error:
        raise NerError(f"PEFT cannot adapt this encoder: {error}") from error
    _share_config(model)
    return adapted


def check_adapter(model: "PeftModel") -> None:
    base = without_adapter(model)
    if model.active_peft_config.is_prompt_learning:
        raise NerError("A learned prompt cannot be merged into a model. Use an adapter such as LoRA.")
    if not base.learned_labels and not any(weight.requires_grad for weight in base.classifier.parameters()):
        raise NerError('PEFT has frozen the new head. Give its config task_type="TOKEN_CLS".')


@contextmanager
def bare_head(model: "PretrainedNerModel") -> Iterator[None]:
    """Within the block, the copy of the head that PEFT trains stands alone, so that it can be rebuilt."""
    _share_config(model)
    wrapper = model.classifier
    if not hasattr(wrapper, "modules_to_save"):
        yield
        return
    if any(hasattr(layer, "base_layer") for layer in wrapper.modules()):
        raise NerError(
            "target_modules matches layers of the head, which trains in full, so PEFT could not load this adapter. "
            'Give its config modules_to_save=["classifier"].'
        )
    (name,) = wrapper.active_adapters
    head = model.classifier = wrapper.modules_to_save[name]
    try:
        yield
    finally:
        if model.classifier is not head:
            wrapper.modules_to_save[name] = model.classifier
            wrapper.original_module = copy.deepcopy(model.classifier).requires_grad_(False)
        model.classifier = wrapper


def merged(model: "PeftModel") -> "PretrainedNerModel":
    """A plain copy with the adapter added into its weights."""
    return copy.deepcopy(model).merge_and_unload().requires_grad_(True)


def _share_config(model: "PretrainedNerModel") -> None:
    """PEFT copies the config along with the head, and the copy would not see a threshold that is tuned later."""
    for head in getattr(model.classifier, "modules_to_save", {}).values():
        head.config = model.config
