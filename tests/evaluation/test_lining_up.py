import pytest

from hf_ner.data.example import Entity, Example
from hf_ner.evaluation.scoring import line_up
from hf_ner.modeling.errors import NerError


@pytest.mark.parametrize(
    ("gold_text", "predicted_text", "span", "name"),
    [
        ("Hi , St . Louis 's mayor", "Hi, St. Louis's mayor", (4, 13), "St . Louis"),
        ("Hi, St. Louis's mayor", "Hi , St . Louis 's mayor", (5, 15), "St. Louis"),
        ("我住在北京", " 我 住\u3000在 北 京\n", (7, 10), "北京"),
        ("a b", "a  b ", (4, 5), ""),
    ],
)
def test_offsets_move_onto_the_gold_spacing(gold_text, predicted_text, span, name):
    [(_, [entity])] = line_up([Example(gold_text)], [Example(predicted_text, (Entity(*span, "LOC", 0.5),))])
    assert (gold_text[entity.start : entity.end], entity.score) == (name, 0.5)


def test_texts_pair_by_id_and_blank_ones_are_ignored():
    found = (Entity(0, 1, "A"),)
    gold = [Example("a", id="1"), Example("b", id="2")]
    predicted = [Example("b", found, id="2"), Example(" "), Example("a", id="1")]
    assert line_up(gold, predicted) == [(gold[0], ()), (gold[1], found)]


def test_ids_that_repeat_or_differ_are_not_used():
    gold = [Example("a", id="1"), Example("b", id="1")]
    assert len(line_up(gold, gold)) == len(line_up(gold, [Example("a", id="8"), Example("b", id="9")])) == 2


def test_the_first_difference_is_pointed_at():
    with pytest.raises(NerError) as error:
        line_up([Example("ok"), Example("我在 Oslo")], [Example("ok"), Example("我在Osaka")], "g.conll", "p.jsonl")
    assert str(error.value).splitlines()[1:7] == [
        "  g.conll, text 2:",
        "    我在 Oslo",
        "           ^",
        "  p.jsonl, text 2:",
        "    我在Osaka",
        "          ^",
    ]


def test_other_sentence_breaks_are_named_as_the_cause():
    with pytest.raises(NerError, match="break sentences"):
        line_up([Example("a b")], [Example("a"), Example("b")])


@pytest.mark.parametrize("longer", ["gold", "predicted"])
def test_a_text_with_no_partner_is_shown(longer):
    files = {"gold": [Example("a")], "predicted": [Example("a")]}
    files[longer].append(Example("left over"))
    with pytest.raises(NerError, match=f"{longer}, text 2: +left over"):
        line_up(**files)
