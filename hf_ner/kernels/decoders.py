"""When the compiled forms of decoding stand in for those that a saved model carries. Each is imported on first use."""

import sys
from collections.abc import Callable
from functools import wraps
from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import numpy as np
    from torch import Tensor

    from hf_ner.modeling.head_span import SpanHead
    from hf_ner.modeling.lattice import Lattice, Path

# Roughly, in seconds: loading Numba and a cached kernel; and in NumPy, a step along the texts and a word's transition.
_LOADING, _STEP, _TRANSITION = 0.3, 1e-5, 4e-9
_MOST_STEPS = 400  # as long texts go in lanes
_HEAD_SIZES = 128  # The kernel takes multiples of this. A smaller head gains too little.


def faster_search(in_numpy: Callable[..., "Path"]) -> Any:
    """`Lattice.search`, which moves to Numba if that is loaded, or once there is enough to decode for it to pay."""
    spent = 0.0

    @wraps(in_numpy)
    def search(lattice: "Lattice", emissions: "np.ndarray", lengths: "np.ndarray") -> "Path":
        nonlocal spent
        spent += _STEP * min(len(emissions), _MOST_STEPS) + _TRANSITION * len(emissions) * lattice.transitions.size
        pays = spent >= _LOADING or "numba" in sys.modules
        chosen = import_module("hf_ner.kernels.numba_lattice").search if pays else in_numpy
        return chosen(lattice, emissions, lengths)

    return search


def faster_span_logits(in_torch: Callable[..., "Tensor"]) -> Any:
    """`SpanHead.logits_at`, in Numba for a head on the CPU that no one has quantized or wrapped."""
    import torch

    @wraps(in_torch)
    def logits_at(head: "SpanHead", features: "Tensor", words: "Tensor", mask: "Tensor") -> "Tensor":
        is_plain = type(head.types) is torch.nn.Linear and type(head.types.weight) is torch.nn.Parameter
        fits = features.is_cpu and features.dtype == torch.float32 and head.config.head_size % _HEAD_SIZES == 0
        if is_plain and fits and not (torch.is_grad_enabled() or torch.compiler.is_exporting()):
            return import_module("hf_ner.kernels.numba_spans").logits_at(head, features, words, mask)
        return in_torch(head, features, words, mask)

    return logits_at
