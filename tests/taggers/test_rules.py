import random
import re
import unicodedata

import pandas as pd
import pytest

from hf_ner import NerError, Rules
from hf_ner.data.example import Entity, Example
from hf_ner.modeling.spans import Document


def tagged(rules, text, **options):
    return [f"{entity['word']}/{entity['entity_group']}" for entity in rules(text, **options)]


@pytest.mark.parametrize(
    ("name", "text", "found"),
    [
        ("Ann", "Ann, Anna, JoAnn, Ann2 and Ann's", ["Ann", "Ann"]),
        ("Jose", "Jose\u0301", []),
        ("Jos\u00e9", "😀 Jose\u0301 Jos\u00e9", ["Jose\u0301", "Jos\u00e9"]),
        ("New York", "New\u00a0York, New \r\n York, NewYork, new york", ["New\u00a0York", "New \r\n York"]),
        ("O'Brien", "O’Brien", ["O’Brien"]),
        (".NET", "on .NET. NET", [".NET"]),
        ("北京", "我住在北京市", ["北京"]),
        ("IBM", "在IBM和ＩＢＭ工作", ["IBM", "ＩＢＭ"]),
        ("서울", "서울에서", ["서울"]),
    ],
)
def test_names_match_whole_words(name, text, found):
    assert [entity["word"] for entity in Rules({name: "X"})(text)] == found


def test_ignoring_case_keeps_offsets_where_lengths_change():
    assert tagged(Rules({"grosse strasse": "LOC"}, ignore_case=True), "İß Große Straße") == ["Große Straße/LOC"]


@pytest.mark.parametrize("keep_nested", [False, True])
def test_matches_agree_with_a_search_for_each_name(keep_nested):
    rng = random.Random(0)

    def phrase(words):
        return " ".join(rng.choices(["a", "b", "ab", "é"], k=words))

    def fit(one, other):
        ours, theirs = set(range(*one)), set(range(*other))
        return not ours & theirs or (keep_nested and ours < theirs)

    for _ in range(100):
        names, text = {phrase(rng.randint(1, 3)) for _ in range(8)}, phrase(20)
        spans = [hit.span(1) for name in names for hit in re.finditer(rf"(?=\b({name})\b)", text)]
        expected = []
        for span in sorted(spans, key=lambda span: (span[0] - span[1], span[0])):
            expected += [span] * all(fit(span, other) for other in expected)
        found = Rules(dict.fromkeys(names, "X"), keep_nested=keep_nested)(text)
        assert [(e["start"], e["end"]) for e in found] == sorted(expected, key=lambda span: (span[0], -span[1]))


def test_a_name_with_two_types(tmp_path, caplog):
    (path := tmp_path / "names.tsv").write_text("Jack London\tPER\nJack London\tBOOK\nLondon\tLOC\n")
    text = "Jack London left London"
    assert tagged(Rules(path), text) == ["London/LOC"]
    assert "1 (first 'Jack London')" in caplog.text
    assert tagged(Rules(path, ambiguous="first"), text) == ["Jack London/PER", "London/LOC"]
    assert tagged(Rules(path, ambiguous="all"), text) == ["Jack London/BOOK", "Jack London/PER", "London/LOC"]
    labelled = Example(text, (Entity(17, 23, "LOC"),), complete_for=("PER",), unknown=((0, 11),))
    assert Rules(path).annotate(Example(text), ["PER"]) == labelled


def test_on_one_span_names_come_first_and_then_patterns_in_order():
    rules = Rules({"1984": "BOOK"}, {"YEAR": r"\b\d{4}\b", "NUMBER": r"\d+"})
    assert tagged(rules, "1984, 1949, 7") == ["1984/BOOK", "1949/YEAR", "7/NUMBER"]


def test_given_words_widen_predictions_and_leave_labels_unknown():
    rules = Rules({"Oslo": "LOC", "北京": "LOC"})
    (found,) = rules(["in", "Oslo,", "today"], is_split_into_words=True)
    assert found == rules("in Oslo")[0] | {"word": "Oslo,", "end": 8, "start_word": 1, "end_word": 2}
    assert tagged(rules, ["in", "Oslo"], is_split_into_words=True, delimiter="") == ["Oslo/LOC"]
    assert tagged(rules, Document("Oslo-based", [(0, 10)])) == ["Oslo-based/LOC"]
    labelled = rules.annotate(Example("北京大学在北京", words=((0, 4), (4, 5), (5, 7))), ["LOC"])
    assert (labelled.entities, labelled.unknown) == ((Entity(5, 7, "LOC"),), ((0, 4),))


def test_rules_alone_take_lists_and_streams():
    rules = Rules({"Oslo": "LOC"})
    assert rules(["Oslo", ""]) == [rules("Oslo"), []]
    assert next(rules(iter(lambda: "Oslo", None))) == rules("Oslo")
    assert rules("Oslo", ignore_labels=["LOC"]) == []
    with pytest.raises(NerError, match="no option ignore_case"):
        rules("Oslo", ignore_case=True)


def test_a_file_of_patterns(tmp_path):
    (path := tmp_path / "patterns.yaml").write_text(
        "# Ours\n"
        "ORDER: 'order (?P<entity>#\\d+)?'\n"
        "MONEY:\n  - \\$\\d+\\s*\n  - '(?i)\\d+ euros'\n"
        "NO: ['x*']\n"
        "CODE: |\n  [A-Z]{2}-\\d\n"
    )
    found = tagged(Rules(patterns=path), "order #12, order now: $5 or 4 EUROS, AB-1")
    assert found == ["#12/ORDER", "$5/MONEY", "4 EUROS/MONEY", "AB-1/CODE"]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("B:\n  - b\n  - '(b'", ":4: the B pattern is not a regular expression: missing"),
        ("B: [0-9]{4}", ":2: .* single quotation marks"),
        ("B: [A-Z]", ":2: .* single quotation marks"),
        ("B: #\\w+", ":2: .* single quotation marks"),
        ("B: {regex: b}", ":2: .* single quotation marks"),
        ('B: "\\d+"', ":2: .* single quotation marks"),
        ('B: "\\bOslo"', ":2: .* is a backspace"),
        ("a: b", "'A' and 'a', which differ only in case"),
    ],
)
def test_a_bad_pattern_names_its_line(tmp_path, line, message):
    (path := tmp_path / "patterns.yaml").write_text(f"A: a\n{line}\n")
    with pytest.raises(NerError, match=message):
        Rules(patterns=path)


def test_a_catastrophic_pattern_times_out(monkeypatch):
    monkeypatch.setattr("hf_ner.taggers.rules._SECONDS", 0.02)
    with pytest.raises(NerError, match="the X pattern took over"):
        Rules(patterns={"X": "(a|aa)+$"})("a" * 80 + "!")


@pytest.mark.parametrize(
    "respell",
    [
        lambda text: text.replace("'", "’"),
        lambda text: unicodedata.normalize("NFD", text),
        lambda text: text.translate({code: code + 0xFEE0 for code in range(0x21, 0x7F)}),
    ],
    ids=["curly", "decomposed", "full-width"],
)
def test_every_spelling_gives_the_same_entities(respell):
    names = {"수": "X", "D'Arcy": "PER", "Zürich": "LOC"}
    rules = Rules(names, {"CODE": r"\b[A-Z]{2}-[0-9]+", "NAME": r"O'\w+|Jos[eé]\b", "PLACE": "[가-힣]+시"})
    text = "é 순 수 서울시 D'Arcy, José, O'Brien: AB-12 Zürich"
    expected = ["수", "서울시", "D'Arcy", "José", "O'Brien", "AB-12", "Zürich"]
    assert [entity["word"] for entity in rules(text)] == expected
    assert [entity["word"] for entity in rules(respell(text))] == list(map(respell, expected))
    assert [entity["word"] for entity in Rules(dict.fromkeys(map(respell, expected), "X"))(text)] == expected


@pytest.mark.parametrize(
    ("pattern", "text", "found"),
    [
        (r"O’\w+", "O'Brien O’Hara", ["O'Brien", "O’Hara"]),
        ("Jose\u0301", "Jos\u00e9", ["Jos\u00e9"]),
        (r"\d[\d,]*元", "第1，200元", ["200元"]),
        ("[^，]+", "ＩＢＭ，北京", ["ＩＢＭ", "北京"]),
        ("：[A-Z]+", "：ＵＳＤ", ["：ＵＳＤ"]),
        (r"[\uff10-\uff19]+", "12 ３４", ["３４"]),
        (r"\d+m²", "10m² 10m2", ["10m²"]),
    ],
    ids=range(7),
)
def test_a_pattern_keeps_the_differences_that_it_spells_out(pattern, text, found):
    assert [entity["word"] for entity in Rules(patterns={"X": pattern})(text)] == found


@pytest.mark.parametrize("mark", "\u200b\u200c\u200e\ufeff\u00ad", ids=ascii)
@pytest.mark.parametrize(
    "given", [{"dictionary": {"Oslo": "LOC"}}, {"patterns": {"LOC": r"(?<=in.*)\S+"}}], ids=range(2)
)
def test_invisible_characters_are_no_part_of_an_entity(given, mark):
    rules, text = Rules(**given), f"We met in {mark} {mark}Oslo{mark}"
    assert [(entity["start"], entity["end"]) for entity in rules(text)] == [(13, 17)]
    assert rules.annotate(Example(text)).entities == (Entity(13, 17, "LOC"),)


@pytest.mark.parametrize(
    "given",
    [
        {"dictionary": dict.fromkeys(["Ada Berg", "Kim Holm", "Ada Berg Kim"], "PER")},
        {"patterns": {"PER": r"[AK][a-z]{2}(\s+[A-Z]\w+)+"}},
        {"patterns": {"PER": r"(:|by)\s+(?P<entity>[A-Z]\w+(\s+[A-Z]\w+)+)"}},
    ],
    ids=range(3),
)
def test_entities_keep_to_the_lines_of_a_list(given):
    rules = Rules(**given)
    for text in ("Attendees:\nAda Berg\nKim Holm\n", "Attendees:\r\n\r\nAda Berg\r\n\r\nKim Holm"):
        assert tagged(rules, text) == ["Ada Berg/PER", "Kim Holm/PER"]
        assert [text[e.start : e.end] for e in rules.annotate(Example(text)).entities] == ["Ada Berg", "Kim Holm"]
    wrapped = "The report that came out last week was written by Ada\nBerg and two of her students."
    assert tagged(rules, wrapped) == ["Ada\nBerg/PER"]


@pytest.mark.parametrize(
    "pattern", [r"BEGIN\n\w+\nEND", "(?s)BEGIN.*END", r"BEGIN[\s\S]*END", r"B\w+([\s\n]\w+)+"], ids=range(4)
)
def test_a_pattern_that_asks_for_several_lines_gets_them(pattern):
    assert tagged(Rules(patterns={"KEY": pattern}), "BEGIN\nabc\nEND") == ["BEGIN\nabc\nEND/KEY"]


@pytest.mark.parametrize("names", [["Oslo", "Lima"], {"Oslo", "Lima"}, pd.Series(["Oslo", None, "Lima"])])
def test_a_dictionary_can_list_the_names_of_each_type(names):
    text = "Ada left Oslo for Lima"
    assert (
        Rules({"LOC": names, "PER": ["Ada"]})(text) == Rules({"Oslo": "LOC", "Lima": "LOC", "Ada": "PER"})(text) != []
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([{"LOC": ["Oslo"], "PER": "Ada"}], r"Write it as \['Ada'\]"),
        ([{"LOC": ["Oslo", 7]}], r"dictionary\['LOC'\] has 7"),
        ([{"Oslo": None}], r"dictionary\['Oslo'\] has None"),
        ([{7: "LOC"}], "as a string"),
        ([{"LOC": {"Oslo": "CITY"}}], "as a string"),
        ([[("Oslo", "LOC")]], "not from this list"),
        ([pd.DataFrame({"name": ["Oslo"], "type": ["LOC"]})], "not from this DataFrame"),
        ([(), {"YEAR": 1867}], r"patterns\['YEAR'\] has 1867"),
    ],
)
def test_rules_of_another_shape_are_refused(arguments, message):
    with pytest.raises(NerError, match=message):
        Rules(*arguments)
