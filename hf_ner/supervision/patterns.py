"""Regular expressions that mark entities, and the YAML files that hold them."""

import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

import regex
import yaml

from hf_ner.data.files import TextFile
from hf_ner.data.splits import Source
from hf_ner.modeling.errors import NerError

from .dictionary import Match

PatternSources = Source | Iterable[Source] | Mapping[str, str | Iterable[str]]

MARKED_GROUP = "entity"
# What one pattern may take over one text. A sound one needs about a hundredth of it.
_SECONDS, _SECONDS_PER_CHARACTER = 2.0, 1e-5
_CURE = r"Write each line as TYPE: '\d+', with the pattern in single quotation marks, or list several below the type."


class Pattern:
    """`place` says where it was written, for messages."""

    def __init__(self, label: str, expression: str, place: str) -> None:
        self.label, self._place = label, place
        if "\b" in expression:
            raise NerError(rf"{place}: \b in double quotation marks is a backspace. Use single ones, or in Python r''.")
        try:
            self._compiled = regex.compile(expression)
        except (regex.error, ValueError) as error:
            raise NerError(f"{place}: the {label} pattern is not a regular expression: {error}. Mend it.") from None
        self._group = MARKED_GROUP if MARKED_GROUP in self._compiled.groupindex else 0

    def find(self, text: str) -> Iterator[Match]:
        """The matches, or their groups named `entity`, without white space at the edges."""
        seconds = _SECONDS + _SECONDS_PER_CHARACTER * len(text)
        try:
            spans = [span for hit in self._compiled.finditer(text, timeout=seconds) for span in hit.spans(self._group)]
        except TimeoutError:
            raise NerError(
                f"{self._place}: the {self.label} pattern took over {seconds:.0f} seconds on the text {text[:40]!r}. "
                "Look for a repeat whose parts can match the same characters, such as (a|aa)+, and rewrite it."
            ) from None
        for start, end in spans:
            if surface := text[start:end].lstrip():
                yield end - len(surface), end - len(surface) + len(surface.rstrip()), (self.label,)


def read_patterns(sources: PatternSources) -> list[Pattern]:
    """From YAML files, or from a mapping like theirs: a type to a regular expression, or to a list of them."""
    if isinstance(sources, Mapping):
        return [
            Pattern(label, expression, f"patterns[{label!r}]")
            for label, value in sources.items()
            for expression in ([value] if isinstance(value, str) else value)
        ]
    paths = [sources] if isinstance(sources, str | os.PathLike) else sources
    return [pattern for path in paths for pattern in _read_file(Path(path))]


def _read_file(path: Path) -> Iterator[Pattern]:
    """Reads YAML's nodes, since its values have no line numbers, and do not show that `[A-Z]` became a list."""
    if not path.is_file():
        raise NerError(f"{path} is not a file. Give a YAML file of patterns.")
    try:
        root = yaml.compose(TextFile(path).read(), yaml.BaseLoader)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise NerError(f"{path}:{line}: {error.problem}. {_CURE}") from None
    except (yaml.YAMLError, RecursionError) as error:
        raise NerError(f"{path} is not readable YAML: {error}") from None
    if not isinstance(root, yaml.MappingNode) or not root.value:
        raise NerError(f"{path} has no patterns. {_CURE}")
    for key, value in root.value:
        is_list = isinstance(value, yaml.SequenceNode) and bool(value.value)
        for node in value.value if is_list else [value]:
            place = f"{path}:{node.start_mark.line + 1}"
            is_text = all(isinstance(part, yaml.ScalarNode) and part.value for part in (key, node))
            if not is_text or (is_list and value.flow_style and node.style is None):
                raise NerError(f"{place}: YAML does not read this as a type with a pattern. {_CURE}")
            yield Pattern(key.value, node.value.rstrip("\n") if node.style in ("|", ">") else node.value, place)
