"""Raw text, labelled by teachers and mixed with gold data, for a student to train on."""

import hashlib
import json
import logging
import os
import re
import shutil
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from pathlib import Path
from random import Random

from datasets import Dataset, DatasetDict
from tqdm.auto import tqdm

from hf_ner.data.dataset import entity_labels, join_datasets, load_ner_dataset
from hf_ner.data.example import Entity, Example
from hf_ner.data.files import Spool
from hf_ner.data.partial import read_partial_fields
from hf_ner.data.survey import DatasetStats
from hf_ner.data.writing import to_record
from hf_ner.labelling.pseudo_labels import Quota, complete_only_for, leaf_types, pseudo_label
from hf_ner.labelling.voting import Vote, combine
from hf_ner.modeling.errors import NerError
from hf_ner.modeling.nesting import OVERLAPS
from hf_ner.modeling.pipeline import NerPipeline
from hf_ner.models.classes import MODELS
from hf_ner.models.loading import read_config
from hf_ner.taggers.entity_types import read_types
from hf_ner.taggers.loading import load
from hf_ner.taggers.protocol import Tagger
from hf_ner.taggers.rules import Rules
from hf_ner.taggers.zero_shot import ZeroShotOptions, is_llm, is_zero_shot

logger = logging.getLogger(__name__)

TeacherSource = str | os.PathLike[str] | NerPipeline | Tagger

# Gold examples that came round more often than this in an epoch would only be learned by heart.
_MAX_REPEATS = 20
# A quota is set on so many texts, drawn from all of them.
_QUOTA_SAMPLE = 2000
_SELF_TRAINING_SHARE = 0.7
_HUB_NAME = re.compile(r"\w[\w.-]*(/\w[\w.:-]*)?")


class NothingToTeachError(NerError):
    """The teachers' labels have no entity."""


@dataclass(frozen=True)
class Teacher:
    """Labels raw text. `options` are for `openai:` and `gliner:`, but their `types` also narrow any other model's."""

    source: TeacherSource
    confidence: float
    quota: Quota | None = None
    options: ZeroShotOptions = ZeroShotOptions()  # noqa: RUF009

    @cached_property
    def ner(self) -> NerPipeline:
        if is_zero_shot(self.source):
            return NerPipeline(self.options.open(str(self.source)))
        if isinstance(self.source, str | os.PathLike):
            return load(self.source)
        return self.source if isinstance(self.source, NerPipeline) else NerPipeline(self.source)

    @property
    def is_rules(self) -> bool:
        return isinstance(self.ner.tagger, Rules)

    @cached_property
    def types(self) -> set[str]:
        """Those that it has a say on."""
        schema = self.ner.tagger.schema
        own = leaf_types(schema, schema.labels)
        if self.is_rules or not self.options.types:
            return own
        if wanted := own.intersection(kind.name for kind in read_types(self.options.types)):
            return wanted
        raise NerError(f"{public_name(self.source)} has none of --types. Its own are {', '.join(sorted(own))}.")

    @property
    def can_resume(self) -> bool:
        """Whether labels under its fingerprint are its own. An LLM's cache knows which model the server has loaded."""
        is_cached = is_llm(self.source) and self.options.reply_cache != "none"
        return isinstance(self.source, str | os.PathLike) and not is_cached

    def label(self, texts: Iterable[Example], folder: Path) -> Path:
        """Streams the labelled `texts` to a file in `folder`, going on from where an earlier call was cut short."""
        texts = Spool(texts) if self.quota and isinstance(texts, Iterator) else texts  # Its sample takes a pass.
        folder.mkdir(parents=True, exist_ok=True)
        path = folder / f"{self._fingerprint()}.jsonl"
        done, left = _keep_done(path, iter(texts))
        if (first := next(left, None)) is not None:
            if done:
                logger.info("Going on after the %d texts that the teacher has labelled already.", done)
            labelled = self._labelled(chain([first], left), texts)
            with path.open("a", encoding="utf-8", newline="\n") as file:
                for example in tqdm(labelled, "Labelling", initial=done, unit=" texts", disable=None):
                    file.write(json.dumps(to_record(example)) + "\n")
        elif not done:
            raise NerError("The unlabelled data has no text that the labelled data does not have already.")
        return path

    def _labelled(self, texts: Iterable[Example], all_texts: Iterable[Example]) -> Iterator[Example]:
        if self.is_rules:
            # They mark their doubtful matches only in text that they take to be complete.
            return (replace(self.ner.tagger.annotate(text, sorted(self.types)), complete_for=()) for text in texts)
        least_scores = None
        if self.quota:
            least_scores = self.quota.least_scores(self.ner, sample(all_texts, _QUOTA_SAMPLE, Random(0)))
        return pseudo_label(self.ner, texts, self.confidence, self.types, least_scores)

    def _fingerprint(self) -> str:
        name = os.fspath(self.source) if isinstance(self.source, str | os.PathLike) else None
        folder = name and os.path.expanduser(name.removeprefix("gliner:"))
        files = sorted(file for file in Path(folder).glob("*") if file.is_file()) if folder else []
        versions = [(file.name, file.stat().st_size, file.stat().st_mtime_ns) for file in files]
        revision = getattr(getattr(self.ner.model, "config", None), "_commit_hash", None)
        marks = [name, revision, self.confidence, repr(self.quota), versions, self.options.fingerprint()]
        return hashlib.sha256(json.dumps(marks).encode()).hexdigest()[:16]


def label_together(teachers: Sequence[Teacher], texts: Iterable[Example], folder: Path) -> Iterator[Example]:
    """What the teachers make of `texts` between them. Each reads them by itself, and resumes by itself."""
    paths = []
    for number, teacher in enumerate(teachers, start=1):
        own = folder / f"teacher-{number}"
        if not teacher.can_resume:
            shutil.rmtree(own, ignore_errors=True)
        paths.append(teacher.label(texts, own))
    overlap = max((teacher.ner.tagger.schema.overlap for teacher in teachers), key=OVERLAPS.index)
    proposed = agreed = 0
    for labelled in zip(*(_read_labels(path, texts) for path in paths), strict=True):
        votes = [Vote(teacher.types, example) for teacher, example in zip(teachers, labelled, strict=True)]
        example = combine(votes, overlap)
        proposed, agreed = proposed + len(set().union(*(v.entities for v in votes))), agreed + len(example.entities)
        yield example
    if len(teachers) > 1:
        logger.info("The teachers differ on %s of their %s entities.", f"{proposed - agreed:,}", f"{proposed:,}")


def public_name(teacher: TeacherSource) -> str:
    """What a card may call `teacher`: of a path or an address, only the last part."""
    if not isinstance(teacher, str | os.PathLike):
        tagger = getattr(teacher, "tagger", None) if isinstance(teacher, NerPipeline) else teacher
        if model := getattr(getattr(tagger, "server", None), "model", None):
            return public_name(f"openai:{model}")
        name = getattr(getattr(teacher, "model", None), "name_or_path", None)
        return public_name(name) if name else "rules" if isinstance(tagger, Rules) else type(tagger).__name__
    kind, colon, name = str(teacher).partition(":") if is_zero_shot(teacher) else ("", "", os.fspath(teacher))
    is_public = _HUB_NAME.fullmatch(name) and not Path(name).exists()
    return kind + colon + (name if is_public else re.split(r"[/\\]", name.rstrip("/\\"))[-1])


def choose_quota(
    share: float | None, teacher: TeacherSource, encoder: str | None, gold: Dataset | None
) -> Quota | None:
    """The quota for `balanced_share`, in the proportions of completely labelled data, or else of the teacher's own.

    By default there is one in self-training: where the student starts from the teacher, or has the same labelled data.
    """
    if isinstance(teacher, Rules):  # All their scores are 1.
        return None
    stats = DatasetStats.of(gold) if gold else None
    trained_on = _training_counts(teacher)
    proportions = stats.label_counts if stats and not stats.is_partial else trained_on
    if share is None:
        is_start = (
            encoder and isinstance(teacher, str | os.PathLike) and Path(teacher).resolve() == Path(encoder).resolve()
        )
        is_self_training = is_start or (stats and stats.label_counts == trained_on)
        share = _SELF_TRAINING_SHARE if is_self_training and proportions else 0
    if share and not proportions:
        raise NerError(
            "--balanced_share takes the types' proportions from completely labelled data. Give that with --train."
        )
    if share:
        logger.info("Keeping up to %.0f%% of the teacher's entities: the surest of each type.", 100 * share)
    return Quota(share, proportions) if share else None


def new_texts(examples: Iterable[Example], gold: Mapping[str, Dataset]) -> Iterator[Example]:
    """`examples` with no labels, less those in any gold split: training on test sentences would flatter the student."""
    known = {_key(text) for split in gold.values() for text in split["text"]}
    for example in examples:
        if example.text.strip() and _key(example.text) not in known:
            yield replace(example, entities=(), fields={})


def sample(texts: Iterable[Example], count: int, generator: Random) -> list[Example]:
    """Up to `count` of them, in random order, from one pass."""
    kept: list[Example] = []
    for seen, text in enumerate(texts):
        if seen < count:
            kept.append(text)
        elif (place := generator.randrange(seen + 1)) < count:
            kept[place] = text
    generator.shuffle(kept)
    return kept


def mix(labelled: Path, gold: Mapping[str, Dataset], gold_share: float) -> DatasetDict:
    """The splits for the student. Gold training examples are repeated until they make up `gold_share`.

    None of the teacher's labels is held out: a score on those would pass off agreement as accuracy.
    """
    _report(labelled)
    taught = load_ner_dataset(labelled, validation_share=0)["train"]
    own_types = sorted({label for split in gold.values() for label in entity_labels(split)})
    if gold and (extra := sorted(set(entity_labels(taught)) - set(own_types))):
        logger.warning(
            "The teacher finds %s, which the labelled data has none of. The student learns these too, and the "
            "labelled data is taken to say nothing of them.",
            ", ".join(extra),
        )
        gold = {name: complete_only_for(split, own_types) for name, split in gold.items()}
    if "train" in gold:
        wanted = gold_share / (1 - gold_share) * len(taught)
        repeats = min(max(1, round(wanted / len(gold["train"]))), _MAX_REPEATS)
        taught = join_datasets([taught, *[gold["train"]] * repeats])
    return DatasetDict({**gold, "train": taught})


def _training_counts(teacher: TeacherSource) -> dict[str, int]:
    """How many entities of each type one of our neural models was trained on. Other teachers do not say."""
    if not isinstance(teacher, str | os.PathLike):
        return getattr(getattr(getattr(teacher, "model", None), "config", None), "label_counts", {})
    if is_zero_shot(teacher):
        return {}
    saved = read_config(teacher)
    config = next(
        (model.config_class for model in MODELS.values() if model.config_class.model_type == saved["model_type"]), None
    )
    return config.from_dict(saved).label_counts if config else {}


def _read_labels(path: Path, texts: Iterable[Example]) -> Iterator[Example]:
    with path.open("rb") as file:
        for text, record in zip(texts, map(json.loads, file), strict=True):
            complete_for, unknown = read_partial_fields(record, str(path))
            entities = tuple(map(Entity.from_row, record["entities"]))
            yield replace(text, entities=entities, complete_for=complete_for, unknown=unknown)


def _report(labelled: Path) -> None:
    entities, unknown = Counter[str](), 0
    with labelled.open("rb") as file:
        for record in map(json.loads, file):
            entities.update(entity["label"] for entity in record["entities"])
            unknown += len(record.get("unknown", ()))
    if not entities:
        raise NothingToTeachError(
            "No entity of the unlabelled text is sure and undisputed, so there is nothing to teach. Give more text or "
            "a better teacher, or lower --confidence."
        )
    counts = ", ".join(f"{count:,} {label}" for label, count in entities.most_common(20))
    logger.info("The student learns from %s, with %s places left unknown.", counts, f"{unknown:,}")


def _keep_done(path: Path, texts: Iterator[Example]) -> tuple[int, Iterator[Example]]:
    """Cuts the file back to its whole lines that match `texts`. Returns their number, and the texts after them."""
    path.touch()
    done = size = 0
    with path.open("rb") as file:
        for line, example in zip(file, texts, strict=False):
            if not line.endswith(b"\n") or json.loads(line)["text"] != example.text:
                texts = chain([example], texts)
                break
            done, size = done + 1, size + len(line)
    os.truncate(path, size)
    return done, texts


def _key(text: str) -> int:
    """A column file and raw text space the same sentence differently."""
    return hash("".join(text.split()))
