"""From the settings of `distill` to a trained student."""

import shutil
from dataclasses import dataclass, field, fields, replace
from itertools import chain
from pathlib import Path

from hf_ner.cli.settings import Settings, types_of
from hf_ner.cli.training_run import BILSTM, NeuralRun, Run
from hf_ner.data.atomic import atomic_path
from hf_ner.data.options import ReadOptions
from hf_ner.data.texts import read_texts
from hf_ner.labelling.distillation import Teacher, mix, new_texts
from hf_ner.labelling.pseudo_labels import DEFAULT_CONFIDENCE, Quota
from hf_ner.modeling.errors import NerError
from hf_ner.modeling.loading import read_config
from hf_ner.shipping.loading import load
from hf_ner.training.survey import Contents

# Inside output_dir, until the student is saved.
_LABELS_FOLDER = ".teacher-labels"


@dataclass
class Distilling:
    unlabelled: list[str] = field(default_factory=list)
    confidence: float = DEFAULT_CONFIDENCE
    balanced_share: float | None = None
    gold_share: float = 0.2
    keep_labels: str | None = None

    def __post_init__(self) -> None:
        if not self.unlabelled:
            raise NerError("--unlabelled is required.")
        if not 0 <= self.gold_share < 1:
            raise NerError(f"gold_share must be at least 0 and below 1, not {self.gold_share}.")
        if self.balanced_share is not None and not 0 < self.balanced_share <= 1:
            raise NerError(f"balanced_share must be above 0 and at most 1, not {self.balanced_share}.")


def distill(teacher_name: str, settings: Settings) -> None:
    own = Distilling(**settings.take(types_of(fields(Distilling))))
    teacher = Teacher(teacher_name, load, own.confidence)
    student = NeuralRun(Run.take(settings), settings)
    if own.balanced_share and not student.run.train:
        raise NerError("--balanced_share takes the types' proportions from labelled data. Give that with --train.")
    if own.keep_labels and (kept := Path(own.keep_labels)).exists():
        inputs = filter(None, [*own.unlabelled, student.run.train, student.run.validation, student.run.test])
        if any(kept.resolve().is_relative_to(Path(source).resolve()) for source in inputs):
            raise NerError(f"{kept} is one of the inputs. Name another file with --keep_labels.")
    if student.run.encoder not in (None, BILSTM):
        read_config(student.run.encoder)  # A misspelt name shows before the teacher takes its time.
    folder = Path(student.args.output_dir, _LABELS_FOLDER)
    reading = ReadOptions(encoding=student.reading.get("encoding"), text_column=student.reading.get("text_column"))
    with student.args.main_process_first(desc="labelling the text"):
        gold = student.read_data() if student.run.train or student.run.validation or student.run.test else {}
        if own.balanced_share:
            teacher = replace(teacher, quota=Quota(own.balanced_share, Contents.of(gold["train"]).label_counts))
        texts = chain.from_iterable(read_texts(source, reading, prefer=["train"]) for source in own.unlabelled)
        labelled = teacher.label(new_texts(texts, gold), folder)
        if own.keep_labels and student.args.should_save:
            with atomic_path(Path(own.keep_labels)) as draft:
                shutil.copyfile(labelled, draft)
        data = mix(labelled, gold, own.gold_share)
    student.train(data)
    if student.args.should_save:
        shutil.rmtree(folder)
