"""Imports each module of hf_ner as the first one, and prints what fails.

Each import happens in a fork of a process that has loaded only third-party libraries, which take seconds to import.
hf_ner registers its models when transformers is imported, so each module is tried both before and after that moment.
"""

import ast
import os
import sys
import traceback
from contextlib import suppress
from importlib import import_module
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from pathlib import Path

PACKAGE = Path(find_spec("hf_ner").origin).parent
FILES = sorted(file for file in PACKAGE.rglob("*.py") if file.stem not in ("__init__", "__main__"))


class Unimported:
    """Makes transformers look as if it had not been imported, and then hands its modules back at no cost."""

    def __init__(self):
        names = [name for name in sys.modules if name.partition(".")[0] == "transformers"]
        self.modules = {name: sys.modules.pop(name) for name in names}

    def find_spec(self, name, *unused):
        return ModuleSpec(name, self) if name == "transformers" else None

    def create_module(self, spec):
        return self.modules[spec.name]

    def exec_module(self, module):
        sys.modules.update(self.modules)


def import_libraries():
    for file in FILES:
        for node in ast.parse(file.read_bytes()).body:
            is_import = isinstance(node, ast.Import) or (isinstance(node, ast.ImportFrom) and not node.level)
            if is_import and "hf_ner" not in (statement := ast.unparse(node)):
                with suppress(ModuleNotFoundError):
                    exec(statement, {})
    assert "hf_ner" not in sys.modules


def in_a_fork(action, *arguments):
    if child := os.fork():
        return os.waitpid(child, 0)[1] == 0
    try:
        action(*arguments)
    except BaseException:
        traceback.print_exc(limit=-4)
        os._exit(1)
    os._exit(0)


def import_first(name):
    try:
        import_module(name)
    except ModuleNotFoundError as error:
        if error.name.startswith("hf_ner"):
            raise
        return  # It needs an extra that is not installed.
    if "transformers" in sys.modules:
        assert "hf-ner-crf" in import_module("transformers").CONFIG_MAPPING, f"{name} left our models unregistered"


def import_each(before_transformers):
    if before_transformers:
        sys.meta_path.insert(0, Unimported())
    import_module("hf_ner")
    names = [".".join(file.relative_to(PACKAGE.parent).with_suffix("").parts) for file in FILES]
    failed = [name for name in names if not in_a_fork(import_first, name)]
    assert not failed, (
        f"Imported first, {'before' if before_transformers else 'after'} transformers, these fail: {failed}"
    )


import_libraries()
sys.exit(not all([in_a_fork(import_each, True), in_a_fork(import_each, False)]))
