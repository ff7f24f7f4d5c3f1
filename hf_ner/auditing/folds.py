"""Training a model for each fold of the data, on all the other folds."""

import logging
import math
import random
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from datasets import Dataset

from hf_ner.auditing.judges import ClassicJudge, Judge, NeuralJudge
from hf_ner.classic.options import OPTIONS as CLASSIC_OPTIONS
from hf_ner.classic.training import fit_classic
from hf_ner.data.dataset import FEATURES, FEATURES_WITH_FRAGMENTS
from hf_ner.data.example import Example
from hf_ner.data.splitting import text_key
from hf_ner.modeling.errors import NerError
from hf_ner.training.runs import NeuralRun, take_classic_options
from hf_ner.training.settings import RunSettings, refuse_leftovers, take

logger = logging.getLogger(__name__)

Learner = Callable[[Sequence[Example]], Judge]

# A model that trains for long learns the mistakes too. So it gets this many epochs, or enough for this many steps.
_EPOCHS, _STEPS = 3, 300
_TO_THE_END = {"eval_strategy": "no", "save_strategy": "no", "load_best_model_at_end": False}


def deal(examples: Sequence[Example], count: int, seed: int) -> list[list[int]]:
    """The numbers of the examples in each of up to `count` folds, of about the same size and in whole documents."""
    has_documents = len({example.document_id for example in examples}) > 1
    groups: dict[Hashable, list[int]] = defaultdict(list)
    for number, example in enumerate(examples):
        groups[(has_documents and example.document_id) or text_key(example.text)].append(number)
    if len(groups) < 2:
        raise NerError("An audit checks each text by a model of the others, and there is only one. Give more data.")
    sizes = {key: sum(len(examples[number].text) + 1 for number in group) for key, group in groups.items()}
    folds, totals = [list[int]() for _ in range(min(count, len(groups)))], [0] * min(count, len(groups))
    # Large groups go first, so that small ones can even the folds out.
    for key in sorted(random.Random(seed).sample(list(groups), len(groups)), key=lambda key: -sizes[key].bit_length()):
        smallest = totals.index(min(totals))
        folds[smallest] += groups[key]
        totals[smallest] += sizes[key]
    return list(map(sorted, folds))


def outside(examples: Sequence[Example], fold: Sequence[int]) -> list[Example]:
    """What the model of `fold` learns from. Another document's copy of one of its texts would give the labels away."""
    held_out = {text_key(examples[number].text) for number in fold}
    return [example for example in examples if text_key(example.text) not in held_out]


def learner(settings: dict[str, Any], examples: Sequence[Example], folder: Path) -> Learner:
    """What trains a model as `settings` say, once they are checked. A neural one passes through `folder`."""
    names_model, run = "model" in settings, RunSettings(**take(settings, RunSettings))
    if run.model in CLASSIC_OPTIONS:
        options = take_classic_options(run, settings)
        refuse_leftovers(settings.keys() - {"seed"})
        return lambda own: ClassicJudge(fit_classic(run.model, own, options)[0], options.flatten)
    neural = NeuralRun(run, settings | _TO_THE_END | {"output_dir": folder, "overwrite_output_dir": True})
    return partial(_train_neural, neural if names_model else neural.suited_to(_as_dataset(examples)))


def _train_neural(run: NeuralRun, examples: Sequence[Example]) -> Judge:
    trainer = run.trainer({"train": _as_dataset(examples)})
    args, config = trainer.args, trainer.ner_model.config
    # The others need all of their usual steps.
    learns_fast = not (config.nested or config.is_bilstm or run.peft_config)
    if learns_fast and not run.settings.keys() & {"num_train_epochs", "preset"}:
        steps = len(trainer.train_dataset) / trainer.get_total_train_batch_size(args)
        args.num_train_epochs = min(args.num_train_epochs or _EPOCHS, max(_EPOCHS, math.ceil(_STEPS / steps)))
    trainer.train()
    return NeuralJudge(trainer.ner_model, args.flatten)


def _as_dataset(examples: Sequence[Example]) -> Dataset:
    features = FEATURES_WITH_FRAGMENTS if any(example.has_fragments for example in examples) else FEATURES
    return Dataset.from_list([example.to_row() for example in examples], features)
