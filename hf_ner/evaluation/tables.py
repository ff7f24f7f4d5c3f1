"""Tables of figures, and users' text made safe to show in them."""

import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from tabulate import SEPARATING_LINE, tabulate

from hf_ner.evaluation.scores import Figures

# Control characters, direction overrides and lone surrogates: what moves a cursor, reorders a line or fails to encode.
_UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_SHARES = {"precision": "precision", "recall": "recall", "f1": "F1", "macro_f1": "macro F1"}
_COUNTS = ("support", "types", "texts")


class Table(NamedTuple):
    """The first column names the rows, and any other that has a heading holds numbers."""

    header: Sequence[str]
    rows: Sequence[Sequence[object]]
    footer: Sequence[Sequence[object]] = ()


def format_table(table: Table) -> str:
    """The table for a terminal, where a Chinese character is two columns wide."""
    rows: list[Sequence[str]] = [
        [f"{cell:,}" if isinstance(cell, int) else printable(str(cell)) for cell in row]
        for row in (*table.rows, *table.footer)
    ]
    if table.rows and table.footer:
        rows.insert(len(table.rows), SEPARATING_LINE)
    alignment = ["right" if column and heading else "left" for column, heading in enumerate(table.header)]
    return tabulate(rows, table.header, colalign=alignment if rows else None, disable_numparse=True)


def type_table(figures: Mapping[str, Any]) -> Table:
    """The scores of each type, and their means. On partial labels, only the scores that stay true."""
    is_partial = "partial" in figures
    means: dict[str, Mapping[str, Any]]
    means = {"all": figures} if is_partial else {"micro": figures, "macro": {"f1": figures["macro_f1"]}}
    means |= {"discontinuous": figures["discontinuous"]} if "discontinuous" in figures else {}
    shown = ("precision", "recall", "f1", "support")
    footer = {name: {key: scores[key] for key in shown if key in scores} for name, scores in means.items()}
    return score_table("type", figures["per_label"], is_partial, footer)


def score_table(
    title: str, groups: Mapping[str, Figures], is_partial: bool, footer: Mapping[str, Figures] | None = None
) -> Table:
    """A row for each group, and a column for each score that any of them has."""
    parts = [groups, footer or {}]
    columns = [key for key in (*_SHARES, *_COUNTS) if any(key in row for part in parts for row in part.values())]

    def cells(scores: Figures) -> list[str]:
        return [
            "" if key not in scores else percent(scores[key]) if key in _SHARES else f"{scores[key]:,}"
            for key in columns
        ]

    rows, means = ([[name, *cells(scores)] for name, scores in part.items()] for part in parts)
    return Table([title, *(heading(key, is_partial) for key in columns)], rows, means)


def heading(key: str, is_partial: bool) -> str:
    return "labelled recall" if is_partial and key == "recall" else _SHARES.get(key, key)


def percent(share: float) -> str:
    return f"{100 * share:.2f}"


def printable(text: str, keep: str = "") -> str:
    r"""`text` with its control characters spelled out (`\x1b`), except those in `keep`."""
    return _UNPRINTABLE.sub(lambda match: match[0] if match[0] in keep else ascii(match[0])[1:-1], text)
