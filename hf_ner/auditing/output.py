"""Suspects as records, as the rows of a table, and as tasks for Label Studio."""

import logging
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Literal, get_args

from hf_ner.auditing.findings import amended
from hf_ner.auditing.ranking import Suspect
from hf_ner.data.converting import ExampleOutput
from hf_ner.data.example import Entity, Example
from hf_ner.data.exporting import label_studio_prediction, to_label_studio
from hf_ner.data.partial import partial_fields
from hf_ner.data.relabelling import types_in
from hf_ner.data.splits import Source
from hf_ner.data.spreadsheets import MAX_REPEATED_CHARACTERS
from hf_ner.data.writing import Record, write_json
from hf_ner.evaluation.analysis import Outcome
from hf_ner.modeling.errors import NerError

logger = logging.getLogger(__name__)

SuspectFormat = Literal["jsonl", "json", "csv", "tsv", "xlsx", "parquet", "label-studio"]

# A table's columns, each with a value of its type. What a reader looks at first comes first.
_COLUMNS: Record = {
    **{"score": 0.0, "kind": "", "word": "", "label": "", "suggested_word": "", "suggested_label": "", "text": ""},
    **{"start": 0, "end": 0, "suggested_start": 0, "suggested_end": 0, "file": "", "line": 0},
}


def to_record(suspect: Suspect, example: Example) -> Record:
    """`start`, `end` and `word` are those of the label, or where one is missing, of the suggestion."""
    given, suggested = suspect.outcome.gold, suspect.outcome.predicted
    record = dict.fromkeys(_COLUMNS) | _fields(suspect.outcome.entities[0], example.text)
    if suggested:
        record |= {f"suggested_{name}": value for name, value in _fields(suggested, example.text).items()}
    # The labels are judged here, so the model's reading stands where the gold data does in a report.
    kind = Outcome(gold=suggested, predicted=given).kind
    own = {"score": suspect.score, "kind": kind.value, "label": given and given.label, "text": example.text}
    return record | own | example.location()


def _fields(entity: Entity, text: str) -> Record:
    return entity.to_row() | {"word": entity.text_in(text)}


class SuspectOutput(ExampleOutput):
    def __init__(
        self, path: Source | None, inputs: Iterable[Source], overwrite: bool, to: SuspectFormat | None
    ) -> None:
        formats = get_args(SuspectFormat)
        if to is None or to in formats:
            super().__init__(path, "audit", inputs, overwrite, to)
        if (name := to or self.format) not in formats:
            raise NerError(f"Suspects cannot be written as {name}. Choose from {', '.join(formats)}.")

    def check(self, examples: Iterable[Example]) -> None:
        """Refuses, before any training, data that would not come back whole."""
        if self.format == "label-studio" and (first := next((each for each in examples if each.has_fragments), None)):
            raise NerError(f"{first.origin}: Label Studio cannot hold discontinuous entities. Write JSONL or a table.")

    def write_suspects(self, suspects: Sequence[Suspect], examples: Sequence[Example]) -> None:
        if self.format == "label-studio":
            self.write_tasks(_tasks(suspects, examples), types_in(examples))
        else:
            self._write_list([to_record(suspect, examples[suspect.number]) for suspect in suspects])
        if self.path:
            logger.info("Wrote %s", self.path)

    def _write_list(self, records: Sequence[Record]) -> None:
        if sum(len(record["text"]) for record in records) > MAX_REPEATED_CHARACTERS:
            raise NerError(
                f"The texts, repeated for each suspect, are over the limit of {MAX_REPEATED_CHARACTERS:,} characters. "
                "Pass --to label-studio, which has each text once. The folds are not trained again."
            )
        if self.format in ("jsonl", "json"):
            with self.text() as file:
                write_json(records, file, lines=self.format == "jsonl")
        else:
            further = dict.fromkeys(name for record in records for name in record if name not in _COLUMNS)
            self.write_rows(lambda: records, _COLUMNS | further)


def _tasks(suspects: Sequence[Suspect], examples: Sequence[Example]) -> Iterator[Record]:
    """Every text with its labels, so that an export is the whole data set. Those with a suspect come first."""
    by_text: dict[int, list[Suspect]] = defaultdict(list)
    for suspect in suspects:
        by_text[suspect.number].append(suspect)
    files = [example.location().get("file") for example in examples]
    has_several_files = len(set(files)) > 1
    for number in dict.fromkeys([*by_text, *range(len(examples))]):
        example = examples[number]
        task = to_label_studio(replace(example, complete_for=None, unknown=()), predicted=False)
        task["data"].pop("suspects", None)  # The export of an earlier audit has that one's.
        if has_several_files:  # Nothing else would tell test data from training data in the export.
            task["data"].setdefault("file", files[number])
        task["data"] |= partial_fields(example)  # An annotation has no place for them.
        if own := by_text.get(number):
            suggested = amended(example, [suspect.outcome for suspect in own]).entities
            prediction = label_studio_prediction(example.text, suggested)
            task["predictions"] = [prediction | {"score": own[0].score, "model_version": "hf-ner audit"}]
            task["data"]["suspects"] = "; ".join(_in_words(suspect.outcome, example.text) for suspect in own)
        yield task


def _in_words(outcome: Outcome, text: str) -> str:
    sides = (
        f"[{each.text_in(text)} {each.label}]" if each else "nothing" for each in (outcome.gold, outcome.predicted)
    )
    return " → ".join(sides)
