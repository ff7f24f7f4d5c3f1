"""Moves `Lattice.search` from NumPy to Numba, once a process has decoded enough for loading Numba to pay."""

from collections.abc import Callable
from functools import wraps
from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import numpy as np

    from hf_ner.modeling.lattice import Lattice, Path

# Roughly, in seconds: loading Numba and a cached kernel; and in NumPy, a step along the texts and a word's transition.
_LOADING, _STEP, _TRANSITION = 0.3, 1e-5, 4e-9
_MOST_STEPS = 400  # as long texts go in lanes


def compiled_when_it_pays(in_numpy: Callable[..., "Path"]) -> Any:
    spent = 0.0

    @wraps(in_numpy)
    def search(lattice: "Lattice", emissions: "np.ndarray", lengths: "np.ndarray") -> "Path":
        nonlocal spent
        spent += _STEP * min(len(emissions), _MOST_STEPS) + _TRANSITION * len(emissions) * lattice.transitions.size
        chosen = in_numpy if spent < _LOADING else import_module("hf_ner.kernels.numba_lattice").search
        return chosen(lattice, emissions, lengths)

    return search
