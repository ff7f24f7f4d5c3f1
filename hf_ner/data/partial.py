"""The fields that make a record's labels partial: `partial`, `complete_for` and `unknown`."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any

from hf_ner.modeling.errors import NerError

from .example import Example
from .report import Report

PARTIAL_KEYS = ("partial", "complete_for", "unknown")
Types = tuple[str, ...]
Ranges = tuple[tuple[int, int], ...]
# A table's cells are text.
_TRUTHS = {"true": True, "1": True, "false": False, "0": False}


def read_partial_fields(fields: Mapping[str, Any], where: str) -> tuple[Types | None, Ranges]:
    """`complete_for` and `unknown` of a record. A null or an empty cell says nothing."""
    given = {key: fields[key] for key in PARTIAL_KEYS if fields.get(key) not in (None, "")}
    try:
        complete_for = complete_types(given.get("partial", False), given.get("complete_for"))
        return complete_for, _ranges(given.get("unknown", []))
    except NerError as error:
        raise NerError(f"{where}: {error} If the field means something else, rename it.") from None


def partial_fields(example: Example) -> dict[str, Any]:
    """The fields that `read_partial_fields` reads back."""
    fields: dict[str, Any] = {}
    if example.complete_for is not None:
        fields = {"complete_for": list(example.complete_for)} if example.complete_for else {"partial": True}
    if example.unknown:
        fields["unknown"] = [{"start": start, "end": end} for start, end in example.unknown]
    return fields


def complete_types(partial: Any, complete_for: Any) -> Types | None:
    """The types of which no entity is missing, or None for all. Listing some makes the others partial."""
    if (is_partial := _TRUTHS.get(str(partial).strip().lower())) is None:
        raise NerError(f'"partial" must be true or false, not {partial!r:.60}.')
    if complete_for is None:
        return () if is_partial else None
    is_listed = isinstance(complete_for, str) and not complete_for.lstrip().startswith(("[", "{"))
    names = complete_for.split(",") if is_listed else complete_for
    if not isinstance(names, list | tuple) or not all(isinstance(name, str) and name.strip() for name in names):
        raise NerError(f'"complete_for" must list types, such as ["PER", "LOC"], not {complete_for!r:.60}.')
    return tuple(dict.fromkeys(name.strip() for name in names))


def apply_complete_for(examples: Iterable[Example], complete_for: Types | None, report: Report) -> Iterator[Example]:
    """Gives every example the `complete_for` of the flags, if any, and at the end checks the types that were named."""
    labels: set[str] = set()
    named: dict[str, str] = {}
    for example in examples:
        if complete_for is not None:
            if example.complete_for not in (None, complete_for):
                description = "examples whose own marks --partial or --complete_for replaced"
                report.count("replaced_marks", description, example.origin)
            example = replace(example, complete_for=complete_for)
        labels.update(entity.label for entity in example.entities)
        for name in example.complete_for or ():
            named.setdefault(name, example.origin)
        yield example
    spellings = {label.casefold(): label for label in labels}
    for name, where in named.items():
        if name in labels:
            continue
        if label := spellings.get(name.casefold()):
            place = "--complete_for" if complete_for else f'{where}: "complete_for"'
            raise NerError(f"{place} names {name!r}, but the data spells that type {label!r}. Spell them alike.")
        report.count(f"absent_type:{name}", f"types said to be complete that have no entity ({name})", where)


def _ranges(value: Any) -> Ranges:
    if isinstance(value, list):
        pairs: list[Any] = [[item.get("start"), item.get("end")] if isinstance(item, dict) else item for item in value]
        if all(isinstance(pair, list) and [type(edge) for edge in pair] == [int, int] for pair in pairs):
            return tuple(sorted({(start, end) for start, end in pairs}))
    raise NerError(f'"unknown" must list ranges, such as [{{"start": 3, "end": 9}}], not {value!r:.60}.')
