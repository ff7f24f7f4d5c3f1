"""A whole audit: from labelled files to the list of their suspects."""

import hashlib
import json
import logging
import os
import shutil
import sys
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, redirect_stdout, suppress
from pathlib import Path
from typing import Any

import datasets

from hf_ner.auditing.findings import Finding, examine
from hf_ner.auditing.folds import Learner, deal, learner, outside
from hf_ner.auditing.output import SuspectFormat, SuspectOutput, to_record
from hf_ner.auditing.ranking import rank
from hf_ner.data.atomic import atomic_write
from hf_ner.data.example import Example
from hf_ner.data.options import ReadOptions
from hf_ner.data.output import named_path
from hf_ner.data.reading import read_examples
from hf_ner.data.splits import Source, Sources, listed
from hf_ner.data.writing import Record
from hf_ner.evaluation.analysis import OutcomeKind
from hf_ner.modeling.errors import NerError
from hf_ner.training.settings import files_named, take
from hf_ner.version import __version__

logger = logging.getLogger(__name__)

# A YAML file for `train` may have these. An audit has its own data, and keeps no model.
_UNUSED = (
    *("train", "validation", "test", "validation_share", "rounds"),
    *("output_dir", "overwrite_output_dir", "resume_from_checkpoint", "keep_checkpoints"),
    *("push_to_hub", "public", "allow_public_words", "hub_model_id", "hub_revision", "hub_token", "hub_private_repo"),
    *("language", "license", "dataset_name"),
)
_WEAK_F1 = 0.5


def audit(
    data: Sources,
    output: Source | None = None,
    *,
    to: SuspectFormat | None = None,
    folds: int = 3,
    split: str | None = None,
    overwrite: bool = False,
    **settings: Any,
) -> list[Record]:
    """List the labels that are likeliest to be wrong. Use it before you trust a data set, or a score on it.

    Each text is checked by a model that was trained on the other folds. No model is kept. The same call again resumes
    after the last fold that was finished.

    ```python
    first = hf_ner.audit("train.conll", encoder="google-bert/bert-base-cased")[0]
    first["line"], first["word"], first["label"], first["suggested_label"]
    # (120, 'Oslo', 'PER', 'LOC')
    ```

    Args:
        data: A file, a folder or a Hub dataset. Several are read as one.
        output: Where to write the suspects. Its extension decides the format, and `-` is standard output.
        to: The format, where the extension leaves a choice.
        folds: How many models to train. More take longer, and each learns from more of the data.
        split: Of data that has several. The default is train.
        overwrite: Replace a file that is not an unedited output of `audit`.
        settings: Those of `hf_ner.train`, such as `model` and `encoder`.

    Returns:
        A dict for each suspect, the likeliest first.
    """
    if folds < 2:
        raise NerError(f"--folds must be at least 2, not {folds}.")
    if int(os.environ.get("WORLD_SIZE", 1)) > 1:
        raise NerError("An audit runs in one process. Run `hf-ner audit` without a launcher.")
    settings = _used(settings)
    target = SuspectOutput(output, [*listed(data), *files_named(settings)], overwrite, to)
    reading = target.reading(ReadOptions(**take(settings, ReadOptions)))
    examples = list(read_examples(data, reading, split, prefer=["train"]))
    target.check(examples)
    if not any(example.entities for example in examples):
        raise NerError("The data has no entities, so there is nothing to check.")

    folder = Path(datasets.config.HF_DATASETS_CACHE, "hf_ner", f"audit-{_fingerprint(examples, folds, settings)}")
    dealt = deal(examples, folds, settings.get("seed", 42))
    with _workplace(folder / "fold") as scratch, redirect_stdout(sys.stderr):
        findings = _across_folds(examples, dealt, learner(settings, examples, scratch / "model"), folder)
    suspects = rank(findings, examples)
    _summarise(examples, findings, len(suspects))
    if output is not None:
        target.write_suspects(suspects, examples)
    shutil.rmtree(folder, ignore_errors=True)
    return [to_record(suspect, examples[suspect.number]) for suspect in suspects]


def _used(settings: Mapping[str, Any]) -> dict[str, Any]:
    given = {name: value for name, value in settings.items() if value is not None}
    # Only an HMM reads raw text while it trains. Other models teach themselves afterwards.
    unused = _UNUSED if str(given.get("model")).lower() == "hmm" else (*_UNUSED, "unlabelled")
    if names := [name for name in given if name in unused]:
        logger.info("An audit has no use for %s.", ", ".join(names))
    return {name: value for name, value in given.items() if name not in unused}


def _fingerprint(examples: Sequence[Example], folds: int, settings: Mapping[str, Any]) -> str:
    """The folds that a run with other data or settings left behind are not this run's."""
    paths = map(named_path, [*files_named(settings), *listed(settings.get("encoder"))])
    changed = [each.stat().st_mtime_ns for path in paths for each in (path, *path.glob("*")) if each.exists()]
    marks = hashlib.sha256(ascii((__version__, folds, sorted(settings.items()), changed)).encode())
    for example in examples:
        marks.update(ascii(example).encode())
    return marks.hexdigest()[:32]


@contextmanager
def _workplace(folder: Path) -> Iterator[Path]:
    """A folder for the block, in which `datasets` keeps its cache too: no other run will want the rows of a fold."""
    shutil.rmtree(folder, ignore_errors=True)  # A killed run may have left half a model.
    usual, datasets.config.HF_DATASETS_CACHE = datasets.config.HF_DATASETS_CACHE, folder / "rows"
    try:
        yield folder
    finally:
        datasets.config.HF_DATASETS_CACHE = usual
        shutil.rmtree(folder, ignore_errors=True)
        with suppress(OSError):  # It stays only if it holds a finished fold.
            folder.parent.rmdir()


def _across_folds(
    examples: Sequence[Example], folds: Sequence[list[int]], learn: Learner, folder: Path
) -> list[Finding]:
    """Each fold's findings are saved in `folder`, and read from there if an earlier run got so far."""
    findings: list[Finding] = []
    for number, fold in enumerate(folds, 1):
        path, training = folder / f"{number}.json", outside(examples, fold)
        if path.exists():
            logger.info("Fold %d of %d was finished by an earlier run.", number, len(folds))
            findings += map(Finding.from_row, json.loads(path.read_bytes()))
        elif any(example.entities for example in training):
            logger.info(
                "Fold %d of %d: training on %d texts to check %d.", number, len(folds), len(training), len(fold)
            )
            findings += (own := examine(learn(training), {index: examples[index] for index in fold}))
            with atomic_write(path) as file:
                json.dump([finding.to_row() for finding in own], file)
    return findings


def _summarise(examples: Sequence[Example], findings: Sequence[Finding], suspects: int) -> None:
    unchecked = Counter(entity.label for example in examples for entity in example.entities)
    unchecked -= Counter(outcome.gold.label for _, outcome, _ in findings if outcome.gold)
    if unchecked:
        logger.warning(
            "Not checked, as the other folds taught the model nothing like them: %s. If such a type is misspelt, "
            "`hf-ner convert --rename` mends it.",
            ", ".join(f"{count:,} of {label!r}" for label, count in unchecked.most_common()),
        )
    agreed = sum(outcome.kind is OutcomeKind.CORRECT for _, outcome, _ in findings)
    f1 = 2 * agreed / max(1, sum(len(outcome.entities) for _, outcome, _ in findings))
    logger.info("The models agree with the labels at F1 %.1f. Suspects: %d.", 100 * f1, suspects)
    if f1 < _WEAK_F1:
        logger.warning(
            "At that F1 most suspects are the models' own errors. Try more data, epochs or a larger encoder."
        )
