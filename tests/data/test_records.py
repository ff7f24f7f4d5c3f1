import json

import pytest

from hf_ner.data.reading import read_examples
from hf_ner.modeling.errors import NerError

TEXT = "in New York today"
TOKENS = TEXT.split()
OURS = {"text": TEXT, "entities": [{"start": 3, "end": 11, "label": "LOC"}]}
REGION = {"start": 3, "end": 11, "text": "New York", "labels": ["LOC"]}
RECORDS = {
    "ours": OURS,
    "capitals": {"Text": TEXT, "Entities": [{"Start": "3", "End": 11.0, "Label": "LOC"}]},
    "pipeline": {"text": TEXT, "entities": [{"start": 3, "end": 11, "entity_group": "LOC", "word": "New York"}]},
    "doccano": {"id": 1, "data": TEXT, "label": [[3, 11, "LOC"]], "Comments": []},
    "doccano relations": {"text": TEXT, "entities": [{"start_offset": 3, "end_offset": 11, "label": "LOC"}]},
    "label studio": {"id": 1, "data": {"note": TEXT}, "annotations": [{"result": [{"value": REGION}, {"to_id": 1}]}]},
    "label studio, short": {"text": TEXT, "annotation_id": 4, "annotator": 1, "my_labels": [REGION]},
    "label studio, short, own names": {"note": TEXT, "annotation_id": 4, "annotator": "a", "entities": [REGION]},
    "label studio, storage": {"result": [{"value": REGION}], "task": {"id": 1, "data": {"text": TEXT}}},
    "label studio, after predict": OURS | {"annotation_id": None, "annotator": None, "my": [REGION | {"start": 7}]},
    "dataturks": {"content": TEXT, "annotation": [{"label": ["LOC"], "points": [REGION | {"end": 10}]}]},
    "spacy span groups": {"text": TEXT, "spans": {"sc": OURS["entities"]}},
    "gliner": {"tokenized_text": TOKENS, "ner": [[1, 2, "LOC"]]},
    "wikiann": {"tokens": TOKENS, "ner_tags": ["O", "B-LOC", "I-LOC", "O"], "spans": ["LOC: New York"]},
    "parts of speech as tags": {"tokens": TOKENS, "tags": ["IN"] * 4, "labels": ["O", "B-LOC", "I-LOC", "O"]},
    "keywords as tags": {"text": TEXT, "tags": ["e-commerce"], "label": [[3, 11, "LOC"]]},
    "text as name": {"text": TEXT, "entities": [{"start": 3, "end": 10, "type": "LOC", "name": "New York"}]},
    "offsets in an object": {"text": TEXT, "entity_list": [{"entity_index": {"begin": 3, "end": 11}, "type": "LOC"}]},
    "id first": {"text": TEXT, "entities": [[7, 3, 11, "LOC"]]},
    "type first": {"text": TEXT, "labels": [["T0", "LOC", 3, 11, "New York"]]},
    "type last": {"text": TEXT, "labels": [[3, 11, "New York", "LOC"]]},
    "prodigy": {
        "text": TEXT,
        "tokens": [{"text": token} for token in TOKENS],
        "spans": [{"start": 3, "end": 11, "token_start": 1, "token_end": 2, "label": "LOC"}],
        "answer": "accept",
    },
    "spacy": [TEXT, {"entities": [[3, 11, "LOC"]]}],
    "cluener": {"text": TEXT, "label": {"LOC": {"New York": [[3, 10]]}}},
    "cmeee": {"text": TEXT, "entities": [{"start_idx": 3, "end_idx": 10, "type": "LOC", "entity": "New York"}]},
    "cmeee, exclusive": {
        "text": TEXT,
        "entities": [{"start_idx": 3, "end_idx": 11, "type": "LOC", "entity": "New York"}],
    },
    "spert": {"tokens": TOKENS, "entities": [{"start": 1, "end": 3, "type": "LOC"}], "relations": []},
    "tokens beside text": {"text": TEXT, "tokens": TOKENS, "entities": [{"start": 1, "end": 3, "type": "LOC"}]},
    "tags": {"tokens": TOKENS, "ner_tags": ["O", "B-LOC", "I-LOC", "O"]},
    "tags beside text": {"text": TEXT, "labels": "O B-LOC I-LOC O"},
}
CONTAINERS = {
    "lines": lambda records: "\r\n\r\n".join(map(json.dumps, records)),
    "array": json.dumps,
    "indented array": lambda records: json.dumps(records, indent=2),
    "indented records": lambda records: "\n".join(json.dumps(record, indent=2) for record in records),
    "wrapped": lambda records: json.dumps({"classes": ["LOC"], "annotations": records}),
}


def lines(*records):
    return "".join(json.dumps(record) + "\n" for record in records)


@pytest.mark.parametrize("container", CONTAINERS)
@pytest.mark.parametrize("tool", RECORDS)
def test_every_export_gives_the_same_examples(tool, container, write, read):
    assert read(write(CONTAINERS[container]([RECORDS[tool]] * 2))) == [(TEXT, "New York/LOC")] * 2


@pytest.mark.parametrize(
    "content",
    [
        'text,entities\nin New York today,"[[3, 11, ""LOC""]]"\n',
        "id;tokens;ner_tags\n1;['in', 'New', 'York', 'today'];['O', 'B-LOC', 'I-LOC', 'O']\n",
        "sentence\tlabels\nin New York today\tO B-LOC I-LOC O\n",
        "in New York today\tO B-LOC I-LOC O\n",
        'Satz,bio\nin New York today,"O,B-LOC,I-LOC,O"\n',
        "tokens,ner_tags\n['in' 'New' 'York' 'today'],['O' 'B-LOC' 'I-LOC' 'O']\n",
        "text,annotation\nin New York today,\"{'entities': [(3, 11, 'LOC')]}\"\n",
        'annotation_id,annotator,my,text\n1,1,"{}",in New York today\n,,,not done\n'.format(
            json.dumps([REGION]).replace('"', '""')
        ),
    ],
)
def test_tables_with_a_text_a_row(content, write, read):
    assert read(write(content, "data.csv")) == [(TEXT, "New York/LOC")]


@pytest.mark.parametrize(
    ("content", "options", "expected"),
    [
        ('text,entities\n  in Oslo now,"[[5, 9, ""LOC""]]"\n', {}, ("  in Oslo now", "Oslo/LOC")),
        ("text,labels\nAcme won,B-ORG O\nOslo,B-LOC\n", {}, ("Oslo", "Oslo/LOC")),
        ("in Oslo\tO O\tO B-LOC\n", {"text_column": 1, "tag_column": 3}, ("in Oslo", "Oslo/LOC")),
        (lines({"tokens": ["in", "Oslo"], "tags": ["0", "1"]}), {"tag_names": "O,B-LOC"}, ("in Oslo", "Oslo/LOC")),
        ("text_a\tlabel\n在\x02京\tO\x02B-LOC\n", {"encoding": "utf-8"}, ("在京", "京/LOC")),
        ("in 0\nOslo 1\n", {"tag_names": "O,B-LOC"}, ("in Oslo", "Oslo/LOC")),
        (
            lines({"data": {"text": TEXT}, "predictions": [{"result": [{"value": REGION}]}]}),
            {"tag_column": "predictions"},
            (TEXT, "New York/LOC"),
        ),
        (
            lines({"text": TEXT, "annotation_id": 1, "annotator": 1, "a": [REGION], "b": [REGION | {"labels": ["X"]}]}),
            {},
            (TEXT, "New York/LOC", "New York/X"),
        ),
        (  # One sloppy entity does not outvote the evidence for UTF-16.
            lines(
                {"text": "Limas", "label": [[0, 3, "X"]]}, *[{"text": "😀 in Oslo now", "label": [[6, 10, "LOC"]]}] * 2
            ),
            {},
            ("😀 in Oslo now", "Oslo/LOC"),
        ),
    ],
)
def test_the_last_example_of_awkward_files(content, options, expected, write, read):
    assert read(write(content), **options)[-1] == expected


def test_a_line_end_that_is_spelled_out_is_no_mismatch(write, read, caplog):
    assert read(write(lines({"text": "in New\nYork", "label": [REGION | {"text": "New\\nYork"}]})))[0][1:]
    assert not caplog.text


@pytest.mark.parametrize(
    ("text", "entity"),
    [
        ("😀😀 in Oslo now", {"start": 8, "end": 12, "text": "Oslo"}),
        ("😀😀 in Oslo now", {"start": 8, "end": 12}),
        ("😀😀 in Oslo now", {"start": 6, "end": 10}),
        ("a\r\nb\r\nOslo now", {"start": 6, "end": 10}),
        ("a\r\nb\r\nOslo now", {"start": 4, "end": 8, "text": "Oslo"}),
        ("a\r\nb\r\nOslo now", {"start": 4, "end": 8}),
        ("a\nb\nOslo now", {"start": 6, "end": 10, "text": "Oslo"}),
        ("北京 Oslo now", {"start": 7, "end": 11, "text": "Oslo"}),
        ("in  Oslo  now", {"start": 3, "end": 9}),
    ],
)
def test_offsets_land_on_the_entity(text, entity, write, read):
    records = [{"text": text, "entities": [entity | {"label": "LOC"}]}] * (1 if "text" in entity else 2)
    assert read(write(lines(*records))) == [(text, "Oslo/LOC")] * len(records)


@pytest.mark.parametrize(
    ("text", "start", "unit"),
    [("😀😀 in Oslo now", 8, "utf16"), ("a\r\nb\r\nOslo now", 4, "lf"), ("a\nb\nOslo now", 6, "crlf")],
)
def test_a_guess_takes_two_records_and_is_reported(text, start, unit, write, read, caplog):
    record = {"text": text, "entities": [[start, start + 4, "LOC"]]}
    with pytest.raises(NerError, match=f"one record .* --offsets {unit} or"):
        read(write(lines(OURS, record)))
    assert read(write(lines(record)), offsets=unit) == [(text, "Oslo/LOC")]
    assert not caplog.text
    read(write(lines(record, record)))
    assert "fit only as" in caplog.text


@pytest.mark.parametrize("copies", [1, 3])
def test_spaces_around_an_entity_are_no_evidence(copies, write, read):
    record = {"text": "Hi\nI saw a Volvo today", "entities": [[10, 17, "CAR"]]}
    assert read(write(lines(*[record] * copies)))[0][1:] == ("Volvo/CAR",)


CHINESE = [
    ("我住在北京市。", "北京市"),
    ("上海银行很大", "上海银行"),
    ("他去了广州，很热", "广州"),
    ("《红楼梦》很长", "《红楼梦》"),
]


def chinese(sentences, shorter):
    starts = [text.index(name) for text, name in sentences]
    return lines(
        *(
            {"text": text, "entities": [{"start": start, "end": start + len(name) - shorter, "label": "X"}]}
            for start, (text, name) in zip(starts, sentences, strict=True)
        )
    )


@pytest.mark.parametrize("copies", [1, 10])
def test_inclusive_ends_in_chinese_are_asked_about(copies, write, read):
    expected = [(text, f"{name}/X") for text, name in CHINESE * copies]
    assert read(write(chinese(CHINESE * copies, 0))) == expected
    path = write(chinese(CHINESE * copies, 1))
    with pytest.raises(NerError, match="--offsets characters-inclusive or"):
        read(path)
    assert read(path, offsets="characters-inclusive") == expected


def test_ends_that_nothing_shows_are_asked_about(write, read):
    with pytest.raises(NerError, match="nothing to show"):
        read(write(chinese([("我在北京工作", "北京")] * 2, 0)))
    assert read(write(chinese([("我在北京工作", "北京")], 0))) == [("我在北京工作", "北京/X")]


def test_the_types_listed_beside_an_empty_record_are_no_tags(write, read):
    first = {"tokenized_text": ["in", "Oslo"], "ner": [[1, 1, "LOC"]]}
    second = {"tokenized_text": ["no", "one"], "ner": [], "label": ["LOC", "PER"]}
    assert read(write(json.dumps([first, second]))) == [("in Oslo", "Oslo/LOC"), ("no one",)]


def task(data, *regions, to_name="text"):
    values = [dict(zip(("start", "end", "text"), region, strict=False), labels=["LOC"]) for region in regions]
    return {"id": 1, "data": data, "annotations": [{"result": [{"to_name": to_name, "value": v} for v in values]}]}


def test_label_studio_counts_emoji_and_line_ends_its_own_way(write):
    record = task({"text": "🙂 hi\r\nin Oslo\r\nand Lima"}, (9, 13, "Oslo"), (18, 22, "Lima"))
    (example,) = read_examples(write(lines(record)))
    assert [(entity.start, entity.end) for entity in example.entities] == [(9, 13), (19, 23)]


@pytest.mark.parametrize(("to_name", "region"), [("title", (0, 4)), ("head", (0, 4, "Lima"))])
def test_label_studio_regions_stay_on_their_field(to_name, region, write, read):
    path = write(lines(task({"text": TEXT, "title": "Lima won"}, region, to_name=to_name)))
    with pytest.raises(NerError, match="--text_column title"):
        read(path)
    assert read(path, text_column="title") == [("Lima won", "Lima/LOC")]
    assert read(path, text_column="text") == [(TEXT,)]


@pytest.mark.parametrize(
    "address", ["/data/upload/1/a.txt", "/data/local-files/?d=my docs/a", "s3://bucket/a", "https://example.com/a"]
)
def test_label_studio_tasks_that_hold_an_address_are_refused(address, write, read):
    with pytest.raises(NerError, match='valueType="url"'):
        read(write(lines(task({"text": address}, (0, 4)))))


def test_label_studio_annotators_of_one_task_give_one_example(write, read, caplog):
    row = {"id": 1, "text": TEXT, "label": [REGION], "annotator": 1, "annotation_id": 1, "updated_at": "2024-02-01"}
    earlier = row | {"label": [REGION | {"labels": ["ORG"]}], "annotator": 2, "updated_at": "2024-01-01"}
    assert read(write(json.dumps([row, row | {"id": 2}, earlier]))) == [(TEXT, "New York/LOC")] * 2
    assert "other annotations of a task" in caplog.text


@pytest.mark.parametrize("view", [{}, {"_view_id": "ner"}])
def test_prodigy_suggestions_for_one_text_are_one_partial_example(view, write):
    def row(start, answer):
        return {
            "text": "Oslo Lima Rome",
            "spans": [{"start": start, "end": start + 4, "label": "LOC"}],
            "answer": answer,
        }

    manual = row(0, "accept") | {"_view_id": "ner_manual"}
    first, second = read_examples(
        write(lines(row(0, "accept") | view, manual, row(5, "accept") | view, row(10, "reject") | view))
    )
    assert ([entity.start for entity in first.entities], first.is_partial) == ([0, 5], True)
    assert not second.is_partial


def test_entities_that_start_where_they_end_show_inclusive_ends(write, read):
    record = {"tokenized_text": ["Oslo", "Lima", "New", "York"], "ner": [[0, 0, "A"], [1, 1, "B"], [2, 3, "C"]]}
    assert read(write(lines(record)))[0][1:] == ("Oslo/A", "Lima/B", "New York/C")


def test_offsets_inside_a_word_are_taken_as_they_are(write, read):
    record = {
        "text": "Oslofjord a b c d",
        "entities": [[0, 4, "LOC"]],
        "word_offsets": [[0, 9], [10, 11], [12, 13], [14, 15]],
    }
    assert read(write(lines(record)))[0][1:] == ("Oslo/LOC",)


def test_ends_that_look_inclusive_are_not_guessed(write, read):
    path = write(lines(*[{"text": TEXT, "label": [[3, 10, "LOC"]]}] * 10))
    with pytest.raises(NerError, match="--offsets characters-inclusive"):
        read(path)
    assert read(path, offsets="characters-inclusive")[0] == (TEXT, "New York/LOC")


def test_a_few_such_ends_are_pointed_out(write, read, caplog):
    assert read(write(lines({"text": TEXT, "label": [[3, 10, "LOC"]]}))) == [(TEXT, "New Yor/LOC")]
    assert "--offsets characters-inclusive" in caplog.text


@pytest.mark.parametrize(
    ("record", "entities", "warning"),
    [
        (OURS | {"answer": "reject"}, [], "rejected"),
        ({"data": {"text": TEXT}, "annotations": [{"was_cancelled": True}]}, [], "not yet annotated"),
        ({"data": {"text": TEXT}, "annotations": [{"result": [{"value": REGION}]}, {"result": []}]}, [()], "latest"),
        ({"text": TEXT, "label": [[3, 11, "LOC"]] * 2}, [("New York/LOC",)], "counted once"),
        ({"text": TEXT, "label": [[2, 12, "LOC"]]}, [("New York/LOC",)], "trimmed"),
        ({"text": TEXT, "label": [[2, 3, "LOC"]]}, [()], "white space only"),
        ({"text": TEXT, "label": [REGION | {"text": "Lima"}]}, [("New York/LOC",)], "'Lima' against 'New York'"),
        ({"data": {"text": TEXT}, "completions": [{"skipped": True}]}, [], "skipped"),
        ({"text": TEXT, "annotation_id": None, "annotator": None}, [], "not yet annotated"),
        ({"data": {"text": TEXT}, "annotations": [{"result": [{"value": REGION | {"labels": []}}]}]}, [()], "regions"),
        ({"data": {"text": TEXT}, "annotations": [{"result": [{"type": "relation"}]}]}, [()], "relations"),
        ({"text": TEXT, "spans": [REGION | {"answer": "reject"}]}, [()], "entities left out as rejected"),
        ({"text": TEXT, "entities": [], "label": [[3, 11, "LOC"]]}, [()], "other labels in 'label'"),
        ({"text": TEXT}, [()], "no field for labels"),
        ({"text": "\ud83d", "label": []}, [()], "surrogate"),
    ],
)
def test_whatever_is_changed_or_left_out_is_counted(record, entities, warning, write, read, caplog):
    path = write(lines(OURS, record))
    assert [example[1:] for example in read(path)[1:]] == entities
    assert warning in caplog.text
    assert f": 1 (first at {path}:2" in caplog.text


def test_scores_and_other_fields_are_kept(write):
    record = {"id": 7, "text": "Oslo", "entities": [{"start": 0, "end": 4, "label": "LOC", "score": 0.5}], "url": "u"}
    (example,) = read_examples(write(lines(record)))
    assert (example.id, example.fields, example.entities[0].score) == ("7", {"id": 7, "url": "u"}, 0.5)


def test_flags_name_the_fields_and_the_tags(write, read):
    path = write(lines({"mots": ["Oslo", "hier"], "codes": [1, 0]}))
    assert read(path, text_column="mots", tag_column="codes", tag_names="O,B-LOC") == [("Oslo hier", "Oslo/LOC")]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (lines(OURS) + '{"text": "cut\n' + lines(OURS), "data:2: not valid JSON"),
        ('{"text": "a", "entities": [\n' + lines(OURS), "data:1: not valid JSON"),
        ("Our export\n" + lines(OURS, OURS), "data:1: not valid JSON"),
        ("[" + json.dumps(OURS) + ",", "array is not closed"),
        (lines(OURS, {"text": "a", "entities": [[0, 9, "X"]]}), "data:2: .* outside its text"),
        (lines(OURS, {"text": "a", "entities": [[-1, 1, "X"]]}), "data:2: .* outside its text"),
        (lines(OURS, {"text": "a", "entities": [[0, 0, "X"]]}), "data:2: .* is empty"),
        (lines(OURS, {"text": "a", "entities": [{"start": 0, "end": 1}]}), "data:2: cannot read the entity"),
        (lines(OURS, {"text": "a", "annotations": [[0, None, "X"]]}), "data:2: cannot read the entity"),
        ('text,label\na,"[[0, 1, ""X""]]"\na,"[[0, 1"\n', "data:3: cannot read the entity"),
        (lines({"tokens": ["a"], "ner_tags": ["3"]}), "--tag_names"),
        (lines(OURS, {"title": "a"}), "data:2: .* --text_column"),
        (lines(OURS, 5), "data:2: expected a record"),
        (lines({"text": "a", "mood": "fine"}), "no labels.* --tag_column"),
        (lines({"tokens": ["a", "b"], "ner_tags": ["O"]}), "data:1: 2 tokens but 1 tags"),
        (lines({"tokens": ["a"], "ner_tags": []}), "data:1: 1 tokens but 0 tags"),
        (lines({"tokens": ["a"], "ner_tags": [3]}), "--tag_names"),
        ('{"text": "a", "x": ' + "[" * 200 + "]" * 200 + "}", "limit of 100 levels"),
        ('{"text": "a", "x": ' + "[" * 200_000, "limit of 100 levels"),
        ("[" * 200_000, "limit of 100 levels"),
        (lines({"text": "a" * 10_000_001, "entities": []}), "data:1: .* limit of 10,000,000"),
    ],
    ids=lambda value: value[-30:],
)
def test_mistakes_name_their_cause(content, message, write, read):
    with pytest.raises(NerError, match=message):
        read(write(content))
