"""`predict --mask`: no original in any field, format, message or file."""

import csv
import json
import logging
import sys
import zipfile
from datetime import date

import pyarrow as pa
import pytest
from pyarrow import parquet

import hf_ner
from hf_ner import NerError, Rules, Span
from hf_ner.data.reading import read_examples
from tests import tiny
from tests.llm_server import LlmServer, completion
from tests.masking.marked import Marked

TEXT = "[Ada Lovelace|PER] left [New York|LOC] with [4454 7945 1139|CARD]."
ORIGINALS = ["ada", "lovelace", "york", "4454", "byron"]
RECORD = {
    "id": "lovelace-1",
    "document_id": "ada_lovelace",
    "text": tiny.example(TEXT)["text"],
    "tokens": ["Ada", "Lovelace", "left", "New", "York", "with", "4454", "7945", "1139", "."],
    "entities": [{"start": 0, "end": 12, "label": "PER", "text": "Ada Lovelace"}],
    "spans": [{"start": 18, "end": 26, "label": "LOC", "text": "New York"}],
    "lemmas": ["ada", "lovelace", "leave", "new", "york"],
    "input_ids": [101, 4454],
    "title": "On LOVELACE",
    "author": "Lord Byron",
    "meta": {"cards": [445479451139, 445479451139.0, 7, 0.5, True, None], "Ada": 1, "Lovelace": 2},
}


def write(path, *records):
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path


def masked(tagger, source, **options):
    hf_ner.predict(tagger, source, output := source.with_name("masked.jsonl"), **{"mask": "all"} | options)
    return [json.loads(line) for line in output.read_text().splitlines()]


def test_every_field_is_masked(tmp_path):
    (record,) = masked(Marked(TEXT, "Lord [Byron|PER]"), write(tmp_path / "in.jsonl", RECORD), placeholder="number")
    words = [record["text"][start:end] for start, end in record.pop("word_offsets")]
    assert words == ["[PER_1]", "left", "[LOC_1]", "with", "[CARD_1]", "."]
    entities = [(record["text"][e["start"] : e["end"]], e["word"], e["label"]) for e in record.pop("entities")]
    assert entities == [(f"[{label}_1]", f"[{label}_1]", label) for label in ("PER", "LOC", "CARD")]
    assert record == {
        "id": "[PER_1]-1#1",
        "document_id": "[PER_1]#1",
        "text": "[PER_1] left [LOC_1] with [CARD_1].",
        "spans": [{"start": 18, "end": 26, "label": "LOC", "text": "[LOC_1]"}],
        "lemmas": ["[PER_1]", "[PER_1]", "leave", "[LOC_1]", "[LOC_1]"],
        "title": "On [PER_1]",
        "author": "Lord [PER_2]",
        "meta": {"cards": ["[CARD_1]", "[CARD_1]", 7, 0.5, True, None], "[PER_1]": 1, "[PER_1]#3": 2},
    }


def test_ids_stay_unique_and_numbers_and_columns_that_only_look_like_a_name_stay(tmp_path):
    tagger = Marked("[Ada Page|PER] is [79|AGE]", "[Bob|PER]")
    first = {"id": 79, "text": tagger.texts[0], "page": 179, "age": 79, "share": 0.79}
    records = masked(tagger, write(tmp_path / "in.jsonl", first, *[{"id": "Bob", "text": "Bob"}] * 2))
    assert [record["id"] for record in records] == [79, "[PER]#2", "[PER]#3"]
    assert [records[0][key] for key in ("page", "age", "share")] == [179, "[AGE]", 0.79]


def test_a_doubt_counts_in_a_column_of_names_and_not_in_one_of_codes(tmp_path):
    class Jumpy(Marked):
        def tag(self, documents, options):
            for document in documents:
                yield [Span(0, len(document.text), "PER" if document.text in ("en", "open") else None, 0.3)]

    record = {"text": "", "agent": "Okafor", "hash": "a3f9", "lang": "en", "status": "open"}
    assert masked(Jumpy(), write(tmp_path / "in.jsonl", record)) == [record | {"agent": "[PER]", "entities": []}]


@pytest.mark.parametrize(
    ("name", "to"),
    [
        *((f"out.{suffix}", None) for suffix in ("jsonl", "json", "csv", "tsv", "xlsx", "parquet", "conll")),
        ("out.json", "label-studio"),
        ("out.jsonl", "doccano"),
        ("out", "brat"),
    ],
)
def test_no_format_and_no_file_name_holds_an_original(tmp_path, name, to):
    source = write(tmp_path / "in.jsonl", RECORD, {"text": "Nothing here"})
    hf_ner.predict(Marked(TEXT, "Lord [Byron|PER]"), source, tmp_path / "to" / name, to=to, mask="all")
    contents = ""
    for file in (file for file in (tmp_path / "to").rglob("*") if file.is_file()):
        if file.suffix == ".xlsx":
            with zipfile.ZipFile(file) as book:
                contents += "".join(book.read(part).decode() for part in book.namelist() if "xl/worksheets" in part)
        else:
            contents += str(parquet.read_table(file).to_pylist()) if file.suffix == ".parquet" else file.read_text()
        contents += file.name
    assert "[PER]" in contents and "Nothing" in contents
    assert [original for original in ORIGINALS if original in contents.lower()] == []


def test_a_table_keeps_its_rows_and_columns(tmp_path):
    rows = {"label": ["a", "b"], "text": ["Ada and Ada, 1815-12-10", "Nothing"], "born": [date(1815, 12, 10), None]}
    parquet.write_table(pa.table(rows | {"raw": [b"Ada", b""]}), tmp_path / "in.parquet")
    rules = Rules({"Ada": "PER"}, {"DATE": r"\d{4}-\d\d-\d\d"})
    hf_ner.predict(rules, tmp_path / "in.parquet", tmp_path / "out.csv", mask="all")
    first, second = csv.DictReader((tmp_path / "out.csv").read_text("utf-8-sig").splitlines())
    assert "Ada" not in first.pop("raw")
    assert first == {"text": "[PER] and [PER], [DATE]", "label": "a", "born": "[DATE]"}
    assert second["text"] == "Nothing"


def test_a_column_file_loses_its_features_and_earlier_sentences_their_names(tmp_path):
    (tmp_path / "in.conll").write_text(
        "-DOCSTART- O O\n\nLovelace lovelace O\nleft leave O\n\nAda ada B-PER\nLovelace lovelace I-PER\n\n"
        "-DOCSTART- O O\n\nLovelace lovelace O\n"
    )
    hf_ner.predict(Rules({"Ada Lovelace": "PER"}), tmp_path / "in.conll", tmp_path / "out.conll", mask="PER")
    assert [example.text for example in read_examples(tmp_path / "out.conll")] == ["[PER] left", "[PER]", "Lovelace"]
    assert "lovelace" not in (tmp_path / "out.conll").read_text()


def test_the_lines_of_a_plain_file_share_their_names_and_numbers(tmp_path):
    (folder := tmp_path / "in").mkdir()
    (folder / "1.txt").write_text("the lovelace file\n\nBob\nAda Lovelace\n" + "so on " * 4000 + "\nlovelace\n")
    (folder / "2.txt").write_text("Bob\n")
    records = masked(Rules({"Ada Lovelace": "PER", "Bob": "PER"}), folder, placeholder="number")
    texts = [record["text"] for record in records]
    assert texts[:4] + texts[5:] == ["the [PER_1] file", "", "[PER_2]", "[PER_1]", "lovelace", "[PER_1]"]


def test_a_name_that_is_wrapped_over_two_lines_is_masked_in_both(tmp_path):
    lines = ["so on " * 30 + "to Ada ", "  Lovelace, and", "我叫王", "小明。", "It is New.", "York is not."]
    (tmp_path / "in.txt").write_text("\n".join(lines))
    rules = Rules({"Ada Lovelace": "PER", "王小明": "PER", "New. York": "PER"})
    texts = [record["text"] for record in masked(rules, tmp_path / "in.txt")]
    assert texts == ["so on " * 30 + "to [PER] ", "  [PER], and", "我叫[PER]", "[PER]。", *lines[4:]]


def test_the_names_in_a_list_are_several_and_a_key_of_several_words_is_read(tmp_path):
    source = write(tmp_path / "in.jsonl", {"text": "", "cc": ["Ada", "Bob"], "votes": {"eve ng": 1}})
    (record,) = masked(Marked("[Ada Bob|PER]", "[Ada|PER]", "[Bob|PER]", "[eve ng|PER]"), source, placeholder="number")
    assert (record["cc"], record["votes"]) == (["[PER_1]", "[PER_2]"], {"[PER_3]": 1})


def test_a_column_keeps_its_name_in_a_row_where_that_is_part_of_a_name(tmp_path):
    (tmp_path / "in.csv").write_text("text,Agent\nAgent Smith,1\nNothing,2\n")
    hf_ner.predict(Marked("[Agent Smith|PER]"), tmp_path / "in.csv", tmp_path / "out.csv", mask="PER")
    assert (tmp_path / "out.csv").read_text("utf-8-sig").splitlines() == ["text,Agent", "[PER],1", "Nothing,2"]


def test_a_key_says_what_a_model_cannot_tell_from_one_word(tmp_path):
    tagger = Marked("[Blackburn|LOC]", "[Open|ORG]")
    record = {"text": "Ask blackburn", "user": {"Last Name": "Blackburn", "firstName": "li"}, "middle_name": ""}
    source = write(tmp_path / "in.jsonl", record | {"ticket_status": "Open"})
    (people,), (firms,) = masked(tagger, source, mask="PER"), masked(tagger, source, mask="ORG")
    assert (people["text"], *people["user"].values(), people["middle_name"]) == ("Ask [PER]", "[PER]", "[PER]", "")
    assert firms == record | {"ticket_status": "Open", "entities": []}


def test_a_short_place_and_a_chinese_sentence_are_read_and_a_serial_number_is_not(tmp_path):
    source = write(tmp_path / "in.jsonl", {"text": "", "country": "UK", "status": "张三已处理", "ticketId": "T-1001"})
    (record,) = masked(Marked("[UK|LOC]", "[张三|PER]已处理", "[T|LOC]-1001"), source)
    assert [record[key] for key in ("country", "status", "ticketId")] == ["[LOC]", "[PER]已处理", "T-1001"]


def test_the_command_and_the_terminal_show_only_placeholders(cli, trained, monkeypatch):
    monkeypatch.delenv("NO_COLOR", raising=False)
    monkeypatch.setattr(type(sys.stderr), "isatty", lambda _: True)
    text = "Ada Lovelace left Acme for New York."
    status, output, errors = cli("predict", trained(), "--text", text, "--mask", "PER,DATE", "--mask", "LOC")
    assert (status, json.loads(output)["text"]) == (0, "[PER] left Acme for [LOC].")
    assert "\x1b[" in errors and "[PER]" in errors and "Lovelace" not in output + errors


@pytest.mark.parametrize(
    ("name", "content", "hint"),
    [
        ("in.jsonl", '{"text": "x"}\n[1, "Lovelace"]\n', "in.jsonl:2"),
        ("in.jsonl", '{"text": "x"}\n445479451139\n', "in.jsonl:2"),
        ("in.jsonl", '{"text": "x"}\n{"Lovelace": "445479451139"}\n', "--text_column"),
        ("in.csv", "Lovelace,445479451139\nAda,1\n", "--text_column"),
    ],
)
def test_an_error_quotes_no_input_and_leaves_no_file(tmp_path, name, content, hint):
    (tmp_path / name).write_text(content)
    with pytest.raises(NerError, match=hint) as error:
        hf_ner.predict(Rules({"Ada": "PER"}), tmp_path / name, tmp_path / "out.jsonl", mask="PER")
    assert "Lovelace" not in str(error.value) and "445479451139" not in str(error.value)
    assert [file.name for file in tmp_path.iterdir()] == [name]


def test_a_log_line_quotes_no_input_while_masking(caplog):
    class Talking(Marked):
        def tag(self, documents, options):
            logging.getLogger("hf_ner.taggers.rules").warning("No answer for %r.", "Ada")
            return super().tag(documents, options)

    hf_ner.Masker(Talking())("Ada")
    assert "No answer for" in caplog.text and "Ada" not in caplog.text
    Talking().tag([], None)
    assert "Ada" in caplog.text


def test_an_llms_replies_are_not_cached_and_what_it_will_not_read_is_masked(tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_ASSETS_CACHE", str(tmp_path / "cache"))
    source = write(tmp_path / "in.jsonl", {"text": "We met in Oslo"})
    with LlmServer({"Oslo": "LOC"}) as server:
        options = {"types": "LOC", "base_url": server.url}
        assert masked("openai:any", source, **options)[0]["text"] == "We met in [LOC]"
        assert not (tmp_path / "cache").exists()
        server.script += [completion("Sorry!")] * 9
        assert masked("openai:any", source, **options)[0]["text"] == "[LOC]"


def test_a_stopped_run_resumes_from_a_journal_that_holds_no_text(trained, tmp_path, monkeypatch, caplog):
    monkeypatch.setattr("hf_ner.inference.resuming.CHUNK_CHARACTERS", 200)
    record = {"text": "Ada Lovelace left Acme for New York.", "title": "Oslo and Lima"}
    source, seen = write(tmp_path / "in.jsonl", *[record] * 8), []

    def stop(text, _):
        if len(seen) == 5:
            raise KeyboardInterrupt
        seen.append(text)

    with pytest.raises(KeyboardInterrupt):
        masked(trained(), source, on_tagged=stop)
    (journal,) = set(tmp_path.iterdir()) - {source}
    assert not any(name in journal.read_text() for name in ("Lovelace", "York", "Oslo"))
    with caplog.at_level(logging.INFO, "hf_ner"):
        records = masked(trained(), source)
    assert "Resuming" in caplog.text and not journal.exists()
    assert [(r["text"], r["title"]) for r in records] == [("[PER] left [ORG] for [LOC].", "[LOC] and [LOC]")] * 8


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"recall": 0.9, "validation": "dev.conll"}, "--mask"),
        ({"placeholder": "number"}, "--mask"),
        ({"mask": []}, "--mask"),
        ({"mask": "PER", "recall": 0.9}, "--validation"),
        ({"mask": "PER", "recall": 95, "validation": "dev.conll"}, "such as 0.95"),
        ({"mask": "PER", "recall": 0.9, "validation": "dev.conll", "min_score": 0.1}, "--min_score"),
        ({"mask": "PER", "min_score": 0}, "above 0"),
        ({"mask": "PER", "columns": True}, "--columns"),
        ({"mask": "PER", "least_confident": 3}, "no choice of texts"),
        ({"mask": "PER", "key_file": "key"}, "--placeholder hash"),
    ],
)
def test_options_that_would_not_mask_as_meant_are_refused(options, message, capsys):
    with pytest.raises(NerError, match=message):
        hf_ner.predict(Rules({"Ada": "PER"}), text="Ada", **options)
    assert not capsys.readouterr().out


def test_the_key_is_never_written_over(tmp_path):
    (key := tmp_path / "key").write_text("0123456789abcdef")
    with pytest.raises(NerError, match="never replaced"):
        options = {"mask": "PER", "placeholder": "hash", "key_file": key, "overwrite": True}
        hf_ner.predict(Rules({"Ada": "PER"}), output=key, text="Ada", **options)
