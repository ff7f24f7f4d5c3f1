"""Which rows train together, and how they become tensors."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from itertools import accumulate
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import DataLoader, Sampler
from transformers import DataCollator, PreTrainedModel
from transformers.trainer_utils import seed_worker

from hf_ner.modeling.chain import IGNORE
from hf_ner.modeling.subwords import Window
from hf_ner.models.base import PretrainedNerModel
from hf_ner.models.loading import first_position
from hf_ner.training.rows import Row

if TYPE_CHECKING:
    from hf_ner.training.arguments import NerTrainingArguments

# Rows are sorted within pools of this many steps, so that batches differ from epoch to epoch.
_STEPS_PER_POOL = 50
# Encoders whose only sense of place is `position_ids`, and which take a (rows, 1, length, length) mask.
_PACKABLE = {"bert", "camembert", "distilbert", "electra", "roberta", "xlm-roberta"}
_WIDE_LAYER = 256
# Packed rows are a multiple of this long, since oneDNN compiles each new shape. So many multiples are tried.
_LENGTH_STEP, _LENGTHS_TRIED = 4, 4
# In a row this long, attention takes about as much time as the rest of a layer.
_ATTENTION_PARITY = 200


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


class RowCollator:
    """Batches the rows that `NerTrainer` makes of labelled text. It is the default; wrap it to change the batches.

    ```python
    collator = RowCollator(model)

    def ignoring_case(rows):
        batch = collator(rows)
        return batch | {"case_ids": batch["case_ids"] * 0}

    NerTrainer(model, args, train_dataset=data["train"], data_collator=ignoring_case)
    ```

    Args:
        model: The one that is trained. A batch has the arguments of its `forward`.
    """

    def __init__(self, model: PretrainedNerModel) -> None:
        self.encoder = model.text_encoder()
        self.first_position = first_position(model.encoder) if can_pack(model.encoder) else None
        self.fits_length = self.first_position is not None and has_wide_layers(model)

    def __call__(self, rows: Sequence[Row]) -> dict[str, Tensor]:
        windows = [window for row in rows for window in row.windows]
        lengths = [length for row in rows for length in row.lengths]
        labels = [torch.tensor(spans or [[IGNORE] * 3]) for row in rows for spans in row.spans]
        batch = {name: torch.from_numpy(array) for name, array in self._stack(windows).items()}
        batch["word_positions"] = pad_sequence(list(batch["word_positions"].split(lengths)), True, -1)
        batch["labels"] = pad_sequence(labels, True, IGNORE)
        for first_text, row in zip(accumulate((len(row.lengths) for row in rows), initial=0), rows, strict=False):
            for text, start, end, chances in row.missing:
                if "missing" not in batch:
                    batch["missing"] = torch.full((len(lengths), max(lengths), len(chances)), -torch.inf)
                batch["missing"][first_text + text, start:end] = chances
        return batch

    def _stack(self, windows: Sequence[Window]) -> dict[str, np.ndarray]:
        """Where the encoder allows it, short windows share a row instead of being padded."""
        lengths = list(map(self.encoder.length, windows))
        if self.first_position is None:
            return self.encoder.stack(windows)
        width = _cheapest_length(lengths, self.encoder.window_size) if self.fits_length else max(lengths)
        places = _pack(lengths, width)
        batch = self.encoder.stack(windows, places, width)
        if max(places)[0] + 1 == len(windows):
            return batch
        window_ids = np.zeros_like(batch["input_ids"])
        position_ids = window_ids + self.first_position
        for number, ((row, column), length) in enumerate(zip(places, lengths, strict=True), start=1):
            window_ids[row, column : column + length] = number
            position_ids[row, column : column + length] += np.arange(length)
        return batch | {"window_ids": window_ids, "position_ids": position_ids}


def train_loader(
    dataset: Any, collator: DataCollator, args: "NerTrainingArguments", batch_size: int, step_size: int
) -> DataLoader:
    """`dataset` has `lengths`, and `step_size` is the number of its items in one optimizer step."""
    lengths = np.asarray(dataset.lengths) * (args.train_sampling_strategy == "group_by_length")
    is_sequential = args.train_sampling_strategy == "sequential"
    return DataLoader(
        dataset,
        batch_size=batch_size,
        sampler=None if is_sequential else SimilarLengthSampler(lengths, step_size, args.order_seed),
        collate_fn=collator,
        drop_last=args.dataloader_drop_last,
        num_workers=args.dataloader_num_workers,
        pin_memory=args.dataloader_pin_memory,
        # Workers that outlive an epoch would go on augmenting as in the first.
        persistent_workers=args.dataloader_persistent_workers and not getattr(dataset, "augment", None),
        prefetch_factor=args.dataloader_prefetch_factor,
        multiprocessing_context=args.dataloader_multiprocessing_context,
        worker_init_fn=partial(seed_worker, num_workers=args.dataloader_num_workers, rank=args.process_index),
    )


def count_words(batch: Mapping[str, Tensor]) -> Tensor:
    """How many words a batch's loss is summed over. It stays on the batch's device, so that nothing waits for it."""
    if "word_positions" in batch:
        return (batch["word_positions"][..., 0] >= 0).sum()
    if batch["labels"].ndim == 2:
        return (batch["labels"] != IGNORE).sum()
    return (batch["word_ids"].amax(1) + 1).sum()


def has_wide_layers(model: PretrainedNerModel) -> bool:
    """Whether matrix products take most of a step, so that bf16 and less padding are worth having."""
    return not model.config.is_bilstm and model.config.encoder_config.hidden_size >= _WIDE_LAYER


def can_pack(encoder: PreTrainedModel) -> bool:
    """Whether windows can share a row and still get exactly the vectors that they would get alone."""
    config = encoder.config
    return config.model_type in _PACKABLE and config._attn_implementation in ("eager", "sdpa")


def _cheapest_length(lengths: Sequence[int], limit: int) -> int:
    """The length of row, up to `limit`, into which the windows pack with the least work for the encoder."""

    def work(width: int) -> int:
        return (max(_pack(lengths, width))[0] + 1) * width * (_ATTENTION_PARITY + width)

    shortest = max(lengths) + -max(lengths) % _LENGTH_STEP
    return min((min(shortest + step * _LENGTH_STEP, limit) for step in range(_LENGTHS_TRIED)), key=work)


def _pack(lengths: Sequence[int], width: int) -> list[tuple[int, int]]:
    """Each window's row and column: longest first, into the first row with room."""
    used: list[int] = []
    places = [(0, 0)] * len(lengths)
    for index in sorted(range(len(lengths)), key=lambda index: -lengths[index]):
        row = next((row for row, taken in enumerate(used) if taken + lengths[index] <= width), len(used))
        if row == len(used):
            used.append(0)
        places[index] = row, used[row]
        used[row] += lengths[index]
    return places
