"""Whether scores can be read as probabilities, and which score it takes to reach a precision."""

import math
from collections.abc import Iterable, Sequence
from itertools import groupby
from operator import itemgetter
from typing import Any

from hf_ner.evaluation.outcomes import JudgedText, Kind
from hf_ner.evaluation.scores import match_scores

# A prediction's score, and whether it was correct.
Scored = tuple[float, bool]

BINS = 10


def scored_predictions(texts: Iterable[JudgedText]) -> list[Scored]:
    return [
        (outcome.predicted.score, outcome.kind is Kind.CORRECT)
        for text in texts
        for outcome in text.outcomes
        if outcome.predicted and outcome.predicted.score is not None and math.isfinite(outcome.predicted.score)
    ]


def calibration(scored: Sequence[Scored]) -> dict[str, Any] | None:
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


def threshold_for(wanted: float, scored: Iterable[Scored], gold: int) -> dict[str, Any]:
    """The lowest score from which on predictions have the `wanted` precision, and how they score.

    Precision does not rise steadily with the threshold, so every one is tried. If none will do, `threshold` is None.
    """
    result: dict[str, Any] = {"threshold": None}
    kept = correct = 0
    best = 0.0
    for threshold, group in groupby(sorted(scored, reverse=True), key=itemgetter(0)):
        for _, is_correct in group:
            kept, correct = kept + 1, correct + is_correct
        best = max(best, correct / kept)
        if correct / kept >= wanted:
            result = {"threshold": threshold, **match_scores(correct, gold, kept), "predicted": kept}
    return {"wanted": wanted, **result, "best_precision": best}
