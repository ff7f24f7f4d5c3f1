"""Files that can be read more than once, and bytes to lines of text: compression, encoding and line ends."""

import bz2
import codecs
import gzip
import io
import lzma
import pickle
import re
import tempfile
import weakref
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property, partial
from itertools import chain, islice
from pathlib import Path
from typing import IO, Any, Generic, TypeVar

import chardet

from hf_ner.modeling.errors import NerError

T = TypeVar("T")

COMPRESSION_SUFFIXES = (".gz", ".bz2", ".xz")
HEAD_LENGTH = 200_000
# In characters. It bounds what is held at once: a line, a file read whole, or JSON that is not one record a line.
MAX_PIECE_LENGTH = 250_000_000
_OPENERS: dict[bytes, Any] = {b"\x1f\x8b": gzip.open, b"BZh91AY": bz2.open, b"\xfd7zXZ": lzma.open}
_CONTROL = re.compile(rb"[\x01-\x08\x0e-\x1f]")
_BLOCK, _SAMPLE_BLOCKS = 4096, 64
_BLOCK_LENGTH = 8192


def data_suffix(path: Path) -> str:
    """The suffix that tells the format: `.jsonl` for `Train.JSONL.gz`."""
    return (path.with_suffix("") if path.suffix.lower() in COMPRESSION_SUFFIXES else path).suffix.lower()


def detect_encoding(sample: bytes, name: str) -> str:
    if b"\0" not in sample and b"\x1b$" not in sample:  # UTF-16 and ISO-2022 need their control bytes.
        sample = _CONTROL.sub(b" ", sample)  # chardet takes a few, such as terminal colour codes, for binary data.
    found = chardet.detect(
        sample,
        max_bytes=len(sample) or 1,
        prefer_superset=not sample.isascii(),  # ASCII's superset is to be UTF-8, not Windows-1252.
        encoding_era=chardet.EncodingEra.MODERN_WEB | chardet.EncodingEra.LEGACY_ISO,  # Not EBCDIC, DOS or UTF-7.
    )["encoding"]
    if found is None:
        raise NerError(f"{name} is not text in a known encoding. If it is text, name the encoding with --encoding.")
    return "utf-8" if found == "ascii" else found.lower()


class TextFile:
    """A file that can be read more than once. `name` is what messages call it."""

    def __init__(self, path: Path, encoding: str | None = None, name: str | None = None) -> None:
        self.path = path
        self.name = name or str(path)
        self.suffix = data_suffix(path)
        self._given_encoding = encoding

    @contextmanager
    def open_bytes(self) -> Iterator[IO[bytes]]:
        with self.path.open("rb") as raw:
            magic = raw.peek(8)
            opener = next((opener for start, opener in _OPENERS.items() if magic.startswith(start)), None)
            try:
                yield opener(raw) if opener else raw
            except (EOFError, OSError, zlib.error, lzma.LZMAError) as error:  # gzip and bz2 raise OSError.
                raise NerError(f"{self.name} is damaged or cut short ({error}). Fetch or compress it again.") from None

    @cached_property
    def encoding(self) -> str:
        if self._given_encoding:
            return self._given_encoding
        with self.open_bytes() as stream:
            # Plain ASCII says nothing about the encoding, and the first accent may come megabytes in.
            telling = (block for block in iter(partial(stream.read, _BLOCK), b"") if not block.isascii())
            sample = stream.read(_BLOCK) + b"".join(b for _, b in zip(range(_SAMPLE_BLOCKS), telling, strict=False))
        return detect_encoding(sample, self.name)

    @cached_property
    def head(self) -> list[str]:
        """The first lines, without their ends: enough to recognise the format by."""
        head, room = [], HEAD_LENGTH
        for _, line in self.lines():
            head.append(line[:HEAD_LENGTH])
            room -= len(line)
            if room <= 0:
                break
        return head

    def lines(self, keep_ends: bool = False) -> Iterator[tuple[int, str]]:
        if keep_ends:
            return self._lines_one_by_one(keep_ends=True)
        return chain.from_iterable(enumerate(block.split("\n"), number) for number, block in self.blocks())

    def blocks(self) -> Iterator[tuple[int, str]]:
        """The text in runs of whole lines, each run with the number of its first. LF stands between the lines."""
        number = 1
        with self.open_bytes() as stream, suppress(UnicodeError):
            text = io.TextIOWrapper(stream, _codec(self.encoding), newline="")
            while block := text.read(_BLOCK_LENGTH):
                block += text.readline(MAX_PIECE_LENGTH)
                block = block.replace("\r\n", "\n") if "\r" in block else block
                if "\r" in block or "\ufeff" in block or len(block) >= MAX_PIECE_LENGTH:
                    break
                yield number, block.removesuffix("\n")
                number += block.count("\n")
            else:
                return
        # What is rare or wrong is left to the slower way, whose errors name the line.
        yield from islice(self._lines_one_by_one(), number - 1, None)

    def read(self) -> str:
        """The whole text, with its line ends as they are, since offsets count them."""
        lines, length = [], 0
        for _, line in self.lines(keep_ends=True):
            lines.append(line)
            length += len(line)
            if length > MAX_PIECE_LENGTH:
                raise NerError(f"{self.name} is over the limit of {MAX_PIECE_LENGTH:,} characters. Split it up.")
        return "".join(lines)

    def _lines_one_by_one(self, keep_ends: bool = False) -> Iterator[tuple[int, str]]:
        with self.open_bytes() as stream:
            yield from decode_lines(stream, self.encoding, self.name, keep_ends)


class Spool(Generic[T]):
    """A stream kept in a temporary file, to be gone through more than once."""

    def __init__(self, items: Iterable[T] = ()) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._end = 0
        for item in items:
            self.append(item)

    def append(self, item: T) -> None:
        """Only before the first pass."""
        self._end += self._file.write(pickle.dumps(item))

    def __iter__(self) -> Iterator[T]:
        position = 0
        while position < self._end:
            self._file.seek(position)  # Another pass may be under way.
            item, position = pickle.load(self._file), self._file.tell()
            yield item


def decode_lines(stream: IO[bytes], encoding: str, name: str, keep_ends: bool = False) -> Iterator[tuple[int, str]]:
    """Numbered lines. Only CR and LF end one: `str.splitlines` would also break at characters that can be tokens."""
    # Bad bytes become surrogates here, so that the error can name their line.
    text = io.TextIOWrapper(stream, _codec(encoding), errors="surrogateescape", newline="")
    number, previous = 0, ""
    try:
        while line := text.readline(MAX_PIECE_LENGTH + 1):
            doubled_cr = line == "\r\n" and previous.endswith("\r")  # What Python's csv module writes on Windows.
            previous = line
            if doubled_cr and not keep_ends:
                continue
            number += 1
            if len(line) > MAX_PIECE_LENGTH:
                raise NerError(f"{name}:{number}: the line is over the limit of {MAX_PIECE_LENGTH:,} characters.")
            if not line.isascii():
                line.encode()  # Fails on those surrogates.
                # Files that were joined have a byte order mark in the middle. Before a separator it is a token.
                if not keep_ends and line[0] == "\ufeff" and line[1:2] not in " \t":
                    line = line[1:]
            yield number, line if keep_ends else line.rstrip("\r\n")
    except UnicodeError:
        raise NerError(
            f"{name}:{max(number, 1)}: the bytes here are not valid {encoding}. "
            "Name the file's encoding with --encoding, or save it again as UTF-8."
        ) from None


def _codec(encoding: str) -> str:
    return "utf-8-sig" if codecs.lookup(encoding).name == "utf-8" else encoding
