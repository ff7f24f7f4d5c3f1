import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import hf_ner
from hf_ner import NerError
from tests import tiny
from tests.shipping.hub_server import TOKEN

TEXTS = ["Ada Lovelace left Acme for New York.", "", "他在北京大学读书。" + " x" * 50 + " Oslo"]


def same(left, right):
    return [tiny.triples(found) for found in left] == [tiny.triples(found) for found in right] and all(
        one["score"] == pytest.approx(other["score"], abs=1e-4)
        for lists in zip(left, right, strict=True)
        for one, other in zip(*lists, strict=True)
    )


def test_every_head_runs_where_hf_ner_is_not_installed(hub, trained, cli, tmp_path):
    expected = {trained(head): hf_ner.load(trained(head))(TEXTS) for head in tiny.HEADS}
    for head in ("crf", "span"):
        assert cli("push", trained(head), f"me/{head}")[0] == 0
        expected[f"me/{head}"] = expected[trained(head)]
    snippet = re.search(r"```python\n(.*?)```", hub.repos["me/crf"].files["README.md"].decode(), re.DOTALL)[1]
    assert 'model="me/crf"' in snippet

    request = {"models": list(expected), "texts": TEXTS, "snippet": snippet, "save_to": str(tmp_path / "again")}
    script = Path(__file__).with_name("without_hf_ner.py")
    result = subprocess.run([sys.executable, script], input=json.dumps(request), capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    answer = json.loads(result.stdout.splitlines()[-1])
    for name, entities in expected.items():
        assert all(same(found, entities) for found in answer[name]), name
    assert same(answer["task"], expected["me/span"])
    assert same(hf_ner.load(tmp_path / "again")(TEXTS), expected["me/span"])
    assert "trust_remote_code=True" in answer["object"]
    assert "trust_remote_code=True" in answer["untrusted"]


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
