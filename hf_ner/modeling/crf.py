"""A conditional random field layer: learned transition scores over the chain engine."""

import torch
from torch import Tensor, nn

from .chain import IGNORE, Chain, Constraints
from .errors import NerError

_REDUCTIONS = ("none", "sum", "mean", "token_mean")


class CRF(nn.Module):
    """A linear-chain CRF over batch-first emissions. Its state dict is that of pytorch-crf.

    ```python
    crf = CRF(num_tags=9)
    loss = -crf(emissions, tags, mask)
    best = crf.decode(emissions, mask)
    probabilities = crf.chain().marginals(emissions, mask)
    ```
    """

    def __init__(self, num_tags: int, constraints: Constraints | None = None, backend: str = "auto") -> None:
        super().__init__()
        if num_tags < 1:
            raise NerError(f"A CRF needs at least one tag, not {num_tags}.")
        expected = [(num_tags,), (num_tags, num_tags), (num_tags,)]
        if constraints is not None and (shapes := [allowed.shape for allowed in constraints]) != expected:
            raise NerError(f"Constraints for {num_tags} tags must have the shapes {expected}, not {shapes}.")
        self.num_tags = num_tags
        self.backend = backend
        self.start_transitions = nn.Parameter(torch.zeros(num_tags))
        self.end_transitions = nn.Parameter(torch.zeros(num_tags))
        self.transitions = nn.Parameter(torch.zeros(num_tags, num_tags))  # [from, to]
        # Not buffers: `from_pretrained` builds on the meta device, and would leave garbage in them.
        self._constraints = constraints
        self._penalties: Chain | None = None

    @property
    def constraints(self) -> Constraints | None:
        return self._constraints

    def chain(self) -> Chain:
        """The chain of the present parameters, with what the constraints forbid at -inf."""
        start, transitions, end = self.start_transitions, self.transitions, self.end_transitions
        if self._constraints is None:
            return Chain(start, transitions, end, self.backend)
        penalties = self._penalties
        if penalties is None or penalties.start.device != start.device:
            penalties = self._penalties = Chain.from_constraints(self._constraints, start.device)
        return Chain(start + penalties.start, transitions + penalties.transitions, end + penalties.end, self.backend)

    def forward(self, emissions: Tensor, tags: Tensor, mask: Tensor | None = None, reduction: str = "sum") -> Tensor:
        """The log-likelihood of `tags` (B, L) given `emissions` (B, L, K). Negate it for a loss.

        `reduction` is "none" (one value a row), "sum", "mean" (over rows) or "token_mean" (over scored positions).
        """
        if reduction not in _REDUCTIONS:
            raise NerError(f"There is no reduction {reduction!r}. Choose from: {', '.join(_REDUCTIONS)}.")
        likelihood = self.chain().log_likelihood(emissions, tags, mask)  # (B,)
        if reduction == "none":
            return likelihood
        if reduction == "sum":
            return likelihood.sum()
        if reduction == "mean":
            return likelihood.sum() / max(len(likelihood), 1)
        scored = tags != IGNORE if mask is None else (tags != IGNORE) & mask.bool()  # (B, L)
        return likelihood.sum() / scored.sum().clamp(min=1)

    @torch.no_grad()
    def decode(self, emissions: Tensor, mask: Tensor | None = None) -> Tensor:
        """(B, L): the most probable tags; IGNORE where masked."""
        return self.chain().viterbi(emissions, mask)

    def extra_repr(self) -> str:
        return f"num_tags={self.num_tags}, constrained={self._constraints is not None}, backend={self.backend!r}"
