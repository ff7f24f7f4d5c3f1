"""How far figures can be trusted: bootstrap intervals, the paired test, and the calibration of entities' scores."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from itertools import groupby
from operator import itemgetter

import numpy as np

from hf_ner.evaluation.analysis import JudgedText, OutcomeKind
from hf_ner.evaluation.scores import Figures, Metric, is_complete, match_scores

CONFIDENCE = 0.95
ROUNDS = 10_000
_ROUNDS_AT_ONCE = 250
BINS = 10

# A prediction's score, and whether it was correct.
Scored = tuple[float, bool]


def bootstrap_interval(texts: Sequence[JudgedText], metric: Metric) -> Figures:
    """The percentile bootstrap interval of the micro score, with texts as the units that are resampled."""
    rows, repeats = _distinct_rows(_counts(text, metric) for text in texts)
    return _interval(_score(_bootstrap(rows, repeats, np.random.default_rng(0))))


def paired_test(first: Sequence[JudgedText], second: Sequence[JudgedText], metric: Metric) -> Figures:
    """The first system's score less the second's on the same texts, its interval, and a two-sided p-value.

    The p-value is by approximate randomisation: how often the gap is at least as wide when a coin decides, for each
    text, which system gets which output.
    """
    pairs = zip(first, second, strict=True)
    rows, repeats = _distinct_rows(_counts(one, metric) + _counts(other, metric) for one, other in pairs)
    random = np.random.default_rng(0)
    totals = repeats @ rows  # (4,)
    change_on_swap = np.roll(rows, 2, axis=1) - rows  # (rows, 4)
    shuffled = totals + _in_rounds(lambda size: random.binomial(repeats, 0.5, (size, len(repeats))) @ change_on_swap)
    difference = float(_gap(totals))
    as_wide = int(np.sum(np.abs(_gap(shuffled)) >= abs(difference) - 1e-12))
    return {
        "difference": difference,
        "interval": _interval(_gap(_bootstrap(rows, repeats, random))),
        "p_value": (as_wide + 1) / (ROUNDS + 1),
    }


def paired_error(first: Sequence[JudgedText], second: Sequence[JudgedText]) -> float:
    """The bootstrap standard error of the gap between two systems' F1 on the same texts."""
    pairs = zip(first, second, strict=True)
    rows, repeats = _distinct_rows(_counts(one, "f1") + _counts(other, "f1") for one, other in pairs)
    return float(_gap(_bootstrap(rows, repeats, np.random.default_rng(0))).std())


def _counts(text: JudgedText, metric: Metric) -> tuple[int, int]:
    """The numerator and denominator that a text adds to the score."""
    if metric == "recall":
        return text.correct, len(text.gold)
    return 2 * text.correct, len(text.gold) + len(text.predicted)


def _distinct_rows(counts: Iterable[tuple[int, ...]]) -> tuple[np.ndarray, np.ndarray]:
    """The distinct rows of counts and how often each occurs, in an order that the texts' own does not affect.

    Texts with the same counts are interchangeable, so a round of resampling only draws how many of each to take, and
    a million sentences cost no more than a thousand.
    """
    rows, repeats = zip(*sorted(Counter(counts).items()), strict=True)
    return np.array(rows), np.array(repeats)


def _bootstrap(rows: np.ndarray, repeats: np.ndarray, random: "np.random.Generator") -> np.ndarray:
    texts = repeats.sum()
    return _in_rounds(lambda size: random.multinomial(texts, repeats / texts, size) @ rows)  # (rounds, counts)


def _in_rounds(draw: Callable[[int], np.ndarray]) -> np.ndarray:
    return np.concatenate([draw(_ROUNDS_AT_ONCE) for _ in range(ROUNDS // _ROUNDS_AT_ONCE)])


def _score(totals: np.ndarray) -> np.ndarray:
    return totals[..., 0] / np.maximum(totals[..., 1], 1)


def _gap(totals: np.ndarray) -> np.ndarray:
    return _score(totals[..., :2]) - _score(totals[..., 2:])


def _interval(values: np.ndarray) -> dict[str, float]:
    low, high = np.quantile(values, [(1 - CONFIDENCE) / 2, (1 + CONFIDENCE) / 2]).tolist()
    return {"low": low, "high": high, "confidence": CONFIDENCE}


def scored_predictions(texts: Iterable[JudgedText]) -> list[Scored]:
    """Where labels may be missing only right answers can be told, so predictions there are left out."""
    return [
        (outcome.predicted.score, outcome.kind is OutcomeKind.CORRECT)
        for text in texts
        for outcome in text.outcomes
        if outcome.predicted and is_complete(text.example, outcome.predicted.label)
        if outcome.predicted.score is not None and math.isfinite(outcome.predicted.score)
    ]


def calibration(scored: Sequence[Scored]) -> Figures | None:
    """The expected calibration error and the bins that are not empty, or None unless the scores are from 0 to 1."""
    if not scored or not all(0 <= score <= 1 for score, _ in scored):
        return None
    bins = []
    for index, group in groupby(sorted(scored), key=lambda item: min(int(item[0] * BINS), BINS - 1)):
        scores, correct = zip(*group, strict=True)
        means = {"score": math.fsum(scores) / len(scores), "precision": sum(correct) / len(scores)}
        bins.append({"low": index / BINS, "high": (index + 1) / BINS, "count": len(scores), **means})
    error = sum(row["count"] * abs(row["score"] - row["precision"]) for row in bins) / len(scored)
    return {"ece": error, "entities": len(scored), "bins": bins}


def threshold_for(wanted: float, scored: Iterable[Scored], gold: int) -> Figures:
    """The lowest score from which on predictions have the `wanted` precision, and how they score.

    Precision does not rise steadily with the threshold, so every one is tried. If none will do, `threshold` is None.
    """
    result: Figures = {"threshold": None}
    kept = correct = 0
    best = 0.0
    for threshold, group in groupby(sorted(scored, reverse=True), key=itemgetter(0)):
        for _, is_correct in group:
            kept, correct = kept + 1, correct + is_correct
        best = max(best, correct / kept)
        if correct / kept >= wanted:
            result = {"threshold": threshold, **match_scores(correct, gold, kept), "predicted": kept}
    return {"wanted": wanted, **result, "best_precision": best}
