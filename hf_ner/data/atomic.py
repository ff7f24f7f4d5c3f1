"""Output that appears whole or not at all, in UTF-8."""

import bz2
import gzip
import io
import lzma
import os
import shutil
import sys
import uuid
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO, TextIO

from hf_ner.modeling.errors import NerError

_COMPRESSORS: dict[str, Callable[[BinaryIO], Any]] = {
    # With no name and no time in its header, the same data gives the same bytes.
    ".gz": lambda file: gzip.GzipFile("", "wb", compresslevel=6, fileobj=file, mtime=0),
    ".bz2": partial(bz2.BZ2File, mode="wb"),
    ".xz": partial(lzma.LZMAFile, mode="wb"),
}
# Is given the finished draft, before that takes its place.
Finish = Callable[[Path], None] | None


@contextmanager
def atomic_path(path: str | os.PathLike[str], finish: Finish = None) -> Iterator[Path]:
    """A free name beside `path`. The file or folder made there takes the place of `path` if the block succeeds.

    A folder replaces a folder with all that is in it, so check first that nothing there is the user's.
    """
    target = Path(path).resolve()
    target.parent.mkdir(parents=True, exist_ok=True)
    draft = hidden_beside(target, f"{uuid.uuid4().hex}.partial")
    try:
        yield draft
        if finish:
            finish(draft)
        if target.exists():
            shutil.copymode(target, draft)
        if draft.is_dir() and target.is_dir():
            _replace_folder(target, draft)
        else:
            draft.replace(target)
    finally:
        _remove(draft)


def remove_drafts(path: Path) -> None:
    """Removes what `atomic_path` left of `path` in a process that was killed."""
    pattern = hidden_beside(path, "*.partial")
    with suppress(OSError):
        for draft in pattern.parent.glob(pattern.name):
            _remove(draft)


def hidden_beside(path: Path, ending: str) -> Path:
    """A name for a file that belongs to `path`, whose own name may be too long to add to."""
    target = path.resolve()
    return target.with_name(f".{zlib.crc32(os.fsencode(target.name)):08x}-{ending}")


@contextmanager
def atomic_bytes(path: str | os.PathLike[str], finish: Finish = None) -> Iterator[BinaryIO]:
    """A binary handle, which compresses if `path` ends in .gz, .bz2 or .xz. A failure leaves `path` as it was."""
    path = Path(path)
    if path.is_dir():
        raise NerError(f"{path} is a folder. Give the name of a file to write.")
    compress = _COMPRESSORS.get(path.suffix.lower(), lambda file: file)
    if path.exists() and not path.is_file():  # A pipe or /dev/null must be written to, never replaced.
        with path.open("wb") as file, compress(file) as handle:
            yield handle
    else:
        with atomic_path(path, finish) as draft, draft.open("wb") as file, compress(file) as handle:
            yield handle


@contextmanager
def atomic_write(path: str | os.PathLike[str], finish: Finish = None) -> Iterator[TextIO]:
    """`atomic_bytes` for text, in UTF-8 and with its line ends as they are given."""
    # Half of a surrogate pair, which JSON input can hold, goes out as the escape that it came in as.
    with atomic_bytes(path, finish) as file, io.TextIOWrapper(file, "utf-8", "backslashreplace", newline="") as handle:
        yield handle


def use_utf8_stdout() -> None:
    """Results are UTF-8 whatever the locale: a pipe on Windows would otherwise refuse Chinese."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace", newline="")


def _remove(draft: Path) -> None:
    if draft.is_dir():
        shutil.rmtree(draft)
    draft.unlink(missing_ok=True)


def _replace_folder(target: Path, draft: Path) -> None:
    """Windows renames nothing onto a folder, even an empty one, so the old one is moved aside first."""
    aside = target.rename(draft.with_suffix(".replaced"))
    try:
        draft.rename(target)
    except BaseException:
        aside.rename(target)
        raise
    shutil.rmtree(aside)
