"""Rows that are made afresh in each epoch, from changed copies of their examples."""

from collections import Counter
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from datasets import Dataset

from hf_ner.data.example import Example
from hf_ner.modeling.nesting import depths
from hf_ner.training.rows import Part, RowMaker, make_row, records, text_of_row


class Augmentation(Protocol):
    """Its `repr` tells whether a resumed run is augmented in the same way."""

    def __call__(self, example: Example, random: np.random.Generator) -> Example: ...


@dataclass
class RowAugmenter:
    """A row's changes depend on the seed, the epoch and the row alone, so they survive resuming and sharding."""

    augment: Augmentation
    examples: Dataset
    row_maker: RowMaker
    config: Any
    seed: int
    epoch: int = 0

    def __call__(self, row: dict[str, Any]) -> dict[str, Any]:
        parts: list[Part] = []
        counts = Counter[str]()
        for number, start, end in records(row["sources"], 3):
            example = Example.from_row(self.examples[number]).slice(start, end)
            random = np.random.default_rng([self.seed, self.epoch, number, start])
            parts += self.row_maker.parts(number, self.augment(example, random), counts)
        if not parts or counts["too_wide"] or not all(map(self._fits_head, parts)):
            return row
        text = text_of_row(row)
        return make_row(text.words(0, row["start"]), parts, text.words(row["end"], len(text.starts)))

    def _fits_head(self, part: Part) -> bool:
        """The head was sized for the data as it is, and a new mention can be longer or deeper."""
        widest = self.config.max_width or len(part.text.starts)
        ranges = [span[:2] for span in part.spans]
        return all(end - start <= widest for start, end in ranges) and all(
            depth < self.config.observed.depth for depth in depths(ranges)
        )
