"""Registers our classes as soon as transformers is imported, so that `import hf_ner` itself need not import it."""

import sys
from importlib import import_module
from pathlib import Path
from types import ModuleType

from wrapt import register_post_import_hook

_PACKAGE = Path(__file__).parent
_MODULES = [".".join(file.relative_to(_PACKAGE.parent).with_suffix("").parts) for file in _PACKAGE.glob("*/**/*.py")]


def register_with_transformers() -> None:
    for name in ("transformers", *_MODULES):
        register_post_import_hook(_register_when_ready, name)
    register_post_import_hook(_register_chain_backends, "hf_ner.modeling.chain")
    register_post_import_hook(_register_lattice_search, "hf_ner.modeling.lattice")
    register_post_import_hook(_register_span_logits, "hf_ner.modeling.head_span")
    register_post_import_hook("hf_ner.training.adapters:register_default_targets", "peft.utils.constants")
    register_post_import_hook(_register_map_results, "datasets")


def _register_when_ready(imported: ModuleType) -> None:
    """If one of our own modules is what imports transformers, this waits for that module to finish."""
    others = (sys.modules.get(name) for name in _MODULES if name != imported.__name__)
    if "transformers" in sys.modules and not any(module and _is_loading(module) for module in others):
        import_module("hf_ner.registration")


def _is_loading(module: ModuleType) -> bool:
    return getattr(module.__spec__, "_initializing", False)


def _register_map_results(_: ModuleType) -> None:
    import_module("hf_ner.data.typed_results").register()


def _register_chain_backends(_: ModuleType) -> None:
    import_module("hf_ner.kernels.backends").register_backends()


def _register_lattice_search(module: ModuleType) -> None:
    module.Lattice.search = import_module("hf_ner.kernels.decoders").faster_search(module.Lattice.search)


def _register_span_logits(module: ModuleType) -> None:
    module.SpanHead.logits_at = import_module("hf_ner.kernels.decoders").faster_span_logits(module.SpanHead.logits_at)
