import json

import pytest
import torch
from transformers import AutoModelForTokenClassification, BertForTokenClassification

import hf_ner
from hf_ner import NerError
from hf_ner.shipping import compression, teaching
from hf_ner.shipping.pruning import Size, Sizes, prune
from hf_ner.taggers.loading import load_model
from tests import tiny
from tests.shipping.test_stock import save_stock

TEXTS = [tiny.example(marked)["text"] for marked in (*tiny.sentences("span"), *tiny.long_texts("span"))]


@pytest.fixture(autouse=True)
def short_search(monkeypatch):
    monkeypatch.setattr(compression, "_FIRST_STEPS", 10)
    monkeypatch.setattr(compression, "_MOST_STEPS", 40)


def blank(model):
    torch.nn.init.zeros_(model.classifier.output.weight)
    return model


def f1(model, data):
    return 100 * hf_ner.evaluate(model, data).to_dict()["f1"]


def test_the_command_writes_a_smaller_int8_model_with_the_f1_that_it_prints(cli, trained, texts, tmp_path):
    unlabelled, validation = texts("crf")
    status, printed, _ = cli(
        "compress", trained(), tmp_path / "out", "--unlabelled", unlabelled, "--validation", validation,
        "--max_f1_loss", 20,
    )  # fmt: skip
    saved = json.loads((tmp_path / "out" / "config.json").read_text())
    assert (status, saved["precision"], saved["original"]["encoder_config"]["num_hidden_layers"]) == (0, "int8", 1)
    first, *_, last = (line for line in printed.splitlines() if "±" in line)
    assert f" {f1(trained(), validation):.2f} " in first
    assert f" {f1(tmp_path / 'out', validation):.2f} " in last
    assert f1(tmp_path / "out", validation) >= f1(trained(), validation) - 20


@pytest.mark.parametrize("head", ["span", "hierarchical"])
def test_any_head_stays_a_model_of_its_class(trained, texts, tmp_path, head):
    unlabelled, validation = texts(head)
    given = {"unlabelled": unlabelled, "validation": validation, "max_f1_loss": 40, "int8": False}
    written = hf_ner.compress(trained(head), tmp_path / "out", **given).trials[-1]
    small, original = load_model(tmp_path / "out"), load_model(trained(head))
    assert type(small) is type(original)
    assert small.encoder.encoder.layer[0].output.dense.in_features == written.units
    assert written.work < 0.5
    assert written.loss + written.error <= 40
    assert f1(tmp_path / "out", validation) == pytest.approx(written.f1)


def test_a_stock_checkpoint_stays_one(trained, texts, tmp_path):
    unlabelled, validation = texts("crf")
    given = {"unlabelled": unlabelled, "validation": validation, "max_f1_loss": 40}
    hf_ner.export_transformers(trained(), tmp_path / "stock", **given)
    written = hf_ner.compress(tmp_path / "stock", tmp_path / "out", int8=False, **given).trials[-1]
    small = AutoModelForTokenClassification.from_pretrained(tmp_path / "out")
    assert (type(small), small.config.num_hidden_layers) == (BertForTokenClassification, 1)
    assert f1(tmp_path / "out", validation) == pytest.approx(written.f1)


def test_a_result_that_misses_the_budget_is_refused_with_what_was_tried(trained, texts, tmp_path, monkeypatch):
    monkeypatch.setattr(teaching, "_LEARNING_RATE", 0)
    monkeypatch.setattr(compression, "prune", lambda *args: blank(prune(*args)))
    unlabelled, validation = texts("crf")
    with pytest.raises(NerError, match=r"(?s)nothing was written.*2 × 64.*1 × "):
        hf_ner.compress(trained(), tmp_path / "out", unlabelled=unlabelled, validation=validation, int8=False)
    assert not list(tmp_path.iterdir())


def test_with_no_time_to_train_it_falls_back_to_the_original_in_int8(trained, texts, tmp_path, monkeypatch):
    monkeypatch.setattr(compression, "prune", lambda *args: blank(prune(*args)))
    unlabelled, validation = texts("crf")
    result = hf_ner.compress(trained(), tmp_path, unlabelled=unlabelled, validation=validation, max_minutes=1e-9)
    assert not any(trial.steps for trial in result.trials)
    assert (result.trials[-1].work, result.trials[-1].int8) == (1, True)


def test_distillation_mends_a_student_that_pruning_has_ruined(trained, texts, tmp_path, monkeypatch):
    monkeypatch.setattr(compression, "prune", lambda *args: blank(prune(*args)))
    monkeypatch.setattr(compression, "_SHARES", [0.5])
    monkeypatch.setattr(compression, "_FIRST_STEPS", 100)
    monkeypatch.setattr(compression, "_MOST_STEPS", 400)
    unlabelled, validation = texts("crf")
    given = {"unlabelled": unlabelled, "validation": validation, "max_f1_loss": 20, "int8": False}
    _, pruned, *_, written = hf_ner.compress(trained(), tmp_path, **given).trials
    assert (pruned.f1 < 20, written.f1 > 80, written.layers) == (True, True, 1)


def test_mistakes_are_refused_before_any_training(trained, texts, tmp_path):
    unlabelled, validation = texts("crf")
    for message, out, changed in [
        ("not empty", trained(), {}),
        ("no text that the validation data does not have", tmp_path, {"unlabelled": validation}),
        ("max_minutes", tmp_path, {"max_minutes": 0}),
        ("prove nothing", tmp_path, {"max_f1_loss": 100}),
    ]:
        with pytest.raises(NerError, match=message):
            hf_ner.compress(trained(), out, **{"unlabelled": unlabelled, "validation": validation} | changed)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("model_type", ["bert", "distilbert", "deberta-v2", "modernbert"])
def test_pruning_drops_useless_units_and_makes_up_for_repeated_ones(encoder, tmp_path, model_type):
    settings = {"initializer_range": 0.3} | ({"hidden_dim": 64} if model_type == "distilbert" else {})
    model = load_model(save_stock(tmp_path / "stock", encoder, model_type=model_type, **settings))
    with torch.no_grad():  # Nothing reads the first 32 units, and the other 32 are all alike.
        for name, weight in model.named_parameters():
            if "embeddings" not in name and len(weight) in (64, 128):
                weight.unflatten(0, (-1, 64))[:, 33:] = weight.unflatten(0, (-1, 64))[:, 32:33]
            elif weight.shape[1:] == (64,):
                weight[:, :32] = 0
    inputs = tiny.inputs(model.text_encoder(), *TEXTS)
    expected = model.encode(**inputs)[0]
    small = prune(model, Size(1, 8), [inputs])
    small.network.save_pretrained(tmp_path / "stock")
    found = load_model(tmp_path / "stock").encode(**inputs)[0]
    assert (found - expected).square().mean() < 0.01 * expected.var(0).mean()
    assert torch.equal(model.encode(**inputs)[0], expected)


@pytest.mark.parametrize("layers", [1, 2])
def test_a_mix_of_layers_shrinks_with_the_encoder(tmp_path, layers):
    encoder = tiny.save_encoder(tmp_path / "encoder", num_hidden_layers=3)
    options = {"labels": ["PER"], "mixed_layers": 3, "pooling": "mean"}
    model = hf_ner.BertCrfForTokenClassification.from_encoder_pretrained(encoder, **options).eval()
    inputs = tiny.inputs(model.text_encoder(), *TEXTS)
    prune(model, Size(layers, 32), [inputs]).save_pretrained(tmp_path / "small")
    expected, found = (each.encode(**inputs)[0] for each in (model, load_model(tmp_path / "small")))
    assert (found - expected).square().mean() < 0.01 * expected.var(0).mean()


def test_an_encoder_whose_layers_share_their_weights_is_not_pruned(encoder, tmp_path):
    model = load_model(save_stock(tmp_path, encoder, model_type="albert", num_hidden_layers=2))
    assert not Sizes(model).can_shrink
