import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import torchcrf
from safetensors.torch import load_file, save_file
from transformers import AutoModel, AutoTokenizer, BertForTokenClassification

import hf_ner
from hf_ner import BertCrfForTokenClassification, BertSoftmaxForTokenClassification, BertSpanForNestedNER, NerError
from tests import tiny


@pytest.fixture
def folder(trained, tmp_path):
    return Path(shutil.copytree(trained(), tmp_path / "model"))


def test_the_encoder_comes_whole(encoder):
    model = BertCrfForTokenClassification.from_encoder_pretrained(encoder, labels=["LOC"])
    original = AutoModel.from_pretrained(encoder, add_pooling_layer=False)
    torch.testing.assert_close(model.encoder.state_dict(), original.state_dict(), rtol=0, atol=0)
    assert model.encoder.training
    assert model.encoder.config._attn_implementation == "sdpa"


def test_a_bf16_checkpoint_trains_in_fp32(encoder, tmp_path):
    AutoModel.from_pretrained(encoder, dtype=torch.bfloat16).save_pretrained(
        shutil.copytree(encoder, tmp_path / "half")
    )
    model = BertCrfForTokenClassification.from_encoder_pretrained(tmp_path / "half", labels=["LOC"])
    assert {weight.dtype for weight in model.parameters()} == {torch.float32}


def test_transitions_and_constraints_survive_saving(encoder, tmp_path):
    model = BertCrfForTokenClassification.from_encoder_pretrained(encoder, labels=["LOC"])
    torch.nn.init.constant_(model.classifier.crf.transitions, 0.25)
    model.save_pretrained(tmp_path)
    tags, scores = BertCrfForTokenClassification.from_pretrained(tmp_path).transition_table()
    assert tags == ["O", "B-LOC", "I-LOC"]
    assert scores == [[0.25, 0.25, None], [0.25] * 3, [0.25] * 3]


def test_added_tokens(encoder, tmp_path):
    model = BertCrfForTokenClassification.from_encoder_pretrained(encoder, labels=["LOC"])
    model.tokenizer.add_tokens(["tromsø"])
    model.resize_token_embeddings(len(model.tokenizer))
    model.save_pretrained(tmp_path)
    encoder = BertCrfForTokenClassification.from_pretrained(tmp_path).text_encoder()
    assert tiny.encoded(encoder, "Tromsø").subwords.tolist() == [[len(model.tokenizer) - 1, 1, 0]]


def test_from_pretrained_says_what_to_call(encoder, trained):
    with pytest.raises(NerError, match="from_encoder_pretrained"):
        BertCrfForTokenClassification.from_pretrained(encoder, num_labels=3)
    with pytest.raises(NerError, match="is a BertCrfForTokenClassification"):
        BertSpanForNestedNER.from_pretrained(trained())


def edit_config(folder, **changes):
    path = folder / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def drop_weight(folder):
    weights = load_file(folder / "model.safetensors")
    del weights["classifier.crf.transitions"]
    save_file({name: weight.clone() for name, weight in weights.items()}, folder / "model.safetensors")


def truncate(folder):
    path = folder / "model.safetensors"
    path.write_bytes(path.read_bytes()[:-100])


def pickle_weights(folder):
    torch.save(load_file(folder / "model.safetensors"), folder / "pytorch_model.bin")
    (folder / "model.safetensors").unlink()


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda folder: edit_config(folder, format_version=99), "format version 99"),
        (lambda folder: edit_config(folder, model_type="hf-ner-future"), "Upgrade hf-ner"),
        (lambda folder: edit_config(folder, id2label={0: "O", 1: "B-LOC"}), "classifier.crf.transitions"),
        (drop_weight, "classifier.crf.transitions"),
        (truncate, "cut short"),
        (pickle_weights, "model.safetensors"),
        (lambda folder: (folder / "tokenizer.json").unlink(), "no tokenizer files"),
        (lambda folder: (folder / "config.json").unlink(), "config.json"),
    ],
)
def test_a_damaged_model_is_refused_by_name(folder, damage, message):
    damage(folder)
    with pytest.raises((NerError, OSError), match=message) as error:
        hf_ner.load(folder)
    assert str(folder) in str(error.value)


def test_a_failed_save_leaves_the_earlier_model(folder, monkeypatch):
    ner = hf_ner.load(folder)
    before = {path.name: path.read_bytes() for path in folder.iterdir()}
    ner.model.classifier.crf.transitions.data += 1
    monkeypatch.setattr(ner.tokenizer, "save_pretrained", lambda _: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        ner.save_pretrained(folder)
    assert {path.name: path.read_bytes() for path in folder.iterdir()} == before


def test_saving_leaves_other_files_alone(trained, folder):
    for name in ("model_best.safetensors", "notes.py"):
        (folder / name).write_text("mine")
    hf_ner.load(trained("span")).save_pretrained(folder)
    assert (folder / "model_best.safetensors").read_text() == (folder / "notes.py").read_text() == "mine"


def test_special_tags_are_not_types(encoder):
    tags = ["[PAD]", "X", "O", "B-PER", "I-PER", "<s>"]
    assert BertCrfForTokenClassification.from_encoder_pretrained(encoder, labels=tags).config.labels == ["PER"]


@pytest.mark.parametrize(
    ("labels", "types"),
    [
        (["B-cell"], ["B-cell"]),
        (["O", "B-cell", "T-cell"], ["B-cell", "T-cell"]),
        (["O", "PER-B", "PER-I", "B-cell-B"], ["PER", "B-cell"]),
        (["B-PER", "I-PER"], ["PER"]),
        (["B", "E"], ["B", "E"]),
    ],
)
def test_types_are_told_from_tags(encoder, labels, types):
    assert BertCrfForTokenClassification.from_encoder_pretrained(encoder, labels=labels).config.labels == types


def test_a_new_head_on_a_trained_model(trained):
    model = BertSoftmaxForTokenClassification.from_encoder_pretrained(trained(), labels=["LOC"])
    assert tiny.triples(model.predict("We met in Oslo")) == [(10, 14, "LOC")]


def test_a_stock_model_keeps_its_types_weights(encoder, tmp_path):
    tags = ["B-PER", "I-LOC", "O", "B-LOC", "I-PER"]
    stock = BertForTokenClassification.from_pretrained(encoder, id2label=dict(enumerate(tags)))
    stock.save_pretrained(shutil.copytree(encoder, tmp_path / "stock"))
    model = BertCrfForTokenClassification.from_encoder_pretrained(tmp_path / "stock", labels=["DRUG", "LOC"])
    assert model.config.labels == ["PER", "LOC", "DRUG"]
    rows = [model.config.label2id[tag] for tag in tags]
    assert torch.equal(model.classifier.output.weight[rows], stock.classifier.weight)


class HomeMade(torch.nn.Module):
    TAGS = ("B-PER", "I-PER", "O", "I-LOC", "B-LOC")

    def __init__(self, encoder):
        super().__init__()
        torch.manual_seed(0)
        self.bert = AutoModel.from_pretrained(encoder)
        self.hidden2tag = torch.nn.Linear(32, 5)
        self.crf = torchcrf.CRF(5, batch_first=True)
        # As training would have it: I- neither opens a text nor follows anything but its own type.
        self.crf.start_transitions.data[[1, 3]] = self.crf.transitions.data[2:, 1] = -50
        self.crf.transitions.data[:3, 3] = -50


def test_a_home_made_bert_crf_carries_over(encoder):
    old, text = HomeMade(encoder).eval(), "ada left acme for new york and lima"
    states = old.bert(**AutoTokenizer.from_pretrained(encoder)(text, return_tensors="pt")).last_hidden_state
    expected = [old.TAGS[tag] for tag in old.crf.decode(old.hidden2tag(states)[:, 1:-1])[0]]
    model = BertCrfForTokenClassification.from_bert_crf_state_dict(old.state_dict(), encoder, tags=old.TAGS)
    assert len(set(expected)) > 1
    assert [row["entity"] for row in model.predict(text, aggregation_strategy="none", ignore_labels=[])] == expected


def test_a_home_made_model_with_more_layers_is_refused(encoder):
    weights = HomeMade(encoder).state_dict() | {"lstm.weight_ih_l0": torch.zeros(4, 4)}
    with pytest.raises(NerError, match="lstm"):
        BertCrfForTokenClassification.from_bert_crf_state_dict(weights, encoder, tags=HomeMade.TAGS)


@pytest.mark.parametrize(
    "imports",
    [
        "import hf_ner, transformers",
        "import transformers, hf_ner",
        "import hf_ner.modeling.model, transformers",
    ],
)
def test_importing_registers_in_any_order(trained, imports):
    program = f"{imports}; print(transformers.pipeline('ner', model={trained()!r})('We met in Oslo')[0]['word'])"
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=False)
    assert (result.stdout, result.stderr) == ("Oslo\n", "")
