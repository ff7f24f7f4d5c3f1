"""Refusing a misspelt setting of `train` or `distill` at once.

The classes that declare the settings take seconds to import, so their names are read from their source.
"""

import ast
import re
from collections.abc import Iterator, Sequence
from importlib.machinery import PathFinder
from pathlib import Path

from hf_ner.cli.reading import READ_FLAGS
from hf_ner.data.yaml_files import read_yaml_mapping
from hf_ner.modeling.errors import NerError
from hf_ner.options import not_a_setting

# But for `-o`, whose value may follow with no space.
_FLAG = re.compile(r"(--[a-z][\w-]*|-(?!o)[a-z]\w*)(=.*)?", re.IGNORECASE)
_OF_TEACHERS = ("DistillSettings", "ZeroShotOptions")


def check_spelling(words: Sequence[str], with_teachers: bool = False) -> None:
    """Stops at the first of `words`' YAML keys and flags that names no setting. The parser checks all else."""
    if "--help_all" in words or not (known := declared_settings(with_teachers)):
        return
    if words and not words[0].startswith("-"):
        for key in read_yaml_mapping(words[0]):
            if (name := setting_name(str(key))) not in known:
                raise NerError(f"{words[0]}: {key} {not_a_setting(name, known)}")
    for flag, _ in (match.groups() for match in map(_FLAG.fullmatch, words) if match):
        if (name := setting_name(flag)) not in known and name.removeprefix("no_") not in known:
            raise NerError(f"{flag} {not_a_setting(name, known)}")


def setting_name(key: str) -> str:
    return re.sub(r"[- ]", "_", key.strip().lstrip("-").lower())


def declared_settings(with_teachers: bool = False) -> set[str]:
    """The names of the settings of `train`, or of `distill`; or none if transformers comes with no source."""
    transformers = PathFinder.find_spec("transformers")
    stock = Path(transformers.origin).with_name("training_args.py") if transformers and transformers.origin else None
    if stock is None or not stock.is_file():
        return set()
    own = (path.read_bytes() for path in Path(__file__).parents[1].rglob("*.py"))
    modules = map(ast.parse, [stock.read_bytes(), *(source for source in own if b"= option(" in source)])
    classes = (node for module in modules for node in module.body if isinstance(node, ast.ClassDef))
    classes = (node for node in classes if with_teachers or node.name not in _OF_TEACHERS)
    return {*READ_FLAGS, *(name for node in classes for name in _settings_of(node))}


def _settings_of(node: ast.ClassDef) -> Iterator[str]:
    """The fields that `option` makes, and every field of a class of training arguments."""
    for statement in node.body:
        match statement:
            case ast.AnnAssign(target=ast.Name(name), value=ast.Call(func=ast.Name("option"))):
                yield name
            case ast.AnnAssign(target=ast.Name(name)) if node.name.endswith("TrainingArguments"):
                yield name
