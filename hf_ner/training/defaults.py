"""The settings that a run leaves open, chosen for its encoder and its data."""

import math
from dataclasses import asdict, dataclass
from typing import Any

from hf_ner.modeling.encoders import can_pack

_WIDTH_OF_BASE, _RATE_FOR_BASE, _HIGHEST_RATE = 768, 5e-5, 1e-3
# An encoder of up to this many layers has too few to spare the lower ones.
_SHALLOW = 6


@dataclass(frozen=True)
class Recipe:
    """Each field but the last three is an argument's default. Epochs aim at `steps`, within their bounds."""

    learning_rate: float | None
    per_device_train_batch_size: int
    weight_decay: float
    head_lr_multiplier: float
    transition_lr_multiplier: float
    early_stopping_patience: int
    steps: int
    fewest_epochs: int
    most_epochs: int


PRETRAINED = Recipe(None, 16, 0.01, 10.0, 100.0, 5, steps=2000, fewest_epochs=3, most_epochs=20)
FROM_SCRATCH = Recipe(4e-3, 32, 0.05, 1.0, 5.0, 10, steps=8000, fewest_epochs=5, most_epochs=40)


def fill_in_arguments(args: Any, model: Any, rows: int) -> None:
    recipe = FROM_SCRATCH if model.config.is_bilstm else PRETRAINED
    for name, value in list(asdict(recipe).items())[:-3]:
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
