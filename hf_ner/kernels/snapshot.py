"""Telling, in some microseconds, whether a module is still as it was when its weights were copied."""

import ctypes
from itertools import chain
from operator import attrgetter, is_, itemgetter

from torch import Tensor, nn
from torch.nn.modules.module import _global_forward_hooks, _global_forward_pre_hooks

_PARTS = ("_modules", "_parameters", "_forward_hooks", "_forward_pre_hooks")
_SAMPLE_BYTES = 64


class Snapshot:
    """Notices a new or replaced layer, weight, hook or `forward`, and any write that torch counts.

    torch does not count writes through `.data`, as in merging an adapter or averaging weights, so the first values of
    each weight on the CPU are compared too. It holds no reference to `root` itself.
    """

    def __init__(self, root: nn.Module) -> None:
        self._attributes = [vars(module) for module in root.modules()]
        self._tables = [attributes[name] for attributes in self._attributes for name in _PARTS]
        self._tables += [_global_forward_hooks, _global_forward_pre_hooks]
        self._sizes = self._read_sizes()
        self._tables_in_use = [table for table in self._tables if table]
        self._parts = list(chain.from_iterable(map(dict.values, self._tables_in_use)))
        self._weights = [weight for weight in root.parameters() if type(weight) is nn.Parameter]
        self._counted = [weight for weight in self._weights if not weight.is_inference()]
        self._stamps = self._read_stamps()
        self._samples = [
            (ctypes.c_char * min(_SAMPLE_BYTES, weight.nbytes)).from_address(weight.data_ptr())
            for weight in self._weights
            if weight.is_cpu and weight.is_contiguous() and weight.untyped_storage().nbytes()  # FSDP frees them
        ]
        self._values = b"".join(self._samples)

    def is_current(self) -> bool:
        return (
            self._read_sizes() == self._sizes
            and all(map(is_, chain.from_iterable(map(dict.values, self._tables_in_use)), self._parts))
            and self._read_stamps() == self._stamps
            and b"".join(self._samples) == self._values  # last: only now are their addresses known to hold
        )

    def _read_sizes(self) -> list[int]:
        modes = map(itemgetter("training"), self._attributes)
        return [*map(len, self._tables), *map(len, self._attributes), *modes]

    def _read_stamps(self) -> list[int]:
        return [*map(Tensor.data_ptr, self._weights), *map(attrgetter("_version"), self._counted)]
