"""A learning rate for each part of the model."""

import re
from collections import defaultdict
from typing import Any

from torch import nn

_LAYER_NUMBER = re.compile(r"\.(\d+)\.")


def parameter_groups(model: nn.Module, args: Any) -> list[dict[str, Any]]:
    """Optimizer groups. The one at `learning_rate` itself comes first, since logs show the first group's rate."""
    named = [(name, parameter) for name, parameter in model.named_parameters() if parameter.requires_grad]
    layers = max((_layer(name) or 0 for name, _ in named if _in_encoder(name)), default=0) + 1
    groups = defaultdict(list)
    for name, parameter in named:
        is_transition = name.endswith("transitions")
        if not _in_encoder(name):
            scale = args.transition_lr_multiplier if is_transition else args.head_lr_multiplier
        elif (layer := _layer(name)) is not None:
            scale = args.layerwise_lr_decay ** (layers - 1 - layer)
        else:
            scale = args.layerwise_lr_decay**layers if "embed" in name else 1.0
        # Biases and norms are the parameters of one dimension.
        groups[scale, parameter.ndim > 1 and not is_transition].append(parameter)
    return [
        {"params": parameters, "lr": args.learning_rate * scale, "weight_decay": args.weight_decay * decays}
        for (scale, decays), parameters in sorted(groups.items(), key=lambda group: group[0][0] != 1)
    ]


def _in_encoder(name: str) -> bool:
    return "encoder" in name.split(".")


def _layer(name: str) -> int | None:
    match = _LAYER_NUMBER.search(name)
    return int(match[1]) if match else None
