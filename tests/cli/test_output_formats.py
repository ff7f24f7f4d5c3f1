"""The extension decides the format. Each file is opened with the library that its users would open it with."""

import csv
import gzip
import io
import json
from pathlib import Path
from xml.etree import ElementTree

import openpyxl
import pytest
from openpyxl.utils.escape import unescape
from pyarrow import parquet

import hf_ner
from hf_ner.data import spreadsheets
from hf_ner.data.converting import SUFFIXES
from hf_ner.data.reading import read_examples
from tests.cli.test_convert import random_records

OSLO = {"text": "in Oslo", "entities": [{"start": 3, "end": 7, "label": "LOC"}]}
EMOJI = {"text": "🙂 hi\r\n在北京市", "entities": [{"start": 7, "end": 9, "label": '<A&"B>'}]}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def jsonl(records):
    Path("in.jsonl").write_text("".join(json.dumps(record) + "\n" for record in records))
    return "in.jsonl"


def table(name):
    content = Path(name).read_bytes()
    content = gzip.decompress(content) if name.endswith(".gz") else content
    if ".parquet" in name:
        return parquet.read_table(io.BytesIO(content)).to_pylist()
    if ".xlsx" in name:
        header, *rows = openpyxl.load_workbook(io.BytesIO(content)).active.values
        return [dict(zip(header, row, strict=True)) for row in rows]
    assert content.startswith(b"\xef\xbb\xbf")
    text = io.StringIO(content.decode("utf-8-sig"), newline="")
    return list(csv.DictReader(text, delimiter="\t" if ".tsv" in name else ","))


def labelled(name, **options):
    return [(example.text, example.entities) for example in read_examples(name, verbatim=True, **options)]


@pytest.mark.parametrize("name", ["out.jsonl", "out.json", "out.parquet"])
@pytest.mark.parametrize(
    "texts", [["他去了上海工作了", "我住在北京的东边"], ["to Osl", "at Lim"]], ids=["unspaced", "in a word"]
)
def test_our_records_read_back_with_no_flag(name, texts):
    records = [{"text": text, "entities": [{"start": 3, "end": 5, "label": "LOC"}]} for text in texts]
    hf_ner.convert(jsonl([*records, OSLO | {"entities": []}]), name, offsets="characters")
    hf_ner.convert(name, "back.jsonl")
    back = list(map(json.loads, Path("back.jsonl").read_text(encoding="utf-8").splitlines()))
    assert back == [*(record | {"offsets": "characters"} for record in records), OSLO | {"entities": []}]


@pytest.mark.parametrize("name", ["out.csv", "out.xlsx"])
def test_neighbouring_copies_of_a_text_stay_apart_in_a_table(name):
    source = jsonl([OSLO, OSLO, OSLO | {"entities": []}, OSLO | {"entities": []}])
    hf_ner.convert(source, name)
    assert labelled(name) == labelled(source)
    assert [int(row["text_number"]) for row in table(name)] == [1, 2, 3, 4]


@pytest.mark.parametrize("name", ["a.csv", "a.tsv", "a.xlsx", "a.parquet", "a.csv.gz", "a.xlsx.gz"])
def test_predictions_are_a_row_per_entity_with_the_inputs_columns(name, cli, trained):
    Path("in.csv").write_text(
        "id,text,score\n007,我住在北京市。,high\n8,Nothing here.,low\n9,We met in Oslo,\n", "utf-8"
    )
    assert cli("predict", trained(), "in.csv", "-o", name)[:2] == (0, "")
    rows = table(name)
    assert list(rows[0]) == ["id", "text", "input_score", "start", "end", "label", "word", "score"]
    found = [(row["id"], int(row["start"]), int(row["end"]), row["label"], row["word"]) for row in rows]
    assert found == [("007", 3, 6, "LOC", "北京市"), ("9", 10, 14, "LOC", "Oslo")]
    assert (rows[0]["input_score"], float(rows[0]["score"])) == ("high", pytest.approx(1, abs=0.1))


@pytest.mark.parametrize("name", ["a.jsonl.gz", "a.json", "a.conll"])
def test_predictions_in_other_formats_can_be_scored(name, trained):
    gold = jsonl([{"text": "We met in Oslo", "entities": [[10, 14, "LOC"]]}, {"text": "Nothing here.", "entities": []}])
    hf_ner.predict(trained(), gold, name)
    report = hf_ner.score(gold, name).to_dict()
    assert (report["f1"], report["calibration"]["entities"]) == (1, 1)
    assert Path(name).read_bytes().startswith({"a.jsonl.gz": b"\x1f\x8b", "a.json": b"[", "a.conll": b"#"}[name])


def test_nothing_found_is_a_table_with_its_columns(trained):
    hf_ner.predict(trained(), output="a.parquet", text="Nothing here.")
    found = parquet.read_table("a.parquet")
    assert (found.num_rows, found.column_names) == (0, ["text", "start", "end", "label", "word", "score"])


def test_labels_in_a_table_keep_the_texts_that_have_none(cli):
    cli("convert", jsonl([OSLO, {"text": "no one", "entities": [], "page": 3}]), "-o", "a.xlsx")
    assert [(row["text"], row["word"], row["page"]) for row in table("a.xlsx")] == [
        ("in Oslo", "Oslo", None),
        ("no one", None, 3),
    ]


TRICKY = ["=1+1", "+47 22", "-x", "@SUM(A1)", "\t=1", "007", "#N/A", "a\x00\x1b[1m\r\nb", "_x0041_", "1e5", " a "]


def test_text_stays_text_in_xlsx():
    hf_ner.convert(jsonl({"text": text, "entities": [], "=key": 10**18} for text in TRICKY), "a.xlsx")
    header, *rows = openpyxl.load_workbook("a.xlsx").active.iter_rows(max_col=2)
    assert [unescape(row[0].value) for row in rows] == TRICKY
    assert {cell.data_type for row in (header, *rows) for cell in row} == {"s"}
    assert rows[0][1].value == str(10**18)


@pytest.mark.parametrize("name", ["a.csv", "a.tsv.gz", "a.xlsx"])
def test_a_table_reads_back_with_its_texts_unescaped(name):
    records = [{"text": f"{text} 北京", "entities": [[len(text) + 1, len(text) + 3, "LOC"]]} for text in TRICKY]
    hf_ner.convert(jsonl([*records, {"text": "no one", "entities": []}, EMOJI]), name)
    assert labelled(name) == labelled("in.jsonl")


def test_no_cell_of_a_csv_is_a_formula():
    hf_ner.convert(jsonl({"text": text, "entities": [], "=key": "-5"} for text in TRICKY), "a.csv")
    rows = table("a.csv")
    assert [row["text"] for row in rows] == [f"'{text}" for text in TRICKY[:5]] + TRICKY[5:]
    assert rows[0]["'=key"] == "-5"


def test_what_excel_cannot_hold_is_refused(cli, monkeypatch):
    long = OSLO | {"text": "in Oslo" + "🙂" * 16_381}
    assert "row 3 is over Excel's limit" in cli("convert", jsonl([OSLO, long]), "-o", "a.xlsx")[2]
    monkeypatch.setattr(spreadsheets, "EXCEL_ROWS", 3)
    assert "over Excel's limit of 3 rows" in cli("convert", jsonl([OSLO] * 3), "-o", "a.xlsx")[2]
    assert not Path("a.xlsx").exists()
    assert "Excel would open only the first 3 rows" in cli("convert", "in.jsonl", "-o", "a.csv")[2]
    assert len(table("a.csv")) == 3
    monkeypatch.setattr(spreadsheets, "MAX_REPEATED_CHARACTERS", 6)
    assert "Write .jsonl" in cli("convert", "in.jsonl", "-o", "a.csv")[2]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--to conll -o a.jsonl", "End it in .conll"),
        ("--to jsonl -o a.csv.gz", "End it in .jsonl"),
        ("--to label-studio -o a.jsonl", "End it in .json."),
        ("--to brat -o a.conll", "is a folder"),
        ("--to parquet", "with -o"),
        ("-o a.zip", "does not write .zip"),
    ],
)
def test_a_name_that_contradicts_the_format_is_refused(flags, message, cli):
    status, _, errors = cli("convert", jsonl([OSLO]), *flags.split())
    assert (status, message in errors, [path.name for path in Path().iterdir()]) == (2, True, ["in.jsonl"])


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("to", ["label-studio", "doccano", "spacy", "parquet", "json"])
def test_texts_and_entities_read_back(to, seed):
    if to == "spacy":
        pytest.importorskip("spacy")
    records = random_records(4 * seed + 1, nested=seed % 2, fragments=to in ("parquet", "json"))
    name = {"label-studio": "a.json", "doccano": "a.jsonl"}.get(to, f"a.{to}")
    hf_ner.convert(jsonl([*records, EMOJI]), name, to=to)
    assert labelled(name) == labelled("in.jsonl")


def test_label_studio_gets_its_config_and_counts_code_points(cli):
    assert (
        "a.label_config.xml" in cli("convert", jsonl([EMOJI | {"page": 3}]), "--to", "label-studio", "-o", "a.json")[2]
    )
    (task,) = json.loads(Path("a.json").read_bytes())
    (result,) = task["annotations"][0]["result"]
    assert task["data"] == {"text": EMOJI["text"], "page": 3}
    assert result["value"] == {"start": 7, "end": 9, "text": "北京", "labels": ['<A&"B>']}
    labels, text = ElementTree.parse("a.label_config.xml").getroot()
    assert (labels.get("name"), labels.get("toName")) == (result["from_name"], result["to_name"])
    assert (text.get("name"), text.get("value")) == (result["to_name"], "$text")
    assert [label.get("value") for label in labels] == ['<A&"B>']
    assert "<Labels" in cli("convert", "in.jsonl", "--to", "label-studio")[2]


def test_label_studio_does_not_take_guesses_for_finished_work(cli):
    scored = OSLO | {"entities": [OSLO["entities"][0] | {"score": 0.5}]}
    tasks = json.loads(cli("convert", jsonl([scored, {"text": "Hi", "entities": []}]), "--to", "label-studio")[1])
    assert [list(task) for task in tasks] == [["data", "predictions"]] * 2
    assert tasks[0]["predictions"][0]["result"][0]["score"] == 0.5
    tasks = json.loads(cli("convert", jsonl([OSLO | {"partial": True}, OSLO]), "--to", "label-studio")[1])
    assert [list(task) for task in tasks] == [["data", "predictions"], ["data", "annotations"]]


def test_doccano_counts_utf_16_units(cli):
    record = json.loads(cli("convert", jsonl([EMOJI]), "--to", "doccano")[1])
    ((start, end, _),) = record["label"]
    assert record["text"].encode("utf-16-le")[2 * start : 2 * end].decode("utf-16-le") == "北京"


def test_spacy_reads_its_file():
    spacy = pytest.importorskip("spacy")
    nested = {"id": "n", "key": 2**70, "text": " Bank  of Peru's", "entities": [[1, 14, "ORG"], [10, 14, "LOC"]]}
    hf_ner.convert(jsonl([OSLO]), "a.spacy")
    hf_ner.convert(jsonl([nested]), "b.spacy")
    (flat,), (deep,) = (spacy.tokens.DocBin().from_disk(f"{name}.spacy").get_docs(spacy.vocab.Vocab()) for name in "ab")
    assert [(token.text, token.ent_iob_) for token in flat] == [("in", "O"), ("Oslo", "B")]
    assert (deep.text, deep.user_data) == (nested["text"], {"id": "n", "key": str(2**70)})
    assert [(span.text, span.label_) for span in deep.spans["sc"]] == [("Bank  of Peru", "ORG"), ("Peru", "LOC")]


def test_parquet_keeps_fields_whose_types_differ_between_batches(monkeypatch):
    monkeypatch.setattr(spreadsheets, "_BATCH_CHARACTERS", 1)
    fields = [{"n": 1, "mixed": 1, "list": [], "none": {}}, {"n": 2.5, "mixed": "a", "list": ["x"], "late": True}]
    hf_ner.convert(jsonl(OSLO | each for each in fields), "a.parquet")
    columns = parquet.read_table("a.parquet", columns=["n", "mixed", "list", "none", "late"]).to_pydict()
    assert columns == {
        "n": [1, 2.5],
        "mixed": ["1", "a"],
        "list": [[], ["x"]],
        "none": ["{}", None],
        "late": [None, True],
    }


@pytest.mark.parametrize("to", SUFFIXES)
def test_a_stream_is_written_whole_in_every_format(to):
    if to == "spacy":
        pytest.importorskip("spacy")
    texts = ["We met in Oslo", "Lima is far from Oslo"]
    predicted, renamed = (name + "".join(SUFFIXES[to][:1]) for name in ("predicted", "renamed"))
    hf_ner.predict(hf_ner.Rules({"Oslo": "LOC", "Lima": "LOC"}), text=texts, output="found.jsonl")
    hf_ner.predict(hf_ner.Rules({"Oslo": "LOC", "Lima": "LOC"}), text=texts, output=predicted, to=to)
    hf_ner.convert("found.jsonl", renamed, to=to, rename={"LOC": "CITY"})
    options = {"tag_column": "predictions"} if to == "label-studio" else {}
    assert hf_ner.inspect(predicted, **options)["labels"] == {"LOC": 3}
    assert hf_ner.inspect(renamed, **options)["labels"] == {"CITY": 3}
