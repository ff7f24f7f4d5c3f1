import os
import platform

import psutil
import pytest

from hf_ner.kernels.memory import keep_freed_memory, prepare_memory

BLOCK = 200 << 20


def resident():
    return psutil.Process().memory_info().rss


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="needs glibc")
@pytest.mark.parametrize("is_tuned", [False, True])
def test_freed_memory_is_kept_only_inside_and_only_if_the_user_has_not_tuned_malloc(monkeypatch, is_tuned):
    monkeypatch.setattr(os, "environ", {"MALLOC_TRIM_THRESHOLD_": "1"} if is_tuned else {})
    with keep_freed_memory():
        pass  # gives back what earlier tests have freed
    before = resident()
    with keep_freed_memory():
        b"x" * BLOCK
        assert (resident() - before > BLOCK / 2) != is_tuned
    b"x" * BLOCK
    assert resident() - before < BLOCK / 2


def test_the_size_of_a_cache_that_the_user_has_set_stays(monkeypatch):
    monkeypatch.setattr(os, "environ", {"DNNL_PRIMITIVE_CACHE_CAPACITY": "5000"})
    prepare_memory.__wrapped__()
    assert (os.environ["ONEDNN_PRIMITIVE_CACHE_CAPACITY"], os.environ["LRU_CACHE_CAPACITY"]) == ("5000", "256")
