"""The Triton kernel for the best path."""

import triton
import triton.language as tl

from hf_ner.kernels.triton_tiles import NEVER, load_emissions, load_scores, load_transitions
from hf_ner.modeling.chain_scores import IGNORE

_IGNORE = tl.constexpr(IGNORE)


@triton.jit(do_not_specialize=["length"])
def viterbi(
    emissions: tl.tensor,  # (B, L, K)
    mask: tl.tensor,  # (B, L)
    start: tl.tensor,  # (K,)
    transitions: tl.tensor,  # (K, K)
    end: tl.tensor,  # (K,)
    pointers: tl.tensor,  # (B, L, K), scratch: the best tag at a position, for each tag at the next unmasked one
    tags: tl.tensor,  # (B, L), out: IGNORE where masked, and all along a row that is stuck
    stuck: tl.tensor,  # (B,), out: whether the row has no allowed path
    length: tl.tensor,
    K: tl.constexpr,
    BLOCK: tl.constexpr,
    TILE: tl.constexpr,
) -> None:
    """One program a row, which searches forward and then traces back."""
    row = tl.program_id(0).to(tl.int64)
    every = tl.arange(0, BLOCK)
    prior = load_scores(start, every, K)  # (BLOCK,)
    state = prior
    last = -1
    for step in range(length):
        position = row * length + step
        if tl.load(mask + position):
            emitted, _ = load_emissions(emissions + position * K, K, BLOCK)
            state = prior + tl.where(emitted == emitted, emitted, 0.0)  # `max` skips NaN, which would pass for -inf
            prior = _advance(state, transitions, pointers + position * K, K, BLOCK, TILE)
            last = step

    score, tag = _best(state + load_scores(end, every, K), every, 0, K)
    no_path = (score == NEVER) & (last >= 0)
    tl.store(stuck + row, no_path)

    tl.debug_barrier()  # each thread is about to read pointers that others wrote
    for back in range(length):
        earlier = length - 1 - back
        place = row * length + earlier
        live = tl.load(mask + place)
        if live & (earlier < last):
            tag = tl.load(pointers + place * K + tag).to(tl.int32)
        tl.store(tags + place, tl.where(live & ~no_path, tag, _IGNORE))


@triton.jit
def _advance(
    state: tl.tensor,  # (BLOCK,)
    transitions: tl.tensor,
    pointers: tl.tensor,  # (K,), out
    K: tl.constexpr,
    BLOCK: tl.constexpr,
    TILE: tl.constexpr,
) -> tl.tensor:
    """(BLOCK,): the best score with which each tag can be reached from `state`."""
    sources = tl.arange(0, BLOCK)[None, :]
    result = tl.full((BLOCK // TILE, TILE), NEVER, tl.float64)
    for tile in range((K + TILE - 1) // TILE):
        targets = tile * TILE + tl.arange(0, TILE)
        steps = load_transitions(transitions, sources, targets[:, None], K)  # (TILE, BLOCK)
        arriving, source = _best(state[None, :] + steps, sources, 1, K)  # (TILE,)
        tl.store(pointers + targets, source, targets < K)
        result = tl.where(tl.arange(0, BLOCK // TILE)[:, None] == tile, arriving[None, :], result)
    return tl.reshape(result, (BLOCK,))


@triton.jit
def _best(scores: tl.tensor, tags: tl.tensor, axis: tl.constexpr, K: tl.constexpr) -> tuple[tl.tensor, tl.tensor]:
    """The peak, and the lowest tag that has it. Unlike argmax, this never names padding, even among NaNs."""
    peak = tl.max(scores, axis)
    tag = tl.min(tl.where(scores == tl.expand_dims(peak, axis), tags, K), axis)
    return peak, tl.where(tag < K, tag, 0)
