"""pytorch-crf as a back end, for comparison. It computes the likelihood and Viterbi; plain torch does the rest."""

import torch
import torchcrf
from torch import Tensor

from hf_ner.kernels.checks import check_emissions, check_tags
from hf_ner.kernels.torch_backend import Packing, TorchChain, widest_float
from hf_ner.modeling.chain import IGNORE

# pytorch-crf turns -inf into NaN, in its gradients and wherever it multiplies by the mask.
_FORBIDDEN = -1e30


class PytorchCrfChain(TorchChain):
    """Where a path is impossible, the inherited method runs, to raise the error that says why."""

    @torch.compiler.disable
    def log_likelihood(self, emissions: Tensor, tags: Tensor, mask: Tensor | None = None) -> Tensor:
        emissions, mask = check_emissions(self, emissions, mask)
        tags = check_tags(tags, emissions)
        packing = Packing(mask & (tags != IGNORE))
        if not mask.numel() or self._forbids(emissions, packing.pack(tags), packing):
            return super().log_likelihood(emissions, tags, mask)
        likelihood = self._layer()(_finite(packing.pack(emissions)), packing.pack(tags), _opened(packing), "none")
        return torch.where(packing.live[0], likelihood, 0).to(emissions.dtype)

    @torch.compiler.disable
    @torch.no_grad()
    def viterbi(self, emissions: Tensor, mask: Tensor | None = None) -> Tensor:
        emissions, mask = check_emissions(self, emissions, mask)
        if not mask.numel():
            return super().viterbi(emissions, mask)
        packing = Packing(mask)
        paths = self._layer().decode(_finite(packing.pack(emissions)), _opened(packing))
        tags = torch.tensor([path + [0] * (mask.shape[1] - len(path)) for path in paths], device=mask.device).T
        if self._forbids(emissions, tags, packing):
            return super().viterbi(emissions, mask)
        return packing.unpack(tags, IGNORE)

    def _layer(self) -> torchcrf.CRF:
        """A layer that computes with our tensors, so that gradients reach them."""
        with torch.device("meta"):  # its initialisation must not draw from the user's random numbers
            layer = torchcrf.CRF(len(self.start))
        del layer.start_transitions, layer.transitions, layer.end_transitions
        scores = self.start, self.transitions, self.end
        layer.start_transitions, layer.transitions, layer.end_transitions = map(_finite, scores)
        return layer

    @torch.no_grad()
    def _forbids(self, emissions: Tensor, tags: Tensor, packing: Packing) -> bool:
        """Whether any row of the packed `tags` (L, B) is impossible."""
        if ((tags < 0) | (tags >= len(self.start))).any():
            return True
        scores = packing.fold(self, emissions).gather(2, tags[..., None])[..., 0]  # (L, B)
        scores[1:] += self.transitions[tags[:-1], tags[1:]]
        return bool((scores.isneginf() & packing.live).any())


def _finite(scores: Tensor) -> Tensor:
    return scores.to(widest_float(scores.device)).clamp(min=_FORBIDDEN)


def _opened(packing: Packing) -> Tensor:
    """The mask (L, B) with a first step in every row: pytorch-crf refuses an empty one."""
    return torch.cat([torch.ones_like(packing.live[:1]), packing.live[1:]])
