"""Real tokenizers, on tiny encoders of their own architecture."""

import base64
import functools
import json
import subprocess
import sys
import unicodedata
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from tokenizers import Tokenizer
from transformers import AutoConfig, AutoModel, AutoTokenizer

from hf_ner import BertCrfForTokenClassification, Document, NerError
from hf_ner.modeling.subwords import PLACES, TextEncoder
from hf_ner.modeling.text import join_words
from hf_ner.training.batching import RowCollator
from tests import tiny

BERT, CHINESE = "google-bert/bert-base-cased", "google-bert/bert-base-chinese"
ROBERTA, XLMR, MODERN = "FacebookAI/roberta-base", "FacebookAI/xlm-roberta-base", "answerdotai/ModernBERT-base"


@pytest.fixture(scope="module")
def tiny_version(tmp_path_factory):
    @functools.cache
    def folder(name):
        try:
            tokenizer, config = AutoTokenizer.from_pretrained(name), AutoConfig.from_pretrained(name)
        except OSError:
            pytest.skip(f"{name} cannot be downloaded")
        config.update({"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 32})
        if name == MODERN:
            config.layer_types = config.layer_types[:2]
        path = tmp_path_factory.mktemp("encoder")
        torch.manual_seed(0)
        AutoModel.from_config(config).save_pretrained(path)
        tokenizer.save_pretrained(path)
        return path

    return folder


@pytest.fixture(scope="module")
def text_encoder(tiny_version):
    @functools.cache
    def model(name):
        return BertCrfForTokenClassification.from_encoder_pretrained(
            tiny_version(name), labels=["LOC"], word_rule="words"
        )

    def build(name, **settings):
        return TextEncoder(SimpleNamespace(**model(name).config.to_dict() | settings), model(name).tokenizer, 128)

    return build


@pytest.fixture(scope="module")
def pieces(text_encoder):
    def split(name, text, **settings):
        encoder = text_encoder(name, **settings)
        return encoder.tokenizer.convert_ids_to_tokens(tiny.encoded(encoder, text).subwords[:, 0].tolist())

    return split


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        (BERT, "met in Oslo.", "met in Oslo ."),
        (ROBERTA, "met in Oslo.", "Ġmet Ġin ĠOslo ."),
        (ROBERTA, "met in Oslo .", "Ġmet Ġin ĠOslo ."),
        (BERT, "WE MET IN OSLO TODAY", "We Met In Oslo Today"),
        (BERT, "met at NATO in Oslo, 12 March 1990", "met at NATO in Oslo , 12 March 1990"),
        (ROBERTA, "@London @ London", "@ London @ ĠLondon"),
        (MODERN, "met in London.", "Ġmet Ġin ĠLondon ."),
        (XLMR, "met in Oslo , 北京市长", "▁met ▁in ▁Oslo , 北 京 市 长"),
        (CHINESE, "iPhone15Pro 256G多少钱", "iphone ##15 ##pro 256 ##g 多 少 钱"),
        (BERT, "a [SEP] \u200b \ue000", "a [ SE ##P ] [UNK]"),
    ],
)
def test_subwords(pieces, name, text, expected):
    assert pieces(name, text) == expected.split()


@pytest.mark.parametrize(
    ("name", "text"),
    [
        (ROBERTA, " I don't owe the U.S. 1,000 of Ada's IL-2"),
        (XLMR, "I don't owe the U.S. 1,000 of Ada's IL-2"),
        (XLMR, "ประเทศไทยมีที่นี่ 北京市长在Acme上班。 「東京タワー」へ 서울에서 2,000명이 갔다."),
        (BERT, "スター, 中文"),
    ],
)
def test_runs_have_the_tokenizers_own_subwords(text_encoder, pieces, name, text):
    own = [token for token in text_encoder(name).tokenizer.tokenize(text) if token != "▁"]
    assert pieces(name, text, character_embedding=True) == own
    assert pieces(name, text.replace("'s", " 's"), character_embedding=True) == own
    assert pieces(name, text, reads_runs=False) != own
    if text.isascii():
        assert pieces(name, text) == own


def test_characters_know_their_subword_and_their_place_in_it(text_encoder, pieces):
    text = tiny.encoded(text_encoder(XLMR, character_embedding=True), "北京市长 in")
    assert (text.starts.tolist(), text.ends.tolist()) == ([0, 0, 0, 1, 2], [1, 1, 1, 2, 3])
    assert (text.characters % PLACES).tolist() == [1, 3, 2, 0, 0]
    # WordPiece gives up on a whole run for one character that it lacks.
    assert pieces(BERT, "タワー𠮷ター", character_embedding=True) == ["タ", "[UNK]", "ー", "[UNK]", "タ", "##ー"]


@pytest.mark.parametrize("name", [CHINESE, ROBERTA, XLMR])
def test_a_bare_tokenizer_gives_the_same_subwords(text_encoder, name):
    bare = Tokenizer.from_str(text_encoder(name).tokenizer.backend_tokenizer.to_str())
    bare.enable_padding(length=16)
    bare.enable_truncation(3)
    text = "Zqkwv's iPhone15 [SEP] <s> \ue000 in 北京市, U.S."
    for rule in ("words", None):
        encoder = text_encoder(name, word_rule=rule, character_embedding=True)
        other = TextEncoder(encoder.config, bare, 128)
        torch.testing.assert_close(tiny.inputs(other, text), tiny.inputs(encoder, text))


ON_TOKENIZERS_1 = """
import json, sys, types

sys.path.insert(0, sys.argv[1])
from tokenizers import Tokenizer
from hf_ner.modeling.spans import Document
from hf_ner.taggers.compiled_tokenizer import CompiledTextEncoder

saved, configs, text = json.load(sys.stdin)
for config in configs:
    encoder = CompiledTextEncoder(types.SimpleNamespace(**config), Tokenizer.from_str(saved), 128)
    inputs = encoder.stack(encoder.cut(encoder.encode(Document(text), encoder.split(Document(text))))[:1])
    print(json.dumps({name: array.tolist() for name, array in inputs.items()}))
"""


@pytest.mark.parametrize("name", [BERT, ROBERTA, XLMR])
def test_tokenizers_1_gives_the_same_subwords(text_encoder, tokenizers_1, name):
    text = "Zqkwv's iPhone15 [SEP] <s> \ue000 北京市长, U.S. l'été 1,000 タワー𠮷ター 𠮷𠮷北京 ไทยมีที่นี่ 2,000명이"
    encoders = [text_encoder(name, word_rule=rule, character_embedding=True) for rule in ("words", None)]
    given = [encoders[0].tokenizer.backend_tokenizer.to_str(), [vars(each.config) for each in encoders], text]
    command = [sys.executable, "-c", ON_TOKENIZERS_1, tokenizers_1]
    printed = subprocess.run(command, input=json.dumps(given).encode(), stdout=subprocess.PIPE, check=True).stdout
    for encoder, line in zip(encoders, printed.splitlines(), strict=True):
        assert json.loads(line) == {key: tensor.tolist() for key, tensor in tiny.inputs(encoder, text).items()}


@pytest.mark.parametrize(
    "spell",
    [base64.b64encode, base64.encodebytes, base64.b16encode, lambda data: b"-=" * len(data), lambda _: b"*" * 8000],
)
@pytest.mark.parametrize("name", [BERT, ROBERTA])
def test_pasted_data_has_about_the_subwords_of_prose_and_hides_no_word(text_encoder, pieces, name, spell):
    blob = spell(np.random.default_rng(0).bytes(6000)).decode()
    text = f'{blob}","name":"Christophersen","city":"Oslo"'
    assert len(tiny.encoded(text_encoder(name), text).subwords) < len(text) / 4
    assert {"Christophersen", "Oslo"} <= {text[start:end] for start, end in text_encoder(name).split(Document(text))}
    assert "Christophersen" in "".join(pieces(name, text)).replace("##", "")


@pytest.mark.parametrize(
    "row",
    [
        "7,2024-01-07,+4722000000,Thiruvananthapuram,DE89370400440532013000,paid\n",
        '{"name":"Rajesh","city":"Thiruvananthapuram"},',
        "https://en.wikipedia.org/wiki/List_of_schools_in_Thiruvananthapuram?q=a+b\n",
        "Oslo,Thiruvananthapuram,",
        "e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855\n",
    ],
)
def test_records_with_no_spaces_are_read_in_full(pieces, row):
    assert pieces(BERT, row * 30) == pieces(BERT, row) * 30


@pytest.mark.parametrize("rule", ["words", "shapes", "characters"])
@pytest.mark.parametrize("name", [BERT, ROBERTA, XLMR])
def test_other_spellings_of_a_text_reach_the_encoder_alike(tiny_version, name, rule):
    encoder = BertCrfForTokenClassification.from_encoder_pretrained(
        tiny_version(name), labels=["LOC"], word_rule=rule
    ).text_encoder()
    text = "Sean O'Brien met Nguyễn and José2 in 서울 순천, がらくた iPhone15"
    wide = text.translate({code: code + 0xFEE0 for code in range(0x21, 0x7F)})
    for other in (
        text.replace("'", "’"),
        unicodedata.normalize("NFD", text),
        wide,
        text.replace("Sean", "\ufeffSean\u200e \ufe0f"),
    ):
        np.testing.assert_equal(tiny.encoded(encoder, other), tiny.encoded(encoder, text))


@pytest.mark.parametrize("name", [BERT, CHINESE, ROBERTA, XLMR, MODERN])
def test_training_and_offsets(tiny_version, name, tmp_path):
    marked = ["We met in [Oslo|LOC]", "  [Zqkwv|LOC]   and [Lima|LOC], too", "我住在[北京市|LOC]。", "No one"]
    data = tiny.dataset(*marked)
    tiny.trainer(
        "crf", tiny_version(name), tmp_path, data, max_steps=60, learning_rate=5e-3, save_strategy="no"
    ).train()
    model = BertCrfForTokenClassification.from_pretrained(tmp_path)
    assert [tiny.triples(found) for found in model.predict(data["text"])] == [*map(tiny.triples, data["entities"])]


@pytest.mark.parametrize("attention", ["sdpa", "eager"])
@pytest.mark.parametrize("name", [BERT, ROBERTA, XLMR])
def test_packed_windows_get_the_vectors_that_they_get_alone(tiny_version, name, attention):
    options = {"labels": ["LOC"], "attn_implementation": attention}
    model = BertCrfForTokenClassification.from_encoder_pretrained(tiny_version(name), **options).eval()
    encoder, texts = (
        model.text_encoder(),
        ["We met in Oslo and then we left for Lima by boat", "Hello", "It rained", "Yes"],
    )
    windows = [window for text in texts for window in encoder.cut(tiny.encoded(encoder, text))]
    packed = RowCollator(model)._stack(windows)
    assert len(packed["input_ids"]) < len(texts)
    alone = torch.cat([model.encode(**tiny.inputs(encoder, text))[0] for text in texts])
    together = []
    model.classifier.register_forward_hook(lambda _, __, features: together.append(features))
    packed["word_positions"] = packed["word_positions"][None]
    model(**{name: torch.from_numpy(array) for name, array in packed.items()})
    torch.testing.assert_close(together, [alone])


@pytest.mark.parametrize("name", [BERT, ROBERTA, XLMR, MODERN])
def test_the_tokens_show_where_words_start(tiny_version, name):
    model = BertCrfForTokenClassification.from_encoder_pretrained(tiny_version(name), labels=["LOC"])
    inputs = model.tokenizer("Zqkwv met (Tromsdalen), 1990-1995.", return_tensors="pt")
    (positions,) = model.find_words(inputs.input_ids, inputs.attention_mask.bool(), None, None)
    words = [model.tokenizer.decode(inputs.input_ids[0, start:end]).strip() for _, start, end in positions]
    assert [word for word in words if word.isalpha()] == ["Zqkwv", "met", "Tromsdalen"]


@pytest.mark.parametrize("name", [BERT, ROBERTA, XLMR, MODERN])
def test_a_model_from_another_trainer_is_fed_the_tokenizers_own_subwords(tiny_version, name):
    model = BertCrfForTokenClassification.from_encoder_pretrained(tiny_version(name), labels=["LOC"])
    tokenizer = AutoTokenizer.from_pretrained(tiny_version(name), add_prefix_space=True)
    words = ["Barnes", "&", "Noble", "(", "U.S.", ")", ",", "北", "京", "."]
    model(**tokenizer(words, is_split_into_words=True, return_tensors="pt"))
    encoder, document = model.text_encoder(), Document(*join_words(words))
    ids = encoder.encode(document, encoder.split(document)).subwords[:, 0]
    assert ids.tolist() == tokenizer(words, is_split_into_words=True, add_special_tokens=False).input_ids


@pytest.mark.parametrize(("pooling", "used"), [("first", [2]), ("last", [4]), ("mean", [2, 3, 4])])
def test_pooling(encoder, pooling, used):
    model = BertCrfForTokenClassification.from_encoder_pretrained(
        encoder, labels=["LOC"], pooling=pooling, case_embedding=False
    ).eval()
    features, _ = model.encode(**tiny.inputs(model.text_encoder(), "in zqk"))
    states = model.encoder(**model.tokenizer("in zqk", return_tensors="pt")).last_hidden_state[0]
    torch.testing.assert_close(features[1], model.classifier(states[used].mean(0)))


@pytest.mark.parametrize("case_embedding", [None, False])
def test_an_uncased_encoder_is_told_the_case(encoder, tmp_path, case_embedding):
    data, options = tiny.dataset("we met [Ada|PER]", "we met [ADA|ORG]"), {"case_embedding": case_embedding}
    tiny.trainer("crf", encoder, tmp_path, data, options=options, max_steps=60, save_strategy="no").train()
    title, upper = BertCrfForTokenClassification.from_pretrained(tmp_path).predict(data["text"])
    assert (title[0]["entity_group"] != upper[0]["entity_group"]) == (case_embedding is None)


def test_the_mix_of_layers_is_learned_and_saved(encoder, tmp_path):
    run = tiny.trainer("crf", encoder, tmp_path, options={"mixed_layers": 2}, max_steps=5)
    run.train()
    assert run.model.classifier.layer_mix[0] != run.model.classifier.layer_mix[1]
    assert torch.equal(
        BertCrfForTokenClassification.from_pretrained(tmp_path).classifier.layer_mix, run.model.classifier.layer_mix
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"mixed_layers": 3}, "only 2 layers"),
        ({"window_size": 64}, "at most 32 subwords"),
        ({"pooling": "max"}, "one of first, mean, last"),
        ({"poling": "mean"}, "Did you mean pooling"),
        ({"dropout": 2}, "between 0 and 1"),
    ],
)
def test_bad_settings(encoder, options, message):
    with pytest.raises(NerError, match=message):
        BertCrfForTokenClassification.from_encoder_pretrained(encoder, labels=["LOC"], **options).predict("Oslo")
