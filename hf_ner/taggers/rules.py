"""Dictionaries and regular expressions as a tagger, alone or beside a model."""

import logging
import os
import time
import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence
from copy import copy
from dataclasses import replace
from functools import partial
from itertools import chain, pairwise, tee
from pathlib import Path
from typing import Any, Literal, TypeVar, get_args

import regex
import yaml

from hf_ner.data.example import Entity, Example, cut_words
from hf_ner.data.files import TextFile
from hf_ner.data.paths import user_path
from hf_ner.data.splits import Source, Sources, listed
from hf_ner.modeling.entities import Recognizer, plain_cell, tidy
from hf_ner.modeling.errors import NerError
from hf_ner.modeling.spans import Document, Overlap, Range, Schema, Span, TagOptions, keep_compatible, outer_first
from hf_ner.modeling.text import line_breaks, normalize, overlapping, split_words, visible_parts
from hf_ner.taggers.dictionary import Dictionary, Entry, Match, read_entries, respell
from hf_ner.taggers.protocol import Tagger

logger = logging.getLogger(__name__)

Ner = TypeVar("Ner", bound=Recognizer)
Ambiguous = Literal["skip", "first", "all"]
Preference = Literal["rules", "model", "longer"]
RuleSources = Sources | Mapping[str, str | Iterable[str]]

MARKED_GROUP = "entity"
# What one pattern may take over one text. A sound one needs about a hundredth of it.
_SECONDS, _SECONDS_PER_CHARACTER = 2.0, 1e-5
_compose = partial(unicodedata.normalize, "NFC")
_OUTSIDE_CLASSES = regex.compile(r"\[(?:\\.|[^\]])*\](*SKIP)(*FAIL)|[^\[]+")
_SPELLS_LINE_BREAK = regex.compile(r"\\[nrR]|\[(?i:\\([sdw])\\\1)\]")
# Chinese has full-width commas and brackets of its own, so these count as ASCII only beside a full-width letter.
_WIDE_LETTERS = regex.compile("[０-９Ａ-Ｚａ-ｚ]+")
_WIDE_TEXT = regex.compile("(?<![！-～])[！-～]*?[０-９Ａ-Ｚａ-ｚ][！-～]*")
_CURE = r"Write each line as TYPE: '\d+', with the pattern in single quotation marks, or list several below the type."


class Rules:
    """Tags names from dictionaries and matches of regular expressions, alone or beside a model.

    ```python
    rules = Rules({"LOC": ["Oslo", "Lima"]}, {"YEAR": r"\\b\\d{4}\\b"})
    rules("Oslo in 1952")  # as a pipeline answers, with a score of 1
    ner = rules.wrap(hf_ner.load("out"))
    ```

    Of matches that overlap, the longest wins, and then the leftmost. On one span a name beats a pattern, and a pattern
    beats those after it.

    Args:
        dictionary: One or more of `FILE`, a table of names and their types (text, CSV or xlsx), and `TYPE=FILE`, a list
            of names. In Python, also a mapping from each type to a list of names, or from each name to its type.
        patterns: One or more YAML files that give each type a regular expression or a list of them. In Python, also
            such a mapping.
        ignore_case: Match names in any letter case. A pattern says so itself, with `(?i)`.
        keep_nested: Also keep the matches that lie inside a longer one.
        ambiguous: A name with several types gets none (`"skip"`), the `"first"`, or `"all"`.
    """

    def __init__(
        self,
        dictionary: RuleSources = (),
        patterns: RuleSources = (),
        *,
        ignore_case: bool = False,
        keep_nested: bool = False,
        ambiguous: Ambiguous = "skip",
    ) -> None:
        if ambiguous not in get_args(Ambiguous):
            raise NerError(f"ambiguous must be one of {', '.join(get_args(Ambiguous))}, not {ambiguous!r}.")
        self._ambiguous = ambiguous
        self._patterns = read_patterns(patterns)
        entries = _entries(dictionary) if isinstance(dictionary, Mapping) else read_entries(_files(dictionary))
        self._dictionary = Dictionary(entries, ignore_case)
        self.labels = sorted(self._dictionary.labels | {pattern.label for pattern in self._patterns})
        if not self.labels:
            raise NerError("There are no rules. Give --dictionary, --patterns or both.")
        check_spelling(self.labels, (), "The rules")
        overlap: Overlap = "nested" if keep_nested else "flat"
        self.schema = Schema(self.labels, overlap=overlap, shared_spans=ambiguous == "all", multiline=self.labels)
        if ambiguous == "skip" and (names := self._dictionary.ambiguous):
            message = "names with several types, which get none (--ambiguous changes that): %s (first %r)"
            logger.warning(message, f"{len(names):,}", names[0])

    def __call__(self, inputs: Any, **options: Any) -> Any:
        """Takes and returns what a model's pipeline does."""
        return Recognizer(self)(inputs, **options)

    def wrap(self, ner: Ner, prefer: Preference = "rules") -> Ner:
        """A pipeline that adds these rules' entities to those of `ner`, which comes from `hf_ner.load`.

        Args:
            ner: The model's pipeline. The new one has the same options.
            prefer: Which of two entities that conflict stays: that of the `"rules"`, of the `"model"`, or the
                `"longer"`.
        """
        wrapped = copy(ner)
        wrapped.tagger = RulesBesideModel(self, ner.tagger, prefer)
        return wrapped

    def tag(self, documents: Iterable[Document], options: TagOptions) -> Iterator[list[Span]]:
        _refuse_per_word(options)
        return (self.find(document.text, document.words) for document in documents)

    def find(self, text: str, words: Sequence[Range] = (), widen: bool = True) -> list[Span]:
        """The entities of one text. Where it comes with `words`, they grow to whole words, unless `widen` is false."""
        matches = self._matches(text, words)
        if widen and words:
            # The best match inside a word gives it its type.
            matches = [(*_whole_words(words, start, end), labels) for start, end, labels in matches]
        return [Span(*entity, 1.0) for entity in _entities(self._resolve_overlaps(matches))]

    def annotate(self, example: Example, complete_for: Sequence[str] = ()) -> Example:
        """`example` with the rules' entities as its labels, which are partial but for the types of `complete_for`.

        A match is unknown rather than labelled if its type is in doubt, or if it cuts a word that the example marks.
        """
        matches = []
        for start, end, labels in self._matches(example.text, example.words):
            whole = _whole_words(example.words, start, end)
            matches.append((*whole, labels if whole == (start, end) else ()))
        matches = self._resolve_overlaps(matches)
        unknown = sorted({(start, end) for start, end, labels in matches if not labels}) if complete_for else []
        entities = tuple(Entity(*entity) for entity in _entities(matches))
        return replace(example, entities=entities, complete_for=tuple(complete_for), unknown=tuple(unknown))

    def every_match(self, text: str, words: Sequence[Range] = ()) -> list[Span]:
        """With each of its types, whatever it overlaps. It is for masking, where no match may lose to another."""
        return [Span(*entity, 1.0) for entity in _entities(self._search(text, words))]

    def _matches(self, text: str, words: Sequence[Range]) -> list[Match]:
        """Every match, the best first. One whose type is in doubt has none, and still rules out shorter ones."""
        found = self._search(text, words)
        if self._ambiguous != "all":
            kept = int(self._ambiguous == "first")
            found = [(start, end, labels[:kept] if len(labels) > 1 else labels) for start, end, labels in found]
        return sorted(found, key=_longest_first)

    def _search(self, text: str, words: Sequence[Range]) -> list[Match]:
        found: list[Match] = []
        if self._dictionary:
            own_words = split_words(text, skip_invisible=True)
            found += self._dictionary.find(text, cut_words(own_words, chain(*words)) if words else own_words)
        composed = text
        offsets: Sequence[int] = range(len(text) + 1)
        if self._patterns and not unicodedata.is_normalized("NFC", text):
            composed, offsets = respell(text, _compose)
        for pattern in self._patterns:
            found += [(offsets[start], offsets[end], (pattern.label,)) for start, end in pattern.find(composed)]
        return found

    def _resolve_overlaps(self, matches: Iterable[Match]) -> list[Match]:
        best: dict[Range, Match] = {}
        ranked = sorted(matches, key=_longest_first)
        for match in ranked:
            best.setdefault(match[:2], match)
        spans = list(best)
        kept = {spans[index] for index in keep_compatible(spans, self.schema.overlap)}
        return [match for match in (ranked if self._ambiguous == "all" else best.values()) if match[:2] in kept]


class RulesBesideModel:
    """The tagger behind `Rules.wrap`."""

    def __init__(self, rules: Rules, tagger: Tagger, prefer: Preference) -> None:
        if prefer not in get_args(Preference):
            raise NerError(f"prefer must be one of {', '.join(get_args(Preference))}, not {prefer!r}.")
        self.rules, self.tagger, self.prefer, self.model = rules, tagger, prefer, getattr(tagger, "model", None)
        known = tagger.schema.labels
        added = [label for label in rules.labels if label not in known]
        check_spelling(added, known, "The model and the rules")
        self.schema = tagger.schema._replace(
            labels=[*known, *added],
            overlap=rules.schema.overlap if tagger.schema.overlap == "flat" else tagger.schema.overlap,
            shared_spans=tagger.schema.shared_spans or rules.schema.shared_spans,
            multiline={*known, *added},  # Each side has dealt with its own line breaks.
        )

    def tag(self, documents: Iterable[Document], options: TagOptions) -> Iterator[list[Span]]:
        _refuse_per_word(options)
        schema, (ours, theirs) = self.tagger.schema, tee(documents)
        for document, spans in zip(ours, self.tagger.tag(theirs, options), strict=True):
            # Only the entities that the caller would see can rule others out, and in their final extent.
            spans = tidy(document, spans, schema)
            found = [span for span in spans if span.label is not None and span.score >= (options.min_score or 0)]
            matched = self.rules.find(document.text, document.words, widen=not schema.splits_words)
            matched, found = ([s for s in side if s.label not in options.ignore_labels] for side in (matched, found))
            yield self._merge(matched, found) + [span for span in spans if span.label is None]

    def _merge(self, matched: list[Span], found: list[Span]) -> list[Span]:
        """Best first, each entity rules out those of the other side that have its span or may not overlap it."""
        if not matched or not found:
            return matched or found
        sides = (found, matched) if self.prefer == "model" else (matched, found)
        ranked = [(side, span) for side, spans in enumerate(sides) for span in spans]
        if self.prefer == "longer":
            ranked.sort(key=lambda pair: pair[1].start - pair[1].end)
        covering: tuple[dict[int, list[Range]], ...] = ({}, {})
        kept = []
        for side, span in ranked:
            places = [(position, part) for part in span.parts for position in range(*part)]
            meetings = {(rival, part) for position, part in places for rival in covering[1 - side].get(position, ())}
            if all(len(keep_compatible(pair, self.tagger.schema.overlap)) == 2 for pair in meetings):
                kept.append(span)
                for position, part in places:
                    covering[side].setdefault(position, []).append(part)
        return kept


def rule_files(options: Mapping[str, Any]) -> list[Source]:
    """The files that `Rules(**options)` reads."""
    given = (options.get("dictionary"), options.get("patterns"))
    return [file for sources in given if not isinstance(sources, Mapping) for file in _files(sources)]


def _files(sources: Sources | None) -> list[Source]:
    """The rows of a table, or its column names, would otherwise be taken for the names of files."""
    if not hasattr(sources, "items"):
        files = listed(sources)
        if all(isinstance(file, str | os.PathLike) for file in files):
            return files
    raise NerError(
        f"Rules come from files or a dict, not from this {type(sources).__name__}. "
        "Give {TYPE: [NAME, ...]} or {NAME: TYPE} as the dictionary, and {TYPE: PATTERN} as the patterns."
    )


def _entries(dictionary: Mapping[str, str | Iterable[str]]) -> Iterator[Entry]:
    """Either each name has its type, or each type has a list of names."""
    has_lists = any(isinstance(value, Iterable) and not isinstance(value, str) for value in dictionary.values())
    for key, value in dictionary.items():
        if has_lists and isinstance(value, str):
            raise NerError(f"The dictionary gives types lists of names, but {key!r} a string. Write it as [{value!r}].")
        for each in _strings(key, value, "dictionary"):
            yield (each, key) if has_lists else (key, each)


def _strings(key: object, value: object, argument: str) -> Iterator[str]:
    """The one string or the several that a mapping has for `key`. Empty cells in a column of them are passed over."""
    cells = [value]
    if isinstance(value, Iterable) and not isinstance(value, str | bytes | Mapping):
        cells = [cell for cell in map(plain_cell, value) if cell is not None]
    for each in cells:
        if not (isinstance(key, str) and isinstance(each, str)):
            raise NerError(f"{argument}[{key!r}] has {each!r:.60}. Write every type, name and pattern as a string.")
        yield each


def _refuse_per_word(options: TagOptions) -> None:
    if options.per_word:
        raise NerError('Rules give whole entities, so they cannot be used with aggregation_strategy="none".')


def _longest_first(match: Match) -> Range:
    return match[0] - match[1], match[0]


def _entities(matches: Iterable[Match]) -> list[tuple[int, int, str]]:
    return sorted({(start, end, label) for start, end, labels in matches for label in labels}, key=outer_first)


def _whole_words(words: Sequence[Range], start: int, end: int) -> Range:
    first, stop = overlapping(words, start, end)
    return (min(start, words[first][0]), max(end, words[stop - 1][1])) if first < stop else (start, end)


def check_spelling(labels: Iterable[str], known: Iterable[str], owner: str) -> None:
    """Refuses types that differ only in letter case, from each other or from the `known` ones."""
    spellings = {label.casefold(): label for label in known}
    for label in labels:
        if (other := spellings.setdefault(label.casefold(), label)) != label:
            raise NerError(f"{owner} have the types {other!r} and {label!r}, which differ only in case. Use one.")


class Pattern:
    """A regular expression that takes either apostrophe and full-width letters, unless it tells them apart itself.

    `place` says where it was written, for messages.
    """

    def __init__(self, label: str, expression: str, place: str) -> None:
        self.label, self._place = label, place
        if "\b" in expression:
            raise NerError(rf"{place}: \b in double quotation marks is a backspace. Use single ones, or in Python r''.")
        try:
            self._compiled = regex.compile(_OUTSIDE_CLASSES.sub(lambda part: _compose(part[0]), expression))
        except (regex.error, ValueError) as error:
            raise NerError(f"{place}: the {label} pattern is not a regular expression: {error}. Mend it.") from None
        self._group = MARKED_GROUP if MARKED_GROUP in self._compiled.groupindex else 0
        spelled = regex.sub(r"\\u([\da-fA-F]{4})", lambda code: chr(int(code[1], 16)), expression)
        self._apostrophes = ("’", "'") if "’" not in spelled else ("'", "’") if "'" not in spelled else None
        has_wide_marks = regex.search("[！-～]", spelled)
        self._wide = None if _WIDE_LETTERS.search(spelled) else _WIDE_LETTERS if has_wide_marks else _WIDE_TEXT
        has_newline = "\n" in expression and not self._compiled.flags & regex.VERBOSE
        self._multiline = has_newline or self._compiled.flags & regex.DOTALL or _SPELLS_LINE_BREAK.search(expression)

    def find(self, text: str) -> list[Range]:
        """The matches in an NFC text, or their groups named `entity`, each within one line of a list."""
        folded = text.replace(*self._apostrophes) if self._apostrophes else text
        if self._wide and not text.isascii():
            folded = self._wide.sub(lambda run: normalize(run[0]), folded)
        spans = self._search(folded, [(0, len(text))])
        if not spans or self._multiline or not any(True for span in spans for _ in line_breaks(text, *span)):
            return spans
        if self._group:  # What surrounds the group may be on another line.
            lines = [line for start, end in spans for line in pairwise([start, *line_breaks(text, start, end), end])]
            return visible_parts(text, lines)
        return self._search(folded, pairwise([0, *line_breaks(text, 0, len(text)), len(text)]))

    def _search(self, text: str, ranges: Iterable[Range]) -> list[Range]:
        seconds = _SECONDS + _SECONDS_PER_CHARACTER * len(text)
        deadline, spans = time.monotonic() + seconds, []
        try:
            for start, end in ranges:
                hits = self._compiled.finditer(text, start, end, timeout=max(deadline - time.monotonic(), 1e-3))
                spans += [span for hit in hits for span in hit.spans(self._group)]
        except TimeoutError:
            raise NerError(
                f"{self._place}: the {self.label} pattern took over {seconds:.0f} seconds on the text {text[:40]!r}. "
                "Look for a repeat whose parts can match the same characters, such as (a|aa)+, and rewrite it."
            ) from None
        return spans and visible_parts(text, spans)


def read_patterns(sources: RuleSources) -> list[Pattern]:
    """From YAML files, or from a mapping like theirs: a type to a regular expression, or to a list of them."""
    if isinstance(sources, Mapping):
        return [
            Pattern(label, expression, f"patterns[{label!r}]")
            for label, value in sources.items()
            for expression in _strings(label, value, "patterns")
        ]
    return [pattern for path in _files(sources) for pattern in _read_file(user_path(path))]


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
