"""Records to examples, whether they came from JSON, Parquet, a table or the Hub."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from hf_ner.modeling.errors import NerError

from ..example import Entity, Example, entities_at
from ..options import ReadOptions
from ..report import Report, UnlabelledError
from ..schemes import Tagging, are_numbers, name_tags
from .fields import Record, parse_record
from .offsets import CONVENTIONS, OffsetMap, OffsetSurvey, place_entity
from .spans import RawSpan

Values = Callable[[], Iterator[tuple[str, Any]]]
_CONVENTIONS = [name for name in CONVENTIONS if name != "bom"]
_LEFT_OUT = {
    "not_entities": "relations and other annotations that are not entities, left out",
    "rejected_entities": "entities left out as rejected",
    "several_annotations": "other annotations of a task, left out for the ground truth or else the latest",
    "unlabelled_regions": "marked regions with no `labels`, left out",
}


def read(values: Values, name: str, container: str, options: ReadOptions, report: Report) -> Iterator[Example]:
    """Goes through `values` twice: first to learn the tag scheme and what the offsets count, then to use them."""
    survey = OffsetSurvey(() if options.offsets else _CONVENTIONS)
    kinds: set[str] = set()
    unlabelled: list[Record] = []

    def tag_sequences() -> Iterator[list[str]]:
        for record in _accepted(values, options, Report()):
            if record.tags is not None:
                kinds.add("tags")
                yield _tag_strings(record, options)
            elif record.spans is not None:
                kinds.add("spans")
                survey.add(_offset_map(record), record.spans, record.inclusive)
            elif not unlabelled:
                unlabelled.append(record)

    tagging = Tagging.survey(tag_sequences(), name, options.scheme, options.strict)
    if unlabelled and not kinds:
        fields = ", ".join(map(repr, list(unlabelled[0].fields)[:20])) or "none"
        raise UnlabelledError(
            f'{unlabelled[0].where}: found no labels, such as "entities" or "ner_tags". '
            f"The other fields: {fields}. If one of them holds the labels, name it with --tag_column."
        )
    convention = options.offsets or survey.winner(name, report)
    labels = {"tags": str(tagging), "spans": CONVENTIONS[convention]}
    report.recognise(name, "; ".join([container, *(labels[kind] for kind in sorted(kinds))]))
    for record in _accepted(values, options, report):
        example = to_example(record, _entities(record, tagging, convention, options, report))
        if record.complete_for is not None or record.unknown:
            # Tags leave no offsets to tell the convention by.
            unit = "tokens" if record.only_tokens and record.tags is not None and not options.offsets else convention
            example = replace(example, complete_for=record.complete_for, unknown=tuple(_unknown(record, unit)))
        yield example


def to_example(record: Record, entities: tuple[Entity, ...] = ()) -> Example:
    fields = record.fields
    ids = {name: _find_id(fields, name) for name in ("id", "document_id")}
    # A string id is in the example itself. Any other stays among the fields too, and so keeps its JSON type.
    fields = {key: value for key, value in fields.items() if key not in ids or not isinstance(value, str | None)}
    words = tuple(record.words)
    return Example(record.text, entities, words, ids["id"], ids["document_id"], record.features, fields, record.where)


def _find_id(fields: Mapping[str, Any], name: str) -> str | None:
    keys = ("id", "ID", "Id") if name == "id" else ("document_id", "doc_id", "doc_key")
    return next((str(fields[key]) for key in keys if fields.get(key) is not None), None)


def _accepted(values: Values, options: ReadOptions, report: Report) -> Iterator[Record]:
    for where, value in values():
        record = parse_record(value, where, options)
        if record.fields.get("answer") in ("reject", "ignore"):
            report.count("not_accepted", "records left out as rejected, skipped or not yet annotated", where)
            continue
        # They point at entities by id or position, and entities keep neither.
        if isinstance(record.fields.get("relations"), list):
            record.left_out["not_entities"] += len(record.fields.pop("relations"))
        for kind, times in (+record.left_out).items():
            report.count(kind, _LEFT_OUT[kind], where, times)
        if record.rival_key:
            description = f"records read from {record.label_key!r} with other labels in {record.rival_key!r}"
            report.count("other_labels", f"{description} (choose with --tag_column)", where)
        yield record


def _entities(
    record: Record, tagging: Tagging, convention: str, options: ReadOptions, report: Report
) -> tuple[Entity, ...]:
    if record.tags is not None:
        spans = tagging.decode(_tag_strings(record, options), lambda i: f"{record.where}, token {i + 1}", report)
        return entities_at(record.words, spans)
    if record.spans is None:
        report.count("no_labels", "records with no field for labels, read as having no entities", record.where)
    offsets = _offset_map(record)
    return tuple(place_entity(span, offsets, convention, record.where, report) for span in record.spans or ())


def _unknown(record: Record, convention: str) -> Iterator[tuple[int, int]]:
    offsets = _offset_map(record)
    for start, end in record.unknown:
        if (placed := offsets.place(RawSpan(((start, end),), ""), convention)) is None:
            raise NerError(
                f'{record.where}: the "unknown" range {start} to {end} is empty or outside its text, '
                f"read as {CONVENTIONS[convention]}. Mend it, or say what is counted with --offsets."
            )
        yield from placed


def _offset_map(record: Record) -> OffsetMap:
    return OffsetMap(record.text, record.words if record.has_tokens else (), record.only_tokens)


def _tag_strings(record: Record, options: ReadOptions) -> list[str]:
    tags: Sequence[Any] = record.tags or ()
    if len(tags) != len(record.words):
        raise NerError(f"{record.where}: {len(record.words)} tokens but {len(tags)} tags. Give each token one tag.")
    if all(isinstance(tag, str) for tag in tags) and not are_numbers(tags, options.tag_names):
        return [tag.strip() for tag in tags]
    return name_tags(tags, options.tag_names, record.where)
