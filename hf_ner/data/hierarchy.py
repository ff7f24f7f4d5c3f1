"""Reading a tree of types from a YAML file of parent → children."""

import os
from typing import Any

from hf_ner.modeling.errors import NerError
from hf_ner.modeling.tree import parents_in

from .yaml_files import read_yaml_mapping


def read_tree(path: str | os.PathLike[str]) -> dict[str, Any]:
    """The file's mapping, checked to be a tree."""
    tree = read_yaml_mapping(path)
    try:
        parents_in(tree)
    except NerError as error:
        raise NerError(f"{path}: {error}") from None
    return tree


def read_hierarchy(path: str | os.PathLike[str]) -> dict[str, str]:
    """The parent of each type that has one."""
    return {child: parent for child, parent in parents_in(read_tree(path)).items() if parent is not None}
