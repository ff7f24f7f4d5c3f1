"""A tree of entity types."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from .errors import NerError

MAX_TREE_DEPTH = 20
_SEPARATORS = "/.-_:"


def parents_in(hierarchy: Mapping[Any, Any]) -> dict[str, str | None]:
    """Each type's parent, or None at the top, from parent → children. Children are a name, a list or a mapping."""
    parents: dict[str, str | None] = {}

    def add(children: Any, parent: str | None, depth: int) -> None:
        if depth > 2 * MAX_TREE_DEPTH:
            raise NerError(f"The hierarchy is more than {MAX_TREE_DEPTH} levels deep, or contains itself.")
        if isinstance(children, list | tuple):
            for child in children:
                add(child, parent, depth + 1)
        elif children not in (None, ""):
            for child, below in (children if isinstance(children, Mapping) else {children: None}).items():
                name, known = str(child), parents.get(str(child))
                if parent is not None and known not in (None, parent):
                    raise NerError(f"The type {name} has two parents in the hierarchy: {known} and {parent}.")
                parents[name] = known or parent
                add(below, name, depth + 1)

    add(hierarchy, None, 0)
    for name in parents:
        path_to(name, parents)
    return parents


def parents_from_names(labels: Sequence[str]) -> dict[str, str | None]:
    """The tree in names such as `person/athlete`. The separator is the one under which most labels have a relative."""

    def relatives(separator: str) -> int:
        families = Counter(label.split(separator)[0] for label in labels)
        return sum(size for size in families.values() if size > 1)

    separator = max(_SEPARATORS, key=relatives)
    # A slash or a dot marks a level wherever it is; `WORK_OF_ART` alone is just a name.
    marks_levels = relatives(separator) or separator in "/."
    parents: dict[str, str | None] = {}
    for label in labels:
        parts = label.split(separator)
        if not (marks_levels and all(parts)):
            parts = [label]
        for level in range(len(parts)):
            parents[separator.join(parts[: level + 1])] = separator.join(parts[:level]) or None
    return parents


def path_to(name: str, parents: Mapping[str, str | None]) -> list[str]:
    """The types from the top of the tree down to `name`."""
    path = [name]
    while (parent := parents.get(path[0])) is not None:
        if parent in path:
            raise NerError(f"The hierarchy has a cycle: {' → '.join([parent, *path[: path.index(parent) + 1]])}.")
        if len(path) == MAX_TREE_DEPTH:
            raise NerError(f"The hierarchy is more than {MAX_TREE_DEPTH} levels deep at {name}.")
        path.insert(0, parent)
    return path
