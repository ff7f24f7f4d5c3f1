"""Turning a head's scores into probabilities that hold on data it was not trained on."""

import math
from typing import NamedTuple

# A float32 probability cannot come nearer to 1.
_MARGIN = 1e-7


class Calibration(NamedTuple):
    """A line on the log-odds. Its slope is positive, so the order of entities, and which are found, stay the same."""

    slope: float = 1.0
    intercept: float = 0.0

    def __call__(self, score: float) -> float:
        return _probability(self.slope * log_odds(score) + self.intercept)

    def undo(self, score: float) -> float:
        return _probability((log_odds(score) - self.intercept) / self.slope)


def log_odds(probability: float) -> float:
    probability = min(max(probability, _MARGIN), 1 - _MARGIN)
    return math.log(probability / (1 - probability))


def _probability(odds: float) -> float:
    odds = min(max(odds, -700), 700)
    return 1 / (1 + math.exp(-odds))
