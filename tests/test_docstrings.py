"""Runs the example in each public docstring, which the manual shows, with tiny models in place of the Hub's."""

import inspect
import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from fastapi import FastAPI
from transformers import pipeline

import hf_ner
from hf_ner.data.dataset import examples_of
from tests import tiny
from tests.test_docs import llm, stock, with_tiny_models, write_model_and_data  # noqa: F401

EXAMPLES = {
    name: "".join(blocks)
    for name in hf_ner.__all__
    if (blocks := re.findall(r"(?s)```python\n(.*?)```", inspect.cleandoc(getattr(hf_ner, name).__doc__ or "")))
}
FILES = {
    "raw.txt": "We met in Lima\nAda left Oslo for New York.\n",
    "letters.txt": "We met in Lima\nAda left Oslo for New York.\n",
    "letters.csv": "id,body\n1,We met in Oslo\n",
    "notes.jsonl": "".join(f'{{"text": "x {n}", "entities": [], "patient": {n}}}\n' for n in range(10)),
    "places.tsv": "Oslo\tLOC\n",
    "people.txt": "Ada\n",
    "drugs.txt": "rained\n",
    "types.yaml": "LOC: a place\n",
    "glove.6B.100d.txt": "oslo 0.1 0.2\nlima 0.2 0.1\n",
    "model.txt": "version: 100\ncost-factor: 1\nmaxid: 2\nxsize: 1\n\nB-LOC\nO\n\nU0:%x[0,0]\n\n0 U0:Oslo\n\n1\n0\n",
}
# What an example takes for granted, beyond what they all do.
PREPARATIONS = {
    "DataCollatorForNer": "model = BertSpanForNestedNER.from_pretrained(encoder, id2label={0: 'ORG', 1: 'LOC'})",
    "NerTrainer": "shutil.move('out', 'old')",
    "train": "shutil.move('out', 'old')",
    "evaluate": "shutil.copytree('out', 'old'); shutil.copytree('out', 'new')",
    "score": "predict('out', 'test.conll', 'found.jsonl')",
    "load_ner_dataset": "convert('train.conll', 'news.conll'); convert('test.conll', 'export.jsonl')",
    "strongest_features": "shutil.move('out', 'old'); import_crfpp('model.txt', 'out')",
    "presidio_recognizer": "analyzer = presidio_analyzer('out')",
    "spark_udf": "letters = spark.read.parquet('/data/letters')",
}


@pytest.fixture
def names(name, encoder, trained, cli, request, tmp_path, monkeypatch):
    """The files and the variables that the examples speak of."""
    monkeypatch.chdir(tmp_path)
    write_model_and_data(trained, cli)
    for file, text in FILES.items():
        Path(file).write_text(text)
    Path("letters").mkdir()
    pd.read_csv("letters.csv").to_parquet("letters/1.parquet")

    monkeypatch.setattr("hf_ner.training.runs.DEFAULT_ENCODER", encoder)
    monkeypatch.setattr("hf_ner.training.distilling.DEFAULT_ENCODER", encoder)
    monkeypatch.setattr("uvicorn.Server.run", lambda *_: None)  # It would never return.
    if name == "tag_on_ray":
        request.getfixturevalue("local_ray")
    spark = request.getfixturevalue("local_spark") if "spark" in name else None

    ner, data = hf_ner.load("out"), {"train": tiny.dataset(*tiny.sentences("crf"))}
    return {
        **{public: getattr(hf_ner, public) for public in hf_ner.__all__},
        **{"hf_ner": hf_ner, "re": re, "np": np, "pd": pd, "shutil": shutil, "pipeline": pipeline, "FastAPI": FastAPI},
        **{"ner": ner, "model": ner.model, "tokenizer": ner.tokenizer, "encoder": encoder, "spark": spark},
        **{"data": data, "example": next(examples_of(data["train"])), "args": hf_ner.NerTrainingArguments("run")},
    }


def case(name):
    is_heavy = bool(re.search("_ray|spark|presidio", name))
    return pytest.param(name, is_heavy, id=name, marks=[pytest.mark.heavy] if is_heavy else [])


@pytest.mark.parametrize(("name", "is_heavy"), [case(name) for name in EXAMPLES])
def test_the_example_runs(name, names, with_tiny_models):  # noqa: F811
    code = PREPARATIONS.get(name, "") + "\n" + EXAMPLES[name]
    code = code.replace("port=8080", "port=0").replace("workers=8", "workers=1").replace("/data/", f"{Path.cwd()}/")
    code = code.replace("from_encoder_pretrained(labels", "from_encoder_pretrained(encoder, labels")
    exec(with_tiny_models(code), names)
