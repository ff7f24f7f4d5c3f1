"""Every kernel compiles for an H100, which takes no GPU. The interpreter accepts code that the compiler does not."""

from unittest.mock import Mock

import pytest
import torch

from hf_ner.modeling.chain import Chain

triton = pytest.importorskip("triton")
pytestmark = pytest.mark.skipif(triton.knobs.runtime.interpret, reason="TRITON_INTERPRET turns the compiler off")


@pytest.fixture
def compiled(monkeypatch, tmp_path):
    """Collects the kernels. A launch binds its arguments and compiles as on a GPU, and stops short of running."""
    kernels, run, driver = [], triton.JITFunction.run, Mock()
    driver.active.get_current_target.return_value = triton.backends.compiler.GPUTarget("cuda", 90, 32)
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(triton.runtime.jit, "driver", driver)
    monkeypatch.setattr(
        triton.JITFunction, "run", lambda *args, **options: kernels.append(run(*args, **options | {"warmup": True}))
    )
    return kernels


@pytest.mark.parametrize("size", [9, 133])
def test_every_launch_compiles_for_sm_90(compiled, size, monkeypatch):
    from hf_ner.kernels import triton_backend

    monkeypatch.setattr(triton_backend.TritonChain, "device_type", None)
    chain = Chain(torch.zeros(size), torch.zeros(size, size, requires_grad=True), torch.zeros(size), "triton")
    emissions = torch.zeros(1, 1, size, requires_grad=True)
    chain.log_likelihood(emissions, torch.zeros(1, 1, dtype=torch.long)).sum().backward()
    chain.log_partition(emissions).sum().backward()
    chain.viterbi(emissions)

    assert [kernel.name for kernel in compiled] == [*2 * ["forward_backward", "gradients"], "viterbi"]
    for kernel in compiled:
        assert kernel.asm["cubin"]
        assert ".target sm_90" in kernel.asm["ptx"]
        assert "tt.atomic" not in kernel.asm["ttir"]
