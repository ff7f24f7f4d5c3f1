"""Text whose case says nothing about its names."""

import subprocess
import sys

import pytest

import hf_ner
from tests.classic.samples import MARKED, WORD, record, triples, write, write_jsonl

TEXT, NAMES = "Ada Lovelace left Oslo for New York .", [(0, 12, "PER"), (18, 22, "LOC"), (27, 35, "LOC")]
STYLES = [str.lower, str.upper, str.title, str.capitalize, lambda text: text.replace("left", "Left")]


@pytest.mark.parametrize("model", ["template-crf", "memm"])
def test_names_are_found_in_any_case(classic, model):
    ner = hf_ner.load(classic(model))
    found = ner([TEXT, *(style(TEXT) for style in STYLES)])
    assert list(map(triples, found)) == [NAMES] * len(found)
    scores = [tuple(round(entity["score"], 5) for entity in entities) for entities in found]
    assert len(set(scores[1:])) == 1 and scores[0] != scores[1]


def test_capitals_still_count_in_ordinary_text(train, tmp_path):
    marked = ["So Ada saw the bill there", "So Ada saw the [Bill|PER] there"] * 5
    ner = hf_ner.load(train(write_jsonl(tmp_path / "bills.jsonl", marked)))
    assert [len(ner(record(line)["text"])) for line in marked[:2]] == [0, 1]


def test_a_template_of_ones_own_has_to_ask(train, cli, data, tmp_path):
    plain, asked = (train(data, *flags, template=WORD) for flags in ([], ["--caseless"]))
    assert hf_ner.load(plain)(TEXT.upper()) == []
    assert "↓" in cli("features", asked)[1] and "↓" not in cli("features", train(data, "--caseless", "false"))[1]
    assert triples(hf_ner.load(asked)(TEXT.upper())) == NAMES
    rows = write(tmp_path / "rows.conll", "WE O\nMET O\nIN O\nOSLO O\n")
    assert "OSLO\tO\tS-LOC" in cli("predict", asked, rows, "--columns")[1]


def test_a_few_letters_do_not_make_chinese_caseless(classic):
    assert triples(hf_ner.load(classic("template-crf"))("张三在上海。ok")) == [(0, 2, "PER"), (3, 5, "LOC")]


def test_a_letter_that_grows_in_lower_case_moves_no_word(train, tmp_path):
    ner = hf_ner.load(train(write_jsonl(tmp_path / "a.jsonl", ["İİİ we met in [İzmir|LOC] today", *MARKED] * 3)))
    assert triples(ner("iii we met in izmir today")) == [(14, 19, "LOC")]


def test_commands_need_no_torch(classic, data):
    program = """
import sys
from hf_ner.cli.main import main
data, crf, hmm = sys.argv[1:]
for words in (["predict", crf, data], ["evaluate", hmm, data], ["features", crf]):
    assert main(words) == 0
assert not {"torch", "transformers"} & sys.modules.keys()
"""
    subprocess.run([sys.executable, "-c", program, data, classic("template-crf"), classic("hmm")], check=True)
