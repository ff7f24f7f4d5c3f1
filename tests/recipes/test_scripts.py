"""Each recipe as a user runs it, from another folder, with the tiny encoder in place of the Hub's."""

import json
import runpy
import subprocess
import sys
from pathlib import Path

import pytest
from openpyxl import Workbook

from hf_ner import inspect, train
from hf_ner.data.reading import read_examples
from recipes import models
from recipes.languages import language_of
from recipes.medical_findings.prepare import prepare_cmeee, prepare_ncbi
from tests import tiny

RECIPES = Path(__file__).parents[2] / "recipes"
FIELDS = {
    "financial_notices": ["text", "companies", "executives", "positions", "amounts", "dates"],
    "medical_findings": ["text", "findings"],
    "shop_questions": ["text", "terms", "query", "products"],
}


@pytest.fixture
def script(tmp_path, monkeypatch, capsys):
    """Runs a recipe in this process, and returns its exit status, records and stderr."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())

    def run(name, *flags, folder=("--output_dir", "model")):
        path = str(RECIPES / name / "run.py")
        monkeypatch.setattr(sys, "argv", [path, *folder, *map(str, flags)])
        with pytest.raises(SystemExit) as stopped:
            runpy.run_path(path, run_name="__main__")
        output, errors = capsys.readouterr()
        return stopped.value.code, [json.loads(line) for line in output.splitlines()], errors

    return run


@pytest.fixture
def quickly(encoder):
    return "--encoder", encoder, "--max_steps", "2"


@pytest.mark.parametrize("name", FIELDS)
def test_a_recipe_trains_once_and_then_reads_the_users_texts(script, quickly, name):
    status, records, errors = script(name, *quickly)
    assert status == 0, errors
    assert "Scores on the validation split" in errors
    assert len(records) >= 3
    assert all(list(record) == FIELDS[name] for record in records)

    text = records[0]["text"]
    status, records, errors = script(name, "--text", text, "--text", "")
    assert (status, [record["text"] for record in records]) == (0, [text, ""])
    assert all(list(record) == FIELDS[name] for record in records)
    assert "Scores" not in errors
    assert "no score on real text" in errors


def test_the_users_files_start_at_the_working_directory(script, quickly):
    row = {"text": "Acme left.", "entities": [{"start": 0, "end": 4, "label": "COMPANY"}]}
    Path("mine.jsonl").write_text(f"{json.dumps(row)}\n" * 10)
    Path("notices.txt").write_text("Acme left on 4 May 1990.\nNothing here.\n1990-05-05\n")
    status, records, errors = script("financial_notices", *quickly, "--train", "mine.jsonl", "--file", "notices.txt")
    assert status == 0, errors
    assert "EXECUTIVE" not in errors
    assert "model-labelled" not in errors
    assert [[date["value"] for date in record["dates"]] for record in records] == [["1990-05-04"], [], ["1990-05-05"]]

    status, records, errors = script("financial_notices", *quickly)
    assert (status, records) == (2, [])
    assert "--overwrite_output_dir" in errors


def test_a_model_trained_on_the_users_data_reads_its_language(script, quickly):
    Path("mine.jsonl").write_text(f"{json.dumps(tiny.example('我在[北京大学|company]'))}\n" * 10)
    texts = "--text", "于二〇二四年三月五日增资人民币1.2亿元", "--text", "Acme paid $5 in 2014."
    status, (chinese, english), errors = script("financial_notices", *quickly, "--train", "mine.jsonl", *texts)
    assert status == 0, errors
    assert (chinese["amounts"][0]["value"], chinese["dates"][0]["value"]) == (120_000_000, "2024-03-05")
    assert list(english) == ["text", "skipped"]


@pytest.fixture(scope="module")
def clone(tmp_path_factory):
    """A root whose outputs/ has models in the place of the medical recipe's real ones. Each knows one sentence."""
    root = tmp_path_factory.mktemp("clone")
    for config, language, marked in (
        ("cmeee", "zh", "他不[咳嗽|sym]"),
        ("ncbi-disease", "en", "She has [gout|Disease]"),
    ):
        (data := root / f"{config}.jsonl").write_text(f"{json.dumps(tiny.example(marked))}\n" * 20)
        folder = root / models.settings_of(config)["output_dir"]
        train(model="template-crf", train=data, test=data, language=language, dataset_name=config, output_dir=folder)
    return root


def test_each_row_keeps_its_columns_and_goes_to_the_model_for_its_language(script, clone, monkeypatch):
    monkeypatch.setattr(models, "ROOT", clone)
    notes = ["他不咳嗽", "She has gout", "Kein Hinweis auf eine Pneumonie.", "咳はありません", "他不咳嗽"]
    workbook = Workbook()
    for row in [("床号", "病历", "findings"), *((f"0{number}", note, "mine") for number, note in enumerate(notes))]:
        workbook.active.append(row)
    workbook.save("notes.xlsx")
    status, records, errors = script("medical_findings", "--file", "notes.xlsx", "--text_column", "病历", folder=())
    assert status == 0, errors
    assert [(row["床号"], row["text"]) for row in records] == [(f"0{n}", note) for n, note in enumerate(notes)]
    assert [row["input_findings"] for row in records] == ["mine"] * 5
    found = [[(each["condition"], each["status"]) for each in row.get("findings", ())] for row in records]
    assert found == [[("咳嗽", "absent")], [("gout", "present")], [], [], [("咳嗽", "absent")]]
    assert ["findings" in row for row in records] == ["skipped" not in row for row in records] == [1, 1, 0, 0, 1]
    assert "Skipped 2 of 5 texts. This recipe reads only Chinese and English." in errors
    assert "trained on cmeee, with test F1 100.0." in errors
    assert not (clone / "outputs" / "medical_findings").exists()


def test_a_model_that_does_not_suit_is_refused(script, clone):
    chinese = "-o", str(clone / "outputs" / "cmeee")
    status, records, errors = script("medical_findings", "--text", "She has gout", folder=chinese)
    assert (status, list(records[0])) == (2, ["text", "skipped"])
    assert "configs/recipes/ncbi-disease.yaml" in errors

    status, records, errors = script("shop_questions", folder=chinese)
    assert (status, records) == (2, [])
    assert "finds none of this recipe's types" in errors


@pytest.mark.parametrize(
    ("text", "language"),
    [
        ("CT示右肺结节，HER2 (+)，β受体", "zh"),
        ("iPhone 15 Pro 256G 多少钱", "zh"),
        ("Shares of Alibaba (阿里巴巴) rose in the morning.", "en"),
        ("Diabetes mellitus, hypertension, anemia, pneumonia, glaucoma", "en"),
        ("Pt c/o SOB, r/o PE", "en"),
        ("Paciente sin diabetes ni cáncer.", "other"),
        ("患者は発熱と咳嗽を認めない。", "other"),
        ("株式会社に勤務。", "other"),
        ("日本の味 抹茶饼干", "zh"),
        ("Кашля нет", "other"),
        (" 12.5 ", None),
    ],
)
def test_languages(text, language):
    assert language_of(text) == language


def test_a_bare_name_may_be_a_chinese_shoppers():
    assert [language_of(text, "zh") for text in ("iPhone 15 Pro", "do you sell phones")] == ["zh", "en"]


def test_the_medical_corpora_are_prepared_where_their_configs_look(tmp_path):
    entity = {"start_idx": 0, "end_idx": 1, "type": "sym", "entity": "咳嗽"}
    (cmeee := tmp_path / "dev.json").write_text(
        json.dumps([{"text": f"咳嗽{n}", "entities": [entity]} for n in range(1003)])
    )
    (ncbi := tmp_path / "ncbi.txt").write_text("1|t|Gout.\n1|a|Flu.\n1\t0\t4\tGout\tModifier\tD1\n")
    prepare_cmeee(cmeee, tmp_path / "outputs/corpora/cmeee")
    prepare_ncbi([ncbi] * 3, tmp_path / "outputs/corpora/ncbi-disease")

    def read(config, split):
        return list(read_examples(tmp_path / models.settings_of(config)[split]))

    assert [example.text for example in read("cmeee", "train")] == ["咳嗽0", "咳嗽1", "咳嗽2"]
    assert len(read("cmeee", "test")) == 1000
    for split in ("train", "validation", "test"):
        assert read("ncbi-disease", split)[0].entities[0].label == "Disease"


@pytest.mark.parametrize(
    ("flags", "message"), [("--file absent.txt", "absent.txt"), ("--lerning_rate 1", "Did you mean learning_rate?")]
)
def test_a_mistake_stops_the_script_before_it_trains(script, quickly, flags, message):
    status, records, errors = script("medical_findings", *quickly, *flags.split())
    assert (status, records) == (2, [])
    assert message in errors
    assert not Path("model/config.json").exists()


@pytest.mark.parametrize("name", FIELDS)
def test_a_script_starts_by_itself_in_any_folder(name, tmp_path):
    command = [sys.executable, RECIPES / name / "run.py", "--help"]
    assert "--text" in subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True).stdout


@pytest.mark.parametrize("name", FIELDS)
def test_a_sample_reads_without_problems(name):
    report = inspect([RECIPES / name / "data"])
    assert (report["problems"], report["repeated_texts"]) == ([], 0)
    assert report["splits"]["train"]["labels"].keys() == report["splits"]["validation"]["labels"].keys()


@pytest.mark.parametrize(
    ("name", "labels"),
    [("financial_notices", {"COMPANY", "EXECUTIVE"}), ("medical_findings", {"FINDING"}), ("shop_questions", {"model"})],
)
def test_validation_has_other_names_than_training(name, labels):
    def names(split):
        examples = read_examples(RECIPES / name / "data", split=split)
        return {row.text[e.start : e.end].lower() for row in examples for e in row.entities if e.label in labels}

    assert not names("train") & names("validation")
