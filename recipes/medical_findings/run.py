"""Medical text in Chinese or English to findings: each disease or symptom, its site, and whether the patient has it."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

# Run as a script, Python looks only in this folder.
sys.path.insert(0, str(Path(__file__).resolve().parents[2]))

from hf_ner.modeling.spans import Range
from recipes.medical_findings.status import Note
from recipes.runner import Entity, Recipe, Record, recipe_parser

EXAMPLES = [
    "确诊左肺上叶鳞癌，伴胸痛，不咳嗽。",
    "CT示右肾上腺可见结节，双侧胸腔未见积液。",
    "父亲有糖尿病，患者考虑急性心肌梗死。",
    "She has cystic fibrosis but no diabetes or asthma.",
    "His mother had breast cancer. Lymphoma cannot be ruled out.",
]

# The types of the bundled sample, of CMeEE and of the NCBI corpus.
_KINDS = {"DISEASE": "disease", "SYMPTOM": "symptom", "dis": "disease", "sym": "symptom", "Disease": "disease"}
_BODY = ("BODY", "bod")
_SIDES = {"左": "left", "右": "right", "双": "both", "两": "both"}
_COURSE = re.compile(r"(亚?急|慢|陈旧|先天|原发|继发)性\Z")


class Finding(NamedTuple):
    start: int
    end: int
    kind: str
    site: str | None


def make_record(text: str, entities: list[Entity]) -> Record:
    findings = [finding for group in _touching(entities) for finding in _findings(text, group)]
    note = Note(text, [finding[:2] for finding in findings], _spans(entities, *_BODY))
    return {"findings": [_fields(note, finding) for finding in findings]}


def _touching(entities: list[Entity]) -> list[list[Entity]]:
    """Groups of entities that overlap or touch. They come sorted by start, and outer before inner."""
    groups: list[list[Entity]] = []
    end = -1
    for entity in entities:
        if entity["start"] > end:
            groups.append([])
        groups[-1].append(entity)
        end = max(end, entity["end"])
    return groups


def _findings(text: str, entities: list[Entity]) -> Iterator[Finding]:
    bodies, phrases = _spans(entities, *_BODY), _spans(entities, "FINDING")
    kinds: dict[Range, str] = {}
    # Of two types on one span, the surer comes last and stays.
    for entity in sorted(entities, key=lambda entity: entity.get("score", 0)):
        if kind := _KINDS.get(entity["entity_group"]):
            kinds[_whole(text, (entity["start"], entity["end"]), bodies, phrases)] = kind
    for span in sorted(kinds):
        if not _is_part_of_another(span, kinds):
            # Outer entities come first, so this is `左肺上叶` rather than a `左肺` inside it.
            yield Finding(*span, kinds[span], next((text[slice(*body)] for body in bodies if _holds(span, body)), None))


def _spans(entities: list[Entity], *labels: str) -> list[Range]:
    return [(entity["start"], entity["end"]) for entity in entities if entity["entity_group"] in labels]


def _holds(outer: Range, inner: Range) -> bool:
    return outer[0] <= inner[0] and inner[1] <= outer[1]


def _whole(text: str, span: Range, bodies: list[Range], phrases: list[Range]) -> Range:
    """`梗死` grows to `急性心肌梗死`: by the sample's `FINDING` or a body part that it touches, and by its course."""
    start, end = span
    if around := [first for first, last in phrases if first <= start and last == end]:
        start = max(around)
    else:
        start = min((first for first, last in bodies if last == start), default=start)
    course = _COURSE.search(text, max(start - 3, 0), start)
    return course.start() if course else start, end


def _is_part_of_another(span: Range, kinds: dict[Range, str]) -> bool:
    """A disease that the account of a symptom names is a finding of its own."""
    around = (kind for other, kind in kinds.items() if other != span and _holds(other, span))
    return any((kind, kinds[span]) != ("symptom", "disease") for kind in around)


def _fields(note: Note, finding: Finding) -> Record:
    condition = note.text[finding.start : finding.end]
    status, cue = note.status(finding.start, finding.end)
    return {
        "condition": condition,
        "kind": finding.kind,
        "site": finding.site,
        "side": _SIDES.get((finding.site or condition)[0]),
        "status": status,
        "cue": cue,
        "start": finding.start,
        "end": finding.end,
    }


RECIPE = Recipe("medical_findings", {"zh": "cmeee", "en": "ncbi-disease"}, _KINDS, EXAMPLES, make_record)

if __name__ == "__main__":
    sys.exit(RECIPE.run(*recipe_parser().parse_known_args()))
