"""Running an exported graph with ONNX Runtime."""

from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from hf_ner.modeling.errors import NerError

# Lesser errors are raised as well as logged.
_FATAL_ONLY = 4
# On a CPU this fused kernel is slower than the addition and the normalisation that it replaces.
_SLOW_FUSIONS = ["SkipLayerNormFusion"]


def require(*packages: str) -> None:
    if missing := [package for package in packages if find_spec(package) is None]:
        raise NerError(f'ONNX models need {", ".join(missing)}. In the hf-ner folder, run: pip install ".[onnx]"')


class Session:
    """A graph with one output, as a function of tensors. It has as many threads as torch has at the time."""

    def __init__(self, path: Path) -> None:
        require("onnxruntime")
        self.path = path
        self._session = self._open()

    def __call__(self, **inputs: Tensor) -> Tensor:
        if self._session.get_session_options().intra_op_num_threads != torch.get_num_threads():
            self._session = self._open()
        (output,) = self._session.run(None, {name: tensor.numpy() for name, tensor in inputs.items()})
        return torch.from_numpy(output)

    def _open(self) -> Any:
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = torch.get_num_threads()
        options.log_severity_level = _FATAL_ONLY
        # Threads may spin between the nodes of a run, but not after it, when torch wants the cores for decoding.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        # A memory plan is made for each shape of input, and no two batches have the same.
        options.enable_mem_pattern = False
        try:
            return onnxruntime.InferenceSession(
                self.path, options, providers=["CPUExecutionProvider"], disabled_optimizers=_SLOW_FUSIONS
            )
        except Exception as error:  # ONNX Runtime's errors have no base class of their own.
            raise NerError(f"ONNX Runtime cannot open {self.path}. Export the model again. {error}") from error
