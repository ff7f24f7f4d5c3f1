import inspect
import itertools
import json
import os
import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from transformers import BertJapaneseTokenizer, pipeline

import hf_ner
from hf_ner import NerError
from hf_ner.kernels import encoders
from hf_ner.modeling.entities import Recognizer
from hf_ner.models.classes import MODELS
from hf_ner.shipping import onnx_graph, onnx_int8
from hf_ner.shipping.export import export_onnx, write_export
from hf_ner.shipping.saving import EXPORT_VERSION
from hf_ner.taggers import runner
from hf_ner.taggers.runner import Graph
from tests import tiny
from tests.shipping.test_stock import save_stock

TEXTS = ["Oslo", "x " * 16 + "Zqk", "Ada Lovelace left Zqkw for New York. " * 12, "我住在北京市。", ""]


@pytest.fixture(scope="module")
def validation(tmp_path_factory):
    path = tmp_path_factory.mktemp("data") / "validation.jsonl"
    path.write_text("".join(json.dumps(tiny.example(sentence)) + "\n" for sentence in tiny.sentences("crf")))
    return path


@pytest.fixture(scope="module")
def exported(trained, validation, tmp_path_factory):
    """An int8 export. Tests share it, and must not change it."""
    out = tmp_path_factory.mktemp("exported") / "onnx"
    export_onnx(trained(), out, int8=True, validation=validation)
    return out


@pytest.fixture(scope="module")
def graph(trained):
    return onnx_graph.trace(hf_ner.load(trained(), dtype="float32").model)


@pytest.fixture
def traced_once(graph, monkeypatch):
    """Tracing is the slow step, and gives the same graph of the trained model every time."""
    monkeypatch.setattr(onnx_graph, "trace", lambda model: graph)


def assert_same_entities(found, expected, tolerance=1e-3):
    assert any(expected)
    assert list(map(tiny.triples, found)) == list(map(tiny.triples, expected))
    scores = [[entity["score"] for entities in result for entity in entities] for result in (found, expected)]
    assert scores[0] == pytest.approx(scores[1], abs=tolerance)


ALONE = """
import json, sys

class OnlyTheThree:
    def find_spec(self, name, path, target=None):
        if name.partition(".")[0] not in {"runner", "numpy", "onnxruntime", "tokenizers", *sys.stdlib_module_names}:
            raise ModuleNotFoundError(name)

sys.meta_path.insert(0, OnlyTheThree())
sys.path.insert(0, sys.argv[1])
from runner import Runner

texts, options = json.load(sys.stdin)
print(json.dumps(Runner(threads=int(sys.argv[2]))(texts, **options)))
"""


def python(*words, stdin=b""):
    return subprocess.run([sys.executable, "-IB", *map(str, words)], input=stdin, capture_output=True, check=False)


def as_expected(output):
    return json.loads(output, parse_float=lambda number: pytest.approx(float(number), abs=1e-6))


def run_alone(folder, texts, options):
    """What the folder's runner finds, in a process that can import no other library than its three."""
    result = python("-c", ALONE, folder, torch.get_num_threads(), stdin=json.dumps([texts, options]).encode())
    assert result.returncode == 0, result.stderr.decode()
    return as_expected(result.stdout)


SETTINGS = {
    "crf": {"word_rule": "characters", "character_embedding": True},
    "softmax": {"pooling": "mean", "boundary_embedding": True},
    "span": {"pooling": "last"},
    "hierarchical": {"word_rule": "characters", "character_embedding": True},
    "layered": {"mixed_layers": 2},
}


@pytest.mark.parametrize("head", [*tiny.HEADS, "stock"])
def test_an_export_is_its_original_at_any_length_and_batch_size(head, tmp_path):
    encoder = tiny.save_encoder(tmp_path / "encoder", num_hidden_layers=2 if head == "layered" else 1)
    if head == "stock":
        # Rotary positions, and a sliding window that is wider than the traced batch.
        settings = {"cls_token_id": 2, "sep_token_id": 3, "num_hidden_layers": 2, "local_attention": 16}
        save_stock(tmp_path / "model", encoder, model_type="modernbert", initializer_range=0.2, **settings)
    else:
        model = MODELS[head].from_encoder_pretrained(encoder, labels=["a-b", "a-c", "d"], **SETTINGS.get(head, {}))
        for name, weight in model.named_parameters():
            if not name.startswith("encoder."):
                torch.nn.init.normal_(weight, std=0.2)
        model.save_pretrained(tmp_path / "model")
    export_onnx(tmp_path / "model", tmp_path / "onnx")
    expected, ner = hf_ner.load(tmp_path / "model")(TEXTS), hf_ner.load(tmp_path / "onnx")
    assert_same_entities(ner(TEXTS), expected)
    assert_same_entities(ner(TEXTS, batch_size=1), expected)
    words = [["Ada-Lovelace", "left", "NEW", "York."] * 3]
    given = [each(words, is_split_into_words=True) for each in (ner, hf_ner.load(tmp_path / "model"))]
    assert_same_entities([*given[0], *expected], [*given[1], *expected])
    options = {"min_score": 0.1, "near_misses": 0.05}
    assert run_alone(tmp_path / "onnx", TEXTS, options) == json.loads(json.dumps(ner(TEXTS, **options)))
    assert not [file.name for file in (tmp_path / "onnx").iterdir() if os.fsencode(tmp_path) in file.read_bytes()]


FIXTURES = Path(__file__).parents[1] / "fixtures"
RELEASED = [(hf_ner.load, folder) for folder in sorted(FIXTURES.glob("onnx-*/*"))]
RELEASED += [(runner.Runner, file.parent) for file in sorted(FIXTURES.glob(f"onnx-{EXPORT_VERSION}/*/runner.json"))]


def test_the_present_format_has_fixtures():
    assert runner.Runner in dict(RELEASED)


@pytest.mark.parametrize(
    ("load", "folder"), RELEASED, ids=lambda value: "/".join(getattr(value, "parts", ())[-2:]) or None
)
def test_an_export_of_an_earlier_release_predicts_what_it_did(load, folder):
    rows = [json.loads(line) for line in (folder / "predictions.jsonl").read_text(encoding="utf-8").splitlines()]
    ner, texts = load(folder), [row["text"] for row in rows]
    for row, key in itertools.product(rows, ("entities", "as_words_of_one_document")):
        # The pipeline no longer returns an entity that is invisible, whichever model finds it.
        row[key] = [entity for entity in row[key] if entity["word"] != "\u200b"]
    assert_same_entities(ner(texts), [row["entities"] for row in rows])
    found = ner([text.split() for text in texts], is_split_into_words=True, document_ids=[0] * len(rows))
    assert_same_entities(found, [row["as_words_of_one_document"] for row in rows])


def test_a_comparison_on_partial_labels_is_not_called_f1(trained, validation, traced_once, cli, tmp_path):
    output = cli("export", trained(), tmp_path / "onnx", "--validation", validation, "--partial")[1]
    for text in (output, (tmp_path / "onnx/README.md").read_text()):
        assert "partial labels is 100.00" in text and "F1" not in text


def test_an_export_is_compared_with_its_original_in_fp32(trained, validation, traced_once, tmp_path, monkeypatch):
    asked = []
    monkeypatch.setattr(encoders, "fast_forward", lambda network, allows_bf16: asked.append(allows_bf16))
    assert export_onnx(trained(), tmp_path, validation=validation, max_f1_loss=0).agreement == 1
    assert set(asked) == {False}


def test_int8_is_smaller_and_finds_the_same(trained, exported, traced_once, tmp_path):
    texts = [tiny.example(sentence)["text"] for sentence in tiny.sentences("crf")]
    assert_same_entities(hf_ner.load(exported)(texts), hf_ner.load(trained())(texts), tolerance=0.02)
    export_onnx(trained(), tmp_path)
    assert (exported / "model.onnx").stat().st_size < 0.6 * (tmp_path / "model.onnx").stat().st_size


@pytest.mark.parametrize("kind", ["roberta", "distilbert", "mixed"])
def test_int8_layers_bear_outlying_channels_and_fit_avx2(kind, tmp_path):
    settings = {"num_hidden_layers": 2, "initializer_range": 0.1}
    encoder = tiny.save_encoder(tmp_path / "encoder", **settings)
    if kind == "mixed":
        model = MODELS["crf"].from_encoder_pretrained(encoder, labels=["a", "b"], pooling="mean", mixed_layers=2).eval()
        model.classifier.layer_mix.data[0] = 1
    else:
        save_stock(tmp_path / "model", encoder, model_type=kind, max_position_embeddings=64, **settings)
        model = hf_ner.load(tmp_path / "model").model
    with torch.no_grad():
        for module in model.modules():
            if isinstance(module, torch.nn.Linear | torch.nn.LayerNorm):
                module.bias.normal_(std=0.2)
        for layer in onnx_graph._layers(model):  # as real encoders have
            layer.first_norm.bias[3], layer.widen.weight[:, 3] = 60, layer.widen.weight[:, 3] / 60
            layer.narrow.bias[3] = -60
    (folder := tmp_path / "onnx").mkdir()
    write_export(model, folder, int8=True)
    inputs = onnx_graph._random_batch(model, [30, 7, 12])
    (found,) = Graph(folder / "model.onnx")({name: tensor.numpy() for name, tensor in inputs.items()})
    expected = onnx_graph._WordFeatures(model)(**inputs).detach().numpy()
    assert 0 < np.abs(found - expected).mean() < 0.05 * expected.std(0).mean()

    # Without VNNI, two products of bytes are added in 16 bits.
    products = [node for node in onnx_graph.ir.load(folder / "model.onnx").graph if "Integer" in node.op_type]
    assert len(products) == 8
    assert 2 * 255 * max(np.abs(node.inputs[1].const_value.numpy().astype(int)).max() for node in products) < 2**15


def test_int8_does_not_depend_on_the_batch_or_the_threads(exported, monkeypatch):
    ner, texts = hf_ner.load(exported, aggregation_strategy="none", ignore_labels=[]), TEXTS * 3
    alone = [ner(text) for text in texts]
    monkeypatch.setattr(torch, "get_num_threads", lambda: 2)
    ner = hf_ner.load(exported, aggregation_strategy="none", ignore_labels=[])
    monkeypatch.setattr(runner, "_NARROWEST_SHARED", 0)
    for count in (2, len(texts)):  # The threads share a batch, and then take one each.
        for found, expected in zip(ner(texts[:count]), alone, strict=False):
            assert found == [row | {"score": pytest.approx(row["score"], abs=1e-5)} for row in expected]


def test_the_folder_holds_no_local_path_and_no_pickle(trained, exported):
    assert {file.suffix for file in exported.iterdir()} == {".json", ".md", ".onnx", ".py", ".safetensors"}
    contents = b"".join(file.read_bytes() for file in exported.iterdir())
    for path in (Path(trained()).parent, Path(hf_ner.__file__).parent, Path(torch.__file__).parents[1]):
        assert os.fsencode(path) not in contents


def test_commands(trained, validation, traced_once, cli, tmp_path):
    status, output, _ = cli("export", trained(), tmp_path / "onnx", "--int8", "--validation", validation)
    assert status == 0 and "100.00 for the original and 100.00 for the export" in output
    assert json.loads(cli("evaluate", tmp_path / "onnx", validation, "--json")[1])["f1"] == 1
    record = json.loads(cli("predict", tmp_path / "onnx", "--text", "We met in Oslo")[1])
    assert tiny.triples(record["entities"]) == [(10, 14, "LOC")]


def test_the_runner_is_a_command(exported):
    texts, script = ["We met in Oslo", "", "我住在北京市。"], exported / "runner.py"
    expected = [
        {"text": text, "entities": each} for text, each in zip(texts, hf_ner.load(exported)(texts), strict=True)
    ]
    assert expected[0]["entities"]
    for result in python(script, *texts), python(script, stdin="\r\n".join(texts).encode("utf-8-sig")):
        assert list(map(as_expected, result.stdout.splitlines())) == expected
    result = python(script, stdin="Tromsø".encode("latin-1"))
    assert result.returncode == 2 and b"not in UTF-8" in result.stderr and b"Traceback" not in result.stderr


def test_the_runner_runs_on_tokenizers_1(exported, tokenizers_1):
    program = f"import sys; sys.path.insert(0, {str(tokenizers_1)!r})\n{ALONE}"
    result = python("-c", program, exported, 1, stdin=json.dumps([TEXTS, {}]).encode())
    assert result.returncode == 0, result.stderr.decode()
    assert as_expected(result.stdout) == hf_ner.load(exported)(TEXTS)


def test_predict_opens_an_export_without_torch(exported):
    program = "import sys; from hf_ner.cli.main import main; sys.exit(main() or 'torch' in sys.modules)"
    command = [sys.executable, "-c", program, "predict", exported, "--text", "We met in Oslo"]
    (found,) = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)["entities"]
    (expected,) = hf_ner.load(exported)("We met in Oslo")
    assert (found["word"], found["score"]) == ("Oslo", pytest.approx(expected["score"]))


def test_the_runner_is_the_code_that_load_runs(exported):
    source, tagger = (exported / "runner.py").read_text(encoding="utf-8"), hf_ner.load(exported).tagger
    for part in (Recognizer, *type(tagger).__mro__[:2], type(tagger.text_encoder), type(tagger.decoder)):
        assert inspect.getsource(part) in source
    assert "PointerDecoder" not in source


def test_a_tokenizer_in_python_exports_without_a_runner(trained, traced_once, tmp_path, caplog):
    model = hf_ner.load(trained(), dtype="float32").model
    (tmp_path / "vocab.txt").write_text("\n".join(sorted(vocabulary := model.tokenizer.vocab, key=vocabulary.get)))
    model.tokenizer = BertJapaneseTokenizer(tmp_path / "vocab.txt", do_lower_case=True)
    model.save_pretrained(tmp_path / "model")
    export_onnx(tmp_path / "model", tmp_path / "onnx")
    assert "needs hf_ner.load" in caplog.text and not (tmp_path / "onnx/runner.py").exists()
    assert_same_entities(hf_ner.load(tmp_path / "onnx")(TEXTS), hf_ner.load(tmp_path / "model")(TEXTS))


def test_a_ruined_export_is_refused_and_the_earlier_one_stays(trained, exported, traced_once, tmp_path, monkeypatch):
    out = shutil.copytree(exported, tmp_path / "onnx")
    rounded = onnx_int8._rounded
    monkeypatch.setattr(onnx_int8, "_rounded", lambda matrix, **options: rounded(0 * matrix, **options))
    data = tiny.dataset(*tiny.sentences("crf"))
    with pytest.raises(NerError, match=r"100\.00 for the original and \d?\d\.\d\d for the export"):
        export_onnx(trained(), out, int8=True, validation=data, overwrite=True)
    assert list(tmp_path.iterdir()) == [out]
    assert (out / "model.onnx").read_bytes() == (exported / "model.onnx").read_bytes()


def test_a_graph_that_is_unlike_the_model_is_refused(trained, traced_once, tmp_path):
    model = hf_ner.load(trained()).model
    model.config.pooling = "last"
    model.save_pretrained(tmp_path / "model")
    with pytest.raises(NerError, match="not like the original"):
        export_onnx(tmp_path / "model", tmp_path / "onnx")
    assert [file.name for file in tmp_path.iterdir()] == ["model"]


def test_int8_needs_data_that_proves_something(trained, tmp_path):
    with pytest.raises(NerError, match="--validation"):
        export_onnx(trained(), tmp_path / "onnx", int8=True)
    with pytest.raises(NerError, match="prove nothing"):
        export_onnx(trained(), tmp_path / "onnx", int8=True, validation=tiny.dataset("[Nothing|THING] here."))
    assert not list(tmp_path.iterdir())


def test_only_an_export_is_overwritten_and_only_on_request(trained, exported, traced_once, tmp_path):
    out = shutil.copytree(exported, tmp_path / "onnx")
    with pytest.raises(NerError, match="--overwrite"):
        export_onnx(trained(), out)
    model = shutil.copytree(trained(), tmp_path / "model")
    with pytest.raises(NerError, match="not an ONNX export"):
        export_onnx(model, model, overwrite=True)
    (out / "notes.txt").write_text("mine")
    export_onnx(trained(), out, overwrite=True)
    assert (out / "notes.txt").read_text() == "mine"
    assert json.loads((out / "config.json").read_text())["precision"] == "fp32"
    assert sorted(tmp_path.iterdir()) == [model, out]


def test_weights_too_large_for_one_file_load_from_the_hubs_cache(trained, traced_once, tmp_path, monkeypatch):
    monkeypatch.setattr(onnx_graph, "_MAX_INLINE_BYTES", 0)
    export_onnx(trained(), tmp_path / "blobs")
    assert (tmp_path / "blobs" / "model.onnx.data").stat().st_size
    # The cache links each name in a snapshot to a blob with another name.
    (tmp_path / "snapshot").mkdir()
    for number, file in enumerate(sorted((tmp_path / "blobs").iterdir())):
        (tmp_path / "snapshot" / file.name).symlink_to(file.rename(file.with_name(str(number))))
    assert_same_entities(hf_ner.load(tmp_path / "snapshot")(TEXTS), hf_ner.load(trained())(TEXTS))


def test_push_uploads_the_export_and_nothing_beside_it(exported, hub, cli, tmp_path):
    (shutil.copytree(exported, tmp_path / "onnx") / "private.txt").touch()
    assert cli("push", tmp_path / "onnx", "me/model")[0] == 0
    assert hub.repos["me/model"].files == {file.name: file.read_bytes() for file in exported.iterdir()}


def test_threads_follow_torch(exported, monkeypatch):
    monkeypatch.setattr(runner, "_NARROWEST_SHARED", 0)
    ner, threads = hf_ner.load(exported), torch.get_num_threads()
    torch.set_num_threads(3)
    try:
        ner(TEXTS[2])
    finally:
        torch.set_num_threads(threads)
    assert 3 in [each.get_session_options().intra_op_num_threads for each in ner.model.graph._sessions.values()]


@pytest.mark.parametrize("change", [shutil.rmtree, lambda folder: (folder / "model.onnx").write_text("another")])
def test_an_open_export_outlives_its_files(exported, tmp_path, monkeypatch, change):
    folder, expected = shutil.copytree(exported, tmp_path / "onnx"), hf_ner.load(exported)(TEXTS * 3)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 2)
    opened = hf_ner.load(folder), runner.Runner(folder, threads=2)
    change(folder)
    for ner in opened:
        assert_same_entities(ner(TEXTS * 3), expected)


def test_an_export_pickles_for_other_processes(exported):
    for ner in hf_ner.load(exported), runner.Runner(exported):
        expected = ner(TEXTS)
        assert_same_entities(pickle.loads(pickle.dumps(ner))(TEXTS), expected)


def test_other_ways_in_say_what_to_do(exported, tmp_path):
    with pytest.raises(ValueError, match=r"hf_ner\.load"):
        pipeline("ner", model=str(exported))
    with pytest.raises(NerError, match="runs on the CPU"):
        hf_ner.load(exported, device="cuda")
    with pytest.raises(NerError, match="already an ONNX export"):
        export_onnx(exported, tmp_path / "again")


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("config.json", lambda data: json.dumps(json.loads(data) | {"format_version": 99}).encode(), "Upgrade"),
        ("model.onnx", lambda data: data[:1000], "cannot open"),
        ("head.safetensors", lambda data: data[:100], "damaged"),
        ("model.onnx", None, "lacks model.onnx"),
    ],
)
def test_a_damaged_export(exported, tmp_path, name, change, message):
    file = shutil.copytree(exported, tmp_path / "onnx") / name
    if change:
        file.write_bytes(change(file.read_bytes()))
    else:
        file.unlink()
    with pytest.raises(NerError, match=message):
        hf_ner.load(file.parent)


def test_a_missing_extra_names_the_install_command(trained, exported, cli, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    for words in (["export", trained(), tmp_path / "onnx"], ["predict", exported, "--text", "Oslo"]):
        status, _, error = cli(*words)
        assert status == 2 and "pip install 'hf-ner[onnx]'" in error
