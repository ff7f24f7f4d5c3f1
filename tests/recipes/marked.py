from tests import tiny


def tagged(marked):
    """The text of `[Oslo|LOC]`, and its entities as a pipeline gives them."""
    example = tiny.example(marked)
    text = example["text"]
    return text, [
        {"entity_group": e["label"], "word": text[e["start"] : e["end"]], "start": e["start"], "end": e["end"]}
        for e in example["entities"]
    ]
