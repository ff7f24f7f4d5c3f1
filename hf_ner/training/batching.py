"""Which rows train together, and how they become tensors."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import Sampler

from hf_ner.modeling.subwords import EncodedText
from hf_ner.modeling.windows import Windowing

# Rows are sorted within pools of this many steps, so that batches differ from epoch to epoch.
_STEPS_PER_POOL = 50


class SimilarLengthSampler(Sampler[int]):
    """Shuffles so that the rows of each optimizer step are about equally long, and the steps come in random order.

    The order depends on the size of a whole step alone, not on how devices and accumulation share it.
    """

    def __init__(self, lengths: np.ndarray, step_size: int, seed: int, steps_per_pool: int = _STEPS_PER_POOL) -> None:
        self.lengths = lengths
        self.step_size = step_size
        self.seed = seed
        self.pool_size = step_size * steps_per_pool
        self.epoch = 0

    def __len__(self) -> int:
        return len(self.lengths)

    def __iter__(self) -> Iterator[int]:
        random = np.random.default_rng([self.seed, self.epoch])
        shuffled = random.permutation(len(self))
        whole, rest = np.split(shuffled, [len(self) - len(self) % self.step_size])
        by_length = whole[np.lexsort((self.lengths[whole], np.arange(len(whole)) // self.pool_size))]
        steps = random.permutation(by_length.reshape(-1, self.step_size))
        return map(int, np.concatenate([steps.ravel(), rest]))


@dataclass(frozen=True)
class Collator:
    windowing: Windowing
    pack: bool

    def __call__(self, rows: Sequence[dict[str, Any]]) -> dict[str, Tensor]:
        windows = [
            window
            for row in rows
            for window in self.windowing.cut(
                EncodedText(np.asarray(row["pieces"]), np.asarray(row["bounds"])), row["start"], row["end"]
            )
        ]
        lengths = torch.tensor([row["end"] - row["start"] for row in rows])
        spans = [
            (index, *row["spans"][first : first + 3])
            for index, row in enumerate(rows)
            for first in range(0, len(row["spans"]), 3)
        ]
        return self.windowing.stack(windows, pack=self.pack) | {
            "word_mask": torch.arange(int(lengths.max())) < lengths[:, None],
            "spans": torch.tensor(spans, dtype=torch.long).view(-1, 4),
        }
