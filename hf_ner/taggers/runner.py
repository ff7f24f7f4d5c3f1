"""Finds named entities with the ONNX model in this folder.

It needs only these: `pip install numpy onnxruntime tokenizers`.

```python
from runner import Runner

ner = Runner()
ner("Ada left Oslo.")  # [{"entity_group": "PER", "score": 0.99, "word": "Ada", "start": 0, "end": 3}, ...]
```

As a command, it tags its arguments, or else each line of standard input: `python runner.py < texts.txt`.
"""

import argparse
import ctypes
import json
import os
import pathlib
import sys
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from itertools import tee
from threading import get_ident
from types import SimpleNamespace
from typing import Any
from weakref import WeakSet

import numpy as np
from tokenizers import Tokenizer

from hf_ner.modeling.decoder_files import decoder_from_json
from hf_ner.modeling.decoding import Decoder, Network
from hf_ner.modeling.entities import Recognizer
from hf_ner.modeling.errors import NerError
from hf_ner.modeling.spans import Schema
from hf_ner.modeling.subwords import TextEncoder, Window
from hf_ner.modeling.windows import WindowTagger, batches_by_length
from hf_ner.taggers.compiled_tokenizer import CompiledTextEncoder

Batch = list[int]  # the indices of some windows

GRAPH_NAME = "model.onnx"
STEP_NAME = "head.{}.onnx"
SETTINGS_NAME = "runner.json"

# Padded subwords per encoder pass and thread. Larger batches fall out of the cache and get slower.
_BATCH_SUBWORDS = 256
# Fewer are not worth starting a thread for.
_FEW_SUBWORDS = 64
# In a narrower encoder, threads that share a batch wait for each other as long as they save.
_NARROWEST_SHARED = 512
# Threads that share a session trade its buffers between their caches. So each gets its own, while they take no more.
_COPIES_BYTES, _MAX_COPIES = 256_000_000, 8
# Lesser errors are raised as well as logged.
_FATAL_ONLY = 4
# On a CPU this fused kernel is slower than the addition and the normalisation that it replaces.
_SLOW_FUSIONS = ["SkipLayerNormFusion"]
_SESSIONS: WeakSet[Any] = WeakSet()


def _keep_sessions() -> None:
    """A session's destructor waits for its threads, which a forked child does not have."""
    for session in _SESSIONS:
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(session))  # a Python reference would be dropped at exit


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_keep_sessions)


def _file_stamp(path: pathlib.Path) -> tuple[int, int] | None:
    return (path.stat().st_size, path.stat().st_mtime_ns) if path.is_file() else None


def threads_per_batch(hidden_size: int, threads: int) -> int:
    """How many of `threads` gain from sharing one batch."""
    return threads if hidden_size >= _NARROWEST_SHARED else 1


class Graph:
    """An ONNX file, as a function of arrays."""

    def __init__(self, path: pathlib.Path, threads: int = 1) -> None:
        self.path, self._stamp = path, _file_stamp(path)
        self._sessions: dict[tuple[int, int, int], Any] = {}
        self.input_names: list[str] = [node.name for node in self._session(threads, 0).get_inputs()]
        size = sum(file.stat().st_size for file in path.parent.glob(f"{path.name}*"))
        self._copies = min(max(1, _COPIES_BYTES // size), _MAX_COPIES)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_sessions": {}}

    def __call__(self, inputs: Mapping[str, np.ndarray], threads: int = 1, copy: int = 0) -> list[np.ndarray]:
        return self._session(threads, copy).run(None, {name: inputs[name] for name in self.input_names})

    def side_by_side(self, batches: list[Batch], stack: Callable[[Batch], Any], threads: int) -> list[list[np.ndarray]]:
        """The outputs for the inputs that `stack` makes of each batch. Each thread takes a batch at a time."""
        if min(threads, len(batches)) == 1:
            return [self(stack(batch)) for batch in batches]
        for copy in range(copies := min(threads, len(batches), self._copies)):
            self._session(1, copy)
        seats: dict[int, int] = {}

        def run(batch: Batch) -> list[np.ndarray]:
            return self(stack(batch), 1, seats.setdefault(get_ident(), len(seats) % copies))

        with ThreadPoolExecutor(threads) as pool:
            return list(pool.map(run, batches))

    def _session(self, threads: int, copy: int) -> Any:
        if (key := (os.getpid(), threads, copy)) not in self._sessions:
            if _file_stamp(self.path) != self._stamp:
                return self._any_session()
            self._sessions[key] = self._open(threads)
            _SESSIONS.add(self._sessions[key])
        return self._sessions[key]

    def _any_session(self) -> Any:
        """For when the file is gone or replaced. Only a session with no threads of its own survives a fork."""
        for (process, threads, _), session in list(self._sessions.items()):
            if process == os.getpid() or threads == 1:
                return session
        raise NerError(f"{self.path} has changed since the model was loaded. Load it again.")

    def _open(self, threads: int) -> Any:
        # Read as ONNX Runtime is imported. Its telemetry thread would keep a forked child from ever exiting.
        os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = threads, _FATAL_ONLY
        # Threads may spin between the nodes of a run, but not after it, when others want the cores.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        # A memory plan is made for each shape of input, and no two batches have the same.
        options.enable_mem_pattern = False
        try:
            return onnxruntime.InferenceSession(
                self.path, options, providers=["CPUExecutionProvider"], disabled_optimizers=_SLOW_FUSIONS
            )
        except Exception as error:  # ONNX Runtime's errors have no base class of their own.
            raise NerError(f"ONNX Runtime cannot open {self.path}. Export the model again. {error}") from error


class Steps:
    """The head's own small graphs, which its decoder calls by name."""

    def __init__(self, folder: pathlib.Path, names: Iterable[str]) -> None:
        self.graphs = {name: Graph(folder / STEP_NAME.format(name)) for name in names}

    def __call__(self, name: str, *inputs: np.ndarray) -> list[np.ndarray]:
        return self.graphs[name](dict(zip(self.graphs[name].input_names, inputs, strict=True)))


@dataclass(eq=False)
class GraphTagger(WindowTagger[np.ndarray]):
    """Runs an export: `graph` computes each word's features, and `decoder` reads them."""

    config: Any
    schema: Schema
    text_encoder: TextEncoder
    graph: Graph
    decoder: Decoder
    network: Network
    count_threads: Callable[[], int]

    def decoding(self) -> tuple[Decoder, Network]:
        return self.decoder, self.network

    def join(self, features: list[np.ndarray]) -> np.ndarray:
        return np.concatenate(features)

    def features(self, windows: list[Window], batch_size: int | None) -> np.ndarray:
        """Threads that each take a batch never wait for one another. They share one only if there is little text."""
        lengths, threads = list(map(self.text_encoder.length, windows)), self.count_threads()
        each = sum(lengths) // threads

        def stack(batch: Batch) -> dict[str, np.ndarray]:
            return self.text_encoder.stack([windows[index] for index in batch])

        if each <= _BATCH_SUBWORDS and self.config.encoder_config.hidden_size >= _NARROWEST_SHARED:
            batches = list(batches_by_length(lengths, threads * _BATCH_SUBWORDS, batch_size))
            outputs = [self.graph(stack(batch), threads) for batch in batches]
        else:
            batches = list(batches_by_length(lengths, min(max(each, _FEW_SUBWORDS), _BATCH_SUBWORDS), batch_size))
            outputs = self.graph.side_by_side(batches, stack, threads)
        features = {}
        for batch, (words,) in zip(batches, outputs, strict=True):
            for index in batch:
                count = windows[index].end - windows[index].start
                features[index], words = words[:count], words[count:]
        return np.concatenate([features[index] for index in range(len(windows))])


class Runner(Recognizer):
    """Call it with a text for a list of entities, with a list for a list of those, or with a generator for a stream.

    Args:
        folder: The export. By default, the folder that this file is in.
        threads: By default, OMP_NUM_THREADS, or else one for each core.
        options: Also for a single call: `min_score`, `ignore_labels`, `is_split_into_words`, `delimiter`,
            `near_misses`, `batch_size`, and `aggregation_strategy="none"` for a row per word.
    """

    def __init__(
        self, folder: str | os.PathLike[str] | None = None, threads: int | None = None, **options: Any
    ) -> None:
        folder = pathlib.Path(folder or pathlib.Path(__file__).parent).absolute()
        count = _cores() if threads is None else threads
        if count < 1:
            raise NerError(f"threads must be at least 1, not {count}.")
        try:
            saved = json.loads((folder / SETTINGS_NAME).read_bytes())
            tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
        except Exception as error:  # The errors of tokenizers have no class of their own.
            raise NerError(f"{folder} is not a whole export. Copy all of its files. {error}") from error
        config = SimpleNamespace(**saved["config"], encoder_config=SimpleNamespace(hidden_size=saved["hidden_size"]))
        decoder = decoder_from_json(saved["decoder"])
        graph = Graph(folder / GRAPH_NAME, threads_per_batch(saved["hidden_size"], count))
        steps = Steps(folder, saved["steps"])
        encoder_class = CompiledTextEncoder if hasattr(tokenizer, "compile") else TextEncoder
        schema, encoder = Schema(**saved["schema"]), encoder_class(config, tokenizer, config.window_size)
        super().__init__(GraphTagger(config, schema, encoder, graph, decoder, steps, partial(int, count)), **options)


def _cores() -> int:
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    asked = os.environ.get("OMP_NUM_THREADS", "")
    return (asked.isdecimal() and int(asked)) or allowed or 1


def main() -> None:
    parser = argparse.ArgumentParser(description="Prints a line of JSON for each text, with its entities.")
    parser.add_argument("texts", nargs="*", metavar="TEXT", help="by default, each line of standard input, in UTF-8")
    parser.add_argument("--min_score", type=float, help="leave out entities that score less")
    parser.add_argument("--threads", type=int, help="by default, one for each core")
    args = parser.parse_args()
    texts, copies = tee(args.texts or (line.decode("utf-8-sig").rstrip("\r\n") for line in sys.stdin.buffer))
    try:
        for text, entities in zip(copies, Runner(threads=args.threads, min_score=args.min_score)(texts), strict=True):
            line = json.dumps({"text": text, "entities": entities}, ensure_ascii=False) + "\n"
            sys.stdout.buffer.write(line.encode(errors="backslashreplace"))
    except UnicodeDecodeError as error:
        parser.error(f"The input is not in UTF-8, at {error.object[:60]!r}. Convert it, as iconv does.")
    except NerError as error:
        parser.error(str(error))


if __name__ == "__main__":
    main()
