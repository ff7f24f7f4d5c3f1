"""A full evaluation: the scores, how sure they are and where the errors lie, as figures and as text."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from heapq import nsmallest
from typing import NamedTuple, Self

from hf_ner.data.example import Entity, Example
from hf_ner.evaluation import analysis, uncertainty
from hf_ner.evaluation.analysis import NO_ENTITY, JudgedText, Outcome, OutcomeKind
from hf_ner.evaluation.changes import Change, changes
from hf_ner.evaluation.scores import Figures, Tally, recall_only, seqeval_scores
from hf_ner.evaluation.tables import Table, format_table, heading, percent, printable, score_table, type_table
from hf_ner.modeling.errors import NerError

CONFUSIONS_SHOWN = 5
# The characters to either side of an error that its record quotes. Whole texts would be repeated for each error.
CONTEXT = 60
_BREAKDOWNS = {
    "by_level": "level of the tree",
    "by_frequency": "training entities",
    "by_seen": "name in training",
    "by_nesting": "nesting",
    "by_length": "length in words",
}


class Rival(NamedTuple):
    """A system that a report was compared with, and what has changed since it."""

    name: str
    report: "Report"
    changes: Sequence[Change]


@dataclass(frozen=True, repr=False)
class Report:
    """The figures of one evaluation, and the judged texts behind them. Made by `build_report`."""

    figures: Figures
    texts: Sequence[JudgedText]
    tally: Tally
    rivals: Sequence[Rival] = ()

    def to_dict(self) -> Figures:
        """The object that `--json` prints. A section that does not apply to the data is absent."""
        figures = deepcopy(self.figures)
        figures["error_list"] = [
            self._record(number, outcome, predicted=outcome.predicted)
            for number, text in enumerate(self.texts)
            for outcome in text.outcomes
            if outcome.kind is not OutcomeKind.CORRECT
        ]
        for comparison, rival in zip(_comparisons(figures), self.rivals, strict=True):
            comparison["changes"] = [
                {"change": change.direction}
                | self._record(change.number, change.error, predicted=change.new, against=change.old)
                for change in rival.changes
            ]
        return figures

    def to_text(self) -> str:
        """The per-type table and the other sections, laid out for a terminal."""
        tables = [*map(self.change_table, self.rivals), _error_table(self.figures), _confusion_table(self.figures)]
        tables += self.breakdown_tables()
        blocks = [format_table(type_table(self.figures)), "\n".join(self.remarks())]
        blocks += [format_table(table) for table in tables if table.rows]
        return "\n\n".join(filter(None, blocks))

    def compared_with(self, other: "Report", name: str = "the other system") -> Self:
        """This report with a `comparison` section: a paired test against a report on the same examples.

        From the second one on, `comparisons` lists them all.
        """
        if not self.texts or [text.example for text in self.texts] != [text.example for text in other.texts]:
            raise NerError("A paired test needs two reports on the same examples, in the same order.")
        metric = self.tally.metric
        test = uncertainty.paired_test(self.texts, other.texts, metric)
        rival = Rival(name, other, changes(other.texts, self.texts))
        counts = Counter(change.direction for change in rival.changes)
        test |= {"mended": counts["mended"], "broken": counts["broken"]}
        tests = [*_comparisons(self.figures), {"against": name, metric: other.figures[metric], **test}]
        section = {"comparisons": tests} if len(tests) > 1 else {"comparison": tests[0]}
        return replace(self, figures=self.figures | section, rivals=(*self.rivals, rival))

    def at_precision(self, wanted: float) -> Self:
        """This report with an `at_precision` section: the lowest score threshold that reaches `wanted`."""
        scored, complete = uncertainty.scored_predictions(self.texts), self.tally.complete()
        if self.tally.is_partial and not complete.labels:
            raise NerError("--precision needs labels that are complete for some type, and these are all partial.")
        if missing := complete.predicted.total() - len(scored):
            raise NerError(f'--precision needs a "score" for every predicted entity, and {missing:,} have none.')
        section = uncertainty.threshold_for(wanted, scored, complete.gold.total())
        return replace(self, figures=self.figures | {"at_precision": section})

    def change_table(self, rival: Rival) -> Table:
        """Each type's score before and now, and its changes. A change counts for the gold type, if there is one."""
        metric, sides = self.tally.metric, (rival.report.figures, self.figures)
        counts = Counter((change.error.entities[0].label, change.direction) for change in rival.changes)

        def row(name: str, labels: Sequence[str], scores: Iterable[Figures]) -> list[object]:
            old, new = (each.get(metric, 0) for each in scores)
            totals = (sum(counts[label, direction] for label in labels) for direction in ("mended", "broken"))
            return [name, percent(old), percent(new), f"{100 * (new - old):+z.2f}", *totals]

        labels = sorted({label for side in sides for label in side["per_label"]})
        rows = [row(label, [label], (side["per_label"].get(label, {}) for side in sides)) for label in labels]
        header = [f"against {printable(rival.name)}", f"its {heading(metric, self.tally.is_partial)}", "now", "change"]
        return Table([*header, "mended", "broken"], rows, [row("all", labels, sides)])

    def breakdown_tables(self) -> Iterator[Table]:
        per_label = self.figures["per_label"]
        if complete := {label: scores["complete"] for label, scores in per_label.items() if "complete" in scores}:
            yield score_table("type, in the texts complete for it", complete, is_partial=False)
        for key, title in _BREAKDOWNS.items():
            groups = self.figures.get(key, {})
            # A single band only repeats the total, but it is news that every name was seen, or none.
            if len(groups) > 1 or (groups and key == "by_seen"):
                yield score_table(title, groups, self.tally.is_partial)

    def remarks(self) -> Iterator[str]:
        """What there is to say about the headline figure."""
        figures, metric, name = self.figures, self.tally.metric, heading(self.tally.metric, self.tally.is_partial)
        scope = " where the labels are complete" if self.tally.is_partial else ""
        if partial := figures.get("partial"):
            yield (
                f"The labels of {partial['texts']:,} texts are partial, so recall is of the labelled entities only. "
                f"{partial['unjudged']:,} predictions that they neither confirm nor contradict are left out."
            )
        if interval := figures.get(f"{metric}_interval"):
            yield (
                f"{name[0].upper()}{name[1:]} {percent(figures[metric])}, {_range(interval)} "
                f"(bootstrap over {figures['texts']:,} texts)."
            )
        if seqeval := figures.get("seqeval"):
            yield f"seqeval F1 {percent(seqeval['f1'])}: the figure to compare with papers."
        for test in _comparisons(figures):
            verdict = "significant" if test["p_value"] < 0.05 else "not significant"
            yield (
                f"Against {printable(test['against'])} ({name} {percent(test[metric])}): "
                f"{100 * test['difference']:+.2f}, {_range(test['interval'])}, p = {test['p_value']:.4f}, "
                f"{verdict} at the 5% level."
            )
        if calibration := figures.get("calibration"):
            yield (
                f"Expected calibration error {percent(calibration['ece'])}%: "
                f"the mean gap between score and precision, over {calibration['entities']:,} predictions{scope}."
            )
        if section := figures.get("at_precision"):
            yield _threshold_remark(section, scope)

    def _record(self, number: int, error: Outcome, **predictions: Entity | None) -> Figures:
        example = self.texts[number].example
        start, end = min(error.entities).start, max(entity.end for entity in error.entities)
        entities = {"gold": error.gold, **predictions}
        return {
            "kind": error.kind.value,
            "text_number": number + 1,
            **example.location(),
            "context": example.text[max(0, start - CONTEXT) : end + CONTEXT],
            **{name: entity and _entity_record(entity, example.text) for name, entity in entities.items()},
        }

    def __repr__(self) -> str:
        headline = f"{self.tally.metric}={self.figures[self.tally.metric]:.4f}"
        return f"Report({headline}, support={self.figures['support']}, texts={len(self.texts)})"


def build_report(
    pairs: Iterable[tuple[Example, Sequence[Entity]]],
    *,
    parents: Mapping[str, str] | None = None,
    label_counts: Mapping[str, int] | None = None,
    train: Iterable[Example] | None = None,
) -> Report:
    """Score predictions that are in memory. For files and models, there are `hf_ner.score` and `hf_ner.evaluate`.

    ```python
    gold = Example("in Oslo", (Entity(3, 7, "LOC"),))
    build_report([(gold, [Entity(3, 7, "LOC")])])
    # Report(f1=1.0000, support=1, texts=1)
    ```

    Args:
        pairs: Each gold example with the entities that were predicted for its text.
        parents: The parent of each type that has one. Adds scores per level of the tree.
        label_counts: How many training entities each type had. Adds scores per frequency band.
        train: The training examples. Adds scores on seen and unseen names, and stands in for `label_counts`.
    """
    texts, tally = [], Tally()
    for example, predicted in pairs:
        texts.append(JudgedText.judge(example, predicted))
        tally.add_example(example, predicted)

    if train is not None:
        train = list(train)
        label_counts = label_counts or Counter(entity.label for example in train for entity in example.entities)
    breakdowns = {
        "by_length": analysis.by_length(texts),
        "by_nesting": analysis.by_nesting(texts),
        "by_level": analysis.by_level(texts, tally.labels, parents) if parents else {},
        "by_frequency": analysis.by_frequency(tally, label_counts) if label_counts else {},
        "by_seen": analysis.by_seen(texts, train) if train is not None else {},
    }
    if tally.is_partial:
        breakdowns = {
            key: {name: recall_only(scores) for name, scores in groups.items() if scores["support"]}
            for key, groups in breakdowns.items()
        }

    sections = {
        f"{tally.metric}_interval": uncertainty.bootstrap_interval(texts, tally.metric) if len(texts) > 1 else None,
        "seqeval": None if tally.is_partial else seqeval_scores([(text.gold, text.predicted) for text in texts]),
        "calibration": uncertainty.calibration(uncertainty.scored_predictions(texts)),
        **breakdowns,
    }
    figures = {
        **tally.scores(),
        "texts": len(texts),
        "predicted": tally.predicted.total(),
        "correct": tally.correct.total(),
        "errors": analysis.count_errors(texts),
        "confusion": analysis.confusion(texts),
        **{name: section for name, section in sections.items() if section},
    }
    return Report(figures, texts, tally)


def _comparisons(figures: Figures) -> list[Figures]:
    return figures.get("comparisons", [figures["comparison"]] if "comparison" in figures else [])


def _entity_record(entity: Entity, text: str) -> Figures:
    is_scored = entity.score is not None and math.isfinite(entity.score)
    return entity.to_row() | {"word": entity.text_in(text)} | ({"score": entity.score} if is_scored else {})


def _threshold_remark(section: Figures, scope: str) -> str:
    wanted = percent(section["wanted"]) + scope
    if section["threshold"] is None:
        return f"No score threshold reaches precision {wanted}; the best is {percent(section['best_precision'])}."
    # All its digits, since a rounded threshold would keep other entities.
    return (
        f"For precision {wanted}, use --min_score {section['threshold']}: precision {percent(section['precision'])} "
        f"and recall {percent(section['recall'])}, with {section['predicted']:,} predictions."
    )


def _error_table(figures: Figures) -> Table:
    total = sum(figures["errors"].values())
    rows = [[kind.replace("_", " "), n, f"{n / total:.0%}"] for kind, n in figures["errors"].items() if n]
    return Table(["errors", "count", "share"], rows)


def _confusion_table(figures: Figures) -> Table:
    confused = (
        (-count, f"{gold} -> {predicted}")
        for gold, row in figures["confusion"].items()
        for predicted, count in row.items()
        if gold != predicted and NO_ENTITY not in (gold, predicted)
    )
    rows = [[pair, -count] for count, pair in nsmallest(CONFUSIONS_SHOWN, confused)]
    return Table(["most confused (gold -> predicted)", "count"], rows)


def _range(interval: Figures) -> str:
    return f"{interval['confidence']:.0%} interval {percent(interval['low'])} to {percent(interval['high'])}"
