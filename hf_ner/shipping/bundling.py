"""Joining a module, and the parts of hf-ner that it uses, into one file that runs by itself."""

import ast
import sys
from collections import defaultdict
from collections.abc import Iterator, Mapping
from importlib.util import find_spec, resolve_name
from pathlib import Path
from typing import Any, NamedTuple

_PACKAGE = "hf_ner"


class _Statement(NamedTuple):
    module: str
    node: ast.stmt
    source: str  # with the comments and blank lines above it

    @property
    def is_import(self) -> bool:
        return isinstance(self.node, ast.Import | ast.ImportFrom)

    @property
    def names(self) -> set[str]:
        """Those that it defines."""
        if isinstance(self.node, ast.Import | ast.ImportFrom):
            return {alias.asname or alias.name for alias in self.node.names}
        if isinstance(self.node, ast.FunctionDef | ast.ClassDef):
            return {self.node.name}
        return _names(self.node, ast.Store) if isinstance(self.node, ast.Assign | ast.AnnAssign) else set()


def bundle(module: str, constants: Mapping[str, str]) -> str:
    """The source of `module`, after every definition of ours that it reaches.

    Each is copied letter for letter, except that `constants` gives some names another expression.
    """
    statements = list(_statements(module, set()))
    for name, value in constants.items():
        (index,) = (index for index, each in enumerate(statements) if name in each.names)
        source = f"\n{name} = {value}\n"
        statements[index] = statements[index]._replace(node=ast.parse(source).body[0], source=source)
    kept = [each for each in statements if each.module == module and not each.is_import]
    defined, used = defaultdict(list), set[str]()
    for statement in statements:
        for name in statement.names:
            defined[name].append(statement)
    for statement in kept:  # It grows on the way.
        for name in _names(statement.node, ast.Load) - used:
            used.add(name)
            kept += (each for each in defined[name] if not each.is_import)
            meanings = {"imported" if each.is_import else each.source.strip() for each in defined[name]}
            assert len(meanings) < 2, f"Two modules mean different things by {name}."

    docstrings: dict[str, str] = {}
    sections: dict[str, str] = defaultdict(str)
    for statement in statements:
        if statement.module not in docstrings:
            docstrings[statement.module] = statement.source
        elif statement in kept:
            sections[statement.module] += statement.source
    parts = [f"# ---- From {name} ----\n\n{source.strip()}" for name, source in sections.items()]
    imports = _import_lines([each.node for each in statements if each.is_import], used)
    return f"{docstrings[module]}\n{imports}\n\n" + "\n\n\n".join(parts) + "\n"


def _statements(module: str, seen: set[str]) -> Iterator[_Statement]:
    """Those of `module`, after those of the modules of ours that it imports."""
    seen.add(module)
    spec, own, start = find_spec(module), [], 0
    assert spec is not None and spec.origin is not None
    source = Path(spec.origin).read_text(encoding="utf-8")
    lines = source.split("\n")
    for node in ast.parse(source).body:
        imported = isinstance(node, ast.ImportFrom) and resolve_name("." * node.level + str(node.module), spec.parent)
        if not imported or imported.partition(".")[0] != _PACKAGE:
            own.append(_Statement(module, node, "\n".join(lines[start : node.end_lineno]) + "\n"))
        elif imported not in seen:
            yield from _statements(imported, seen)
        start = node.end_lineno or start
    yield from own


def _names(node: ast.AST, context: type[ast.expr_context]) -> set[str]:
    return {each.id for each in ast.walk(node) if isinstance(each, ast.Name) and isinstance(each.ctx, context)}


def _import_lines(imports: list[Any], used: set[str]) -> str:
    """The imports of the names that are `used`: the standard library's, and then the others."""
    members = defaultdict(set)
    for node in imports:
        for alias in (alias for alias in node.names if (alias.asname or alias.name) in used):
            is_from = isinstance(node, ast.ImportFrom)
            members[is_from, str(getattr(node, "module", alias.name))].add(ast.unparse(alias))
    groups = ["", ""]
    for (is_from, module), names in sorted(members.items()):
        line = f"from {module} " * is_from + f"import {', '.join(sorted(names))}\n"
        groups[module.partition(".")[0] not in sys.stdlib_module_names] += line
    return "\n".join(groups).strip()
