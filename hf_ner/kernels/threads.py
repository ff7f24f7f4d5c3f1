"""Sharing torch's threads with the Numba kernels, and surviving a fork, which copies none of them.

After each operation, torch's OpenMP workers spin for a while on the cores, and any second pool, Numba's included,
has to fight them. So the kernels' work goes to those very workers. Numba's threading layers are never started.

A forked child believes that it still has its parent's workers, and would wait for them for ever. So they are ended
before each fork, and come back at the next operation that needs them.
"""

import ctypes
import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any, TypeVar

import torch

T = TypeVar("T")
R = TypeVar("R")

_Task = ctypes.CFUNCTYPE(None, ctypes.c_void_p)
_OMP_PAUSE_SOFT = 1
_SHARING_COST = 1.12  # how much more work a job is when threads share it, as measured on two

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


def map_apart(function: Callable[[T], R], items: Sequence[T], cost: Callable[[T], int]) -> list[R]:
    """`function`, which runs torch's operations, of each item.

    Threads that share an operation wait for each other and read each other's caches. So each takes whole items, the
    largest first, and they share only those that would leave some of them idle.
    """
    threads = torch.get_num_threads()
    if threads == 1 or len(items) < 2 or not (_openmp_parallel and _openmp_set_threads):
        return list(map(function, items))
    costs, results = list(map(cost, items)), {}
    order = sorted(range(len(items)), key=lambda index: -costs[index])
    whole = _count_apart([costs[index] for index in order], threads)

    def run_alone(turn: int) -> None:
        torch.get_num_threads()  # In a new thread, torch's first call would undo the next line.
        _openmp_set_threads(1)  # It holds until the parallel region ends.
        results[order[turn]] = function(items[order[turn]])

    if whole > 1:  # A single job would run outside any parallel region.
        run_each(run_alone, whole)
    return [results[index] if index in results else function(item) for index, item in enumerate(items)]


def _count_apart(costs: Sequence[int], threads: int) -> int:
    """How many of the first jobs to give out whole, so that all of them end soonest."""
    loads, rest = [0] * threads, sum(costs)
    ends = [rest * _SHARING_COST / threads]
    for cost in costs:
        loads[loads.index(min(loads))] += cost
        rest -= cost
        ends.append(max(loads) + rest * _SHARING_COST / threads)
    return ends.index(min(ends))


@contextmanager
def half_the_threads() -> Iterator[None]:
    """For the calling thread alone, whereas `torch.set_num_threads` would also reach threads that start later."""
    threads, set_threads = torch.get_num_threads(), _openmp_set_threads or (lambda _: None)
    set_threads(max(1, threads // 2))
    try:
        yield
    finally:
        set_threads(threads)


def end_workers() -> None:
    """Ends the calling thread's workers until it needs them again."""
    if _openmp_pause:
        _openmp_pause(_OMP_PAUSE_SOFT)


def _in_forked_child() -> None:
    # As in torch's data loaders: workers that each took every core would only slow each other down.
    torch.set_num_threads(1)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=end_workers, after_in_child=_in_forked_child)
