import io
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from huggingface_hub import constants
from openpyxl import load_workbook

import hf_ner
from hf_ner.data.output import Output
from hf_ner.inference import resuming
from hf_ner.inference.running import ModelOptions
from hf_ner.modeling.entities import Recognizer

FIXTURES = Path(__file__).parents[1] / "fixtures"
CLASSIC, NEURAL = FIXTURES / "classic-2/template-crf", FIXTURES / "format-3/crf"
TEXTS = [f"Ada Lovelace left {'x ' * (number % 5)}Oslo for Lima {number:03}" for number in range(60)]


@pytest.fixture(autouse=True)
def workspace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(resuming, "CHUNK_CHARACTERS", 550)  # ten of the texts
    monkeypatch.setattr(constants, "HF_ASSETS_CACHE", str(tmp_path / "cache"))
    Path("texts.txt").write_text("\n".join(TEXTS))


@pytest.fixture
def tagged(monkeypatch):
    """The texts that reach a model."""
    texts, forward = [], Recognizer._forward

    def spy(self, documents, **options):
        return forward(self, (texts.append(document.text) or document for document in documents), **options)

    monkeypatch.setattr(Recognizer, "_forward", spy)
    return texts


@pytest.fixture
def interrupt(monkeypatch, cli):
    """Runs a command up to the end of its third chunk."""

    def run(*words):
        write, calls = resuming.Journal._write, []

        def last_write(*arguments):
            calls.append(write(*arguments))
            if len(calls) == 3:
                raise KeyboardInterrupt

        with monkeypatch.context() as patch:
            patch.setattr(resuming.Journal, "_write", last_write)
            assert cli(*words)[0] == 130

    return run


def contents(path):
    if path.is_dir():
        return {file.name: file.read_bytes() for file in path.iterdir()}
    return list(load_workbook(path).active.values) if path.suffix == ".xlsx" else path.read_bytes()


def leftovers():
    return [path for path in Path().rglob("*") if path.name.startswith(".") or path.parent.name == "progress"]


@pytest.mark.parametrize(
    "words",
    [
        *("out.jsonl", "out.json", "new/out.csv.gz", "out.xlsx", "out.parquet", "out.conll", "out --to brat"),
        *("out.json --to label-studio", "out.jsonl --to doccano", "out.jsonl --least_confident 5"),
    ],
)
def test_the_same_command_goes_on_and_writes_the_same(words, cli, interrupt, tagged):
    name, *flags = words.split()
    command = ("predict", NEURAL, "texts.txt", *flags, "-o")
    assert cli(*command, f"whole/{name}")[0] == 0
    interrupt(*command, name)
    assert not Path(name).exists()
    (journal,) = leftovers()
    assert b"LOC" in journal.read_bytes()
    assert not any(word in journal.read_text() for word in ("Lovelace", "Oslo", "Lima"))

    tagged.clear()
    status, _, errors = cli(*command, name)
    assert (status, tagged) == (0, TEXTS[30:])
    assert "Resuming after the 30 texts" in errors
    assert contents(Path(name)) == contents(Path("whole", name))
    assert leftovers() == []


@pytest.mark.parametrize(
    "model", ["format-3/fragments", "format-3/hierarchical", "classic-2/hmm", "classic-2/hmm --nbest 2"]
)
def test_standard_output_resumes_too(model, cli, interrupt):
    name, *flags = model.split()
    command = ("predict", FIXTURES / name, "texts.txt", *flags)
    whole = cli(*command)[1]
    interrupt(*command)
    _, output, errors = cli(*command)
    assert (output, leftovers()) == (whole, [])
    assert "Resuming after" in errors


@pytest.mark.parametrize("change", ["weights", "option", "dictionary", "first text", "nothing but the times"])
def test_a_change_starts_afresh(change, cli, interrupt, tagged):
    shutil.copytree(NEURAL, "model")
    Path("names.txt").write_text("Lima")
    command = ["predict", "model", "texts.txt", "--dictionary", "CITY=names.txt", "-o", "model/out.jsonl"]
    interrupt(*command)
    if change == "weights":
        weights = Path("model/model.safetensors").read_bytes()
        Path("model/model.safetensors").write_bytes(weights[:-4] + bytes([weights[-4] ^ 1]) + weights[-3:])
    elif change == "option":
        command += ["--min_score", "0.5"]
    elif change == "dictionary":
        Path("names.txt").write_text("Oslo")
    elif change == "first text":
        Path("texts.txt").write_text("\n".join(TEXTS).replace("Ada", "Eva", 1))
    else:
        for path in Path().rglob("*"):
            os.utime(path, (0, 0))
    tagged.clear()
    assert cli(*command)[0] == 0
    assert len(tagged) == (30 if change == "nothing but the times" else 60)


@pytest.mark.parametrize("changed", ["names.txt", "model/config.json"])
def test_results_are_not_filed_under_what_changed_after_it_was_loaded(changed, cli, interrupt, tagged, monkeypatch):
    shutil.copytree(CLASSIC, "model")
    Path("names.txt").write_text("Lima")
    command, load = ("predict", "model", "texts.txt", "--dictionary", "CITY=names.txt"), ModelOptions.pipeline

    def load_and_change(*arguments, **options):
        ner = load(*arguments, **options)
        Path(changed).write_text(Path(changed).read_text() + "\n")
        return ner

    with monkeypatch.context() as patch:
        patch.setattr(ModelOptions, "pipeline", load_and_change)
        interrupt(*command)
    tagged.clear()
    assert (cli(*command)[0], tagged) == (0, TEXTS)


def test_dictionaries_from_a_glob_are_not_used_up_by_listing_them():
    Path("names.tsv").write_text("Lima\tCITY")
    hf_ner.predict(CLASSIC, "texts.txt", "out.jsonl", dictionary=Path().glob("*.tsv"), patterns={"NUMBER": r"\d+"})
    assert Path("out.jsonl").read_text().count('"CITY"') == 60


def test_a_hub_model_is_known_by_its_files(monkeypatch, tmp_path):
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    repository = tmp_path / "models--someone--model"
    (repository / "refs").mkdir(parents=True)

    def fingerprint(commit, source):
        shutil.copytree(source, repository / "snapshots" / commit)
        (repository / "refs/main").write_text(commit)
        return resuming.Journal("someone/model", ModelOptions(), "texts.txt", Output("out", "predict"))._fingerprint

    assert fingerprint("a", NEURAL) == fingerprint("b", NEURAL) != fingerprint("c", FIXTURES / "format-2/crf")


def test_a_mended_input_goes_on_from_the_chunk_of_its_mistake(cli, tagged):
    lines = [json.dumps({"text": text}) for text in TEXTS]
    Path("texts.jsonl").write_text("\n".join([*lines[:45], '{"text": 5}', *lines[46:]]))
    command = ("predict", CLASSIC, "texts.jsonl", "-o", "out.jsonl")
    assert "texts.jsonl:46" in cli(*command)[2]
    Path("texts.jsonl").write_text("\n".join(lines))
    tagged.clear()
    assert (cli(*command)[0], tagged) == (0, TEXTS[40:])


@pytest.mark.parametrize("lost", [1, 50], ids=["its line end", "more"])
def test_a_line_that_the_kill_cut_short_is_written_again(lost, cli, interrupt, tagged):
    command = ("predict", CLASSIC, "texts.txt", "-o", "out.jsonl")
    interrupt(*command)
    (journal,) = leftovers()
    journal.write_bytes(journal.read_bytes()[:-lost])
    tagged.clear()
    interrupt(*command)
    assert cli(*command)[0] == 0
    assert tagged == TEXTS[20:]
    assert Path("out.jsonl").read_text() == cli(*command[:3])[1]


def test_a_small_run_reads_no_file_twice_and_keeps_none(cli, monkeypatch):
    Path("texts.txt").write_text("\n".join(TEXTS[:9]))
    monkeypatch.delattr(resuming, "digest")
    monkeypatch.delattr(resuming.Journal, "_write")
    assert cli("predict", CLASSIC, "texts.txt", "-o", "out.jsonl")[0] == 0


@pytest.mark.skipif(sys.platform != "linux", reason="Only there can a file with no name be opened again.")
def test_a_piped_table_is_copied_to_no_file_that_a_kill_could_leave(monkeypatch, tmp_path):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(b"id,text\n1,We met in Oslo\n")))
    seen = []
    rules = hf_ner.Rules({"LOC": ["Oslo"]})
    hf_ner.predict(rules, "-", format="csv", on_tagged=lambda *_: seen.extend(tmp_path.iterdir()))
    assert seen == [tmp_path / "texts.txt"]


def test_a_journal_that_cannot_be_written_stops_nothing(cli):
    Path("cache").touch()
    status, output, errors = cli("predict", CLASSIC, "texts.txt")
    assert (status, len(output.splitlines()), errors.count("cannot resume")) == (0, 60, 1)


def test_chunks_do_not_cut_what_a_model_reads_together(monkeypatch):
    shutil.copytree(NEURAL, "model")
    config = json.loads(Path("model/config.json").read_text())
    Path("model/config.json").write_text(json.dumps(config | {"document_context": True}))
    monkeypatch.setattr("hf_ner.modeling.windows.PASSAGE_WORDS", 70)
    ids = [str(number // 23) for number in range(60)]
    rows = [{"text": text, "document_id": name} for text, name in zip(TEXTS, ids, strict=True)]
    Path("texts.jsonl").write_text("\n".join(map(json.dumps, rows)))
    hf_ner.predict("model", "texts.jsonl", "out.jsonl")

    found = [json.loads(line)["entities"] for line in Path("out.jsonl").read_text().splitlines()]
    ner = hf_ner.load("model")
    written, together, apart = (
        [entity["score"] for entities in results for entity in entities]
        for results in (found, ner(TEXTS, document_ids=ids), ner(TEXTS))
    )
    assert written == pytest.approx(together, abs=1e-5)
    assert written != pytest.approx(apart, abs=1e-5)


def test_an_output_is_known_as_ours_from_the_moment_that_it_appears(monkeypatch):
    replace = Path.replace

    def replace_and_stop(draft, target):
        replace(draft, target)
        if target.name == "out.jsonl":
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Path, "replace", replace_and_stop)
        hf_ner.predict(CLASSIC, "texts.txt", "out.jsonl")
    assert len(Output("out.jsonl", "predict").path.read_text().splitlines()) == 60


@pytest.mark.skipif(sys.platform == "win32", reason="It has no SIGKILL.")
def test_a_process_that_is_killed_outright():
    """It reads a pipe that stays open, so that it cannot finish first."""
    texts = "".join(f"{text} {'x' * 200}\n" for text in TEXTS * 50).encode()
    command = [sys.executable, "-m", "hf_ner", "predict", CLASSIC, "-", "-o", "out.jsonl"]
    with subprocess.Popen(command, stdin=subprocess.PIPE) as process:
        process.stdin.write(texts)  # It returns when all but a pipe's buffer has been read.
        process.kill()
    assert process.returncode == -signal.SIGKILL
    assert not Path("out.jsonl").exists()

    assert b"Resuming after" in subprocess.run(command, input=texts, capture_output=True, check=True).stderr
    assert leftovers() == []
    subprocess.run([*command[:-1], "whole.jsonl"], input=texts, check=True)
    assert Path("out.jsonl").read_bytes() == Path("whole.jsonl").read_bytes()
