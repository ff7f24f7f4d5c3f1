"""Keeping a teacher's surest entities of each type, in the proportions of the labelled data.

Under one confidence for all types, those that the teacher finds easy crowd out the others, more so in each round.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from hf_ner.data.example import Example
from hf_ner.data.tagging import predictions


@dataclass(frozen=True)
class Quota:
    """Up to `share` of the teacher's entities are kept. `label_counts` divide that among the types."""

    share: float
    label_counts: Mapping[str, int]

    def least_scores(self, ner: Any, sample: Iterable[Example]) -> dict[str, float]:
        """For each type that has a quota, the score at which `sample` fills it."""
        scores = defaultdict(list)
        for _, found in predictions(ner, sample):
            for entity in found:
                if entity.label in self.label_counts:
                    scores[entity.label].append(entity.score or 0)
        kept, labelled = self.share * sum(map(len, scores.values())), sum(self.label_counts[label] for label in scores)
        return {
            label: sorted(own)[-math.ceil(kept * self.label_counts[label] / labelled) :][0]
            for label, own in scores.items()
        }
