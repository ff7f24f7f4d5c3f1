"""Records to examples, whether they came from JSON, Parquet, a table or the Hub."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from hf_ner.modeling.errors import NerError

from ..cleaning import without_blanks
from ..example import Entity, Example, entities_at
from ..options import ReadOptions
from ..report import Report, UnlabelledError
from ..schemes import TagDecoder, are_numbers, name_tags
from .fields import ID_KEYS, Record, parse_record
from .merging import merge_entity_rows, merge_tasks
from .offsets import CONVENTIONS, OffsetMap, OffsetSurvey, place_entity
from .spans import RawSpan

Values = Callable[[], Iterator[tuple[str, Any]]]
_CONVENTIONS = [name for name in CONVENTIONS if name != "bom"]
_LEFT_OUT = {
    "not_entities": "relations and other annotations that are not entities, left out",
    "other_fields": "entities on another text field of their task, left out",
    "predictions": "tasks that have only predictions, which --tag_column predictions reads",
    "rejected_entities": "entities left out as rejected",
    "several_annotations": "other annotations of a task, left out for the ground truth or else the latest",
    "unreviewed": "annotations copied from predictions, left out until someone submits them",
    "unlabelled_regions": "marked regions with no label, left out",
}


def read(
    values: Values, name: str, container: str, options: ReadOptions, report: Report, is_csv: bool = False
) -> Iterator[Example]:
    def records() -> Iterator[Record]:
        return merge_tasks(parse_record(value, where, options) for where, value in merge_entity_rows(values(), is_csv))

    return read_records(records, name, container, options, report)


def read_records(
    records: Callable[[], Iterable[Record]], name: str, container: str, options: ReadOptions, report: Report
) -> Iterator[Example]:
    """Goes through `records` twice: first to learn the tag scheme and what the offsets count, then to use them."""
    survey = OffsetSurvey(() if options.offsets else _CONVENTIONS)
    kinds: set[str] = set()
    unlabelled: list[Record] = []

    def tag_sequences() -> Iterator[list[str]]:
        for record in _accepted(records(), Report()):
            if record.tags is not None:
                kinds.add("tags")
                yield _tag_strings(record, options)
            elif record.spans is not None:
                kinds.add("fixed spans" if record.offsets else "spans")
                if not record.offsets:
                    survey.add(_offset_map(record), record.spans, record.inclusive)
            elif not unlabelled:
                unlabelled.append(record)

    decoder = TagDecoder.survey(tag_sequences(), name, options.scheme, options.strict)
    if unlabelled and not kinds:
        others = ", ".join([repr(key) for key in unlabelled[0].fields if key not in ID_KEYS][:20])
        cure = f" If one of the fields {others} holds the labels, name it with --tag_column." if others else ""
        raise UnlabelledError(f"{unlabelled[0].where}: found no labels, as entities or as tags.{cure}")
    convention = options.offsets or survey.winner(name, report)
    labels = {"spans": CONVENTIONS[convention], "tags": str(decoder)}
    report.recognise(name, "; ".join([container, *(label for kind, label in labels.items() if kind in kinds)]))
    for record in _accepted(records(), report):
        unit = record.offsets or convention
        example = to_example(record, _entities(record, decoder, unit, options, report))
        if record.complete_for is not None or record.unknown:
            # Tags leave no offsets to tell the convention by.
            unit = "tokens" if record.only_tokens and record.tags is not None and not options.offsets else unit
            example = replace(example, complete_for=record.complete_for, unknown=tuple(_unknown(record, unit)))
        yield example


def to_example(record: Record, entities: tuple[Entity, ...] = ()) -> Example:
    given = {key: str(record.fields[key]) for key in ID_KEYS if record.fields.get(key) is not None}
    document_id = next((given[key] for key in ID_KEYS[1:] if key in given), None)
    # A string id is in the example itself. Any other stays among the fields too, and so keeps its JSON type.
    fields = {
        key: item for key, item in record.fields.items() if key not in ID_KEYS[:2] or not isinstance(item, str | None)
    }
    words = tuple(record.words)
    return Example(
        record.text,
        entities,
        words,
        given.get("id"),
        document_id,
        record.features,
        fields,
        record.where,
        names_document=record.names_document,
    )


def _accepted(records: Iterable[Record], report: Report) -> Iterator[Record]:
    for record in records:
        where = record.where
        # They point at entities by id or position, and entities keep neither.
        if isinstance(record.fields.get("relations"), list):
            record.left_out["not_entities"] += len(record.fields.pop("relations"))
        for kind, times in (+record.left_out).items():
            report.count(kind, _LEFT_OUT[kind], where, times)
        if record.is_rejected:
            report.count("not_accepted", "records left out as rejected, skipped or not yet annotated", where)
            continue
        if record.rival_key:
            description = f"records read from {record.label_key!r} with other labels in {record.rival_key!r}"
            report.count("other_labels", f"{description} (choose with --tag_column)", where)
        yield record


def _entities(
    record: Record, decoder: TagDecoder, convention: str, options: ReadOptions, report: Report
) -> tuple[Entity, ...]:
    if record.tags is not None:
        spans = decoder.decode(_tag_strings(record, options), lambda i: f"{record.where}, token {i + 1}", report)
        return without_blanks(entities_at(record.words, spans), record.text, record.where, report)
    if record.spans is None and not record.unknown:
        report.count("no_labels", "records with no field for labels, read as having no entities", record.where)
    offsets, fixed = _offset_map(record), record.offsets is not None
    return tuple(place_entity(span, offsets, convention, record.where, report, fixed) for span in record.spans or ())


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
