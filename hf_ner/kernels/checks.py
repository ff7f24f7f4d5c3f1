"""The checks of a chain's arguments, and the messages that say what is wrong. A saved model does without them."""

import torch
from torch import Tensor

from hf_ner.modeling.chain import IGNORE, Chain
from hf_ner.modeling.errors import NerError


def check_emissions(chain: Chain, emissions: Tensor, mask: Tensor | None) -> tuple[Tensor, Tensor]:
    """The emissions (B, L, K) as float32 or float64, and the mask (B, L) as booleans on their device."""
    shape, device, size = emissions.shape, emissions.device, chain.start.shape[0]
    if len(shape) != 3 or shape[2] != size or not emissions.is_floating_point():
        raise NerError(f"Emissions must be floats of shape (batch, length, {size}), not {_describe(emissions)}.")
    if chain.transitions.device != device:
        raise NerError(f"The emissions are on {device} and the chain on {chain.transitions.device}. Move one.")
    if mask is not None and mask.shape != shape[:2]:
        raise NerError(f"The mask must have shape {tuple(shape[:2])} like the emissions: {_describe(mask)}.")
    mask = torch.ones(shape[:2], dtype=torch.bool, device=device) if mask is None else mask.to(device, torch.bool)
    return emissions if emissions.dtype == torch.float64 else emissions.float(), mask


def check_tags(tags: Tensor, emissions: Tensor) -> Tensor:
    """The tags (B, L) as int64, on the emissions' device."""
    if tags.shape != emissions.shape[:2] or tags.is_floating_point():
        raise NerError(f"Tags must be integers of shape {tuple(emissions.shape[:2])}, not {_describe(tags)}.")
    return tags.to(emissions.device, torch.long)


def check_runs(runs: Tensor, not_followed_by: Tensor, mask: Tensor, num_tags: int) -> None:
    if runs.dim() != 2 or runs.shape[1] != 3 or not_followed_by.shape != runs.shape[:1]:
        shapes = f"{tuple(runs.shape)} and {tuple(not_followed_by.shape)}"
        raise NerError(f"`runs` and `not_followed_by` must have shapes (N, 3) and (N,), not {shapes}.")
    if ((not_followed_by < -1) | (not_followed_by >= num_tags)).any():
        raise NerError(f"`not_followed_by` must hold tags from 0 to {num_tags - 1}, or -1.")
    rows, starts, ends = runs.T
    wrong = (rows < 0) | (rows >= len(mask)) | (starts < 0) | (starts >= ends) | (ends > mask.shape[1])  # (N,)
    if not wrong.any():
        wrong = ~any_in_runs(mask, runs)
    if wrong.any():
        raise NerError(
            f"The run {runs[wrong][0].tolist()} (row, start, end) must lie within emissions of "
            f"{len(mask)} rows and {mask.shape[1]} positions, and cover an unmasked position."
        )


def any_in_runs(flags: Tensor, runs: Tensor) -> Tensor:
    """(N,): whether each of `runs` (N, 3) covers a position that `flags` (B, L) marks."""
    rows, starts, ends = runs.T
    seen = torch.nn.functional.pad(flags.cumsum(1), (1, 0))  # (B, L + 1)
    return seen[rows, ends] > seen[rows, starts]


def explain_impossible_tags(chain: Chain, emissions: Tensor, tags: Tensor, mask: Tensor) -> str:
    """Names the first tag that does not exist or that the chain forbids."""
    size, advice = len(chain.start), "Repair the tags, or check that they use the model's tag scheme."
    start, steps, end = (part.isneginf().cpu().numpy() for part in (chain.start, chain.transitions, chain.end))
    emitted = emissions.isneginf().cpu().numpy()  # (B, L, K)
    for row, (row_tags, row_mask) in enumerate(zip(tags.tolist(), mask.tolist(), strict=True)):
        path = [(position, tag) for position, tag in enumerate(row_tags) if row_mask[position] and tag != IGNORE]
        for step, (position, tag) in enumerate(path):
            place, previous = f"The tag {tag} in row {row}, position {position}", path[step - 1][1]
            if not 0 <= tag < size:
                return f"{place} does not exist. Use 0 to {size - 1}, or {IGNORE} to skip a position."
            if emitted[row, position, tag]:
                return f"{place} has an emission of -inf. {advice}"
            if step == 0 and start[tag]:
                return f"{place} may not start a sequence. {advice}"
            if step > 0 and steps[previous, tag]:
                return f"{place} may not follow the tag {previous}. {advice}"
            if step == len(path) - 1 and end[tag]:
                return f"{place} may not end a sequence. {advice}"
    return f"The score of the tags overflows. {advice}"


def _describe(tensor: Tensor) -> str:
    return f"{tensor.dtype} of shape {tuple(tensor.shape)}"
