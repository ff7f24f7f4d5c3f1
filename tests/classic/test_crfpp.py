"""Against CRF++: its text models, and the figures that it gives on the examples that come with it."""

import json
import math

import pytest

import hf_ner
from tests.classic.samples import write_columns

# "b" is more likely I after B, by the second weight of its bigram.
MODEL = (
    "version: 100\ncost-factor: 2\nmaxid: 10\nxsize: 1\n\nB\nI\n\nU0:%x[0,0]\nB\nB1:%x[0,0]\n\n"
    "0 B\n6 B1:b\n4 U0:a\n\n0.25\n0\n0\n0\n1\n0\n0\n1.5\n0\n0\n"
)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_import(cli, tmp_path, encoding):
    (tmp_path / "model.txt").write_bytes(MODEL.replace("\n", "\r\n").encode(encoding))
    assert cli("import-crfpp", tmp_path / "model.txt", "--output_dir", tmp_path / "model")[0] == 0
    data = write_columns(tmp_path / "test.conll", "a/B b/B")
    paths = {"BB": math.exp(2.5), "BI": math.exp(5), "IB": 1, "II": 1}
    share = {path: weight / sum(paths.values()) for path, weight in paths.items()}
    assert cli("predict", tmp_path / "model", data, "--marginals", "best")[1] == (
        f"# {share['BI']:.6f}\na\tB\tB/{share['BB'] + share['BI']:.6f}\nb\tB\tI/{share['BI'] + share['II']:.6f}\n\n"
    )
    assert cli("predict", tmp_path / "model", data, "--nbest", 9)[1].count("#") == 4
    assert [entity["word"] for entity in hf_ner.load(tmp_path / "model")("aba")] == ["ab", "a"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("d\0\0\0\x01\x02", "crf_learn -t"),
        (MODEL[:-4], "cut short"),
        (MODEL[:60], "where a CRF++ model has 5"),
        (MODEL.replace("1.5", "1,5"), "model.txt:24: '1,5' is not a number"),
        (MODEL.replace("6 B1", "7 B1"), "model.txt:14: '7 B1:b' is not a feature"),
    ],
    ids=range(5),
)
def test_a_damaged_model(cli, tmp_path, text, message):
    (tmp_path / "model.txt").write_text(text)
    status, _, errors = cli("import-crfpp", tmp_path / "model.txt", "--output_dir", tmp_path / "model")
    assert status == 2 and message in errors


def test_the_imported_model_gives_the_output_of_crf_test(cli, corpora, tmp_path):
    example = corpora / "crfpp/seg"
    assert cli("import-crfpp", example / "model.txt", "--output_dir", tmp_path / "model")[0] == 0
    expected = (example / "test.expected").read_text(encoding="utf-8")
    assert cli("predict", tmp_path / "model", example / "test.data", "--columns")[1] == expected


@pytest.mark.parametrize(
    ("name", "freq", "cost", "features", "objective", "accuracy"),
    [
        ("seg", 3, 4, 1386, 136.49, 80.33),
        ("basenp", 1, 10, 32_970, 19.70, 94.10),
        ("chunking", 1, 4, 153_482, 94.60, 89.52),
        ("JapaneseNE", 3, 4, 102_799, 81.80, 96.13),
    ],
)
def test_examples(cli, train, corpora, name, freq, cost, features, objective, accuracy):
    example = corpora / "crfpp" / name
    flags = ["--template", example / "template", "--freq", freq, "--cost", cost, "--normalize_text", "false"]
    folder = train(example / "train.data", *flags)
    figures = json.loads((folder / "config.json").read_text(encoding="utf-8"))["training"]
    assert figures["features"] == features
    assert figures["objective"] == pytest.approx(objective, rel=0.01)
    output = cli("predict", folder, example / "test.data", "--columns")[1]
    rows = [line.split("\t") for line in output.split("\n") if line]
    assert 100 * sum(row[-2] == row[-1] for row in rows) / len(rows) == pytest.approx(accuracy, abs=0.3)
