"""Importing the libraries that only an extra installs."""

from importlib import import_module
from types import ModuleType

from hf_ner.modeling.errors import NerError


def require(module: str, extra: str) -> ModuleType:
    """Imports `module`, or says which extra of hf-ner brings it."""
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        raise NerError(f"This needs {error.name}, which is not installed: pip install 'hf-ner[{extra}]'") from None
