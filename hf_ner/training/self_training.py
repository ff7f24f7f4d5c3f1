"""Self-training: a model labels raw text and goes on training on its surest labels, with noise, round after round."""

import hashlib
import json
import logging
import shutil
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain
from math import ceil
from pathlib import Path
from random import Random
from typing import TYPE_CHECKING, NamedTuple

from datasets import Dataset

from hf_ner.data.atomic import atomic_write
from hf_ner.data.example import Example
from hf_ner.data.splits import listed
from hf_ner.data.survey import DatasetStats
from hf_ner.data.texts import read_texts
from hf_ner.evaluation.scores import HISTORY_NAME
from hf_ner.labelling.distillation import NothingToTeachError, Teacher, choose_quota, mix, new_texts, sample
from hf_ner.modeling.errors import NerError
from hf_ner.models.base import PretrainedNerModel
from hf_ner.models.classes import MODELS
from hf_ner.models.loading import read_config
from hf_ner.training.checkpoints import HOW_TO_RESUME, LABELS_FOLDER
from hf_ner.training.settings import SelfTrainingSettings
from hf_ner.training.trainer import NerTrainer

if TYPE_CHECKING:
    from hf_ner.training.runs import NeuralRun

logger = logging.getLogger(__name__)

# Inside output_dir, until the model is saved.
_ROUNDS_FOLDER = ".self-training"
_RESULT_NAME = "stage.json"
# A student that saw the text as its teacher did would learn nothing that the teacher does not know.
_NOISE = {"word_dropout": 0.15, "replace_mentions": 0.2}
_KEPT_SHARE, _CONFIDENCE, _GOLD_SHARE = 0.7, 0.9, 0.2
# Against the first run: a round's steps, and the steps and the rate of the last pass over the labelled data.
_ROUND_STEPS, _LAST_STEPS, _LAST_RATE = 0.5, 0.15, 0.4
# A small validation set would choose among a stage's epochs by chance.
_TO_THE_END = {"eval_strategy": "no", "load_best_model_at_end": False}
# Beyond this many texts, a random sample of them is used.
_MOST_TEXTS = 100_000


class Stage(NamedTuple):
    """A model on the way, in a folder of that name."""

    name: str
    score: float  # on validation data
    steps: int
    step_size: int
    learning_rate: float


class SelfTraining:
    """The stages of `run`. Each is saved in a hidden folder, so the same command resumes."""

    def __init__(self, run: "NeuralRun", settings: SelfTrainingSettings, data: Mapping[str, Dataset]) -> None:
        if not len(data.get("validation", ())):
            raise NerError(
                "Self-training checks each round on validation data. Give --validation, or at least 10 labelled "
                "examples and a --validation_share above 0."
            )
        self.run, self.rounds, self.data = run, settings.rounds, data
        self.gold = {name: data[name] for name in ("train", "validation")}
        texts = (read_texts(source, run.text_options, prefer=["train"]) for source in listed(settings.unlabelled))
        self.texts = sample(new_texts(chain.from_iterable(texts), data), _MOST_TEXTS, Random(run.args.order_seed))
        if not self.texts:
            raise NerError("The unlabelled data has no text that the labelled data does not have already.")
        self.folder = Path(run.args.output_dir, _ROUNDS_FOLDER, self._fingerprint())

    def train(self) -> NerTrainer:
        """Saves the first candidate that validates as well as plain training. Returns the trainer with its scores."""
        args = self.run.args
        try:
            plain = self._finished("plain") or self._train("plain", self.gold, self.run)
            sign = 1 if args.greater_is_better else -1
            kept = next((each for each in self._candidates(plain) if sign * (each.score - plain.score) >= 0), plain)
        except KeyboardInterrupt:
            raise KeyboardInterrupt(HOW_TO_RESUME) from None
        if kept is plain:
            logger.warning("Self-training did not help on validation data, so this is the model of plain training.")
        else:
            logger.info("Keeping the self-trained model (%s).", kept.name)

        model = self._load(kept)
        # The rounds' noise would otherwise go on into any further training.
        model.config.word_dropout = read_config(self.folder / plain.name)["word_dropout"]
        trainer = self.run.trainer(self.data, model)
        trainer.state.log_history = json.loads((self.folder / plain.name / HISTORY_NAME).read_bytes())
        trainer.card_settings = {"self-training": kept.name, "unlabelled texts": len(self.texts)}
        trainer.finish()
        if args.should_save and not args.keep_checkpoints:
            shutil.rmtree(self.folder.parent)
        return trainer

    def _candidates(self, plain: Stage) -> Iterator[Stage]:
        """The likeliest to be good first. Taking the best instead would leave the choice to a few examples."""
        rounds = list(self._rounds(plain))
        if not rounds:
            return
        # The rounds err in different ways, and lie so close together that their mean is better than most of them.
        mean = self._finished("mean") or self._average("mean", rounds[1:] or rounds)
        last_pass = {"max_steps": ceil(_LAST_STEPS * plain.steps), "learning_rate": _LAST_RATE * plain.learning_rate}
        yield (final := self._finished("final") or self._train("final", self.gold, self._from(mean, **last_pass)))
        yield mean
        yield self._finished("halfway") or self._average("halfway", [plain, final])
        yield from reversed(rounds)

    def _rounds(self, plain: Stage) -> Iterator[Stage]:
        teacher, steps = plain, ceil(_ROUND_STEPS * plain.steps)
        count = min(ceil((1 - _GOLD_SHARE) * steps * plain.step_size), len(self.texts))
        for number in range(self.rounds):
            # Each round goes on in the text where the last one stopped.
            texts = [self.texts[(number * count + index) % len(self.texts)] for index in range(count)]
            name = f"round-{number + 1}"
            try:
                teacher = self._finished(name) or self._teach(name, teacher, texts, steps)
            except NothingToTeachError:
                logger.warning("The model finds no entity in the unlabelled text, so there are no more rounds.")
                return
            yield teacher

    def _teach(self, name: str, teacher: Stage, texts: Sequence[Example], steps: int) -> Stage:
        source = self.folder / teacher.name
        quota = choose_quota(_KEPT_SHARE, source, None, self.gold["train"])
        with self.run.args.main_process_first(desc="labelling the text"):
            labels = Teacher(source, _CONFIDENCE, quota).label(texts, self.folder / name / LABELS_FOLDER)
            data = mix(labels, self.gold, _GOLD_SHARE)
        noise = {setting: max(share, self.run.settings.get(setting, 0)) for setting, share in _NOISE.items()}
        return self._train(name, data, self._from(teacher, max_steps=steps, **noise))

    def _train(self, name: str, data: Mapping[str, Dataset], run: "NeuralRun") -> Stage:
        trainer = self._in_folder(name, run).trainer(data)
        trainer.train()
        return self._record(name, trainer)

    def _average(self, name: str, stages: Sequence[Stage]) -> Stage:
        model = self._load(stages[-1])
        for count, stage in enumerate(stages[:-1], start=2):
            for mean, weight in zip(model.parameters(), self._load(stage).parameters(), strict=True):
                mean.data.lerp_(weight.data, 1 / count)
        trainer = self._in_folder(name, self.run).trainer(self.gold, model)
        trainer.finish()
        return self._record(name, trainer)

    def _from(self, stage: Stage, **changes: object) -> "NeuralRun":
        return self.run.going_on_from(str(self.folder / stage.name)).changed(**_TO_THE_END, **changes)

    def _in_folder(self, name: str, run: "NeuralRun") -> "NeuralRun":
        return run.changed(
            output_dir=self.folder / name, overwrite_output_dir=True, push_to_hub=False, resume_from_checkpoint=None
        )

    def _load(self, stage: Stage) -> PretrainedNerModel:
        return MODELS[self.run.run.model].from_pretrained(self.folder / stage.name)

    def _record(self, name: str, trainer: NerTrainer) -> Stage:
        args = trainer.args
        score, step_size = args.best_metric_of(trainer.evaluate()), trainer.get_total_train_batch_size(args)
        stage = Stage(name, score, trainer.state.max_steps, step_size, args.learning_rate or 0.0)
        logger.info("Self-training, %s: validation %s %.4f.", name, args.metric_for_best_model, score)
        if args.should_save:
            with atomic_write(self.folder / name / _RESULT_NAME) as file:
                json.dump(stage._asdict(), file)
        return stage

    def _finished(self, name: str) -> Stage | None:
        path = self.folder / name / _RESULT_NAME
        return Stage(**json.loads(path.read_bytes())) if path.exists() else None

    def _fingerprint(self) -> str:
        """The stages that a run with other settings or data left behind are not this run's."""
        digests = [DatasetStats.of(split).digest for split in self.gold.values()]
        settings = {name: value for name, value in self.run.settings.items() if name != "overwrite_output_dir"}
        marks = [self.run.run, sorted(settings.items()), digests, [example.text for example in self.texts]]
        return hashlib.sha256(ascii(marks).encode()).hexdigest()[:16]
