"""What a pushed model gives away, and that it still tags alike."""

import json

import pytest

import hf_ner
from hf_ner.classic.vocabulary import Hashes
from tests.classic.samples import MARKED, PAIRED, record, write, write_jsonl

CARD_NUMBER = "4539148803436467"
PRIVATE = [*MARKED, f"[Quillfeather|PER] paid with {CARD_NUMBER}"]
SECRETS = [CARD_NUMBER, "quillfeather", "lovelace", "zanzibar", "北京", "张", "-ce"]
TEXTS = [record(marked)["text"] for marked in PRIVATE] + ["Bob left Zanzibar City for Peace", "李四在南京", ""]


@pytest.mark.parametrize(
    ("model", "template"),
    [("template-crf", None), ("memm", PAIRED + "U9:%x[0,dictionary]"), ("hmm", None)],
    ids=range(3),
)
def test_a_pushed_model_has_no_words_and_tags_alike(hub, cli, train, tmp_path, model, template):
    data = write_jsonl(tmp_path / "train.jsonl", [*PRIVATE * 2, "Grace Alice Bruce"])
    names = write(tmp_path / "names.tsv", "Zanzibar City\tLOC\nOslo\tLOC\nAda\tPER\nAda Lovelace\tPER\n北京市\tLOC\n")
    folder = train(data, *["--dictionary", names] * (model != "hmm"), model=model, template=template)
    assert CARD_NUMBER in (folder / "features.json").read_text(encoding="utf-8")
    assert cli("push", folder, "me/tagger")[0] == 0

    files = hub.repos["me/tagger"].files
    for name, content in files.items():
        text = content.decode(errors="ignore").lower()
        assert name == "model.safetensors" or not [secret for secret in SECRETS if secret in text], name
    assert "test a guess" in files["README.md"].decode() and "plain text" not in files["README.md"].decode()
    local, pushed = hf_ner.load(folder), hf_ner.load("me/tagger")
    assert pushed(TEXTS) == local(TEXTS) and any(local(TEXTS))
    words = {"aggregation_strategy": "none", "ignore_labels": []}
    assert pushed(TEXTS, **words) == local(TEXTS, **words)

    status, _, errors = cli("features", "me/tagger")
    assert status == 2 and "hashes in place of its words" in errors
    assert cli("push", "me/tagger", "me/copy")[0] == 0
    assert hub.repos["me/copy"].files["features.json"] == files["features.json"]


def test_neither_the_order_nor_the_solvable_hashes_are_published(classic, tmp_path):
    model = hf_ner.load(classic("template-crf")).model
    model.hashed().save_pretrained(tmp_path)
    digests = json.loads((tmp_path / "features.json").read_text())["unigrams"]
    assert digests == sorted(digests) and len(digests) == len(model.unigrams.features)
    assert not {int(digest, 16) for digest in digests} & set(Hashes.of(model.unigrams.features.strings).keys.tolist())
    assert model.strongest_features(1)["S-LOC"]
