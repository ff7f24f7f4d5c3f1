"""Plugs the back ends that need more than torch into the chain engine. Each is imported at its first use."""

# Imported now, not with the kernels, so that it knows which process is the parent of any later fork.
import hf_ner.kernels.numba_threads  # noqa: F401
from hf_ner.modeling.chain_backends import Backend, register_backend


def register_backends() -> None:
    """Offer "numba", which "auto" then picks on the CPU, "triton" and "pytorch-crf". A second call changes nothing."""
    register_backend("numba", _load_numba, default_on="cpu")
    # Not the default on CUDA until scripts/gpu_check.py has passed on a GPU.
    register_backend("triton", _load_triton)
    register_backend("pytorch-crf", _load_pytorch_crf)


def _load_numba() -> Backend:
    from hf_ner.kernels.numba_backend import NumbaBackend

    return NumbaBackend()


def _load_triton() -> Backend:
    from hf_ner.kernels.triton_backend import TritonBackend

    return TritonBackend()


def _load_pytorch_crf() -> Backend:
    from hf_ner.kernels.pytorch_crf import PytorchCrfBackend

    return PytorchCrfBackend()
