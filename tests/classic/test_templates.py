import json

import pytest

import hf_ner
from hf_ner import NerError
from hf_ner.data.tagging import ColumnText
from tests.classic.samples import WORD, triples, write, write_columns, write_jsonl

ROWS = ["宁夏/ns/0/isloc/notend/B 很/d/0/no/end/O", "他/r/0/no/notend/O 去/v/0/no/notend/O 西安/ns/1/isloc/end/B"]


def features(folder):
    return json.loads((folder / "features.json").read_text(encoding="utf-8"))


@pytest.fixture
def fox(tmp_path):
    return write_columns(tmp_path / "fox.conll", "red/JJ/O fox/NN/B-ANIMAL")


@pytest.mark.parametrize(
    ("template", "expected"),
    [
        ("U1:%x[-1,0]/%x[0,0]", {"U1:_B-1/red", "U1:red/fox"}),
        ("U:%x[-3,0]|%x[+2,1]!", {"U:_B-3|_B+1!", "U:_B-2|_B+2!"}),
        ("# comment\n\n U:%x[0,0] \nU:%x[-1,0]\nUbias", {"U:red", "U:fox", "U:_B-1", "Ubias"}),
        ("U:%x[0,prefix2]%x[0,suffix1]%x[0,shape]", {"U:redx", "U:foxx"}),
        ("B:%x[0,1]", {"B:NN"}),
    ],
)
def test_expansion(train, fox, template, expected):
    found = features(train(fox, template=template))
    assert {*found["unigrams"], *found["bigrams"]} == expected


def test_freq_counts_a_string_whichever_template_made_it(train, fox):
    assert features(train(fox, "--freq", 2, template="U:%x[0,0]\nU:%x[-1,0]"))["unigrams"] == []
    train(fox, "--freq", 3, template="U:%x[0,0]\nU:%x[-1,0]", error="Lower --freq")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("U1:%x[0,2]", "template:3: U1:%x[0,2] reads column 2, but "),
        ("U1:%x[0]", "template:3: 'U1:%x[0]' has a % that is not a macro"),
        ("X1:%x[0,0]", "template:3: 'X1:%x[0,0]' is no template"),
        ("U1:%x[0,pos]", "template:3: there is no column 'pos'"),
        ("U1:%x[-999,0]", "template:3: row -999 is too far"),
        ("U1:%x[0,dictionary]", "template:3: this template reads a dictionary"),
    ],
)
def test_a_mistake_names_its_line(train, fox, line, message):
    train(fox, template=f"{WORD}{line}\n", error=message)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "gb18030"])
def test_a_template_as_windows_saves_it(train, fox, tmp_path, encoding):
    path = tmp_path / "saved"
    path.write_bytes("# 一元特征模板，当前的词\r\nU0:%x[0,0]\r\n\r\n# 二元特征模板\r\nB\r\n".encode(encoding))
    assert (train(fox, "--template", path) / "template.txt").read_text() == WORD


def test_columns_of_the_file(train, cli, tmp_path):
    data = write_columns(tmp_path / "train.data", *ROWS * 2)
    folder = train(data, template="U0:%x[0,3]/%x[0,1]\nB")
    assert json.loads((folder / "config.json").read_text())["tags"] == ["B", "O"]
    assert json.loads(cli("evaluate", folder, data, "--json")[1])["f1"] == 1
    assert json.loads(cli("predict", folder, data)[1].splitlines()[1])["entities"][0]["word"] == "西安"
    untagged = write_columns(tmp_path / "new.txt", "在/d/0/no/end 兰州/ns/0/isloc/end")
    assert cli("predict", folder, untagged, "--columns")[1] == "在\td\t0\tno\tend\tO\n兰州\tns\t0\tisloc\tend\tB\n\n"
    ragged = write_columns(tmp_path / "ragged.txt", "在/d/0/no/end 兰州/ns")
    assert "ragged.txt:2: the row has 2 columns" in cli("predict", folder, ragged, "--columns")[2]

    ner = hf_ner.load(folder)
    assert triples(ner(ColumnText.from_rows([["兰州", "ns", "0", "isloc"]]))) == [(0, 2, "ENTITY")]
    with pytest.raises(NerError, match=r"template.txt:1: .* cannot be rebuilt from raw text"):
        ner("他去西安")
    assert "cannot tag raw text" in (folder / "README.md").read_text(encoding="utf-8")


def test_named_columns_are_rebuilt_from_raw_text(train, tmp_path):
    pytest.importorskip("rjieba")
    data = write_columns(tmp_path / "train.data", *ROWS * 2)
    ner = hf_ner.load(train(data, "--column_names", "jieba_pos", template="U0:%x[0,1]"))
    assert [entity["word"] for entity in ner("他去北京")] == ["北京"]


def test_jieba_columns_for_characters(train, tmp_path):
    pytest.importorskip("rjieba")
    data = write_jsonl(tmp_path / "train.jsonl", ["他去[西安|LOC]", "[北京|LOC]很大", "我们喜欢[上海|LOC]"] * 3)
    ner = hf_ner.load(train(data, template="U0:%x[0,jieba_pos]/%x[0,jieba_place]"))
    assert [entity["word"] for entity in ner("他 去广州")] == ["广州"]
    assert "jieba_word" in (train(data, "--jieba") / "template.txt").read_text()


def test_the_dictionary_is_saved_and_finds_unseen_names(train, tmp_path):
    marked = ["see [New York|LOC] now", "see New Year now", "see [Oslo|LOC] now", "see Ada now", "see Big Ben now"]
    data = write_jsonl(tmp_path / "train.jsonl", marked * 3)
    names = write(tmp_path / "places.txt", "\ufeffNew York\r\n\r\nOslo\r\nSan  Remo\r\nSan\r\nRom\r\n")
    assert "dictionary" in (train(data, "--dictionary", f"CITY={names}") / "template.txt").read_text()
    folder = train(data, "--dictionary", f"CITY={names}", template="U0:%x[0,dictionary]")
    train(data, "--dictionary", f"CITY={names}", template=WORD, error="No template reads the dictionary")
    names.unlink()
    ner = hf_ner.load(folder)
    assert [[e["word"] for e in found] for found in ner(["see San \tRemo now", "see Roman now"])] == [
        ["San \tRemo"],
        [],
    ]


def test_the_gold_tag_is_not_taken_for_a_named_column(train, cli, tmp_path):
    data = write_columns(tmp_path / "train.conll", *["see/x/O Oslo/Xx/B-LOC"] * 3)
    folder = train(data, "--column_names", "shape", template="U0:%x[0,1]")
    gold = write_columns(tmp_path / "test.conll", "in/O Lima/B-LOC")
    assert cli("predict", folder, gold, "--columns")[1] == "in\tO\tO\nLima\tB-LOC\tB-LOC\n\n"


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("numbered.conll", "1\tin\tO\n2\tOslo\tB-LOC\n"),
        ("table.csv", "word,tag\nin,O\nOslo,B-LOC\n"),
        ("texts.jsonl", '{"text": "in Oslo"}\n'),
        ("plain.txt", "in Oslo\n"),
    ],
)
def test_columns_for_other_kinds_of_file(classic, cli, tmp_path, name, text):
    assert cli("predict", classic("hmm"), write(tmp_path / name, text), "--columns")[1] == "in\tO\nOslo\tS-LOC\n\n"
