import io
import json
import logging
import os
import subprocess
import sys
from pathlib import Path

import pytest

from hf_ner.cli.main import main

GOLD = "Ada B-PER\nleft O\nNew B-LOC\nYork I-LOC\n. O\n\nHi O\n, O\nOslo B-LOC\n! O\n"
RAW_PREDICTIONS = [
    {"text": "Ada left New York.", "entities": [{"start": 9, "end": 17, "label": "LOC", "score": 0.875}]},
    {"text": "Hi, Oslo!", "entities": [{"start": 4, "end": 8, "label": "LOC", "score": 0.5}]},
]


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    # `main` points this logger at a stderr that closes with the test.
    monkeypatch.setattr(logging.getLogger("hf_ner"), "handlers", [])
    write("gold.conll", GOLD)
    write("predicted.jsonl", "".join(json.dumps(row) + "\n" for row in RAW_PREDICTIONS))


@pytest.fixture
def score(capsys):
    def run(*arguments):
        assert main(["score", *map(str, arguments), "--json"]) == 0
        output = capsys.readouterr()
        run.stderr = output.err
        return json.loads(output.out)

    return run


def write(name, text):
    Path(name).write_text(text, encoding="utf-8")
    return name


def test_tokenised_gold_lines_up_with_predictions_on_raw_text(score):
    report = score("gold.conll", "predicted.jsonl")
    assert [report[key] for key in ("precision", "recall", "f1", "macro_f1", "support")] == [1, 2 / 3, 0.8, 0.5, 3]
    assert report["per_label"]["LOC"]["f1"] == 1


def test_tables_go_to_stdout_and_the_page_to_its_file(capsys):
    assert main(["score", "gold.conll", "predicted.jsonl", "--html", "out/report.html"]) == 0
    output = capsys.readouterr()
    assert output.out.startswith("type ")
    assert "seqeval F1 80.00" in output.out
    assert "report.html" in output.err
    page = Path("out/report.html").read_text(encoding="utf-8")
    assert "predicted.jsonl against gold.conll" in page
    assert "score 0.875" in page


@pytest.mark.parametrize(
    ("name", "message"), [("gold.conll", "the input itself"), (".", "is a folder"), ("a.csv", "End it in .html")]
)
def test_the_page_does_not_replace_data(name, message, capsys):
    assert main(["score", "gold.conll", "predicted.jsonl", "--html", name]) == 2
    assert message in capsys.readouterr().err
    assert Path("gold.conll").read_text(encoding="utf-8") == GOLD


def test_a_stray_inside_tag_is_repaired_and_counted_unless_strict(score):
    stray = write("stray.conll", GOLD.replace("New B-LOC", "New I-LOC"))
    assert score("gold.conll", stray)["f1"] == 1
    assert "repaired" in score.stderr
    assert score("gold.conll", stray, "--strict")["correct"] == 2
    assert score(stray, "gold.conll", "--strict")["support"] == 3


def test_strict_where_the_only_prediction_is_ill_formed(score):
    gold, stray = write("g.conll", "New B-LOC\nYork I-LOC\n"), write("p.conll", "New I-LOC\nYork I-LOC\n")
    assert (score(gold, stray)["f1"], score(gold, stray, "--strict")["f1"]) == (1, 0)


def test_a_system_that_finds_nothing_scores_zero(score):
    nothing = write("nothing.conll", "".join(f"{line.split()[0]} O\n" if line else "\n" for line in GOLD.splitlines()))
    assert score("gold.conll", nothing)["errors"]["missed"] == 3


def test_gold_and_predictions_in_one_file_as_for_conlleval(score):
    both = write("both.txt", "Ada B-PER B-PER\nleft O O\nOslo B-LOC B-PER\n")
    assert score(both, both, "--tag_column", "2", "--predicted_tag_column", "3")["errors"]["wrong_type"] == 1


def test_reading_flags_reach_column_predictions_but_not_those_of_predict(score):
    Path("gold.conll").write_text(GOLD, encoding="utf-16-le")
    flags = ["--encoding", "utf-16-le", "--format", "conll", "--tag_column", "2"]
    assert score("gold.conll", "gold.conll", *flags)["f1"] == 1
    assert score("gold.conll", "predicted.jsonl", *flags)["f1"] == 0.8


def test_predictions_from_stdin(score, monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(Path("predicted.jsonl").read_bytes())))
    assert score("gold.conll", "-")["f1"] == 0.8


def test_a_folder_gives_its_test_split_to_score_and_its_training_split_to_train(score):
    Path("data").mkdir()
    write("data/test.conll", GOLD)
    write("data/train.conll", "in O\nOslo B-LOC\n")
    by_seen = score("data", "predicted.jsonl", "--train", "data")["by_seen"]
    assert (by_seen["seen"]["support"], by_seen["unseen"]["support"]) == (1, 2)
    assert score("data", "data", "--split", "train")["support"] == 1


def test_hierarchy(score):
    swapped = write("swapped.conll", GOLD.replace("B-PER", "B-LOC"))
    levels = score("gold.conll", swapped, "--hierarchy", write("tree.yaml", "NAME: [PER, LOC]\n"))["by_level"]
    assert (levels["1"]["f1"], levels["2"]["f1"]) == (1, 2 / 3)


def test_paired_test(score):
    comparison = score("gold.conll", "gold.conll", "--against", "predicted.jsonl")["comparison"]
    assert (comparison["against"], comparison["f1"], comparison["p_value"]) == ("predicted.jsonl", 0.8, 1)
    assert comparison["difference"] == pytest.approx(0.2)


def test_types_spelled_differently_are_pointed_out(score):
    score("gold.conll", write("other.conll", GOLD.replace("PER", "PERSON")))
    assert "['PERSON'], and only the gold data has ['PER']" in score.stderr
    score("gold.conll", "predicted.jsonl")
    assert "spelled" not in score.stderr


def test_files_that_do_not_line_up(capsys):
    assert main(["score", "gold.conll", write("other.conll", GOLD.replace("Oslo", "Osaka"))]) == 2
    output = capsys.readouterr()
    assert output.out == ""
    for part in ["gold.conll:7", "Hi , Oslo !", "other.conll:7", "Hi , Osaka !"]:
        assert part in output.err


def test_nothing_heavy_is_imported():
    code = (
        "import sys; from hf_ner.cli.main import main;"
        "assert main(['score', 'gold.conll', 'predicted.jsonl', '--html', 'report.html']) == 0;"
        "assert not {'torch', 'transformers', 'datasets', 'evaluate', 'sklearn', 'pandas'} & sys.modules.keys()"
    )
    subprocess.run([sys.executable, "-c", code], check=True, capture_output=True)


@pytest.mark.skipif("HF_NER_CORPORA" not in os.environ, reason="needs the corpora in HF_NER_CORPORA")
def test_the_published_scores_of_two_wnut17_submissions(score):
    folder = Path(os.environ["HF_NER_CORPORA"], "wnut17")
    first, second = folder / "submissions/uh_ritual", folder / "submissions/spinningbytes.txt"
    report = score(folder / "emerging.test.annotated", first, "--against", second)
    figures = report["f1"], report["seqeval"]["f1"], report["comparison"]["f1"]
    assert [round(100 * f1, 2) for f1 in figures] == [41.86, 41.86, 40.78]


def test_flags_that_name_files_add_up(score):
    train = ["--train", write("a.conll", "Ada B-PER\n"), "--train", write("b.conll", "Oslo B-LOC\n")]
    trees = ["--hierarchy", write("a.yaml", "NAME: [PER]\n"), "--hierarchy", write("b.yaml", "NAME: [LOC]\n")]
    others = ["--against", "predicted.jsonl", "--against", "gold.conll"]
    report = score("gold.conll", "gold.conll", *train, *trees, *others)
    assert (report["by_seen"]["seen"]["support"], report["by_level"]["1"]["types"]) == (2, 1)
    assert [test["f1"] for test in report["comparisons"]] == [0.8, 1]
