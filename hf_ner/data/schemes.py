"""Tag schemes: telling which one a file uses, and turning tags into spans of words and back."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain, pairwise

from hf_ner.modeling.errors import NerError
from hf_ner.modeling.spans import UNTYPED, split_tag, split_tags

from .cleaning import MAX_TYPES, check_type_count
from .example import WordSpan
from .report import Report

OUTSIDE = ("O", "")
# Other ways to write O. Unlike O, they do not show that a column holds tags.
PLACEHOLDERS = ("0", "_", "-")

_BETWEEN_TAGS = re.compile(r"[\s,\x02]+")
_SECOND_TAG = re.compile(r"[|,;+][BIMELSU]-")


@dataclass(frozen=True)
class Scheme:
    """The prefixes of an entity's first, middle and last words, and of an entity of one word."""

    name: str
    begin: str
    inside: str
    end: str
    single: str

    def prefixes(self, length: int, follows_same_type: bool) -> str:
        if self.name == "IOB1" and follows_same_type:
            return "B" + "I" * (length - 1)
        return self.single if length == 1 else self.begin + self.inside * (length - 2) + self.end

    def allows(self, left: tuple[str, str], right: tuple[str, str]) -> bool:
        if self.name == "IOB1":
            return left[0] in "BIO" and (right[0] in "IO" or (right[0] == "B" and left[1] == right[1]))
        if _continues(left, right):
            return left[0] in (self.begin, self.inside) and right[0] in (self.inside, self.end)
        return left[0] in ("O", self.end, self.single) and right[0] in ("O", self.begin, self.single)

    def encode(self, spans: Iterable[WordSpan], length: int) -> list[str]:
        """The tags of `length` words, for spans that do not overlap."""
        tags, previous = ["O"] * length, None
        for start, end, label in sorted(spans):
            tags[start:end] = [f"{prefix}-{label}" for prefix in self.prefixes(end - start, previous == (start, label))]
            previous = (end, label)
        return tags


# Where the tags fit several schemes equally well, the earlier one is taken.
SCHEMES = {
    "iob2": Scheme("IOB2", *"BIIB"),
    "io": Scheme("IO", *"IIII"),
    "iob1": Scheme("IOB1", *"IIII"),
    "bioes": Scheme("BIOES", *"BIES"),
    "bmes": Scheme("BMES", *"BMES"),
    "bilou": Scheme("BILOU", *"BILU"),
    "bmewo": Scheme("BMEWO", *"BMEW"),
    "ioe2": Scheme("IOE2", *"IIEE"),
}
_ALIASES = {"bio": "iob2", "iob": "iob2", "iobes": "bioes", "biluo": "bilou", "bmeso": "bmes", "bmeow": "bmewo"}


def scheme_named(name: str) -> Scheme:
    key = _ALIASES.get(name.lower(), name.lower())
    if key not in SCHEMES:
        raise NerError(f"--scheme {name} is unknown. Choose from {', '.join(SCHEMES)}.")
    return SCHEMES[key]


def is_typed(tag: str) -> bool:
    """Whether this is a tag with both a role and a type, which a word or a comment hardly ever looks like."""
    return (parts := split_tag(tag)) is not None and parts[1] not in ("", UNTYPED)


def tags_in_cell(cell: str) -> list[str]:
    """The tags in `O B-LOC` or `O,B-LOC`, or an empty list if the cell holds anything else."""
    tags = _BETWEEN_TAGS.split(cell.strip())
    return tags if all(map(split_tag, tags)) else []


def name_tags(tags: Sequence[str | int], names: Sequence[str] | None, where: str) -> list[str]:
    """The tags that numbers stand for."""
    if names is None:
        raise NerError(
            f"{where}: the tags are numbers, and nothing says what they stand for. "
            "List the tags in order with --tag_names O,B-PER,I-PER,..."
        )
    for tag in tags:
        if not (str(tag).isdecimal() and len(str(tag)) < 9 and int(tag) < len(names)):
            raise NerError(f"{where}: the tag {tag!r:.50} is not a number from 0 to {len(names) - 1}. Mend it.")
    return [names[int(tag)] for tag in tags]


def are_numbers(tags: Collection[str], names: Sequence[str] | None) -> bool:
    """Zeros alone may be another way to write O."""
    return all(map(str.isdecimal, tags)) and any(names or tag != "0" for tag in tags)


def has_prefixes(tags: Counter[str]) -> bool:
    """Whether these are tags like `B-PER`, rather than plain type names like `person-actor`."""
    inside = {tag: count for tag, count in tags.items() if tag not in ("O", "o", "", *PLACEHOLDERS)}
    return 2 * sum(count for tag, count in inside.items() if split_tag(tag)) >= sum(inside.values())


def _continues(left: tuple[str, str], right: tuple[str, str]) -> bool:
    return left[1] == right[1] and left[0] in "BIM" and right[0] in "IMEL"


@dataclass(frozen=True)
class TagDecoder:
    """Turns the tags of one file into spans. `survey` finds out how the file writes them."""

    scheme: Scheme
    prefixed: bool = True
    # The role follows the type, as in `PER-B`.
    suffixed: bool = False
    declared: bool = False
    strict: bool = False
    _parsed: dict[str, tuple[str, str]] = field(default_factory=dict, init=False, repr=False, compare=False)

    @classmethod
    def survey(cls, sequences: Iterable[Sequence[str]], name: str, scheme: str | None, strict: bool) -> "TagDecoder":
        """Picks the scheme that the fewest pairs of neighbouring tags violate, unless `scheme` names it."""
        seen: set[str] = set()

        def ended(sequence: Sequence[str]) -> list[str]:
            seen.update(sequence)
            if len(seen) > 5 * MAX_TYPES:
                check_type_count(len(seen), name)
            return [*sequence, "O"]

        pairs = Counter(pairwise(chain(["O"], chain.from_iterable(map(ended, sequences)))))
        tags: Counter[str] = Counter()
        for (_, tag), count in pairs.items():
            tags[tag] += count
        declared = None if scheme is None else scheme_named(scheme)
        parsed = {tag: parts for tag in tags if (parts := split_tag(tag))}
        # Under --scheme io, `B-cell` beside `protein` is a type, however common it is.
        has_bare_types = bool(tags.keys() - {*parsed, *PLACEHOLDERS, ""})
        if (declared is None and not has_prefixes(tags)) or (declared is SCHEMES["io"] and has_bare_types):
            return cls(SCHEMES["io"], prefixed=False)
        suffixed = [label for _, label in split_tags(list(parsed))] != [label for _, label in parsed.values()]
        if declared is not None:
            return cls(declared, suffixed=suffixed, declared=True, strict=strict)

        def misfit(candidate: Scheme) -> int:
            faults = sum(
                count
                for (left, right), count in pairs.items()
                if not candidate.allows(split_tag(left, suffixed) or OUTSIDE, split_tag(right, suffixed) or OUTSIDE)
            )
            # A tagger that drops many a B- has still not written IOB1.
            return faults * 10 if candidate.begin == "I" else faults

        return cls(min(SCHEMES.values(), key=misfit), suffixed=suffixed, strict=strict)

    def __str__(self) -> str:
        return f"{self.scheme.name} tags" if self.prefixed else "IO tags with no prefix"

    def decode(self, tags: Sequence[str], where: Callable[[int], str], report: Report) -> list[WordSpan]:
        """The spans that `tags` mark, by the rules of conlleval. `where` gives the file and line of a word."""
        report.scheme = report.scheme or (self.scheme.name.lower() if self.prefixed else "plain")
        # With no B- anywhere, IO cannot be told from the output of a tagger that lost them.
        doubtful = self.scheme.name == "IO" and self.prefixed and not self.declared
        scheme = SCHEMES["iob2"] if doubtful else self.scheme
        spans, previous = [], None
        for start, prefixes, label in self._runs(tags, where):
            end = start + len(prefixes)
            well_formed = prefixes == scheme.prefixes(len(prefixes), previous == (start, label))
            previous = (end, label)
            if not well_formed:
                fault = "entities that start with I-" if doubtful else f"ill-formed runs of {scheme.name} tags"
                outcome = "left out under --strict" if self.strict else "repaired as conlleval does"
                hint = " (no fault if the file is IO or IOB1: say so with --scheme)" if doubtful else ""
                report.count("repaired_tags", f"{fault}, {outcome}{hint}", where(start))
            if well_formed or not self.strict:
                spans.append((start, end, label))
        return spans

    def _runs(self, tags: Sequence[str], where: Callable[[int], str]) -> Iterator[tuple[int, str, str]]:
        start, left = 0, OUTSIDE
        prefixes: list[str] = []
        for index, tag in enumerate([*tags, "O"]):
            if tag == "O" and not prefixes:
                continue
            if (right := self._parsed.get(tag)) is None:
                right = self._parsed[tag] = self._parse(tag, where, index)
            if prefixes and not _continues(left, right):
                yield start, "".join(prefixes), left[1]
                prefixes = []
            if right != OUTSIDE:
                start = start if prefixes else index
                prefixes.append(right[0])
            left = right

    def _parse(self, tag: str, where: Callable[[int], str], index: int) -> tuple[str, str]:
        if tag in ("O", "o") or tag in PLACEHOLDERS:
            return OUTSIDE
        if not tag.strip():
            raise NerError(f"{where(index)}: the tag is missing. Write O for a word outside any entity.")
        parsed = split_tag(tag, self.suffixed) if self.prefixed else ("I", tag)
        if parsed is None:
            raise NerError(
                f"{where(index)}: {tag[:50]!r} is not a tag like O or B-PER. Mend the row, remove it if it is a "
                "title, or name the right column with --tag_column."
            )
        if _SECOND_TAG.search(tag):
            raise NerError(f"{where(index)}: {tag[:50]!r} is several tags. Give each layer of tags its own column.")
        return parsed
