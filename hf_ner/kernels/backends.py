"""Plugs the back ends that need more than torch into the chain engine. Each is imported at its first use."""

# Imported now, not with the kernels, so that it knows which process is the parent of any later fork.
import hf_ner.kernels.numba_threads  # noqa: F401
from hf_ner.modeling.chain_backends import Backend, register_backend


def register_backends() -> None:
    """Offer "numba", which "auto" then picks on the CPU, and "pytorch-crf". Calling it again changes nothing."""
    register_backend("numba", _load_numba, default_on="cpu")
    register_backend("pytorch-crf", _load_pytorch_crf)


def _load_numba() -> Backend:
    from hf_ner.kernels.numba_backend import NumbaBackend

    return NumbaBackend()


def _load_pytorch_crf() -> Backend:
    from hf_ner.kernels.pytorch_crf import PytorchCrfBackend

    return PytorchCrfBackend()
