"""What the optimizer trains, and at which rates."""

import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from datasets import Dataset
from torch import Tensor, nn

from hf_ner.modeling.subwords import TextEncoder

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


class PartlyTrainedEmbedding(nn.Module):
    """An embedding table of which only the rows `ids` are parameters. Its state dict is that of the `full` one.

    The rows that the data does not use never get a gradient, yet zeroing, clipping and the optimizer would pass over
    all of them at every step. For XLM-R that table is two thirds of the model.
    """

    def __init__(self, full: nn.Embedding, ids: Tensor) -> None:
        super().__init__()
        self.table: Tensor
        self.ids: Tensor
        self.row_of: Tensor
        self.register_buffer("table", full.weight.detach(), persistent=False)
        self.register_buffer("ids", ids.to(self.table.device), persistent=False)
        self.register_buffer("row_of", torch.full((len(self.table),), -1, device=self.table.device), persistent=False)
        self.row_of[self.ids] = torch.arange(len(ids), device=self.table.device)
        self.rows = nn.Parameter(self.table[self.ids])

    def forward(self, input_ids: Tensor) -> Tensor:
        rows = self.row_of[input_ids]
        trained = nn.functional.embedding(rows.clamp(min=0), self.rows)
        return torch.where(rows[..., None] >= 0, trained, self.table[input_ids])

    def merged(self) -> Tensor:
        return self.table.index_copy_(0, self.ids, self.rows.detach())

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        destination[f"{prefix}weight"] = self.merged()

    def _load_from_state_dict(self, state_dict: Any, prefix: str, *args: Any) -> None:
        with torch.no_grad():
            self.rows.copy_(self.table.copy_(state_dict[f"{prefix}weight"])[self.ids])


@contextmanager
def training_used_rows(model: Any, rows: Dataset, encoder: TextEncoder) -> Iterator[None]:
    full = model.encoder.get_input_embeddings()
    if type(full) is not nn.Embedding or not full.weight.requires_grad:
        yield
        return
    used = np.zeros(full.num_embeddings, bool)
    used[[*encoder.prefix, *encoder.suffix]] = True
    for chunk in rows.data["subwords"].chunks:
        used[chunk.flatten().to_numpy()[::3]] = True
    partial = PartlyTrainedEmbedding(full, torch.from_numpy(np.flatnonzero(used)))
    model.encoder.set_input_embeddings(partial)
    try:
        yield
    finally:
        full.weight.data = partial.merged()
        model.encoder.set_input_embeddings(full)


def _in_encoder(name: str) -> bool:
    return "encoder" in name.split(".")


def _layer(name: str) -> int | None:
    match = _LAYER_NUMBER.search(name)
    return int(match[1]) if match else None
