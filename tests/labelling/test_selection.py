import json
import random
import re
import weakref

import pytest

import hf_ner
from hf_ner import NerError
from hf_ner.data.example import Example
from hf_ner.labelling import selection
from hf_ner.labelling.selection import Budget, choose


def tagged(text, score=0.5, label="LOC"):
    """Each word in capitals is an entity, or with no label a near miss."""
    spans = (match.span() for match in re.finditer(r"\b[A-Z]+\b", text))
    return Example(text), [{"entity_group": label, "score": score, "start": start, "end": end} for start, end in spans]


def chosen(stream, labelled=(), **budget):
    return [example.text for example, _ in choose(stream, Budget(**budget), map(Example, labelled))]


def name(number):
    return "".join(chr(ord("A") + int(digit)) for digit in str(number))


def test_doubt_counts_per_word():
    stream = [tagged("OSLO and LIMA" + " and so on" * 20), tagged("we met in ROME"), tagged("we met in BERN", 0.9)]
    assert chosen(stream, texts=3) == ["we met in ROME", stream[0][0].text, "we met in BERN"]


def test_one_name_does_not_fill_the_batch():
    stream = [tagged(f"OSLO on day {day}", 0.4) for day in range(50)]
    stream += [tagged(f"{city} on day {day}") for city in ("LIMA", "ROME", "BERN") for day in range(20)]
    assert {text.split()[0] for text in chosen(stream, texts=4)} == {"OSLO", "LIMA", "ROME", "BERN"}


def test_a_common_doubt_comes_before_junk_and_fragments():
    junk = [tagged(f"{name(number)} {name(number + 500)}", 0.3) for number in range(100, 200)]
    junk += [tagged("XX " * 30, 0.3), tagged("QQ", 0.3)]
    stream = junk + [tagged(f"we met in OSLO on {day}") for day in range(20)]
    assert chosen(stream, texts=1) == ["we met in OSLO on 0"]


def test_chinese_names_are_told_apart_by_pairs_of_characters():
    texts = ["北京的雨", "北京的雪", "京北的雪"]
    stream = [(Example(text), [{"entity_group": "LOC", "score": 0.5, "start": 0, "end": 2}]) for text in texts]
    assert [text[:2] for text in chosen(stream * 20, words=8)] == ["北京", "京北"]


def test_a_near_miss_is_a_doubt_and_no_entity():
    stream = [tagged("in LIMA", 0.125, None), tagged("in ROME", 0.375, None), tagged("in OSLO", 0.75), tagged("in")]
    picks = choose(stream, Budget(texts=9))
    found = [(example.fields["confidence"], len(entities)) for example, entities in picks]
    assert found == [(0.625, 0), (0.75, 1), (0.875, 0), (1, 0)]


def test_a_tagger_that_is_sure_of_everything_gets_varied_names_and_then_varied_words():
    texts = ["OSLO is wet", "OSLO is dry", "LIMA is wet", "it was wet", "it was wet !", "nobody else came"]
    assert chosen([tagged(text, 1.0) for text in texts] * 20, texts=2) == ["OSLO is wet", "LIMA is wet"]
    assert chosen([tagged(text) for text in texts[3:]] * 20, texts=2) == ["it was wet !", "nobody else came"]


def test_blank_repeated_and_labelled_texts_are_left_out():
    stream = map(tagged, [" ", "\u200b", "in  OSLO", "in OSLO ", "LIMA, then", "Hi"])
    assert chosen(stream, labelled=["LIMA , then"], texts=9) == ["in  OSLO", "Hi"]


@pytest.mark.parametrize("words", [1, 7, 300])
def test_the_words_fill_their_budget_and_never_pass_it(words):
    rng = random.Random(words)
    stream = [tagged(" ".join(name(rng.randrange(999)) for _ in range(rng.randint(1, 12)))) for _ in range(300)]
    assert sum(len(text.split()) for text in chosen(stream, words=words)) == words
    assert len(chosen(stream, words=300, texts=5)) == 5


@pytest.mark.parametrize("budget", [{"texts": 6}, {"words": 24}])
def test_a_large_pool_is_not_held_and_its_near_repeats_crowd_out_nothing(budget, monkeypatch):
    class Found(dict):
        pass

    monkeypatch.setattr(selection, "_SHORTLIST_WORDS", 200)
    alive = weakref.WeakValueDictionary()

    def stream():
        for index in range(1000):
            assert len(alive) <= 60
            city, score = ("LIMA", 0.6) if index < 10 else ("OSLO", 0.4) if index < 990 else ("ROME", 0.6)
            example, (entity,) = tagged(f"{city} on day {index}", score)
            alive[index] = entity = Found(entity)
            yield example, [entity]

    assert {text.split()[0] for text in chosen(stream(), **budget)} == {"LIMA", "OSLO", "ROME"}


def test_predict_leaves_out_every_split_and_every_task(tmp_path):
    (tmp_path / "data").mkdir()
    (tmp_path / "data/train.conll").write_text("In O\n1867 B-YEAR\n. O\n\n")
    (tmp_path / "data/dev.conll").write_text("In O\n1901 B-YEAR\n. O\n\n")
    (tmp_path / "export.json").write_text(json.dumps([{"id": 1, "data": {"text": "In 1914."}, "annotations": []}]))
    (tmp_path / "pool.csv").write_text("body,confidence\nIn 1867.,a\nIn 1901.,b\nIn 1914.,c\nIn 1969.,d\n")
    rules, labelled = hf_ner.Rules(patterns={"YEAR": r"\d{4}"}), [tmp_path / "data", tmp_path / "export.json"]
    output = tmp_path / "next.jsonl"
    hf_ner.predict(rules, tmp_path / "pool.csv", output, word_budget=99, labelled=labelled, text_column="body")
    record = json.loads(output.read_text())
    assert (record["text"], record["confidence"], record["input_confidence"]) == ("In 1969.", 1, "d")
    with pytest.raises(NerError, match="the input itself"):
        hf_ner.predict(rules, text="Hi", output=output, word_budget=9, labelled=output, overwrite=True)


def test_a_chosen_entity_backs_off_to_a_coarser_type():
    example, (entity,) = tagged("in OSLO", 0.5, "CITY")
    place, city = {"label": "LOC", "score": 0.9}, {"label": "CITY", "score": 0.5}
    ((_, entities),) = choose([(example, [entity | {"path": [place, city]}])], Budget(1), min_score=0.8)
    assert entities == [entity | {"entity_group": "LOC", "score": 0.9, "path": [place]}]


def test_min_score_hides_a_suggestion_but_not_its_doubt(capsys):
    class Unsure:
        schema = hf_ner.Schema(["LOC"])

        def tag(self, documents, options):
            return ([hf_ner.Span(0, 4, "LOC", float(document.text[5:]))] for document in documents)

    hf_ner.predict(Unsure(), text=["Oslo 0.9", "Lima 0.5", "Rome 0.99"], least_confident=2, min_score=0.8)
    records = map(json.loads, capsys.readouterr().out.splitlines())
    assert [(record["confidence"], len(record["entities"])) for record in records] == [(0.5, 0), (0.9, 1)]


@pytest.mark.parametrize(
    ("options", "message"),
    [({"least_confident": 0}, "at least 1"), ({"word_budget": 0}, "at least 1"), ({"labelled": "a"}, "--word_budget")],
)
def test_mistakes_show_before_the_model_loads(options, message):
    with pytest.raises(NerError, match=message):
        hf_ner.predict("no such model", text="Hi", **options)
