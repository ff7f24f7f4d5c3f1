import json
import random

import pytest

import hf_ner
from hf_ner import Rules
from hf_ner.data.example import Entity, Example
from hf_ner.evaluation.report import build_report
from tests.llm_server import LlmServer

GOLD = "Ada B-PER\nleft O\nOslo B-LOC\n\nWe O\nmet O\nin O\nLima B-LOC\n"


def comparison(gold, old, new):
    example = Example("x" * 30, tuple(Entity(*span) for span in gold))
    old, new = (build_report([(example, [Entity(*span) for span in spans])]) for spans in (old, new))
    return new.compared_with(old).to_dict()["comparison"]


@pytest.mark.parametrize(
    ("gold", "old", "new", "expected"),
    [
        ([(0, 4, "A")], [], [(0, 4, "A")], [("mended", "missed")]),
        ([(0, 4, "A")], [(0, 4, "A")], [(0, 3, "A")], [("broken", "wrong_boundary")]),
        ([(0, 4, "A")], [(0, 4, "B")], [(0, 3, "A")], []),
        ([], [(0, 4, "A")], [(9, 12, "A")], [("mended", "spurious"), ("broken", "spurious")]),
        ([], [(0, 4, "A")], [(2, 6, "B")], []),
        ([(0, 8, "A")], [(0, 3, "A"), (4, 8, "A")], [(4, 8, "A")], []),
        ([(0, 8, "A"), (0, 4, "B")], [(0, 8, "A")], [(0, 4, "B")], [("mended", "missed"), ("broken", "missed")]),
    ],
)
def test_a_change_is_a_place_where_only_one_system_is_right(gold, old, new, expected):
    assert [(change["change"], change["kind"]) for change in comparison(gold, old, new)["changes"]] == expected


@pytest.mark.parametrize("seed", range(20))
def test_changes_of_gold_entities_add_up_to_the_gain_in_matches(seed):
    generator = random.Random(seed)
    spans = [(start, start + width, label) for start in range(0, 8, 2) for width in (1, 3) for label in "AB"]
    gold, old, new = (set(generator.sample(spans, 7)) for _ in range(3))
    forth, back = comparison(gold, old, new), comparison(gold, new, old)
    of_gold = [change["change"] for change in forth["changes"] if change["gold"]]
    assert (of_gold.count("mended"), of_gold.count("broken")) == (len(gold & new - old), len(gold & old - new))
    assert (forth["mended"], forth["broken"]) == (back["broken"], back["mended"])


@pytest.mark.parametrize(
    ("origin", "expected"),
    [
        ("C:/a, b.conll:7", {"file": "C:/a, b.conll", "line": 7}),
        ("a.json:1 (record 7)", {"file": "a.json", "line": 1, "record": 7}),
        ("a.parquet, row 7", {"file": "a.parquet", "line": 7}),
        ("a.ann", {"file": "a.ann"}),
        ("", {}),
    ],
)
def test_an_error_says_where_it_is(origin, expected):
    example = Example("far " * 50 + "Oslo", (Entity(200, 204, "LOC"),), origin=origin)
    assert build_report([(example, [Entity(200, 204, "PER", 0.5)])]).to_dict()["error_list"] == [
        {
            "kind": "wrong_type",
            "text_number": 1,
            **expected,
            "context": "far " * 15 + "Oslo",
            "gold": {"start": 200, "end": 204, "label": "LOC", "word": "Oslo"},
            "predicted": {"start": 200, "end": 204, "label": "PER", "word": "Oslo", "score": 0.5},
        }
    ]


@pytest.fixture
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, text in {"gold": GOLD, "new": GOLD.replace("B-PER", "O"), "old": GOLD.replace("B-LOC", "B-CITY")}.items():
        (tmp_path / f"{name}.conll").write_text(text)
    for name in ("new", "old"):
        hf_ner.train(model="hmm", train=f"{name}.conll", output_dir=name)


@pytest.mark.parametrize(("flags", "mended"), [([], 2), (["--rename", "CITY=LOC"], 0)])
def test_evaluate_against_gives_what_score_against_does(files, cli, flags, mended):
    for name in ("new", "old"):
        hf_ner.predict(name, "gold.conll", f"{name}.jsonl")
    _, scored, _ = cli("score", "gold.conll", "new.jsonl", "--against", "old.jsonl", "--json", *flags)
    _, evaluated, log = cli("evaluate", "new", "gold.conll", "--against", "old", "--json", *flags)
    scored, evaluated = json.loads(scored), json.loads(evaluated)
    assert evaluated["comparison"] == scored["comparison"] | {"against": "old"}
    assert evaluated["error_list"] == scored["error_list"]
    assert (evaluated["comparison"]["mended"], evaluated["comparison"]["broken"]) == (mended, 1)
    assert ("old does not know these types" in log) == bool(mended)


def test_any_model_can_be_the_old_one_and_gets_the_same_options(files, tmp_path):
    (tmp_path / "people.txt").write_text("Ada\n")
    (tmp_path / "places.txt").write_text("Oslo\n")
    rivals = [tmp_path / "old", hf_ner.load("new"), Rules(dictionary=["LOC=places.txt"])]
    report = hf_ner.evaluate("new", "gold.conll", against=rivals, dictionary=["PER=people.txt"])
    assert [(each["mended"], each["broken"]) for each in report.to_dict()["comparisons"]] == [(2, 0), (0, 0), (1, 0)]
    assert "all 80.00 100.00 +20.00 1 0" in " ".join(report.to_text().split())


def test_a_dtype_is_for_the_models_that_have_one(files, trained):
    report = hf_ner.evaluate(trained(), "gold.conll", against="old", dtype="float32")
    assert report.to_dict()["comparison"]["f1"] == hf_ner.evaluate("old", "gold.conll").to_dict()["f1"]
    with pytest.raises(hf_ner.NerError, match="takes no dtype"):
        hf_ner.evaluate("new", "gold.conll", against="old", dtype="float32")


def test_an_llm_can_be_the_old_model(files):
    with LlmServer({"Ada": "PER", "Oslo": "LOC"}) as server:
        teacher = {"types": ["PER", "LOC"], "base_url": server.url, "reply_cache": "replies"}
        changes = hf_ner.evaluate("new", "gold.conll", against="openai:any", **teacher).to_dict()["comparison"][
            "changes"
        ]
    assert [(change["change"], change["gold"]["word"]) for change in changes] == [("broken", "Ada"), ("mended", "Lima")]


def test_a_mistake_in_the_old_models_name_is_one_message(files, cli):
    status, out, error = cli("evaluate", "new", "gold.conll", "--against", "./older")
    assert (status, out) == (2, "") and "older" in error


@pytest.mark.parametrize(
    "use",
    [
        lambda data: hf_ner.evaluate("new", data),
        lambda data: hf_ner.score(data, "found.jsonl"),
        lambda data: hf_ner.load_ner_dataset(data),
        lambda data: hf_ner.train(train=data, model="hmm", output_dir=data + "-model"),
    ],
    ids=["evaluate", "score", "dataset", "classic"],
)
def test_predictions_never_pass_for_labels_in_silence(files, caplog, use):
    hf_ner.predict("new", "gold.conll", "found.jsonl")
    use("gold.conll")
    assert "a model's score" not in caplog.text
    use("found.jsonl")
    assert caplog.text.count("has a person checked them") == 1
