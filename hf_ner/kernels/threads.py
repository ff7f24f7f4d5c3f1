"""Sharing torch's threads with the Numba kernels, and surviving a fork, which copies none of them.

After each operation, torch's OpenMP workers spin for a while on the cores, and any second pool, Numba's included,
has to fight them. So the kernels' work goes to those very workers. Numba's threading layers are never started.

A forked child believes that it still has its parent's workers, and would wait for them for ever. So they are ended
before each fork, and come back at the next operation that needs them.
"""

import ctypes
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import torch

T = TypeVar("T")
R = TypeVar("R")

_Task = ctypes.CFUNCTYPE(None, ctypes.c_void_p)
_OMP_PAUSE_SOFT = 1

# These are looked up in the OpenMP runtime that torch is linked with. Not all runtimes have them.
_torch_library = ctypes.CDLL(torch._C.__file__)
_openmp_parallel = getattr(_torch_library, "GOMP_parallel", None)  # what `#pragma omp parallel` compiles to
_openmp_pause = getattr(_torch_library, "omp_pause_resource_all", None)
_openmp_set_threads = getattr(_torch_library, "omp_set_num_threads", None)
OPENMP_PARALLEL = ctypes.cast(_openmp_parallel or 0, ctypes.c_void_p).value or 0  # its address, for compiled code


def run_each(job: Callable[[int], None], count: int) -> None:
    """Call `job(0)` to `job(count - 1)` on up to `torch.get_num_threads()` threads."""
    threads = torch.get_num_threads()
    indices = iter(range(count))  # shared: each thread takes the next index when it is free
    errors: list[BaseException] = []

    def work(_: Any = None) -> None:
        try:
            for index in indices:
                job(index)
        except BaseException as error:  # ctypes would print and drop it
            errors.append(error)

    if threads == 1 or count == 1:
        work()
    elif _openmp_parallel:
        _openmp_parallel(_Task(work), None, threads, 0)  # the whole team: a smaller one would end the other threads
    else:
        with ThreadPoolExecutor(threads - 1) as pool:
            for _ in range(min(threads, count) - 1):
                pool.submit(work)
            work()
    if errors:
        raise errors[0]


def map_apart(function: Callable[[T], R], items: Sequence[T]) -> list[R]:
    """`function`, which runs torch's operations, of each of some items of about equal cost.

    Threads that share an operation wait for each other and read each other's caches. So each takes whole items, and
    they share only those that are left over.
    """
    threads, results = torch.get_num_threads(), {}
    whole = len(items) // threads * threads if threads > 1 and _openmp_parallel and _openmp_set_threads else 0

    def run_alone(index: int) -> None:
        torch.get_num_threads()  # In a new thread, torch's first call would undo the next line.
        _openmp_set_threads(1)  # type: ignore[misc]  # It holds until the parallel region ends.
        results[index] = function(items[index])

    if whole:
        run_each(run_alone, whole)
    return [*(results[index] for index in range(whole)), *map(function, items[whole:])]


def _before_fork() -> None:
    if _openmp_pause:
        _openmp_pause(_OMP_PAUSE_SOFT)


def _in_forked_child() -> None:
    # As in torch's data loaders: workers that each took every core would only slow each other down.
    torch.set_num_threads(1)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_child=_in_forked_child)
