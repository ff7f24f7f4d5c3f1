"""Runs the `python` and `bash` blocks of each page in order, with tiny models in place of the Hub's.

`sh` blocks install, launch or benchmark; other tests and the scripts themselves cover those.
"""

import io
import json
import re
import shlex
import shutil
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient
from transformers import AutoTokenizer, BertForTokenClassification

import hf_ner
from hf_ner.cli.main import COMMANDS
from tests import tiny
from tests.llm_server import LlmServer
from tests.serving.servers import started
from tests.shipping.conftest import hub  # noqa: F401

ROOT = Path(__file__).parents[1]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])
HEAVY = "<!-- heavy -->"
SMALL_ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
SERVER = "http://127.0.0.1:8000"
GLINER = "urchade/gliner_multi-v2.1"


@pytest.fixture(scope="module")
def stock(trained, tmp_path_factory):
    """The overfitted softmax model as a stock checkpoint."""
    ours, folder = hf_ner.load(trained("softmax")).model, tmp_path_factory.mktemp("stock")
    ours.encoder.config.update({"id2label": ours.config.id2label, "label2id": ours.config.label2id})
    model = BertForTokenClassification(ours.encoder.config)
    model.bert, model.classifier = ours.encoder, ours.classifier.output
    model.save_pretrained(folder)
    AutoTokenizer.from_pretrained(trained("softmax")).save_pretrained(folder)
    return str(folder)


@pytest.fixture(autouse=True)
def tiny_sample(tmp_path_factory, monkeypatch):
    """In place of the bundled sample, what the tiny models know."""
    folder = tmp_path_factory.mktemp("sample")
    rows = "".join(json.dumps(tiny.example(marked)) + "\n" for marked in tiny.sentences("crf"))
    for split in ("train", "validation", "test"):
        (folder / f"{split}.jsonl").write_text(rows)
    monkeypatch.setattr("hf_ner.data.sample.sample_path", lambda: str(folder))
    return folder


@pytest.fixture(scope="module")
def llm():
    """In place of a language model, a server that knows the names of the tiny sentences."""
    rows = map(tiny.example, tiny.sentences("crf"))
    names = {row["text"][start:end]: label for row in rows for start, end, label in tiny.triples(row["entities"])}
    with LlmServer(names) as server:
        yield server


@pytest.fixture
def with_tiny_models(encoder, stock, trained, llm, is_heavy, tmp_path_factory):
    def swap(code):
        code = code.replace("http://127.0.0.1:8080/v1", llm.url)
        if is_heavy and GLINER in code:
            code = code.replace(GLINER, tiny.save_gliner(tmp_path_factory.mktemp("gliner")))
        code = re.sub("google-bert/bert-base-(cased|chinese)", encoder, code).replace("dslim/bert-base-NER", stock)
        code = code.replace("stride=128", "stride=8")  # The tiny encoder reads 32 subwords.
        return code.replace(SMALL_ENCODER, trained())

    return swap


@pytest.fixture
def workspace(page, tmp_path, monkeypatch, trained, cli):
    """A newcomer's pages start in an empty folder. The reference takes a model and labelled files for granted."""
    monkeypatch.chdir(tmp_path)
    if page.parent.name != "guide" and page.parent != ROOT:
        write_model_and_data(trained, cli)


def write_model_and_data(trained, cli):
    shutil.copytree(trained(), "out")
    rows = [tiny.example(marked) for marked in tiny.sentences("crf")[:4]]
    Path("export.json").write_text(json.dumps(rows))
    for name in ("train", "dev", "test"):
        assert cli("convert", "export.json", "--to", "conll", "-o", f"{name}.conll")[0] == 0


@pytest.fixture(autouse=True)
def clusters(request):
    """Left to a page's examples, Ray and Spark would listen on every address."""
    given = getattr(request.node, "callspec", None)
    if given and given.params.get("is_heavy") and given.params["page"].name == "clusters.md":
        request.getfixturevalue("local_ray")
        request.getfixturevalue("local_spark")


@pytest.fixture
def serve():
    """Starts `hf-ner serve` on a free port until the page ends, and returns its address."""
    with ExitStack() as servers:
        yield lambda line: servers.enter_context(started(sys.executable, "-m", "hf_ner", *shlex.split(line)[1:])).url


def variants(page):
    """A block after `<!-- heavy -->` needs a large library, and runs only in the page's heavy variant."""
    name = str(page.relative_to(ROOT))
    yield pytest.param(page, False, id=name)
    if HEAVY in page.read_text(encoding="utf-8"):
        yield pytest.param(page, True, id=f"{name}, heavy", marks=pytest.mark.heavy)


def run_command(line, cli, monkeypatch):
    """`hf-ner` runs in this process, which has torch imported already. The shell does the rest."""
    line = re.sub(r"^python\b", shlex.quote(sys.executable), line)
    before, found, command = line.partition("hf-ner ")
    if not found or before:
        output = subprocess.run(before.rstrip(" |"), shell=True, check=True, capture_output=True).stdout
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(output)))
    if found:
        command, _, target = command.partition(" > ")
        status, output, errors = cli(*shlex.split(command, comments=True))
        assert status == 0, f"{line}\n{errors}"
        if target:
            Path(target).write_text(output)


@pytest.mark.parametrize(("page", "is_heavy"), [variant for page in PAGES for variant in variants(page)])
@pytest.mark.usefixtures("workspace", "hub")
def test_examples_run_and_links_lead_somewhere(page, is_heavy, with_tiny_models, cli, serve, monkeypatch):
    text = page.read_text(encoding="utf-8")
    for target in re.findall(r"\]\((?!https?:)([^)#]+)", text):
        assert (page.parent / target).exists(), target
    text, names, address = with_tiny_models(text), {}, SERVER
    for heavy, language, code in re.findall(rf"(?ms)^({HEAVY}\s+)?```(python|bash)\n(.*?)^```", text):
        if heavy and not is_heavy:
            continue
        if code.startswith("hf-ner serve "):
            address = serve(code)
            continue
        code = code.replace(SERVER, address)
        if language == "python":
            exec(compile(code, page.name, "exec"), names)
        else:
            for line in code.replace("\\\n", " ").splitlines():
                run_command(line, cli, monkeypatch)


def test_the_notebook_runs_and_shows_entities_in_colour(trained, tiny_sample, tmp_path):
    source = (ROOT / "docs/tour.ipynb").read_text(encoding="utf-8")
    notebook = nbformat.reads(source.replace(SMALL_ENCODER, Path(trained()).as_posix()), as_version=4)
    swap = f"import hf_ner.data.sample; hf_ner.data.sample.sample_path = lambda: {str(tiny_sample)!r}"
    notebook.cells.insert(0, nbformat.v4.new_code_cell(swap))
    NotebookClient(notebook, resources={"metadata": {"path": tmp_path}}).execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert any("<small>YEAR</small></mark>" in output.get("data", {}).get("text/html", "") for output in outputs)


def test_the_reference_lists_every_command_and_public_name():
    commands = re.findall(r"(?m)^\| `([\w-]+)", (ROOT / "docs/reference.md").read_text(encoding="utf-8"))
    names = re.findall(r"(?m)^::: hf_ner\.(\w+)$", (ROOT / "docs/api.md").read_text(encoding="utf-8"))
    assert set(commands) >= set(COMMANDS)
    assert set(names) == set(hf_ner.__all__)
