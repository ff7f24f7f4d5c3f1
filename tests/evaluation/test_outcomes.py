import random
from collections import Counter

import pytest

from hf_ner.data.example import Entity, Example
from hf_ner.evaluation.analysis import JudgedText, OutcomeKind


def judge(gold, predicted):
    return JudgedText.judge(Example("x" * 30, tuple(Entity(*span) for span in gold)), [Entity(*s) for s in predicted])


@pytest.mark.parametrize(
    ("gold", "predicted", "kinds"),
    [
        ([(0, 4, "A")], [(0, 4, "A")], ["correct"]),
        ([(0, 4, "A")], [(0, 4, "B")], ["wrong_type"]),
        ([(0, 4, "A")], [(1, 3, "A")], ["wrong_boundary"]),
        ([(0, 4, "A")], [(2, 6, "B")], ["wrong_type_and_boundary"]),
        ([(0, 4, "A")], [(4, 6, "A")], ["missed", "spurious"]),
        # An entity that was cut in two, and two that were run together.
        ([(0, 8, "A")], [(0, 3, "A"), (4, 8, "A")], ["wrong_boundary", "spurious"]),
        ([(0, 3, "A"), (4, 8, "A")], [(0, 8, "A")], ["wrong_boundary", "missed"]),
        # A correct outer entity does not answer for the inner one.
        ([(0, 2, "LOC"), (0, 4, "ORG")], [(0, 4, "ORG")], ["missed", "correct"]),
        # The same span comes before the same label, and the same label before any overlap.
        ([(0, 4, "A"), (2, 4, "B")], [(2, 4, "A")], ["missed", "wrong_type"]),
        ([(0, 9, "A"), (3, 6, "B")], [(4, 5, "B")], ["missed", "wrong_boundary"]),
        ([(0, 9, "A"), (3, 6, "A")], [(3, 5, "A")], ["missed", "wrong_boundary"]),
    ],
)
def test_kinds(gold, predicted, kinds):
    assert [outcome.kind for outcome in judge(gold, predicted).outcomes] == kinds


def test_a_match_keeps_the_score_of_the_prediction():
    [outcome] = judge([(0, 4, "A")], [(0, 4, "A", 0.75)]).outcomes
    assert (outcome.gold.score, outcome.predicted.score) == (None, 0.75)


def test_every_entity_has_one_outcome_and_no_overlap_is_left_unpaired():
    rng = random.Random(0)

    def spans():
        starts = rng.choices(range(20), k=rng.randrange(8))
        return {(start, start + rng.randint(1, 6), rng.choice("AB")) for start in starts}

    def overlap(a, b):
        return a.start < b.end and b.start < a.end

    for _ in range(500):
        text = judge(spans(), spans())
        assert Counter(o.gold for o in text.outcomes if o.gold) == Counter(text.gold)
        assert Counter(o.predicted for o in text.outcomes if o.predicted) == Counter(text.predicted)
        assert all(overlap(o.gold, o.predicted) for o in text.outcomes if o.gold and o.predicted)
        missed = [o.gold for o in text.outcomes if o.kind is OutcomeKind.MISSED]
        spurious = [o.predicted for o in text.outcomes if o.kind is OutcomeKind.SPURIOUS]
        assert not any(overlap(a, b) for a in missed for b in spurious)
