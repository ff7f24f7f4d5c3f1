"""How far a score can be trusted: a bootstrap interval, and a paired test between two systems.

Texts are the units that are resampled. Texts with the same counts are interchangeable, so each round draws how many
of each sort to take, and a million sentences cost no more than a thousand.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from hf_ner.evaluation.outcomes import JudgedText

CONFIDENCE = 0.95
ROUNDS = 10_000
_ROUNDS_AT_ONCE = 250


def f1_interval(texts: Sequence[JudgedText], seed: int = 0) -> dict[str, float]:
    """The percentile bootstrap interval of micro F1."""
    sorts, repeats = _sorts(map(_counts, texts))
    return _interval(_f1(_bootstrap(sorts, repeats, np.random.default_rng(seed))))


def paired_test(first: Sequence[JudgedText], second: Sequence[JudgedText], seed: int = 0) -> dict[str, Any]:
    """The first system's F1 less the second's on the same texts, its interval, and a two-sided p-value.

    The p-value is by approximate randomisation: how often the gap is at least as wide when a coin decides, for each
    text, which system gets which output.
    """
    sorts, repeats = _sorts(_counts(one) + _counts(other) for one, other in zip(first, second, strict=True))
    random = np.random.default_rng(seed)
    totals = repeats @ sorts  # (4,)
    change_on_swap = np.roll(sorts, 2, axis=1) - sorts  # (sorts, 4)
    shuffled = totals + _in_rounds(lambda size: random.binomial(repeats, 0.5, (size, len(repeats))) @ change_on_swap)
    difference = float(_gap(totals))
    as_wide = int(np.sum(np.abs(_gap(shuffled)) >= abs(difference) - 1e-12))
    return {
        "difference": difference,
        "interval": _interval(_gap(_bootstrap(sorts, repeats, random))),
        "p_value": (as_wide + 1) / (ROUNDS + 1),
    }


def _counts(text: JudgedText) -> tuple[int, int]:
    """The numerator and denominator that a text adds to F1."""
    return 2 * text.correct, len(text.gold) + len(text.predicted)


def _sorts(rows: Iterable[tuple[int, ...]]) -> tuple[np.ndarray, np.ndarray]:
    """The distinct rows and how often each occurs, sorted so that the order of the texts does not matter."""
    sorts, repeats = zip(*sorted(Counter(rows).items()), strict=True)
    return np.array(sorts), np.array(repeats)


def _bootstrap(sorts: np.ndarray, repeats: np.ndarray, random: "np.random.Generator") -> np.ndarray:
    texts = repeats.sum()
    return _in_rounds(lambda size: random.multinomial(texts, repeats / texts, size) @ sorts)  # (rounds, counts)


def _in_rounds(draw: Callable[[int], np.ndarray]) -> np.ndarray:
    return np.concatenate([draw(_ROUNDS_AT_ONCE) for _ in range(ROUNDS // _ROUNDS_AT_ONCE)])


def _f1(totals: np.ndarray) -> np.ndarray:
    return totals[..., 0] / np.maximum(totals[..., 1], 1)


def _gap(totals: np.ndarray) -> np.ndarray:
    return _f1(totals[..., :2]) - _f1(totals[..., 2:])


def _interval(values: np.ndarray) -> dict[str, float]:
    low, high = np.quantile(values, [(1 - CONFIDENCE) / 2, (1 + CONFIDENCE) / 2]).tolist()
    return {"low": low, "high": high, "confidence": CONFIDENCE}
