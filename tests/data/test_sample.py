import json
import re
from collections import Counter
from importlib.resources import files
from itertools import pairwise

import pytest

from hf_ner.modeling.text import split_words

SAMPLE = files("hf_ner.data") / "sample"
SPLITS = ["train", "validation", "test"]


def rows(split):
    return [json.loads(line) for line in (SAMPLE / f"{split}.jsonl").read_text(encoding="utf-8").splitlines()]


@pytest.mark.parametrize("split", SPLITS)
def test_entities_are_flat_and_made_of_whole_words(split):
    for row in rows(split):
        starts, ends = zip(*split_words(row["text"]), strict=True)
        assert all(entity["start"] in starts and entity["end"] in ends for entity in row["entities"]), row
        assert all(left["end"] <= right["start"] for left, right in pairwise(row["entities"])), row


@pytest.mark.parametrize("split", ["validation", "test"])
def test_held_out_names_are_nowhere_in_the_training_text(split):
    training_text = "\n".join(row["text"] for row in rows("train")).casefold()
    names = {row["text"][entity["start"] : entity["end"]] for row in rows(split) for entity in row["entities"]}
    assert [name for name in names if re.search(rf"\b{re.escape(name.casefold())}\b", training_text)] == []


def test_no_two_sentences_share_a_template():
    def template(row):
        text = row["text"]
        for entity in reversed(row["entities"]):
            text = text[: entity["start"]] + "_" + text[entity["end"] :]
        return text

    templates = Counter(template(row) for split in SPLITS for row in rows(split))
    assert [text for text, count in templates.items() if count > 1] == []


@pytest.mark.parametrize("split", SPLITS)
def test_the_readme_gives_the_true_counts(split):
    labels = Counter(entity["label"] for row in rows(split) for entity in row["entities"])
    counts = [len(rows(split)), sum(not row["entities"] for row in rows(split))]
    counts += [labels.pop(label) for label in ["PER", "ORG", "LOC", "PRODUCT"]]
    assert not labels
    assert f"| `{split}.jsonl` | {' | '.join(map(str, counts))} |" in (SAMPLE / "README.md").read_text(encoding="utf-8")
