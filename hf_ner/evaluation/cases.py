"""The cases that the HTML page lists: one outcome each, in an excerpt of its text."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from operator import attrgetter
from pathlib import PurePath

from hf_ner.data.example import Entity, Example
from hf_ner.evaluation.highlight import mark_up
from hf_ner.evaluation.outcomes import JudgedText, Kind, Outcome

# These bound the size of the page, whatever the size of the data.
MAX_ERRORS = 3000
MAX_CORRECT = 300
CONTEXT = 130
MAX_EXCERPT = 1000
_MAX_NEIGHBOURS = 20
_LONGEST_WORD = 20


@dataclass(frozen=True)
class Case:
    """An outcome, with its excerpt as HTML twice: marked with the gold entities, and with the predicted ones."""

    outcome: Outcome
    source: str
    gold_html: str
    predicted_html: str


def select_cases(texts: Sequence[JudgedText], hues: Mapping[str, int]) -> list[Case]:
    """Errors and then correct entities, the most confident first. Those with no score follow in reading order."""
    ranked = [(number, outcome) for number, text in enumerate(texts) for outcome in text.outcomes]
    ranked.sort(key=lambda item: -_confidence(item[1]))
    errors = _fair_share([item for item in ranked if item[1].kind is not Kind.CORRECT], MAX_ERRORS)
    correct = _fair_share([item for item in ranked if item[1].kind is Kind.CORRECT], MAX_CORRECT)
    return [_case(texts[number], number, outcome, hues) for number, outcome in errors + correct]


def _confidence(outcome: Outcome) -> float:
    return outcome.predicted.score if outcome.predicted and outcome.predicted.score is not None else float("-inf")


def _fair_share(ranked: list[tuple[int, Outcome]], limit: int) -> list[tuple[int, Outcome]]:
    """At most `limit` items, in order, taken evenly from each kind and type so that every filter finds some."""
    taken: Counter[tuple[Kind, str]] = Counter()
    turns = []
    for position, (_, outcome) in enumerate(ranked):
        group = outcome.kind, outcome.entities[0].label
        turns.append((taken[group], position))
        taken[group] += 1
    return [ranked[position] for position in sorted(position for _, position in sorted(turns)[:limit])]


def _case(judged: JudgedText, number: int, outcome: Outcome, hues: Mapping[str, int]) -> Case:
    text = judged.example.text
    start, end = _excerpt(text, outcome.entities)

    def side(entities: Sequence[Entity], focus: Entity | None) -> str:
        focused = _clipped([focus] if focus else [], start, end)
        shown = dict.fromkeys(focused + _clipped(_neighbours(entities, outcome.entities[0]), start, end))
        return "… " * (start > 0) + mark_up(text[start:end], shown, hues, focused) + " …" * (end < len(text))

    source = _source(judged.example, number)
    return Case(outcome, source, side(judged.gold, outcome.gold), side(judged.predicted, outcome.predicted))


def _source(example: Example, number: int) -> str:
    """Where to go to mend the label. Folders are left out, as pages get passed around."""
    place = PurePath(example.origin).name or f"text {number + 1}"
    return place if example.id is None else f"{place}, id {example.id}"


def _excerpt(text: str, entities: Sequence[Entity]) -> tuple[int, int]:
    start = max(0, min(entity.start for entity in entities) - CONTEXT)
    end = min(len(text), max(entity.end for entity in entities) + CONTEXT, start + MAX_EXCERPT)
    # Widen to whole words, where the script has them.
    if (space := text.rfind(" ", max(0, start - _LONGEST_WORD), start)) >= 0:
        start = space + 1
    if (space := text.find(" ", end, end + _LONGEST_WORD)) >= 0:
        end = space
    return (0 if start < _LONGEST_WORD else start), (len(text) if len(text) - end < _LONGEST_WORD else end)


def _neighbours(entities: Sequence[Entity], centre: Entity) -> Sequence[Entity]:
    middle = bisect_left(entities, centre.start, key=attrgetter("start"))
    return entities[max(0, middle - _MAX_NEIGHBOURS) : middle + _MAX_NEIGHBOURS]


def _clipped(entities: Sequence[Entity], start: int, end: int) -> list[Entity]:
    """The parts of `entities` that lie in the excerpt, with offsets into it."""
    parts = (Entity(max(e.start, start) - start, min(e.end, end) - start, e.label, e.score) for e in entities)
    return [part for part in parts if part.start < part.end]
