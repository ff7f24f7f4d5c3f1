"""Finds named entities with the ONNX model in this folder. It needs only onnxruntime, tokenizers and NumPy.

from runner import Runner
ner = Runner()
ner("Ada Lovelace left Oslo.")  # [{"entity_group": "PER", "score": 0.99, "word": "Ada Lovelace", "start": 0, ...

python runner.py "Ada Lovelace left Oslo."
python runner.py < texts.txt > entities.jsonl
"""

import ctypes
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from weakref import WeakSet

import numpy as np

from hf_ner.modeling.errors import NerError

GRAPH_NAME = "model.onnx"

# Padded subwords per encoder pass. Larger batches fall out of the cache and get slower.
_BATCH_SUBWORDS = 512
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


class Graph:
    """An ONNX file, as a function of arrays."""

    def __init__(self, path: Path, threads: int = 1) -> None:
        self.path = path
        self._sessions: dict[tuple[int, int], Any] = {}
        self.input_names: list[str] = [node.name for node in self.session(threads).get_inputs()]

    def __call__(self, inputs: Mapping[str, np.ndarray], threads: int = 1) -> list[np.ndarray]:
        return self.session(threads).run(None, {name: inputs[name] for name in self.input_names})

    def session(self, threads: int) -> Any:
        if (key := (os.getpid(), threads)) not in self._sessions:
            self._sessions[key] = self._open(threads)
            _SESSIONS.add(self._sessions[key])
        return self._sessions[key]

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
