import json
import re

import pytest
from huggingface_hub import ModelCard

import hf_ner
from tests.classic.samples import MODELS, WORD, record, triples, write, write_columns, write_jsonl


@pytest.mark.parametrize("model", MODELS)
def test_train_evaluate_and_list_features(cli, data, tmp_path, model):
    folder, page = tmp_path / "model", tmp_path / "report.html"
    command = ["train", "--model", model, "--train", data, "--test", data, "--output_dir", folder, "--language", "en"]
    status, output, _ = cli(*command)
    assert status == 0 and "Scores on the test split" in output and "validation" not in output
    assert {file.suffix for file in folder.iterdir()} <= {".json", ".safetensors", ".txt", ".md"}
    assert not any(str(tmp_path).encode() in file.read_bytes() for file in folder.iterdir())
    card = ModelCard.load(folder / "README.md")
    assert card.data.language == ["en"] and card.data.eval_results[0].metric_value == 1
    assert "| train | 24 | 36 |" in card.text

    assert json.loads(cli("evaluate", folder, data, "--json", "--html", page)[1])["f1"] == 1
    assert "S-LOC" in page.read_text(encoding="utf-8")
    assert re.search(r"^S-LOC\n +[\d.]+  \S+.*\n +[\d.]+  .*\n\n", cli("features", folder, "--top", 2)[1], re.M)

    status, _, errors = cli(*command)
    assert status == 2 and "--overwrite_output_dir" in errors
    write(folder / "README.md", "Mine.")
    assert cli(*command, "--overwrite_output_dir")[0] == 0
    assert (folder / "README.md").read_text() == "Mine."


def test_threads_do_not_change_the_model(train, data, monkeypatch):
    monkeypatch.setattr("hf_ner.classic.linear_training._BATCH_SCORES", 1)
    monkeypatch.setattr("hf_ner.classic.linear_training._BATCH_WORDS", 50)
    one, three = ((train(data, "--threads", n, "--maxiter", 8) / "model.safetensors").read_bytes() for n in (1, 3))
    assert one == three


def test_push_and_load_from_the_hub(hub, cli, train, data, capsys):
    folder = train(data)
    write(folder / "notes.txt", "private")
    assert cli("push", folder, "me/crf")[0] == 0
    repo = hub.repos["me/crf"]
    assert repo.private and "notes.txt" not in repo.files
    assert hf_ner.load("me/crf")("We met in Oslo") == hf_ner.load(folder)("We met in Oslo")
    snippet = re.search(r"```python\n(.*?)```", repo.files["README.md"].decode(), re.DOTALL)[1]
    assert 'load("me/crf")' in snippet
    exec(snippet)
    public = ["--push_to_hub", "--hub_model_id", "me/hmm", "--public"]
    train(data, *public, model="hmm", error="--allow_public_words")
    train(data, *public, "--allow_public_words", model="hmm")
    assert not hub.repos["me/hmm"].private and "model.safetensors" in hub.repos["me/hmm"].files


@pytest.mark.parametrize("model", MODELS)
def test_word_segmentation(train, tmp_path, model):
    sentences = ["我/S 喜/B 欢/E 北/B 京/M 市/E", "北/B 京/M 市/E 很/S 大/S", "他/S 很/S 喜/B 欢/E 我/S"]
    ner = hf_ner.load(train(write_columns(tmp_path / "train.bmes", *sentences * 3), model=model))
    assert ner.model.config.tags == ["B", "E", "M", "S"]
    assert [entity["word"] for entity in ner("他喜欢北京市")] == ["他", "喜欢", "北京市"]
    assert "".join(entity["word"] for entity in ner("从未见过的七个")) == "从未见过的七个"


@pytest.mark.parametrize(
    "tags",
    ["B-X I-X O B-X", "I-X I-X O I-X", "B-X E-X O S-X", "B-X L-X O U-X", "I-X E-X O E-X", "X X O X", "B I O B"],
)
def test_the_tags_are_the_files_own(train, cli, tmp_path, tags):
    sentence = " ".join(map("/".join, zip(["aa", "bb", "cc", "dd"], tags.split(), strict=True)))
    data = write_columns(tmp_path / "train.conll", *[sentence] * 3)
    folder = train(data, template=WORD)
    rows = [line.split("\t") for line in cli("predict", folder, data, "--columns")[1].splitlines() if line]
    assert len(rows) == 12 and all(gold == tag for _, gold, tag in rows)
    assert [entity["word"] for entity in hf_ner.load(folder)("aa bb cc dd")] == ["aa bb", "dd"]


def test_tags_that_cannot_cover_every_length(train, tmp_path):
    ner = hf_ner.load(train(write_columns(tmp_path / "train.bmes", *["喜/B 欢/E"] * 3), "--scheme", "bmes"))
    assert "".join(entity["word"] for entity in ner("喜欢喜")) == "喜欢喜"


def test_overlapping_entities(train, tmp_path):
    entities = [{"start": 0, "end": 2, "label": "LOC"}, {"start": 0, "end": 4, "label": "ORG"}]
    data = write(tmp_path / "train.jsonl", json.dumps({"text": "南京大学很大", "entities": entities}))
    train(data, error="--flatten outer or --flatten inner")
    for flatten, kept in (("outer", (0, 4, "ORG")), ("inner", (0, 2, "LOC"))):
        assert triples(hf_ner.load(train(data, "--flatten", flatten))("南京大学很大")) == [kept]


def test_entities_inside_words_choose_a_finer_rule(train, tmp_path):
    ner = hf_ner.load(train(write_jsonl(tmp_path / "train.jsonl", ["an [iPhone|MAKE]15 here"] * 3)))
    assert triples(ner("an iPhone15 here")) == [(3, 9, "MAKE")]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--partial"], "train.jsonl:1 is only partly labelled"),
        (["--cost", "0"], "cost must be between"),
        (["--penalty", "l3"], "penalty must be one of l2, l1"),
        (["--learning_rate", "1"], "applies only to the neural models"),
        (["--smoothing", "1"], "applies only to --model hmm"),
        (["--encoder", "bert"], "has no encoder"),
        (["--template", "nowhere"], "nowhere does not exist"),
        (["--column_names", "pos"], "no built-in column 'pos'"),
    ],
)
def test_mistakes(train, data, flags, message):
    train(data, *flags, error=message)


def test_data_with_no_entities(train, tmp_path):
    train(write_jsonl(tmp_path / "train.jsonl", ["Nothing here"]), model="hmm", error="nothing to learn")


def test_dictionaries_add_up(train, data, tmp_path):
    places, people = write(tmp_path / "places.txt", "Oslo\n"), write(tmp_path / "people.txt", "Ada\n")
    folder = train(data, "--dictionary", f"LOC={places}", "--dictionary", f"PER={people}")
    assert json.loads((folder / "features.json").read_text("utf-8"))["dictionary"] == {"Oslo": "LOC", "Ada": "PER"}


def test_a_score_on_partial_labels_is_not_called_f1(cli, data, tmp_path):
    partial = write(tmp_path / "partial.jsonl", json.dumps(record("We met in [Oslo|LOC]") | {"partial": True}))
    flags = ["--train", data, "--test", partial, "--output_dir", tmp_path / "model"]
    status, output, _ = cli("train", "--model", "hmm", *flags)
    card = ModelCard.load(tmp_path / "model/README.md")
    assert status == 0 and "recall" in output and "100.00%" in card.text
    assert not card.data.eval_results and not re.search(r"\bF1 *(\||support|\d)", output + card.text, re.I)


def test_a_strangers_template_is_not_replaced(cli, data, tmp_path):
    (tmp_path / "model").mkdir()
    theirs = write(tmp_path / "model/template.txt", "Dear customer,")
    flags = ["--train", data, "--output_dir", theirs.parent, "--overwrite_output_dir"]
    status, _, errors = cli("train", "--model", "memm", *flags)
    assert status == 2 and "template.txt" in errors and theirs.read_text() == "Dear customer,"
