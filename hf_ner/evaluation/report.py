"""A full evaluation: the scores, how sure they are, and where the errors lie."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass
from typing import Any

from hf_ner.data.example import Entity, Example
from hf_ner.evaluation import breakdowns
from hf_ner.evaluation.calibration import calibration, scored_predictions, threshold_for
from hf_ner.evaluation.outcomes import JudgedText
from hf_ner.evaluation.scores import Tally
from hf_ner.evaluation.seqeval_scores import seqeval_scores
from hf_ner.evaluation.significance import f1_interval, paired_test
from hf_ner.evaluation.tables import format_report
from hf_ner.modeling.errors import NerError


@dataclass(frozen=True, repr=False)
class Report:
    """The figures of one evaluation, and the judged texts behind them. Made by `build_report`."""

    figures: dict[str, Any]
    texts: Sequence[JudgedText]

    def to_dict(self) -> dict[str, Any]:
        """The object that `--json` prints. A section that does not apply to the data is absent."""
        return deepcopy(self.figures)

    def to_text(self) -> str:
        """The per-type table and the other sections, laid out for a terminal."""
        return format_report(self.figures)

    def compared_with(self, other: "Report", name: str = "the other system") -> "Report":
        """This report with a `comparison` section: a paired test against a report on the same examples."""
        if not self.texts or [text.example for text in self.texts] != [text.example for text in other.texts]:
            raise NerError("A paired test needs two reports on the same examples, in the same order.")
        comparison = {"against": name, "f1": other.figures["f1"], **paired_test(self.texts, other.texts)}
        return Report({**self.figures, "comparison": comparison}, self.texts)

    def at_precision(self, wanted: float) -> "Report":
        """This report with an `at_precision` section: the lowest score threshold that reaches `wanted`."""
        scored = scored_predictions(self.texts)
        if missing := self.figures["predicted"] - len(scored):
            raise NerError(f'--precision needs a "score" for every predicted entity, and {missing:,} have none.')
        section = threshold_for(wanted, scored, self.figures["support"])
        return Report({**self.figures, "at_precision": section}, self.texts)

    def __repr__(self) -> str:
        return f"Report(f1={self.figures['f1']:.4f}, support={self.figures['support']}, texts={len(self.texts)})"


def build_report(
    pairs: Iterable[tuple[Example, Sequence[Entity]]],
    *,
    parents: Mapping[str, str] | None = None,
    label_counts: Mapping[str, int] | None = None,
    train: Iterable[Example] | None = None,
) -> Report:
    """Score predictions against gold examples.

    Args:
        pairs: each gold example with the entities that were predicted for its text.
        parents: the parent of each type that has one. Adds F1 per level of the tree.
        label_counts: how many training entities each type had. Adds F1 per frequency band.
        train: the training examples. Adds F1 on seen and unseen names, and stands in for `label_counts`.
    """
    texts = [JudgedText.judge(example, predicted) for example, predicted in pairs]
    tally = Tally()
    for text in texts:
        tally.add(text.gold, text.predicted)

    names = None
    if train is not None:
        names, counted = _names_and_label_counts(train)
        label_counts = label_counts or counted

    sections = {
        "partial": _partial(texts),
        "f1_interval": f1_interval(texts) if len(texts) > 1 else None,
        "seqeval": seqeval_scores(texts),
        "calibration": calibration(scored_predictions(texts)),
        "by_length": breakdowns.by_length(texts),
        "by_nesting": breakdowns.by_nesting(texts),
        "by_level": breakdowns.by_level(texts, tally.labels, parents) if parents else None,
        "by_frequency": breakdowns.by_frequency(tally, label_counts) if label_counts else None,
        "by_seen": breakdowns.by_seen(texts, names) if names is not None else None,
    }
    figures = {
        **tally.scores(),
        "texts": len(texts),
        "predicted": tally.predicted.total(),
        "correct": tally.correct.total(),
        "errors": breakdowns.count_errors(texts),
        "confusion": breakdowns.confusion(texts),
        **{name: section for name, section in sections.items() if section},
    }
    return Report(figures, texts)


def _partial(texts: Sequence[JudgedText]) -> dict[str, int] | None:
    count = sum(text.example.is_partial for text in texts)
    return {"texts": count, "unjudged": sum(text.unjudged for text in texts)} if count else None


def _names_and_label_counts(train: Iterable[Example]) -> tuple[set[str], Counter[str]]:
    names: set[str] = set()
    counts: Counter[str] = Counter()
    for example in train:
        names.update(breakdowns.name_of(example, entity) for entity in example.entities)
        counts.update(entity.label for entity in example.entities)
    return names, counts
