import json
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

import hf_ner
from hf_ner.training.self_training import SelfTraining
from tests import tiny
from tests.shipping.conftest import hub  # noqa: F401

RAW = ["We met in Lima", "Lima and Oslo", "Ada Lovelace left Lima.", "Acme left Oslo", "We left New York."]


@pytest.fixture
def settings(trained, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tiny.dataset(*tiny.sentences("crf")).to_json("train.jsonl")
    tiny.dataset("[Lima|LOC] and [Lima|LOC]", "[Ada Lovelace|PER] left").to_json("dev.jsonl")
    tiny.dataset("We met in [New York|LOC]").to_json("test.jsonl")
    Path("raw.txt").write_text("\n".join([*RAW, "We met in New York", "Lima and Lima"]))
    files = {"train": "train.jsonl", "validation": "dev.jsonl", "test": "test.jsonl"}
    return files | {"encoder": trained(), "max_steps": 2, "warmup_steps": 0, "load_best_model_at_end": False}


def weights(folder):
    return {name: weight.tolist() for name, weight in load_file(f"{folder}/model.safetensors").items()}


def test_it_learns_from_new_text_alone_and_resumes_between_rounds(settings, monkeypatch):
    settings |= {"unlabelled": "raw.txt", "rounds": 2}
    result = hf_ner.train(**settings, output_dir="whole")
    assert result.scores["test"]["f1"] == 1 and not [path for path in Path("whole").iterdir() if path.is_dir()]
    assert "| `self-training` | final |" in Path("whole/README.md").read_text()
    assert hf_ner.load("whole").model.config.word_dropout == 0

    teach, taught = SelfTraining._teach, []

    def killed_once(self, name, *args):
        taught.append(name)
        if taught == ["round-1", "round-2"]:
            raise KeyboardInterrupt
        return teach(self, name, *args)

    monkeypatch.setattr(SelfTraining, "_teach", killed_once)
    with pytest.raises(KeyboardInterrupt, match="same command"):
        hf_ner.train(**settings, output_dir="out")
    (labels,) = Path("out").glob(".self-training/*/round-1/.teacher-labels/*.jsonl")
    assert sorted(json.loads(line)["text"] for line in labels.read_text().splitlines()) == sorted(RAW)
    hf_ner.train(**settings, output_dir="out")
    assert taught == ["round-1", "round-2", "round-2"] and weights("out") == weights("whole")


def test_rounds_that_do_harm_leave_the_plain_model(settings, monkeypatch, caplog):
    plain = hf_ner.train(**settings, output_dir="plain")
    monkeypatch.setattr("hf_ner.training.self_training._NOISE", {"learning_rate": 0.3})
    monkeypatch.setattr("hf_ner.labelling.distillation._report", lambda *args: None)  # also if they find nothing
    result = hf_ner.train(**settings, unlabelled="raw.txt", rounds=3, output_dir="out", keep_checkpoints=True)
    assert result.scores["validation"] == plain.scores["validation"] and "did not help" in caplog.text
    assert weights("out") == weights("plain")
    calibration = hf_ner.load("plain").model.config.calibration
    assert hf_ner.load("out").model.config.calibration == pytest.approx(calibration) != [1, 0]
    (stages,) = Path("out/.self-training").iterdir()
    second, third, mean = (load_file(stages / name / "model.safetensors") for name in ("round-2", "round-3", "mean"))
    torch.testing.assert_close(mean, {name: (second[name] + third[name]) / 2 for name in mean})


def test_a_bilstm_teaches_itself(settings, cli):
    flags = ["--model", "bilstm-crf", "--hidden_size", 16, "--max_steps", 30, "--learning_rate", 0.05]
    flags += ["--eval_steps", 30, "--save_strategy", "no", "--train", "train.jsonl", "-o", "out"]
    status, output, errors = cli("train", *flags, "--validation", "dev.jsonl", "--unlabelled", "raw.txt", "--rounds", 1)
    assert (status, "validation split" in output, "round-1: validation" in errors) == (0, True, True), errors


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"validation": None}, "Give --validation"),
        ({"unlabelled": "dev.jsonl"}, "no text"),
        ({"unlabelled": "absent.txt"}, "absent.txt"),
        ({"unlabelled": None, "rounds": 2}, "only with --unlabelled"),
        ({"rounds": 0}, "at least 1"),
    ],
)
def test_mistakes_show_before_any_training(settings, changes, message):
    with pytest.raises(hf_ner.NerError, match=message):
        hf_ner.train(**settings | {"unlabelled": "raw.txt"} | changes, output_dir="out")
    assert not Path("out").exists()


@pytest.mark.parametrize(("head", "more"), [("span", {}), ("crf", {"use_peft": True})], ids=str)
def test_other_models_teach_themselves_and_only_the_result_is_pushed(settings, trained, hub, head, more):  # noqa: F811
    settings |= {"model": head, "encoder": trained(head), "push_to_hub": True, "hub_model_id": "me/model", **more}
    result = hf_ner.train(**settings, unlabelled="raw.txt", rounds=1, output_dir="out")
    assert result.scores["validation"]["f1"] > 0 and list(hub.repos) == ["me/model"]
    assert hub.repos["me/model"].files["model.safetensors"] == Path("out/model.safetensors").read_bytes()
