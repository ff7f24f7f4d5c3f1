"""Reading the YAML of configs and type trees."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import yaml

from hf_ner.modeling.errors import NerError
from hf_ner.modeling.tree import parents_in

from .files import TextFile
from .paths import user_path

NULLS = ("", "~", "null", "Null", "NULL")


class TextLoader(yaml.BaseLoader):
    """Leaves every value as text: YAML's own typing reads the language `no` as False and `3e-5` as a string."""

    def compose_node(self, parent: Any, index: Any) -> Any:
        if self.check_event(yaml.AliasEvent):
            raise yaml.MarkedYAMLError(problem="aliases are not supported", problem_mark=self.peek_event().start_mark)
        return super().compose_node(parent, index)

    def construct_scalar(self, node: Any) -> Any:
        return None if node.style is None and node.value in NULLS else node.value

    def construct_mapping(self, node: Any, deep: bool = False) -> Any:
        seen = set()
        for key, _ in node.value:
            if str(key.value) in seen:
                raise yaml.MarkedYAMLError(problem=f"{key.value} is given twice", problem_mark=key.start_mark)
            seen.add(str(key.value))
        return super().construct_mapping(node, deep)


@contextmanager
def yaml_errors(name: str) -> Iterator[None]:
    """Turns PyYAML's errors into one that names the line."""
    try:
        yield
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        cure = "Write each line as `name: value`, indent with spaces, and begin a title or comment with #."
        if error.problem == "mapping values are not allowed here":
            cure += " Put quotation marks around a value that has a colon."
        raise NerError(f"{name}:{line}: {error.problem}. {cure}") from None
    except NerError:
        raise
    except (yaml.YAMLError, RecursionError, ValueError, OverflowError) as error:
        raise NerError(f"{name} is not readable YAML: {error}") from None


def read_yaml_mapping(path: str | os.PathLike[str]) -> dict[str, Any]:
    if not user_path(path).is_file():
        raise NerError(f"{path} is not a file.")
    with yaml_errors(str(path)):
        content = yaml.load(TextFile(user_path(path)).read(), TextLoader) or {}
    if not isinstance(content, dict):
        raise NerError(f"{path} must be YAML with lines of the form `name: value`.")
    return content


def read_tree(path: str | os.PathLike[str]) -> dict[str, Any]:
    """The file's mapping, checked to be a tree."""
    tree = read_yaml_mapping(path)
    try:
        parents = parents_in(tree)
    except NerError as error:
        raise NerError(f"{path}: {error}") from None
    if not any(parents.values()):
        raise NerError(f"{path} gives no type a parent. Write a line like `person: [actor, athlete]` for each parent.")
    return tree


def read_hierarchy(path: str | os.PathLike[str]) -> dict[str, str]:
    """The parent of each type that has one."""
    return {child: parent for child, parent in parents_in(read_tree(path)).items() if parent is not None}
