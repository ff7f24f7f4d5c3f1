"""Output that appears whole or not at all."""

import io
import os
import shutil
import sys
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

from hf_ner.modeling.errors import NerError


@contextmanager
def atomic_path(path: str | os.PathLike[str]) -> Iterator[Path]:
    """A free name beside `path`. The file or folder made there takes the place of `path` if the block succeeds."""
    target = Path(path).resolve()
    target.parent.mkdir(parents=True, exist_ok=True)
    draft = target.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        yield draft
        if target.exists():
            shutil.copymode(target, draft)
        draft.replace(target)
    finally:
        if draft.is_dir():
            shutil.rmtree(draft)
        draft.unlink(missing_ok=True)


@contextmanager
def atomic_write(path: str | os.PathLike[str]) -> Iterator[TextIO]:
    """A UTF-8 text handle. A failure or an interrupt inside the block leaves `path` as it was."""
    path = Path(path)
    if path.is_dir():
        raise NerError(f"{path} is a folder. Give the name of a file to write.")
    if path.exists() and not path.is_file():  # A pipe or /dev/null must be written to, never replaced.
        with _open(path) as handle:
            yield handle
    else:
        with atomic_path(path) as draft, _open(draft) as handle:
            yield handle


@contextmanager
def open_output(path: Path | None) -> Iterator[TextIO]:
    """`atomic_write`, or with no `path` standard output, in UTF-8 whatever the locale."""
    if path is not None:
        with atomic_write(path) as output:
            yield output
        return
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    yield sys.stdout
    sys.stdout.flush()


def refuse_to_replace_input(output: Path | None, source: str | None) -> None:
    if output and source and output.exists() and (path := Path(source).expanduser()).exists() and output.samefile(path):
        raise NerError(f"{output} is the input itself. Name another file with -o.")


def _open(path: Path) -> TextIO:
    # Half of a surrogate pair, which JSON input can hold, goes out as the escape that it came in as.
    return path.open("w", encoding="utf-8", errors="backslashreplace", newline="")
