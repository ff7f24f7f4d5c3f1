import csv
import json
import random
import subprocess
import sys
from pathlib import Path

import datasets
import pytest
from openpyxl import load_workbook
from pyarrow import parquet

import hf_ner
from hf_ner import NerError
from hf_ner.auditing import running
from hf_ner.auditing.folds import deal, outside
from hf_ner.data.example import Example
from hf_ner.data.reading import read_examples
from tests import tiny

NAMES = {"PER": ["Ada", "Ada Lovelace"], "LOC": ["Oslo", "Lima", "New York"], "ORG": ["Acme", "Post"]}
FRAMES = ["{PER} left {ORG} for {LOC}", "We met {PER} in {LOC}", "It rained from {LOC} to {ORG}"]
# By line, the text with a mistake, and what the audit should say of it.
MISTAKES = {
    5: ("We met [Ada|PER] in [Oslo|PER] x", ("wrong_type", "Oslo", "PER", "Oslo", "LOC")),
    15: ("We met Ada in [Lima|LOC] x", ("missed", "Ada", None, "Ada", "PER")),
    25: ("We met [Ada|PER] [in Oslo|LOC] x x", ("wrong_boundary", "in Oslo", "LOC", "Oslo", "LOC")),
    35: ("=We [met|ORG] [Ada|PER] in [Lima|LOC]", ("spurious", "met", "ORG", None, None)),
}
CLASSIC = {"model": "template-crf"}


def write(name, marked):
    Path(name).write_text("".join(json.dumps(tiny.example(text)) + "\n" for text in marked), encoding="utf-8")


def said(suspects):
    keys = "kind", "word", "label", "suggested_word", "suggested_label"
    return {suspect["line"]: tuple(map(suspect.get, keys)) for suspect in suspects}


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "cache")
    generator, marked = random.Random(0), []
    for line in range(1, 91):
        names = {label: f"[{generator.choice(own)}|{label}]" for label, own in NAMES.items()}
        usual = generator.choice(FRAMES).format(**names) + " x" * generator.randrange(5)
        marked.append(MISTAKES[line][0] if line in MISTAKES else usual + generator.choice([" .", " here"]))
    write("data.jsonl", marked)
    return tmp_path / "cache"


def files_in(folder):
    return sorted(path.name for path in Path(folder).rglob("*") if path.is_file())


def test_the_command_lists_the_mistakes_first():
    command = [sys.executable, "-m", "hf_ner", "audit", "data.jsonl", "--model", "template-crf"]
    suspects = list(map(json.loads, subprocess.run(command, capture_output=True, check=True).stdout.splitlines()))
    assert said(suspects[:4]) == {line: expected for line, (_, expected) in MISTAKES.items()}
    assert [each["score"] for each in suspects] == sorted((each["score"] for each in suspects), reverse=True)
    assert all(each["text"][each["start"] : each["end"]] == each["word"] for each in suspects)
    assert {each["file"] for each in suspects} == {"data.jsonl"}


def test_a_neural_audit_takes_a_training_config_and_leaves_nothing_behind(encoder, cli, cache):
    settings = {"encoder": encoder, "train": "other.jsonl", "output_dir": "model", "push_to_hub": True}
    settings |= {"learning_rate": 3e-3, "max_steps": 60, **tiny.BY_HEART}
    Path("run.yaml").write_text(json.dumps(settings))
    status, out, log = cli("audit", "data.jsonl", "run.yaml", "--folds", 2, "-o", "suspects.jsonl")
    assert (status, out) == (0, "") and "no use for train, output_dir, push_to_hub" in log
    suspects = list(map(json.loads, Path("suspects.jsonl").read_text().splitlines()))
    assert said(suspects[:4]).keys() == MISTAKES.keys()
    assert files_in(".") == ["data.jsonl", "run.yaml", "suspects.jsonl"]
    assert cache == datasets.config.HF_DATASETS_CACHE


@pytest.mark.parametrize(
    "settings", [{"model": "span"}, {"model": "bilstm-crf"}, {"use_peft": True}, {"partial": True}], ids=str
)
def test_the_settings_of_train_apply_to_tiny_data(encoder, settings):
    write("tiny.jsonl", ["We met in [Oslo|LOC]", "[Lima|LOC] rained", " "])
    settings |= {} if settings.get("model") == "bilstm-crf" else {"encoder": encoder}
    suspects = hf_ner.audit("tiny.jsonl", folds=9, max_steps=1, **settings)
    assert all(each["line"] in (1, 2) and 0 <= each["score"] <= 1 for each in suspects)
    assert not (settings.get("partial") and any(each["kind"] == "missed" for each in suspects))


def test_tables_hold_what_the_function_returns():
    for name in ("out.csv", "out.xlsx", "out.parquet", "out.json"):
        suspects = hf_ner.audit("data.jsonl", name, model="hmm")
    assert parquet.read_table("out.parquet").to_pylist() == json.loads(Path("out.json").read_text()) == suspects
    header, *rows = load_workbook("out.xlsx").active.values
    assert said(dict(zip(header, row, strict=True)) for row in rows) == said(suspects)
    with Path("out.csv").open(encoding="utf-8-sig") as file:
        assert "'=We met Ada in Lima" in [row["text"] for row in csv.DictReader(file)]


@pytest.mark.parametrize("marks", [{}, {"complete_for": "PER"}], ids=["complete", "partial"])
def test_label_studios_export_is_the_whole_data_with_its_corrections(encoder, marks):
    settings = {"encoder": encoder, "max_steps": 1, "folds": 2, **marks} if marks else CLASSIC
    suspects = hf_ner.audit("data.jsonl", "tasks.json", to="label-studio", **settings)
    tasks = json.loads(Path("tasks.json").read_text())
    assert (tasks[0]["data"]["text"], tasks[0]["predictions"][0]["score"]) == (
        suspects[0]["text"],
        suspects[0]["score"],
    )
    assert 'value="ORG"' in Path("tasks.label_config.xml").read_text()

    def labels(*source):
        return {(each.text, each.entities, each.complete_for) for each in read_examples(*source)}

    assert labels("tasks.json") == labels("data.jsonl", running.ReadOptions(**marks))
    if not marks:
        for task in tasks[:4]:
            task["annotations"] = [{"result": task["predictions"][0]["result"]}]
        Path("export.json").write_text(json.dumps(tasks))
        assert len(labels("export.json") - labels("data.jsonl")) == 4
        assert hf_ner.audit("export.json", **CLASSIC) == []


def test_a_type_that_one_fold_has_is_named_and_not_suspected(caplog):
    write("more.jsonl", ["We met [Ada|PERS] in [Oslo|LOC] and left"])
    assert {each["file"] for each in hf_ner.audit(["data.jsonl", "more.jsonl"], **CLASSIC)} == {"data.jsonl"}
    assert "1 of 'PERS'" in caplog.text


def test_a_fold_with_nothing_to_learn_from_is_passed_over(caplog):
    write("two.jsonl", ["We met in [Oslo|LOC]", "Nothing here"])
    assert all(each["line"] == 2 for each in hf_ner.audit("two.jsonl", **CLASSIC))
    assert "1 of 'LOC'" in caplog.text


def test_a_killed_audit_resumes_after_its_last_fold(monkeypatch, cache):
    expected, examine, calls = hf_ner.audit("data.jsonl", model="hmm"), running.examine, []

    def dying(*arguments):
        calls.append(1)
        if len(calls) == 3:
            raise KeyboardInterrupt
        return examine(*arguments)

    monkeypatch.setattr(running, "examine", dying)
    with pytest.raises(KeyboardInterrupt):
        hf_ner.audit("data.jsonl", model="hmm")
    assert not any("Oslo" in path.read_text() for path in cache.rglob("*.json"))
    hf_ner.audit("data.jsonl", model="hmm", smoothing=1)
    assert len(calls) == 6
    assert (hf_ner.audit("data.jsonl", model="hmm"), len(calls), files_in(cache)) == (expected, 7, [])


@pytest.mark.parametrize("documents", [0, 1, 12])
def test_no_model_sees_a_document_or_a_text_of_its_fold(documents):
    texts = [f"text {number % 50}" if number % 3 else f"TEXT  {number % 50}" for number in range(60)]
    examples = [Example(text, document_id=str(n % documents) if documents else None) for n, text in enumerate(texts)]
    folds = deal(examples, 3, seed=0)
    assert sorted(number for fold in folds for number in fold) == list(range(60))
    assert max(map(len, folds)) <= 22
    for fold in folds:
        own, others = [examples[number] for number in fold], outside(examples, fold)
        assert len(others) >= 30
        assert {each.text.split()[1] for each in own}.isdisjoint(each.text.split()[1] for each in others)
        assert documents < 2 or {each.document_id for each in own}.isdisjoint(each.document_id for each in others)


@pytest.mark.parametrize(
    ("data", "settings", "message"),
    [
        (["[Oslo|LOC]", "[oslo|LOC]"], {}, "only one"),
        (["Oslo", "Lima"], {}, "no entities"),
        (["[[Oslo|LOC] Post|ORG]", "[Lima|LOC]"], {}, "--model span"),
        (tiny.DISCONTINUOUS, {"to": "label-studio"}, "cannot hold discontinuous"),
        (None, {"folds": 1}, "at least 2"),
        (None, {"output": "data.jsonl"}, "never replaced"),
        (None, {"output": "out.conll"}, "cannot be written as conll"),
        (None, {"to": "brat"}, "cannot be written as brat"),
        (None, {"learning_rate": 1}, "only to the neural models"),
    ],
)
def test_mistakes_are_refused(data, settings, message, cache):
    if data:
        write("data.jsonl", data)
    with pytest.raises(NerError, match=message):
        hf_ner.audit("data.jsonl", **CLASSIC, **settings)


def test_tasks_tell_their_files_apart_and_show_no_earlier_suspects():
    Path("test.jsonl").write_text(json.dumps(tiny.example("We met [Ada|PER] in [Lima|LOC]") | {"suspects": "old"}))
    hf_ner.audit(["data.jsonl", "test.jsonl"], "tasks.json", to="label-studio", model="hmm")
    tasks = [task["data"] for task in json.loads(Path("tasks.json").read_bytes())]
    assert [data for data in tasks if data["file"] != "data.jsonl"] == [
        {"text": "We met Ada in Lima", "file": "test.jsonl"}
    ]


@pytest.mark.parametrize("words", [["--model", "hmm", "data.jsonl"], ["--train", "data.jsonl"]])
def test_data_after_a_setting_is_told_where_it_goes(cli, words):
    status, _, log = cli("audit", *words)
    assert status == 2
    assert "Name the data before the settings" in log
