import json
import math
import shutil

import pytest
import torch
from safetensors.torch import load_file, save_file
from transformers import (
    AutoConfig,
    AutoModelForTokenClassification,
    AutoTokenizer,
    BertConfig,
    BertForTokenClassification,
)

import hf_ner
from hf_ner import NerError
from hf_ner.modeling.spans import Document, TagOptions
from hf_ner.modeling.text import split_words
from hf_ner.taggers.stock import StockConfig, StockHead
from tests import tiny

TAGS = ["I-PER", "B-LOC", "O", "B-PER", "I-LOC"]


def save_stock(folder, encoder, tags=TAGS, model_type="bert", **settings):
    tokenizer = AutoTokenizer.from_pretrained(encoder)
    sizes = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 64}
    sizes |= {"vocab_size": len(tokenizer), "max_position_embeddings": tiny.WINDOW_SIZE, "pad_token_id": 0}
    config = AutoConfig.for_model(model_type, id2label=dict(enumerate(tags)), **sizes | settings)
    torch.manual_seed(0)
    AutoModelForTokenClassification.from_config(config).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


def batch_features(model, texts):
    encoder = model.text_encoder()
    windows = [window for text in texts for window in encoder.cut(encoder.encode(Document(text), split_words(text)))]
    return model.encode(**{name: torch.from_numpy(array) for name, array in encoder.stack(windows).items()})[0]


@pytest.fixture(scope="module")
def stock(encoder, tmp_path_factory):
    """A checkpoint that gives each of a few subwords one tag, wherever it stands, and the rest O."""
    folder = save_stock(tmp_path_factory.mktemp("stock"), encoder)
    model, vocabulary = BertForTokenClassification.from_pretrained(folder), AutoTokenizer.from_pretrained(folder).vocab
    tags = {"oslo": "B-LOC", "ada": "B-PER", "lovelace": "I-PER", ".": "B-PER", "z": "B-LOC", "##q": "B-PER"}
    with torch.no_grad():
        for name, weight in model.named_parameters():
            if "LayerNorm" not in name:
                weight.zero_()
        for token, index in vocabulary.items():
            model.bert.embeddings.word_embeddings.weight[index, TAGS.index(tags.get(token, "O"))] = 1
        model.classifier.weight.copy_(2 * torch.eye(len(TAGS), 32))
    model.save_pretrained(folder)
    return folder


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("  Ada Lovelace left Oslo", [(2, 14, "PER"), (20, 24, "LOC")]),
        ("x " * 600 + "Oslo", [(1200, 1204, "LOC")]),
        ("in Zqk", [(3, 6, "LOC")]),
        ("Ada. Lovelace", [(0, 13, "PER")]),
        ("Ada. x 1. x Ada Ada", [(0, 3, "PER"), (12, 15, "PER"), (16, 19, "PER")]),
        ("", []),
    ],
    ids=["offsets", "long", "first subword", "initial", "lone punctuation", "empty"],
)
def test_entities(stock, text, expected):
    assert tiny.triples(hf_ner.load(stock)(text)) == expected


def test_a_very_long_text_has_a_row_for_each_word(stock):
    rows = hf_ner.load(stock)("x " * 20_000 + "Ada. Lovelace", aggregation_strategy="none", ignore_labels=[])
    assert [row["entity"] for row in rows] == ["O"] * 20_000 + ["B-PER", "B-PER", "I-PER"]


@pytest.mark.parametrize("kind", ["stock", "ours"])
def test_dtype_and_device_map(stock, trained, kind):
    ner = hf_ner.load(stock if kind == "stock" else trained(), dtype="bfloat16", device_map="cpu")
    assert next(ner.model.parameters()).dtype == torch.bfloat16
    assert tiny.triples(ner("We met in Oslo")) == [(10, 14, "LOC")]


def test_commands(stock, cli, tmp_path):
    data = tmp_path / "data.jsonl"
    data.write_text(json.dumps(tiny.example("[Ada Lovelace|PER] left [Oslo|LOC] for [Lima|LOC]")))
    assert json.loads(cli("evaluate", stock, data, "--json")[1])["f1"] == pytest.approx(0.8)
    assert tiny.triples(json.loads(cli("predict", stock, "--text", "in Oslo")[1])["entities"]) == [(3, 7, "LOC")]
    status, _, error = cli("push", stock, "me/model")
    assert status == 2 and "hf upload" in error


@pytest.mark.parametrize(
    ("model_type", "settings"),
    [("bert", {}), ("modernbert", {"cls_token_id": 2, "sep_token_id": 3, "num_hidden_layers": 2})],
)
def test_a_padded_batch_gets_the_checkpoints_own_logits(encoder, tmp_path, model_type, settings):
    save_stock(tmp_path, encoder, model_type=model_type, initializer_range=0.5, **settings)
    ner, network = hf_ner.load(tmp_path), AutoModelForTokenClassification.from_pretrained(tmp_path)
    texts = ["we met in oslo and lima", "ada left"]
    alone = [network(ner.tokenizer(text, return_tensors="pt")["input_ids"]).logits[0, 1:-1] for text in texts]
    torch.testing.assert_close(batch_features(ner.model, texts), torch.cat(alone), atol=1e-4, rtol=1e-4)


def decode(head, logits, mask, options):
    return head.decoder().decode(head.network(), logits[mask], mask.sum(1).tolist(), options)


def head_for(tags):
    return StockHead(StockConfig(encoder_config=BertConfig(), id2label=dict(enumerate(tags.split()))))


def forced(tags, *rows):
    """Logits that favour each row's tags, and their mask."""
    indices = [torch.tensor([tags.split().index(tag) for tag in row.split()]) for row in rows]
    padded = torch.nn.utils.rnn.pad_sequence(indices, batch_first=True, padding_value=-1)
    return 12.0 * torch.nn.functional.one_hot(padded.clamp(min=0), len(tags.split())), padded >= 0


@pytest.mark.parametrize(
    ("tags", "row"),
    [
        ("I-a O B-a", "B-a I-a B-a O B-a"),
        ("I-a O B-a", "I-a I-a B-a O I-a"),
        ("O B_a I_a", "B_a I_a B_a O B_a"),
        ("O a-B a-I", "a-B a-I a-B O a-B"),
        ("S-a E-a I-a B-a O", "B-a E-a S-a O S-a"),
        ("O U-a L-a I-a B-a", "B-a L-a U-a O U-a"),
        ("O B-a M-a E-a S-a", "B-a E-a S-a O S-a"),
        ("O B-a I-a S-a", "B-a I-a S-a O S-a"),
        ("O I-a E-a", "I-a E-a E-a O E-a"),
        ("[PAD] X O B-a I-a [CLS]", "B-a I-a B-a O B-a"),
    ],
)
def test_every_scheme_spells_the_same_entities(tags, row):
    head = head_for(tags)
    (spans,) = decode(head, *forced(tags, row), TagOptions())
    assert head.config.labels == ["a"]
    assert [span[:2] for span in spans] == [(0, 2), (2, 3), (4, 5)]
    assert min(span.score for span in spans) > 0.99


@pytest.mark.parametrize(
    ("tags", "row"),
    [("O a b", "a a b O a"), ("O I-a I-b", "I-a I-a I-b O I-a"), ("O I-a I-b B-b", "I-a I-a I-b O I-a")],
)
def test_a_type_with_no_b_tag(tags, row):
    (spans,) = decode(head_for(tags), *forced(tags, row), TagOptions())
    assert [span[:3] for span in spans] == [(0, 2, "a"), (2, 3, "b"), (4, 5, "a")]


def test_each_text_of_a_batch_has_its_own_convention():
    head, batch = head_for("O B-a I-a"), forced("O B-a I-a", "O I-a I-a", "B-a O", "I-a")
    assert [[span[:2] for span in row] for row in decode(head, *batch, TagOptions())] == [[(1, 3)], [(0, 1)], [(0, 1)]]
    words = decode(head, *batch, TagOptions(per_word=True))
    assert [span.label for row in words for span in row] == ["O", "B-a", "I-a", "B-a", "O", "B-a"]


def test_a_stray_i_is_overruled_in_an_iob2_text():
    logits = torch.tensor([[[0.0, 9, 0], [9, 0, 0], [4, 0, 5]]])  # The argmax is B O I.
    (spans,) = decode(head_for("O B-a I-a"), logits, torch.ones(1, 3, dtype=torch.bool), TagOptions())
    assert [span[:2] for span in spans] == [(0, 1)]


def test_the_score_is_the_probability_of_exactly_that_span():
    logits = torch.tensor([[[0.2, 0.8], [0.7, 0.3]]]).log()
    ((span,),) = decode(head_for("O a"), logits, torch.ones(1, 2, dtype=torch.bool), TagOptions())
    assert math.isclose(span.score, 0.8 * 0.7, rel_tol=1e-5)


def edit_config(**changes):
    def edit(folder):
        path = folder / "config.json"
        path.write_text(json.dumps(json.loads(path.read_text()) | changes))
        (folder / "code.py").write_text("raise SystemExit('The code of a model ran.')")

    return edit


def edit_weights(change):
    def edit(folder):
        path = folder / "model.safetensors"
        save_file(change(load_file(path)), path, metadata={"format": "pt"})

    return edit


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (edit_config(architectures=["BertForMaskedLM"]), "BertForMaskedLM, not an NER model"),
        (edit_config(id2label={index: f"LABEL_{index}" for index in range(5)}), "LABEL_0.*id2label"),
        (edit_config(model_type="theirs", auto_map={"AutoConfig": "code.Config"}), "never runs"),
        (edit_config(auto_map={"AutoModelForTokenClassification": "code.Model"}), "never runs"),
        (edit_weights(lambda weights: {k: v for k, v in weights.items() if "classifier" not in k}), "classifier.bias"),
        (edit_weights(lambda weights: weights | {"crf.transitions": torch.zeros(5, 5)}), "crf.transitions"),
        (lambda folder: (folder / "model.safetensors").rename(folder / "pytorch_model.bin"), "does not unpickle"),
    ],
)
def test_what_would_give_random_output_is_refused(stock, tmp_path, damage, message):
    folder = shutil.copytree(stock, tmp_path / "model")
    damage(folder)
    with pytest.raises(NerError, match=message):
        hf_ner.load(folder)
