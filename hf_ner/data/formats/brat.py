"""brat standoff: each `.txt` file is a text, and the `.ann` file beside it lists its entities."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hf_ner.modeling.errors import NerError

from ..cleaning import check_text_length
from ..example import Example
from ..files import TextFile
from ..options import ReadOptions
from ..paths import sibling
from ..report import Report
from .notes import NOTES_FILE, restore_note
from .offsets import CONVENTIONS, OffsetMap, OffsetSurvey, place_entity
from .spans import RawSpan

_PART = r"\d{1,12}\s\d{1,12}"
_ENTITY = re.compile(rf"T\S*\s+(?P<label>\S+)\s(?P<parts>{_PART}(?:; ?{_PART})*)(?:\s(?P<text>.*))?")
_OTHER_ANNOTATION = re.compile(r"([REAMN#]\S*|\*)\t")
_CONVENTIONS = ("characters", "utf16", "lf", "crlf", "utf16+lf", "bom", "bytes", "characters-inclusive")


@dataclass(frozen=True)
class Collection:
    """`.ann` files, with the folder that their ids are relative to."""

    folder: Path
    annotations: tuple[Path, ...]

    @property
    def name(self) -> str:
        return self.folder.name

    def files(self) -> list[Path]:
        texts = [sibling(path, ".txt") for path in self.annotations]
        return [path for path in (*self.annotations, *texts, self.folder / NOTES_FILE) if path.is_file()]


def read(collection: Collection, options: ReadOptions, report: Report) -> Iterator[Example]:
    notes = _read_notes(collection.folder / NOTES_FILE)
    for path in collection.annotations:
        if not sibling(path, ".txt").is_file():
            raise NerError(f"{path} has no text beside it. brat needs {path.stem}.txt there too.")
        file = TextFile(sibling(path, ".txt"), options.encoding)
        text = file.read()
        check_text_length(len(text), file.name)
        offsets, spans = OffsetMap(text), _read_spans(TextFile(path, options.encoding), report)
        # Line ends and byte order marks differ from file to file, so each is judged alone.
        convention = options.offsets or "characters"
        if not options.offsets and not all(offsets.fits(span, convention) for _, span in spans):
            survey = OffsetSurvey(_CONVENTIONS)
            survey.add(offsets, [span for _, span in spans])
            convention = survey.winner(str(path), report)
        report.recognise(str(collection.folder), f"brat standoff, {file.encoding}; {CONVENTIONS[convention]}")
        entities = tuple(place_entity(span, offsets, convention, where, report) for where, span in spans)
        name = path.relative_to(collection.folder).with_suffix("").as_posix()
        example = Example(text, entities, id=name, origin=str(path))
        yield restore_note(example, notes[name]) if name in notes else example


def _read_spans(file: TextFile, report: Report) -> list[tuple[str, RawSpan]]:
    spans = []
    for number, line in file.lines():
        where = f"{file.name}:{number}"
        if match := _ENTITY.fullmatch(line):
            parts = [(int(start), int(end)) for start, end in map(str.split, match["parts"].split(";"))]
            surface = match["text"] if match["text"] and parts == sorted(parts) else None
            spans.append((where, RawSpan(tuple(sorted(parts)), match["label"], surface)))
        elif _OTHER_ANNOTATION.match(line):
            report.count("not_entities", "relations and other annotations that are not entities, left out", where)
        elif (
            spans
            and (last := spans[-1][1]).surface
            and len(last.surface) < last.parts[-1][1] - last.parts[0][0]
            and not re.match(r"T\d", line)
        ):
            # Scripts write the line ends inside an entity as they are.
            spans[-1] = (spans[-1][0], RawSpan(last.parts, last.label, f"{last.surface}\n{line}"))
        elif line.strip():
            raise NerError(f"{where}: {line[:60]!r} is not a brat annotation like 'T1<TAB>LOC 0 4<TAB>Oslo'. Mend it.")
    return spans


def _read_notes(path: Path) -> dict[str, dict[str, Any]]:
    if not path.is_file():
        return {}
    try:
        return {name: dict(note) for name, note in (json.loads(line) for _, line in TextFile(path, "utf-8").lines())}
    except (ValueError, TypeError, RecursionError):
        raise NerError(f"{path}, which `hf-ner convert` wrote, is damaged. Remove it.") from None
