"""Tiny training files, and the templates that the tests share."""

import json
import re
from pathlib import Path

MODELS = ("template-crf", "memm", "hmm")
MARKED = [
    "We met in [Oslo|LOC]",
    "[Ada Lovelace|PER] left [Oslo|LOC] for [New York|LOC] .",
    "[Lima|LOC] is far , said [Ada|PER] .",
    "x x x [Oslo|LOC] x x",
    "We left [New York|LOC] and [Lima|LOC]",
    "我住在[北京市|LOC]。",
    "[张三|PER]在[上海|LOC]。",
    "Nothing is here .",
]
WORD = "U0:%x[0,0]\nB\n"
# Its transitions depend on the text.
PAIRED = "U0:%x[0,0]\nU1:%x[-1,0]\nB\nB1:%x[0,shape]\n"


def record(marked):
    text, entities = "", []
    for plain, name, label in re.findall(r"([^[]+)|\[(.+?)\|(\w+)\]", marked, re.DOTALL):
        if name:
            entities.append({"start": len(text), "end": len(text) + len(name), "label": label})
        text += plain or name
    return {"text": text, "entities": entities}


def write(path, text):
    Path(path).write_text(text, encoding="utf-8")
    return path


def write_jsonl(path, marked=MARKED * 3):
    return write(path, "".join(json.dumps(record(line), ensure_ascii=False) + "\n" for line in marked))


def write_columns(path, *sentences):
    """Each sentence is like `red/JJ/O fox/NN/B-X`."""
    return write(path, "".join(sentence.replace(" ", "\n").replace("/", " ") + "\n\n" for sentence in sentences))


def triples(entities):
    return [(entity["start"], entity["end"], entity.get("entity_group") or entity["label"]) for entity in entities]
