"""What helps a new head of tags to learn from a few examples of each type."""

import re

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from hf_ner.modeling.head_crf import TagSet
from hf_ner.models.base import PretrainedNerModel

# How far a step moves a tag's weights on its own account and on its role's, against 1 on its type's.
_OWN_SHARE, _ROLE_SHARE = 0.3, 0.5


def help_new_tags(model: PretrainedNerModel, optimizer: Optimizer, is_resumed: bool) -> None:
    """Starts each type's tags from the type's name, and has them learn together. Other heads are left as they are."""
    head = model.classifier
    if model.learned_labels or not isinstance(output := getattr(head, "output", None), nn.Linear):
        return
    is_trained = is_resumed or output.bias.any()
    if not (is_trained or model.config.is_bilstm):  # A BiLSTM starts out knowing no name.
        output.weight.data[1:] += _name_vectors(model).repeat_interleave(head.tags.roles, dim=0)
    if isinstance(optimizer, torch.optim.AdamW):  # Others may keep a copy of the weights that they step.
        _share_steps(output.weight, head.tags, optimizer)


@torch.no_grad()
def _name_vectors(model: PretrainedNerModel) -> Tensor:
    """(types, hidden): the unit vector by which the encoder tells each type's name from the others."""
    was_training, vectors = model.training, []
    model.eval()
    for label in model.config.labels:
        ids = model.tokenizer(re.sub(r"[\W_]+", " ", label).lower(), return_tensors="pt")["input_ids"]
        vectors.append(model.encoder(input_ids=ids.to(model.device)).last_hidden_state[0].float().mean(0))
    model.train(was_training)
    names = torch.stack(vectors)
    return nn.functional.normalize(names - names.mean(0), dim=1)


def _share_steps(weight: Tensor, tags: TagSet, optimizer: Optimizer) -> None:
    """Trains `weight` (tags, hidden) as a sum of vectors for the tag, its type and its role, so that B teaches I.

    Each step of those vectors is added to `weight` at once, so the model and its checkpoints hold nothing new.
    """
    group = next((group for group in optimizer.param_groups if any(each is weight for each in group["params"])), None)
    if group is None:  # It is frozen.
        return
    types = (len(weight) - 1) // tags.roles
    of_type, of_role = torch.eye(types).repeat_interleave(tags.roles, dim=0), torch.eye(tags.roles).repeat(types, 1)
    shared = nn.functional.pad(torch.cat([of_type, _ROLE_SHARE * of_role], dim=1), (0, 0, 1, 0))  # `O` has neither
    parts = torch.cat([_OWN_SHARE * torch.eye(len(weight)), shared], dim=1).to(weight)  # (tags, vectors)
    steps = nn.Parameter(weight.new_zeros(parts.shape[1], weight.shape[1]))
    optimizer.add_param_group({"params": [steps], "lr": group["lr"], "weight_decay": 0.0})

    def hand_over(*_: object) -> None:
        steps.grad, weight.grad = None if weight.grad is None else parts.T @ weight.grad, None

    @torch.no_grad()
    def take_back(*_: object) -> None:
        weight.add_(parts @ steps)
        steps.zero_()
        steps.grad = None

    optimizer.register_step_pre_hook(hand_over)
    optimizer.register_step_post_hook(take_back)
