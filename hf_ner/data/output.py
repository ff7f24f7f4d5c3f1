"""Where a command writes, and what it may replace there.

Only its contents tell predictions from the same file after someone has corrected it. So each output gets a receipt,
with the command's name and a digest of what it wrote, and a rerun replaces only a file that still matches its receipt.
"""

import hashlib
import os
import shutil
import sys
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import BinaryIO, TextIO

from hf_ner.modeling.errors import NerError

from .atomic import atomic_bytes, atomic_path, atomic_write, remove_drafts, use_utf8_stdout
from .options import ReadOptions
from .paths import is_model_file, output_path, sibling, user_path
from .splits import Source, find_splits

_ATTRIBUTE = "user.hf-ner"
# Ends the receipt of a file that was made from the folder that it lies in. Any other file there may be the only copy.
_BESIDE_INPUT = " beside its input"


class Output:
    """A file, a folder or standard output. Make it before the work starts: that is when it refuses.

    ```python
    output = Output("found.jsonl", "annotate", inputs=["raw.txt", "PER=people.txt"])
    with output.text() as file:
        file.write(line)
    ```

    Args:
        path: Where to write. None and `-` are standard output.
        command: Who writes. Its own earlier output is replaced, unless that has been edited.
        inputs: All that the run reads: files, folders, `TYPE=FILE`, `-`. None of it is ever replaced, and neither is
            a model's file. Names that are not on disk, and None, are passed over.
        overwrite: Replace any other file too, or a folder that `command` wrote and that has been edited.
        folder: `path` is a folder, which `command` fills alone.
    """

    def __init__(
        self,
        path: Source | None,
        command: str,
        inputs: Iterable[Source | None] = (),
        overwrite: bool = False,
        folder: bool = False,
    ) -> None:
        self.path = None if path is None or str(path) == "-" else output_path(path)
        self._command = command
        # This command's earlier results in an input folder, which it must not take for input.
        self._earlier: list[Path] = []
        if self.path is None:
            return
        sources = [os.fspath(source) for source in inputs if source]
        folders = (user_path(source).resolve() for source in filter(_is_folder, sources))
        self._is_beside_input = any(map(self.path.resolve().is_relative_to, folders))
        if not self.path.exists():
            parent = next(parent for parent in self.path.absolute().parents if parent.exists())
            if not (parent.is_dir() and os.access(parent, os.W_OK)):
                raise NerError(f"{self.path} cannot be made: {parent} is no folder to write in. Give another name.")
        elif folder:
            self._check_folder(self.path, sources, overwrite)
        elif self.path.is_dir():
            raise NerError(f"{self.path} is a folder. Give the name of a file to write.")
        elif self.path.is_file():
            self._check_file(self.path, sources, overwrite)

    def reading(self, options: ReadOptions) -> ReadOptions:
        """`options` for the input, so that a rerun does not read what it wrote into the input's folder before."""
        return replace(options, leave_out=(*options.leave_out, *self._earlier))

    @contextmanager
    def text(self) -> Iterator[TextIO]:
        """A UTF-8 handle. A file is compressed if its name says so, and appears only if the block succeeds."""
        if self.path is None:
            use_utf8_stdout()
            yield sys.stdout
            sys.stdout.flush()
        else:
            remove_drafts(self.path)
            with atomic_write(self.path, self._sign) as file:
                yield file

    @contextmanager
    def binary(self) -> Iterator[BinaryIO]:
        """As `text`, for bytes. The handle can seek, as xlsx and Parquet need, even for a pipe or a compressor."""
        assert self.path, "only text goes to standard output"
        remove_drafts(self.path)
        with tempfile.TemporaryFile() as draft:
            yield draft
            draft.seek(0)
            with atomic_bytes(self.path, self._sign) as file:
                shutil.copyfileobj(draft, file)

    @contextmanager
    def folder(self) -> Iterator[Path]:
        """An empty folder, which takes the place of `path` if the block succeeds."""
        assert self.path, "only text goes to standard output"
        remove_drafts(self.path)
        with atomic_path(self.path, self._sign) as draft:
            draft.mkdir()
            yield draft

    def _check_file(self, path: Path, sources: list[str], overwrite: bool) -> None:
        is_own = self._is_unchanged(path)
        if is_own and self._is_beside_input and any(receipt.endswith(_BESIDE_INPUT) for receipt in _receipts(path)):
            self._earlier.append(path.resolve())
            sources = [source for source in sources if not _is_folder(source)]
        for source in sources:
            if _reads(source, path, is_own):
                place = "the input itself" if not _is_folder(source) else f"part of the input {source}"
                raise NerError(f"{path} is {place}, and is never replaced. Give another name to write to.")
        if not is_own and _belongs_to_model(path):
            raise NerError(f"{path} is a model's file, and is never replaced. Give another name to write to.")
        if not (is_own or overwrite or path.stat().st_size == 0):
            raise NerError(f"{path} is already there, and {self._why_kept(path)}. Give another name, or --overwrite.")

    def _check_folder(self, path: Path, sources: list[str], overwrite: bool) -> None:
        if not path.is_dir() or Path.cwd().is_relative_to(path.resolve()):
            raise NerError(f"{path} is already there. Name a new folder.")
        for source in sources:
            if any(file.resolve().is_relative_to(path.resolve()) for file in _files(user_path(source))):
                raise NerError(f"{path} holds the input {source}, and is never replaced. Name a new folder.")
        if not any(path.iterdir()) or self._is_unchanged(path):
            return
        if not self._was_written(path) or any(map(_belongs_to_model, _files(path))):
            raise NerError(f"{path} is already there, and has other files in it. Name a new or empty folder.")
        if not overwrite:
            raise NerError(f"{path} is already there, and {self._why_kept(path)}. Name a new folder, or --overwrite.")

    def _why_kept(self, path: Path) -> str:
        if self._was_written(path):
            return f"has been changed since `hf-ner {self._command}` wrote it"
        return f"is not known as an earlier output of `hf-ner {self._command}`"

    def _was_written(self, path: Path) -> bool:
        return any(receipt.startswith(f"{self._command} ") for receipt in _receipts(path))

    def _is_unchanged(self, path: Path) -> bool:
        receipts = (receipt.removesuffix(_BESIDE_INPUT) for receipt in _receipts(path))
        return self._was_written(path) and f"{self._command} {digest(path)}" in receipts

    def _sign(self, draft: Path) -> None:
        """The receipt is an extended attribute where the system has those, so that it moves with the file.

        It is written first, or a kill could leave an output that the same command refuses to replace.
        """
        assert self.path
        receipt = f"{self._command} {digest(draft)}" + _BESIDE_INPUT * self._is_beside_input
        try:
            os.setxattr(draft, _ATTRIBUTE, receipt.encode())
        except (AttributeError, OSError):
            with suppress(OSError), atomic_write(_receipt_file(self.path)) as file:  # Without it, a rerun asks first.
                file.write(receipt)


def named_path(source: Source) -> Path:
    """The path in `FILE` or `TYPE=FILE`."""
    if os.path.exists(path := user_path(source)):  # noqa: PTH110 (`Path.exists` raises on a name that is too long.)
        return path
    return user_path(os.fspath(source).partition("=")[2] or source)


def _is_folder(source: str) -> bool:
    return os.path.isdir(user_path(source))  # noqa: PTH112


def _reads(source: str, output: Path, is_own: bool) -> bool:
    """Whether `output` is `source`, or a file in that folder, under any name."""
    if source == "-":
        with suppress(OSError, ValueError):
            return os.path.samestat(os.fstat(sys.stdin.fileno()), output.stat())
        return False
    path = named_path(source)
    files = _files(path)
    if not any(map(output.samefile, files)):
        return False
    if is_own and path.is_dir():  # An earlier output may lie beside the data without being read as data.
        parts = (part for split in find_splits(path, ReadOptions(), labelled=False).values() for part in split)
        return any(isinstance(part, Path) and part.samefile(output) for part in parts)
    return True


def _files(path: Path) -> list[Path]:
    """The files in a folder, or a file with the other half of its brat pair."""
    if os.path.isdir(path):  # noqa: PTH112
        found = [Path(parent, name) for parent, _, names in os.walk(path) for name in names]
    elif path.suffix.lower() in (".txt", ".ann") and os.path.isfile(sibling(path, ".ann")):  # noqa: PTH113
        found = [sibling(path, ".txt"), sibling(path, ".ann")]
    else:
        found = [path]
    return sorted(filter(os.path.isfile, found))


def _belongs_to_model(path: Path) -> bool:
    """The Hub's cache links a model's files to blobs elsewhere, so both ends of a link are looked at."""
    return is_model_file(path) or is_model_file(path.resolve())


def digest(path: Path) -> str:
    """Of the contents of a file, or of the files in a folder with their names."""
    if path.is_dir():
        listing = repr([(file.relative_to(path).as_posix(), digest(file)) for file in _files(path)])
        return hashlib.sha256(listing.encode()).hexdigest()
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _receipts(path: Path) -> Iterator[str]:
    with suppress(AttributeError, OSError):
        yield os.getxattr(path, _ATTRIBUTE).decode()
    with suppress(OSError):
        yield _receipt_file(path).read_text(encoding="utf-8")


def _receipt_file(path: Path) -> Path:
    return cache_file("outputs", str(path.resolve()))


def cache_file(folder: str, key: str) -> Path:
    """A name for `key` in hf-ner's part of the Hugging Face cache."""
    from huggingface_hub.constants import HF_ASSETS_CACHE

    return Path(HF_ASSETS_CACHE, "hf-ner", folder, hashlib.sha256(os.fsencode(key)).hexdigest())
