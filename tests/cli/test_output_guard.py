"""What an output may replace. One guard serves every command, so most cases go through the quickest."""

import errno
import io
import json
import os
import shutil
import sys
from pathlib import Path

import pytest

from hf_ner.cli.main import main
from hf_ner.data.atomic import atomic_path

FIXTURES = Path(__file__).parents[1] / "fixtures"
GOLD = '{"text": "in Oslo", "entities": [{"start": 3, "end": 7, "label": "LOC"}]}\n'
ANNOTATE = ("annotate", "raw.txt", "--dictionary", "LOC=places.txt")


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("huggingface_hub.constants.HF_ASSETS_CACHE", str(tmp_path / "cache"))
    Path("raw.txt").write_text("We met in Oslo\n")
    Path("places.txt").write_text("Oslo\n")
    Path("corpus").mkdir()
    for name in ("gold.jsonl", "corpus/train.jsonl", "corpus/test.jsonl"):
        Path(name).write_text(GOLD)


@pytest.fixture
def refused(cli):
    def refused(*words):
        """The last word is the file that must stay as it is."""
        before = Path(words[-1]).read_bytes()
        status, _, errors = cli(*words)
        assert (status, Path(words[-1]).read_bytes()) == (2, before)
        return errors

    return refused


@pytest.mark.parametrize(
    "words",
    [
        (*ANNOTATE, "-o", "raw.txt"),
        (*ANNOTATE, "-o", "places.txt"),
        ("annotate", "corpus", "--dictionary", "LOC=places.txt", "-o", "corpus/train.jsonl"),
        ("convert", "corpus", "--split", "train", "-o", "corpus/test.jsonl"),
        ("convert", "corpus/test.jsonl", "gold.jsonl", "-o", "corpus/../gold.jsonl"),
        ("predict", "model", "raw.txt", "--dictionary", "LOC=places.txt", "-o", "places.txt"),
        ("score", "gold.jsonl", "gold.jsonl", "--train", "corpus", "--html", "corpus/train.jsonl"),
        ("evaluate", "model", "gold.jsonl", "--html", "gold.jsonl"),
    ],
    ids=" ".join,
)
def test_an_input_is_never_replaced(words, refused):
    assert "never replaced" in refused(*words[:-2], "--overwrite", *words[-2:])


@pytest.mark.parametrize("link", [os.symlink, os.link])
def test_nor_through_a_link(link, refused):
    link(Path("gold.jsonl").resolve(), "alias.jsonl")
    link(Path("gold.jsonl").resolve(), "corpus/dev.jsonl")
    assert "never replaced" in refused("convert", "gold.jsonl", "--overwrite", "-o", "alias.jsonl")
    assert "never replaced" in refused("convert", "corpus", "--split", "dev", "--overwrite", "-o", "gold.jsonl")


def test_nor_through_standard_input_or_as_half_of_a_brat_pair(refused, monkeypatch):
    with Path("gold.jsonl").open() as file:
        monkeypatch.setattr(sys, "stdin", file)
        assert "never replaced" in refused("convert", "-", "--overwrite", "-o", "gold.jsonl")
    Path("raw.ann").write_text("T1\tLOC 10 14\tOslo\n")
    assert "never replaced" in refused("convert", "raw.ann", "--overwrite", "-o", "raw.txt")


def test_no_file_of_a_model_is_replaced(trained, refused):
    for path in filter(Path.is_file, Path(trained()).iterdir()):
        assert "a model's file" in refused("predict", trained(), "raw.txt", "--overwrite", "-o", path)
    Path("link.json").symlink_to(Path(trained(), "config.json"))
    assert "a model's file" in refused("convert", "gold.jsonl", "--overwrite", "-o", "link.json")


def test_predictions_replace_their_own_kind_and_labels_only_when_told(cli, trained, refused):
    predict = ("predict", trained(), "--text")
    for text in ("Nothing here.", "We met in Oslo", "Nothing here."):
        assert cli(*predict, text, "-o", "found.jsonl")[0] == 0
        assert json.loads(Path("found.jsonl").read_text())["text"] == text
    cli("convert", "found.jsonl", "-o", "negatives.jsonl")
    assert Path("negatives.jsonl").read_bytes() == Path("found.jsonl").read_bytes()
    for name in ("gold.jsonl", "negatives.jsonl", "places.txt"):
        assert "--overwrite" in refused(*predict, "Hi", "-o", name)
    assert cli(*predict, "Hi", "-o", "gold.jsonl", "--overwrite")[0] == 0
    assert json.loads(Path("gold.jsonl").read_text())["text"] == "Hi"


@pytest.mark.parametrize("attributes", [True, False], ids=["extended attributes", "cache"])
@pytest.mark.parametrize("name", ["out.jsonl", "out.xlsx", "out.csv.gz"])
def test_a_rerun_works_until_its_output_is_edited(name, attributes, cli, refused, monkeypatch):
    if not attributes:
        monkeypatch.delattr(os, "setxattr", raising=False)
        monkeypatch.delattr(os, "getxattr", raising=False)
    Path(name).touch()
    assert [cli(*ANNOTATE, "-o", name)[0] for _ in range(2)] == [0, 0]
    with Path(name).open("ab") as file:
        file.write(GOLD.encode())
    assert "has been changed since" in refused(*ANNOTATE, "-o", name)


def test_an_earlier_output_in_the_input_folder_is_replaced_unless_it_is_read(cli, refused):
    beside = ("convert", "corpus", "--split", "train", "-o", "corpus/copy.conll")
    page = ("score", "corpus", "corpus", "--html", "corpus/report.html")
    assert [cli(*words)[0] for words in (beside, beside, page, page)] == [0] * 4
    assert cli("convert", "gold.jsonl", "-o", "corpus/dev.jsonl")[0] == 0
    assert "never replaced" in refused("convert", "corpus", "--split", "dev", "-o", "corpus/dev.jsonl")


@pytest.mark.parametrize(
    "words",
    [
        ("convert", "texts", "-o", "texts/all.conll"),
        ("convert", "texts", "--to", "label-studio", "-o", "texts/tasks.json"),
        ("annotate", "texts", "--dictionary", "LOC=places.txt", "--whole_files", "-o", "texts/all.jsonl"),
        ("predict", FIXTURES / "classic-2/hmm", "texts", "-o", "texts/all.jsonl"),
        ("split", "texts", "texts"),
    ],
    ids=["convert", "label-studio", "annotate", "predict", "split"],
)
def test_a_rerun_does_not_read_what_it_wrote_into_its_input_folder(words, cli):
    def run():
        status, _, errors = cli(*words)
        assert status == 0, errors
        return {path: path.read_bytes() for path in Path("texts").iterdir()}

    Path("texts").mkdir()
    Path("texts/a.jsonl").write_text("".join(GOLD.replace("in", f"{number} ") for number in range(10)))
    assert run() == run()


@pytest.mark.parametrize("folder", ["texts", "texts/out"])
def test_a_model_among_the_data_is_not_read_as_data(folder, cli):
    Path("texts").mkdir()
    Path("texts/a.jsonl").write_text(GOLD)
    assert cli("train", "--model", "template-crf", "--train", "texts", "-o", folder)[0] == 0
    assert cli("convert", "texts")[1] == GOLD


def test_a_users_file_beside_a_model_is_as_any_other(refused, cli):
    shutil.copytree(FIXTURES / "classic-2/template-crf", "model")
    for name in json.loads(Path("model/config.json").read_text())["files"]:
        assert "a model's file" in refused(*ANNOTATE, "--overwrite", "-o", f"model/{name}")
    Path("model/found.jsonl").write_text(GOLD)
    assert "--overwrite" in refused(*ANNOTATE, "-o", "model/found.jsonl")
    assert cli(*ANNOTATE, "-o", "model/found.jsonl", "--overwrite")[0] == 0


def test_a_rerun_removes_the_draft_of_a_run_that_was_killed(cli):
    unfinished = [atomic_path(name) for name in ("out.jsonl", "other.jsonl")]
    drafts = [writing.__enter__() for writing in unfinished]
    for draft in drafts:
        draft.write_text(GOLD)
    assert cli(*ANNOTATE, "-o", "out.jsonl")[0] == 0
    assert [draft.exists() for draft in drafts] == [False, True]


def test_a_strangers_page_stays(refused):
    Path("index.html").write_text("<p>Mine")
    assert "--overwrite" in refused("score", "gold.jsonl", "gold.jsonl", "--html", "index.html")


@pytest.fixture
def windows_renames(monkeypatch):
    """Windows renames nothing onto a folder."""

    def checked(rename):
        def run(source, target):
            if Path(target).is_dir():
                raise PermissionError(errno.EACCES, "Access is denied")
            return rename(source, target)

        return run

    for name in ("rename", "replace"):
        monkeypatch.setattr(os, name, checked(getattr(os, name)))


@pytest.mark.usefixtures("windows_renames")
def test_a_brat_folder_is_replaced_only_while_it_is_ours(cli):
    Path("brat").mkdir()
    to_brat = ("--to", "brat", "-o", "brat")
    assert cli("convert", "corpus/train.jsonl", "gold.jsonl", *to_brat)[0] == 0
    assert cli("convert", "gold.jsonl", *to_brat)[0] == 0
    assert sorted(path.name for path in Path("brat").glob("*.ann")) == ["1.ann"]
    Path("brat/1.ann").write_text("")
    assert "has been changed" in cli("convert", "gold.jsonl", *to_brat)[2]
    assert "holds the input" in cli("convert", "brat", *to_brat, "--overwrite")[2]
    assert "other files" in cli("convert", "gold.jsonl", "--to", "brat", "-o", "corpus", "--overwrite")[2]
    assert cli("convert", "gold.jsonl", *to_brat, "--overwrite")[0] == 0
    assert "Oslo" in Path("brat/1.ann").read_text() and not list(Path().glob(".*"))


def test_a_folder_comes_back_if_its_successor_cannot_take_its_place(monkeypatch):
    rename = os.rename

    def failing(source, target):
        if str(source).endswith(".partial"):
            raise PermissionError(errno.EACCES, "Access is denied")
        rename(source, target)

    monkeypatch.setattr(os, "rename", failing)
    with pytest.raises(PermissionError), atomic_path("corpus") as draft:
        draft.mkdir()
    assert Path("corpus/train.jsonl").read_text() == GOLD and not list(Path().glob(".*"))


@pytest.mark.parametrize("words", ["inspect a", "inspect a --json", "score a a", "score a a --json", "convert a"])
def test_results_are_utf_8_in_any_locale(words, monkeypatch):
    Path("a").write_text("北 B-地名\n京 I-地名\n", encoding="utf-8")
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(output := io.BytesIO(), encoding="cp1252"))
    assert main(words.split()) == 0
    sys.stdout.flush()
    assert "地名" in output.getvalue().decode()
