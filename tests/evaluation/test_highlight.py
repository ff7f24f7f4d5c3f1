import random
import re
from collections import defaultdict
from html.parser import HTMLParser

import numpy as np
import pytest

from hf_ner.data.example import Entity
from hf_ner.evaluation.highlight import ANSI_COLOURS, assign_colours, highlight
from hf_ner.modeling.errors import NerError


class Marks(HTMLParser):
    """What a browser would make of the fragment: the text, and the offsets under the marks of each title."""

    def __init__(self, html):
        super().__init__()
        self.stack, self.text, self.covered, self.labels = [], "", defaultdict(list), []
        self.feed(html)
        assert not self.stack

    def handle_starttag(self, tag, attrs):
        assert tag in {"style", "div", "mark", "small"}
        self.stack.append((tag, dict(attrs).get("title")))

    def handle_endtag(self, tag):
        assert self.stack.pop()[0] == tag

    def handle_data(self, data):
        if self.stack[-1][0] == "small":
            self.labels.append(data)
        elif self.stack[-1][0] != "style":
            for _, title in self.stack[1:]:
                self.covered[title] += range(len(self.text), len(self.text) + len(data))
            self.text += data


@pytest.mark.parametrize(
    ("text", "spans", "expected"),
    [
        ("", [], ""),
        ("We met in Oslo", [(10, 14, "LOC")], "We met in [Oslo LOC]"),
        ("北京大学", [(0, 2, "LOC"), (0, 4, "ORG")], "[[北京 LOC]大学 ORG]"),
        ("Oslo", [(0, 4, "A"), (0, 4, "B"), (0, 4, "B")], "[[Oslo B] A]"),
        ("abc", [(0, 2, "A"), (1, 3, "B")], "[a[b A]c B]"),
        ("ab", [(0, 1, "A"), (1, 2, "A")], "[a A][b A]"),
    ],
)
def test_brackets_with_and_without_colour(text, spans, expected):
    shown = highlight(text, [Entity(*span) for span in spans])
    assert str(shown) == expected
    assert re.sub(r"\x1b\[[\d;]+m", "", shown.ansi()) == expected


def test_the_innermost_entity_gives_the_colour():
    colours = assign_colours(["LOC", "ORG"], ANSI_COLOURS)
    ansi = highlight("在北京大学", [Entity(1, 3, "LOC"), Entity(1, 5, "ORG")]).ansi()
    assert ansi.startswith("在")
    assert f"{colours['LOC']}m北京\x1b[0m" in ansi
    assert f"{colours['ORG']}m大学\x1b[0m" in ansi


def test_labels_look_different_while_the_palette_lasts():
    assert sorted(assign_colours("ABCDEF", ANSI_COLOURS).values()) == sorted(ANSI_COLOURS)
    assert len(assign_colours("ABCDEFGHI", ANSI_COLOURS)) == 9


def test_pipeline_dicts_are_accepted():
    found = {"entity_group": "LOC", "score": np.float32(0.5), "word": "Oslo", "start": np.int64(3), "end": 7}
    assert Marks(highlight("in Oslo", [found])._repr_html_()).covered == {"LOC 0.500": [3, 4, 5, 6]}


def test_marks_cover_exactly_their_entities_however_they_nest_and_cross():
    rng = random.Random(0)
    for _ in range(300):
        text = "".join(rng.choices("ab <&>\"'北", k=12))
        entities = [Entity(*sorted(rng.sample(range(13), 2)), f'<b>"{i}') for i in range(rng.randrange(6))]
        marks = Marks(highlight(text, entities).html())
        assert marks.text == text
        assert marks.covered == {entity.label: list(range(entity.start, entity.end)) for entity in entities}
        assert sorted(marks.labels) == [entity.label for entity in entities]


def test_control_characters_are_spelled_out():
    shown = highlight("a\x1b[2J\r\x9b\u202e\ud800\r\nb", [Entity(0, 1, "X\x07")])
    assert str(shown) == "[a X\\x07]\\x1b[2J\\r\\x9b\\u202e\\ud800\nb"
    assert "\x1b[2J" not in shown.ansi()


@pytest.mark.parametrize("entity", [Entity(2, 9, "A"), Entity(2, 2, "A"), Entity(-1, 2, "A")])
def test_an_entity_outside_the_text_is_an_error(entity):
    with pytest.raises(NerError, match="no span of this text of 4 characters"):
        highlight("Oslo", [entity])
