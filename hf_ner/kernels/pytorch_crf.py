"""pytorch-crf as a back end, for comparison. It computes the likelihood and Viterbi; plain torch does the rest."""

import math

import torch
import torchcrf
from torch import Tensor

from hf_ner.modeling.chain_backends import Backend
from hf_ner.modeling.chain_paths import path_terms
from hf_ner.modeling.chain_scores import IGNORE, Packing, Scores, widest_float

# pytorch-crf turns -inf into NaN, in its gradients and wherever it multiplies by the mask.
_FORBIDDEN = -1e30


class PytorchCrfBackend(Backend):
    def log_likelihood(self, scores: Scores, emissions: Tensor, tags: Tensor, mask: Tensor) -> Tensor:
        packing = Packing(mask)
        known = packing.pack(tags).clamp(0, len(scores.start) - 1)  # (L, B)
        likelihood = _layer(scores)(_finite(packing.pack(emissions)), known, _opened(packing), reduction="none")
        likelihood = torch.where(packing.live[0], likelihood, 0)  # (B,)
        return likelihood.masked_fill(_impossible(scores, emissions, tags, packing), -math.inf)

    def viterbi(self, scores: Scores, emissions: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        packing = Packing(mask)
        paths = _layer(scores).decode(_finite(packing.pack(emissions)), _opened(packing))
        padded = [path + [IGNORE] * (mask.shape[1] - len(path)) for path in paths]
        tags = packing.unpack(torch.tensor(padded, device=mask.device).T, IGNORE)  # (B, L)
        return tags, _impossible(scores, emissions, tags, packing)


def _layer(scores: Scores) -> torchcrf.CRF:
    """A layer that computes with our tensors, so that gradients reach them."""
    with torch.device("meta"):  # its initialisation must not draw from the user's random numbers
        layer = torchcrf.CRF(len(scores.start))
    del layer.start_transitions, layer.transitions, layer.end_transitions
    layer.start_transitions, layer.transitions, layer.end_transitions = map(_finite, scores)
    return layer


def _finite(scores: Tensor) -> Tensor:
    return scores.clamp(min=_FORBIDDEN).to(widest_float(scores.device))


def _opened(packing: Packing) -> Tensor:
    """The mask (L, B) with a first step in every row: pytorch-crf refuses an empty one."""
    return torch.cat([torch.ones_like(packing.live[:1]), packing.live[1:]])


def _impossible(scores: Scores, emissions: Tensor, tags: Tensor, packing: Packing) -> Tensor:
    return path_terms(scores, emissions, tags, packing).isneginf().any(0)
