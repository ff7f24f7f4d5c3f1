"""The commands on the recipes' pages, in a copy of the clone, with the tiny encoder and made-up files."""

import json
import re
import runpy
import shlex
import shutil
import sqlite3
import sys
from contextlib import closing
from pathlib import Path

import pytest
from openpyxl import Workbook

from recipes import models
from tests import tiny

CLONE = Path(__file__).parents[2]
# For each page, the models that must read the user's file in the end.
TRAINED_ON = {
    "README": {"own-data"},
    "shop_questions": {"ecommerce"},
    "medical_findings": {"cmeee", "ncbi-disease"},
    "financial_notices": {"cluener2020", "model-labelled-financial-notices"},
}


@pytest.fixture
def users_files(tmp_path, monkeypatch):
    for folder in ("recipes", "configs"):
        shutil.copytree(CLONE / folder, tmp_path / folder)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(models, "ROOT", tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    cough = {"text": "咳嗽了", "entities": [{"start_idx": 0, "end_idx": 1, "type": "sym", "entity": "咳嗽"}]}
    company = {"text": "在联想工作", "label": {"company": {"联想": [[1, 2]]}}}
    files = {
        "train.txt dev.txt test.txt": "买 O\n手 B-HCCX\n机 I-HCCX\n\n" * 20,
        "train.json dev.json": f"{json.dumps(company)}\n" * 20,
        "CMeEE-V2_dev.json": json.dumps([cough] * 1020),
        "NCBItrainset_corpus.txt NCBIdevelopset_corpus.txt NCBItestset_corpus.txt": (
            "1|t|Gout.\n1|a|Flu.\n1\t0\t4\tGout\tModifier\tD1\n"
        ),
        "mine.jsonl": f"{json.dumps(tiny.example('[Acme|COMPANY] left.'))}\n" * 20,
        "titles.csv": "标题,价格\n买手机,5\n",
        "notices.csv": "text\n联想增资5万元\nAcme left in 1990.\n",
    }
    for names, content in files.items():
        for name in names.split():
            Path(name).write_text(content, encoding="utf-8")
    for name, rows in {"notices.xlsx": ("正文", "Acme left."), "notes.xlsx": ("病历", "咳嗽了", "No gout.")}.items():
        workbook = Workbook()
        for row in rows:
            workbook.active.append([row])
        workbook.save(name)
    with closing(sqlite3.connect("shop.db")) as catalogue:
        catalogue.execute("CREATE TABLE products (brand, category, model)")


@pytest.mark.parametrize("page", TRAINED_ON)
@pytest.mark.usefixtures("users_files")
def test_a_page_s_commands_run(page, encoder, cli, monkeypatch, capsys):
    for config in Path("configs/recipes").glob("*.yaml"):
        settings = re.sub(r"(?m)^(encoder|window_size): .*\n", "", config.read_text(encoding="utf-8"))
        config.write_text(f"{settings}encoder: {encoder}\nmax_steps: 1\n", encoding="utf-8")
    monkeypatch.setattr(models, "CONFIGS", Path("configs/recipes").resolve())
    text = (CLONE / "docs" / "recipes" / f"{page}.md").read_text(encoding="utf-8")
    for line in re.findall(r"(?m)^(?:python recipes/|hf-ner train)[^>\n]*", text):
        program, *words = shlex.split(line, comments=True)
        if program == "hf-ner":
            status, _, errors = cli(*words)
        else:
            monkeypatch.setattr(sys, "argv", words)
            with pytest.raises(SystemExit) as stopped:
                runpy.run_path(words[0], run_name="__main__")
            status, errors = stopped.value.code, capsys.readouterr().err
        assert status == 0, f"{line}\n{errors}"
        assert "Skipped" not in errors
    assert set(re.findall(r"It was trained on (\S+),", errors)) == TRAINED_ON[page]
