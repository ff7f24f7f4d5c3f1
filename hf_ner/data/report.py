"""What reading found out: the formats that were recognised, and whatever had to be repaired or left out."""

import logging
from dataclasses import dataclass, field

from hf_ner.modeling.errors import NerError

logger = logging.getLogger(__name__)


class UnlabelledError(NerError):
    """The data has no labels. That is no mistake in a test split or a sheet that merely came along."""


@dataclass
class Problem:
    """One kind of fault, how often it occurs and where it first does."""

    kind: str
    description: str
    first: str
    count: int = 0

    def __str__(self) -> str:
        return f"{self.description}: {self.count:,} (first at {self.first})"


@dataclass
class Report:
    """Filled in by the readers. A format is announced once, however many files of a folder have it."""

    formats: dict[str, str] = field(default_factory=dict)
    problems: dict[str, Problem] = field(default_factory=dict)
    # The scheme of the first tags that were read, or "plain" for tags with no prefix.
    scheme: str | None = None
    # What the ends of entities showed about their offsets, over all files. A folder may have a record a file.
    ends: dict[str, int] = field(default_factory=dict)

    def recognise(self, name: str, description: str) -> None:
        if description not in self.formats:
            self.formats[description] = name
            logger.info("%s: %s", name, description)

    def count(self, kind: str, description: str, where: str, times: int = 1) -> None:
        self.problems.setdefault(kind, Problem(kind, description, where)).count += times

    def warn(self) -> None:
        for problem in self.problems.values():
            logger.warning("%s", problem)
