"""The registry of back ends, and what the torch one promises about memory."""

from unittest.mock import Mock

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from hf_ner.kernels import backends
from hf_ner.kernels.backends import find_backend, register_backend
from hf_ner.kernels.numba_backend import NumbaChain
from hf_ner.modeling.chain import CRF, Chain, HostChain
from hf_ner.modeling.errors import NerError

CUDA = torch.device("cuda")


def test_auto_depends_on_the_device():
    assert type(CRF(3).chain()) is NumbaChain
    assert find_backend("auto", torch.device("mps")) is HostChain


@pytest.mark.parametrize("error", [None, RuntimeError("Failed to find C compiler")])
def test_auto_is_triton_on_cuda_if_it_can_launch(monkeypatch, error):
    triton_backend = pytest.importorskip("hf_ner.kernels.triton_backend")
    monkeypatch.setattr(triton_backend, "try_launch", Mock(side_effect=error))
    monkeypatch.setattr(backends, "_triton_runs", backends._triton_runs.__wrapped__)
    assert find_backend("auto", CUDA) is (HostChain if error else triton_backend.TritonChain)


def test_a_back_end_on_the_wrong_device():
    with pytest.raises(NerError, match="'numba' runs on cpu, not on cuda"):
        find_backend("numba", CUDA)


def test_a_back_end_whose_package_is_missing(monkeypatch):
    def load():
        raise ModuleNotFoundError("No module named 'absent'")

    monkeypatch.setattr(backends, "_loaders", {})
    register_backend("absent", load)
    with pytest.raises(NerError, match="cannot load: No module named 'absent'"):
        CRF(3, backend="absent").chain()


class LargestTensor(TorchDispatchMode):
    size = 0

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        result = operation(*args, **(kwargs or {}))
        if isinstance(result, torch.Tensor):
            self.size = max(self.size, result.numel())
        return result


@pytest.mark.parametrize("spread", [1, 1000], ids=["rescaled", "log space"])
def test_no_tensor_has_a_transition_matrix_for_each_position(spread):
    torch.manual_seed(0)
    emissions = (spread * torch.randn(2, 20, 10)).requires_grad_()
    chain = Chain(torch.zeros(10), (spread * torch.randn(10, 10)).requires_grad_(), torch.zeros(10), "torch")
    with LargestTensor() as largest:
        tags = chain.viterbi(emissions)
        chain.log_likelihood(emissions, tags).sum().backward()
        chain.run_probabilities(emissions, tags, torch.tensor([[0, 2, 9]]), torch.tensor([-1]))
        chain.max_marginals(emissions).sum().backward()
    assert largest.size == 2 * 2 * (20 + 1) * (10 + 1)  # both directions, with one more position and tag
