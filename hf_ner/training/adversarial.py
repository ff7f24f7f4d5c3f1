"""Adversarial training by the fast gradient method (Miyato, Dai and Goodfellow, 2017)."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

# The size of the push, against that of the embeddings.
_STRENGTH = 0.025


def adversarial_step(step: Callable[[], Tensor], embeddings: nn.Module) -> Tensor:
    """Takes `step`, a forward and backward pass, and takes it again with the embeddings pushed the way that hurts most.

    The gradients of both add up. Returns the first one's loss.
    """
    clean: list[Tensor] = []

    def keep(module: nn.Module, inputs: object, vectors: Tensor) -> Tensor:
        clean.append(vectors := vectors.requires_grad_())
        vectors.retain_grad()
        return vectors.clone()  # Some encoders add to it in place.

    with embeddings.register_forward_hook(keep):
        loss = step()
    pushes = (_push(vectors) for vectors in clean)
    with embeddings.register_forward_hook(lambda module, inputs, vectors: vectors + next(pushes)):
        step()
    return loss


@torch.no_grad()
def _push(vectors: Tensor) -> Tensor:
    gradient = torch.zeros_like(vectors) if vectors.grad is None else vectors.grad
    size = (vectors * gradient.any(-1, keepdim=True)).norm()  # Padding has no gradient.
    return (_STRENGTH * size * gradient / gradient.norm()).nan_to_num(0, 0, 0)
