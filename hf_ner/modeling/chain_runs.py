"""The marginal probability of a run of tags, which is an entity's score."""

import torch
from torch import Tensor
from torch.nn import functional

from .chain_scores import Packing
from .chain_sums import Posterior

# Stands for log 0, because a difference of running sums cannot undo -inf. Its exponential is 0 even in float64.
_IMPOSSIBLE = -1000.0


def run_probabilities(
    posterior: Posterior, transitions: Tensor, tags: Tensor, mask: Tensor, runs: Tensor, not_followed_by: Tensor
) -> Tensor:
    """(N,): see `Chain.run_probabilities`.

    Given the emissions, the tags are a Markov chain: a run's probability is its first tag's marginal times that of
    each next tag given the one before. These factors are local, so the text's length costs no accuracy.
    """
    packing = Packing(mask)
    given = packing.pack(tags)  # (L, B)
    tags = given.clamp(0, len(transitions) - 1)
    known = tags == given  # (L, B)
    own, previous = packing.unpack(tags)[..., None], packing.unpack(tags.roll(1, 0))  # (B, L, 1), (B, L)
    # The log probability of each tag, given the one before. It stays unpacked, since few of its entries are read.
    following = (posterior.log_ahead() + functional.embedding(previous, transitions)).log_softmax(2)  # (B, L, K)
    links = torch.where(known, _finite(packing.pack(following.gather(2, own)[..., 0])), _IMPOSSIBLE)  # (L, B)
    openings = packing.pack(posterior.marginals.gather(2, own)[..., 0]) * known  # (L, B)

    rows = runs[:, 0]
    seen = functional.pad(mask.cumsum(1), (1, 0))  # (B, L + 1): the packed step of each position
    first, after = seen[rows, runs[:, 1]], seen[rows, runs[:, 2]]  # (N,)
    next_positions = packing.order[rows, after.clamp(max=len(tags) - 1)]  # (N,)
    barred = _finite(following[rows, next_positions, not_followed_by.clamp(min=0)])  # (N,)
    closing = torch.where((not_followed_by >= 0) & (after < packing.lengths[rows]), -barred.expm1(), 1)  # (N,)

    # On the CPU, where there is always float64 and the order of addition is fixed.
    sums = links.cpu().double().cumsum(0)  # (L, B)
    inside = (sums[after.cpu() - 1, rows.cpu()] - sums[first.cpu(), rows.cpu()]).exp()  # (N,)
    return openings[first, rows] * inside.to(openings.dtype).to(openings.device) * closing


def _finite(log_probabilities: Tensor) -> Tensor:
    return log_probabilities.nan_to_num(nan=_IMPOSSIBLE).clamp_(min=_IMPOSSIBLE)
