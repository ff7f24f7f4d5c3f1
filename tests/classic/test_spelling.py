"""One text gives the same entities however it is spelled, with offsets into that spelling."""

import unicodedata
from pathlib import Path

import pytest

import hf_ner
from tests.classic.samples import MODELS, WORD, record, write, write_columns, write_jsonl

FULL_WIDTH = {code: code + 0xFEE0 for code in range(0x21, 0x7F)}
SPELLINGS = {
    "curly": lambda text: text.replace("'", "’"),
    "decomposed": lambda text: unicodedata.normalize("NFD", text),
    "full-width": lambda text: text.translate(FULL_WIDTH),
}
MARKED = [
    "We met [Sean O'Brien|PER] in [Zürich|LOC] .",
    "[José|PER] isn't in [Oslo|LOC] , café R2 .",
    "[서울|LOC]에서 [김순|PER]을 만났다",
    "我在[IBM公司|ORG]工作，住在[北京|LOC]",
]
INVISIBLE = "\u200b\u200c\u200e\ufeff\u00ad"


def found(ner, text):
    entities = ner(text)
    assert all(entity["word"] == text[entity["start"] : entity["end"]] for entity in entities)
    return [(entity["word"], entity["entity_group"], round(entity["score"], 5)) for entity in entities]


def assert_every_spelling_is_read_alike(ner):
    for marked in MARKED:
        text = record(marked)["text"]
        plain = found(ner, text)
        assert plain
        for respell in SPELLINGS.values():
            assert found(ner, respell(text)) == [(respell(word), *rest) for word, *rest in plain]


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("trained_on", ["curly", "decomposed"])
def test_spellings(train, tmp_path, model, trained_on):
    respell = SPELLINGS[trained_on]
    data = write_jsonl(tmp_path / "train.jsonl", [respell(marked) for marked in MARKED] * 3)
    names = write(tmp_path / "names.txt", respell("Sean O'Brien\nJosé\n수\n김순\n"))
    ner = hf_ner.load(train(data, *["--dictionary", f"PER={names}"] * (model != "hmm"), model=model))
    assert [word for word, *_ in found(ner, record(MARKED[0])["text"])] == ["Sean O'Brien", "Zürich"]
    assert_every_spelling_is_read_alike(ner)


@pytest.mark.parametrize("flags", [["--jieba"], ["--word_rule", "jieba"], ["--word_rule", "characters"]], ids=range(3))
def test_spellings_under_other_word_rules(train, tmp_path, flags):
    pytest.importorskip("rjieba")
    assert_every_spelling_is_read_alike(hf_ner.load(train(write_jsonl(tmp_path / "train.jsonl", MARKED * 3), *flags)))


def test_a_name_is_not_found_inside_a_decomposed_syllable(train, tmp_path):
    data = write_jsonl(tmp_path / "train.jsonl", ["가[수|X]가", "가나가", "가[수|X]"] * 3)
    names = write(tmp_path / "names.txt", "수\n")
    ner = hf_ner.load(train(data, "--dictionary", f"X={names}", template="U0:%x[0,dictionary]"))
    assert [(entity["start"], entity["end"]) for entity in ner(SPELLINGS["decomposed"]("순 수"))] == [(4, 6)]


@pytest.mark.parametrize("model", MODELS)
def test_invisible_characters_change_nothing(classic, model):
    ner = hf_ner.load(classic(model))
    for mark in INVISIBLE:
        assert found(ner, f"We met in {mark} Oslo") == found(ner, "We met in Oslo") != []
        assert found(ner, f"{mark}We met in {mark}Oslo{mark}") == found(ner, "We met in Oslo")
        assert found(ner, f"我住在{mark}北京市{mark}。") == found(ner, "我住在北京市。") != []


def test_a_column_file_is_read_alike_and_written_as_it_came(train, cli, tmp_path):
    folder = train(write_columns(tmp_path / "train.conll", *["in/O Oslo/B-LOC", "in/O time/O"] * 3), template=WORD)
    test = write_columns(tmp_path / "test.conll", "in/O Ｏｓｌｏ/B-LOC")
    assert cli("predict", folder, test, "--columns")[1] == "in\tO\tO\nＯｓｌｏ\tB-LOC\tB-LOC\n\n"
    assert cli("predict", folder, "--text", "Ｏｓｌｏ", "--columns")[1] == "Ｏｓｌｏ\tB-LOC\n\n"


def test_entities_keep_to_the_lines_of_a_list_unless_they_did_not_in_training(train, tmp_path):
    marked = ["Attendees: [Ada Berg Kim Holm|PER]", "Send to [Kirkeveien 5\nOslo|ADDRESS]"]
    ner = hf_ner.load(train(write_jsonl(tmp_path / "train.jsonl", marked * 3)))
    assert [entity["word"] for entity in ner("Attendees:\nAda Berg\n\nKim Holm\n")] == ["Ada Berg", "Kim Holm"]
    assert [entity["word"] for entity in ner("Send to Kirkeveien 5\nOslo")] == ["Kirkeveien 5\nOslo"]


def test_a_model_of_format_1_reads_text_as_it_did():
    ner = hf_ner.load(Path(__file__).parents[1] / "fixtures/classic-1/template-crf")
    words = {"aggregation_strategy": "none", "ignore_labels": []}
    assert [row["word"] for row in ner("\u1109\u116e\u11ab \u200b", **words)] == list("\u1109\u116e\u11ab\u200b")
    assert ner("Ｏｓｌｏ", **words)[0]["score"] != ner("Oslo", **words)[0]["score"]
    assert [entity["word"] for entity in ner("We left New\nYork")] == ["New\nYork"]
