import sqlite3
from argparse import ArgumentTypeError
from contextlib import closing

import pytest

from recipes.shop_questions.run import make_record, open_catalogue
from tests.recipes.marked import tagged


@pytest.fixture
def catalogue():
    with closing(open_catalogue()) as connection:
        yield connection


def found(catalogue, marked):
    return [(row["model"], row["storage_gb"]) for row in make_record(catalogue, *tagged(marked))["products"]]


def test_a_record_has_the_terms_and_whole_rows(catalogue):
    row = {"brand": "小米", "category": "平板", "model": "Pad 6", "memory_gb": 8, "storage_gb": 128}
    record = make_record(catalogue, *tagged("[小米|brand][平板|category]多少钱"))
    assert record["terms"] == [["brand", "小米"], ["category", "平板"]]
    assert record["products"] == [row | {"made_up_price": 1800}]
    sql, parameters = record["query"]["sql"], record["query"]["parameters"]
    assert sql.isascii()
    assert list(map(dict, catalogue.execute(sql, parameters))) == record["products"]


@pytest.mark.parametrize(
    ("marked", "expected"),
    [
        ("[sandisk|HPPX][闪迪|HPPX]高速[优盘|HCCX][闪存盘|HCCX][128g|MISC]包邮", [("CZ73", 128), ("CZ73", 64)]),
        ("[闪迪|HPPX][128gb|XH]", [("CZ73", 128), ("CZ73", 64)]),
        ("[罗技|HPPX][无线鼠标|HCCX][日本|MISC]", [("M330", None)]),
        ("[罗技|HPPX][k380|XH]", [("K380", None)]),
        ("[罗技|HPPX][鼠标垫|HCCX]", []),
        ("[cz73 128G|XH]", [("CZ73", 128), ("CZ73", 64)]),
        ("[小米|HPPX][14 16+512G|XH]", [("14", 512), ("14 Pro", 512), ("14", 256)]),
        ("[MacBook|HPPX] [512G|MISC]", [("MacBook Air", 512), ("MacBook Air", 256)]),
        ("[iPad Air|MISC]", [("iPad Air", 256)]),
        ("[日本|MISC]进口", []),
    ],
)
def test_a_title_needs_one_term_of_each_type_and_its_details_only_rank(catalogue, marked, expected):
    assert found(catalogue, marked) == expected


def test_the_users_catalogue_needs_only_three_columns(tmp_path):
    path = tmp_path / "my #1 shop?.db"
    with closing(sqlite3.connect(path)) as database, database:
        database.execute('CREATE TABLE products (brand, category, model, "产 ""地")')
        database.executemany("INSERT INTO products VALUES (NULL, '绿茶', ?, ?)", [("a", "杭州"), ("bb", "黄山")])
    with closing(open_catalogue(str(path))) as catalogue:
        record = make_record(catalogue, *tagged("[黄山|MISC][绿茶|HCCX][500g|MISC][8G|memory]"))
    assert [row["model"] for row in record["products"]] == ["bb", "a"]
    with pytest.raises(ArgumentTypeError, match="SQLite database"):
        open_catalogue(str(tmp_path / "absent.db"))
    assert list(tmp_path.iterdir()) == [path]


def test_a_text_with_too_many_terms_is_skipped(catalogue):
    def record(count):
        return make_record(catalogue, *tagged("、".join(f"[{number}|product]" for number in range(count))))

    assert record(200)["products"]
    assert list(record(201)) == ["skipped"]


@pytest.mark.parametrize(
    ("marked", "expected"),
    [
        ("[iPhone 15 Pro|model] [256G|storage] 多少钱", [("iPhone 15 Pro", 256), ("iPhone 15 Pro Max", 256)]),
        ("[Apple|brand] [ｉｐｈｏｎｅ15PRO|model][1 tb|storage]", [("iPhone 15 Pro", 1024)]),
        ("[小米|brand][14|model] [8|memory]+[256|storage]", [("14", 256)]),
        ("[华为|brand][Mate 60 Pro|model]和[iPad Air|model]", [("iPad Air", 256), ("Mate 60 Pro", 512)]),
        ("[MacBook Air|model] [256G|storage]和[512G|storage]", [("MacBook Air", 256), ("MacBook Air", 512)]),
        ("[华为|brand]和[小米|brand]的[平板|category]", [("Pad 6", 128), ("MatePad Pro", 256)]),
        ("不要[苹果|brand]和[华为|brand]的，有什么[平板|category]", [("Pad 6", 128)]),
        ("除了[华为|brand]还有什么[平板|category]", [("Pad 6", 128), ("iPad Air", 256)]),
        ("[华为|brand]以外的[平板|category]", [("Pad 6", 128), ("iPad Air", 256)]),
        ("要不要[华为|brand]的[平板|category]不要太贵", [("MatePad Pro", 256)]),
        ("不要[华为|brand]", []),
        ("[华为|brand][iPad Air|model]", []),
        ("[iPad Air|model] [很大|storage]", []),
    ],
)
def test_terms_narrow_the_query(catalogue, marked, expected):
    assert found(catalogue, marked) == expected


def test_a_parent_type_matches_the_column_of_any_child(catalogue):
    assert found(catalogue, "[ThinkPad|product] [32G|capacity]") == [("ThinkPad X1 Carbon", 1024)]
    assert found(catalogue, "[联想|product] [512G|capacity]") == [("ThinkPad X1 Carbon", 512)]
    assert found(catalogue, "[ThinkPad|model] [32G|storage]") == []


@pytest.mark.parametrize("marked", ["", "你们几点发货", "有[黑色|colour]的吗"])
def test_a_question_with_nothing_to_search_for_finds_nothing(catalogue, marked):
    assert found(catalogue, marked) == []


@pytest.mark.parametrize("word", ["%", "_", "!", "\\", "'", "' OR 1=1 --"])
def test_the_users_words_stay_text(catalogue, word):
    assert found(catalogue, f"[{word}|model]") == []
    catalogue.execute("INSERT INTO products VALUES ('', '', ?, 1, 1, 1)", [f"A{word}B"])
    assert found(catalogue, f"[{word}|model]") == [(f"A{word}B", 1)]
