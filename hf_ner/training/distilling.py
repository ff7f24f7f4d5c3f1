"""A whole run of `distill`: from teachers and raw text to a saved student."""

import logging
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

from datasets import Dataset

from hf_ner.classic.options import OPTIONS as CLASSIC_OPTIONS
from hf_ner.data.atomic import atomic_write
from hf_ner.data.converting import ExampleOutput
from hf_ner.data.dataset import entity_labels
from hf_ner.data.example import Example
from hf_ner.data.files import Spool
from hf_ner.data.splits import listed
from hf_ner.data.survey import DatasetStats
from hf_ner.data.texts import read_texts
from hf_ner.data.writing import write_jsonl
from hf_ner.labelling.distillation import (
    Teacher,
    TeacherSource,
    choose_quota,
    label_together,
    mix,
    new_texts,
    public_name,
)
from hf_ner.labelling.lookalikes import Lookalikes
from hf_ner.labelling.pseudo_labels import Quota
from hf_ner.modeling.bilstm import BiLstmConfig
from hf_ner.modeling.errors import NerError
from hf_ner.models.base import DEFAULT_ENCODER
from hf_ner.models.loading import read_config
from hf_ner.options import take_arguments
from hf_ner.taggers.entity_types import read_types
from hf_ner.taggers.rules import Rules, check_spelling, rule_files
from hf_ner.taggers.zero_shot import ZeroShotOptions
from hf_ner.training.checkpoints import LABELS_FOLDER, remove_used_labels
from hf_ner.training.runs import NeuralRun, RunResult, given_settings, result_of
from hf_ner.training.settings import BILSTM, BILSTM_CRF, DistillSettings, RunSettings, files_named, take

logger = logging.getLogger(__name__)

# The share of the entities that a weak teacher is taken to find.
_FOUND_SHARE = 0.7


def distill(teacher: TeacherSource | Sequence[TeacherSource] = (), **settings: Any) -> RunResult:
    """Has teachers label raw text, and trains a student on that and on any labelled data, as `hf-ner distill` does.

    Use it to make a small model from an LLM, a large model, rules, or several of these. Where teachers differ, the
    student is told nothing. The same call again resumes.

    ```python
    hf_ner.distill("dslim/bert-base-NER", dictionary="DRUG=drugs.txt", unlabelled="raw.txt", output_dir="student")
    ```

    Args:
        teacher: Any name that `hf_ner.load` opens, a pipeline or a `Tagger`, or a list of these. Rules need none.
        settings: `unlabelled`, `confidence`, `balanced_share`, `gold_share`, `keep_labels` and `overwrite`; those of
            `Rules`, such as `dictionary`; those of `ZeroShotOptions`, such as `types`; and for the student, those of
            `train`.
    """
    settings = given_settings(settings)
    names_model = "model" in settings
    distillation = _Distillation(list(teacher) if isinstance(teacher, list | tuple) else [teacher], settings)
    student, data, count = distillation.prepare()
    trainer = (student if names_model else student.suited_to(data["train"])).trainer(data)
    teachers = ", ".join(map(public_name, distillation.sources))
    trainer.card_settings = {"teachers": teachers, "model-labelled texts": count}
    try:
        trainer.train()
    finally:  # A push can fail after the student is saved.
        remove_used_labels(Path(student.args.output_dir))
    return result_of(trainer)


class _Distillation:
    """All that comes before the student's training. Mistakes show before any teacher takes its time."""

    def __init__(self, sources: list[Any], settings: dict[str, Any]) -> None:
        of_rules = take_arguments(settings, Rules)  # `DistillSettings` only declares their flags.
        self.own, self.options = DistillSettings(**take(settings, DistillSettings)), ZeroShotOptions.take(settings)
        run = RunSettings(**take(settings, RunSettings))
        if run.model in CLASSIC_OPTIONS:
            raise NerError(f"{run.model} cannot learn from a teacher's partial labels. Try --model {BILSTM_CRF}.")
        inputs = [source for given in (self.own.unlabelled, *run.splits.values()) for source in listed(given)]
        inputs += [*files_named(settings), *rule_files(of_rules), *self.options.files]
        self.student = student = NeuralRun(run, settings)

        self.sources = [os.path.expanduser(each) if isinstance(each, str | os.PathLike) else each for each in sources]
        self.sources += [Rules(**of_rules)] if any(of_rules.values()) else []
        if not self.sources:
            raise NerError("There is no teacher. Name a model before the flags, or give --dictionary or --patterns.")
        replace(self.options, types=None).check(self.sources)
        self.wanted = {kind.name for kind in read_types(self.options.types or ())}

        self.reading, self.kept = student.text_options, None
        if self.own.keep_labels and student.args.should_save:
            self.kept = ExampleOutput(self.own.keep_labels, "distill", inputs, self.own.overwrite)
            self.reading = self.kept.reading(self.reading)
            student.reading["leave_out"] = self.reading.leave_out
        config = {} if run.encoder in (None, BILSTM) else read_config(run.encoder).get("encoder_config", {})
        self.is_bilstm = run.encoder == BILSTM or config.get("model_type") == BiLstmConfig.model_type
        if student.args.push_to_hub and student.args.should_save:
            student.args.check_push(lists_words=run.encoder == BILSTM)

    def prepare(self) -> tuple[NeuralRun, Mapping[str, Dataset], int]:
        """The student with the settings that suit its teachers, its data, and how many texts they labelled."""
        student, args = self.student, self.student.args
        path = Path(args.output_dir, LABELS_FOLDER, "labels.jsonl")
        with args.main_process_first(local=args.save_on_each_node, desc="labelling the text"):
            gold = student.read_data() if any(student.run.splits.values()) else {}
            share, encoder = self.own.balanced_share, student.run.encoder
            quotas = [choose_quota(share, source, encoder, gold.get("train")) for source in self.sources]
            # A quota keeps only the surest labels, and a BiLSTM needs its many epochs to learn anything.
            is_noisy = not (any(quotas) or self.is_bilstm) if args.noisy_labels is None else args.noisy_labels
            if args.should_save:
                labelled, of_rules_alone = self._label(quotas, gold, path.parent)
                with atomic_write(path) as file:
                    write_jsonl(self._with_misses_unknown(labelled, of_rules_alone) if is_noisy else labelled, file)
            data = mix(path, gold, self.own.gold_share)
        if is_noisy:
            student = student.changed(noisy_labels=True)
            # Partial labels of the user's own would get the same share, and theirs is better estimated.
            if args.labelled_share is None and not ("train" in gold and DatasetStats.of(gold["train"]).is_partial):
                student = student.changed(labelled_share=_FOUND_SHARE)
        with path.open("rb") as lines:
            return student, data, sum(1 for _ in lines)

    def _label(
        self, quotas: Sequence[Quota | None], gold: Mapping[str, Dataset], folder: Path
    ) -> tuple[Spool[Example], set[str]]:
        """The labelled texts, and the types that only rules know. The teachers are let go afterwards."""
        raw = (read_texts(source, self.reading, prefer=["train"]) for source in listed(self.own.unlabelled))
        texts = Spool(new_texts(chain.from_iterable(raw), gold))
        pairs = zip(self.sources, quotas, strict=True)
        teachers = [Teacher(source, self.own.confidence, quota, self.options) for source, quota in pairs]
        known = {name for teacher in teachers for name in teacher.types}
        in_gold = {split: set(entity_labels(dataset)) for split, dataset in gold.items()}
        learned = in_gold.pop("train", set())
        check_spelling(sorted(known), (), "The teachers")
        wanted = {"--types": self.wanted} | {f"the {split} data": names for split, names in in_gold.items()}
        for place, names in wanted.items():
            if lacking := names - known - learned:
                message = "No teacher has %s, which %s names, so the student cannot learn it. The teachers have %s."
                logger.warning(message, _listing(lacking), place, _listing(known))

        labelled = Spool(label_together(teachers, texts, folder))
        if self.kept:
            self.kept.write(labelled)
        found = {entity.label for example in labelled for entity in example.entities}
        if found and (unfound := known - found - learned):
            logger.warning("The text got no label for %s, so the student cannot learn it.", _listing(unfound))
        return labelled, known.difference(*(teacher.types for teacher in teachers if not teacher.is_rules))

    def _with_misses_unknown(self, labelled: Iterable[Example], of_rules_alone: set[str]) -> Iterator[Example]:
        """A model misses some entities anywhere. Rules miss most, but those look like the ones that they match."""
        if of_rules_alone and not self.is_bilstm:
            logger.info("Looking for the words that are like the rules' matches, to leave them unknown.")
            lookalikes = Lookalikes(self.student.run.encoder or DEFAULT_ENCODER, self.student.args.device)
            labelled = lookalikes.mark(labelled, of_rules_alone)
        return (replace(example, complete_for=()) for example in labelled)


def _listing(types: Iterable[str]) -> str:
    return ", ".join(sorted(types))
