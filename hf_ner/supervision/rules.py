"""Dictionaries and patterns as one tagger."""

import logging
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import chain
from typing import Any

from hf_ner.data.example import Entity, Example
from hf_ner.data.splits import Source
from hf_ner.modeling.documents import overlapping
from hf_ner.modeling.errors import NerError
from hf_ner.modeling.spans import Range, keep_compatible, outer_first
from hf_ner.modeling.words import cut_words, split_words

from .dictionary import Dictionary, Match
from .dictionary_files import read_entries
from .patterns import PatternSources, read_patterns
from .rule_pipeline import RulePipeline

logger = logging.getLogger(__name__)

AMBIGUOUS = ("skip", "first", "all")


class Rules:
    """Tags names from dictionaries and matches of regular expressions, alone or beside a model.

    ```python
    rules = Rules({"Oslo": "LOC"}, {"YEAR": r"\\b\\d{4}\\b"})
    rules("Oslo in 1952")  # as a pipeline answers, with a score of 1
    ner = rules.wrap(hf_ner.load("out"))
    ```

    Of matches that overlap, the longest wins, and then the leftmost. On one span a name beats a pattern, and a pattern
    beats those after it.

    Args:
        dictionary: One or more of `FILE` and `TYPE=FILE`, or a mapping from name to type.
        patterns: One or more YAML files, or a mapping from type to a regular expression or a list of them.
        ignore_case: For names. A pattern says so itself, with `(?i)`.
        keep_nested: Also keep the matches that lie inside a longer one.
        ambiguous: A name with several types gets none (`"skip"`), the `"first"`, or `"all"`.
    """

    def __init__(
        self,
        dictionary: Source | Iterable[Source] | Mapping[str, str] = (),
        patterns: PatternSources = (),
        *,
        ignore_case: bool = False,
        keep_nested: bool = False,
        ambiguous: str = "skip",
    ) -> None:
        if ambiguous not in AMBIGUOUS:
            raise NerError(f"ambiguous must be one of {', '.join(AMBIGUOUS)}, not {ambiguous!r}.")
        self._keep_nested, self._ambiguous = keep_nested, ambiguous
        self._patterns = read_patterns(patterns)
        entries = dictionary.items() if isinstance(dictionary, Mapping) else read_entries(dictionary)
        self._dictionary = Dictionary(entries, ignore_case)
        self.labels = sorted(self._dictionary.labels | {pattern.label for pattern in self._patterns})
        if not self.labels:
            raise NerError("There are no rules. Give --dictionary, --patterns or both.")
        _check_spelling(self.labels, (), "The rules")
        if ambiguous == "skip" and (names := self._dictionary.ambiguous):
            message = "names with several types, which get none (--ambiguous changes that): %s (first %r)"
            logger.warning(message, f"{len(names):,}", names[0])

    def __call__(self, inputs: Any, **options: Any) -> Any:
        """Takes and returns what a model's pipeline does."""
        return RulePipeline(self.find)(inputs, **options)

    def wrap(self, ner: Any, prefer: str = "rules") -> RulePipeline:
        """A pipeline that adds these rules' entities to those of `ner`, which comes from `hf_ner.load`.

        Args:
            prefer: Which of two entities that conflict stays: that of the `"rules"`, of the `"model"`, or the
                `"longer"`.
        """
        known = ner.model.config.labels
        added = [label for label in self.labels if label not in known]
        _check_spelling(added, known, "The model and the rules")
        return RulePipeline(self.find, ner, prefer, [*known, *added])

    def find(self, text: str, words: Sequence[Range] = (), widen: bool = True) -> list[Entity]:
        """The entities of one text. Where it comes with `words`, they grow to whole words, unless `widen` is false."""
        matches = self._matches(text, words)
        if widen:
            # The best match inside a word gives it its type.
            matches = [(*_whole_words(words, start, end), labels) for start, end, labels in matches]
        return _entities(self._settle(matches))

    def annotate(self, example: Example, complete_for: Sequence[str] = ()) -> Example:
        """`example` with the rules' entities as its labels, which are partial but for the types of `complete_for`.

        A match is unknown rather than labelled if its type is in doubt, or if it cuts a word that the example marks.
        """
        matches = []
        for start, end, labels in self._matches(example.text, example.words):
            whole = _whole_words(example.words, start, end)
            matches.append((*whole, labels if whole == (start, end) else ()))
        matches = self._settle(matches)
        unknown = sorted({(start, end) for start, end, labels in matches if not labels}) if complete_for else []
        entities = tuple(_entities(matches))
        return replace(example, entities=entities, complete_for=tuple(complete_for), unknown=tuple(unknown))

    def _matches(self, text: str, words: Sequence[Range]) -> list[Match]:
        """Every match, the best first. One whose type is in doubt has none, and still rules out shorter ones."""
        found: list[Match] = []
        if self._dictionary:
            found += self._dictionary.find(text, cut_words(split_words(text), chain.from_iterable(words)))
        for pattern in self._patterns:
            found += pattern.find(text)
        if self._ambiguous != "all":
            kept = int(self._ambiguous == "first")
            found = [(start, end, labels[:kept] if len(labels) > 1 else labels) for start, end, labels in found]
        return sorted(found, key=_longest_first)

    def _settle(self, matches: Iterable[Match]) -> list[Match]:
        best: dict[Range, Match] = {}
        ranked = sorted(matches, key=_longest_first)
        for match in ranked:
            best.setdefault(match[:2], match)
        spans = list(best)
        kept = {spans[index] for index in keep_compatible(spans, "nested" if self._keep_nested else "flat")}
        return [match for match in (ranked if self._ambiguous == "all" else best.values()) if match[:2] in kept]


def _longest_first(match: Match) -> Range:
    return match[0] - match[1], match[0]


def _entities(matches: Iterable[Match]) -> list[Entity]:
    distinct = {(start, end, label) for start, end, labels in matches for label in labels}
    return [Entity(*span) for span in sorted(distinct, key=outer_first)]


def _whole_words(words: Sequence[Range], start: int, end: int) -> Range:
    first, stop = overlapping(words, start, end)
    return (min(start, words[first][0]), max(end, words[stop - 1][1])) if first < stop else (start, end)


def _check_spelling(labels: Iterable[str], known: Iterable[str], owner: str) -> None:
    spellings = {label.casefold(): label for label in known}
    for label in labels:
        if (other := spellings.setdefault(label.casefold(), label)) != label:
            raise NerError(f"{owner} have the types {other!r} and {label!r}, which differ only in case. Use one.")
