import gzip

import numpy as np
import pytest
import torch
from gensim.models import KeyedVectors
from transformers import pipeline

import hf_ner
from hf_ner import NerError, bilstm_model
from hf_ner.modeling.bilstm import hash_entry
from tests import tiny
from tests.tiny import example, triples

DATA = tiny.sentences("crf")
VECTORS = {"Oslo": [1, 2, 2], "oslo": [9, 9, 9], "bergen": [0, 0, 3], "市": [3, 0, 0], "tromsø": [0, 3, 0]}


def ids_of(model, *entries):
    salt = model.config.encoder_config.hash_salt
    return model.tokenizer.convert_tokens_to_ids([hash_entry(entry, salt) for entry in entries])


@pytest.mark.parametrize("head", tiny.HEADS)
def test_every_head_learns_on_it_and_loads_in_the_pipeline(head, tmp_path):
    tiny.overfit_bilstm(head, tmp_path)
    ner = pipeline("ner", model=str(tmp_path))
    gold = [example(marked) for marked in tiny.sentences(head)]
    assert [triples(found) for found in ner([g["text"] for g in gold])] == [triples(g["entities"]) for g in gold]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tiny.overfit_bilstm("crf", tmp_path_factory.mktemp("bilstm")).args.output_dir


@pytest.mark.parametrize("layers", [1, 2])
def test_padding_and_neighbours_change_nothing(layers):
    model = bilstm_model(tiny.dataset(*DATA), num_layers=layers, mixed_layers=layers).eval()
    encoder, texts = model.text_encoder(), ["Oslo", "We met in Qq\ud83d and Oslo .", "北京", "a" * 90]
    alone = torch.cat([model.encode(**tiny.inputs(encoder, text))[0] for text in texts])
    assert torch.allclose(model.encode(**tiny.inputs(encoder, *texts))[0], alone, atol=1e-5)


def test_it_reads_unknown_words_by_spelling_and_case_and_chinese_by_bigrams():
    model = bilstm_model(tiny.dataset(*DATA * 2)).eval()
    encoder = model.text_encoder()
    words = ["Lomo", "lomo", "Lamo"]
    vectors = [model.encode(**tiny.inputs(encoder, word))[0] for word in words]
    assert not torch.allclose(vectors[0], vectors[1])
    assert not torch.allclose(vectors[0], vectors[2])
    pieces = tiny.encoded(encoder, "北京在京").subwords[:, 0].tolist()
    assert pieces[2::4] == ids_of(model, "京", "京")
    assert pieces[3::4] == ids_of(model, "bigram 北京", "unknown hint")


def test_long_and_empty_texts(folder):
    ner = hf_ner.load(folder)
    assert ner(["", " "]) == [[], []]
    assert [entity["word"] for entity in ner("Oslo and Lima " * 400)] == ["Oslo", "Lima"] * 400


def test_training_goes_on_from_a_saved_one(folder, tmp_path):
    tiny.trainer("crf", folder, tmp_path, tiny.dataset("[Oslo|LOC] [x|NEW]"), max_steps=1).train()
    assert triples(hf_ner.load(tmp_path)("We met in Oslo")) == [(10, 14, "LOC")]


def test_export_is_refused(folder, cli, tmp_path):
    status, _, errors = cli("export", folder, tmp_path / "onnx")
    assert (status, "BiLSTM" in errors) == (2, True)


def write_vectors(path):
    table = KeyedVectors(3)
    table.add_vectors(list(VECTORS), np.array(list(VECTORS.values()), np.float32))
    table.save_word2vec_format(str(path), binary=".bin" in path.suffixes, write_header="glove" not in path.name)
    if "windows" in path.name:
        path.write_bytes(path.read_bytes().replace(b"\n", b"\r\n"))
    return path


@pytest.mark.parametrize("name", ["w2v.txt", "w2v.bin", "w2v.bin.gz", "glove.txt", "glove.txt.gz", "windows.vec"])
def test_vectors_start_the_table(name, tmp_path):
    model = bilstm_model(tiny.dataset(*DATA), vectors=write_vectors(tmp_path / name), max_vectors=3)
    ids = ids_of(model, "oslo", "bergen", "市", "tromsø")
    rows = 3 * model.get_input_embeddings().weight[ids[:3]]
    assert rows.flatten().tolist() == pytest.approx([1, 2, 2, 0, 0, 3, 3, 0, 0])
    assert ids[3] == model.tokenizer.unk_token_id


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        (b"oslo 1 2\nlima 1 2 3\n", {}, "cannot be read"),
        (gzip.compress(b"\xff" * 99, mtime=0), {}, "cannot be read"),
        (b"", {}, "cannot be read|no vector"),
        (b"zzz 1 2\n", {}, "another language"),
        (b"oslo 1 2\n", {"embedding_size": 5}, "agree in size"),
        (b"oslo 1 2\n", {"case_embedding": True}, "pretrained"),
        (b"oslo 1 2\n", {"hidden_size": 5}, "even"),
    ],
    ids=range(7),
)
def test_mistakes(content, options, message, tmp_path):
    (tmp_path / "vectors.txt").write_bytes(content)
    with pytest.raises(NerError, match=message):
        bilstm_model(tiny.dataset(*DATA), vectors=tmp_path / "vectors.txt", **options)


def test_the_command_trains_it_with_its_own_defaults(cli, tmp_path):
    tiny.dataset(*DATA).to_json(tmp_path / "data.jsonl")
    flags = ["--train", tmp_path / "data.jsonl", "--output_dir", tmp_path / "out", "--max_steps", 2]
    assert cli("train", "--model", "bilstm-crf", "--hidden_size", 8, *flags)[0] == 0
    assert hf_ner.load(tmp_path / "out").model.config.encoder_config.hidden_size == 8
    assert "| `head_lr_multiplier` | 1.0 |" in (tmp_path / "out/README.md").read_text()
    assert "--model bilstm-crf" in cli("train", "--hidden_size", 8, *flags)[2]
