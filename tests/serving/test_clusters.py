import json
import shutil
from collections import Counter
from pathlib import Path
from types import SimpleNamespace

import pyarrow as pa
import pytest
from pyarrow import parquet

import hf_ner
from hf_ner import NerError
from hf_ner.data.entity_type import ENTITIES
from hf_ner.serving import ray_data
from hf_ner.serving.workers import RemoteModel
from tests import tiny

FIXTURES = Path(__file__).parents[1] / "fixtures"
MODEL = FIXTURES / "format-3/fragments"
SENTENCES = [None, *(tiny.example(marked)["text"] for marked in tiny.sentences("fragments"))]


@pytest.fixture
def events(watch_folder):
    """What the workers have done of some kind in this test."""
    log = watch_folder / "events.jsonl"
    log.write_text("")
    for mark in (watch_folder / "killed", *watch_folder.glob("*.met")):
        mark.unlink(missing_ok=True)
    return lambda kind: [each for each in map(json.loads, log.read_text().splitlines()) if each["event"] == kind]


@pytest.fixture
def context_model(tmp_path):
    folder = shutil.copytree(FIXTURES / "format-3/crf", tmp_path / "model")
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | {"document_context": True}))
    return folder


def make_rows(count, sentences=SENTENCES):
    """Documents of 70 rows, which is more than one of Spark's batches here, and some rows of no document."""
    return [
        {"row": row, "text": sentences[row % len(sentences)], "document_id": None if row < 5 else f"d{row // 70}"}
        for row in range(count)
    ]


def rows_that_kill():
    """No worker gets past `MEET` until two are at work, and the first to tag the other cue dies."""
    rows = make_rows(1200, ["MEET", *SENTENCES])
    rows[700]["text"] = "KILL Oslo"
    return rows


def write_folder(rows, folder, suffix, files=6):
    """The rows are dealt out in turn, so each document is in every file."""
    folder.mkdir()
    (folder / "_SUCCESS").touch()
    for number in range(files):
        if suffix == "parquet":
            parquet.write_table(pa.Table.from_pylist(rows[number::files]), folder / f"{number}.parquet")
        else:
            (folder / f"{number}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows[number::files]))
    return folder


def assert_equals_predict(written, model, rows, tmp_path):
    hf_ner.predict(model, write_folder(rows, tmp_path / "in_order", "jsonl", 1) / "0.jsonl", tmp_path / "found.jsonl")
    expected = [json.loads(line)["entities"] for line in (tmp_path / "found.jsonl").read_text().splitlines()]
    table = parquet.read_table(written).sort_by("row")
    assert table.drop_columns("entities").to_pylist() == rows
    assert table["entities"].type == ENTITIES
    assert table["entities"].to_pylist() == [
        [{"fragments": None, "path": None} | each | {"score": pytest.approx(each["score"], abs=1e-5)} for each in found]
        for found in expected
    ]


def assert_one_was_killed_and_each_loaded_once(events):
    assert len(events("kill")) == 1
    loads = Counter(event["pid"] for event in events("load"))
    assert set(loads.values()) == {1}
    assert 2 <= len({event["pid"] for event in events("tag")}) <= len(loads) <= 3
    assert len(events("tag")) < 1.5 * 1200  # Only what was under way is done again.
    assert {event["threads"] for event in events("tag")} == {1}


@pytest.mark.heavy
@pytest.mark.usefixtures("local_ray")
class TestRay:
    def test_a_killed_worker_loses_and_doubles_no_row(self, events, tmp_path, monkeypatch):
        monkeypatch.setattr("hf_ner.serving.ray_data.BATCH_ROWS", 50)
        rows = rows_that_kill()
        tagged = hf_ner.tag_on_ray(MODEL, write_folder(rows, tmp_path / "texts", "parquet", 12), workers=2)
        tagged.write_parquet(str(tmp_path / "found"))
        assert_equals_predict(tmp_path / "found", MODEL, rows, tmp_path)
        assert_one_was_killed_and_each_loaded_once(events)

    def test_documents_are_read_whole_and_in_order(self, context_model, tmp_path):
        folder = write_folder(rows := make_rows(200), tmp_path / "texts", "jsonl")
        with pytest.raises(NerError, match="order_column"):
            hf_ner.tag_on_ray(context_model, folder)
        hf_ner.tag_on_ray(context_model, folder, order_column="row", workers=2).write_parquet(str(tmp_path / "found"))
        assert_equals_predict(tmp_path / "found", context_model, rows, tmp_path)

    def test_mistakes(self, tmp_path):
        folder = write_folder(make_rows(6), tmp_path / "texts", "parquet")
        with pytest.raises(NerError, match="already has a column 'row'"):
            hf_ner.tag_on_ray(MODEL, folder, output_column="row")
        (folder / "more.csv").touch()
        with pytest.raises(NerError, match="Parquet files alone"):
            hf_ner.tag_on_ray(MODEL, folder)


@pytest.mark.heavy
class TestSpark:
    @pytest.fixture
    def read(self, local_spark, tmp_path):
        return lambda rows: local_spark.read.parquet(str(write_folder(rows, tmp_path / "texts", "parquet")))

    def test_a_killed_worker_loses_and_doubles_no_row(self, read, events, tmp_path):
        texts = read(rows := rows_that_kill()).repartition(6, "row")
        hf_ner.tag_on_spark(MODEL, texts).write.parquet(str(tmp_path / "found"))
        assert_equals_predict(tmp_path / "found", MODEL, rows, tmp_path)
        assert_one_was_killed_and_each_loaded_once(events)

    def test_documents_are_read_whole_and_in_order(self, read, context_model, tmp_path):
        texts = read(rows := make_rows(200))
        with pytest.raises(NerError, match="order_column"):
            hf_ner.tag_on_spark(context_model, texts)
        hf_ner.tag_on_spark(context_model, texts, order_column="row").write.parquet(str(tmp_path / "found"))
        assert_equals_predict(tmp_path / "found", context_model, rows, tmp_path)

    def test_a_query_on_the_udf_tags_each_text_once(self, read, local_spark, events):
        texts = read(rows := make_rows(32))
        local_spark.udf.register("ner", hf_ner.spark_udf(MODEL, ignore_case=True, dictionary={"PRONOUN": ["we"]}))
        query = "SELECT inline(found) FROM (SELECT ner(text) AS found FROM {texts}) WHERE size(found) > 0"
        labels = Counter(row.label for row in local_spark.sql(query, texts=texts).collect())
        assert labels["PRONOUN"] == sum((row["text"] or "").startswith("We ") for row in rows) > 0
        assert len(events("tag")) == len(rows)

    def test_no_column_is_replaced_in_any_letter_case(self, read):
        with pytest.raises(NerError, match="already has a column 'row'"):
            hf_ner.tag_on_spark(MODEL, read(make_rows(6)), output_column="ROW")


def test_ray_is_given_no_file_of_a_failed_spark_task(tmp_path, monkeypatch):
    folder = write_folder(make_rows(6), tmp_path / "texts", "parquet", 1)
    write_folder(make_rows(6), folder / "_temporary", "parquet", 1)
    monkeypatch.setattr(ray_data, "require", lambda *_: SimpleNamespace(read_parquet=list))
    assert ray_data._read(folder) == ray_data._read(folder / "0.parquet") == [str(folder / "0.parquet")]


def test_the_driver_knows_which_models_read_documents(context_model, tmp_path):
    export = shutil.copytree(FIXTURES / "onnx-1/crf", tmp_path / "export")
    models = [MODEL, export, FIXTURES / "classic-2/hmm", hf_ner.Rules({"LOC": ["Oslo"]}), "gliner:some/model"]
    assert not any(RemoteModel.of(model, {}).reads_documents() for model in models)
    config = json.loads((export / "config.json").read_text())
    config["original"]["document_context"] = True
    (export / "config.json").write_text(json.dumps(config))
    for model in (context_model, export, hf_ner.load(context_model)):
        with pytest.raises(NerError, match="Use tag_on_spark"):
            hf_ner.spark_udf(model)


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        ("./no/such/model", {}, "does not exist"),
        (MODEL, {"least_score": 0.5}, "no option least_score"),
        (MODEL, {"dictionary": "no-such-names.txt"}, "not a file"),
    ],
)
def test_mistakes_show_on_the_driver(model, options, message):
    with pytest.raises(NerError, match=message):
        hf_ner.spark_udf(model, **options)
