"""What training needs to know of a dataset: its counts, and how its text is best split into words."""

import hashlib
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

from datasets import Dataset

from hf_ner.data.dataset import examples_of
from hf_ner.data.example import Example
from hf_ner.modeling.text import PREFIXED_NAME, STANDS_ALONE, WORD_RULES, line_breaks, split_words, touching

# An example's `complete_for`: the types of which it lacks no label, or None for all.
CompleteFor = tuple[str, ...] | None

_SAMPLE_SIZE = 5000
# A finer rule must make this share of the entities reachable for each doubling of the number of words.
_COST_OF_DOUBLING = 0.02
# Up to this share of entities may be at odds with the data's own words by mistake.
_STRAY_SHARE = 0.005
# With fewer of its words inside the data's own, a model gains too little from being told of those.
_COMPOUND_SHARE = 0.05
# With fewer of its words after a space, or fewer that touch, spacing tells a model nothing.
_SPACING_SHARE = 0.02
_CLOSING_MARK = re.compile(r"\w(\s?)[,.!?](?!\S)")


@dataclass(frozen=True)
class DatasetStats:
    """A split's counts. The digest tells whether a run resumes on the same data."""

    examples: int
    # For each value of `complete_for`: the characters of its examples, and their entities by label.
    characters: dict[CompleteFor, int]
    counts: dict[CompleteFor, Counter[str]]
    cuts_given_words: bool
    has_documents: bool
    is_partial: bool
    multiline: set[str]  # the types whose entities run across the lines of a list or an address
    digest: str
    layout_digest: str  # of the given words and the documents

    @property
    def label_counts(self) -> dict[str, int]:
        return dict(sum(self.counts.values(), Counter[str]()))

    @classmethod
    def of(cls, dataset: Dataset) -> Self:
        digest, layout_digest = hashlib.sha256(), hashlib.sha256()
        characters, counts = Counter[CompleteFor](), defaultdict[CompleteFor, Counter[str]](Counter)
        across_lines = Counter[str]()
        inside_words, has_documents, is_partial, document = 0, False, False, None
        for example in examples_of(dataset):
            if cuts := {offset for word in example.words for offset in word}:
                inside_words += sum(not cuts.issuperset(entity.edges) for entity in example.entities)
            digest.update(ascii((example.text, [(e.start, e.end, e.label) for e in example.entities])).encode())
            if example.has_fragments:
                digest.update(ascii([entity.fragments for entity in example.entities]).encode())
            if example.is_partial:
                is_partial = True
                digest.update(ascii((example.complete_for, example.unknown)).encode())
            layout_digest.update(ascii((example.words, example.document_id)).encode())
            whole = (entity for entity in example.entities if not entity.fragments)
            across_lines.update(e.label for e in whole if any(line_breaks(example.text, e.start, e.end)))
            characters[example.complete_for] += len(example.text)
            counts[example.complete_for].update(entity.label for entity in example.entities)
            has_documents |= document is not None and example.document_id == document
            document = example.document_id
        cuts_words = inside_words > _STRAY_SHARE * sum(each.total() for each in counts.values())
        totals = sum(counts.values(), Counter[str]())
        multiline = {label for label, count in across_lines.items() if count > _STRAY_SHARE * totals[label]}
        digests = digest.hexdigest(), layout_digest.hexdigest()
        return cls(
            len(dataset), dict(characters), dict(counts), cuts_words, has_documents, is_partial, multiline, *digests
        )


def choose_word_rule(dataset: Dataset) -> str:
    """The coarsest rule that cuts where the entities, and the data's own words, start and end."""
    words, missed_entities, missed_words = Counter[str](), Counter[str](), Counter[str]()
    entities = 0
    for example in sample_of(dataset):
        entities += len(example.entities)
        for rule in WORD_RULES:
            found = split_words(example.text, rule)
            cuts = {offset for word in found for offset in word}
            words[rule] += len(found)
            missed_entities[rule] += sum(not cuts.issuperset(entity.edges) for entity in example.entities)
            missed_words[rule] += sum(start not in cuts and example.text[start].isalnum() for start, _ in example.words)
    # The data cuts most of its runs of letters and digits into characters.
    if 2 * missed_words["words"] > words["characters"] - words["words"] > 0:
        return "characters"
    return min(
        WORD_RULES,
        key=lambda rule: (
            missed_entities[rule] / max(entities, 1) + _COST_OF_DOUBLING * words[rule] / max(words["words"], 1)
        ),
    )


def has_compound_words(dataset: Dataset, word_rule: str) -> bool:
    """Whether the data's own words hold something that the rule's do not tell.

    Segmented Chinese does not count: its words give the entities away, and the text that users tag has none.
    """
    inside = total = 0
    for example in sample_of(dataset):
        if not STANDS_ALONE.search(example.text) and (starts := {start for start, _ in example.words}):
            words = split_words(example.text, word_rule)
            total += len(words)
            inside += sum(start not in starts for start, _ in words)
    return inside > _COMPOUND_SHARE * total


def has_prefixed_names(dataset: Dataset) -> bool:
    """Whether `@name` or `#name` is common enough to learn from."""
    is_found = [bool(PREFIXED_NAME.search(example.text)) for example in sample_of(dataset, 500)]
    return sum(is_found) > _SPACING_SHARE * len(is_found)


def has_real_spacing(dataset: Dataset) -> bool:
    """Whether the texts are spaced as people type, and not as `Oslo .` in a column file, and the spaces tell much."""
    marks = Counter[bool]()  # by whether a space comes before them
    spaced = total = 0
    for example in sample_of(dataset, 500):
        if example.words and not any(touching(example.text, example.words)):
            marks[True] += 1  # These spaces only join the given words.
            continue
        marks.update(map(bool, _CLOSING_MARK.findall(example.text)))
        spaced += len(example.text.split()) - 1
        total += len(split_words(example.text)) - 1
    return 4 * marks[True] <= marks[False] and min(spaced, total - spaced) > _SPACING_SHARE * total


def sample_of(dataset: Dataset, size: int = _SAMPLE_SIZE) -> Iterator[Example]:
    """Evenly spaced examples, enough to judge the dataset by."""
    return examples_of(dataset.select(range(0, len(dataset), -(-len(dataset) // size))))
