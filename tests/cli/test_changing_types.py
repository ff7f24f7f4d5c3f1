import json
from pathlib import Path

import pytest

import hf_ner

GOLD = "Ada B-PER\nof O\nAcme B-ORG\nin O\nOslo B-CITY\nNorway B-LOC\n"


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("gold.conll").write_text(GOLD)


def labels(output):
    return [entity["label"] for entity in json.loads(output)["entities"]]


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("--rename CITY=LOC --drop ORG", ["PER", "LOC", "LOC"]),
        ("--rename PER=ORG --rename ORG=PER", ["ORG", "PER", "CITY", "LOC"]),
        ("--drop PER,ORG --drop CITY", ["LOC"]),
    ],
)
def test_convert(flags, expected, cli):
    assert labels(cli("convert", "gold.conll", *flags.split())[1]) == expected


@pytest.mark.parametrize(
    ("complete_for", "expected"), [("CITY,PER", ["NAME"]), ("CITY,LOC,ORG", ["LOC"]), ("LOC", None)]
)
def test_a_merged_type_is_complete_only_if_all_its_parts_were(complete_for, expected, cli):
    flags = ("--complete_for", complete_for, "--rename", "CITY=LOC,PER=NAME", "--drop", "ORG")
    record = json.loads(cli("convert", "gold.conll", *flags)[1])
    assert (record.get("complete_for"), record.get("partial")) == (expected, None if expected else True)


def test_score_changes_every_file(cli):
    Path("found.conll").write_text(GOLD.replace("PER", "PERSON").replace("CITY", "LOC").replace("of O", "of B-ORG"))
    flags = ("--rename", "PERSON=PER", "--rename", "CITY=LOC", "--drop", "ORG", "--train", "gold.conll")
    report = json.loads(cli("score", "gold.conll", "found.conll", "--against", "found.conll", *flags, "--json")[1])
    assert (report["f1"], report["comparison"]["f1"], list(report["per_label"])) == (1, 1, ["LOC", "PER"])
    assert list(report["by_frequency"]) == ["1-9"]


def test_evaluate_changes_the_data_and_the_models_entities(trained):
    Path("test.conll").write_text("We B-X\nmet O\nin O\nOslo B-CITY\n")
    report = hf_ner.evaluate(trained(), "test.conll", rename={"LOC": "place", "CITY": "place"}, drop=["X"]).to_dict()
    assert (report["f1"], list(report["per_label"])) == (1, ["place"])
    assert "0" not in report["by_frequency"]


def test_mistakes(cli, capsys):
    assert "spells that type 'PER'" in cli("convert", "gold.conll", "--drop", "per")[2]
    assert "in both" in cli("convert", "gold.conll", "--rename", "CITY=LOC", "--drop", "LOC")[2]
    status, output, errors = cli("convert", "gold.conll", "--drop", "MISC")
    assert (status, len(labels(output)), "'MISC', which is not among" in errors) == (0, 4, True)
    for flags, message in [("PER", "is not OLD=NEW"), ("PER=A,PER=B", "both A and B")]:
        with pytest.raises(SystemExit, match="2"):
            cli("convert", "gold.conll", "--rename", flags)
        assert message in capsys.readouterr().err
