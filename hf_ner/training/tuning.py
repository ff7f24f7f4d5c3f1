"""What is fitted on validation data once the weights are final: a head's threshold, and its calibration."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from scipy.optimize import minimize

from hf_ner.data.example import Entity, Example
from hf_ner.evaluation.scores import Tally
from hf_ner.modeling.calibration import Calibration, log_odds
from hf_ner.modeling.spans import Span

# In validation entities per squared distance: a threshold of 0.8 must get about two more of them right than 0.5.
_COST_OF_STRAYING = 20
_LEAST_SLOPE = 0.05


def thresholds_for(config: Any) -> list[float]:
    """Under 0.1, a head that scores every span would have too many to go through."""
    return [step / 20 for step in range(19) if step / 20 >= min(0.1, config.untuned_threshold)]


def tally_by_threshold(config: Any, pairs: Iterable[tuple[Example, list[Entity]]]) -> list[Tally]:
    """A tally for each threshold, from predictions made at the lowest."""
    thresholds = thresholds_for(config)
    totals = [Tally() for _ in thresholds]
    for example, found in pairs:
        spans = [Span(entity.start, entity.end, place, entity.score or 0) for place, entity in enumerate(found)]
        for threshold, total in zip(thresholds, totals, strict=True):
            kept = [found[span.label] for span in config.sure_spans(spans, threshold)]
            total.add(_complete(example, example.entities), _complete(example, kept))
    return totals


def best_threshold(config: Any, totals: Sequence[Tally]) -> float:
    """Validation data is noisy, so each threshold is judged with its neighbours, and pays for straying."""
    thresholds = thresholds_for(config)
    scores = np.convolve(np.pad([total.scores()["f1"] for total in totals], 1, "edge"), [0.25, 0.5, 0.25], "valid")
    costs = _COST_OF_STRAYING * (np.array(thresholds) - config.untuned_threshold) ** 2 / totals[0].gold.total()
    return thresholds[int(np.argmax(scores - costs))]


def outcomes(example: Example, found: Iterable[Entity]) -> list[tuple[float, bool]]:
    """Each entity's score, and whether it is right."""
    gold = set(example.entities)
    return [(entity.score or 0, entity in gold) for entity in _complete(example, found)]


def fit_calibration(results: Sequence[tuple[float, bool]]) -> Calibration:
    """Logistic regression on the log-odds. A unit Gaussian prior on no change keeps a few results from ruling."""
    odds = np.array([log_odds(score) for score, _ in results])
    signs = np.array([1 if is_right else -1 for _, is_right in results])
    unchanged = np.array(Calibration())

    def loss(line: np.ndarray) -> float:
        return np.logaddexp(0, -signs * (line[0] * odds + line[1])).sum() + ((line - unchanged) ** 2).sum() / 2

    return Calibration(*minimize(loss, unchanged, bounds=[(_LEAST_SLOPE, None), (None, None)]).x.tolist())


def _complete(example: Example, entities: Iterable[Entity]) -> list[Entity]:
    """Where labels may be missing only right answers can be told, and counting those would flatter the model."""
    return [entity for entity in entities if not example.may_lack(entity)]
