"""Precision, recall and F1 of exact matches: the same start, end and label, and the same fragments if any."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields
from functools import lru_cache
from itertools import pairwise
from operator import attrgetter, index
from typing import Any, Literal, Self

from seqeval.scheme import IOB2, Tokens

from hf_ner.data.example import Entity, Example, fragments_in
from hf_ner.modeling.errors import NerError

# Beside a trained model: the losses and scores that training logged.
HISTORY_NAME = "training_history.json"

EntityLike = Entity | Mapping[str, Any]
# Scores in plain JSON types, under the keys that docs/evaluation.md lists.
Figures = dict[str, Any]
Metric = Literal["f1", "recall"]
Grouping = Callable[[Entity], str]

# seqeval's chunker takes quadratic time, so a long text is handed over in parts.
_ENTITIES_AT_ONCE = 32
_label, _fragments = attrgetter("label"), attrgetter("fragments")


@dataclass
class Counts:
    """Gold, predicted and correct entities by label. An entity that is listed twice in one text counts once."""

    gold: Counter[str] = field(default_factory=Counter)
    predicted: Counter[str] = field(default_factory=Counter)
    correct: Counter[str] = field(default_factory=Counter)

    def add(self, gold: Iterable[Entity], predicted: Iterable[Entity], *, key: Grouping = _label) -> None:
        """Count the entities of one text. `key` counts them by something other than their label."""
        gold, predicted = set(gold), set(predicted)
        self.gold.update(map(key, gold))
        self.predicted.update(map(key, predicted))
        self.correct.update(map(key, gold & predicted))

    def __add__(self, other: Self) -> Self:
        return type(self)(*(getattr(self, each.name) + getattr(other, each.name) for each in fields(self)))

    @property
    def labels(self) -> list[str]:
        """Every label that is in the gold data or was predicted."""
        return sorted(self.gold.keys() | self.predicted.keys())

    def of(self, label: str) -> Figures:
        return match_scores(self.correct[label], self.gold[label], self.predicted[label])

    def scores(self) -> Figures:
        """Micro precision, recall and F1 from 0 to 1, the mean F1 of `labels`, and the figures of each label."""
        per_label = {label: self.of(label) for label in self.labels}
        return {
            **match_scores(self.correct.total(), self.gold.total(), self.predicted.total()),
            "macro_f1": ratio(sum(scores["f1"] for scores in per_label.values()), len(per_label)),
            "per_label": per_label,
        }


@dataclass
class Tally(Counts):
    """Counts over examples whose labels may be partial. The tallies of several processes add up.

    `incomplete` counts the entities of the types that their text is not complete for, and `complete_for` says how
    many of the partial texts are complete for each type. `discontinuous` counts those entities a second time.
    """

    texts: int = 0
    partial_texts: int = 0
    unjudged: int = 0
    incomplete: Counts = field(default_factory=Counts)
    complete_for: Counter[str] = field(default_factory=Counter)
    discontinuous: Counts = field(default_factory=Counts)

    def add(self, gold: Iterable[Entity], predicted: Iterable[Entity], *, key: Grouping = _label) -> None:
        gold, predicted = set(gold), set(predicted)
        super().add(gold, predicted, key=key)
        if any(map(_fragments, gold)) or any(map(_fragments, predicted)):
            self.discontinuous.add(filter(_fragments, gold), filter(_fragments, predicted), key=key)

    def add_example(self, example: Example, found: Iterable[Entity]) -> None:
        """Count one example. A prediction that its labels neither confirm nor contradict is only `unjudged`."""
        found = set(found)
        judged = example.judged(found)
        self.add(example.entities, judged)
        self.texts += 1
        if example.is_partial:
            self.partial_texts += 1
            self.unjudged += len(found) - len(judged)
            sides = example.entities, judged
            self.incomplete.add(*([e for e in side if not is_complete(example, e.label)] for side in sides))
            self.complete_for.update(label for label in example.complete_for or () if is_complete(example, label))

    def complete(self) -> Counts:
        """The entities of the types that their text is complete for."""
        rest = self.incomplete
        return Counts(self.gold - rest.gold, self.predicted - rest.predicted, self.correct - rest.correct)

    @property
    def is_partial(self) -> bool:
        return self.partial_texts > 0

    @property
    def metric(self) -> Metric:
        """The key of the headline figure in `scores`."""
        return "recall" if self.is_partial else "f1"

    @property
    def agreement(self) -> float:
        """A number to compare checkpoints by. On complete labels it is F1, and on partial ones it runs far higher."""
        return super().scores()["f1"]

    def scores(self) -> Figures:
        """On partial labels there is a key `partial`, and of the micro scores only the labelled entities' `recall`.

        A type keeps its precision and F1 if every text is complete for it. If only some are, its scores on those are
        under `complete`. Where there are discontinuous entities, `discontinuous` has the scores of those alone.
        """
        counts = self.discontinuous
        own = match_scores(counts.correct.total(), counts.gold.total(), counts.predicted.total())
        section = {"discontinuous": recall_only(own) if self.is_partial else own} if counts.labels else {}
        if not self.is_partial:
            return super().scores() | section
        complete = self.complete()
        return {
            **recall_only(super().scores()),
            "per_label": {label: self._of_partial(label, complete) for label in self.labels},
            "partial": {"texts": self.partial_texts, "unjudged": self.unjudged},
            **section,
        }

    def _of_partial(self, label: str, complete: Counts) -> Figures:
        texts = self.texts - self.partial_texts + self.complete_for[label]
        if texts == self.texts:
            return self.of(label)
        if complete.gold[label] or complete.predicted[label]:
            return recall_only(self.of(label)) | {"complete": complete.of(label) | {"texts": texts}}
        return recall_only(self.of(label))


def tally(pairs: Iterable[tuple[Example, Iterable[Entity]]]) -> Tally:
    """Counts each example's predictions against its labels."""
    total = Tally()
    for example, found in pairs:
        total.add_example(example, found)
    return total


def is_complete(example: Example, label: str) -> bool:
    """Whether no entity of this type can be missing anywhere in the text."""
    return not example.unknown and (example.complete_for is None or label in example.complete_for)


def match_scores(correct: int, gold: int, predicted: int) -> Figures:
    """Precision, recall, F1 and support from the three counts."""
    return {
        "precision": ratio(correct, predicted),
        "recall": ratio(correct, gold),
        "f1": ratio(2 * correct, gold + predicted),
        "support": gold,
    }


def recall_only(scores: Figures) -> Figures:
    """What stays true of `scores` when the labels are partial: most wrong predictions cannot be told there."""
    return {key: scores[key] for key in ("recall", "support", "types") if key in scores}


def ratio(part: float, whole: float) -> float:
    """`part / whole`, where nothing out of nothing is 0, as in conlleval and seqeval."""
    return part / whole if whole else 0.0


def as_entity(entity: EntityLike) -> Entity:
    """From an `Entity`, a dict of our JSONL (`label`), or a dict that a pipeline returned (`entity_group`)."""
    if isinstance(entity, Entity):
        return entity
    try:
        label = entity["label"] if "label" in entity else entity["entity_group"]
        score = None if entity.get("score") is None else float(entity["score"])
        found = Entity(index(entity["start"]), index(entity["end"]), str(label), score)
        fragments = sorted((index(start), index(end)) for start, end in fragments_in(entity))
        return found.over(fragments) if fragments else found
    except (KeyError, TypeError, ValueError):
        raise NerError(
            f"{entity!r} is not an entity. Give a dict with whole numbers for `start` and `end`, "
            "and a `label` or an `entity_group`."
        ) from None


def seqeval_scores(texts: Sequence[tuple[list[Entity], list[Entity]]]) -> Figures | None:
    """The figure that papers quote: each text's sorted gold and predicted entities as IOB2, read back by seqeval.

    None where entities overlap or have gaps, which tags cannot express. This calls the chunker behind seqeval's
    strict mode, as `seqeval.metrics` would spend two seconds on importing scikit-learn, only to divide the counts.
    """
    if not all(_is_flat(entities) for sides in texts for entities in sides):
        return None
    correct = gold = predicted = 0
    # Types go by number, as seqeval misreads some names.
    numbers: dict[str, int] = {}
    for sides in texts:
        # A token is the text between two entity boundaries: no finer one could change the result.
        cuts = sorted({cut for entities in sides for entity in entities for cut in (entity.start, entity.end)})
        tokens = {cut: token for token, cut in enumerate(cuts)}
        wanted, found = (set(_chunks(entities, tokens, numbers)) for entities in sides)
        correct, gold, predicted = correct + len(wanted & found), gold + len(wanted), predicted + len(found)
    return match_scores(correct, gold, predicted)


def _is_flat(entities: Sequence[Entity]) -> bool:
    is_whole = all(entity.start < entity.end and not entity.fragments for entity in entities)
    return is_whole and all(a.end <= b.start for a, b in pairwise(entities))


def _chunks(
    entities: Sequence[Entity], tokens: dict[int, int], numbers: dict[str, int]
) -> Iterator[tuple[int, int, str]]:
    for first in range(0, len(entities), _ENTITIES_AT_ONCE):
        offset = tokens[entities[first].start]
        tags: list[str] = []
        for entity in entities[first : first + _ENTITIES_AT_ONCE]:
            start, end = tokens[entity.start] - offset, tokens[entity.end] - offset
            number = numbers.setdefault(entity.label, len(numbers))
            tags += ["O"] * (start - len(tags)) + [f"B-{number}"] + [f"I-{number}"] * (end - start - 1)
        yield from ((start + offset, end + offset, number) for start, end, number in _seqeval_chunks(tuple(tags)))


@lru_cache(maxsize=4096)
def _seqeval_chunks(tags: tuple[str, ...]) -> list[tuple[int, int, str]]:
    return [(chunk.start, chunk.end, chunk.tag) for chunk in Tokens(list(tags), IOB2).entities]
