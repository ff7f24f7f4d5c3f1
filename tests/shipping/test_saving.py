import json
import os
import shutil
from pathlib import Path

import pytest
from transformers import AutoTokenizer, ByT5Tokenizer, DataCollatorForTokenClassification, Trainer, TrainingArguments

import hf_ner
from hf_ner import BertCrfForTokenClassification, NerError
from hf_ner.shipping.cards import is_edited, seal
from hf_ner.shipping.saving import check_output_folder, save_tokenizer, writing_model

FIXTURES = Path(__file__).parents[1] / "fixtures"
NEURAL = {"model.safetensors": "weights", "tokenizer.json": "{}", "tokenizer_config.json": "{}", "model.py": "code"}
TEMPLATE_CRF = {"model.safetensors": "arrays", "features.json": "[]", "template.txt": "U00:%x[0,0]"}
CARD = seal("---\ntags:\n- hf-ner\n---\n\nA card.\n")


def write(folder, files):
    for name, text in files.items():
        (folder / name).write_text(text)


def save(folder, files, kind="crf"):
    with writing_model(folder) as staging:
        write(staging, files | {"config.json": json.dumps({"model_type": f"hf-ner-{kind}"})})


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.mark.parametrize(
    ("kind", "files", "name"),
    [
        *[("crf", NEURAL, name) for name in ("config.json", "tokenizer.json", "model.py", "special_tokens_map.json")],
        *[("template-crf", TEMPLATE_CRF, name) for name in ("config.json", "template.txt", "model.safetensors")],
    ],
)
def test_a_strangers_file_that_is_in_the_way_stops_the_save_and_the_run(tmp_path, kind, files, name):
    write(tmp_path, {name: '{"model_type": "bert"}'})
    before = contents(tmp_path)
    with pytest.raises(NerError, match=f"{name}, which hf-ner did not write"):
        check_output_folder(tmp_path, f"hf-ner-{kind}", overwrite=True)
    with pytest.raises(NerError, match=f"{name}, which hf-ner did not write"):
        save(tmp_path, files, kind)
    assert contents(tmp_path) == before


def test_a_strangers_other_files_outlast_any_number_of_saves(tmp_path):
    theirs = dict.fromkeys(["template.txt", "model-00001-of-00002.safetensors", "notes.py", "rng_state_1.pth"], "mine")
    write(tmp_path, theirs)
    check_output_folder(tmp_path)
    save(tmp_path, NEURAL)
    save(tmp_path, {"model.safetensors": "arrays", "features.json": "[]"}, "hmm")
    write(tmp_path, {"tokenizer.json": "mine"})
    save(tmp_path, {"model.safetensors": "other arrays", "features.json": "[]"}, "hmm")
    mine = {name for name, content in contents(tmp_path).items() if content == b"mine"}
    assert mine == {*theirs, "tokenizer.json"}
    assert contents(tmp_path).keys() - mine == {"config.json", "model.safetensors", "features.json"}


def test_an_earlier_model_needs_overwrite(tmp_path, monkeypatch):
    save(tmp_path, NEURAL)
    monkeypatch.setenv("HOME", str(tmp_path))
    for spelling in (tmp_path, tmp_path / "absent/..", "~"):
        with pytest.raises(NerError, match="already holds a model"):
            check_output_folder(spelling)
    check_output_folder(tmp_path, overwrite=True)


@pytest.mark.parametrize("earlier", ["format-2/crf", "classic-1/template-crf", "classic-1/hmm", "onnx-1/crf"])
def test_nothing_is_left_of_a_model_saved_by_an_earlier_release(tmp_path, earlier):
    folder = shutil.copytree(FIXTURES / earlier, tmp_path / "model")
    if earlier.startswith("format"):
        mark = "# Part of a model that hf-ner saved. Saving a model here again replaces this file.\n"
        write(folder, {"model.py": mark, "chain_sums.py": mark, "README.md": CARD})
    write(folder, {"notes.py": "mine"})
    save(folder, {"model.py": "code"})
    assert contents(folder).keys() == {"config.json", "model.py", "notes.py", "predictions.jsonl"}


def test_the_shards_of_an_earlier_model_go(tmp_path):
    index = json.dumps({"weight_map": {"a": "model-00001-of-00001.safetensors"}})
    earlier = {"model-00001-of-00001.safetensors": "", "model.safetensors.index.json": index}
    write(tmp_path, earlier | {"config.json": '{"model_type": "hf-ner-crf"}'})
    save(tmp_path, NEURAL)
    assert contents(tmp_path).keys() == {"config.json", *NEURAL}


def test_the_same_tokenizer_saved_just_before_is_not_in_the_way(encoder, tmp_path):
    theirs, ours = AutoTokenizer.from_pretrained(encoder, model_max_length=20), AutoTokenizer.from_pretrained(encoder)
    theirs("Oslo", truncation=True)
    theirs.save_pretrained(tmp_path)
    check_output_folder(tmp_path, tokenizer=ours)
    with writing_model(tmp_path) as staging:
        write(staging, {"config.json": '{"model_type": "hf-ner-crf"}'})
        save_tokenizer(ours, staging)
    assert AutoTokenizer.from_pretrained(tmp_path, tokenizer_type="bert").model_max_length == 20

    (tmp_path / "config.json").unlink()
    ours.add_tokens(["tromsø"])
    with pytest.raises(NerError, match=r"tokenizer\.json, which hf-ner did not write"):
        check_output_folder(tmp_path, tokenizer=ours)


def test_nor_is_one_that_has_no_tokenizer_json(tmp_path):
    (tokenizer := ByT5Tokenizer()).save_pretrained(tmp_path)
    with writing_model(tmp_path) as staging:
        write(staging, {"config.json": '{"model_type": "hf-ner-crf"}'})
        save_tokenizer(tokenizer, staging)
    assert ByT5Tokenizer.from_pretrained(tmp_path).get_vocab() == tokenizer.get_vocab()


def test_the_stock_trainer_saves_checkpoints_and_the_model_twice(encoder, tmp_path):
    tokenizer = AutoTokenizer.from_pretrained(encoder)
    model = BertCrfForTokenClassification.from_pretrained(encoder, id2label={0: "O", 1: "B-LOC", 2: "I-LOC"})
    rows = [dict(tokenizer("in oslo"), labels=[-100, 0, 1, -100])]
    write(tmp_path, {"rng_state_1.pth": "mine"})
    tokenizer.save_pretrained(tmp_path)
    for _ in range(2):
        args = TrainingArguments(tmp_path, max_steps=1, save_steps=1, use_cpu=True, disable_tqdm=True)
        collator = DataCollatorForTokenClassification(tokenizer)
        trainer = Trainer(model, args, collator, rows, processing_class=tokenizer)
        trainer.train()
        trainer.save_model()
    for folder in (tmp_path, tmp_path / "checkpoint-1"):
        options = {"aggregation_strategy": "none", "ignore_labels": []}
        assert hf_ner.load(folder)("in Oslo", **options) == model.predict("in Oslo", **options)
        assert (folder / "training_args.bin").exists()
    assert (tmp_path / "rng_state_1.pth").read_text() == "mine"


def failing_move(monkeypatch, number, fail):
    replace, moves = Path.replace, iter(range(100))
    monkeypatch.setattr(Path, "replace", lambda *paths: fail() if next(moves) == number else replace(*paths))


@pytest.mark.parametrize("number", range(9))
def test_a_move_that_fails_brings_the_earlier_model_back(tmp_path, monkeypatch, number):
    save(tmp_path, NEURAL)
    before = contents(tmp_path)
    failing_move(monkeypatch, number, lambda: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        save(tmp_path, TEMPLATE_CRF, "template-crf")
    assert contents(tmp_path) == before


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.parametrize("number", [1, 4, 8])
def test_a_killed_save_leaves_no_model_and_the_next_one_clears_up(tmp_path, monkeypatch, number):
    save(tmp_path, NEURAL)
    if (child := os.fork()) == 0:
        try:
            failing_move(monkeypatch, number, lambda: os._exit(0))
            save(tmp_path, TEMPLATE_CRF, "template-crf")
        finally:
            os._exit(1)
    assert os.waitpid(child, 0)[1] == 0
    assert not (tmp_path / "config.json").exists()
    check_output_folder(tmp_path)
    save(tmp_path, NEURAL)
    assert contents(tmp_path).keys() == {"config.json", *NEURAL}


def test_an_edited_card_stays_and_a_generated_one_is_replaced(tmp_path):
    save(tmp_path, NEURAL | {"README.md": seal("Earlier.\n")})
    save(tmp_path, NEURAL | {"README.md": CARD})
    assert (tmp_path / "README.md").read_text() == CARD
    write(tmp_path, {"README.md": CARD.replace("A card", "My card")})
    for _ in range(2):
        save(tmp_path, NEURAL | {"README.md": CARD})
        assert "My card" in (tmp_path / "README.md").read_text()
        assert (tmp_path / "README.generated.md").read_text() == CARD


def test_a_card_with_only_a_licence_gives_way_and_its_licence_stays(tmp_path):
    write(tmp_path, {"README.md": "---\nlicense: mit\n---\n"})
    save(tmp_path, NEURAL | {"README.md": CARD})
    card = (tmp_path / "README.md").read_text()
    assert card.startswith("---\nlicense: mit\ntags:\n- hf-ner\n---\n\nA card.\n") and not is_edited(card)


@pytest.mark.parametrize(
    "card", ["---\nlicense: mit\n---\nMine", "---\nlicense: mit\ntags: [x]\n---\n", "---\n[\n---\n"]
)
def test_anything_more_than_a_licence_is_an_edit(card):
    assert is_edited(card)
