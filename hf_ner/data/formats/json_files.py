"""JSON in its three shapes: a record a line, one array of records, or records printed over many lines."""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import Any

from hf_ner.modeling.errors import NerError

from ..example import Example
from ..files import HEAD_LENGTH, MAX_PIECE_LENGTH, TextFile
from ..options import ReadOptions
from ..report import Report
from . import records
from .json_layouts import unwrap
from .label_studio import is_annotation

MAX_JSON_DEPTH = 100
_DECODER = json.JSONDecoder(strict=False)  # People paste tabs into strings.
_GAP = re.compile(r"[\s,]*")
_OPENING = re.compile(r'\s*(\{\s*("|\}|$)|\[\s*(\{|\[|"|\]|$))')
_ARRAY_OF_RECORDS = re.compile(r"\[\s*([\[{\]]|null)")


def opens_json(line: str) -> bool:
    return bool(_OPENING.match(line))


def read(files: Sequence[TextFile], options: ReadOptions, report: Report) -> Iterator[Example]:
    def values() -> Iterator[tuple[str, Any]]:
        return (value for file in files for value in read_values(file.lines(), file.name, options))

    return records.read(values, files[0].name, f"JSON, {files[0].encoding}", options, report)


def holds_annotation(file: TextFile) -> bool:
    """Whether this is one of the files that Label Studio writes to cloud storage, one for each annotation."""
    with file.open_bytes() as stream:
        head = stream.read(HEAD_LENGTH)
    if not head.startswith(b"{") or b'"result"' not in head:
        return False
    _, value = next(_decode(file.lines(), file.name), ("", None))
    return isinstance(value, dict) and is_annotation(value)


def read_values(lines: Iterable[tuple[int, str]], name: str, options: ReadOptions) -> Iterator[tuple[str, Any]]:
    """Each record with its file and line. Only JSON Lines is read without holding the whole file."""
    for where, value in _decode(lines, name):
        yield from unwrap(where, value, options)


def _decode(lines: Iterable[tuple[int, str]], name: str) -> Iterator[tuple[str, Any]]:
    lines = iter(lines)
    one_per_line = False
    for number, line in lines:
        if not line.strip():
            continue
        try:
            values = list(_parse(line, number, name))
        except NerError:
            if one_per_line or not opens_json(line):
                raise
            yield from _parse(_join(chain([(number, line)], lines), name), number, name)
            return
        one_per_line = True
        yield from values


def _join(lines: Iterable[tuple[int, str]], name: str) -> str:
    parts, length = [], 0
    for _, line in lines:
        parts.append(line)
        length += len(line) + 1
        if length > MAX_PIECE_LENGTH:
            raise NerError(
                f"{name} is over the limit of {MAX_PIECE_LENGTH:,} characters for one JSON document. "
                "Write it with one record a line, which has no limit."
            )
    return "\n".join(parts)


def _parse(text: str, line: int, name: str) -> Iterator[tuple[str, Any]]:
    """The elements of an array are decoded one by one, so that each has its own line number."""
    position = counted = index = 0
    in_array = False
    while (position := _skip_gap(text, position)) < len(text):
        line += text.count("\n", counted, position)
        counted = position
        if text[position] == "]" if in_array else _ARRAY_OF_RECORDS.match(text, position):
            in_array, position = not in_array, position + 1
            continue
        index += 1
        where = f"{name}:{line}" + (f" (record {index})" if in_array else "")
        try:
            value, position = _DECODER.raw_decode(text, position)
            if text.count("[", counted, position) + text.count("{", counted, position) > MAX_JSON_DEPTH:
                _check_depth(value)
        except RecursionError:
            raise NerError(f"{where}: the JSON is nested over the limit of {MAX_JSON_DEPTH} levels.") from None
        except json.JSONDecodeError as error:
            extra_lines = text.count("\n", counted, error.pos)
            at = f"line {line + extra_lines}, " if extra_lines else ""
            raise NerError(
                f"{where}: not valid JSON ({error.msg}: {at}column {error.colno}). "
                "Mend the record, or remove the line if it is not one."
            ) from None
        except ValueError as error:
            raise NerError(f"{where}: not valid JSON ({str(error)[:60]}). Mend the record.") from None
        yield where, value
    if in_array:
        raise NerError(f"{name}:{line}: the JSON array is not closed. Is the file cut short?")


def _skip_gap(text: str, position: int) -> int:
    gap = _GAP.match(text, position)
    return gap.end() if gap else position


def _check_depth(value: Any) -> None:
    level = [value]
    for _ in range(MAX_JSON_DEPTH):
        children = chain.from_iterable(item.values() if isinstance(item, dict) else item for item in level)
        if not (level := [child for child in children if isinstance(child, dict | list)]):
            return
    raise RecursionError
