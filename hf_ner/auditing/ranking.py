"""Telling the data's mistakes from the model's, among the places where the two disagree."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence, Set
from itertools import groupby, pairwise
from operator import lt
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from hf_ner.auditing.findings import Finding, log_odds_of
from hf_ner.data.example import Example
from hf_ner.evaluation.analysis import Outcome, OutcomeKind
from hf_ner.modeling.text import overlapping, split_words

# Of `Evidence.terms`: a logistic regression on spoiled labels, rounded. `scripts/benchmarks/audit.py --fit` repeats it.
WEIGHTS = {
    "bias": -2.0,
    "odds": 1.5,
    "words": -0.5,
    "sureness": 0.5,
    "recall": 2.5,
    "given elsewhere": -2.0,
    "suggested elsewhere": 1.5,
}
# The share of the labels that had each kind of mistake there.
FITTED_SHARE = 0.03
# The estimate of that share for other data: its rounds, and the mistakes' worth of belief that it is the same.
_ROUNDS, _PRIOR_COUNT = 50, 5
# Under this score, nearly every disagreement is the model's own error.
_LEAST_SCORE = 0.02


class Suspect(NamedTuple):
    """In the text of that number, a label and the suggestion for it. `score` is from 0 to 1."""

    number: int
    outcome: Outcome
    score: float


def rank(findings: Sequence[Finding], examples: Sequence[Example]) -> list[Suspect]:
    """The likeliest mistakes first. Labels that can only change together get one score."""
    disputed = [finding for finding in findings if finding.log_odds > 0]
    evidence = Evidence(findings, examples)
    log_odds = np.array([evidence.weigh(finding) for finding in disputed])
    kinds = np.array([finding.outcome.kind.replace("type_and_", "") for finding in disputed])
    for kind in set(kinds):
        log_odds[kinds == kind] += _shift(log_odds[kinds == kind], evidence.checked.total())
    suspects = []
    for _, group in groupby(zip(disputed, log_odds, strict=True), lambda pair: (pair[0].number, pair[0].log_odds)):
        dispute, own = zip(*group, strict=True)
        score = round(float(expit(np.mean(own))), 6)
        suspects += [Suspect(number, outcome, score) for number, outcome, _ in dispute if score >= _LEAST_SCORE]
    return sorted(suspects, key=lambda suspect: (-suspect.score, suspect.number))


def _shift(log_odds: np.ndarray, labels: int) -> float:
    """The log of how much commoner one kind of mistake is among so many `labels` than the weights take it to be.

    It is found by EM. Where a kind hardly occurs, the models' own errors of that kind sink down the list.
    """
    shift = 0.0
    for _ in range(_ROUNDS):
        shift = math.log((expit(log_odds + shift).sum() + _PRIOR_COUNT) / (FITTED_SHARE * labels + _PRIOR_COUNT))
    return shift


class Evidence:
    """How often the models find each type, and how the data labels each name."""

    def __init__(self, findings: Sequence[Finding], examples: Sequence[Example]) -> None:
        self.examples = examples
        checked = [(outcome.gold.label, outcome.kind) for _, outcome, _ in findings if outcome.gold]
        self.checked = Counter(label for label, _ in checked)
        self.found = Counter(label for label, kind in checked if kind is OutcomeKind.CORRECT)
        self.labelled = Counter((e.text_in(each.text), e.label) for each in examples for e in each.entities)
        lone = ((number, outcome.entities) for number, outcome, _ in findings if len(outcome.entities) == 1)
        self.unlabelled = _count_unlabelled({e.text_in(examples[number].text) for number, (e,) in lone}, examples)

    def weigh(self, finding: Finding) -> float:
        """The log-odds that the label is wrong."""
        terms = self.terms(finding)
        return sum(weight * terms[name] for name, weight in WEIGHTS.items())

    def terms(self, finding: Finding) -> dict[str, float]:
        text, given, suggested = self.examples[finding.number].text, finding.outcome.gold, finding.outcome.predicted
        names = [entity.text_in(text) for entity in finding.outcome.entities]
        for_given, for_suggested = (
            self.labelled[entity.text_in(text), entity.label] if entity else self.unlabelled[names[0]]
            for entity in (given, suggested)
        )
        label = finding.outcome.entities[0].label
        return {
            "bias": 1,
            # The longest odds are against long and unusual names, which are mostly right. Hence a second logarithm.
            "odds": math.log(finding.log_odds),
            "words": math.log(max(1, *(len(split_words(name)) for name in names))),
            "sureness": log_odds_of(suggested.score or 0) if suggested else 0,
            # A model that hardly ever finds a type says little by missing it once more.
            "recall": math.log((self.found[label] + 0.1) / (self.checked[label] + 0.1)),
            "given elsewhere": math.log(max(1, for_given)),  # This place is one of them.
            "suggested elsewhere": math.log(1 + for_suggested),
        }


def _count_unlabelled(names: Set[str], examples: Sequence[Example]) -> Counter[str]:
    """How often each name stands with no label, as whole words. In flat data, a part of an entity is not counted."""
    lengths, counts = defaultdict(set), Counter[str]()
    for name in names:
        for start, end in split_words(name)[:1]:
            lengths[name[start:end]].add(len(name))
    is_nested = any(left.end > right.start for example in examples for left, right in pairwise(example.entities))
    for example in (example for example in examples if not example.is_partial):
        text, words = example.text, split_words(example.text)
        ends, spans = {end for _, end in words}, [(entity.start, entity.end) for entity in example.entities]
        taken = set(spans)
        for start, stop in words:
            for end in ends.intersection(start + length for length in lengths.get(text[start:stop], ())):
                is_labelled = (start, end) in taken if is_nested else lt(*overlapping(spans, start, end))
                if text[start:end] in names and not is_labelled:
                    counts[text[start:end]] += 1
    return counts
