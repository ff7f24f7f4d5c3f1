"""Saves the tiny models of a new format version, with their predictions: `python -m tests.classic.add_fixtures`."""

import json
import tempfile
from pathlib import Path

import hf_ner
from hf_ner.classic.saving import FORMAT_VERSION
from hf_ner.cli.main import main
from tests.classic.samples import MARKED, MODELS, PAIRED, record, write, write_jsonl

TEXTS = [*(record(marked)["text"] for marked in MARKED), "Lima met Ada in 上海 and New Acme, iPhone15Pro"]

home = Path(__file__).parents[1] / f"fixtures/classic-{FORMAT_VERSION}"
home.mkdir()  # Existing fixtures must never be replaced.
with tempfile.TemporaryDirectory() as folder:
    data = write_jsonl(Path(folder, "train.jsonl"), MARKED)
    template = write(Path(folder, "template"), PAIRED + "U2:%x[0,dictionary]\nU3:%x[1,lower]/%x[0,suffix2]\n")
    names = write(Path(folder, "names.txt"), "New York\nNew Acme\n")
    small = ["--all_pairs", "false"]
    runs = {model: ["--model", model, *small * (model != "hmm")] for model in MODELS}
    runs["paired"] = [*runs["template-crf"], "--template", template, "--dictionary", f"LOC={names}"]
    for name, flags in runs.items():
        assert main(list(map(str, ["train", *flags, "--train", data, "--output_dir", home / name]))) == 0
        for extra in ("README.md", "training_history.json"):
            (home / name / extra).unlink()
        ner = hf_ner.load(home / name)
        lines = (json.dumps({"text": text, "entities": ner(text)}, ensure_ascii=False) for text in TEXTS)
        write(home / name / "predictions.jsonl", "\n".join(lines) + "\n")
