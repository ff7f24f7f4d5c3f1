"""Self-training: a model labels raw text and goes on training on its surest labels, with noise, round after round."""

import hashlib
import json
import logging
import random
import shutil
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from datasets import Dataset

from hf_ner.data.atomic import atomic_write
from hf_ner.data.example import Example
from hf_ner.data.splits import listed
from hf_ner.data.survey import DatasetStats
from hf_ner.data.texts import read_texts
from hf_ner.evaluation.scores import HISTORY_NAME
from hf_ner.labelling.distillation import NothingToTeachError, Teacher, choose_quota, mix, new_texts
from hf_ner.labelling.pseudo_labels import DEFAULT_CONFIDENCE
from hf_ner.modeling.errors import NerError
from hf_ner.models.classes import MODELS
from hf_ner.training.checkpoints import HOW_TO_RESUME, LABELS_FOLDER
from hf_ner.training.settings import SelfTrainingSettings
from hf_ner.training.trainer import NerTrainer

if TYPE_CHECKING:
    from hf_ner.training.runs import NeuralRun

logger = logging.getLogger(__name__)

# Inside output_dir, until the model is saved.
_ROUNDS_FOLDER = ".self-training"
_RESULT_NAME = "round.json"
# A student that saw the text as its teacher did would learn nothing that the teacher does not know.
_NOISE = {"word_dropout": 0.2, "replace_mentions": 0.3}
_KEPT_SHARE, _GOLD_SHARE = 0.7, 0.2
# A round's steps, against those of the run on the labelled data alone.
_STEPS_SHARE = 0.5
# Beyond this many texts, a random sample of them is used.
_MOST_TEXTS = 100_000


class Round(NamedTuple):
    """A trained model. Round 0 has seen the labelled data alone."""

    number: int
    score: float  # on validation data
    steps: int
    step_size: int


class SelfTraining:
    """The rounds of `run`. Each is a run of its own in a hidden folder, so the same command resumes."""

    def __init__(self, run: "NeuralRun", settings: SelfTrainingSettings, data: Mapping[str, Dataset]) -> None:
        if not len(data.get("validation", ())):
            raise NerError(
                "Self-training checks each round on validation data. Give --validation, or at least 10 labelled "
                "examples and a --validation_share above 0."
            )
        self.run, self.rounds, self.data = run, settings.rounds, data
        self.gold = {name: data[name] for name in ("train", "validation")}
        texts = (read_texts(source, run.text_options, prefer=["train"]) for source in listed(settings.unlabelled))
        self.texts = _sample(new_texts(chain.from_iterable(texts), data), random.Random(run.args.order_seed))
        if not self.texts:
            raise NerError("The unlabelled data has no text that the labelled data does not have already.")
        self.folder = Path(run.args.output_dir, _ROUNDS_FOLDER, self._fingerprint())

    def train(self) -> NerTrainer:
        """Saves the round that is best on validation data, and returns the trainer that has its scores."""
        args, done = self.run.args, list[Round]()
        try:
            for round_ in self._rounds():
                logger.info("Round %d: validation %s %.4f.", round_.number, args.metric_for_best_model, round_.score)
                done.append(round_)
        except NothingToTeachError:
            logger.warning("The model finds no entity in the unlabelled text, so self-training stops here.")
        except KeyboardInterrupt:
            raise KeyboardInterrupt(HOW_TO_RESUME) from None
        best = max(done, key=lambda each: (each.score if args.greater_is_better else -each.score, each.number))
        if best.number:
            logger.info("Keeping round %d.", best.number)
        else:
            logger.warning("No round did as well on validation data, so this is the model of the labelled data alone.")

        folder = self._folder_of(best.number)
        trainer = self.run.trainer(self.data, MODELS[self.run.run.model].from_pretrained(folder))
        trainer.state.log_history = json.loads((folder / HISTORY_NAME).read_bytes())
        trainer.card_settings = {"self-training rounds": best.number, "unlabelled texts": len(self.texts)}
        trainer.finish()
        if args.should_save:
            shutil.rmtree(self.folder.parent)
        return trainer

    def _rounds(self) -> Iterator[Round]:
        yield (first := self._finished(0) or self._train(0, self.gold, self.run))
        steps = max(round(_STEPS_SHARE * first.steps), 1)
        count = min(round((1 - _GOLD_SHARE) * steps * first.step_size), len(self.texts))
        for number in range(1, self.rounds + 1):
            # Each round goes on in the text where the last one stopped.
            texts = (self.texts[((number - 1) * count + index) % len(self.texts)] for index in range(count))
            yield self._finished(number) or self._teach(number, texts, steps)

    def _teach(self, number: int, texts: Iterable[Example], steps: int) -> Round:
        teacher = str(self._folder_of(number - 1))
        quota = choose_quota(_KEPT_SHARE, teacher, None, self.gold["train"])
        with self.run.args.main_process_first(desc="labelling the text"):
            labels = Teacher(teacher, DEFAULT_CONFIDENCE, quota).label(texts, self._folder_of(number) / LABELS_FOLDER)
            data = mix(labels, self.gold, _GOLD_SHARE)
        noise = {name: max(share, self.run.settings.get(name, 0)) for name, share in _NOISE.items()}
        return self._train(number, data, self.run.going_on_from(teacher), max_steps=steps, **noise)

    def _train(self, number: int, data: Mapping[str, Dataset], run: "NeuralRun", **changes: float) -> Round:
        folder = self._folder_of(number)
        own = {"output_dir": folder, "overwrite_output_dir": True, "push_to_hub": False, "resume_from_checkpoint": None}
        trainer = run.changed(**own, **changes).trainer(data)
        trainer.train()
        args = trainer.args
        score = args.best_metric_of(trainer.evaluate())
        result = Round(number, score, trainer.state.max_steps, trainer.get_total_train_batch_size(args))
        if args.should_save:
            with atomic_write(folder / _RESULT_NAME) as file:
                json.dump(result._asdict(), file)
        return result

    def _finished(self, number: int) -> Round | None:
        path = self._folder_of(number) / _RESULT_NAME
        return Round(**json.loads(path.read_bytes())) if path.exists() else None

    def _folder_of(self, number: int) -> Path:
        return self.folder / f"round-{number}"

    def _fingerprint(self) -> str:
        """The rounds that a run with other settings or data left behind are not this run's."""
        digests = [DatasetStats.of(split).digest for split in self.gold.values()]
        settings = {name: value for name, value in self.run.settings.items() if name != "overwrite_output_dir"}
        marks = [self.run.run, sorted(settings.items()), digests, [example.text for example in self.texts]]
        return hashlib.sha256(ascii(marks).encode()).hexdigest()[:16]


def _sample(texts: Iterable[Example], generator: random.Random) -> list[Example]:
    """Up to `_MOST_TEXTS` of them, in random order, from one pass."""
    kept: list[Example] = []
    for seen, text in enumerate(texts):
        if seen < _MOST_TEXTS:
            kept.append(text)
        elif (place := generator.randrange(seen + 1)) < _MOST_TEXTS:
            kept[place] = text
    generator.shuffle(kept)
    return kept
