import json
from dataclasses import dataclass, field

import pytest

import hf_ner
from hf_ner.cli.commands import FUNCTION_COMMANDS
from hf_ner.cli.flags import Parser


@pytest.mark.parametrize(
    "words",
    [
        ["convert", "a", "--split", "train", "--split", "test"],
        ["convert", "a", "-o", "b.jsonl", "--output=c.jsonl"],
        ["inspect", "a", "--json", "--json"],
        ["score", "a", "b", "--encoding", "utf-8", "--encoding", "utf-8"],
    ],
    ids=" ".join,
)
def test_a_setting_given_twice_is_an_error(words, cli, capsys):
    with pytest.raises(SystemExit, match="2"):
        cli(*words)
    assert "given twice" in capsys.readouterr().err


def test_types_add_up(cli, tmp_path):
    (data := tmp_path / "a.conll").write_text("Ada B-PER\nof O\nAcme B-ORG\nin O\nOslo B-LOC\n")
    output = cli("convert", data, "--complete_for", "PER,ORG", "--complete_for", "LOC")[1]
    assert json.loads(output)["complete_for"] == ["PER", "ORG", "LOC"]


def test_a_file_may_follow_a_flag(cli, tmp_path):
    (first := tmp_path / "a.conll").write_text("Ada B-PER\nof O\n")
    (second := tmp_path / "b.conll").write_text("in O\nOslo B-LOC\n")
    assert cli("convert", first, "--drop", "PER", second)[1] == cli("convert", first, second, "--drop", "PER")[1] != ""
    assert "nowhere.txt" in cli("predict", "model", "--min_score", "0.5", tmp_path / "nowhere.txt")[2]


@pytest.mark.parametrize("words", [["inspect", "a", "--jsn"], ["--json", "inspect"]], ids=" ".join)
def test_an_unknown_flag_is_an_error(words, cli):
    with pytest.raises(SystemExit, match="2"):
        cli(*words)


@pytest.mark.parametrize("command", FUNCTION_COMMANDS)
def test_every_flag_has_help(command):
    FUNCTION_COMMANDS[command].add_arguments(parser := Parser())
    assert [action.dest for action in parser._actions if not (action.help or "")[:1].strip()] == []


@pytest.mark.parametrize("function", ["score", "evaluate"])
def test_precision_is_a_share_in_python_too(function):
    with pytest.raises(hf_ner.NerError, match="95 is not a share"):
        getattr(hf_ner, function)("a", "b", precision=95)


def test_dataclasses_are_parsed_by_the_same_rule():
    from transformers import HfArgumentParser

    class DataclassParser(HfArgumentParser, Parser):
        pass

    @dataclass
    class Settings:
        train: list[str] = field(default_factory=lambda: ["default"])
        seed: int = 0
        shuffle: bool = True

    parser = DataclassParser(Settings)
    parsed = parser.parse_args_into_dataclasses(["--train", "a", "b", "--no_shuffle", "--train", "c", "--seed", "1"])
    assert parsed == (Settings(["a", "b", "c"], 1, False),)
    for words in (["--seed", "1", "--seed", "2"], ["--shuffle", "--no_shuffle"]):
        with pytest.raises(SystemExit, match="2"):
            parser.parse_args_into_dataclasses(words)
