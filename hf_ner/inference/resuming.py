"""What lets a killed `predict` go on where it stopped.

Texts are tagged in chunks, and a journal gets a line for each: a digest of the model, the options and the chunk, and
then the results. A rerun reads the input again, and takes the results from the journal for as long as the digests
match. So the writers always see a whole run, whatever their format, and the journal needs none of the text.
"""

import hashlib
import json
import logging
import os
import uuid
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import is_dataclass
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Any, Self, TypeVar

from hf_ner.data.atomic import hidden_beside
from hf_ner.data.output import Output, cache_file, digest, named_path
from hf_ner.data.paths import is_model_file, user_path
from hf_ner.data.splits import Source
from hf_ner.inference.running import ModelOptions
from hf_ner.modeling.windows import buffers
from hf_ner.taggers.zero_shot import is_llm, is_zero_shot
from hf_ner.version import __version__

logger = logging.getLogger(__name__)

T = TypeVar("T")
R = TypeVar("R")

# For each process. It is the most work that a kill can lose, and an input that is smaller gets no journal.
CHUNK_CHARACTERS = 200_000
_CHARACTERS_PER_TEXT = 20  # so that blank texts fill a chunk too


class Journal:
    """The results so far of one command. Leaving its block removes it, unless an error leaves work to go on with.

    Args:
        model: What `predict` was given. One that is already in memory cannot be told from another, and gets no journal.
        running: How the model is run.
        data: The input.
        target: The journal lies hidden beside a file or folder, and in the Hugging Face cache for standard output.
    """

    def __init__(self, model: object, running: ModelOptions, data: Source | None, target: Output) -> None:
        self._model, self._running = model, running
        # An LLM has its reply cache, which also notices when the server has loaded another model.
        is_named = isinstance(model, str | os.PathLike) and not is_llm(model)
        self.path = _place(model, data, target.path) if is_named else None
        self._stamps = _stamps(model, running) if self.path else {}  # from before the model loads

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if self.path and kind in (None, BrokenPipeError):  # `head` closes the pipe when it has had enough.
            with suppress(OSError):
                self.path.unlink()

    def run(
        self,
        work: Callable[[list[T]], list[R]],
        groups: Iterable[list[T]],
        length: Callable[[T], int],
        options: object,
        processes: int = 1,
    ) -> Iterator[tuple[T, R]]:
        """Each item with its result, from the journal or else from `work`.

        A score can depend on what it is batched with, so a rerun must cut the same chunks as an unbroken run.

        Args:
            work: Gives a result for each item of a chunk, in plain JSON types.
            groups: The items, in runs that must share a chunk. The `repr` of an item shows all that is in it.
            length: The characters of an item.
            options: Whatever else the results depend on.
            processes: How many share a chunk.
        """

        def size(items: list[T]) -> int:
            return sum(length(item) + _CHARACTERS_PER_TEXT for item in items)

        limit, position, recalled = CHUNK_CHARACTERS * processes, 0, 0
        is_replaying = True
        for chunk in (list(chain.from_iterable(buffer)) for buffer in buffers(groups, size, limit)):
            # The last chunk is not kept: a digest of a few words would give them away.
            is_kept = self.path and size(chunk) >= limit
            key = hashlib.sha256(ascii((self._fingerprint, options, chunk)).encode()).hexdigest() if is_kept else None
            if key and is_replaying and (entry := self._read(position, key)):
                results, position = entry
                recalled += len(chunk)
            else:
                if is_replaying and recalled:
                    logger.info("Resuming after the %s texts that an earlier run tagged.", f"{recalled:,}")
                results = work(chunk)
                if key:
                    self._write(key, results, position if is_replaying else None)
                is_replaying = False
            yield from zip(chunk, results, strict=True)

    def _read(self, position: int, key: str) -> tuple[Any, int] | None:
        """The results in the line at `position`, and where it ends, if it is whole and has that key."""
        assert self.path
        with suppress(OSError, ValueError, TypeError), self.path.open("rb") as file:
            file.seek(position)
            written, results = json.loads(line := file.readline())
            if written == key and line.endswith(b"\n"):
                return results, file.tell()
        return None

    def _write(self, key: str, results: object, position: int | None) -> None:
        """Adds a line, in the place of all that there is from `position` on."""
        assert self.path
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with self.path.open("ab") as file:
                if position is not None:
                    file.truncate(position)
                file.write(json.dumps([key, results], separators=(",", ":")).encode() + b"\n")
        except OSError as error:
            logger.warning("If this run is stopped, it cannot resume from here on: %s", error)
            self.path = None

    @cached_property
    def _fingerprint(self) -> str:
        """A file that has been written since the run began may not be the one that was loaded."""
        found = fingerprint(self._model, self._running)
        return found if _stamps(self._model, self._running) == self._stamps else _unique()


def fingerprint(model: object, running: ModelOptions) -> str:
    """Changes with the model and its options. It goes by contents, since each machine has its own copies."""
    files = [*map(named_path, running.files), *model_files(str(model))]
    contents = [digest(file) if file.is_file() else _unique() for file in files]
    return json.dumps([__version__, model, running, contents], default=_as_json)


def _stamps(model: object, running: ModelOptions) -> dict[Path, tuple[int, int]]:
    """The size and time of each local file. Those in the Hub's cache never change."""
    folder = user_path(_without_prefix(str(model)))
    with suppress(OSError):  # Loading will say what is wrong.
        files = filter(Path.is_file, [*map(named_path, running.files), *_files_in(folder)])
        return {file: (file.stat().st_size, file.stat().st_mtime_ns) for file in files}
    return {}


def _place(model: object, data: Source | None, output: Path | None) -> Path | None:
    if data is None:
        return None
    if output and not _is_stream(output):
        return hidden_beside(output, "progress")
    if str(data) == "-" or _is_stream(user_path(data)):  # Both ends are open, so results must flow as they come.
        return None
    return cache_file("progress", repr([Path.cwd(), model, data]))


def _is_stream(path: Path) -> bool:
    return os.path.exists(path) and not (path.is_file() or path.is_dir())  # noqa: PTH110 (The name may be too long.)


def model_files(name: str) -> list[Path]:
    """Those of a folder or of a Hub model that has been loaded. The name may have a prefix, such as `gliner:`."""
    from huggingface_hub import try_to_load_from_cache

    if not (folder := user_path(name := _without_prefix(name))).is_dir():
        cached = (try_to_load_from_cache(name, config) for config in ("config.json", "gliner_config.json"))
        folder = next((Path(path).parent for path in cached if isinstance(path, str)), folder)
    return _files_in(folder) or [folder]  # which is no file, and so like no other model


def _without_prefix(name: str) -> str:
    return name.partition(":")[2] if is_zero_shot(name) else name


def _files_in(folder: Path) -> list[Path]:
    return sorted(path for path in folder.glob("*") if is_model_file(path) or path.name == "runner.json")


def _as_json(value: Any) -> object:
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if is_dataclass(value):
        return vars(value)
    if hasattr(value, "items"):
        return list(value.items())
    return sorted(map(repr, value)) if isinstance(value, Collection) else _unique()


def _unique() -> str:
    """Stands for what cannot be read again, such as a pipe, so that no later run takes it for the same."""
    return uuid.uuid4().hex
