import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from transformers import AutoConfig, AutoModel

import hf_ner
from tests import tiny

TEXTS = ["Ada Lovelace left Acme for New York.", "", "他在北京大学读书。" + " x" * 50 + " Oslo"]
# Folders that each hold an older transformers. scripts/test_lowest.sh makes them.
OLDER = [folder for folder in os.environ.get("HF_NER_OLDER_TRANSFORMERS", "").split(os.pathsep) if folder]


def same(left, right):
    return [tiny.triples(found) for found in left] == [tiny.triples(found) for found in right] and all(
        one["score"] == pytest.approx(other["score"], abs=1e-4)
        for lists in zip(left, right, strict=True)
        for one, other in zip(*lists, strict=True)
    )


@pytest.mark.parametrize("older", [None, *OLDER], ids=lambda folder: Path(folder or "installed").name)
def test_every_head_runs_where_hf_ner_is_not_installed(hub, trained, cli, tmp_path, monkeypatch, older):
    if older:
        monkeypatch.setenv("PYTHONPATH", older)
    expected = {trained(head): hf_ner.load(trained(head))(TEXTS) for head in tiny.HEADS}
    bilstm = hf_ner.load(Path(__file__).parents[1] / "fixtures/format-2/bilstm")
    bilstm.save_pretrained(tmp_path / "bilstm")
    bilstm.push_to_hub("me/bilstm")
    expected |= dict.fromkeys([str(tmp_path / "bilstm"), "me/bilstm"], bilstm(TEXTS))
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
    assert hub.repos["me/again"].private
    assert answer["object"] == [["oslo", "LOC"]]
    assert "trust_remote_code=True" in answer["untrusted"]


@pytest.mark.parametrize("older", [folder for folder in OLDER if "4." in Path(folder).name], ids=os.path.basename)
def test_an_encoder_that_transformers_4_would_misread_is_refused(encoder, tmp_path, older):
    sizes = {"vocab_size": 200, "hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2, "pad_token_id": 0}
    folder = shutil.copytree(encoder, tmp_path / "encoder")
    AutoModel.from_config(AutoConfig.for_model("modernbert", **sizes)).save_pretrained(folder)
    hf_ner.BertCrfForTokenClassification.from_encoder_pretrained(folder, labels=["LOC"]).save_pretrained(tmp_path / "m")
    program = "import transformers; transformers.AutoConfig.from_pretrained('m', trust_remote_code=True)"
    env = os.environ | {"PYTHONPATH": older, "HF_HOME": str(tmp_path)}
    result = subprocess.run([sys.executable, "-c", program], cwd=tmp_path, env=env, capture_output=True, text=True)
    assert "needs transformers 5.0 or later" in result.stderr
