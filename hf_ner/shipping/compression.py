"""The fastest model within a loss of F1: pruned, distilled from the original, and in int8."""

import logging
import math
import tempfile
import time
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import mse_loss

from hf_ner.data.example import Example
from hf_ner.data.options import ReadOptions
from hf_ner.data.splits import Source, Sources
from hf_ner.data.tagging import ColumnText, predictions
from hf_ner.evaluation.analysis import JudgedText
from hf_ner.evaluation.scores import tally
from hf_ner.evaluation.tables import Table, format_table
from hf_ner.evaluation.uncertainty import paired_error
from hf_ner.extras import check_installed
from hf_ner.modeling.entities import Recognizer
from hf_ner.modeling.errors import NerError
from hf_ner.modeling.subwords import join_texts
from hf_ner.modeling.text import split_words
from hf_ner.shipping.cards import CARD_NAME
from hf_ner.shipping.export import check_baseline, check_original, export_card, read_validation, write_export
from hf_ner.shipping.plain import save_plain, student_card
from hf_ner.shipping.pruning import Size, Sizes, layers_of, prune, recording
from hf_ner.shipping.saving import model_folder, writing_model
from hf_ner.shipping.teaching import (
    Inputs,
    Lesson,
    Network,
    Passage,
    as_tensors,
    encoder_of,
    load_teacher,
    mixed_precision,
    pools,
    read_passages,
    repeated,
    shuffled_batches,
    teach,
)
from hf_ner.taggers.loading import load
from hf_ner.taggers.stock import StockModel

logger = logging.getLogger(__name__)

# Shares of the original's multiplications. Each size is pruned from the one before it.
_SHARES = (0.56, 0.42, 0.31, 0.23, 0.16, 0.11, 0.07, 0.04)
_SHARE_IF_ALL_MISS = 0.75
_SAMPLE_BATCHES = 12
# The teacher may know the text by heart. This share of random subwords shows what it does with the unfamiliar.
_NOISE = 0.1
# The student also keeps near the teacher's hidden states, at these shares of the teacher's depth.
_MATCHED_DEPTHS, _STATES_WEIGHT = (0.25, 0.5), 0.25
# A round of training starts this short, and each miss doubles it.
_FIRST_STEPS, _MOST_STEPS = 100, 3200
# With more points than this still to gain, a size is given up unless the last round halved them.
_FAR = 1.0
_INT8_COST = 0.5


class Trial(NamedTuple):
    """A model that was scored on the validation data. `f1`, its `loss` and that one's standard `error` are points."""

    layers: int
    units: int
    work: float
    steps: int
    int8: bool
    words_per_second: float
    f1: float
    loss: float
    error: float

    def __str__(self) -> str:
        return (
            f"{self.layers} × {self.units} units{' in int8' if self.int8 else ''}: "
            f"{self.words_per_second:,.0f} words/s, F1 {self.f1:.2f}, a loss of {self.loss:.2f} ± {self.error:.2f}"
        )


class Compression(NamedTuple):
    """All that `compress` tried, from the original to the model that it wrote. It prints as a table."""

    trials: list[Trial]

    def __str__(self) -> str:
        rows = [
            [
                f"{trial.layers} × {trial.units}{', int8' if trial.int8 else ''}",
                f"{trial.work:.0%}",
                trial.steps,
                round(trial.words_per_second),
                f"{trial.words_per_second / self.trials[0].words_per_second:.1f}×",
                f"{trial.f1:.2f}",
                f"{trial.loss:.2f} ± {trial.error:.2f}",
            ]
            for trial in self.trials
        ]
        return format_table(Table(["layers × units", "work", "steps", "words/s", "speed", "F1", "loss"], rows))


def compress(
    model: Source,
    out: Source,
    *,
    unlabelled: Sources,
    validation: "Sources | list[Example]",
    max_f1_loss: float = 0.5,
    max_minutes: float = 45,
    int8: bool = True,
    **options: Any,
) -> Compression:
    """Writes the fastest version of a model that keeps its F1, for when an int8 export is not fast enough.

    It prunes to ever smaller sizes, distils each from the original, and stops at the first that misses. The best of
    several tries looks better on the validation data than it is, so the loss must fit with a margin for chance.

    ```python
    print(hf_ner.compress("out", "out-small", unlabelled="letters.txt", validation="dev.conll"))
    ```

    Args:
        model: The folder or Hub name of one of our neural models, or of a stock token classifier.
        out: A new folder, which `hf_ner.load` opens. It appears whole or not at all.
        unlabelled: Text like that which the model will read, such as its training data. Labels are not used.
        validation: Labelled text to compare with the original on.
        max_f1_loss: The most F1, in points out of 100, that may be lost.
        max_minutes: Stop training after this long, and write the best model so far.
        int8: Write an int8 ONNX export, for CPUs. Otherwise the result is a model of the original's class.
        options: The arguments of `ReadOptions`.
    """
    deadline, reading = time.monotonic() + 60 * max_minutes, ReadOptions(**options)
    if not max_minutes > 0:
        raise NerError(f"max_minutes must be more than 0, not {max_minutes}.")
    if int8:
        check_installed("onnx", "onnx_ir", "onnxruntime", "onnxscript", extra="onnx")
    check_original(model, max_f1_loss)
    if (folder := model_folder(out)).exists() and any(folder.iterdir()):
        raise NerError(f"{out} is not empty. Give a new folder.")
    examples = read_validation(validation, reading)
    original = load_teacher(model)
    texts = read_passages(unlabelled, reading, examples, original.config.document_context)
    with writing_model(out) as staging:
        search = _Search(original, texts, examples, max_f1_loss, deadline)
        if search.sizes.can_shrink:
            search.shrink(_SHARES)
            if len(search.passed) == 1:
                search.shrink([_SHARE_IF_ALL_MISS])
        search.write_fastest(staging, int8)
    return Compression(search.trials)


class _Search:
    def __init__(
        self,
        original: Network,
        texts: Sequence[Passage],
        validation: Sequence[Example],
        budget: float,
        deadline: float,
    ) -> None:
        self.original, self.validation, self.budget, self.deadline = original, validation, budget, deadline
        self.sizes, self.trials, self.steps = Sizes(original), list[Trial](), _FIRST_STEPS
        self.words = sum(len(example.words or split_words(example.text)) for example in validation)
        self.passed = [(original, self._score(Recognizer(original.tagger()), self.sizes.full, 0))]
        lessons = repeated(partial(_lessons, original, texts, np.random.default_rng(0)))
        self.sample = list(islice(lessons, _SAMPLE_BATCHES if self.sizes.can_shrink else 0))
        self.lessons = chain(self.sample, lessons)

    def shrink(self, shares: Sequence[float]) -> None:
        """Goes down through `shares` of the work until one misses the budget, or time is up."""
        for share in shares:
            parent, last = self.passed[-1]
            size = self.sizes.nearest(share, within=Size(last.layers, last.units))
            if self.sizes.work(size) > 0.9 * last.work:  # A small encoder has few sizes.
                continue
            student = prune(parent, size, [inputs for inputs, _ in self.sample])
            # Until a size has needed training, the next may not either.
            trial = None if last.steps else self._score(Recognizer(student.tagger()), size, 0)
            if trial is None or self._excess(trial) > 0:
                trial = self._train_to_budget(student, size)
            if trial is None:
                return
            self.passed.append((student, trial))
            if self._is_late():
                return

    def write_fastest(self, folder: Path, int8: bool) -> None:
        """Scores the models that passed as they are saved, fastest first, and keeps the first that passes again."""
        choices = [(trial.work, False, model, trial) for model, trial in self.passed[1:]]
        choices += [(trial.work * _INT8_COST, True, model, trial) for model, trial in self.passed if int8]
        for _, quantizes, model, trial in sorted(choices, key=lambda choice: choice[0]):
            with tempfile.TemporaryDirectory(dir=folder.parent) as draft:
                if quantizes:
                    write_export(model.cpu(), Path(draft), True, [example.text for example in self.validation])
                else:
                    _save(model, Path(draft))
                trial = self._score(load(draft), Size(trial.layers, trial.units), trial.steps, quantizes)
                if self._excess(trial) <= 0:
                    for file in Path(draft).iterdir():
                        file.rename(folder / file.name)
                    (folder / CARD_NAME).write_text(self._card(trial), encoding="utf-8", newline="\n")
                    return
        raise NerError(
            f"No faster model keeps its loss, with a margin for chance, within {self.budget:g} points, so nothing "
            f"was written. Give more text or more minutes, or raise --max_f1_loss.\n\n{Compression(self.trials)}"
        )

    def _train_to_budget(self, student: Network, size: Size) -> Trial | None:
        """Distils in rounds, and gives the first trial that passes, if any does."""

        def loss(inputs: Inputs, targets: list[Tensor]) -> Tensor:
            pairs = zip(_outputs(student, inputs, self.sizes.full.layers), targets, strict=False)
            features, *states = (mse_loss(own.float(), target.float()) / target.var() for own, target in pairs)
            return features + _STATES_WEIGHT * sum(states)

        trained, excess = 0, math.inf
        while self.steps <= _MOST_STEPS and not self._is_late():
            trained += teach(student, encoder_of(student), self.lessons, loss, self.steps, deadline=self.deadline)
            trial = self._score(Recognizer(student.tagger()), size, trained)
            earlier, excess = excess, self._excess(trial)
            if excess <= 0:
                return trial
            if excess > max(_FAR, earlier / 2):
                break
            self.steps *= 2
        self.steps = _FIRST_STEPS
        return None

    def _score(self, ner: Recognizer, size: Size, steps: int, int8: bool = False) -> Trial:
        ner(self.validation[0].text)  # The first call sets things up.
        start = time.perf_counter()
        tagged = list(predictions(ner, self.validation))
        speed = self.words / (time.perf_counter() - start)
        judged, f1 = [JudgedText.judge(*pair) for pair in tagged], 100 * tally(tagged).agreement
        if not self.trials:
            check_baseline(tagged, self.original.config, self.budget)
            self.baseline = judged
        loss = self.trials[0].f1 - f1 if self.trials else 0.0
        error = 100 * paired_error(self.baseline, judged)
        self.trials.append(trial := Trial(*size, self.sizes.work(size), steps, int8, speed, f1, loss, error))
        logger.info("%s.", trial)
        return trial

    def _is_late(self) -> bool:
        return time.monotonic() >= self.deadline

    def _excess(self, trial: Trial) -> float:
        # On a small validation set the error alone would use up the budget, and nothing could pass.
        return trial.loss + min(trial.error, self.budget / 2) - self.budget

    def _card(self, trial: Trial) -> str:
        checked = (
            f"It has {trial.layers} × {trial.units} feed-forward units, and {trial.work:.0%} of the "
            f"original's multiplications. Its F1 is {trial.f1:.2f}, and the original's {self.trials[0].f1:.2f}"
        )
        if trial.int8:
            return export_card(self.original.config, "int8", checked, self.original.tokenizer.is_fast)
        return student_card(self.original.config, checked, "import hf_ner\n\nner = hf_ner.load(FOLDER_OR_REPO)")


def _lessons(teacher: Network, texts: Iterable[Passage], random: np.random.Generator) -> Iterator[Lesson]:
    """Batches of `texts` as the pipeline would read them, with some subwords swapped, and the teacher's outputs."""
    encoder, tokenizer = teacher.text_encoder(), teacher.tokenizer
    ordinary = np.setdiff1d(np.arange(tokenizer.vocab_size), tokenizer.all_special_ids)
    for pool in pools(texts):
        documents = ([ColumnText.from_example(text) for text in passage] for passage in pool)
        joined = (join_texts([encoder.encode(text, encoder.split(text)) for text in texts]) for texts in documents)
        windows = [window for text in joined for window in encoder.cut(text)]
        for batch in shuffled_batches(list(map(encoder.length, windows))):
            arrays = encoder.stack([windows[index] for index in batch])
            ids = arrays["input_ids"]
            is_swapped = (random.random(ids.shape) < _NOISE) & ~np.isin(ids, tokenizer.all_special_ids)
            ids[is_swapped] = random.choice(ordinary, is_swapped.sum())
            inputs = as_tensors(arrays, teacher.device)
            with torch.no_grad(), mixed_precision(teacher.device):
                features, *states = _outputs(teacher, inputs, encoder_of(teacher).config.num_hidden_layers)
            yield inputs, [features, *(state.bfloat16() for state in states)]


def _outputs(model: Network, inputs: Inputs, full_depth: int) -> list[Tensor]:
    """The features that the head decodes, and the hidden states at those of the matched layers that `model` has."""
    depths = {math.ceil(share * full_depth) for share in _MATCHED_DEPTHS}
    layers = [layer for depth, layer in enumerate(layers_of(encoder_of(model)), start=1) if depth in depths]
    with recording(layers) as calls:
        return [model.encode(**inputs)[0], *(calls[layer][1] for layer in layers)]


def _save(model: Network, folder: Path) -> None:
    if isinstance(model, StockModel):
        save_plain(model.network, model.tokenizer, folder)
    else:
        model.save_pretrained(folder)
