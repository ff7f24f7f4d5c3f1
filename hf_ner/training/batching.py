"""Which rows train together, and how they become tensors."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import Sampler

from hf_ner.modeling.chain import IGNORE
from hf_ner.modeling.subwords import TextEncoder, Window
from hf_ner.training.rows import records, text_of_row

# Rows are sorted within pools of this many steps, so that batches differ from epoch to epoch.
_STEPS_PER_POOL = 50
# Encoders whose only sense of place is `position_ids`, and which take a (rows, 1, length, length) mask.
_PACKABLE = {"bert", "camembert", "distilbert", "electra", "roberta", "xlm-roberta"}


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
    encoder: TextEncoder
    first_position: int | None  # the encoder's, if short windows may share a row
    missing: Tensor  # (kinds, labels), as `Gaps` has it
    refresh: Callable[[dict[str, Any]], dict[str, Any]] | None = None

    def __call__(self, rows: Sequence[dict[str, Any]]) -> dict[str, Tensor]:
        rows = list(map(self.refresh, rows)) if self.refresh else rows
        windows = [window for row in rows for window in self.encoder.cut(text_of_row(row), row["start"], row["end"])]
        lengths: list[int] = []
        spans: list[list[list[int]]] = []
        gaps = []
        for row in rows:
            spans += [[] for _ in row["text_lengths"]]
            for text, *span in records(row["spans"], 4):
                spans[len(lengths) + text].append(span)
            gaps += [(len(lengths) + text, *gap) for text, *gap in records(row["gaps"], 4)]
            lengths += row["text_lengths"]
        batch = {name: torch.from_numpy(array) for name, array in self.stack(windows).items()}
        batch["word_positions"] = pad_sequence(list(batch["word_positions"].split(lengths)), True, -1)
        batch["labels"] = pad_sequence([torch.tensor(own or [[IGNORE] * 3]) for own in spans], True, IGNORE)
        if gaps:
            batch["missing"] = torch.full((len(lengths), max(lengths), self.missing.shape[1]), -torch.inf)
            for text, start, end, kind in gaps:
                batch["missing"][text, start:end] = self.missing[kind]
        return batch

    def stack(self, windows: Sequence[Window]) -> dict[str, np.ndarray]:
        """Where the encoder allows it, short windows share a row instead of being padded."""
        lengths = list(map(self.encoder.length, windows))
        places = _pack(lengths)
        if self.first_position is None or max(places)[0] + 1 == len(windows):
            return self.encoder.stack(windows, () if self.first_position is None else places)
        batch = self.encoder.stack(windows, places)
        window_ids = np.zeros_like(batch["input_ids"])
        position_ids = window_ids + self.first_position
        for number, ((row, column), length) in enumerate(zip(places, lengths, strict=True), start=1):
            window_ids[row, column : column + length] = number
            position_ids[row, column : column + length] += np.arange(length)
        return batch | {"window_ids": window_ids, "position_ids": position_ids}


def can_pack(encoder: Any) -> bool:
    """Whether windows can share a row and still get exactly the vectors that they would get alone."""
    config = encoder.config
    return config.model_type in _PACKABLE and config._attn_implementation in ("eager", "sdpa")


def _pack(lengths: Sequence[int]) -> list[tuple[int, int]]:
    """Each window's row and column: longest first, into the first row with room."""
    used: list[int] = []
    places, width = [(0, 0)] * len(lengths), max(lengths)
    for index in sorted(range(len(lengths)), key=lambda index: -lengths[index]):
        row = next((row for row, taken in enumerate(used) if taken + lengths[index] <= width), len(used))
        if row == len(used):
            used.append(0)
        places[index] = row, used[row]
        used[row] += lengths[index]
    return places
