"""A report as one HTML page that needs no other file and no network."""

from itertools import cycle
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from hf_ner.evaluation import tables
from hf_ner.evaluation.cases import select_cases
from hf_ner.evaluation.charts import History, Transitions, confusion_map, training_charts, transition_map
from hf_ner.evaluation.display import printable
from hf_ner.evaluation.highlight import HUES
from hf_ner.evaluation.report import Report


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
    hues = dict(zip(figures["per_label"], cycle(HUES), strict=False))
    template = _environment().get_template("report.html.jinja")
    return template.render(
        title=title,
        figures=figures,
        hues=hues,
        label_numbers={label: number for number, label in enumerate(hues)},
        remarks=tables.remarks(figures),
        types=tables.type_table(figures),
        breakdowns=tables.breakdown_tables(figures),
        confusion=confusion_map(figures),
        charts=training_charts(history or []),
        transitions=transition_map(transitions) if transitions else None,
        cases=select_cases(report.texts, hues),
    )


def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader(__package__, "templates"),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=_without_control_characters,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(percent=tables.percent, spelled=tables.spelled, thousands="{:,}".format)
    return environment


def _without_control_characters(value: Any) -> Any:
    # Finished markup is a subclass of str, and passes as it is.
    return printable(value) if type(value) is str else value
