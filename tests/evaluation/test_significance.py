import random
from itertools import product

import numpy as np
import pytest

from hf_ner.data.example import Entity, Example
from hf_ner.evaluation.report import build_report
from hf_ner.modeling.errors import NerError

GOLD = Example("abcde", tuple(Entity(i, i + 1, "A") for i in range(3)))


def report(counts):
    """For texts of three gold entities each, from their numbers of right and of spurious predictions."""
    return build_report(
        (GOLD, [*GOLD.entities[:right], *(Entity(3 + i, 4 + i, "A") for i in range(wrong))]) for right, wrong in counts
    )


def f1(counts):
    return 2 * sum(right for right, _ in counts) / sum(3 + right + wrong for right, wrong in counts)


def random_counts(rng, texts):
    return [(rng.randint(0, 3), rng.randint(0, 2)) for _ in range(texts)]


def test_the_interval_is_that_of_a_plain_bootstrap():
    rng = random.Random(0)
    counts = random_counts(rng, 60)
    low, high = np.quantile([f1(rng.choices(counts, k=60)) for _ in range(4000)], [0.025, 0.975])
    expected = {"low": low, "high": high, "confidence": 0.95}
    assert report(counts).to_dict()["f1_interval"] == pytest.approx(expected, abs=0.006)


def test_the_interval_is_the_same_each_time_and_in_any_order():
    counts = random_counts(random.Random(1), 40)
    assert report(counts).to_dict()["f1_interval"] == report(counts[::-1]).to_dict()["f1_interval"]


def test_one_text_has_no_interval():
    assert "f1_interval" not in report([(2, 1)]).to_dict()


@pytest.mark.parametrize("seed", range(3))
def test_the_p_value_is_that_of_enumerating_every_swap(seed):
    rng = random.Random(seed)
    first, second = random_counts(rng, 9), random_counts(rng, 9)
    observed = f1(first) - f1(second)
    swaps = product(*[((a, b), (b, a)) for a, b in zip(first, second, strict=True)])
    gaps = [f1([a for a, _ in swap]) - f1([b for _, b in swap]) for swap in swaps]
    comparison = report(first).compared_with(report(second)).to_dict()["comparison"]
    assert comparison["difference"] == pytest.approx(observed)
    assert comparison["p_value"] == pytest.approx(np.mean(np.abs(gaps) >= abs(observed) - 1e-9), abs=0.02)


def test_a_system_does_not_differ_from_itself():
    system = report(random_counts(random.Random(0), 30))
    comparison = system.compared_with(system).to_dict()["comparison"]
    assert (comparison["p_value"], comparison["interval"]["low"], comparison["interval"]["high"]) == (1, 0, 0)


def test_a_better_system_is_called_significant():
    text = report([(3, 0)] * 20).compared_with(report([(1, 0)] * 20), "old.jsonl").to_text()
    assert "Against old.jsonl (F1 50.00): +50.00, 95% interval 50.00 to 50.00, p = 0.0001, significant" in text


def test_reports_on_different_examples_cannot_be_compared():
    with pytest.raises(NerError, match="same examples"):
        report([(1, 0)] * 2).compared_with(report([(1, 0)] * 3))
