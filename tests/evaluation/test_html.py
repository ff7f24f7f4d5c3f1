import html
import json
import os
import re
import shutil
import subprocess

import pytest

from hf_ner.data.example import Entity, Example
from hf_ner.evaluation import html as page_module
from hf_ner.evaluation.html import render_html
from hf_ner.evaluation.report import build_report

MARKUP = "</script><img src=x onerror=\"document.title='run'\">{{ 7 * 7 }}"
HISTORY = [
    {"step": 10, "epoch": 0.5, "loss": 2.0},
    {"step": 20, "epoch": 1.0, "loss": 0.0},
    {"step": 20, "epoch": 1.0, "eval_f1": 0.8, "eval_precision": 0.9, "eval_recall": 0.7},
    {"step": 30, "epoch": 2.0, "loss": float("nan")},
    {"step": 30, "epoch": 2.0, "train_loss": 1.0},
]


def pair(text, gold, predicted):
    return Example(text, tuple(Entity(*span) for span in gold)), [Entity(*span) for span in predicted]


PAIRS = [
    pair("Ada went home", [(0, 3, "PER")], []),
    pair("Oslo and Lima", [(0, 4, "LOC"), (9, 13, "LOC")], [(0, 4, "LOC", 0.99), (9, 13, "PER", 0.6)]),
    pair("他在北京大学", [(2, 4, "LOC"), (2, 6, "ORG")], [(2, 4, "LOC", 0.8), (2, 5, "ORG", 0.9)]),
    pair(MARKUP, [], [(0, 9, MARKUP, 0.1)]),
]


def articles(page):
    return re.findall(r'<article class="case" data-kind="(\w+)".*?>(.*?)</article>', page, re.S)


def test_errors_come_most_confident_first_then_those_with_no_score():
    kinds = [kind for kind, _ in articles(render_html(build_report(PAIRS)))]
    assert kinds == ["wrong_boundary", "wrong_type", "spurious", "missed", "correct", "correct"]


def compared():
    old = pair("Oslo and Lima", [(0, 4, "LOC"), (9, 13, "LOC")], [(0, 4, "OLD"), (9, 13, "LOC")])
    return build_report(PAIRS).compared_with(build_report([PAIRS[0], old, *PAIRS[2:]]))


def test_a_change_is_shown_as_the_gold_data_and_both_systems_have_it():
    changes = articles(render_html(compared()))[:2]
    focused = [(kind, re.findall(r"focus[^>]*>(\w+)<small>(\w+)", body)) for kind, body in changes]
    assert focused == [
        ("broken", [("Lima", "LOC"), ("Lima", "LOC"), ("Lima", "PER")]),
        ("mended", [("Oslo", "LOC"), ("Oslo", "OLD"), ("Oslo", "LOC")]),
    ]


def test_users_text_stays_text_and_nothing_is_fetched():
    hostile = Example(MARKUP + "\ud800", (Entity(0, 4, MARKUP),), id=MARKUP + "\ud800")
    report = build_report([*PAIRS, (hostile, [])])
    old = build_report([*PAIRS, (hostile, hostile.entities)])
    report = report.compared_with(old, MARKUP).compared_with(old, MARKUP)
    page = render_html(report, transitions=([MARKUP], [[0.5]]), title=MARKUP)
    assert b"<img" not in page.encode()
    assert page.count("</script>") == 1
    assert not re.search(r"https?:|<link|url\(|@import", page)


def test_curves_and_transitions_appear_only_when_given():
    report = build_report(PAIRS)
    page = render_html(report, history=HISTORY, transitions=(["O", "I-A"], [[0.25, None], [-1.0, 0.0]]))
    assert page.count("<polyline") == 4
    assert 'title="I-A → O: -1.00"' in page
    assert page.count('<td class="forbidden">') == 1
    assert not re.search('id="training"|id="transitions"', render_html(report, history=HISTORY[-1:]))


def test_chart_points_are_placed_between_round_ticks():
    loss, validation = page_module.training_charts(HISTORY)
    assert loss.lines == {"loss": [(0.5, 1.0), (1.0, 0.0)]}
    assert [text for _, text in validation.y_ticks] == ["70", "75", "80", "85", "90"]


@pytest.mark.parametrize("loss", [0.0, 1.0, 1e-9])
def test_a_single_point_makes_a_chart(loss):
    [chart] = page_module.training_charts([{"step": 0, "loss": loss}])
    assert chart.x_name == "step"
    assert all(0 <= value <= 1 for value in chart.lines["loss"][0])


def test_a_long_text_is_shown_in_an_excerpt():
    text = "far " * 500 + "near Oslo" + " away" * 500
    [(_, body)] = articles(render_html(build_report([pair(text, [(0, 3, "A"), (2005, 2009, "LOC")], [(0, 3, "A")])])))[
        :1
    ]
    assert re.search(r">… far (far )+near <mark[^>]*>Oslo<small>LOC</small></mark>( away)+ …<", body)
    assert len(body) < 1000


def test_a_large_report_is_cut_says_so_and_keeps_rare_errors(monkeypatch):
    monkeypatch.setattr(page_module, "MAX_ERRORS", 10)
    confident = [pair("x", [], [(0, 1, "COMMON", 0.9)])] * 30
    page = render_html(build_report([*confident, pair("x", [(0, 1, "RARE")], [])]))
    assert [kind for kind, _ in articles(page)] == ["spurious"] * 9 + ["missed"]
    assert "10 of the 31 errors" in page


def test_heat_maps_of_many_types_keep_the_most_confused():
    pairs = [pair("x", [(0, 1, f"T{i}")], [(0, 1, f"T{i}")]) for i in range(500)]
    confusion = page_module.confusion_map(build_report([*pairs, pair("x", [(0, 1, "T98")], [(0, 1, "T99")])]).figures)
    assert confusion.names[-3:] == ["T98", "T99", "(none)"]
    assert confusion.omitted == 500 - page_module.MAX_CONFUSED_TYPES
    transitions = page_module.transition_map(([str(i) for i in range(100)], [[0.0] * 100] * 100))
    assert (len(transitions.rows[0]), transitions.omitted) == (page_module.MAX_TAGS, 100 - page_module.MAX_TAGS)


def test_an_empty_report_renders():
    assert "0 gold entities" in render_html(build_report([]))


USER = """
const seen = {};
const shown = () => [...document.querySelectorAll("article")].filter((a) => a.offsetHeight).map((a) => a.dataset.kind);
function choose(id, text) {
  const input = document.getElementById(id);
  input.value = input.options ? [...input.options].find((option) => option.text === text).value : text;
  input.dispatchEvent(new Event("input", { bubbles: true }));
  return shown();
}
function click(text) {
  [...document.querySelectorAll("button")].find((button) => button.textContent === text).click();
  return shown();
}
"""
FILTERING = """seen.first = shown().length;
seen.more = click("Show more").length;
seen.person = choose("label", "PER");
seen.missedPerson = choose("kind", "missed");
choose("label", "LOC");
seen.correctPlace = choose("kind", "correct");
seen.search = choose("search", "北京大学");
seen.clickedType = click("ORG");
seen.clickedKind = click("wrong type");
seen.count = document.getElementById("count").value;
seen.images = document.images.length;
"""
COMPARING = """
const headings = () => [...document.querySelectorAll(".columns")].find((row) => row.offsetHeight).textContent;
seen.first = [headings(), ...shown()];
document.querySelector('.comparison tfoot [data-kind="mended"]').click();
seen.mended = shown();
choose("kind", "all errors");
seen.errors = [headings(), shown().length];
"""
needs_chromium = pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium on PATH")


def seen_in_a_browser(report, steps, tmp_path):
    page = tmp_path / "report.html"
    script = f"<script>{USER}{steps}document.body.textContent = JSON.stringify(seen);</script>"
    page.write_text(render_html(report).replace("</body>", script + "</body>"), encoding="utf-8")
    flags = "headless disable-gpu disable-quic no-first-run disable-background-networking disable-component-update"
    command = [
        "chromium",
        *(f"--{flag}" for flag in flags.split()),
        "--disable-sync",
        f"--user-data-dir={tmp_path}/profile",
    ]
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        command.append("--no-sandbox")
    dom = subprocess.run([*command, "--dump-dom", page.as_uri()], capture_output=True, check=True, timeout=120).stdout
    return json.loads(html.unescape(re.search(r"<body>(\{.*\})", dom.decode())[1]))


@needs_chromium
def test_a_comparison_opens_on_what_changed(tmp_path):
    assert seen_in_a_browser(compared(), COMPARING, tmp_path) == {
        "first": ["goldbeforenow", "broken", "mended"],
        "mended": ["mended"],
        "errors": ["goldpredicted", 4],
    }


@needs_chromium
def test_the_filters_in_a_browser(tmp_path):
    report = build_report(PAIRS + [pair("x", [(0, 1, "MISC")], [])] * 60)
    assert seen_in_a_browser(report, FILTERING, tmp_path) == {
        "first": 50,
        "more": 64,
        "person": ["wrong_type", "missed"],
        "missedPerson": ["missed"],
        "correctPlace": ["correct", "correct"],
        "search": ["correct"],
        "clickedType": ["wrong_boundary"],
        "clickedKind": ["wrong_type"],
        "count": "1 found",
        "images": 0,
    }
