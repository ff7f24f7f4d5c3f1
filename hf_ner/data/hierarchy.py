"""Reading a tree of types."""

import os

from hf_ner.modeling.errors import NerError
from hf_ner.modeling.tree import parents_in

from .yaml_files import read_yaml_mapping


def read_hierarchy(path: str | os.PathLike[str]) -> dict[str, str]:
    """The parent of each type that has one, from a YAML file of parent → children."""
    hierarchy = read_yaml_mapping(path)
    try:
        parents = parents_in(hierarchy)
    except NerError as error:
        raise NerError(f"{path}: {error}") from None
    return {child: parent for child, parent in parents.items() if parent is not None}
