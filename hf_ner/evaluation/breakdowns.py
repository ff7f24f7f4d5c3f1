"""The score taken apart: by kind of error, length, nesting, level of the type tree, and what training had shown."""

from bisect import bisect_left, bisect_right
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from functools import partial
from typing import Any

from hf_ner.data.example import Entity, Example
from hf_ner.evaluation.outcomes import JudgedText, Kind
from hf_ner.evaluation.scores import Tally, match_scores, ratio
from hf_ner.modeling.tree import path_to
from hf_ner.modeling.words import split_words

Breakdown = dict[str, dict[str, Any]]

NO_ENTITY = "(none)"
# The least value of each band, and its name.
LENGTH_BANDS = ((0, "1"), (2, "2"), (3, "3"), (4, "4"), (5, "5-9"), (10, "10+"))
FREQUENCY_BANDS = ((0, "0"), (1, "1-9"), (10, "10-99"), (100, "100-999"), (1000, "1000+"))


def count_errors(texts: Sequence[JudgedText]) -> dict[str, int]:
    counts = Counter(outcome.kind for text in texts for outcome in text.outcomes)
    return {kind.value: counts[kind] for kind in Kind if kind is not Kind.CORRECT}


def confusion(texts: Sequence[JudgedText]) -> dict[str, dict[str, int]]:
    """Gold label → label predicted on exactly that span → count, with zeros left out.

    A row sums to the support of its label and the diagonal holds the matches, so recall can be read off it.
    """
    rows: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for text in texts:
        for outcome in text.outcomes:
            gold, predicted = outcome.gold, outcome.predicted
            if gold and predicted and outcome.kind in (Kind.CORRECT, Kind.WRONG_TYPE):
                rows[gold.label][predicted.label] += 1
                continue
            if gold:
                rows[gold.label][NO_ENTITY] += 1
            if predicted:
                rows[NO_ENTITY][predicted.label] += 1
    return {label: dict(sorted(row.items())) for label, row in sorted(rows.items())}


def by_length(texts: Sequence[JudgedText]) -> Breakdown:
    """By length in words: the file's own words where it has them, and otherwise those of the default rule."""

    def grouper(example: Example) -> Callable[[Entity], str]:
        words = example.words or split_words(example.text)
        starts, ends = [start for start, _ in words], [end for _, end in words]
        return lambda entity: _band(LENGTH_BANDS, bisect_left(starts, entity.end) - bisect_right(ends, entity.start))

    return _by_group(texts, grouper, [name for _, name in LENGTH_BANDS])


def by_seen(texts: Sequence[JudgedText], names: Set[str]) -> Breakdown:
    """By whether the `name_of` an entity is among the `names` of the training entities."""

    def group(example: Example, entity: Entity) -> str:
        return "seen" if name_of(example, entity) in names else "unseen"

    return _by_group(texts, lambda example: partial(group, example), ["seen", "unseen"])


def name_of(example: Example, entity: Entity) -> str:
    """The text of an entity without case or spaces, so that tokenised and raw text compare."""
    return "".join(example.text[entity.start : entity.end].casefold().split())


def by_nesting(texts: Sequence[JudgedText]) -> Breakdown:
    """Recall of gold entities that lie in another, that are outermost and hold another, and the rest.

    Empty where no gold entity lies in another.
    """
    gold: Counter[str] = Counter()
    correct: Counter[str] = Counter()
    for text in texts:
        places, predicted = _places(text.gold), set(text.predicted)
        gold.update(places[entity.start, entity.end] for entity in text.gold)
        correct.update(places[entity.start, entity.end] for entity in text.gold if entity in predicted)
    if not gold["inner"]:
        return {}
    return {
        place: {"recall": ratio(correct[place], gold[place]), "support": gold[place]}
        for place in ("inner", "outer", "flat")
    }


def by_frequency(tally: Tally, label_counts: Mapping[str, int]) -> Breakdown:
    """By how many training entities the type had."""
    bands = {name: Tally() for _, name in FREQUENCY_BANDS}
    for label in tally.labels:
        band = bands[_band(FREQUENCY_BANDS, label_counts.get(label, 0))]
        band.gold[label] = tally.gold[label]
        band.predicted[label] = tally.predicted[label]
        band.correct[label] = tally.correct[label]
    return {name: _summary(band) for name, band in bands.items() if band.labels}


def by_level(texts: Sequence[JudgedText], labels: Iterable[str], parents: Mapping[str, str]) -> Breakdown:
    """With each label replaced by its ancestor at level 1, 2... of the tree. A leaf stands for itself below its level.

    An inner node says nothing about the levels below it. There, such a prediction costs recall and not precision,
    and such a gold entity is left out, together with the predictions on its span.
    """
    paths = {label: path_to(label, parents) for label in labels}
    inner_nodes = set(parents.values())
    levels = {}
    for level in range(1, max(map(len, paths.values()), default=0) + 1):
        ancestors = {
            label: path[:level][-1] for label, path in paths.items() if len(path) >= level or label not in inner_nodes
        }
        tally = Tally()
        for text in texts:
            gold, predicted = _relabelled(text.gold, ancestors), _relabelled(text.predicted, ancestors)
            unknown = {(entity.start, entity.end) for entity in text.gold if entity.label not in ancestors}
            tally.add(gold, (e for e in predicted if (e.start, e.end) not in unknown or e in gold))
        levels[str(level)] = _summary(tally)
    return levels


def _by_group(
    texts: Sequence[JudgedText], grouper: Callable[[Example], Callable[[Entity], str]], groups: Sequence[str]
) -> Breakdown:
    """Scores of groups that the span alone decides, so that a prediction and its gold entity fall in the same one."""
    gold: Counter[str] = Counter()
    predicted: Counter[str] = Counter()
    correct: Counter[str] = Counter()
    for text in texts:
        if text.outcomes:
            group_of = grouper(text.example)
            gold.update(map(group_of, text.gold))
            predicted.update(map(group_of, text.predicted))
            correct.update(map(group_of, set(text.gold).intersection(text.predicted)))
    return {
        group: match_scores(correct[group], gold[group], predicted[group])
        for group in groups
        if gold[group] or predicted[group]
    }


def _band(bands: Sequence[tuple[int, str]], value: int) -> str:
    return next((name for least, name in reversed(bands) if value >= least), bands[0][1])


def _places(entities: Iterable[Entity]) -> dict[tuple[int, int], str]:
    places = {}
    furthest = (-1, -1)
    for span in sorted({(entity.start, entity.end) for entity in entities}, key=lambda span: (span[0], -span[1])):
        if span[1] <= furthest[1]:
            places[span], places[furthest] = "inner", "outer"
        else:
            places[span], furthest = "flat", span
    return places


def _relabelled(entities: Iterable[Entity], labels: Mapping[str, str]) -> set[Entity]:
    return {Entity(entity.start, entity.end, labels[entity.label]) for entity in entities if entity.label in labels}


def _summary(tally: Tally) -> dict[str, Any]:
    scores = tally.scores()
    types = len(scores.pop("per_label"))
    return {**scores, "types": types}
