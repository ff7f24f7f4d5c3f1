"""The geometry of the HTML page's heat maps and training curves. The template draws them."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from hf_ner.evaluation.breakdowns import NO_ENTITY

History = Sequence[Mapping[str, Any]]
Transitions = tuple[Sequence[str], Sequence[Sequence[float | None]]]

# A matrix grows with the square of its labels, and is unreadable long before it is too large.
MAX_CONFUSED_TYPES = 40
MAX_TAGS = 81
MAX_POINTS = 400
_VALIDATION_SERIES = {"eval_f1": "F1", "eval_precision": "precision", "eval_recall": "recall"}


@dataclass(frozen=True)
class Cell:
    text: str = ""
    tone: str = ""
    heat: float = 0.0


@dataclass(frozen=True)
class HeatMap:
    """A square matrix over `names`, which leaves out `omitted` more."""

    names: Sequence[str]
    rows: Sequence[Sequence[Cell]]
    omitted: int


@dataclass(frozen=True)
class Chart:
    """Lines, and the ticks of both axes, placed from 0 to 1."""

    title: str
    x_name: str
    x_ticks: Sequence[tuple[float, str]]
    y_ticks: Sequence[tuple[float, str]]
    lines: Mapping[str, Sequence[tuple[float, float]]]


def confusion_map(figures: Mapping[str, Any]) -> HeatMap:
    """Shaded by the share of the row. Of too many types, those with the most errors are kept."""
    confusion, labels = figures["confusion"], figures["per_label"]
    errors = dict.fromkeys([*labels, NO_ENTITY], 0)
    for gold, row in confusion.items():
        for predicted, count in row.items():
            if gold != predicted:
                errors[gold] += count
                errors[predicted] += count
    kept = sorted(sorted(labels, key=lambda label: -errors[label])[:MAX_CONFUSED_TYPES])
    names = [*kept, NO_ENTITY]

    def cells(gold: str) -> list[Cell]:
        row = confusion.get(gold, {})
        total = sum(row.values())
        # The root keeps a rare confusion visible beside a full diagonal.
        return [
            Cell(f"{row[name]:,}", "good" if name == gold else "bad", math.sqrt(row[name] / total))
            if name in row
            else Cell()
            for name in names
        ]

    return HeatMap(names, [cells(gold) for gold in names], len(labels) - len(kept))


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
