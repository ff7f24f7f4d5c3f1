"""A report as one HTML page that needs no other file and no network: its cases, heat maps and curves."""

import math
from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Hashable, Mapping, Sequence
from itertools import cycle
from operator import attrgetter
from pathlib import PurePath
from typing import NamedTuple, TypeVar

from jinja2 import Environment, PackageLoader, StrictUndefined

from hf_ner.data.example import Entity
from hf_ner.evaluation import tables
from hf_ner.evaluation.analysis import NO_ENTITY, JudgedText, Outcome, OutcomeKind
from hf_ner.evaluation.changes import Change
from hf_ner.evaluation.highlight import HUES, mark_up
from hf_ner.evaluation.report import Report, Rival
from hf_ner.evaluation.scores import Figures
from hf_ner.evaluation.tables import printable

# These bound the size of the page, whatever the size of the data.
MAX_ERRORS = 3000
MAX_CHANGES = 1500
MAX_CORRECT = 300
CONTEXT = 130
MAX_EXCERPT = 1000
_MAX_NEIGHBOURS = 20
_LONGEST_WORD = 20

T = TypeVar("T")
History = Sequence[Mapping[str, float]]
Transitions = tuple[Sequence[str], Sequence[Sequence[float | None]]]

# A matrix grows with the square of its labels, and is unreadable long before it is too large.
MAX_CONFUSED_TYPES = 40
MAX_TAGS = 81
MAX_POINTS = 400
_HEADLINES = ("f1", "precision", "recall", "macro_f1")
_VALIDATION_SERIES = {"eval_f1": "F1", "eval_precision": "precision", "eval_recall": "recall"}

_TEMPLATES = Environment(
    loader=PackageLoader(__package__, "templates"),
    autoescape=True,
    undefined=StrictUndefined,
    # Finished markup is a subclass of str, and passes as it is.
    finalize=lambda value: printable(value) if type(value) is str else value,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.filters.update(percent=tables.percent, thousands="{:,}".format)


def render_html(
    report: Report, *, history: History | None = None, transitions: Transitions | None = None, title: str | None = None
) -> str:
    """The page for `report`.

    Args:
        report: from `build_report`.
        history: a Trainer's `log_history`. Adds the training curves.
        transitions: the tag names and a CRF's scores, `[from][to]`, with None where forbidden. Adds their heat map.
        title: what was scored, for the heading.
    """
    figures = report.figures
    labels = [label for each in (report, *(rival.report for rival in report.rivals)) for label in each.tally.labels]
    hues = dict(zip(dict.fromkeys(labels), cycle(HUES), strict=False))
    return _TEMPLATES.get_template("report.html.jinja").render(
        title=title,
        figures=figures,
        hues=hues,
        label_numbers={label: number for number, label in enumerate(hues)},
        metric=report.tally.metric,
        headlines={tables.heading(key, report.tally.is_partial): figures[key] for key in _HEADLINES if key in figures},
        remarks=report.remarks(),
        types=tables.type_table(figures),
        breakdowns=report.breakdown_tables(),
        confusion=confusion_map(figures),
        charts=training_charts(history or []),
        transitions=transition_map(transitions) if transitions else None,
        cases=select_cases(report.texts, hues),
        change_tables=map(report.change_table, report.rivals),
        changes=select_changes(report, hues),
        change_count=sum(len(rival.changes) for rival in report.rivals),
    )


class Case(NamedTuple):
    """An outcome, with its excerpt as HTML: marked with the gold entities, and then with those of each system."""

    kind: str
    outcome: Outcome
    source: str
    excerpts: list[str]


def select_cases(texts: Sequence[JudgedText], hues: Mapping[str, int]) -> list[Case]:
    """Errors and then correct entities, the most confident first. Those with no score follow in reading order."""
    ranked = [(number, outcome) for number, text in enumerate(texts) for outcome in text.outcomes]
    ranked.sort(key=lambda item: -_confidence(item[1]))

    def sample(is_correct: bool, limit: int) -> list[tuple[int, Outcome]]:
        own = [item for item in ranked if (item[1].kind is OutcomeKind.CORRECT) == is_correct]
        return _balanced_sample(own, limit, lambda item: (item[1].kind, item[1].entities[0].label))

    return [
        Case(
            outcome.kind,
            outcome,
            _source(texts[number], number),
            _excerpts(outcome, [(texts[number], outcome.predicted)], hues),
        )
        for number, outcome in sample(False, MAX_ERRORS) + sample(True, MAX_CORRECT)
    ]


def select_changes(report: Report, hues: Mapping[str, int]) -> list[Case]:
    """What broke and then what was mended, the most confident errors first."""
    ranked = [(rival, change) for rival in report.rivals for change in rival.changes]
    ranked.sort(key=lambda item: (item[1].direction, -_confidence(item[1].error)))

    def case(rival: Rival, change: Change) -> Case:
        old, new = rival.report.texts[change.number], report.texts[change.number]
        source = _source(new, change.number) + f", against {rival.name}" * (len(report.rivals) > 1)
        excerpts = _excerpts(change.error, [(old, change.old), (new, change.new)], hues)
        return Case(change.direction, change.error, source, excerpts)

    kept = _balanced_sample(ranked, MAX_CHANGES, lambda item: (item[1].direction, item[1].error.entities[0].label))
    return [case(*item) for item in kept]


def _confidence(outcome: Outcome) -> float:
    return outcome.predicted.score if outcome.predicted and outcome.predicted.score is not None else float("-inf")


def _balanced_sample(ranked: list[T], limit: int, group_of: Callable[[T], Hashable]) -> list[T]:
    """At most `limit` items, in order, taken evenly from each group so that every filter finds some."""
    taken, turns = Counter[Hashable](), []
    for position, group in enumerate(map(group_of, ranked)):
        turns.append((taken[group], position))
        taken[group] += 1
    return [ranked[position] for position in sorted(position for _, position in sorted(turns)[:limit])]


def _excerpts(
    outcome: Outcome, systems: Sequence[tuple[JudgedText, Entity | None]], hues: Mapping[str, int]
) -> list[str]:
    """The place of `outcome` in the gold data, and as each system has it, with that system's answer in focus."""
    judged = systems[0][0]
    text = judged.example.text
    start, end = _excerpt(text, outcome.entities)

    def side(entities: Sequence[Entity], focus: Entity | None) -> str:
        focused = _clipped([focus] if focus else [], start, end)
        shown = dict.fromkeys(focused + _clipped(_neighbours(entities, outcome.entities[0]), start, end))
        return "… " * (start > 0) + mark_up(text[start:end], shown, hues, focused) + " …" * (end < len(text))

    return [side(judged.gold, outcome.gold), *(side(each.predicted, answer) for each, answer in systems)]


def _source(judged: JudgedText, number: int) -> str:
    """Where to go to mend the label. Folders are left out, as pages get passed around."""
    source = PurePath(judged.example.origin).name or f"text {number + 1}"
    return source if judged.example.id is None else f"{source}, id {judged.example.id}"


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
    clipped = []
    for entity in entities:
        parts = ((max(left, start) - start, min(right, end) - start) for left, right in entity.parts)
        if inside := [(left, right) for left, right in parts if left < right]:
            clipped.append(entity.over(inside))
    return clipped


class Cell(NamedTuple):
    text: str = ""
    tone: str = ""
    heat: float = 0.0


class HeatMap(NamedTuple):
    """A square matrix over `names`, which leaves out `omitted` more."""

    names: Sequence[str]
    rows: Sequence[Sequence[Cell]]
    omitted: int


class Chart(NamedTuple):
    """Lines, and the ticks of both axes, placed from 0 to 1."""

    title: str
    x_name: str
    x_ticks: Sequence[tuple[float, str]]
    y_ticks: Sequence[tuple[float, str]]
    lines: Mapping[str, Sequence[tuple[float, float]]]


def confusion_map(figures: Figures) -> HeatMap:
    """Shaded by the share of the row. Of too many types, those with the most errors are kept."""
    confusion, labels = figures["confusion"], figures["per_label"]
    errors = Counter[str]()
    for gold, row in confusion.items():
        for predicted in row.keys() - {gold}:
            errors.update({gold: row[predicted], predicted: row[predicted]})
    kept = sorted(sorted(labels, key=lambda label: -errors[label])[:MAX_CONFUSED_TYPES])
    names = [*kept, NO_ENTITY]
    totals = {gold: sum(row.values()) for gold, row in confusion.items()}

    def cell(gold: str, predicted: str) -> Cell:
        if not (count := confusion.get(gold, {}).get(predicted)):
            return Cell()
        # The root keeps a rare confusion visible beside a full diagonal.
        return Cell(f"{count:,}", "good" if predicted == gold else "bad", math.sqrt(count / totals[gold]))

    return HeatMap(names, [[cell(gold, predicted) for predicted in names] for gold in names], len(labels) - len(kept))


def transition_map(transitions: Transitions) -> HeatMap:
    tags, matrix = transitions
    rows = [[score if _is_finite(score) else None for score in row[:MAX_TAGS]] for row in matrix[:MAX_TAGS]]
    largest = max((abs(score) for row in rows for score in row if score), default=1.0)

    def cell(score: float | None) -> Cell:
        if score is None:
            return Cell(tone="forbidden")
        return Cell(f"{score:z.2f}", "good" if score > 0 else "bad", abs(score) / largest)

    return HeatMap(tags[:MAX_TAGS], [[cell(score) for score in row] for row in rows], len(tags) - len(rows))


def training_charts(history: History) -> list[Chart]:
    """The loss and the validation scores of a Trainer's `log_history`, where it has them."""
    x_name = "epoch" if all(entry.get("epoch") is not None for entry in history) else "step"

    def series(key: str, scale: float) -> list[tuple[float, float]]:
        points = [(entry[x_name], scale * entry[key]) for entry in history if _is_finite(entry.get(key))]
        return points[:: -math.ceil(len(points) / MAX_POINTS)][::-1] if points else []

    charts = {
        "Training loss": {"loss": series("loss", 1)},
        "Validation": {name: series(key, 100) for key, name in _VALIDATION_SERIES.items()},
    }
    return [_chart(title, x_name, lines) for title, lines in charts.items() if any(lines.values())]


def _chart(title: str, x_name: str, lines: Mapping[str, Sequence[tuple[float, float]]]) -> Chart:
    xs, ys = zip(*(point for points in lines.values() for point in points), strict=True)
    width, y_ticks = max(xs) or 1, _ticks(min(ys), max(ys))
    bottom, height = y_ticks[0], y_ticks[-1] - y_ticks[0]
    return Chart(
        title,
        x_name,
        [(tick / width, f"{tick:,g}") for tick in _ticks(0, width) if tick <= width],
        [((tick - bottom) / height, f"{tick:,g}") for tick in y_ticks],
        {name: [(x / width, (y - bottom) / height) for x, y in points] for name, points in lines.items() if points},
    )


def _ticks(low: float, high: float) -> list[float]:
    """A handful of round values that span `low` to `high`."""
    rough = (high - low or abs(high) or 1) / 5
    power = 10 ** math.floor(math.log10(rough))
    step = next(factor * power for factor in (1, 2, 5, 10) if factor * power >= rough)
    first, last = math.floor(low / step), math.ceil(high / step)
    return [step * tick for tick in range(first - (first == last), last + 1)]


def _is_finite(value: float | None) -> bool:
    return value is not None and math.isfinite(value)
