"""How much masking leaks, and the thresholds at which labelled data shows a wanted recall."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from hf_ner.data.example import Example
from hf_ner.evaluation.scores import ratio
from hf_ner.evaluation.tables import Table, format_table, percent
from hf_ner.evaluation.uncertainty import CONFIDENCE
from hf_ner.masking.documents import at_thresholds, tag, with_names
from hf_ner.masking.finding import Finder
from hf_ner.masking.mentions import fold
from hf_ner.masking.records import places_to_mask
from hf_ner.modeling.errors import NerError

# At the first, only the entities that the model gives are masked.
THRESHOLDS = (1.0, 0.3, 0.1, 0.05, 0.02, 0.01, 0.005, 0.002, 0.001, 0.0003, 0.0001)
_TAIL = (1 - CONFIDENCE) / 2


class Leaks(NamedTuple):
    """What masking did to labelled texts, for one type or for all.

    An entity has leaked if any of its letters or digits is left. `distinct` counts a name once in each document. Of
    the `masked` letters and digits, the `needed` ones lie in an entity of a masked type.
    """

    entities: int
    leaked: int
    distinct: int
    masked: int
    needed: int

    @property
    def recall(self) -> float:
        return 1 - ratio(self.leaked, self.entities)

    @property
    def precision(self) -> float:
        return ratio(self.needed, self.masked)

    @property
    def interval(self) -> tuple[float, float]:
        """Clopper and Pearson's, for the recall. A name's mentions stand or fall together, so they count as one."""
        from scipy.special import betaincinv

        hidden, leaked = self.recall * self.distinct, (1 - self.recall) * self.distinct
        low = betaincinv(hidden, leaked + 1, _TAIL) if hidden else 0
        return float(low), float(betaincinv(hidden + 1, leaked, 1 - _TAIL) if leaked else 1)


def total(leaks: Iterable[Leaks]) -> Leaks:
    return Leaks(*map(sum, zip(*leaks, strict=True)))


def count_leaks(
    masked: Iterable[tuple[Example, Iterable[Sequence[Any]]]], types: Mapping[str, str]
) -> dict[str, Leaks]:
    """By type, for labelled texts with the start, end and type of each place that was masked in them.

    `types` says which labels are to be masked, and as which type. Ranges that are `unknown` do not count for precision.
    """
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    seen = set()
    for example, places in masked:
        text, needed = example.text, set[int]()
        hidden = {at: label for start, end, label, *_ in places for at in range(start, end) if text[at].isalnum()}
        for entity in (entity for entity in example.entities if entity.label in types):
            letters = {at for part in entity.parts for at in range(*part) if text[at].isalnum()}
            needed |= letters
            name = example.document_id or text, types[entity.label], fold(entity.text_in(text))
            counts[name[1]].update(entities=1, leaked=int(not letters <= hidden.keys()), distinct=int(name not in seen))
            seen.add(name)
        unknown = {at for part in example.unknown for at in range(*part)} - needed
        for at in hidden.keys() - unknown:
            counts[hidden[at]]["masked"] += 1
            counts[hidden[at]]["needed"] += at in needed
    return {label: Leaks(*(counts[label][name] for name in Leaks._fields)) for label in (*types.values(), *counts)}


class Validation:
    """Labelled texts, tagged once and then masked at any thresholds."""

    def __init__(self, finder: Finder, examples: Iterable[Example], floor: float = THRESHOLDS[-1]) -> None:
        self._finder = finder
        # Their fields may spell out the labels.
        self._results = list(tag(finder, (replace(example, id=None, fields={}) for example in examples), floor))

    def leaks(self, thresholds: Mapping[str, float]) -> dict[str, Leaks]:
        records = with_names(at_thresholds(self._results, thresholds), self._finder.people)
        masked = ((each.example, places_to_mask(each.example.text, each.found, names)) for each, _, names in records)
        return count_leaks(masked, self._finder.masked_as)


@dataclass(frozen=True)
class RecallReport:
    """For each type: the threshold that was chosen, the `Leaks` at it, and those of the model's entities alone."""

    thresholds: dict[str, float]
    reached: dict[str, Leaks]
    before: dict[str, Leaks]

    def __str__(self) -> str:
        header = ["type", "entities", "threshold", "recall", f"{CONFIDENCE:.0%} interval", "precision"]
        rows = [self._row(label) for label in self.thresholds]
        return format_table(Table([*header, "recall before", "precision before"], rows))

    def _row(self, label: str) -> list[object]:
        now, before = self.reached[label], self.before[label]
        reached = [percent(now.recall), " to ".join(map(percent, now.interval)), percent(now.precision)]
        return [
            label,
            now.entities,
            f"{self.thresholds[label]:g}",
            *reached,
            percent(before.recall),
            percent(before.precision),
        ]


def check_recall(recall: float) -> None:
    if not 0 < recall < 1:
        raise NerError(f"--recall is a share above 0 and below 1, such as 0.95, not {recall:g}. No data can show 1.")


def choose_thresholds(finder: Finder, examples: Sequence[Example], recall: float) -> RecallReport:
    """Lowers each type's threshold until the whole interval of its recall is at least `recall`."""
    _check_enough(finder, examples, recall)
    validation, steps = Validation(finder, examples), dict.fromkeys(finder.types, 0)
    before = reached = validation.leaks(thresholds := dict.fromkeys(steps, THRESHOLDS[0]))
    while short := [label for label in steps if reached[label].interval[0] < recall]:
        if not (lowered := [label for label in short if steps[label] + 1 < len(THRESHOLDS)]):
            shown = math.floor(100 * min(reached[label].interval[0] for label in short)) / 100
            raise NerError(
                f"The validation data does not show a recall of {recall:g} for {', '.join(short)}, even at the lowest "
                f"threshold:\n{RecallReport(thresholds, reached, before)}\nAsk for {shown:g} or less, label more data, "
                "or find more with a better model, --patterns or --dictionary."
            )
        steps |= {label: steps[label] + 1 for label in lowered}
        reached = validation.leaks(thresholds := {label: THRESHOLDS[step] for label, step in steps.items()})
    return RecallReport(thresholds, reached, before)


def _check_enough(finder: Finder, examples: Sequence[Example], recall: float) -> None:
    """Refuses before the model runs if even a perfect result would show too little."""
    if any(example.complete_for is not None and set(finder.types) - set(example.complete_for) for example in examples):
        raise NerError(
            "The validation data has partial labels, so it cannot show what leaks. Give fully labelled data."
        )
    counts = count_leaks(((example, ()) for example in examples), finder.masked_as)
    needed = math.ceil(math.log(_TAIL) / math.log(recall))
    if few := [f"{counts[label].distinct} {label}" for label in finder.types if counts[label].distinct < needed]:
        labels = sorted({entity.label for example in examples for entity in example.entities})
        raise NerError(
            f"To show a recall of {recall:g}, the validation data needs at least {needed:,} entities of each masked "
            f"type, not counting repeats within a document. It has {', '.join(few)}; its types are "
            f"{', '.join(labels) or 'none'}. Label more, ask for less, or mask fewer types."
        )
