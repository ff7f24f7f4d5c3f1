"""What a new system mended and what it broke, entity by entity."""

from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from hf_ner.data.example import Entity, Example
from hf_ner.evaluation.analysis import JudgedText, Outcome, OutcomeKind, reading_order

Direction = Literal["broken", "mended"]


class Change(NamedTuple):
    """A place in the text of that number where exactly one of two systems is right."""

    number: int
    direction: Direction
    gold: Entity | None
    old: Entity | None
    new: Entity | None

    @property
    def error(self) -> Outcome:
        """That of the system which is wrong."""
        return Outcome(self.gold, self.old if self.direction == "mended" else self.new)


def changes(old: Sequence[JudgedText], new: Sequence[JudgedText]) -> list[Change]:
    """In reading order. One error in the place of another is no change."""
    pairs = enumerate(zip(old, new, strict=True))
    found = (change for number, (before, after) in pairs for change in _changes_in(number, before, after))
    return sorted(found, key=lambda change: (change.number, reading_order(change.error.entities[0])))


def _changes_in(number: int, old: JudgedText, new: JudgedText) -> Iterator[Change]:
    if old.predicted == new.predicted:
        return
    answers = {outcome.gold: outcome.predicted for outcome in old.outcomes}
    for outcome in new.outcomes:
        if (gold := outcome.gold) and (answers[gold] == gold) != (outcome.predicted == gold):
            direction: Direction = "broken" if answers[gold] == gold else "mended"
            yield Change(number, direction, gold, answers[gold], outcome.predicted)
    # Judging the one system's lone inventions by the other's pairs up those that only moved.
    for outcome in JudgedText.judge(Example(new.example.text, _spurious(old, new)), _spurious(new, old)).outcomes:
        if not (outcome.gold and outcome.predicted):
            yield Change(number, "broken" if outcome.predicted else "mended", None, outcome.gold, outcome.predicted)


def _spurious(text: JudgedText, other: JudgedText) -> tuple[Entity, ...]:
    """The predictions of `text` that answer no gold entity, and that `other` does not have."""
    shared = set(other.predicted)
    found = (outcome.entities[0] for outcome in text.outcomes if outcome.kind is OutcomeKind.SPURIOUS)
    return tuple(entity for entity in found if entity not in shared)
