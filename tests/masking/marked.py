"""A tagger that finds just what a test says."""

from hf_ner import Schema, Span
from tests import tiny


class Marked:
    """Finds just what is marked in the texts that it was given, as in `[Oslo|LOC]`, and nothing in any other."""

    def __init__(self, *marked, parents=None):
        examples = list(map(tiny.example, marked))
        self.texts = [example["text"] for example in examples]
        self.found = {example["text"]: example["entities"] for example in examples}
        labels = {entity["label"] for example in examples for entity in example["entities"]}
        self.schema = Schema(sorted(labels | {"PER"}), parents or {}, overlap="crossing")

    def tag(self, documents, options):
        for document in documents:
            entities = self.found.get(document.text, ())
            yield [Span(0, 0, e["label"], 0.9).over(e.get("fragments") or [(e["start"], e["end"])]) for e in entities]
