"""Runs kernels on torch's own threads.

After each operation, torch's OpenMP workers spin for a while on the cores, and any second pool, Numba's included,
has to fight them. So the work goes to those very workers. Numba's threading layers are never started.
"""

import ctypes
import functools
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch

_Task = ctypes.CFUNCTYPE(None, ctypes.c_void_p)
_FIRST_PROCESS = os.getpid()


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

    # OpenMP's workers do not survive a fork, and waiting for them would hang.
    if threads == 1 or count == 1 or os.getpid() != _FIRST_PROCESS:
        work()
    elif parallel := _openmp_parallel():
        parallel(_Task(work), None, threads, 0)  # the whole team: a smaller one would make OpenMP end the others
    else:
        with ThreadPoolExecutor(threads - 1) as pool:
            for _ in range(min(threads, count) - 1):
                pool.submit(work)
            work()
    if errors:
        raise errors[0]


@functools.cache
def _openmp_parallel() -> Callable[..., None] | None:
    """What `#pragma omp parallel` compiles to, in the runtime that torch is linked with. Not all runtimes have it."""
    try:
        parallel = ctypes.CDLL(torch._C.__file__).GOMP_parallel
    except (OSError, AttributeError):
        return None
    parallel.argtypes = [_Task, ctypes.c_void_p, ctypes.c_uint, ctypes.c_uint]
    parallel.restype = None
    return parallel
