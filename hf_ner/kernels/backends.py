"""Offers the faster subclasses of `Chain` as back ends. Each is imported at its first use."""

import logging
from collections.abc import Callable
from functools import cache
from pkgutil import resolve_name
from typing import TYPE_CHECKING

import torch

import hf_ner.kernels.threads  # noqa: F401  (makes a fork safe, whichever back end runs)
from hf_ner.modeling.errors import NerError

if TYPE_CHECKING:
    from hf_ner.kernels.torch_backend import TorchChain
    from hf_ner.modeling.chain import Chain

logger = logging.getLogger(__name__)

_loaders: dict[str, Callable[[], "type[TorchChain]"]] = {}
_loaded: dict[str, "type[TorchChain]"] = {}
_defaults: dict[str, str] = {}  # device type -> name


def register_backends() -> None:
    """Offer hf-ner's own back ends. Importing `hf_ner.modeling.chain` calls this, and a second call changes nothing."""
    # Not at the top: that import calls this function, which must exist by then.
    from hf_ner.modeling.chain import Chain

    Chain.find_backend = _class_of  # type: ignore[method-assign]
    register_backend("torch", lambda: resolve_name("hf_ner.kernels.torch_backend:TorchChain"))
    register_backend("numba", lambda: resolve_name("hf_ner.kernels.numba_backend:NumbaChain"), default_on="cpu")
    register_backend("triton", lambda: resolve_name("hf_ner.kernels.triton_backend:TritonChain"))
    register_backend("pytorch-crf", lambda: resolve_name("hf_ner.kernels.pytorch_crf:PytorchCrfChain"))


def register_backend(name: str, load: Callable[[], "type[TorchChain]"], default_on: str | None = None) -> None:
    """Offer a back end of your own: `register_backend("mine", lambda: MyChain)`, then `CRF(9, backend="mine")`.

    Args:
        name: What `backend=` calls it.
        load: Returns a subclass of `TorchChain`. It runs at the first use, so it can hold a slow import.
        default_on: The device type, such as "cuda", on which "auto" picks it.
    """
    _loaders[name] = load
    _loaded.pop(name, None)
    if default_on:
        _defaults[default_on] = name


def find_backend(name: str, device: torch.device) -> "type[Chain]":
    """The back end of that name, for tensors on `device`."""
    if name == "auto" and device.type in _defaults:
        name = _defaults[device.type]
    elif name == "auto" and device.type == "cuda" and _triton_runs(device):
        name = "triton"
    elif name == "auto":
        return resolve_name("hf_ner.modeling.chain:HostChain")
    if name not in _loaders:
        raise NerError(f"There is no CRF back end {name!r}. Choose from: auto, {', '.join(_loaders)}.")
    if name not in _loaded:
        try:
            _loaded[name] = _loaders[name]()
        except ImportError as error:
            raise NerError(f"The CRF back end {name!r} cannot load: {error}. Install it, or use 'torch'.") from error
    backend = _loaded[name]
    if backend.device_type not in (None, device.type):
        raise NerError(f"The CRF back end {name!r} runs on {backend.device_type}, not on {device.type}. Use 'auto'.")
    return backend


@cache
def _triton_runs(device: torch.device) -> bool:
    """Only a launch can tell: Triton also needs a C compiler, Python's headers, a cache folder and a recent GPU."""
    try:
        resolve_name("hf_ner.kernels.triton_backend:try_launch")(device)
    except Exception as error:
        logger.info("The CRF runs on the CPU, because Triton cannot run on %s: %s", device, error)
        return False
    return True


@torch.compiler.disable
def _class_of(chain: "Chain") -> "type[Chain]":
    size, shapes = chain.start.numel(), [tuple(part.shape) for part in (chain.start, chain.transitions, chain.end)]
    if not size or shapes != [(size,), (size, size), (size,)]:
        raise NerError(f"Start, transition and end scores must be (K,), (K, K) and (K,) with K > 0, not {shapes}.")
    return find_backend(chain.backend, chain.start.device)
