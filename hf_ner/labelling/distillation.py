"""Raw text, labelled by a teacher and mixed with gold data, for a student to train on."""

import hashlib
import json
import logging
import os
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import chain, islice
from pathlib import Path

from datasets import Dataset, DatasetDict
from tqdm.auto import tqdm

from hf_ner.data.dataset import entity_labels, join_datasets, load_ner_dataset
from hf_ner.data.example import Example
from hf_ner.data.survey import DatasetStats
from hf_ner.data.writing import to_record
from hf_ner.labelling.pseudo_labels import Quota, complete_only_for, pseudo_label
from hf_ner.modeling.errors import NerError
from hf_ner.modeling.pipeline import NerPipeline
from hf_ner.models.classes import MODELS
from hf_ner.models.loading import read_config
from hf_ner.taggers.loading import load
from hf_ner.taggers.protocol import Tagger

logger = logging.getLogger(__name__)

TeacherSource = str | os.PathLike[str] | NerPipeline | Tagger

# Gold examples that came round more often than this in an epoch would only be learned by heart.
_MAX_REPEATS = 20
# A quota is set on the first texts, so that the rest can stream, and a resumed run finds the same scores.
_QUOTA_SAMPLE = 2000
_SELF_TRAINING_SHARE = 0.7


class NothingToTeachError(NerError):
    """The teacher is sure of no entity."""


@dataclass(frozen=True)
class Teacher:
    """Labels raw text. A name is opened only if some text is left to label."""

    source: TeacherSource
    confidence: float
    quota: Quota | None = None

    def label(self, texts: Iterable[Example], folder: Path) -> Path:
        """Streams the labelled `texts` to a file in `folder`, going on from where an earlier call was cut short."""
        folder.mkdir(parents=True, exist_ok=True)
        path = folder / f"{self._fingerprint()}.jsonl"
        texts = iter(texts)
        sample = list(islice(texts, _QUOTA_SAMPLE if self.quota else 0))
        done, left = _keep_done(path, chain(sample, texts))
        if (first := next(left, None)) is not None:
            if done:
                logger.info("Going on after the %d texts that the teacher has labelled already.", done)
            ner = self._pipeline()
            least_scores = self.quota.least_scores(ner, sample) if self.quota else None
            labelled = pseudo_label(ner, chain([first], left), self.confidence, least_scores=least_scores)
            with path.open("a", encoding="utf-8", newline="\n") as file:
                for example in tqdm(labelled, "Labelling", initial=done, unit=" texts", disable=None):
                    file.write(json.dumps(to_record(example)) + "\n")
        elif not done:
            raise NerError("The unlabelled data has no text that the labelled data does not have already.")
        _report(path, self.confidence)
        return path

    def _pipeline(self) -> NerPipeline:
        if isinstance(self.source, str | os.PathLike):
            return load(self.source)
        return self.source if isinstance(self.source, NerPipeline) else NerPipeline(self.source)

    def _fingerprint(self) -> str:
        name = os.fspath(self.source) if isinstance(self.source, str | os.PathLike) else None
        files = sorted(file for file in Path(name).glob("*") if file.is_file()) if name else []
        versions = [(file.name, file.stat().st_size, file.stat().st_mtime_ns) for file in files]
        marks = [name, self.confidence, repr(self.quota), versions]
        return hashlib.sha256(json.dumps(marks).encode()).hexdigest()[:16]


def choose_quota(
    share: float | None, teacher: TeacherSource, encoder: str | None, gold: Dataset | None
) -> Quota | None:
    """The quota for `balanced_share`, in the proportions of completely labelled data, or else of the teacher's own.

    By default there is one in self-training: where the student starts from the teacher, or has the same labelled data.
    """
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


def mix(labelled: Path, gold: Mapping[str, Dataset], gold_share: float) -> DatasetDict:
    """The splits for the student. Gold training examples are repeated until they make up `gold_share`.

    None of the teacher's labels is held out: a score on those would pass off agreement as accuracy.
    """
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
    saved = read_config(teacher)
    config = next(
        (model.config_class for model in MODELS.values() if model.config_class.model_type == saved["model_type"]), None
    )
    return config.from_dict(saved).label_counts if config else {}


def _report(labelled: Path, confidence: float) -> None:
    entities, unknown = Counter[str](), 0
    with labelled.open("rb") as file:
        for record in map(json.loads, file):
            entities.update(entity["label"] for entity in record["entities"])
            unknown += len(record.get("unknown", ()))
    if not entities:
        raise NothingToTeachError(
            f"The teacher has a confidence of {confidence:g} in no entity of the unlabelled text, so it has nothing to "
            "teach. Lower --confidence, or train the teacher for longer."
        )
    counts = ", ".join(f"{count:,} {label}" for label, count in entities.most_common(20))
    logger.info("The teacher labelled %s, and left %s places unknown.", counts, f"{unknown:,}")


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
