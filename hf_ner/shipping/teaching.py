"""Training a student on what its teacher gives for unlabelled text, within a number of steps and a time."""

import heapq
import logging
import random
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from itertools import chain, islice
from typing import cast

import numpy as np
import torch
from torch import Tensor, nn
from tqdm.auto import tqdm
from transformers import PreTrainedModel

from hf_ner.data.example import Example
from hf_ner.data.options import ReadOptions
from hf_ner.data.splits import Source, Sources, listed
from hf_ner.data.texts import read_texts
from hf_ner.kernels.cpu_layers import has_native_bf16
from hf_ner.kernels.memory import keep_freed_memory
from hf_ner.labelling.distillation import new_texts
from hf_ner.modeling.errors import NerError
from hf_ner.modeling.windows import batches_by_length, buffers, passages
from hf_ner.models.base import PretrainedNerModel
from hf_ner.taggers.loading import load_model
from hf_ner.taggers.stock import StockModel
from hf_ner.training.optimizer import clip_within_step

logger = logging.getLogger(__name__)

Network = PretrainedNerModel | StockModel
Inputs = dict[str, Tensor]
Passage = list[Example]  # texts that are read together
Lesson = tuple[Inputs, list[Tensor]]  # a batch, and what the student should give for it

# These bound the memory that the text takes, and the teacher's outputs.
_MAX_PASSAGES, _KEPT_LESSONS = 200_000, 300
# A teacher's pass costs as much as a student's step, so each lesson is used this often.
_USES = 3
_POOL_CHARACTERS = 200_000
_BATCH_SUBWORDS = 1024
# For a hidden size of 768. A narrower encoder takes a higher one.
_LEARNING_RATE = 1e-4
_WARMUP = 0.1


def encoder_of(model: Network) -> PreTrainedModel:
    return model.network.base_model if isinstance(model, StockModel) else model.encoder


def load_teacher(name: Source) -> Network:
    """The model in fp32, on a GPU if there is one."""
    model = cast(Network, load_model(name, dtype="float32"))
    if model.config.is_bilstm:
        raise NerError(f"{name} is a BiLSTM, and this needs a transformer. Run it as it is, with hf_ner.load.")
    return model.to("cuda" if torch.cuda.is_available() else "cpu")


def mixed_precision(device: torch.device) -> AbstractContextManager[object]:
    return torch.autocast(device.type, torch.bfloat16, enabled=has_native_bf16(device))


def read_passages(
    sources: Sources, options: ReadOptions, validation: Sequence[Example], whole_documents: bool | None
) -> list[Passage]:
    """The texts in random order, each alone or with its neighbours. A student must not have seen the `validation`."""
    read = chain.from_iterable(read_texts(source, options, prefer=("train",)) for source in listed(sources))
    texts = new_texts(read, {"validation": {"text": [example.text for example in validation]}})
    texts = (text for text in texts if any(map(str.isalnum, text.text)))
    runs = passages(texts, lambda text: text.document_id if whole_documents else None, lambda text: len(text.text))
    order = random.Random(0)
    drawn = heapq.nsmallest(_MAX_PASSAGES, runs, key=lambda _: order.random())
    if not drawn:
        raise NerError("The unlabelled data has no text that the validation data does not have. Give other text.")
    if len(drawn) == _MAX_PASSAGES:
        logger.info("Distilling on a random %s of the unlabelled texts.", f"{_MAX_PASSAGES:,}")
    return drawn


def pools(texts: Iterable[Passage]) -> Iterator[list[Passage]]:
    """Enough text at a time to sort into batches. A short run never reads the rest."""
    return buffers(texts, lambda passage: sum(len(example.text) for example in passage), _POOL_CHARACTERS)


def shuffled_batches(lengths: Sequence[int]) -> list[list[int]]:
    """The indices of some rows, in batches that need next to no padding."""
    batches = list(batches_by_length(lengths, _BATCH_SUBWORDS))
    random.Random(0).shuffle(batches)
    return batches


def as_tensors(arrays: Mapping[str, np.ndarray], device: torch.device) -> Inputs:
    return {name: torch.as_tensor(array, device=device) for name, array in arrays.items()}


def repeated(read: Callable[[], Iterator[Lesson]]) -> Iterator[Lesson]:
    """Lessons without end, from pass after pass of `read`. None is made before it is needed."""
    while True:
        lessons = read()
        for first in lessons:
            kept = []
            for lesson in chain([first], islice(lessons, _KEPT_LESSONS - 1)):
                kept.append(lesson)
                yield lesson
            yield from kept * (_USES - 1)


@keep_freed_memory()
def teach(
    student: nn.Module,
    encoder: PreTrainedModel,
    lessons: Iterator[Lesson],
    loss: Callable[[Inputs, list[Tensor]], Tensor],
    steps: int,
    *,
    deadline: float = float("inf"),
    head_lr_multiplier: float = 1,
) -> int:
    """Trains on the next `steps` lessons, or on as many as it returns if `time.monotonic` reaches the `deadline`.

    Either way the learning rate falls to 0 at the end. The embeddings of the `encoder` stay as they are, so that
    subwords which the text lacks still fit the others.
    """
    student.requires_grad_(True)
    encoder.get_input_embeddings().requires_grad_(False)
    own = dict.fromkeys(encoder.parameters())
    head = [weight for weight in student.parameters() if weight not in own]
    peak = _LEARNING_RATE * 768 / encoder.config.hidden_size
    groups = [{"params": list(own), "peak": peak}, {"params": head, "peak": peak * head_lr_multiplier}]
    optimizer = torch.optim.AdamW(groups, betas=(0.9, 0.98), weight_decay=0, fused=True)
    start = time.monotonic()
    for step in tqdm(range(steps), "Distilling", unit=" steps", leave=False, disable=None):
        if (now := time.monotonic()) >= deadline:
            return step
        progress = max((step + 0.5) / steps, (now - start) / (deadline - start))
        for group in optimizer.param_groups:
            group["lr"] = group["peak"] * min(progress / _WARMUP, (1 - progress) / (1 - _WARMUP))
        inputs, targets = next(lessons)
        with mixed_precision(encoder.device):
            value = loss(inputs, targets)
        value.backward()
        clip_within_step(optimizer, 1.0)
        optimizer.step()
        optimizer.zero_grad()
    return steps
