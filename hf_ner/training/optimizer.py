"""What the optimizer trains, and at which rates."""

import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim import Optimizer
from transformers import PreTrainedModel

from hf_ner.modeling.errors import NerError

_LAYER_NUMBER = re.compile(r"\.(\d+)\.")


def parameter_groups(model: nn.Module, args: Any) -> list[dict[str, Any]]:
    """Optimizer groups. The one at `learning_rate` itself comes first, since logs show the first group's rate."""
    named = [(name, parameter) for name, parameter in model.named_parameters() if parameter.requires_grad]
    # A checkpoint has the optimizer's state by position, and these weights have always come first in it.
    named.sort(key=lambda item: not item[0].endswith(("case_vectors", "boundary_vectors", "layer_mix")))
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


def add_new_weights(optimizer: Optimizer, model: PreTrainedModel, before: set[nn.Parameter]) -> None:
    """Puts the weights that the data has added to the head into the user's `optimizer`, beside the head's others."""
    head = set(model.classifier.parameters())
    new = [weight for weight in model.parameters() if weight not in before]
    if not head.issuperset(new):
        raise NerError("peft_config adds an adapter, so your optimizer lacks it. Use optimizer_cls_and_kwargs.")
    for group in optimizer.param_groups:
        if not head.isdisjoint(group["params"]):
            group["params"] += new
            return


def clip_within_step(optimizer: Optimizer, max_norm: float) -> Tensor:
    """Has a fused optimizer clip the gradients as it reads them, which saves a pass over them. Returns their norm."""
    weights = (weight for group in optimizer.param_groups for weight in group["params"])
    norm = nn.utils.get_total_norm([weight.grad for weight in weights if weight.grad is not None])
    optimizer.grad_scale = ((norm + 1e-6) / max_norm).clamp(min=1)  # type: ignore[attr-defined]
    return norm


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
        self.padding_row = ids.tolist().index(full.padding_idx) if full.padding_idx in ids.tolist() else None

    def forward(self, input_ids: Tensor) -> Tensor:
        rows = self.row_of[input_ids]
        trained = nn.functional.embedding(rows.clamp(min=0), self.rows, self.padding_row)
        return torch.where(rows[..., None] >= 0, trained, self.table[input_ids])

    def merged(self) -> Tensor:
        return self.table.index_copy_(0, self.ids, self.rows.detach())

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        destination[f"{prefix}weight"] = self.merged()

    def _load_from_state_dict(self, state_dict: Any, prefix: str, *args: Any) -> None:
        with torch.no_grad():
            self.rows.copy_(self.table.copy_(state_dict[f"{prefix}weight"])[self.ids])


@contextmanager
def training_only_rows(encoder: PreTrainedModel, ids: np.ndarray | None) -> Iterator[Tensor | None]:
    """Within the block, only the rows `ids` of the embedding table train, or with None all. Gives their parameter."""
    full = encoder.get_input_embeddings()
    if type(full) is not nn.Embedding or not full.weight.requires_grad:
        yield None
    elif ids is None:
        yield full.weight
    else:
        encoder.set_input_embeddings(partly := PartlyTrainedEmbedding(full, torch.from_numpy(ids)))
        try:
            yield partly.rows
        finally:
            full.weight.data = partly.merged()
            encoder.set_input_embeddings(full)


def accept_fewer_rows(optimizer: Optimizer, table: Tensor, rows: np.ndarray) -> None:
    """Lets `optimizer` load a state of 0.2.0 or before, which trained only these `rows` of `table`."""
    index = [id(weight) for group in optimizer.param_groups for weight in group["params"]].index(id(table))

    def widen(_: Optimizer, saved: dict[str, Any]) -> None:
        state = saved["state"].get(index, {})
        for name, moment in state.items():
            if torch.is_tensor(moment) and moment.shape[:1] == rows.shape:
                state[name] = moment.new_zeros(len(table), *moment.shape[1:])
                state[name][rows] = moment

    optimizer.register_load_state_dict_pre_hook(widen)


def _in_encoder(name: str) -> bool:
    return "encoder" in name.split(".")


def _layer(name: str) -> int | None:
    match = _LAYER_NUMBER.search(name)
    return int(match[1]) if match else None
