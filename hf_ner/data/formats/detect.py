"""Telling a file's format from its content."""

from ..files import TextFile
from .inline import is_inline
from .json_files import opens_json
from .rows import MAX_TITLE_ROWS

JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
_MAGIC = {b"PAR1": "parquet", b"PK\x03\x04": "xlsx"}


def binary_format(file: TextFile) -> str | None:
    with file.open_bytes() as stream:
        magic = stream.read(5)
    # A text can begin with PAR1 too, but Parquet goes on with a control character.
    return _MAGIC.get(magic[:4]) if not magic.decode("latin-1").isprintable() else None


def detect_format(file: TextFile) -> str:
    """One of `FORMATS`, for a file that should hold labels. `conll` stands for rows with any separator."""
    if found := binary_format(file):
        return found
    top = [line for line in file.head if line.strip()][: MAX_TITLE_ROWS + 1]
    if top and _is_json(top, file.suffix):
        return "json"
    return "inline" if is_inline(file.head) else "conll"


def _is_json(top: list[str], suffix: str) -> bool:
    if suffix in JSON_SUFFIXES:
        return any(line.lstrip().startswith(("{", "[")) for line in top)
    return opens_json(top[0]) or (len(top) > 1 and all(line.startswith('{"') for line in top[1:]))
