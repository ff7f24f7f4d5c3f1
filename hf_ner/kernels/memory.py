"""Keeping malloc from handing back memory that the next batch needs, and oneDNN from keeping code for every shape.

glibc returns a large block to the system when it is freed, so each batch would fault its pages in again. Its settings
belong to the whole process, which may be someone's server: only training changes them, and only while it runs.
"""

import ctypes
import os
import platform
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_MMAP_MAX = -1, -3, -4
_LARGEST_THRESHOLD = 32 << 20  # glibc raises its own threshold this far, and trims at twice that
_DEFAULT_MMAP_MAX = 65_536
# Each compiled product takes 0.7 MB or more, in two caches that would hold 1,024 each.
_CACHED_PRODUCTS = 256


@cache
def prepare_memory() -> None:
    """Call this before the first batch. What the user has set in the environment stays."""
    for name in ("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY"):  # oneDNN has no other way in from torch
        os.environ.setdefault(name, os.environ.get(name.replace("ONEDNN", "DNNL"), str(_CACHED_PRODUCTS)))
    # Once glibc has freed a block, it keeps later ones up to that size for reuse. Any program may cause as much.
    bytes(_LARGEST_THRESHOLD - (1 << 20))


@contextmanager
def keep_freed_memory() -> Iterator[None]:
    """Inside, freed memory of any size is kept for reuse. Afterwards it goes back to the system.

    It does nothing without glibc, or if malloc is tuned in the environment.
    """
    prepare_memory()
    is_tuned = any(name.startswith("MALLOC_") and "ARENA" not in name for name in os.environ)
    if platform.libc_ver()[0] != "glibc" or is_tuned or "glibc.malloc" in os.environ.get("GLIBC_TUNABLES", ""):
        yield
        return
    libc = ctypes.CDLL(None)
    libc.mallopt(_M_MMAP_THRESHOLD, _LARGEST_THRESHOLD)
    libc.mallopt(_M_MMAP_MAX, 0)
    libc.mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)
    try:
        yield
    finally:
        libc.mallopt(_M_MMAP_MAX, _DEFAULT_MMAP_MAX)
        libc.mallopt(_M_TRIM_THRESHOLD, 2 * _LARGEST_THRESHOLD)
        libc.malloc_trim(0)
