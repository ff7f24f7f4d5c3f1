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
    assert make_record(catalogue, *tagged("[小米|brand][平板|category]多少钱")) == {
        "terms": [["brand", "小米"], ["category", "平板"]],
        "products": [row | {"made_up_price": 1800}],
    }


@pytest.mark.parametrize(
    ("marked", "expected"),
    [
        ("[iPhone 15 Pro|model] [256G|storage] 多少钱", [("iPhone 15 Pro", 256), ("iPhone 15 Pro Max", 256)]),
        ("[Apple|brand] [ｉｐｈｏｎｅ15PRO|model][1 tb|storage]", [("iPhone 15 Pro", 1024)]),
        ("[小米|brand][14|model] [8|memory]+[256|storage]", [("14", 256)]),
        ("[华为|brand][Mate 60 Pro|model]和[iPad Air|model]", [("iPad Air", 256), ("Mate 60 Pro", 512)]),
        ("[MacBook Air|model] [256G|storage]和[512G|storage]", [("MacBook Air", 256), ("MacBook Air", 512)]),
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
