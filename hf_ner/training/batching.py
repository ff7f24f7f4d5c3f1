"""Which rows train together, and how they become tensors."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import Sampler

from hf_ner.modeling.windows import Windowing
from hf_ner.training.rows import records, text_of_row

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
    missing: Tensor  # (kinds, labels), as `Gaps` has it
    refresh: Callable[[dict[str, Any]], dict[str, Any]] | None = None

    def __call__(self, rows: Sequence[dict[str, Any]]) -> dict[str, Tensor]:
        rows = list(map(self.refresh, rows)) if self.refresh else rows
        windows = [window for row in rows for window in self.windowing.cut(text_of_row(row), row["start"], row["end"])]
        lengths: list[int] = []
        spans, gaps = [], []
        for row in rows:
            spans += [(len(lengths) + text, *span) for text, *span in records(row["spans"], 4)]
            gaps += [(len(lengths) + text, *gap) for text, *gap in records(row["gaps"], 4)]
            lengths += row["text_lengths"]
        batch = self.windowing.stack(windows, pack=self.pack) | {
            "word_mask": torch.arange(max(lengths)) < torch.tensor(lengths)[:, None],
            "spans": torch.tensor(spans, dtype=torch.long).view(-1, 4),
        }
        if gaps:
            batch["missing"] = torch.full((len(lengths), max(lengths), self.missing.shape[1]), -torch.inf)
            for text, start, end, kind in gaps:
                batch["missing"][text, start:end] = self.missing[kind]
        return batch
