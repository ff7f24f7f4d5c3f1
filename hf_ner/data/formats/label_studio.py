"""Label Studio's exports as plain records. Like Prodigy's, one gets an `answer` if it must not be learned from."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from hf_ner.modeling.errors import NerError

from ..options import ReadOptions
from ..partial import PARTIAL_KEYS
from .spans import holds_spans

Region = dict[str, Any]
_ADDRESS = re.compile(
    r"(?P<web>https?://)\S+|(?:(?:s3|gs|azure-blob|redis)://|/data/(?:upload|local-files)/|/tasks/\d+/).+|/data/\S+"
)
# In the data of a task that goes out with predictions. JSON-MIN and CSV keep no other trace of those.
SUGGESTED = {"suggested_by": "hf-ner"}
_OWN_STRINGS = ("id", "annotation_id", "annotator", "created_at", "updated_at", "lead_time")


def is_export(value: Mapping[str, Any]) -> bool:
    return _is_task(value) or is_annotation(value) or _is_short(value)


def flatten(
    value: Mapping[str, Any],
    where: str,
    text_keys: Sequence[str],
    options: ReadOptions,
    labels: bool,
    left_out: Counter[str],
) -> dict[str, Any]:
    if is_annotation(value):  # Cloud storage gets a file for each annotation, with its task inside.
        about = {"annotation_id": value["id"], "annotator": value.get("created_username")} if "id" in value else {}
        about |= {key: value[key] for key in ("updated_at", "ground_truth") if key in value}
        value = value["task"] | {"annotations": [value], "data": value["task"]["data"] | about}
    is_task = _is_task(value)
    record = {**({"id": value["id"]} if "id" in value else {}), **(value["data"] if is_task else value)}
    if was_suggested := SUGGESTED.items() <= record.items():
        record = {key: item for key, item in record.items() if key not in SUGGESTED}
    texts = {key: item for key, item in record.items() if item and isinstance(item, str) and key not in _OWN_STRINGS}
    if options.text_column is not None:
        text_keys = [str(options.text_column)]
    elif len(texts) == 1 and "text" not in record:
        text_keys = list(texts)
        record["text"] = record.pop(text_keys[0])
    field = next((key for name in text_keys for key in texts if key.strip().lower() == name.lower()), None)
    regions = None
    if labels and is_task:
        regions = _task_regions(value, record, options, left_out)
    elif labels and was_suggested and record["annotation_id"] and not _was_opened(record):
        left_out["unreviewed"] += 1
    elif labels:
        regions = _take_regions(record, options)
    if field is not None:
        _refuse_address(texts[field], regions or [], where)
    if not labels:
        return record
    if field is not None and regions:
        regions = _regions_on(field, texts, regions, where, options, left_out)
    key = str(options.tag_column or "entities")
    if regions is None:
        return record | {key: [], "answer": "ignore"}
    entities = [region for region in regions if region.get("labels")]
    # A comment or a choice about a labelled region comes as a second region in the same place.
    places = {str((entity["start"], entity.get("end"))) for entity in entities}
    left_out["unlabelled_regions"] += sum(str((region["start"], region.get("end"))) not in places for region in regions)
    # In the short forms, a task with no entities has no field for them.
    return record | {key: entities} if regions or is_task else {str(options.tag_column or "spans"): []} | record


def _refuse_address(text: str, regions: Sequence[Region], where: str) -> None:
    """A text may well be one web link, but then its regions lie within it."""
    if not (address := _ADDRESS.fullmatch(text)) or (regions and all(_spells(text, region) for region in regions)):
        return
    if regions or not address["web"] or text.partition("?")[0].endswith(".txt"):
        raise NerError(
            f'{where}: the task holds only the address of its text, {text[:80]!r} (valueType="url"). '
            "Put the text itself in its place."
        )


def _regions_on(
    field: str,
    texts: Mapping[str, str],
    regions: list[Region],
    where: str,
    options: ReadOptions,
    left_out: Counter[str],
) -> list[Region]:
    """`to_name` names a tag of the labelling config, which is mostly called after its field, and JSON-MIN has none."""
    if len(texts) == 1:
        return regions
    several_tags = len({str(region.get("to_name")) for region in regions}) > 1

    def field_of(region: Region) -> str:
        named = str(region.get("to_name"))
        keys = [key for key in (named, field, *texts) if key in texts]
        spelling = [key for key in keys if _spells(texts[key], region)]
        # Offsets that count emoji or line ends another way are off in any field.
        if not spelling and (surface := region.get("text")) and isinstance(surface, str):
            spelling = [key for key in keys if surface in texts[key]]
        if not spelling and named not in texts and several_tags:
            raise NerError(f"{where}: nothing says which field the regions on {named!r} are in. Call the field that.")
        return spelling[0] if spelling else named if named in texts else field

    fields = list(map(field_of, regions))
    others = [key for key in fields if key != field]
    if others and options.text_column is None:
        raise NerError(
            f"{where}: an entity is on the field {others[0]!r}, not on {field!r}. "
            f"Read one field at a time, with --text_column {others[0]} or --text_column {field}."
        )
    left_out["other_fields"] += len(others)
    return [region for region, key in zip(regions, fields, strict=True) if key == field]


def _spells(text: str, region: Region) -> bool:
    surface, start = region.get("text"), region["start"]
    return bool(surface) and isinstance(surface, str) and isinstance(start, int) and text.startswith(surface, start)


def _is_task(value: Mapping[str, Any]) -> bool:
    return isinstance(value.get("data"), dict) and not isinstance(value.get("text"), str)


def is_annotation(value: Mapping[str, Any]) -> bool:
    return "result" in value and isinstance(value.get("task"), dict) and _is_task(value["task"])


def _is_short(value: Mapping[str, Any]) -> bool:
    """JSON-MIN or CSV, but not what `convert` or `predict` made of them."""
    ours = isinstance(value.get("entities"), list) and not any(map(_is_region, value["entities"]))
    return {"annotation_id", "annotator"} <= value.keys() and not ours


def _task_regions(
    task: Mapping[str, Any], record: dict[str, Any], options: ReadOptions, left_out: Counter[str]
) -> list[Region] | None:
    keys = ("predictions",) if options.tag_column == "predictions" else ("annotations", "completions")
    versions = [item for key in keys for item in _mappings(task.get(key))]
    done = [item for item in versions if not (item.get("was_cancelled") or item.get("skipped"))]
    copies = [item for item in done if item.get("parent_prediction") and not _was_opened(item)]
    left_out["unreviewed"] += len(copies)
    if not (done := [item for item in done if item not in copies]):
        left_out["predictions"] += not versions and bool(task.get("predictions"))
        return None
    left_out["several_annotations"] += len(done) - 1
    best = max(reversed(done), key=lambda item: (bool(item.get("ground_truth")), str(item.get("updated_at", ""))))
    record |= {key: best[key] for key in PARTIAL_KEYS if key in best}  # Those of our own predictions.
    results = _mappings(best.get("result"))
    left_out["not_entities"] += sum(result.get("type") == "relation" for result in results)
    # A score marks a prediction. An annotation keeps that of the one that it began as, which says nothing any more.
    beside = ("to_name", "score") if options.tag_column == "predictions" else ("to_name",)
    return [
        value | {key: result.get(key) for key in beside}
        for result in results
        if isinstance(value := result.get("value"), dict) and "start" in value
    ]


def _was_opened(annotation: Mapping[str, Any]) -> bool:
    """The editor times each annotation. "Create Annotations From Predictions" makes them with nobody looking."""
    return annotation.get("lead_time") not in (None, "")


def _take_regions(record: dict[str, Any], options: ReadOptions) -> list[Region] | None:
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
