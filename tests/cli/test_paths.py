"""Paths that no shell has expanded, and paths through a folder that does not exist yet."""

from pathlib import Path

import pytest

import hf_ner
from hf_ner import NerError
from tests import tiny
from tests.classic.test_crfpp import MODEL

QUICK = {"max_steps": 1, "validation_share": 0}


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    for name in ("home", "work"):
        (tmp_path / name).mkdir()
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path / "work")
    tiny.dataset(*tiny.sentences("crf")).to_json(tmp_path / "home/data.jsonl")
    for name, text in {"raw.txt": "Oslo left\n", "places.txt": "Oslo\n", "template": "U:%x[0,0]", "crf": MODEL}.items():
        (tmp_path / "home" / name).write_text(text)
    return tmp_path / "home"


def test_a_tilde_is_the_home_folder_for_classic_models(home):
    hf_ner.train(model="template-crf", train="~/data.jsonl", template="~/template", output_dir="~/a")
    assert hf_ner.strongest_features("~/a") == hf_ner.strongest_features(home / "a")
    hf_ner.import_crfpp("~/crf", "~/b")
    hf_ner.predict("~/b", "~/raw.txt", "~/found.conll", columns=True)
    assert (home / "found.conll").read_text().startswith("O\tB\n") and not any(Path().iterdir())


def test_a_tilde_is_the_home_folder_for_neural_models(home, trained):
    hf_ner.load(trained()).save_pretrained(home / "a")
    hf_ner.distill("~/a", encoder="~/a", unlabelled="~/raw.txt", confidence=0.5, output_dir="~/b", **QUICK)
    assert hf_ner.load("~/b").tagger.schema.labels == hf_ner.load(trained()).tagger.schema.labels
    with pytest.raises(NerError, match="already holds a model"):
        hf_ner.train(encoder="~/a", train="~/data.jsonl", output_dir="~/b")
    assert not any(Path().iterdir())


def test_a_name_may_begin_with_a_tilde():
    Path("~places.txt").write_text("Oslo\n")
    hf_ner.annotate("~/raw.txt", "~found.jsonl", dictionary="LOC=~places.txt")
    assert '"LOC"' in Path("~found.jsonl").read_text()


@pytest.mark.parametrize(("name", "message"), [("raw.txt", "the input itself"), ("data.jsonl", "already there")])
def test_an_output_is_checked_where_it_would_land(home, name, message):
    Path("link").symlink_to(home / "absent" / ".." / name)
    for output in (f"~/absent/../{name}", "link"):
        with pytest.raises(NerError, match=message):
            hf_ner.annotate("~/raw.txt", output, dictionary="LOC=~/places.txt")


def test_a_run_is_checked_where_it_would_land():
    Path("out").mkdir()
    Path("out/training_history.json").write_text("mine")
    with pytest.raises(NerError, match=r"training_history\.json, which hf-ner did not write"):
        hf_ner.train(model="hmm", train="~/data.jsonl", output_dir="absent/../out")
