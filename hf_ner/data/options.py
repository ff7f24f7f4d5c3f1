"""What a user can say about a file when it is not recognised, or not as they meant it."""

import codecs
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from hf_ner.modeling.errors import NerError

from .partial import complete_types
from .schemes import scheme_named

FORMATS = (
    *("conll", "csv", "xlsx", "inline", "json", "brat", "parquet", "text"),
    *("conllu", "conll2012", "webanno", "pubtator", "bioc", "chip", "spacy", "rasa", "enamex", "boson", "yedda"),
)
OFFSETS = (
    "characters",
    "characters-inclusive",
    "tokens",
    "tokens-inclusive",
    "utf16",
    "bytes",
    "lf",
    "crlf",
    "utf16+lf",
)
_FORMAT_ALIASES = {"jsonl": "json", "tsv": "csv", "columns": "conll", "txt": "text"}


@dataclass(frozen=True)
class ReadOptions:
    """Everything left at its default is recognised from the data.

    Args:
        format: One of `FORMATS`.
        scheme: The tag scheme, such as `iob2` or `bmes`.
        encoding: Any codec that Python knows.
        tag_column: The column or JSON field with the labels: a name, or a number counted from 1 (-1 is the last).
            Several columns, joined by commas, are layers of nested entities.
        text_column: The column or JSON field with the words or the text.
        offsets: What the offsets in a JSON file count, one of `OFFSETS`.
        tag_names: The tags that integer tags stand for, in order, as a list or joined by commas.
        dataset_config: The configuration of a Hub dataset.
        strict: An ill-formed run of tags yields no entity, instead of being repaired.
        partial: Entities may be missing, so a word with no label is unknown rather than outside.
        complete_for: The only types of which no entity is missing, as a list or joined by commas.
        leave_out: Files that are not read as part of their folder.
    """

    format: str | None = None
    scheme: str | None = None
    encoding: str | None = None
    tag_column: str | int | None = None
    text_column: str | int | None = None
    offsets: str | None = None
    tag_names: str | Sequence[str] | None = None
    dataset_config: str | None = None
    strict: bool = False
    partial: bool = False
    complete_for: str | Sequence[str] | None = None
    leave_out: Sequence[Path] = ()

    @property
    def complete_types(self) -> tuple[str, ...] | None:
        """The `complete_for` that every example gets, or None if each keeps its own."""
        return complete_types(self.partial, self.complete_for)

    def unmarked(self) -> Self:
        """These options without `partial` and `complete_for`, for the files that those two are not about."""
        return replace(self, partial=False, complete_for=None)

    def __post_init__(self) -> None:
        for key in ("complete_for", "tag_names"):
            if (names := getattr(self, key)) is not None:
                object.__setattr__(self, key, _split_names(names))
        complete_types(self.partial, self.complete_for)
        if self.format is not None:
            name = _FORMAT_ALIASES.get(self.format.lower(), self.format.lower())
            object.__setattr__(self, "format", _one_of(FORMATS, name, "--format"))
        if self.offsets is not None:
            _one_of(OFFSETS, self.offsets, "--offsets")
        if self.scheme is not None:
            scheme_named(self.scheme)
        if self.encoding is not None:
            try:
                codecs.lookup(self.encoding)
                "".encode(self.encoding)
            except LookupError:
                raise NerError(f"--encoding {self.encoding} is unknown. Try utf-8, gb18030 or cp1252.") from None


def _split_names(names: str | Sequence[str]) -> tuple[str, ...]:
    """`PER,LOC`, or `["PER,LOC", "ORG"]` from a flag that was repeated."""
    joined = names if isinstance(names, str) else ",".join(map(str, names))
    return tuple(name.strip() for name in joined.split(",")) if names else ()


def _one_of(choices: Collection[str], value: str, flag: str) -> str:
    if value not in choices:
        raise NerError(f"{flag} {value} is unknown. Choose from {', '.join(choices)}.")
    return value
