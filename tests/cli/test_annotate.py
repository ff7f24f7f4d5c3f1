import csv
import json
import subprocess
import sys
from pathlib import Path

import pytest

import hf_ner
from hf_ner.data.reading import read_examples

RULES = ("--dictionary", "names.tsv", "--dictionary", "PER=people.txt", "--patterns", "patterns.yaml")


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("raw.txt").write_text("Ada left New York in 1952.\n\nada, 北京\nNothing.\n", encoding="utf-8")
    Path("names.tsv").write_text("New York\tLOC\nYork\tLOC\n北京\tLOC\n", encoding="utf-8")
    Path("people.txt").write_text("Ada\n")
    Path("patterns.yaml").write_text(r"YEAR: '\b\d{4}\b'")


def surfaces(output):
    records = map(json.loads, output.splitlines())
    return [[record["text"][e["start"] : e["end"]] for e in record["entities"]] for record in records]


def test_writes_partial_labels_for_each_line(cli):
    status, output, errors = cli("annotate", "raw.txt", *RULES)
    assert status == 0 and surfaces(output) == [["Ada", "New York", "1952"], [], ["北京"], []]
    assert output.splitlines()[2] == (
        '{"text": "ada, 北京", "entities": [{"start": 5, "end": 7, "label": "LOC"}], "partial": true}'
    )
    assert "Labelled 2 of 4 texts: 2 LOC, 1 PER, 1 YEAR." in errors


def test_options(cli):
    output = cli("annotate", "raw.txt", *RULES, "--ignore_case", "--keep_nested", "--skip_unmatched")[1]
    assert surfaces(output) == [["Ada", "New York", "York", "1952"], ["ada", "北京"]]
    assert cli("annotate", "raw.txt", *RULES, "--complete_for", "YEAR", "-o", "out.jsonl")[:2] == (0, "")
    assert [example.complete_for for example in read_examples("out.jsonl")] == [("YEAR",)] * 4


def test_takes_the_training_split_and_keeps_other_fields(cli):
    Path("data").mkdir()
    for split in ("train", "test"):
        Path(f"data/{split}.jsonl").write_text(json.dumps({"id": split, "text": "Ada", "page": 3}))
    record = json.loads(cli("annotate", "data", *RULES)[1])
    assert (record["id"], record["page"]) == ("train", 3)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ((), "Give --dictionary, --patterns or both"),
        (("--dictionary", "people.txt"), "people.txt:1: 'Ada' has no type"),
        (("--patterns", "names.tsv"), "names.tsv:1: "),
        ((*RULES, "--complete_for", "year"), "names 'year', but the rules' types are LOC, PER, YEAR"),
        ((*RULES, "-o", "raw.txt"), "is the input itself"),
        ((*RULES, "-o", "names.tsv", "--overwrite"), "is the input itself"),
    ],
)
def test_mistakes(cli, flags, message):
    status, output, errors = cli("annotate", "raw.txt", *flags)
    assert (status, output) == (2, "") and message in errors


def test_the_function_counts_what_it_labels():
    counts = hf_ner.annotate("raw.txt", "out.jsonl", dictionary="PER=people.txt", patterns="patterns.yaml")
    assert counts == {"PER": 1, "YEAR": 1}
    assert surfaces(Path("out.jsonl").read_text(encoding="utf-8")) == [["Ada", "1952"], [], [], []]


def test_complete_for_adds_up(cli):
    output = cli("annotate", "raw.txt", *RULES, "--complete_for", "YEAR", "--complete_for", "PER,LOC")[1]
    assert sorted(json.loads(output.splitlines()[0])["complete_for"]) == ["LOC", "PER", "YEAR"]


def test_a_file_of_the_input_folder_is_never_replaced(cli):
    Path("corpus").mkdir()
    (gold := Path("corpus/train.conll")).write_text("Ada\tB-PER\nleft\tO\n")
    status, _, errors = cli("annotate", "corpus", *RULES, "-o", gold, "--overwrite")
    assert status == 2 and "never replaced" in errors and gold.read_text() == "Ada\tB-PER\nleft\tO\n"


def test_the_extension_decides_the_format(cli):
    assert cli("annotate", "raw.txt", *RULES, "-o", "out.csv")[0] == 0
    with Path("out.csv").open(encoding="utf-8-sig") as file:
        assert [row["word"] for row in csv.DictReader(file) if row["word"]] == ["Ada", "New York", "1952", "北京"]


def test_reads_stdin_without_importing_torch():
    code = "import sys; from hf_ner.cli.main import main; sys.exit(main() or 'torch' in sys.modules)"
    command = [sys.executable, "-c", code, "annotate", "-", *RULES]
    done = subprocess.run(command, input="in York\n", capture_output=True, text=True, check=True)
    assert surfaces(done.stdout) == [["York"]]
