"""Error analysis: what became of each entity, and the scores by length, nesting, level and what training showed."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from functools import partial
from operator import attrgetter
from typing import Self

from hf_ner.data.example import Entity, Example
from hf_ner.evaluation.scores import Counts, Figures, Grouping, recall_only
from hf_ner.modeling.spans import Range
from hf_ner.modeling.text import overlapping, split_words
from hf_ner.modeling.tree import path_to

reading_order = attrgetter("start", "end", "label", "fragments")

# What a gold entity and a wrong prediction must share to be paired, closest first.
# Shared edges come before mere overlap, which keeps nested entities apart.
_PAIRING_KEYS: tuple[Callable[[Entity], Hashable], ...] = (
    attrgetter("start", "end", "fragments"),
    attrgetter("start", "label"),
    attrgetter("end", "label"),
    attrgetter("label"),
    lambda _: None,
)
Breakdown = dict[str, Figures]

NO_ENTITY = "(none)"
# The least value of each band, and its name.
LENGTH_BANDS = {0: "1", 2: "2", 3: "3", 4: "4", 5: "5-9", 10: "10+"}
FREQUENCY_BANDS = {0: "0", 1: "1-9", 10: "10-99", 100: "100-999", 1000: "1000+"}


class OutcomeKind(StrEnum):
    CORRECT = "correct"
    WRONG_TYPE = "wrong_type"
    WRONG_BOUNDARY = "wrong_boundary"
    WRONG_TYPE_AND_BOUNDARY = "wrong_type_and_boundary"
    MISSED = "missed"
    SPURIOUS = "spurious"


@dataclass(frozen=True, slots=True)
class Outcome:
    """A gold entity and the prediction that answers it. One of the two may be absent."""

    gold: Entity | None
    predicted: Entity | None

    @property
    def entities(self) -> list[Entity]:
        return [entity for entity in (self.gold, self.predicted) if entity]

    @property
    def kind(self) -> OutcomeKind:
        gold, predicted = self.gold, self.predicted
        if predicted is None:
            return OutcomeKind.MISSED
        if gold is None:
            return OutcomeKind.SPURIOUS
        if gold.parts == predicted.parts:
            return OutcomeKind.CORRECT if gold.label == predicted.label else OutcomeKind.WRONG_TYPE
        return OutcomeKind.WRONG_BOUNDARY if gold.label == predicted.label else OutcomeKind.WRONG_TYPE_AND_BOUNDARY


@dataclass(frozen=True, slots=True)
class JudgedText:
    """An example, its gold and predicted entities in reading order, and outcomes that hold each of them once.

    Predictions that partial labels say nothing about are in none of these.
    """

    example: Example
    gold: list[Entity]
    predicted: list[Entity]
    outcomes: list[Outcome]
    correct: int

    @classmethod
    def judge(cls, example: Example, predictions: Iterable[Entity]) -> Self:
        gold, predicted = set(example.entities), set(example.judged(predictions))
        # Entities are equal whatever their score, and it is the prediction that holds the score.
        matches = [Outcome(Entity(e.start, e.end, e.label, None, e.fragments), e) for e in predicted if e in gold]
        outcomes = [*matches, *_mistakes(gold - predicted, predicted - gold)]
        outcomes.sort(key=lambda outcome: reading_order(outcome.gold or outcome.predicted))
        in_order = sorted(gold, key=reading_order), sorted(predicted, key=reading_order)
        return cls(example, *in_order, outcomes, len(matches))


def _mistakes(gold: set[Entity], predicted: set[Entity]) -> Iterator[Outcome]:
    for pairing_key in _PAIRING_KEYS:
        if not (gold and predicted):
            break
        candidates = _grouped(predicted, pairing_key)
        for key, group in _grouped(gold, pairing_key).items():
            for wanted, found in _overlapping_pairs(group, candidates[key]):
                gold.remove(wanted)
                predicted.remove(found)
                yield Outcome(wanted, found)
    yield from (Outcome(entity, None) for entity in gold)
    yield from (Outcome(None, entity) for entity in predicted)


def _grouped(entities: Iterable[Entity], key: Callable[[Entity], Hashable]) -> defaultdict[Hashable, list[Entity]]:
    groups = defaultdict(list)
    for entity in sorted(entities, key=reading_order):
        groups[key(entity)].append(entity)
    return groups


def _overlapping_pairs(gold: list[Entity], predicted: list[Entity]) -> Iterator[tuple[Entity, Entity]]:
    """Pair two sorted lists one to one, in a single sweep."""
    i = j = 0
    while i < len(gold) and j < len(predicted):
        if gold[i].end <= predicted[j].start:
            i += 1
        elif predicted[j].end <= gold[i].start:
            j += 1
        else:
            yield gold[i], predicted[j]
            i, j = i + 1, j + 1


def count_errors(texts: Sequence[JudgedText]) -> dict[str, int]:
    counts = Counter(outcome.kind for text in texts for outcome in text.outcomes)
    return {kind.value: counts[kind] for kind in OutcomeKind if kind is not OutcomeKind.CORRECT}


def confusion(texts: Sequence[JudgedText]) -> dict[str, dict[str, int]]:
    """Gold label → label predicted on exactly that span → count, with zeros left out.

    A row sums to the support of its label and the diagonal holds the matches, so recall can be read off it.
    """
    rows: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for text in texts:
        for outcome in text.outcomes:
            gold, predicted = outcome.gold, outcome.predicted
            if gold and predicted and outcome.kind in (OutcomeKind.CORRECT, OutcomeKind.WRONG_TYPE):
                rows[gold.label][predicted.label] += 1
                continue
            if gold:
                rows[gold.label][NO_ENTITY] += 1
            if predicted:
                rows[NO_ENTITY][predicted.label] += 1
    return {label: dict(sorted(row.items())) for label, row in sorted(rows.items())}


def by_length(texts: Sequence[JudgedText]) -> Breakdown:
    """By length in words: the file's own words where it has them, and otherwise those of the default rule."""

    def band(words: Sequence[Range], entity: Entity) -> str:
        return _band(LENGTH_BANDS, sum(len(range(*overlapping(words, *part))) for part in entity.parts))

    counts = Counts()
    for text in texts:
        if text.outcomes:
            words = text.example.words or split_words(text.example.text)
            counts.add(text.gold, text.predicted, key=partial(band, words))
    return {name: counts.of(name) for name in LENGTH_BANDS.values() if name in counts.labels}


def by_seen(texts: Sequence[JudgedText], train: Iterable[Example]) -> Breakdown:
    """By whether an entity's text is that of a training entity, whatever its case and spacing."""
    names = {_name(example, entity) for example in train for entity in example.entities}

    def group(example: Example, entity: Entity) -> str:
        return "seen" if _name(example, entity) in names else "unseen"

    counts = Counts()
    for text in texts:
        counts.add(text.gold, text.predicted, key=partial(group, text.example))
    return counts.scores()["per_label"]


def _name(example: Example, entity: Entity) -> str:
    return "".join(entity.text_in(example.text).casefold().split())


def by_nesting(texts: Sequence[JudgedText]) -> Breakdown:
    """Recall of gold entities that lie in another, that are outermost and hold another, and the rest.

    Empty where no gold entity lies in another. Discontinuous entities have a score of their own, and are left out.
    """
    counts = Counts()
    for text in texts:
        gold = {entity for entity in text.gold if not entity.fragments}
        counts.add(gold, gold.intersection(text.predicted), key=_nesting_of(gold))
    places = ("inner", "outer", "flat") if counts.gold["inner"] else ()
    return {place: recall_only(counts.of(place)) for place in places}


def by_frequency(counts: Counts, label_counts: Mapping[str, int]) -> Breakdown:
    """By how many training entities the type had."""
    bands = {name: Counts() for name in FREQUENCY_BANDS.values()}
    for label in counts.labels:
        band = bands[_band(FREQUENCY_BANDS, label_counts.get(label, 0))]
        band.gold[label] = counts.gold[label]
        band.predicted[label] = counts.predicted[label]
        band.correct[label] = counts.correct[label]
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
        counts = Counts()
        for text in texts:
            gold, predicted = _relabelled(text.gold, ancestors), _relabelled(text.predicted, ancestors)
            unknown = {entity.parts for entity in text.gold if entity.label not in ancestors}
            counts.add(gold, (e for e in predicted if e.parts not in unknown or e in gold))
        levels[str(level)] = _summary(counts)
    return levels


def _band(bands: Mapping[int, str], value: int) -> str:
    return bands[max((least for least in bands if least <= value), default=0)]


def _nesting_of(entities: Iterable[Entity]) -> Grouping:
    """Tells whether one of `entities` is `inner`, `outer` or `flat` among them."""
    places = {}
    furthest = (-1, -1)
    for span in sorted({(entity.start, entity.end) for entity in entities}, key=lambda span: (span[0], -span[1])):
        if span[1] <= furthest[1]:
            places[span], places[furthest] = "inner", "outer"
        else:
            places[span], furthest = "flat", span
    return lambda entity: places[entity.start, entity.end]


def _relabelled(entities: Iterable[Entity], labels: Mapping[str, str]) -> set[Entity]:
    return {Entity(e.start, e.end, labels[e.label], None, e.fragments) for e in entities if e.label in labels}


def _summary(counts: Counts) -> Figures:
    scores = counts.scores()
    types = len(scores.pop("per_label"))
    return {**scores, "types": types}
