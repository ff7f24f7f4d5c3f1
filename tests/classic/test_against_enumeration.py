"""The template models against sums over every path, with features that are spelled out here."""

import itertools
import json
import math

import numpy as np
import pytest

import hf_ner
from tests.classic.samples import write_columns

SENTENCES = ["a/B-X b/I-X c/O", "b/O a/B-X", "c/B-X a/B-X b/I-X b/I-X", "c/O", "a/O c/O b/B-X"]
TAGS = ["B-X", "I-X", "O"]
PLAIN = "U0:%x[0,0]\nU1:%x[-1,0]/%x[2,0]\nB\n"
PAIRED = PLAIN + "B1:%x[0,0]\n"
CASES = list(itertools.product(["template-crf", "memm"], [PLAIN, PAIRED]))
IDS = [f"{model}-{'paired' if template == PAIRED else 'plain'}" for model, template in CASES]


def tables(model):
    """Each feature's weights, which the caller may change."""
    weights = {"B": model.transitions.astype(float)}
    weights |= dict(zip(model.unigrams.features.strings, model.unigrams.values.astype(float), strict=True))
    return weights | dict(
        zip(model.bigrams.features.strings, model.bigrams.values.astype(float).reshape(-1, 3, 3), strict=True)
    )


def distribution(weights, words, kind):
    """The probability of every path."""
    edged, totals = ["_B-1", *words, "_B+1", "_B+2"], {}
    for path in itertools.product(range(3), repeat=len(words)):
        totals[path] = 1.0
        for at, word in enumerate(words):
            scores = sum(weights.get(name, np.zeros(3)) for name in (f"U0:{word}", f"U1:{edged[at]}/{edged[at + 3]}"))
            if at:
                scores = scores + sum(weights[name][path[at - 1]] for name in ("B", f"B1:{word}") if name in weights)
            totals[path] *= math.exp(scores[path[at]]) / (np.exp(scores).sum() if kind == "memm" else 1)
    whole = sum(totals.values())
    return {path: total / whole for path, total in totals.items()}


def objective(weights, kind, penalty):
    total = sum((np.abs(row) if penalty == "l1" else row**2 / 2).sum() for row in weights.values()) / 4
    for sentence in SENTENCES:
        words, tags = zip(*(cell.split("/") for cell in sentence.split()), strict=True)
        total -= math.log(distribution(weights, words, kind)[tuple(map(TAGS.index, tags))])
    return total


@pytest.fixture
def columns(tmp_path):
    return write_columns(tmp_path / "train.conll", *SENTENCES)


@pytest.mark.parametrize("penalty", ["l2", "l1"])
@pytest.mark.parametrize(("kind", "template"), CASES, ids=IDS)
def test_training_finds_the_minimum(train, columns, kind, template, penalty):
    model = hf_ner.load(train(columns, "--penalty", penalty, "--eta", 1e-7, model=kind, template=template)).model
    weights = tables(model)
    reached = objective(weights, kind, penalty)
    assert model.config.training["objective"] == pytest.approx(reached, abs=1e-3)
    for name, step in itertools.product(list(weights)[::3], (-0.05, 0.05)):
        moved = weights[name].copy()
        moved.flat[0] += step
        assert objective(weights | {name: moved}, kind, penalty) > reached - 1e-4


@pytest.mark.parametrize(("kind", "template"), CASES, ids=IDS)
def test_scores_marginals_and_nbest(train, cli, columns, kind, template):
    folder, words = train(columns, model=kind, template=template), ["c", "a", "b", "z", "a"]
    ner = hf_ner.load(folder)
    paths = {"".join("BIO"[t] for t in path): p for path, p in distribution(tables(ner.model), words, kind).items()}
    legal = {path: p for path, p in paths.items() if "OI" not in f"O{path}"}
    legal = {path: p / sum(legal.values()) for path, p in sorted(legal.items(), key=lambda pair: -pair[1])}

    # In a batch, so that the padding must not count.
    found = ner([words, ["a"] * 9], is_split_into_words=True)[0]
    assert any(entity["start_word"] for entity in found)
    for entity in found:
        start, end = entity["start_word"], entity["end_word"]
        exact = [
            p for path, p in legal.items() if path[start:end] == "B".ljust(end - start, "I") and path[end:][:1] != "I"
        ]
        assert entity["score"] == pytest.approx(sum(exact), abs=1e-5)

    output = cli("predict", folder, "--text", " ".join(words), "--nbest", 3, "--marginals", "all")[1]
    for rank, (block, path) in enumerate(zip(output.split("\n\n")[:-1], list(legal)[:3], strict=True)):
        head, *rows = (line.split() for line in block.splitlines())
        assert head[:2] == ["#", str(rank)] and float(head[2]) == pytest.approx(legal[path], abs=1e-5)
        assert [row[0] for row in rows] == words and "".join(row[1][0] for row in rows) == path
        for at, row in enumerate(rows):
            expected = {tag: sum(p for path, p in legal.items() if path[at] == tag[0]) for tag in TAGS}
            shown = {tag: float(p) for tag, p in (cell.split("/") for cell in row[2:])}
            assert shown == pytest.approx(expected, abs=1e-5)


def test_l1_leaves_few_weights(train, data):
    l1, l2 = (hf_ner.load(train(data, "--penalty", penalty)).model.unigrams for penalty in ("l1", "l2"))
    assert 10 * np.count_nonzero(l1.values) < np.count_nonzero(l2.values)


def test_only_the_pairs_that_occur(train, cli, columns):
    folder = train(columns, "--all_pairs", "false", template="U0:%x[0,0]\nB1:%x[0,0]")
    weights = tables(hf_ner.load(folder).model)
    assert weights["U0:c"].nonzero()[0].tolist() == [0, 2]
    assert np.argwhere(weights["B1:a"]).tolist() == [[0, 0], [2, 0]]
    assert "B1:b after B-X" in json.loads(cli("features", folder, "--json")[1])["I-X"]


def test_label_bias(train, tmp_path):
    """Once the MEMM has begun the commoner name, the next word cannot count against it."""
    common, rare = "r/B-RIB i/I-RIB b/I-RIB", "r/B-ROB o/I-ROB b/I-ROB"
    data = write_columns(tmp_path / "train.conll", *[common] * 60, *[rare] * 5)
    found = {}
    for model in ("memm", "template-crf"):
        ner = hf_ner.load(train(data, model=model, template="U0:%x[0,0]\nB"))
        found[model] = [entity["entity_group"] for entity in ner("r o b")]
    assert found == {"memm": ["RIB"], "template-crf": ["ROB"]}
