"""Batching tokenized texts with span labels, for the stock `Trainer`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from hf_ner.modeling.chain import IGNORE
from hf_ner.modeling.errors import NerError

# The inputs that run along the subwords and that a tokenizer cannot pad, with their padding.
_PADDING = {"word_ids": -1, "case_ids": 0, "boundary_ids": 0, "labels": IGNORE}


@dataclass
class DataCollatorForNer:
    """Use it in place of `DataCollatorForTokenClassification` for span labels, `word_ids` or `case_ids`.

    ```python
    encoding = tokenizer(["New", "York", "Post"], is_split_into_words=True)
    example = {**encoding, "word_ids": encoding.word_ids(), "labels": [[0, 3, 0], [0, 2, 1]]}
    loss = model(**DataCollatorForNer(tokenizer)([example])).loss
    ```

    An example's `labels` are a tag for each subword, or else spans: each is its first word, the word after its last,
    and its type's index in `model.config.labels`. Spans need `word_ids`.

    Args:
        tokenizer: The one that made the examples.
        pad_to_multiple_of: Pads each batch to a multiple of this length.
    """

    tokenizer: Any
    pad_to_multiple_of: int | None = None

    def __call__(self, examples: Sequence[Mapping[str, Any]]) -> dict[str, Tensor]:
        tokenized = [{name: value for name, value in each.items() if name not in _PADDING} for each in examples]
        options = {"padding_side": "right", "pad_to_multiple_of": self.pad_to_multiple_of, "return_tensors": "pt"}
        batch = dict(self.tokenizer.pad(tokenized, **options))
        for name in _PADDING.keys() & examples[0].keys():
            rows = [
                torch.as_tensor([-1 if item is None else item for item in _listed(each[name])]) for each in examples
            ]
            if name == "labels" and all(row.ndim == 2 or not len(row) for row in rows):
                batch[name] = _pad_spans(rows, examples)
            else:
                batch[name] = torch.full_like(batch["input_ids"], _PADDING[name])
                for padded, row in zip(batch[name], rows, strict=True):
                    padded[: len(row)] = row
        return batch


def _listed(values: Any) -> list[Any]:
    return values.tolist() if hasattr(values, "tolist") else list(values)


def _pad_spans(rows: Sequence[Tensor], examples: Sequence[Mapping[str, Any]]) -> Tensor:
    if "word_ids" not in examples[0]:
        raise NerError('Spans count words, so each example needs "word_ids": add those of the tokenizer\'s encoding.')
    for spans, example in zip(rows, examples, strict=True):
        words = 1 + max((word for word in _listed(example["word_ids"]) if word is not None), default=-1)
        for start, end, label in spans.tolist():
            if not 0 <= start < end <= words:
                raise NerError(
                    f"The span {[start, end, label]} is not within its text's {words} words. Its end is the word after "
                    "its last. If the tokenizer cut the text short, use NerTrainer, which takes any length."
                )
    padded = [spans if len(spans) else torch.full((1, 3), IGNORE) for spans in rows]
    return pad_sequence(padded, batch_first=True, padding_value=IGNORE)
