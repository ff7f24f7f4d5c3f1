import json

import pytest
import torch
from transformers import AutoModelForTokenClassification, AutoTokenizer, BertForTokenClassification, pipeline

import hf_ner
from hf_ner import NerError
from hf_ner.taggers.loading import load_model
from tests import tiny


def test_the_stock_pipeline_finds_the_entities_with_no_code_of_ours(cli, trained, texts, tmp_path):
    unlabelled, validation = texts("hierarchical")
    words = ["export", trained("hierarchical"), tmp_path, "--format", "transformers", "--validation", validation]
    status, _, error = cli(*words, "--format", "jsonl")
    assert (status, list(tmp_path.iterdir())) == (2, [])
    assert "Give text to distil on" in error

    status, printed, _ = cli(*words, "--unlabelled", unlabelled)
    assert status == 0
    assert '100.00 for the export under the stock pipeline with aggregation_strategy="simple"' in printed
    assert not list(tmp_path.glob("*.py"))
    ner = pipeline("ner", str(tmp_path), aggregation_strategy="simple", trust_remote_code=False)
    assert type(ner.model) is BertForTokenClassification
    for example in map(json.loads, validation.read_text(encoding="utf-8").splitlines()):
        assert tiny.triples(ner(example["text"])) == tiny.triples(example["entities"])


def test_copied_weights_still_see_case_on_an_uncased_encoder(trained, texts, tmp_path):
    assert hf_ner.export_transformers(trained(), tmp_path, validation=texts("crf")[1], max_f1_loss=20).agreement > 0.8
    original, plain = load_model(trained()), AutoModelForTokenClassification.from_pretrained(tmp_path)
    text = "Ada LOVELACE left ZQK for Lìma"
    inputs = tiny.inputs(original.text_encoder(), text)
    cases = original.classifier.case_vectors[inputs["case_ids"]]
    expected = original.get_input_embeddings()(inputs["input_ids"]) + cases
    found = plain.get_input_embeddings()(AutoTokenizer.from_pretrained(tmp_path)(text, return_tensors="pt").input_ids)
    # The Z of ZQK cannot be told from that of Zqk.
    assert torch.isclose(found, expected).all(2)[0].tolist() == [True] * 4 + [False] + [True] * 5


def test_the_best_round_is_written_and_not_the_last(trained, texts, tmp_path, monkeypatch):
    def ruin(network, encoder, lessons, loss, steps, **options):
        network.classifier.weight.data *= not steps
        return steps

    monkeypatch.setattr("hf_ner.shipping.plain.teach", ruin)
    monkeypatch.setattr("hf_ner.shipping.plain._NEAR_ENOUGH", -100)
    unlabelled, validation = texts("crf")
    given = {"validation": validation, "max_f1_loss": 20}
    hf_ner.export_transformers(trained(), tmp_path / "copied", **given)
    hf_ner.export_transformers(trained(), tmp_path / "ruined", **given, unlabelled=unlabelled)
    assert len({(tmp_path / name / "model.safetensors").read_bytes() for name in ("copied", "ruined")}) == 1


def test_only_an_earlier_export_is_replaced(trained, texts, tmp_path):
    given = {"validation": texts("crf")[1], "max_f1_loss": 90}
    hf_ner.export_transformers(trained(), tmp_path, **given)
    with pytest.raises(NerError, match="--overwrite"):
        hf_ner.export_transformers(trained(), tmp_path, **given)
    (tmp_path / "pytorch_model.bin").write_text("mine")
    hf_ner.export_transformers(trained(), tmp_path, overwrite=True, **given)
    assert (tmp_path / "pytorch_model.bin").read_text() == "mine"
    (tmp_path / "README.md").write_text("Trained further.")
    for out in (tmp_path, trained()):
        with pytest.raises(NerError, match="not such an export"):
            hf_ner.export_transformers(trained(), out, overwrite=True, **given)


def test_a_nested_model_is_refused(trained, texts, tmp_path):
    with pytest.raises(NerError, match=r"nested.*ONNX"):
        hf_ner.export_transformers(trained("span"), tmp_path, validation=texts("span")[1])
