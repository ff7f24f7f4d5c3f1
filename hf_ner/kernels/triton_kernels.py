"""The Triton kernels: forward-backward, its gradients, and Viterbi.

A program walks one row of the batch. It holds a score for each tag in float64, padded with -inf to BLOCK, and reads
the transitions TILE tags at a time. Scores stay in log space, so no input needs a second attempt, which only the host
could order. Exponentials are float32, but only of differences that were taken in float64.

No program reads what another of its launch writes, and none uses atomics, so results do not depend on scheduling.
"""

import triton
import triton.language as tl

from hf_ner.modeling.chain import IGNORE

NEVER = tl.constexpr(float("-inf"))
_IGNORE = tl.constexpr(IGNORE)


@triton.jit(do_not_specialize=["length"])
def forward_backward(
    emissions: tl.tensor,  # (B, L, K)
    mask: tl.tensor,  # (B, L)
    tags: tl.tensor,  # (B, L), or None
    start: tl.tensor,  # (K,)
    transitions: tl.tensor,  # (K, K)
    end: tl.tensor,  # (K,)
    alphas: tl.tensor,  # (B, L, K), out: the log weight of a tag's emission and all before it; -inf where masked
    betas: tl.tensor,  # (B, L, K), out: of all after it
    ahead: tl.tensor,  # (B, L, K), out: of its emission and all after it
    totals: tl.tensor,  # (B,), out: the log-likelihood of `tags`, or without them the log partition
    length: tl.tensor,
    K: tl.constexpr,
    BLOCK: tl.constexpr,
    TILE: tl.constexpr,
) -> None:
    """Two programs a row: the two directions do not depend on each other, so they run side by side."""
    row = tl.program_id(0).to(tl.int64)
    first = row * length
    if tl.program_id(1) == 0:
        total = _sweep(emissions, mask, start, transitions, end, None, alphas, first, length, False, K, BLOCK, TILE)
        if tags is not None:
            gold = _path_score(emissions, mask, tags, start, transitions, end, first, length, K)
            total = tl.where(gold == NEVER, gold, gold - total)
        tl.store(totals + row, total)
    else:
        _sweep(emissions, mask, end, transitions, start, betas, ahead, first, length, True, K, BLOCK, TILE)


@triton.jit
def _sweep(
    emissions: tl.tensor,
    mask: tl.tensor,
    opening: tl.tensor,
    transitions: tl.tensor,
    closing: tl.tensor,
    priors: tl.tensor,  # out, or None: each position's scores before its emissions
    states: tl.tensor,  # out: and with them
    first: tl.tensor,
    length: tl.tensor,
    BACKWARD: tl.constexpr,
    K: tl.constexpr,
    BLOCK: tl.constexpr,
    TILE: tl.constexpr,
) -> tl.tensor:
    """Walk the positions `first` to `first + length` in one direction, and return their log partition."""
    every = tl.arange(0, BLOCK)
    prior = load_scores(opening, every, K)  # (BLOCK,)
    state = prior
    peaks = tl.full((), 0, tl.float64)
    seen = 0
    for step in range(length):
        position = first + (length - 1 - step if BACKWARD else step)
        live = tl.load(mask + position)
        if priors is not None:
            tl.store(priors + position * K + every, tl.where(live, prior, NEVER), every < K)
        if live:
            emitted, peak = load_emissions(emissions + position * K, K, BLOCK)
            state = prior + emitted
            prior = _advance(state, transitions, BACKWARD, K, BLOCK, TILE)
            peaks += peak
            seen += 1
        tl.store(states + position * K + every, tl.where(live, state, NEVER), every < K)
    return tl.where(seen > 0, peaks + logsumexp(state + load_scores(closing, every, K), 0), 0.0)


@triton.jit
def _advance(
    state: tl.tensor,  # (BLOCK,)
    transitions: tl.tensor,
    BACKWARD: tl.constexpr,
    K: tl.constexpr,
    BLOCK: tl.constexpr,
    TILE: tl.constexpr,
) -> tl.tensor:
    """(BLOCK,): `state` times the transitions, in log space."""
    here = tl.arange(0, BLOCK)[None, :]
    # A row for each tile, because Triton cannot assign to a slice.
    result = tl.full((BLOCK // TILE, TILE), NEVER, tl.float64)
    for tile in range((K + TILE - 1) // TILE):
        there = (tile * TILE + tl.arange(0, TILE))[:, None]
        steps = load_transitions(transitions, there if BACKWARD else here, here if BACKWARD else there, K)
        arriving = logsumexp(state[None, :] + steps, 1)  # (TILE,)
        result = tl.where(tl.arange(0, BLOCK // TILE)[:, None] == tile, arriving[None, :], result)
    return tl.reshape(result, (BLOCK,))


@triton.jit
def _path_score(
    emissions: tl.tensor,
    mask: tl.tensor,
    tags: tl.tensor,
    start: tl.tensor,
    transitions: tl.tensor,
    end: tl.tensor,
    first: tl.tensor,
    length: tl.tensor,
    K: tl.constexpr,
) -> tl.tensor:
    """The score of one row's tags; -inf if one of them does not exist."""
    score = tl.full((), 0, tl.float64)
    previous = tl.full((), -1, tl.int64)
    for step in range(length):
        position = first + step
        if tl.load(mask + position):
            given = tl.load(tags + position)
            tag = tl.minimum(tl.maximum(given, 0), K - 1)
            arriving = tl.load(start + tag) if previous < 0 else tl.load(transitions + previous * K + tag)
            emitted = tl.load(emissions + position * K + tag, tag == given, NEVER)
            score += arriving.to(tl.float64) + emitted.to(tl.float64)
            previous = tag
    return score + tl.load(end + previous, previous >= 0, 0.0).to(tl.float64)


@triton.jit(do_not_specialize=["length"])
def gradients(
    alphas: tl.tensor,  # (B, L, K)
    betas: tl.tensor,  # (B, L, K)
    ahead: tl.tensor,  # (B, L, K)
    mask: tl.tensor,  # (B, L)
    tags: tl.tensor,  # (B, L), or None
    transitions: tl.tensor,  # (K, K)
    weights: tl.tensor,  # (B,)
    for_emissions: tl.tensor,  # (B, L, K), out
    for_scores: tl.tensor,  # (B, K + 2, K), out: the transitions, then the start tags, then the end tags
    length: tl.tensor,
    K: tl.constexpr,
    BLOCK: tl.constexpr,
    TILE: tl.constexpr,
) -> None:
    """Each row's expected counts less those of `tags`, times its weight. A program owns one tile of source tags."""
    row = tl.program_id(0).to(tl.int64)
    every = tl.arange(0, BLOCK)
    own = tl.program_id(1) * TILE + tl.arange(0, TILE)
    weight = tl.load(weights + row).to(tl.float32)
    steps = load_transitions(transitions, own[:, None], every[None, :], K)  # (TILE, BLOCK)

    counts = tl.full((TILE, BLOCK), 0, tl.float64)
    opening = tl.full((TILE,), 0, tl.float32)
    shares = opening  # of each tag at the latest unmasked position
    behind = tl.full((TILE,), NEVER, tl.float64)  # the alphas there
    previous = tl.full((), -1, tl.int64)  # and the given tag
    seen = 0
    for step in range(length):
        position = row * length + step
        offset = position * K
        live = tl.load(mask + position)
        if live:
            # Normalised at each position, not by the log partition, so that rounding cannot pile up along the row.
            total = finite(logsumexp(load_scores(alphas + offset, every, K) + load_scores(betas + offset, every, K), 0))
            following = load_scores(ahead + offset, every, K) - total  # (BLOCK,)
            pairs = tl.exp((behind[:, None] + steps + following[None, :]).to(tl.float32))  # (TILE, BLOCK)
            behind = load_scores(alphas + offset, own, K)
            shares = tl.exp((behind + load_scores(betas + offset, own, K) - total).to(tl.float32))
            if tags is not None:
                tag = tl.load(tags + position)
                shares -= (own == tag).to(tl.float32)
                pairs -= ((own == previous)[:, None] & (every == tag)[None, :]).to(tl.float32)
                previous = tag
            counts += pairs.to(tl.float64)
            opening = tl.where(seen == 0, shares, opening)
            seen += 1
        tl.store(for_emissions + offset + own, tl.where(live, weight * shares, 0.0), own < K)

    table = for_scores + row * (K + 2) * K
    inside = (own < K)[:, None] & (every < K)[None, :]
    tl.store(table + own[:, None] * K + every[None, :], weight * counts.to(tl.float32), inside)
    tl.store(table + K * K + own, weight * opening, own < K)
    tl.store(table + (K + 1) * K + own, weight * shares, own < K)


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
            prior = _advance_best(state, transitions, pointers + position * K, K, BLOCK, TILE)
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
def _advance_best(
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


@triton.jit
def raise_flag(flag: tl.tensor) -> None:
    tl.store(flag, 1.0)


@triton.jit
def load_scores(pointer: tl.tensor, tags: tl.tensor, K: tl.constexpr) -> tl.tensor:
    return tl.load(pointer + tags, tags < K, NEVER).to(tl.float64)


@triton.jit
def load_transitions(transitions: tl.tensor, sources: tl.tensor, targets: tl.tensor, K: tl.constexpr) -> tl.tensor:
    return tl.load(transitions + sources * K + targets, (sources < K) & (targets < K), NEVER).to(tl.float64)


@triton.jit
def load_emissions(pointer: tl.tensor, K: tl.constexpr, BLOCK: tl.constexpr) -> tuple[tl.tensor, tl.tensor]:
    """One position's emissions (BLOCK,) less their peak, which could drown the scores so far, and that peak."""
    emitted = load_scores(pointer, tl.arange(0, BLOCK), K)
    peak = finite(tl.max(emitted, 0))
    return emitted - peak, peak


@triton.jit
def finite(score: tl.tensor) -> tl.tensor:
    """0 for -inf, so that subtracting it makes no NaN."""
    return tl.where(score == NEVER, 0.0, score)


@triton.jit
def logsumexp(scores: tl.tensor, axis: tl.constexpr) -> tl.tensor:
    peak = finite(tl.max(scores, axis))
    weights = tl.exp((scores - tl.expand_dims(peak, axis)).to(tl.float32))
    return peak + tl.log(tl.sum(weights, axis)).to(tl.float64)
