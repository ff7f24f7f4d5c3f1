"""The settings that a run leaves open, chosen for its encoder and its data."""

import math
from typing import Any, NamedTuple

from hf_ner.modeling.encoders import can_pack

_WIDTH_OF_BASE, _RATE_FOR_BASE, _HIGHEST_RATE = 768, 5e-5, 1e-3
# An encoder of up to this many layers has too few to spare the lower ones.
_SHALLOW = 6


class Recipe(NamedTuple):
    """Defaults for arguments. Epochs aim at a number of `steps`, within their bounds."""

    arguments: dict[str, float]
    steps: int
    fewest_epochs: int
    most_epochs: int


_PRETRAINED = Recipe(
    {
        "per_device_train_batch_size": 16,
        "weight_decay": 0.01,
        "head_lr_multiplier": 10.0,
        "transition_lr_multiplier": 100.0,
        "early_stopping_patience": 5,
    },
    steps=2000,
    fewest_epochs=3,
    most_epochs=20,
)
_FROM_SCRATCH = Recipe(
    {
        "learning_rate": 4e-3,
        "per_device_train_batch_size": 32,
        "weight_decay": 0.05,
        "head_lr_multiplier": 1.0,
        "transition_lr_multiplier": 5.0,
        "early_stopping_patience": 10,
    },
    steps=8000,
    fewest_epochs=5,
    most_epochs=40,
)


def fill_in_arguments(args: Any, model: Any, rows: int) -> None:
    recipe = _FROM_SCRATCH if model.config.is_bilstm else _PRETRAINED
    for name, value in recipe.arguments.items():
        if getattr(args, name) is None:
            setattr(args, name, value)
    if args.learning_rate is None:
        args.learning_rate = _fine_tuning_rate(model.config.encoder_config.hidden_size)
    if args.layerwise_lr_decay is None:
        args.layerwise_lr_decay = 0.9 if model.config.encoder_config.num_hidden_layers > _SHALLOW else 1.0
    if args.num_train_epochs is None:
        steps = rows / (args.train_batch_size * args.gradient_accumulation_steps * args.world_size)
        epochs = math.ceil(recipe.steps / max(steps, 1))
        args.num_train_epochs = min(max(epochs, recipe.fewest_epochs), recipe.most_epochs)
    # Batches of mixed lengths learn more steadily, and packing takes away the padding that they would cost.
    if args.train_sampling_strategy is None:
        args.train_sampling_strategy = "random" if can_pack(model.encoder) else "group_by_length"


def _fine_tuning_rate(hidden_size: int) -> float:
    """Narrow encoders need higher rates: 2e-4 for MiniLM, 5e-5 for a base model, 2.8e-5 for a large one."""
    return min(_RATE_FOR_BASE * (_WIDTH_OF_BASE / hidden_size) ** 2, _HIGHEST_RATE)
