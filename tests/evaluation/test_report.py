import json
import random

import pytest

from hf_ner.data.example import Entity, Example
from hf_ner.evaluation.report import build_report
from hf_ner.modeling.errors import NerError


def example(text, *spans, words=()):
    return Example(text, tuple(Entity(*span) for span in spans), words)


def pair(text, gold, predicted):
    return example(text, *gold), [Entity(*span) for span in predicted]


def figures(pairs, **options):
    return build_report(pairs, **options).to_dict()


def column(section, key):
    return {name: scores[key] for name, scores in section.items()}


PAIRS = [
    pair("Ada met Bo in New York", [(0, 3, "PER"), (8, 10, "PER"), (14, 22, "LOC")], [(0, 3, "PER"), (18, 22, "LOC")]),
    pair("Oslo and Lima", [(0, 4, "LOC"), (9, 13, "LOC")], [(0, 4, "LOC"), (5, 8, "PER"), (9, 13, "PER")]),
]


def test_the_dict_is_plain_json_and_leaves_out_what_does_not_apply():
    report = figures(iter(PAIRS))
    assert json.loads(json.dumps(report)) == report
    assert [report[key] for key in ("texts", "support", "predicted", "correct", "f1")] == [2, 5, 5, 2, 0.4]
    assert report["seqeval"]["f1"] == 0.4
    assert not {"by_nesting", "by_level", "by_frequency", "by_seen", "comparison"} & report.keys()


def test_errors_and_confusion():
    report = figures(PAIRS)
    assert report["errors"] == {
        "wrong_type": 1,
        "wrong_boundary": 1,
        "wrong_type_and_boundary": 0,
        "missed": 1,
        "spurious": 1,
    }
    assert report["confusion"] == {
        "LOC": {"LOC": 1, "PER": 1, "(none)": 1},
        "PER": {"PER": 1, "(none)": 1},
        "(none)": {"LOC": 1, "PER": 1},
    }


def test_length_counts_words_or_chinese_characters_or_the_files_own_words():
    assert column(figures(PAIRS)["by_length"], "recall") == {"1": 0.5, "2": 0}
    assert column(figures([pair("在北京大学", [(1, 5, "ORG")], [])])["by_length"], "support") == {"4": 1}
    segmented = example("在北京大学", (1, 5, "ORG"), words=((0, 1), (1, 3), (3, 5)))
    assert column(figures([(segmented, [])])["by_length"], "support") == {"2": 1}


def test_nested_gold_gives_recall_by_place_and_no_seqeval_figure():
    gold = [(0, 2, "LOC"), (0, 4, "ORG"), (0, 6, "ORG"), (7, 9, "LOC"), (7, 9, "GPE"), (8, 10, "ORG")]
    report = figures([pair("北京大学医院在南京市", gold, [(0, 2, "LOC"), (0, 6, "ORG")])])
    assert report["by_nesting"] == {
        "inner": {"recall": 0.5, "support": 2},
        "outer": {"recall": 1.0, "support": 1},
        "flat": {"recall": 0.0, "support": 3},
    }
    assert "seqeval" not in report


def test_overlapping_predictions_give_no_seqeval_figure():
    assert "seqeval" not in figures([pair("北京大学", [(0, 4, "ORG")], [(0, 2, "LOC"), (0, 4, "ORG")])])


def test_seen_names_ignore_case_spacing_and_label():
    train = [example("NEWYORK , oslo", (0, 7, "LOC"), (10, 14, "ORG"))]
    report = figures(PAIRS, train=iter(train))
    assert report["by_seen"] == {
        "seen": {"precision": 1.0, "recall": 0.5, "f1": 2 / 3, "support": 2},
        "unseen": {"precision": 0.25, "recall": 1 / 3, "f1": 2 / 7, "support": 3},
    }
    assert column(report["by_frequency"], "support") == {"0": 2, "1-9": 3}


@pytest.mark.parametrize(("count", "band"), [(9, "1-9"), (10, "10-99"), (999, "100-999"), (1000, "1000+")])
def test_frequency_bands(count, band):
    assert column(figures(PAIRS, label_counts={"LOC": count})["by_frequency"], "f1") == {"0": 0.4, band: 0.4}


PARENTS = {"athlete": "person", "artist": "person", "runner": "athlete", "boxer": "athlete", "city": "place"}


@pytest.mark.parametrize(
    ("gold", "predicted", "precision", "recall"),
    [
        ("runner", "runner", [1, 1, 1], [1, 1, 1]),
        ("runner", "boxer", [1, 1, 0.5], [1, 1, 0.5]),
        ("runner", "artist", [1, 0.5, 0.5], [1, 0.5, 0.5]),
        ("city", "city", [1, 1, 1], [1, 1, 1]),
        ("not in the tree", "city", [0.5, 0.5, 0.5], [0.5, 0.5, 0.5]),
        # Backing off costs recall only; coarse gold cannot judge a finer prediction.
        ("runner", "person", [1, 1, 1], [1, 0.5, 0.5]),
        ("athlete", "boxer", [1, 1, 1], [1, 1, 1]),
        ("athlete", "artist", [1, 0.5, 1], [1, 0.5, 1]),
    ],
)
def test_levels_of_a_tree(gold, predicted, precision, recall):
    pairs = [pair("a b", [(0, 1, gold), (2, 3, "boxer")], [(0, 1, predicted), (2, 3, "boxer")])]
    levels = figures(pairs, parents=PARENTS)["by_level"]
    assert list(column(levels, "precision").values()) == precision
    assert list(column(levels, "recall").values()) == recall


def test_a_cycle_in_the_tree_is_an_error():
    with pytest.raises(NerError, match="cycle"):
        build_report(PAIRS, parents={"PER": "LOC", "LOC": "PER"})


@pytest.mark.parametrize("pairs", [[], [pair("", [], [])], [pair("a", [], [])] * 2])
def test_no_entities(pairs):
    report = build_report(pairs, parents=PARENTS, train=[])
    assert report.to_dict()["f1"] == 0
    assert "micro" in report.to_text()


def test_text_columns_line_up_under_wide_characters():
    text = build_report([pair("北京 Oslo", [(0, 2, "地名"), (3, 7, "LOCATION")], [(0, 2, "地名")])]).to_text()
    assert text.split("\n\n")[0].splitlines() == [
        "type        precision    recall      F1    support",
        "--------  -----------  --------  ------  ---------",
        "LOCATION         0.00      0.00    0.00          1",
        "地名           100.00    100.00  100.00          1",
        "--------  -----------  --------  ------  ---------",
        "micro          100.00     50.00   66.67          2",
        "macro                             50.00",
    ]


def test_text_has_every_section_and_no_control_characters():
    pairs = [*PAIRS, pair("ab", [(0, 1, "\x1b[2J"), (0, 2, "LOC")], [(0, 1, "LOC")])]
    text = build_report(pairs, parents={"LOC": "place"}, train=[PAIRS[0][0]]).to_text()
    for heading in ["95% interval", "wrong boundary", "LOC -> PER", "level", "training entities", "unseen", "inner"]:
        assert heading in text
    assert "\x1b" not in text


def test_one_text_with_a_long_chain_of_overlaps_and_many_types():
    rng = random.Random(0)
    gold = [(2 * i, 2 * i + 2, f"T{rng.randrange(500)}") for i in range(10_000)]
    shifted = [(start + 1, end + 1, label) for start, end, label in gold[100:]]
    report = figures([pair("字" * 20_001, gold, gold[:100] + shifted)])
    assert report["seqeval"]["f1"] == report["f1"] == 0.01
    assert len(report["per_label"]) == 500
    assert sum(sum(row.values()) for row in report["confusion"].values()) == 100 + 2 * 9_900
