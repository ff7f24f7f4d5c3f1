"""A report's figures as tables and sentences, for the terminal and the HTML page alike."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from heapq import nsmallest
from typing import Any

from hf_ner.evaluation.breakdowns import NO_ENTITY
from hf_ner.evaluation.display import display_width, printable

Figures = Mapping[str, Any]

CONFUSIONS_SHOWN = 5
_HEADINGS = {"precision": "precision", "recall": "recall", "f1": "F1", "macro_f1": "macro F1"}
_COUNTS = ("support", "types")
_BREAKDOWNS = {
    "by_level": "level of the tree",
    "by_frequency": "training entities",
    "by_seen": "name in training",
    "by_nesting": "nesting",
    "by_length": "length in words",
}


@dataclass(frozen=True)
class Table:
    """Formatted cells. The first column names the rows, and the others hold numbers."""

    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    footer: Sequence[Sequence[str]] = ()


def percent(share: float) -> str:
    return f"{100 * share:.2f}"


def spelled(key: str) -> str:
    return key.replace("_", " ")


def type_table(figures: Figures) -> Table:
    columns = ["precision", "recall", "f1", "support"]
    return Table(
        ["type", "precision", "recall", "F1", "support"],
        [_row(label, scores, columns) for label, scores in figures["per_label"].items()],
        [_row("micro", figures, columns), ["macro", "", "", percent(figures["macro_f1"]), ""]],
    )


def breakdown_tables(figures: Figures) -> list[Table]:
    tables = []
    for key, title in _BREAKDOWNS.items():
        groups = figures.get(key, {})
        # A single band only repeats the total, but it is news that every name was seen, or none.
        if len(groups) > 1 or (groups and key == "by_seen"):
            columns = [column for column in (*_HEADINGS, *_COUNTS) if column in next(iter(groups.values()))]
            header = [title, *(_HEADINGS.get(column, column) for column in columns)]
            tables.append(Table(header, [_row(name, scores, columns) for name, scores in groups.items()]))
    return tables


def remarks(figures: Figures) -> list[str]:
    """What there is to say about the headline F1."""
    lines = []
    if partial := figures.get("partial"):
        lines.append(
            f"The labels of {partial['texts']:,} texts are partial, so recall is of the labelled entities only."
        )
        if partial["unjudged"]:
            lines.append(
                f"{partial['unjudged']:,} predictions that they neither confirm nor contradict are left out. "
                "Some may be wrong, so precision and F1 run high."
            )
    if interval := figures.get("f1_interval"):
        lines.append(f"F1 {percent(figures['f1'])}, {_range(interval)} (bootstrap over {figures['texts']:,} texts).")
    if seqeval := figures.get("seqeval"):
        lines.append(f"seqeval F1 {percent(seqeval['f1'])}: the figure to compare with papers.")
    if test := figures.get("comparison"):
        verdict = "significant" if test["p_value"] < 0.05 else "not significant"
        lines.append(
            f"Against {printable(test['against'])} (F1 {percent(test['f1'])}): {100 * test['difference']:+.2f}, "
            f"{_range(test['interval'])}, p = {test['p_value']:.4f}, {verdict} at the 5% level."
        )
    if scores := figures.get("calibration"):
        lines.append(
            f"Expected calibration error {percent(scores['ece'])}%: "
            f"the mean gap between score and precision, over {scores['entities']:,} predictions."
        )
    if section := figures.get("at_precision"):
        lines.append(_threshold_remark(section))
    return lines


def format_report(figures: Figures) -> str:
    tables = [_error_table(figures), _confusion_table(figures), *breakdown_tables(figures)]
    blocks = [format_table(type_table(figures)), "\n".join(remarks(figures))]
    blocks += [format_table(table) for table in tables if table.rows]
    return "\n\n".join(filter(None, blocks))


def format_table(table: Table) -> str:
    columns = zip(table.header, *table.rows, *table.footer, strict=True)
    widths = [max(map(display_width, column)) for column in columns]

    def line(row: Sequence[str]) -> str:
        gaps = [" " * (width - display_width(cell)) for cell, width in zip(row, widths, strict=True)]
        numbers = (gap + cell for gap, cell in zip(gaps[1:], row[1:], strict=True))
        return "  ".join([row[0] + gaps[0], *numbers]).rstrip()

    rule = "-" * (sum(widths) + 2 * (len(widths) - 1))
    parts = [[table.header], table.rows, table.footer]
    return f"\n{rule}\n".join("\n".join(map(line, rows)) for rows in parts if rows)


def _threshold_remark(section: Figures) -> str:
    wanted = percent(section["wanted"])
    if section["threshold"] is None:
        return f"No score threshold reaches precision {wanted}; the best is {percent(section['best_precision'])}."
    # All its digits, since a rounded threshold would keep other entities.
    return (
        f"For precision {wanted}, use --min_score {section['threshold']}: precision {percent(section['precision'])} "
        f"and recall {percent(section['recall'])}, with {section['predicted']:,} predictions."
    )


def _error_table(figures: Figures) -> Table:
    total = sum(figures["errors"].values())
    rows = [[spelled(kind), f"{n:,}", f"{n / total:.0%}"] for kind, n in figures["errors"].items() if n]
    return Table(["errors", "count", "share"], rows)


def _confusion_table(figures: Figures) -> Table:
    mix_ups = (
        (-count, gold, predicted)
        for gold, row in figures["confusion"].items()
        for predicted, count in row.items()
        if gold != predicted and NO_ENTITY not in (gold, predicted)
    )
    rows = [
        [printable(f"{gold} -> {predicted}"), f"{-count:,}"]
        for count, gold, predicted in nsmallest(CONFUSIONS_SHOWN, mix_ups)
    ]
    return Table(["most confused (gold -> predicted)", "count"], rows)


def _row(name: str, scores: Figures, columns: Sequence[str]) -> list[str]:
    return [printable(name), *(f"{scores[key]:,}" if key in _COUNTS else percent(scores[key]) for key in columns)]


def _range(interval: Mapping[str, float]) -> str:
    return f"{interval['confidence']:.0%} interval {percent(interval['low'])} to {percent(interval['high'])}"
