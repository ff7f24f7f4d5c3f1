"""What a model makes of the labels of texts that it has not seen."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, Self

from hf_ner.auditing.judges import Choice, Judge
from hf_ner.data.example import Entity, Example, in_order
from hf_ner.data.tagging import predictions
from hf_ner.evaluation.analysis import JudgedText, Outcome, OutcomeKind
from hf_ner.modeling.text import overlapping

# In a long text, two labellings are compared on this many characters to either side of where they differ.
_CONTEXT = 400


class Finding(NamedTuple):
    """A label in the text of that number, and what the model has in its place. One of the two may be absent.

    `log_odds` says how much likelier the model finds its own reading. It is 0 where they agree. Labels that can only
    change together follow one another, and share it.
    """

    number: int
    outcome: Outcome
    log_odds: float

    @classmethod
    def from_row(cls, row: Sequence[Any]) -> Self:
        number, *sides, log_odds = row
        return cls(number, Outcome(*(side and Entity.from_row(side) for side in sides)), log_odds)

    def to_row(self) -> list[Any]:
        sides = self.outcome.gold, self.outcome.predicted
        return [self.number, *(side and side.to_row() | {"score": side.score} for side in sides), self.log_odds]


def examine(judge: Judge, examples: Mapping[int, Example]) -> list[Finding]:
    """The findings on the numbered `examples`. A label that `judge` could not have learned has none."""
    findings, disputes, choices = [], [], []
    is_flat = judge.ner.tagger.schema.overlap == "flat"
    for number, (example, found) in zip(examples, predictions(judge.ner, examples.values()), strict=True):
        learnable = replace(example, entities=tuple(judge.learnable(example)))
        outcomes = _outcomes(example, set(learnable.entities), found)
        findings += [Finding(number, outcome, 0.0) for outcome in outcomes if outcome.kind is OutcomeKind.CORRECT]
        wrong = [outcome for outcome in outcomes if outcome.kind is not OutcomeKind.CORRECT]
        for dispute in _overlapping(wrong) if is_flat else ([outcome] for outcome in wrong):
            disputes.append((number, dispute))
            choices.append(_choice(learnable, dispute))
    for (number, dispute), log_odds in zip(disputes, judge.log_odds(choices), strict=True):
        if log_odds == 0 or math.isnan(log_odds):  # The model cannot spell the label, as when that ends inside a word.
            scores = [outcome.predicted.score or 0 for outcome in dispute if outcome.predicted]
            log_odds = log_odds_of(min(scores)) if scores else math.nan
        findings += [Finding(number, outcome, log_odds) for outcome in dispute if not math.isnan(log_odds)]
    return findings


def log_odds_of(score: float) -> float:
    """Of an entity against all else in its place. A float32 probability cannot come much nearer to 1."""
    return math.log(max(score, 1e-6) / max(1 - score, 1e-6))


def _outcomes(example: Example, learnable: set[Entity], found: Sequence[Entity]) -> list[Outcome]:
    """Partial labels can be wrong like any others, but what they may lack is no mistake."""
    outcomes = JudgedText.judge(Example(example.text, example.entities), found).outcomes
    return [
        each for each in outcomes if (each.gold in learnable if each.gold else not example.may_lack(*each.entities))
    ]


def _overlapping(outcomes: Sequence[Outcome]) -> Iterator[list[Outcome]]:
    """Groups that flat labels can only change together, as when two entities become one."""
    group, reach = list[Outcome](), 0
    for outcome in sorted(outcomes, key=lambda outcome: min(outcome.entities).start):
        if group and min(outcome.entities).start >= reach:
            yield group
            group = []
        group.append(outcome)
        reach = max(reach, *(entity.end for entity in outcome.entities))
    if group:
        yield group


def amended(example: Example, outcomes: Sequence[Outcome]) -> Example:
    """`example` with the predictions of `outcomes` in the place of their labels."""
    replaced = {outcome.gold for outcome in outcomes}
    kept = [entity for entity in example.entities if entity not in replaced]
    return replace(example, entities=tuple(in_order([*kept, *filter(None, (each.predicted for each in outcomes))])))


def _choice(example: Example, dispute: Sequence[Outcome]) -> Choice:
    edges = [edge for outcome in dispute for entity in outcome.entities for edge in entity.edges]
    start, end = max(0, min(edges) - _CONTEXT), max(edges) + _CONTEXT
    if example.words:
        first, stop = overlapping(example.words, start, end)
        start, end = min(start, example.words[first][0]), max(end, example.words[stop - 1][1])
    given = example.slice(start, end)
    moved = [
        Outcome(*(entity and entity.shifted(-start) for entity in (each.gold, each.predicted))) for each in dispute
    ]
    return Choice(given, amended(given, moved))
