import json
import shutil
from pathlib import Path

import pytest
from transformers import pipeline

import hf_ner
from hf_ner import NerError
from hf_ner.classic import model as classic_model
from hf_ner.classic.saving import FORMAT_VERSION
from tests.classic.samples import MARKED, MODELS, PAIRED, record, triples

RECORDS = [record(marked) for marked in MARKED]
TEXTS = [row["text"] for row in RECORDS]
FIXTURES = sorted(Path(__file__).parents[1].glob("fixtures/classic-*/*"))


@pytest.fixture(params=[*((model, None) for model in MODELS), ("template-crf", PAIRED), ("memm", PAIRED)], ids=str)
def ner(request, classic):
    return hf_ner.load(classic(*request.param))


def test_entities_are_spans_of_the_text(ner):
    results = ner([*TEXTS, "", " "])
    assert [triples(found) for found in results] == [*(triples(row["entities"]) for row in RECORDS), [], []]
    for text, found in zip(TEXTS, results, strict=False):
        for entity in found:
            assert list(entity) == ["entity_group", "score", "word", "start", "end"]
            assert entity["word"] == text[entity["start"] : entity["end"]] and 0 < entity["score"] <= 1
    assert json.loads(json.dumps(results)) == results
    assert triples(ner("  We met   in\nOslo")) == [(14, 18, "LOC")]


def test_a_text_gives_the_same_alone_in_a_list_and_in_a_stream(ner):
    stream = ner(text for text in TEXTS)
    assert not isinstance(stream, list)
    for text, listed, streamed in zip(TEXTS, ner(TEXTS), stream, strict=True):
        assert listed == streamed == [pytest.approx(entity, abs=1e-5) for entity in ner(text)]


def test_given_words(ner):
    (entity,) = ner(["我", "住在", "北京市", "。"], is_split_into_words=True)
    assert (entity["word"], entity["start_word"], entity["end_word"]) == ("北京市", 2, 3)
    rows = ner(["We", "left", "New", "York"], is_split_into_words=True, aggregation_strategy="none", ignore_labels=[])
    assert [(row["index"], row["entity"]) for row in rows] == list(enumerate(["O", "O", "B-LOC", "E-LOC"]))


def test_options(classic):
    ner = hf_ner.load(classic("template-crf"), ignore_labels=["PER"], device="cpu")
    scores = sorted(entity["score"] for entity in ner(TEXTS[1]))
    assert len(scores) == 2
    assert [entity["score"] for entity in ner(TEXTS[1], min_score=sum(scores) / 2)] == scores[1:]
    misses = ner("We met in Oslo", near_misses=1e-6)
    assert [(miss["word"], miss["entity_group"]) for miss in misses[:2]] == [("Oslo", "LOC"), ("We", None)]
    with pytest.raises(NerError, match="no option truncation"):
        ner("x", truncation=True)


def test_a_long_text_is_the_same_whole_and_in_windows(ner, monkeypatch):
    text = "We left New York and Lima x " * 60
    whole = ner(text)
    assert len(whole) == 120
    monkeypatch.setattr(classic_model, "MAX_SCORES", 1)
    monkeypatch.setattr(classic_model, "MARGIN_WORDS", 20)
    assert ner(text) == [pytest.approx(entity, abs=1e-4) for entity in whole]


def test_transformers_and_export_say_what_to_do(classic, cli, tmp_path):
    with pytest.raises(NerError, match=r"hf_ner\.load\("):
        pipeline("ner", model=str(classic("hmm")))
    status, _, errors = cli("export", classic("memm"), tmp_path / "out")
    assert status == 2 and "no neural network" in errors and not (tmp_path / "out").exists()


@pytest.mark.parametrize("folder", FIXTURES, ids=lambda path: "/".join(path.parts[-2:]))
def test_a_released_model_predicts_what_it_did(folder):
    ner = hf_ner.load(folder)
    for line in (folder / "predictions.jsonl").read_text(encoding="utf-8").splitlines():
        then = json.loads(line)
        assert ner(then["text"]) == [pytest.approx(entity, abs=1e-4) for entity in then["entities"]]


def test_every_model_has_a_fixture():
    for version in range(1, FORMAT_VERSION + 1):
        assert {folder.name for folder in FIXTURES if folder.parent.name == f"classic-{version}"} >= set(MODELS)


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("model.safetensors", lambda data: data[:-9], "model.safetensors of .* is cut short"),
        ("features.json", lambda data: data[:-9], "features.json of .* is cut short"),
        ("features.json", lambda data: data.replace(b"[", b'["U:a", "U:b",', 1), "no unigrams of shape"),
        ("config.json", lambda data: data.replace(b'"hashed": false', b'"hashed": true'), "do not belong together"),
        ("template.txt", None, "lacks its template.txt"),
        ("config.json", lambda data: data.replace(b'"format_version": 2', b'"format_version": 9'), "Upgrade hf-ner"),
    ],
)
def test_a_damaged_model_is_refused(classic, tmp_path, name, change, message):
    file = shutil.copytree(classic("template-crf"), tmp_path / "model") / name
    file.write_bytes(change(file.read_bytes())) if change else file.unlink()
    with pytest.raises(NerError, match=message):
        hf_ner.load(file.parent)


def test_a_damaged_history_costs_only_the_curves(classic, cli, tmp_path):
    shutil.copytree(classic("hmm"), folder := tmp_path / "model")
    (folder / "training_history.json").write_text('[{"step": ')
    (data := tmp_path / "test.conll").write_text("in O\nOslo B-LOC\n")
    status, output, errors = cli("evaluate", folder, data, "--html", tmp_path / "page.html")
    assert status == 0 and "micro" in output and "training_history.json is damaged" in errors
    assert 'id="types"' in (tmp_path / "page.html").read_text(encoding="utf-8")


def test_features_reach_the_terminal_without_control_characters(train, cli, tmp_path):
    (data := tmp_path / "train.conll").write_text("in O\nOslo B-LOC\n\nat O\nLima B-LOC\n")
    output = cli("features", train(data, template="U\x1b[2J:%x[0,0]"))[1]
    assert "\x1b" not in output and r"U\x1b[2J:Oslo" in output
