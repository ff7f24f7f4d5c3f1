"""Importing the libraries that only an extra installs."""

from importlib import import_module
from importlib.util import find_spec
from types import ModuleType

from hf_ner.modeling.errors import NerError


def require(module: str, extra: str) -> ModuleType:
    """Imports `module`, or says which extra of hf-ner brings it."""
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        raise _missing(error.name or module, extra) from None


def check_installed(*packages: str, extra: str) -> None:
    """As `require`, before long work, for packages that are imported later."""
    for package in packages:
        if find_spec(package) is None:
            raise _missing(package, extra)


def _missing(package: str, extra: str) -> NerError:
    return NerError(f"This needs {package}, which is not installed: pip install 'hf-ner[{extra}]'")
