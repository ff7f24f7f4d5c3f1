"""Chinese medical text to fields: each disease or symptom, with the body part that its finding holds."""

import re
import sys
from pathlib import Path

# Run as a script, Python looks only in this folder.
sys.path.insert(0, str(Path(__file__).resolve().parents[2]))

from recipes.runner import Entity, Record, run_recipe

EXAMPLES = [
    "确诊左肺上叶鳞癌，伴咳嗽，无胸痛。",
    "CT示右肾上腺可见结节，双侧胸腔未见积液。",
    "既往有糖尿病，考虑胰体腺癌。",
]

_KINDS = {"DISEASE": "disease", "SYMPTOM": "symptom"}
_SIDES = {"左": "left", "右": "right", "双": "both", "两": "both"}
# A cue holds within its clause. `、` does not end one, so `否认` reaches every item of a list.
_CLAUSE_END = re.compile(r"[，,。；;！!\n]|但")
_DOUBT_BEFORE = re.compile(r"考虑|疑|[不未]能?(除外|排除)")
_DOUBT_AFTER = re.compile(r"待排|可能|[不未]能?(除外|排除)|[？?]")
# `无明显诱因` (for no clear reason), `无痛性` (painless) and `无力` (weakness) deny nothing that follows.
_DENIAL = re.compile(r"未(见|发现|触及|闻及|探及)|否认|不伴|没有|排除|无(?!(明显)?诱因|痛性|力)")


def make_record(text: str, entities: list[Entity]) -> Record:
    conditions = [entity for entity in entities if entity["entity_group"] in _KINDS]
    return {"findings": [_fields(text, condition, entities) for condition in conditions]}


def _fields(text: str, condition: Entity, entities: list[Entity]) -> Record:
    site = _site(condition, entities)
    return {
        "condition": condition["word"],
        "kind": _KINDS[condition["entity_group"]],
        "site": site,
        "side": _SIDES.get(site[0]) if site else None,
        "status": _status(text, condition),
    }


def _site(condition: Entity, entities: list[Entity]) -> str | None:
    """The body part in the smallest finding around `condition`. One that is merely near it is not its site."""
    findings = [entity for entity in entities if entity["entity_group"] == "FINDING" and _holds(entity, condition)]
    for finding in sorted(findings, key=lambda entity: entity["end"] - entity["start"]):
        # Outer entities come first, so this is `左肺上叶` rather than a `左肺` inside it.
        for entity in entities:
            if entity["entity_group"] == "BODY" and _holds(finding, entity):
                return entity["word"]
    return None


def _holds(outer: Entity, inner: Entity) -> bool:
    return outer["start"] <= inner["start"] and inner["end"] <= outer["end"]


def _status(text: str, condition: Entity) -> str:
    before = _CLAUSE_END.split(text[: condition["start"]])[-1]
    after = _CLAUSE_END.split(text[condition["end"] :])[0]
    if _DOUBT_BEFORE.search(before) or _DOUBT_AFTER.search(after):
        return "suspected"
    return "absent" if _DENIAL.search(before) else "present"


if __name__ == "__main__":
    sys.exit(run_recipe("medical_findings", EXAMPLES, make_record))
