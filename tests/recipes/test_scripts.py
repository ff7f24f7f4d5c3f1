"""Each recipe as a user runs it, from another folder, with the tiny encoder in place of the Hub's."""

import json
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

from hf_ner import inspect
from hf_ner.data.reading import read_examples

RECIPES = Path(__file__).parents[2] / "recipes"
FIELDS = {
    "financial_notices": ["text", "companies", "executives", "amounts", "dates"],
    "medical_findings": ["text", "findings"],
    "shop_questions": ["text", "terms", "products"],
}


@pytest.fixture
def script(tmp_path, monkeypatch, capsys):
    """Runs a recipe in this process, and returns its exit status, records and stderr."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())

    def run(name, *flags):
        path = str(RECIPES / name / "run.py")
        monkeypatch.setattr(sys, "argv", [path, "--output_dir", "model", *flags])
        with pytest.raises(SystemExit) as stopped:
            runpy.run_path(path, run_name="__main__")
        output, errors = capsys.readouterr()
        return stopped.value.code, [json.loads(line) for line in output.splitlines()], errors

    return run


@pytest.fixture
def quickly(encoder):
    return "--encoder", encoder, "--max_steps", "2"


@pytest.mark.parametrize("name", FIELDS)
def test_a_recipe_trains_once_and_then_reads_the_users_texts(script, quickly, name):
    status, records, errors = script(name, *quickly)
    assert status == 0, errors
    assert "Scores on the validation split" in errors
    assert len(records) >= 3
    assert all(list(record) == FIELDS[name] for record in records)

    status, records, errors = script(name, "--text", "我在上海", "--text", "")
    assert (status, [record["text"] for record in records]) == (0, ["我在上海", ""])
    assert "Scores" not in errors


def test_the_users_files_start_at_the_working_directory(script, quickly):
    row = {"text": "Acme left.", "entities": [{"start": 0, "end": 4, "label": "COMPANY"}]}
    Path("mine.jsonl").write_text(f"{json.dumps(row)}\n" * 10)
    Path("notices.txt").write_text("Acme left on 4 May 1990.\nNothing here.\n")
    status, records, errors = script("financial_notices", *quickly, "--train", "mine.jsonl", "--file", "notices.txt")
    assert status == 0, errors
    assert "EXECUTIVE" not in errors
    assert [record["dates"] for record in records] == [[{"text": "4 May 1990", "value": "1990-05-04"}], []]

    status, records, errors = script("financial_notices", *quickly)
    assert (status, records) == (2, [])
    assert "--overwrite_output_dir" in errors


@pytest.mark.parametrize(
    ("flags", "message"), [("--file absent.txt", "absent.txt"), ("--lerning_rate 1", "Did you mean learning_rate?")]
)
def test_a_mistake_stops_the_script_before_it_trains(script, quickly, flags, message):
    status, records, errors = script("medical_findings", *quickly, *flags.split())
    assert (status, records) == (2, [])
    assert message in errors
    assert not Path("model/config.json").exists()


@pytest.mark.parametrize("name", FIELDS)
def test_a_script_starts_by_itself_in_any_folder(name, tmp_path):
    command = [sys.executable, RECIPES / name / "run.py", "--help"]
    assert "--text" in subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True).stdout


@pytest.mark.parametrize("name", FIELDS)
def test_a_sample_reads_without_problems(name):
    report = inspect([RECIPES / name / "data"])
    assert (report["problems"], report["repeated_texts"]) == ([], 0)
    assert report["splits"]["train"]["labels"].keys() == report["splits"]["validation"]["labels"].keys()


@pytest.mark.parametrize(
    ("name", "labels"),
    [("financial_notices", {"COMPANY", "EXECUTIVE"}), ("medical_findings", {"FINDING"}), ("shop_questions", {"model"})],
)
def test_validation_has_other_names_than_training(name, labels):
    def names(split):
        examples = read_examples(RECIPES / name / "data", split=split)
        return {row.text[e.start : e.end].lower() for row in examples for e in row.entities if e.label in labels}

    assert not names("train") & names("validation")
