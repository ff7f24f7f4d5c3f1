"""The types that a zero-shot model is asked for, from the many ways that people write them down."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import yaml

from hf_ner.data.files import TextFile
from hf_ner.data.paths import user_path
from hf_ner.data.splits import Source
from hf_ner.data.yaml_files import TextLoader, yaml_errors
from hf_ner.modeling.errors import NerError
from hf_ner.modeling.spans import OUTSIDE

TypeSources = Source | Mapping[str, Any] | Sequence[Source | Mapping[str, Any]]

MAX_TYPES = 1000  # OpenAI takes no more values in a schema's enum.
_MAX_NAME_LENGTH = 80
_FILE_NAME = re.compile(r"/.*|[^,]*\.(ya?ml|json|txt|[ct]sv|xlsx|md)", re.IGNORECASE)
_SEVERAL_DESCRIBED = re.compile(r"[,，、;；\n]\s*\w[\w -]{0,30}[:：]")
_WRAPPERS = ("types", "entity_types", "entities", "labels")
_NAME_KEYS = ("name", "type", "label")
_FIELDS = {"description": "description", "definition": "description", "examples": "examples", "example": "examples"}
_CURE = "Write a line such as `drug: a medicine, by its brand or generic name` for each type."


class EntityType(NamedTuple):
    name: str
    description: str = ""
    examples: tuple[str, ...] = ()


def read_types(sources: TypeSources) -> list[EntityType]:
    """From YAML files, from names joined by commas, or from a mapping or list like those of a file."""
    types: dict[str, EntityType] = {}
    contents = {os.fspath(file): _read_file(file) for file in type_files(sources)}
    if rest := [source for source in _listed(sources) if not _is_file(source)]:
        contents["--types"] = sources if isinstance(sources, Mapping) else rest
    for place, content in contents.items():
        if not (found := list(_types_in(content, place))):
            raise NerError(f"{place} names no type. {_CURE}")
        for new in found:
            if types.setdefault(new.name.casefold(), new) != new:
                raise NerError(f"{place}: the type {new.name} is given twice, in different ways. Give it once.")
    if len(types) > MAX_TYPES:
        raise NerError(f"{len(types):,} types are over the limit of {MAX_TYPES:,}.")
    return list(types.values())


def type_files(sources: TypeSources) -> list[Source]:
    """The files that `read_types` reads."""
    return list(filter(_is_file, _listed(sources)))


def _listed(sources: TypeSources) -> list[Any]:
    return [sources] if isinstance(sources, str | os.PathLike | Mapping) else list(sources)


def _is_file(source: object) -> bool:
    """A misspelt file name must not pass for the name of a type."""
    if not isinstance(source, str):
        return isinstance(source, os.PathLike)
    path = os.path.expanduser(source)
    # `Path` raises on a name that is too long.
    is_there = os.path.isfile(path) or os.path.isdir(os.path.dirname(path))  # noqa: PTH112, PTH113, PTH120
    return is_there or bool(_FILE_NAME.fullmatch(source))


def _read_file(source: Source) -> object:
    path = user_path(source)
    if not os.path.isfile(path):  # noqa: PTH113
        raise NerError(f"{source} is not a file. Give a YAML file of types, or their names joined by commas.")
    if path.suffix.lower() in (".csv", ".tsv", ".xlsx"):
        raise NerError(f"{source} is a table, and types are read from YAML. {_CURE}")
    text = TextFile(path).read()
    with yaml_errors(str(source)):
        content = yaml.load(text.expandtabs(4), TextLoader)
    if isinstance(content, str):  # Plain lines, which YAML has joined into one.
        return [line for line in text.splitlines() if not line.lstrip().startswith(("#", "---"))]
    return content


def _types_in(content: Any, place: str) -> Iterator[EntityType]:
    if isinstance(content, str):
        name, *description = re.split("[:：]", content, maxsplit=1)
        if description and _SEVERAL_DESCRIBED.search(content):
            raise NerError(f"{place}: {content[:40]!r} may be one type or several. Use a YAML file. {_CURE}")
        names = [name] if description else filter(str.strip, re.split("[,，、\n]", name))
        yield from (_entity_type(name, "".join(description), place) for name in names)
    elif isinstance(content, Mapping):
        for name, value in content.items():
            if str(name).lower() not in _WRAPPERS:
                yield _entity_type(name, value, place)
            elif len(content) > 1:
                raise NerError(f"{place} has more than `{name}`. Indent the types below that, and remove the rest.")
            else:
                yield from _types_in(value, place)
    elif isinstance(content, Sequence):
        # A type may itself be called `name`, so that is a field only if every entry has it.
        are_records = all(_name_key(item) for item in content if isinstance(item, Mapping))
        for item in content:
            if are_records and (key := _name_key(item)):
                yield _entity_type(item[key], {field: item[field] for field in item if field != key}, place)
            else:
                yield from _types_in(item, place)
    elif content is not None:
        raise NerError(f"{place}: {content!r} is not the name of a type. {_CURE}")


def _name_key(item: object) -> str | None:
    return next((key for key in item if str(key).lower() in _NAME_KEYS), None) if isinstance(item, Mapping) else None


def _entity_type(name: object, about: Any, place: str) -> EntityType:
    name = " ".join(str(name or "").split())
    if name in ("", OUTSIDE) or len(name) > _MAX_NAME_LENGTH or name.startswith(("-", "{", "[")):
        raise NerError(f"{place}: {name[:40]!r} cannot be the name of a type. {_CURE}")
    if name.lower() in _FIELDS and not isinstance(about, Mapping) and about:
        raise NerError(f"{place}: `{name}` belongs to a type. Indent it below that type's name.")
    if not isinstance(about, Mapping):
        about = {"examples" if isinstance(about, list | tuple) else "description": about}
    fields: dict[str, list[str]] = {"description": [], "examples": []}
    for key, value in about.items():
        if (field := _FIELDS.get(str(key).lower())) is None:
            raise NerError(f"{place}: {name} has `{key}`, but a type has only a `description` and `examples`.")
        for item in value if isinstance(value, list | tuple) else [value]:
            if isinstance(item, Mapping | list):
                raise NerError(f"{place}: the {field} of {name} must be plain text. Put each in quotation marks.")
            fields[field] += [" ".join(str(item).split())] if item not in (None, "") else []
    return EntityType(name, " ".join(fields["description"]), tuple(fields["examples"]))
