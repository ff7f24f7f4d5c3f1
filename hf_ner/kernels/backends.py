"""Plugs the back ends that need more than torch into the chain engine. Each is imported at its first use."""

from hf_ner.modeling.chain_backends import Backend, register_backend


def register_backends() -> None:
    """Offer "pytorch-crf". Calling it again changes nothing."""
    register_backend("pytorch-crf", _load_pytorch_crf)


def _load_pytorch_crf() -> Backend:
    from hf_ner.kernels.pytorch_crf import PytorchCrfBackend

    return PytorchCrfBackend()
