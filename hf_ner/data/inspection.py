"""What is in labelled data, what is wrong with it, and which model fits it."""

import re
import unicodedata
from bisect import bisect_left, bisect_right, insort
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from hashlib import blake2b
from itertools import accumulate, combinations
from typing import Any

from hf_ner.modeling.spans import join_fragments
from hf_ner.modeling.text import split_words

from .cleaning import usable_entities
from .example import Example
from .options import ReadOptions
from .reading import read_parts
from .report import Report, UnlabelledError
from .splits import WHOLE, Source, Sources, choose_split, find_splits, listed

RARE_BELOW = 5
_DOCUMENT_FIELDS = {"document_id", "doc_id", "doc_key"}
# From this share of overlapping or discontinuous entities on, a flat model loses too many.
# From this many types on, a tree helps.
NESTED_FROM, MANY_TYPES_FROM = 0.01, 30
_SYNONYMS = {
    "person": "per",
    "pers": "per",
    "location": "loc",
    "organization": "org",
    "organisation": "org",
    "miscellaneous": "misc",
}


class _Statistics:
    """Running counts. Lengths are histograms, so large data fits in memory."""

    def __init__(self) -> None:
        self.unlabelled = self.partial = 0
        self.sizes, self.labels = Counter[str](), Counter[str]()
        self.labels_by_split = defaultdict[str, Counter[str]](Counter)
        self.lengths = defaultdict[str, Counter[int]](Counter)
        self.nesting = dict.fromkeys(("nested", "crossing", "same_span", "discontinuous", "depth"), 0)
        self.first_seen: dict[str, str] = {}

    def add(self, example: Example, split: str) -> None:
        self.sizes[split] += 1
        self.unlabelled += not example.entities
        self.partial += example.is_partial
        self.lengths["text_characters"][len(example.text)] += 1
        self.lengths["text_words"][len(example.words or split_words(example.text))] += 1
        self.labels_by_split[split].update(entity.label for entity in example.entities)
        whole = []
        for entity in example.entities:
            self.labels[entity.label] += 1
            self.first_seen.setdefault(entity.label, example.origin)
            self.lengths["entity_characters"][sum(end - start for start, end in entity.parts)] += 1
            if entity.fragments and len(join_fragments(example.text, entity.fragments)) > 1:
                self.nesting["discontinuous"] += 1
            else:
                whole.append((entity.start, entity.end))
        self._add_overlaps(whole)

    def _add_overlaps(self, spans: Sequence[tuple[int, int]]) -> None:
        """`spans` are sorted by start, outer first, so only those that are still open can overlap the next."""
        open_ends: list[int] = []
        for previous, (start, end) in zip([None, *spans], spans, strict=False):
            del open_ends[: bisect_right(open_ends, start)]
            if (start, end) == previous:
                self.nesting["same_span"] += 1
            elif open_ends:
                self.nesting["nested" if open_ends[-1] >= end else "crossing"] += 1
            insort(open_ends, end)
            self.nesting["depth"] = max(self.nesting["depth"], len(open_ends))


def inspect(data: Sources, *, split: str | None = None, **read_options: Any) -> dict[str, Any]:
    """Describe labelled text and list its problems, before training on it.

    ```python
    hf_ner.inspect(["train.conll", "test.conll"])["problems"]
    # []
    ```

    Args:
        data: A file, a folder or a Hub dataset. Several are compared, as splits are.
        split: Look at this split only.
        read_options: The fields of `ReadOptions`, such as `encoding` or `tag_column`.

    Returns:
        Counts, lengths, nesting, problems and the model that fits, in plain JSON types.
    """
    report, statistics = Report(), _Statistics()
    texts, documents = _Texts(report), _Documents()
    for name, example in _examples(listed(data), ReadOptions(**read_options), split, report):
        statistics.add(example, name)
        documents.add(example, name)
        texts.add(example, name)
        list(usable_entities(example, report))  # Counts what training would trim or leave out.
    document_count = documents.count(report)
    _check_types(statistics, report)
    model, reason = _fitting_model(statistics)
    splits = {
        name: {"examples": statistics.sizes[name], "entities": counts.total(), "labels": dict(counts.most_common())}
        for name, counts in statistics.labels_by_split.items()
    }
    return {
        "examples": statistics.sizes.total(),
        "entities": statistics.labels.total(),
        "documents": document_count,
        "examples_without_entities": statistics.unlabelled,
        "partial_examples": statistics.partial,
        "repeated_texts": texts.repeats,
        "labels": dict(statistics.labels.most_common()),
        "splits": splits if len(splits) > 1 else {},
        "lengths": {name: _quantiles(histogram) for name, histogram in statistics.lengths.items()},
        "nesting": statistics.nesting,
        "formats": list(report.formats),
        "problems": [asdict(problem) for problem in report.problems.values()],
        "model": model,
        "model_reason": reason,
    }


def _examples(
    sources: Sequence[Source], options: ReadOptions, split: str | None, report: Report
) -> Iterator[tuple[str, Example]]:
    """Each example, after the name of its split."""
    for source in dict.fromkeys(sources):
        splits = find_splits(source, options)
        for name, parts in ({split: choose_split(splits, source, split)} if split else splits).items():
            full_name = name if len(sources) == 1 else str(source) if name == WHOLE else f"{source} ({name})"
            try:
                yield from ((full_name, example) for example in read_parts(parts, options, report, verbatim=True))
            except UnlabelledError as error:
                if name != "test" or len(splits) == 1:
                    raise
                report.count("unlabelled_split", "test splits with no labels, left out", str(error).partition(": ")[0])


class _Texts:
    """Finds texts that come again: with other labels, or in another split. It keeps only their digests."""

    def __init__(self, report: Report) -> None:
        self.repeats = 0
        self._report = report
        # For each text, and each split that it is in: its first labelling there, and where.
        self._seen: dict[bytes, dict[str, tuple[int | None, str]]] = defaultdict(dict)

    def add(self, example: Example, split: str) -> None:
        if not example.text.strip():
            return
        # Partial labels of one text may differ and all be right.
        labelling = None if example.is_partial else hash(example.entities)
        copies = self._seen[blake2b(example.text.encode(), digest_size=12).digest()]
        self.repeats += bool(copies)
        conflict = next((origin for other, origin in copies.values() if other not in (labelling, None)), None)
        if conflict and labelling is not None:
            where = f"{example.origin}, against {conflict}"
            self._report.count("conflicting_labels", "texts labelled differently from an earlier copy", where)
        for earlier, (_, origin) in copies.items():
            if earlier != split:
                description = f"leakage, texts of {split} that are also in {earlier}"
                self._report.count(f"leakage:{earlier}:{split}", description, f"{example.origin}, as at {origin}")
        copies.setdefault(split, (labelling, example.origin))


class _Documents:
    """Counts each document once, and finds those that are in several splits."""

    def __init__(self) -> None:
        # For each split, its documents in order, and where each starts.
        self._seen: dict[str, dict[str, str]] = defaultdict(dict)
        self._have_own_ids: set[str] = set()

    def add(self, example: Example, split: str) -> None:
        if example.document_id is not None:
            self._seen[split].setdefault(example.document_id, example.origin)
            if example.names_document or not _DOCUMENT_FIELDS.isdisjoint(example.fields):
                self._have_own_ids.add(split)

    def count(self, report: Report) -> int:
        counted: dict[str, set[str]] = defaultdict(set)
        for (earlier, first), (split, second) in combinations(self._seen.items(), 2):
            if self._is_numbered_by_reader(earlier) and self._is_numbered_by_reader(split):
                continue
            for name in filter(first.__contains__, second):
                counted[split].add(name)
                description = f"leakage, documents of {split} that are also in {earlier}"
                report.count(f"shared_documents:{earlier}:{split}", description, f"{second[name]}, as at {first[name]}")
        return sum(len(names) - len(counted[split]) for split, names in self._seen.items())

    def _is_numbered_by_reader(self, split: str) -> bool:
        """`-DOCSTART-` numbers the documents of each file from 1, and the same number in two files means nothing."""
        names = list(self._seen[split])
        return split not in self._have_own_ids and names == [str(number) for number in range(1, len(names) + 1)]


def _check_types(statistics: _Statistics, report: Report) -> None:
    def note(kind: str, description: str, types: Sequence[str]) -> None:
        if types:
            names = ", ".join(types[:10]) + ", ..." * (len(types) > 10)
            report.count(kind, f"{description} ({names})", statistics.first_seen[types[-1]], len(types))

    similar = _similar_names([label for label, _ in statistics.labels.most_common()])
    note("similar_types", "types with nearly the same name", similar)
    if (train := statistics.labels_by_split.get("train")) is not None:
        note("unseen_types", "types that are not in train", [name for name in statistics.labels if name not in train])
    # In a handful of examples every type is rare, which says nothing.
    if statistics.labels and max(statistics.labels.values()) >= 20 * RARE_BELOW:
        rare = [name for name, count in statistics.labels.items() if count < RARE_BELOW]
        note("rare_types", f"types with fewer than {RARE_BELOW} entities", rare)


def _similar_names(labels: Sequence[str]) -> list[str]:
    """Those that differ from another only in case, punctuation, a plural, a usual abbreviation or one typo."""
    groups: dict[str, list[str]] = defaultdict(list)
    for label in labels:
        key = re.sub(r"[\s_./-]+", "", unicodedata.normalize("NFKC", label).casefold())
        key = key.removesuffix("s") if len(key) > 3 else key
        groups[_SYNONYMS.get(key, key)].append(label)
    # Two names are one typo apart if leaving a letter out of one or both makes them equal.
    shortened: dict[str, set[str]] = defaultdict(set)
    for label in labels:
        name = label.casefold()
        if 6 <= len(name) <= 50 and name.isascii():
            for variant in (name, *(name[:i] + name[i + 1 :] for i in range(1, len(name) - 1) if name[i].isalpha())):
                shortened[variant].add(label)
    alike = [*groups.values(), *map(sorted, shortened.values())]
    return list(dict.fromkeys(label for group in alike if len(group) > 1 for label in group))


def _quantiles(histogram: Counter[int]) -> dict[str, int]:
    lengths = sorted(histogram)
    reached = list(accumulate(histogram[length] for length in lengths))
    shares = {"min": 0.0, "median": 0.5, "p95": 0.95, "max": 1.0}
    return {name: lengths[bisect_left(reached, share * reached[-1])] for name, share in shares.items()}


def _fitting_model(statistics: _Statistics) -> tuple[str, str]:
    overlapping = sum(statistics.nesting[kind] for kind in ("nested", "crossing", "same_span"))
    if (discontinuous := statistics.nesting["discontinuous"]) > NESTED_FROM * statistics.labels.total():
        share = discontinuous / statistics.labels.total()
        return "fragments", f"{share:.0%} of the entities are discontinuous, and no other model can learn those"
    if overlapping and overlapping >= NESTED_FROM * statistics.labels.total():
        share = overlapping / statistics.labels.total()
        return "span", f"{share:.0%} of the entities lie inside or overlap another, and a flat model cannot learn those"
    if len(statistics.labels) >= MANY_TYPES_FROM:
        return "hierarchical", f"there are {len(statistics.labels)} types, and related ones can share what is learned"
    return "crf", f"only {overlapping:,} entities overlap another" if overlapping else "the entities are flat"
