import unicodedata

import pytest
import regex

from hf_ner.data.example import cut_words
from hf_ner.modeling.text import STANDS_ALONE, join_words, line_breaks, split_words


@pytest.mark.parametrize(
    ("text", "rule", "words"),
    [
        ("iPhone15Pro 256G多少钱", "words", "iPhone15Pro 256G 多 少 钱"),
        ("iPhone15Pro 256G多少钱", "shapes", "i Phone 15 Pro 256 G 多 少 钱"),
        ("1. J. Berg left the U.S. in 1996.", None, "1. J. Berg left the U.S. in 1996 ."),
        ("Ab 12年", "characters", "A b 1 2 年"),
        ("(1990-1995), Oslo's", "words", "( 1990 - 1995 ) , Oslo ' s"),
        ("cafe\u0301 नमस्ते می\u200cروم", "words", "cafe\u0301 नमस्ते می\u200cروم"),
        ("東京タワー\u3000서울에", "words", "東 京 タ ワ ー 서 울 에"),
        ("in \u200b Oslo", "words", "in \u200b Oslo"),
        ("𠮷野家😀ok", "words", "𠮷 野 家 😀 ok"),
    ],
)
def test_splitting(text, rule, words):
    assert [text[start:end] for start, end in split_words(text, rule)] == words.split(" ")


def test_words_agree_with_unicodes_properties():
    scripts = r"[\p{scx=Han}\p{scx=Hiragana}\p{scx=Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Hangul}]"
    known = "".join(c for c in map(chr, range(0x20100)) if unicodedata.category(c) != "Cn")
    assert STANDS_ALONE.findall(known) == regex.findall(scripts, known)
    letter = rf"[[\p{{L}}\p{{N}}]--{scripts}]"
    word = rf"{letter}[{letter}\p{{M}}\u200c\u200d\xad]*|\S[\p{{M}}\u1160-\u11ff\uff9e\uff9f]*"
    text = "".join(f"a{character}b " for character in known)
    assert split_words(text) == [match.span() for match in regex.finditer(word, text, regex.V1)]


def test_an_unassigned_character_is_a_word_of_its_own():
    assert split_words("a\U00050000b") == [(0, 1), (1, 2), (2, 3)]


def test_cuts_split_only_the_words_that_they_fall_in():
    assert cut_words([(0, 8), (9, 12)], [0, 4, 6, 8, 12]) == [(0, 4), (4, 6), (6, 8), (9, 12)]


@pytest.mark.parametrize(
    ("words", "text"),
    [
        ("We met .", "We met ."),
        ("我 在 Acme Inc 上海 。", "我在Acme Inc上海。"),
        ("1 9 6 3 年", "1963年"),
        ("a b", "a b"),
        ("ＮＧ Ｏ の", "ＮＧＯの"),
        ("lives ｉｎ Ｏｓｌｏ", "lives ｉｎ Ｏｓｌｏ"),
    ],
)
def test_joining(words, text):
    joined, places = join_words(words.split())
    assert joined == text
    assert [joined[start:end] for start, end in places] == words.split()


@pytest.mark.parametrize("form", ["NFC", "NFD"])
@pytest.mark.parametrize(
    "text",
    [
        "Attendees:|Ludwig van Beethoven|Ursula von der Leyen|Kim Holm|",
        "Best regards,|Ada Berg|Head of Sales|University of Oslo|Norway",
        "Sent by Ada Berg|Acme Corp",
        "ada berg|kim holm",
        "Bank of America|Goldman Sachs Inc.|Oslo, Norway|Lima, Peru",
        "The members were told of it by the Bank of England|2. Barclays, which agreed",
        "参会单位：|中国石油天然气集团有限公司北京分公司|中国移动通信集团|",
        "Участники:|Александр Петрович Иванов|Мария Смирнова",
        "We heard from people at Johnson~& Johnson, who said so to Acme~(UK) Ltd, which agreed.||Then",
        "We met Ada~Berg",
        "On Monday, President Barack~Obama met the leaders of",
        "It was opened, as it is every year, by Ada~Berg",
        "THE COMMITTEE MET AND HEARD FROM ADA~BERG, WHO SAID SO.",
        "昨天上午我们在北京~大学参加了一个会议。",
        "어제 오전 우리는 서울~대학교에서 열린 회의에 참석했다.",
    ],
)
def test_line_ends_that_are_meant_are_told_from_wrapping(text, form):
    """`|` is a line end that is meant, and `~` one of wrapped prose."""
    text = unicodedata.normalize(form, text)
    found = line_breaks(text.replace("|", "\n").replace("~", "\n"), 0, len(text))
    assert list(found) == [place for place, character in enumerate(text) if character == "|"]
