import json
import shutil
from pathlib import Path

import pytest
from huggingface_hub import ModelCard, constants
from transformers import AutoTokenizer, Trainer, TrainingArguments

import hf_ner
from hf_ner import NerError
from hf_ner.shipping.cards import is_edited
from tests import tiny
from tests.shipping.hub_server import READ_ONLY_TOKEN, TOKEN, Repo

TEXTS = ["Ada Lovelace left Acme for New York.", "", "他在北京大学读书。" + " x" * 50 + " Oslo"]


FIXTURES = Path(__file__).parents[1] / "fixtures"


def test_a_push_holds_the_model_and_nothing_else(hub, encoder, tmp_path):
    data = tiny.dataset("[Confidential Person|PER] owes 4711")
    arguments = {"push_to_hub": True, "hub_token": TOKEN, "keep_checkpoints": True, "max_steps": 2}
    run = tiny.trainer("crf", encoder, tmp_path / "tagger", data, data, **arguments)
    (tmp_path / "tagger/predictions.json").write_text("Confidential Person")
    run.train()
    repo = hub.repos["me/tagger"]
    assert repo.private
    data_files = {"README.md", "config.json", "model.safetensors", "tokenizer.json", "tokenizer_config.json"}
    assert {name for name in repo.files if not name.endswith(".py")} == data_files
    for name, content in repo.files.items():
        for secret in (TOKEN, "Confidential", "4711", str(tmp_path), encoder, str(Path.cwd())):
            assert secret.encode() not in content, name
    assert hf_ner.load("me/tagger")(TEXTS) == run.model.predict(TEXTS)


def test_a_repo_is_public_only_when_asked(hub, trained, cli, encoder, tmp_path):
    hf_ner.load(trained()).model.push_to_hub("me/method")
    cli("push", trained(), "me/command")
    cli("push", trained(), "me/open", "--public")
    (tmp_path / "data.conll").write_text("Oslo B-LOC\n")
    flags = ["--encoder", encoder, "--train", tmp_path / "data.conll", "--max_steps", 1, "--push_to_hub"]
    cli("train", *flags, "--output_dir", tmp_path / "out", "--hub_model_id", "team/open", "--public")
    assert {name: repo.private for name, repo in hub.repos.items() if repo.files} == {
        "me/method": True,
        "me/command": True,
        "me/open": False,
        "team/open": False,
    }


@pytest.mark.parametrize(("token", "message"), [("", "hf auth login"), ("hf_expired", "Check your login")])
def test_a_missing_login_fails_before_training(hub, encoder, tmp_path, monkeypatch, token, message):
    monkeypatch.setenv("HF_TOKEN", token)
    with pytest.raises(NerError, match=message):
        tiny.trainer("crf", encoder, tmp_path / "out", push_to_hub=True)


def test_a_failed_upload_leaves_the_model_and_says_how_to_retry(hub, encoder, tmp_path, cli):
    hub.refuses_weights = True
    with pytest.raises(NerError, match="To try again: hf-ner push") as error:
        tiny.trainer("crf", encoder, tmp_path / "out", push_to_hub=True, max_steps=1).train()
    hub.refuses_weights = False
    assert cli(*str(error.value).split("hf-ner ")[-1].split())[0] == 0
    assert hub.repos["me/out"].files["model.safetensors"] == (tmp_path / "out/model.safetensors").read_bytes()


def test_an_edited_card_is_not_overwritten(hub, trained, cli, tmp_path):
    cli("push", trained(), "me/model")
    files = hub.repos["me/model"].files
    cli("push", trained("span"), "me/model")
    assert b"`span` head" in files["README.md"]
    edited = files["README.md"] = files["README.md"].replace(b"## Limits", b"## Written on the Hub")
    assert "has been edited" in cli("push", trained(), "me/model")[2]
    assert files["README.md"] == edited

    folder = shutil.copytree(trained(), tmp_path / "model")
    (folder / "README.md").write_text("Written at home\n")
    cli("push", folder, "me/model", "--overwrite_card")
    assert files["README.md"] == b"Written at home\n"


def test_a_refused_push_changes_nothing(hub, trained, cli):
    cli("push", trained(), "me/model")
    repo = hub.repos["me/model"]
    before, hub.refuses_weights = dict(repo.files), True
    assert cli("push", trained("span"), "me/model")[0] == 2
    assert (repo.files, repo.commits) == (before, 1)


def test_the_retry_keeps_the_revision(hub, trained, cli):
    hub.refuses_weights = True
    error = cli("push", trained(), "me/model", "--revision", "next", "--public")[2]
    hub.refuses_weights = False
    assert error.endswith(f"To try again: hf-ner push {trained()} me/model --revision next --public\n")
    assert cli(*error.split("hf-ner ")[-1].split())[0] == 0
    assert "config.json" in hub.repos["me/model"].revisions["next"] and not hub.repos["me/model"].files


def test_a_pull_request_is_pushed_to_and_not_created_as_a_branch(hub, trained, cli):
    repo = hub.repos["me/model"] = Repo(private=True, revisions={"refs/pr/1": {}})
    assert cli("push", trained(), "me/model", "--revision", "refs/pr/1")[0] == 0
    assert "config.json" in repo.revisions["refs/pr/1"] and not repo.files
    assert "no such branch or pull request" in cli("push", trained(), "me/model", "--revision", "refs/pr/9")[2]


STOCK = {
    "config.json": b'{"model_type": "bert"}',
    "special_tokens_map.json": b'{"unk_token": "<unk>"}',
    "vocab.txt": b"<unk>",
    "pytorch_model.bin.index.json": b'{"weight_map": {"a": "pytorch_model-00001-of-00001.bin"}}',
    "pytorch_model-00001-of-00001.bin": b"",
}
RELEASED = {"config.json": b'{"model_type": "hf-ner-crf"}', "chain_sums.py": b"# Part of a model that hf-ner saved. "}


@pytest.mark.parametrize(
    "earlier",
    [STOCK, RELEASED, {"added_tokens.json": b"{}"}, "classic-1/memm", "onnx-1/crf"],
    ids=["stock", "0.2.0", "tokenizer", None, None],
)
def test_the_commit_removes_an_earlier_models_files_and_no_others(hub, trained, cli, earlier):
    if isinstance(earlier, str):
        earlier = {file.name: file.read_bytes() for file in (FIXTURES / earlier).iterdir() if file.suffix != ".jsonl"}
    theirs = dict.fromkeys([".gitattributes", "handler.py", "LICENSE", "old/vocab.txt", "best.safetensors"], b"mine")
    repo = hub.repos["me/model"] = Repo(private=True, files=earlier | theirs)
    cli("push", trained(), "me/fresh")
    assert cli("push", trained(), "me/model")[0] == 0
    assert repo.commits == 1
    assert repo.files.keys() == hub.repos["me/fresh"].files.keys() | theirs.keys()
    assert theirs.items() <= repo.files.items()


def test_a_card_with_only_a_licence_is_replaced_and_the_licence_stays(hub, trained, cli):
    repo = hub.repos["me/model"] = Repo(private=True, files={"README.md": b"---\r\nlicense: mit\r\n---\r\n"})
    for head in ("crf", "span"):
        cli("push", trained(head), "me/model")
        card = ModelCard(repo.files["README.md"].decode())
        assert card.data.license == "mit" and f"`{head}` head" in card.text


@pytest.mark.parametrize("model", ["crf", "hmm"])
@pytest.mark.parametrize(
    ("flags", "token", "message"),
    [
        (["--language", "english"], TOKEN, "english is not an ISO 639 code"),
        (["--license", "Apache"], TOKEN, "Apache is not a licence"),
        ([], READ_ONLY_TOKEN, "may not write to me/model"),
    ],
    ids=["language", "licence", "token"],
)
def test_what_would_stop_the_push_stops_the_run_first(
    hub, encoder, cli, tmp_path, monkeypatch, model, flags, token, message
):
    hub.repos["me/model"] = Repo(private=True)
    monkeypatch.setenv("HF_TOKEN", token)
    flags = [*flags, *(["--encoder", encoder] if model == "crf" else []), "--push_to_hub", "--hub_model_id", "me/model"]
    status, _, error = cli(
        "train", "--model", model, "--train", secrets(tmp_path), "--output_dir", tmp_path / "out", *flags
    )
    assert status == 2 and message in error
    assert not list(tmp_path.glob("out/*"))


def secrets(folder):
    path = folder / "secrets.jsonl"
    path.write_text(3 * (json.dumps(tiny.example("[Zebulon|PER] paid with 4111111111111111 in [北京|LOC]")) + "\n"))
    return path


@pytest.mark.parametrize("kind", ["bilstm-crf", "template-crf", "hmm"])
def test_training_words_go_up_as_hashes_and_to_a_public_repo_only_on_request(hub, cli, tmp_path, kind):
    hub.repos["me/open"] = Repo(private=False)
    train = ["train", "--model", kind, "--train", secrets(tmp_path), "--output_dir", tmp_path / "out", "--push_to_hub"]
    train += ["--max_steps", 2] if kind == "bilstm-crf" else []
    status, _, error = cli(*train, "--hub_model_id", "me/open")
    assert status == 2 and "--allow_public_words" in error and not list(tmp_path.glob("out/*"))
    assert cli(*train, "--hub_model_id", "me/private")[0] == 0
    for flags in (["me/open"], ["me/new", "--public"]):
        status, _, error = cli("push", tmp_path / "out", *flags)
        assert status == 2 and "--allow_public_words" in error
    assert not hub.repos["me/open"].files and "me/new" not in hub.repos
    assert cli("push", tmp_path / "out", "me/open", "--allow_public_words")[0] == 0

    is_listed = any(b"zebulon" in file.read_bytes().lower() for file in (tmp_path / "out").glob("*.json"))
    assert is_listed == (kind != "bilstm-crf")
    for name in ("me/private", "me/open"):
        files = hub.repos[name].files
        for word in ("zebulon", "4111111111111111", "paid"):
            assert not [file for file in files if not file.endswith(".py") and word.encode() in files[file].lower()]
        card = files["README.md"].decode()
        assert "can test a guess" in card and "plain text" not in card and not is_edited(card)
        texts, options = ["Zebulon paid in 北京 and Oslo"], {"aggregation_strategy": "none", "ignore_labels": []}
        assert hf_ner.load(name)(texts, **options) == hf_ner.load(tmp_path / "out")(texts, **options)


@pytest.mark.parametrize("is_new", [True, False])
def test_the_stock_trainer_uploads_none_of_a_bilstms_words(hub, tmp_path, monkeypatch, is_new):
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_XET", True)  # The stand-in takes plain commits alone.
    folder = tmp_path / "out"
    if is_new:
        hf_ner.bilstm_model(tiny.dataset(*tiny.sentences("crf"))).save_pretrained(folder)
    else:
        shutil.copytree(FIXTURES / "format-2/bilstm", folder, ignore=shutil.ignore_patterns("predictions.jsonl"))
        assert "lovelace" in (folder / "tokenizer.json").read_text()
    ner = hf_ner.load(folder)
    args = TrainingArguments(str(folder), hub_model_id="me/model", use_cpu=True)
    Trainer(ner.model, args, processing_class=ner.tokenizer).push_to_hub()
    files = hub.repos["me/model"].files
    assert not [name for name in files if not name.endswith(".py") and b"lovelace" in files[name].lower()]
    assert any(ner(TEXTS)) and hf_ner.load("me/model")(TEXTS) == ner(TEXTS)


def test_a_bilstms_tokenizer_is_not_pushed_alone(hub):
    for model in (hf_ner.bilstm_model(tiny.dataset("[Zebulon|PER]")), hf_ner.load(FIXTURES / "format-2/bilstm").model):
        with pytest.raises(NerError, match=r"model\.push_to_hub"):
            model.tokenizer.push_to_hub("me/model")
    assert not hub.repos


def test_a_bilstm_of_an_earlier_release_is_pushed_hashed_and_out_of_order(hub):
    ner = hf_ner.load(FIXTURES / "format-2/bilstm")
    expected, vocabulary = ner(TEXTS), AutoTokenizer.from_pretrained(FIXTURES / "format-2/bilstm").get_vocab()
    ner.push_to_hub("me/model")
    pushed = hf_ner.load("me/model")
    assert any(expected) and pushed(TEXTS) == expected == ner(TEXTS)
    assert pushed.tokenizer.get_vocab().keys() & vocabulary.keys() == {"[PAD]", "[UNK]"}
    first_sentence = [
        pushed.model.text_encoder().tokenize(" ", word)[0] for word in ["we", "met", "in", "oslo", "and", "lima"]
    ]
    assert first_sentence != sorted(first_sentence)
    pushed.push_to_hub("me/again")
    assert hub.repos["me/again"].files["tokenizer.json"] == hub.repos["me/model"].files["tokenizer.json"]
    assert hub.repos["me/again"].files["README.md"].count(b"## Training words") == 1
