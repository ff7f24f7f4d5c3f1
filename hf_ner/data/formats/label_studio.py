"""Label Studio's exports as plain records. Like Prodigy's, one gets an `answer` if it must not be learned from."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

from ..options import ReadOptions
from .spans import holds_spans

_OWN_STRINGS = ("id", "annotation_id", "annotator", "created_at", "updated_at", "lead_time")


def is_export(value: Mapping[str, Any]) -> bool:
    return _is_task(value) or _is_annotation(value) or _is_short(value)


def flatten(value: Mapping[str, Any], options: ReadOptions, labels: bool, left_out: Counter[str]) -> dict[str, Any]:
    if _is_annotation(value):  # Cloud storage gets a file for each annotation, with its task inside.
        value = value["task"] | {"annotations": [value]}
    is_task = _is_task(value)
    record = {**({"id": value["id"]} if "id" in value else {}), **(value["data"] if is_task else value)}
    strings = [key for key, item in record.items() if item and isinstance(item, str) and key not in _OWN_STRINGS]
    if len(strings) == 1 and options.text_column is None and "text" not in record:
        record["text"] = record.pop(strings[0])
    if not labels:
        return record
    regions = _task_regions(value, options, left_out) if is_task else _take_regions(record, options)
    key = str(options.tag_column or "entities")
    if regions is None:
        return record | {key: [], "answer": "ignore"}
    entities = [region for region in regions if region.get("labels")]
    # A comment or a choice about a labelled region comes as a second region in the same place.
    places = {str((entity["start"], entity.get("end"))) for entity in entities}
    left_out["unlabelled_regions"] += sum(str((region["start"], region.get("end"))) not in places for region in regions)
    # In the short forms, a task with no entities has no field for them.
    return record | {key: entities} if regions or is_task else {str(options.tag_column or "spans"): []} | record


def _is_task(value: Mapping[str, Any]) -> bool:
    return isinstance(value.get("data"), dict) and not isinstance(value.get("text"), str)


def _is_annotation(value: Mapping[str, Any]) -> bool:
    return "result" in value and isinstance(value.get("task"), dict) and _is_task(value["task"])


def _is_short(value: Mapping[str, Any]) -> bool:
    """JSON-MIN or CSV, but not what `convert` or `predict` made of them."""
    ours = isinstance(value.get("entities"), list) and not any(map(_is_region, value["entities"]))
    return {"annotation_id", "annotator"} <= value.keys() and not ours


def _task_regions(task: Mapping[str, Any], options: ReadOptions, left_out: Counter[str]) -> list[Any] | None:
    keys = ("predictions",) if options.tag_column == "predictions" else ("annotations", "completions")
    versions = [item for key in keys for item in _mappings(task.get(key))]
    done = [item for item in versions if not (item.get("was_cancelled") or item.get("skipped"))]
    if not done:
        return None
    left_out["several_annotations"] += len(done) - 1
    best = max(reversed(done), key=lambda item: (bool(item.get("ground_truth")), str(item.get("updated_at", ""))))
    results = _mappings(best.get("result"))
    left_out["not_entities"] += sum(result.get("type") == "relation" for result in results)
    return [value for value in _mappings([result.get("value") for result in results]) if "start" in value]


def _take_regions(record: dict[str, Any], options: ReadOptions) -> list[Any] | None:
    """JSON-MIN and CSV have a field for each set of labels, under the name that the project gave it."""
    keys = list(record) if options.tag_column is None else [str(options.tag_column)]
    keys = [key for key in keys if holds_spans(record.get(key)) and any(map(_is_region, record[key]))]
    if not keys and record["annotation_id"] in (None, ""):
        return None
    return [region for key in keys for region in record.pop(key) if _is_region(region)]


def _is_region(item: Any) -> bool:
    return isinstance(item, dict) and "start" in item and any(key.endswith(("labels", "taxonomy")) for key in item)


def _mappings(items: Any) -> list[dict[str, Any]]:
    return [item for item in items if isinstance(item, dict)] if isinstance(items, list) else []
