"""The registry of back ends, and what the plain-torch one promises about memory."""

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from hf_ner.kernels.backends import register_backends
from hf_ner.modeling import chain_backends
from hf_ner.modeling.chain import Chain
from hf_ner.modeling.chain_backends import find_backend, register_backend
from hf_ner.modeling.errors import NerError

register_backends()

CPU, CUDA = torch.device("cpu"), torch.device("cuda")


def test_auto_depends_on_the_device():
    assert find_backend("auto", CPU) is find_backend("numba", CPU)
    assert find_backend("auto", CUDA) is find_backend("torch", CUDA)


def test_a_back_end_on_the_wrong_device():
    with pytest.raises(NerError, match="'numba' runs on cpu, not on cuda"):
        find_backend("numba", CUDA)


def test_a_back_end_whose_package_is_missing(monkeypatch):
    def load():
        raise ModuleNotFoundError("No module named 'absent'")

    monkeypatch.setattr(chain_backends, "_loaders", {})
    register_backend("absent", load)
    with pytest.raises(NerError, match="cannot load: No module named 'absent'"):
        find_backend("absent", CPU)


class LargestTensor(TorchDispatchMode):
    size = 0

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        result = operation(*args, **(kwargs or {}))
        if isinstance(result, torch.Tensor):
            self.size = max(self.size, result.numel())
        return result


@pytest.mark.parametrize("spread", [1, 1000], ids=["rescaled", "log space"])
def test_no_tensor_outgrows_the_emissions(spread):
    torch.manual_seed(0)
    emissions = (spread * torch.randn(2, 20, 10)).requires_grad_()
    chain = Chain(torch.zeros(10), (spread * torch.randn(10, 10)).requires_grad_(), torch.zeros(10), "torch")
    with LargestTensor() as largest:
        tags = chain.viterbi(emissions)
        chain.log_likelihood(emissions, tags).sum().backward()
        chain.run_probabilities(emissions, tags, torch.tensor([[0, 2, 9]]), torch.tensor([-1]))
    assert largest.size == emissions.numel()
