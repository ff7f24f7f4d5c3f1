"""Dictionaries and regular expressions as a tagger, alone or beside a model."""

import logging
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Sized
from dataclasses import replace
from itertools import chain, tee
from pathlib import Path
from typing import Any

import regex
import yaml

from hf_ner.data.example import Entity, Example, cut_words
from hf_ner.data.files import TextFile
from hf_ner.data.splits import Source
from hf_ner.modeling.errors import NerError
from hf_ner.modeling.spans import Overlap, Range, keep_compatible, outer_first
from hf_ner.modeling.text import is_one_input, overlapping, split_words, text_of
from hf_ner.taggers.dictionary import Dictionary, Match, read_entries

logger = logging.getLogger(__name__)

AMBIGUOUS = ("skip", "first", "all")
PatternSources = Source | Iterable[Source] | Mapping[str, str | Iterable[str]]

MARKED_GROUP = "entity"
# What one pattern may take over one text. A sound one needs about a hundredth of it.
_SECONDS, _SECONDS_PER_CHARACTER = 2.0, 1e-5
_CURE = r"Write each line as TYPE: '\d+', with the pattern in single quotation marks, or list several below the type."


Result = list[dict[str, Any]]
Finder = Callable[[str, Sequence[Range], bool], list[Entity]]

PREFERENCES = ("rules", "model", "longer")
# The options that mean something to rules, or nothing that they could get wrong.
_OPTIONS = ("is_split_into_words", "delimiter", "ignore_labels", "aggregation_strategy", "min_score", "batch_size")


class RulePipeline:
    """Made by `Rules.wrap`. `pipeline` is the model's own, and `labels` has the types of the model and the rules."""

    def __init__(self, find: Finder, pipeline: Any = None, prefer: str = "rules", labels: Sequence[str] = ()) -> None:
        if prefer not in PREFERENCES:
            raise NerError(f"prefer must be one of {', '.join(PREFERENCES)}, not {prefer!r}.")
        self.pipeline, self.labels = pipeline, list(labels)
        self._find, self._prefer = find, prefer

    @property
    def model(self) -> Any:
        return self.pipeline.model

    def __call__(self, inputs: Any, **options: Any) -> Any:
        settings = self._settings(options)
        is_single = is_one_input(inputs, settings.get("is_split_into_words", False))
        items = [inputs] if is_single else inputs
        if self.pipeline is None:
            results = (self._tag(item, [], settings) for item in items)
        else:
            ours, theirs = tee(items)
            found = self.pipeline(theirs, **options)
            results = (self._tag(item, entities, settings) for entities, item in zip(found, ours, strict=True))
        if is_single:
            return next(results)
        return list(results) if isinstance(inputs, Sized) else results

    def _settings(self, options: Mapping[str, Any]) -> dict[str, Any]:
        """The options of this call over those that the pipeline was made with."""
        if self.pipeline is None and (unknown := options.keys() - _OPTIONS):
            raise NerError(f"Rules have no option {min(unknown)}.")
        settings = {} if self.pipeline is None else self.pipeline._preprocess_params | self.pipeline._postprocess_params
        settings |= {name: value for name, value in options.items() if value is not None}
        strategy = settings.get("aggregation_strategy", settings.get("strategy", ""))
        if getattr(strategy, "value", strategy).lower() == "none":
            raise NerError('Rules give whole entities, so they cannot be used with aggregation_strategy="none".')
        return settings

    def _tag(self, item: Any, found: Result, settings: Mapping[str, Any]) -> Result:
        text, words = text_of(item, settings.get("is_split_into_words", False), settings.get("delimiter"))
        widen = self.pipeline is None or not self.model.config.observed.cuts_given_words
        ruled = [
            _as_result(entity, text, words)
            for entity in self._find(text, words or (), widen)
            if entity.label not in settings.get("ignore_labels", ())
        ]
        if not ruled or not found:
            return ruled or found
        entities = [entity for entity in found if entity["entity_group"] is not None]
        merged = _merged(ruled, entities, self._prefer, self.model.config.allowed_overlap())
        # Near misses have no type and come last. One that a rule has found is none any more.
        places = {(entity["start"], entity["end"]) for entity in merged}
        return merged + [miss for miss in found[len(entities) :] if (miss["start"], miss["end"]) not in places]


def _as_result(entity: Entity, text: str, words: Sequence[Range] | None) -> dict[str, Any]:
    start, end = entity.start, entity.end
    result = {"entity_group": entity.label, "score": 1.0, "word": text[start:end], "start": start, "end": end}
    if words is not None:
        result["start_word"], result["end_word"] = overlapping(words, start, end)
    return result


def _merged(ruled: Result, found: Result, prefer: str, overlap: Overlap) -> Result:
    """Best first, each entity rules out those of the other side that have its span or may not overlap it."""
    sides = (found, ruled) if prefer == "model" else (ruled, found)
    ranked = [(side, entity) for side, entities in enumerate(sides) for entity in entities]
    if prefer == "longer":
        ranked.sort(key=lambda pair: pair[1]["start"] - pair[1]["end"])
    covering: tuple[dict[int, list[Range]], ...] = ({}, {})
    kept = []
    for side, entity in ranked:
        span = entity["start"], entity["end"]
        rivals = {rival for position in range(*span) for rival in covering[1 - side].get(position, ())}
        if all(len(keep_compatible([rival, span], overlap)) == 2 for rival in rivals):
            kept.append(entity)
            for position in range(*span):
                covering[side].setdefault(position, []).append(span)
    return sorted(kept, key=lambda entity: outer_first((entity["start"], entity["end"], entity["entity_group"])))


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
