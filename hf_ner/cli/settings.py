"""The settings of `train` and `distill`: a YAML file, overridden by flags of the same names."""

import argparse
import json
import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import MISSING, Field, field, fields, make_dataclass
from typing import Any, get_args, get_origin

from transformers import HfArgumentParser
from transformers.hf_argparser import string_to_bool

from hf_ner.cli.flags import Parser
from hf_ner.cli.reading import READ_FLAGS
from hf_ner.cli.spelling import setting_name
from hf_ner.data.options import ReadOptions
from hf_ner.data.yaml_files import read_yaml_mapping
from hf_ner.modeling.errors import NerError
from hf_ner.models.classes import MODELS
from hf_ner.options import not_a_setting
from hf_ner.training import settings as groups
from hf_ner.training.arguments import NerTrainingArguments


class SettingsParser(HfArgumentParser, Parser):
    """Has a flag for each field of a run's dataclasses, and returns the settings that were given.

    The run then builds the dataclasses that its model needs. `first` is a command's own dataclass.
    """

    def __init__(self, *first: type) -> None:
        self.types: dict[str, set[Any]] = {}
        sections = []
        for title, section in _sections(first).items():
            # Several models have settings of the same name, which get one flag.
            new = {each.name: each for each in section if each.init and each.name not in self.types}
            self.types |= {name: _types_in(each.type) for name, each in new.items()}
            namespace = {"_argument_group_name": title}
            sections.append(make_dataclass("Flags", map(_as_flag, new.values()), namespace=namespace))
        options = {"usage": argparse.SUPPRESS, "formatter_class": argparse.HelpFormatter, "add_help": False}
        super().__init__(sections, allow_abbrev=False, exit_on_error=False, **options)
        self.register("type", int, _checked(int, "a whole number"))
        self.register("type", float, _checked(float, "a number"))
        self.register("type", string_to_bool, _checked(_truth, "true or false"))
        self.set_defaults(**dict.fromkeys(self.types))

    def settings(self, words: Sequence[str]) -> dict[str, Any]:
        """`words` is what followed the command: perhaps a YAML file, then flags."""
        if words and not words[0].startswith("-"):
            return self._read(words[0]) | self._parse(words[1:])
        return self._parse(words)

    def _read(self, path: str) -> dict[str, Any]:
        """YAML values go through the parser as text, since YAML itself reads `no` as false and `3e-5` as a string."""
        settings: dict[str, Any] = {}
        for key, value in read_yaml_mapping(path).items():
            name, place = setting_name(str(key)), f"{path}: {key}"
            if name not in self.types:
                raise NerError(f"{place} {not_a_setting(name, self.types)}")
            if isinstance(value, dict) and dict in self.types[name]:
                settings[name] = _from_json(value)
            elif isinstance(value, dict | list) and not {type(value)} & self.types[name]:
                raise NerError(f"{place} takes one value, not {json.dumps(value, ensure_ascii=False)}.")
            elif value is not None:
                values = value if isinstance(value, list) else [value]
                settings |= self._parse([f"--{name}={os.path.expandvars(str(item))}" for item in values], place)
        return settings

    def _parse(self, words: Sequence[str], place: str | None = None) -> dict[str, Any]:
        try:
            parsed, rest = self.parse_known_args(words)
        except argparse.ArgumentError as error:
            problem = "needs a value" if error.message.startswith("expected") else error.message.rstrip(".")
            raise NerError(f"{place or str(error.argument_name).split('/')[0]} {problem}.") from None
        if rest and rest[0].startswith("-"):
            flag = rest[0].split("=")[0]
            raise NerError(f"{flag} {not_a_setting(setting_name(flag), self.types)}")
        if rest:
            raise NerError(f"{rest[0]!r} follows a flag that takes one value. A YAML file goes before the flags.")
        return {name: value for name, value in vars(parsed).items() if value is not None}


def _sections(first: Iterable[type]) -> dict[str, Iterable[Field[Any]]]:
    models = groups.model_settings()
    return {
        "The run": [each for group in (*first, groups.RunSettings) for each in fields(group)],
        "Reading data": [each for each in fields(ReadOptions) if each.name in READ_FLAGS],
        "Neural models": [each for name in MODELS for each in models.pop(name)],
        "The BiLSTM encoder": fields(groups.BiLstmSettings),
        "Self-training": fields(groups.SelfTrainingSettings),
        "LoRA": fields(groups.LoraSettings),
        "Training neural models": fields(NerTrainingArguments),
        "Classic models": [each for own in models.values() for each in own],
    }


def _as_flag(setting: Field[Any]) -> tuple[str, Any, Any]:
    """`setting` as `HfArgumentParser` can take it: with one type, and only argparse's keywords as metadata."""
    types = _types_in(setting.type)
    help = setting.metadata.get("help") or READ_FLAGS.get(setting.name, "")
    owners = [model for model, own in groups.model_settings().items() if setting.name in {each.name for each in own}]
    help += "" if setting.default in (None, MISSING) else f" ({setting.default})"
    help += f" For {', '.join(owners)}." if owners else ""
    metadata = {"help": help.replace("%", "%%"), "aliases": ["-o"] if setting.name == "output_dir" else []}
    kind: Any = str
    if list in types:
        kind = list[str]
    elif types >= {bool, str}:
        kind, metadata["nargs"], metadata["const"] = _truth_or_text, "?", True
    elif str not in types:
        kind = next((kind for kind in (bool, float, int) if kind in types), str)
    # A true default is what gives a flag its `--no_` form.
    default = setting.default is not False if kind is bool else None
    return setting.name, kind, field(default=default, metadata=metadata)


def _types_in(annotation: Any) -> set[Any]:
    members = get_args(annotation) if get_origin(annotation) not in (None, list, dict) else [annotation]
    return {list if kind is Sequence else kind for kind in (get_origin(member) or member for member in members)}


def _checked(convert: Callable[[str], Any], wanted: str) -> Callable[[str], Any]:
    def checked(text: str) -> Any:
        try:
            return convert(text)
        except (ValueError, argparse.ArgumentTypeError):
            raise argparse.ArgumentTypeError(f"must be {wanted}, not {text!r}") from None

    return checked


def _truth(text: str) -> bool:
    return string_to_bool({"on": "true", "off": "false"}.get(text.lower(), text))


def _truth_or_text(text: str) -> bool | str:
    try:
        return _truth(text)
    except argparse.ArgumentTypeError:
        return text


def _from_json(value: Any) -> Any:
    """Inside a free-form mapping there is no annotation to go by."""
    if isinstance(value, dict):
        return {name: _from_json(item) for name, item in value.items()}
    try:
        return json.loads(value) if isinstance(value, str) else value
    except ValueError:
        return value
