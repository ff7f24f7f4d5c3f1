"""Single paths through a chain, in plain torch: the score of a given one, the best one and the n best."""

import math

import torch
from torch import Tensor
from torch.nn import functional

from .chain_scores import IGNORE, Packing, Scores, finite_peak, widest_float


def path_terms(scores: Scores, emissions: Tensor, tags: Tensor, packing: Packing) -> Tensor:
    """(L, B), packed: what each step adds to the score of `tags`; -inf if forbidden or not a tag at all."""
    given = packing.pack(tags)  # (L, B)
    tags = given.clamp(0, len(scores.start) - 1)
    # An embedding's backward pass adds in a fixed order on every device, which indexing does not promise.
    arriving = functional.embedding(tags[:-1], scores.transitions)  # (L - 1, B, K)
    arriving = torch.cat([scores.start.expand(1, len(emissions), -1), arriving])  # (L, B, K)
    leaving = functional.embedding(tags, scores.end[:, None])[..., 0]  # (L, B)
    terms = packing.pack(emissions).gather(2, tags[..., None])[..., 0].to(widest_float(emissions.device))
    terms = terms + arriving.gather(2, tags[..., None])[..., 0] + torch.where(packing.last, leaving, 0)
    return torch.where(packing.live, terms, 0).masked_fill(tags != given, -math.inf)


def best_path(scores: Scores, emissions: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
    """Viterbi. Returns the tags (B, L) and whether each row (B,) has no allowed path. Ties go to the lower tag."""
    packing = Packing(mask)
    best = packing.fold(scores, emissions)  # (L, B, K): the best score of a path that ends in each tag
    best -= finite_peak(best)
    into = scores.transitions.T.to(best.dtype).contiguous()  # (K, K), [to, from]
    for t in range(1, len(best)):
        previous = best[t - 1]
        best[t] += (previous[:, None] + into).amax(2) - finite_peak(previous)

    # Finding the one back pointer that is needed costs less than keeping all K.
    tags = best.argmax(2)  # (L, B), right at each row's last step
    for t in range(len(best) - 1, 0, -1):
        tags[t - 1] = torch.where(packing.live[t], (best[t - 1] + into[tags[t]]).argmax(1), tags[t - 1])
    return packing.unpack(tags, IGNORE), (best.amax(2).isneginf() & packing.last).any(0)


def best_paths(scores: Scores, emissions: Tensor, mask: Tensor, n: int) -> tuple[Tensor, Tensor]:
    """The tags (B, n, L) and scores (B, n) of the n best paths. Those a row lacks are IGNORE and -inf."""
    packing = Packing(mask)
    folded = packing.fold(scores, emissions)  # (L, B, K)
    length, batch, num_tags = folded.shape
    # A state is a tag and a rank among the paths that end in it, numbered tag * n + rank.
    into = scores.transitions.T.to(folded.dtype).repeat_interleave(n, dim=1)  # (K, K * n)
    best = functional.pad(folded[0, :, :, None], (0, n - 1), value=-math.inf).flatten(1)  # (B, K * n)
    stay = torch.arange(num_tags * n, device=folded.device)
    pointers = stay.repeat(length, batch, 1)  # (L, B, K * n)
    for t in range(1, length):
        arriving, sources = (best[:, None] + into).topk(n, dim=2)  # (B, K, n)
        live = packing.live[t, :, None]
        best = torch.where(live, (arriving + folded[t, :, :, None]).flatten(1), best)
        pointers[t] = torch.where(live, sources.flatten(1), stay)

    totals, states = best.topk(n, dim=1)  # (B, n)
    totals[:, 1:].masked_fill_(packing.lengths[:, None] == 0, -math.inf)  # an empty row has one path
    tags = states.new_empty(length, batch, n)
    for t in range(length - 1, -1, -1):
        tags[t] = states // n
        states = pointers[t].gather(1, states)
    return packing.unpack(tags.masked_fill_(totals.isneginf(), IGNORE), IGNORE).transpose(1, 2), totals
