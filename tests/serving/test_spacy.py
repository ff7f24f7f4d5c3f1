"""The spaCy component, against spaCy itself."""

import json
import os
import pickle
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

import hf_ner
from tests import tiny
from tests.masking.marked import Marked

pytestmark = pytest.mark.heavy
ROOT = Path(__file__).parents[2]


def pipeline(model, language="en", **config):
    import spacy

    import hf_ner.serving.spacy_component  # noqa: F401 (An installed hf-ner needs no import.)

    nlp = spacy.blank(language)
    component = nlp.add_pipe("hf_ner", config={"model": model if isinstance(model, str) else "", **config})
    if not isinstance(model, str):
        component.model = model
    return nlp


def triples(spans):
    return [(span.start_char, span.end_char, span.label_) for span in spans]


@pytest.mark.parametrize("language", ["en", "zh"])
def test_every_entity_is_a_span_whatever_the_tokens(trained, language):
    texts = [*(tiny.example(marked)["text"] for marked in tiny.sentences("span")), ""]
    nlp, expected = pipeline(trained("span"), language), hf_ner.load(trained("span"))(texts)
    for text, doc, entities in zip(texts, nlp.pipe(texts, batch_size=5), expected, strict=True):
        assert doc.text == text
        assert triples(doc.spans["sc"]) == tiny.triples(entities)
        assert doc.spans["sc"].attrs["scores"] == pytest.approx([entity["score"] for entity in entities], abs=1e-4)
    doc = nlp("他在北京大学读书。")
    assert [span.text for span in doc.spans["sc"]] == ["北京大学", "北京"]
    assert [span.text for span in doc.ents] == ["北京大学"]


def test_pipe_tags_a_batch_at_a_time_and_keeps_contexts():
    class Counting(Marked):
        calls = 0

        def tag(self, documents, options):
            self.calls += 1
            return super().tag(documents, options)

    tagger = Counting("x[Ada|PER]x")
    pairs = list(pipeline(tagger).pipe([("xAdax", number) for number in range(10)], as_tuples=True, batch_size=5))
    assert [(doc.ents[0].text, context) for doc, context in pairs] == [("Ada", number) for number in range(10)]
    assert tagger.calls == 2


def test_fragments_are_spans_with_one_id():
    tagger = Marked("[Ada|PER1] and [Bob|PER] [Byron|PER1]")
    doc = pipeline(tagger)(tagger.texts[0])
    ada, byron, bob = doc.spans["sc"]
    assert (ada.text, byron.text, bob.id_) == ("Ada", "Byron", "") and ada.id_ == byron.id_ != ""


@pytest.mark.parametrize(("overwrite", "expected"), [(False, "GPE"), (True, "LOC")])
def test_what_earlier_components_found_outlives_split_tokens(overwrite, expected):
    tagger = Marked("Go x[Ada|PER]x now. See [Oslo|LOC] and Acme.")
    nlp = pipeline(tagger, overwrite_ents=overwrite)
    nlp.add_pipe("sentencizer", first=True)
    patterns = [{"label": "GPE", "pattern": "Oslo"}, {"label": "ORG", "pattern": "Acme"}]
    nlp.add_pipe("span_ruler", first=True, config={"annotate_ents": True}).add_patterns(patterns)
    doc = nlp(tagger.texts[0])
    assert [(span.text, span.label_) for span in doc.ents] == [("Ada", "PER"), ("Oslo", expected), ("Acme", "ORG")]
    assert [span.text for span in doc.spans["ruler"]] == ["Oslo", "Acme"]
    assert [sentence.text for sentence in doc.sents] == ["Go xAdax now.", "See Oslo and Acme."]


def test_a_parse_outlives_split_tokens():
    from spacy.tokens import Doc

    nlp = pipeline(Marked("[a|PER]b c[d|PER] ef g "))
    parse = {"heads": [1, 1, 1, 3], "deps": ["nsubj", "ROOT", "obj", "ROOT"], "tags": list("WXYZ")}
    doc = nlp(Doc(nlp.vocab, ["ab", "cd", "ef", "g"], **parse))
    assert [(token.text, token.head.text, token.dep_, token.tag_) for token in doc] == [
        *(("a", "c", "nsubj", "W"), ("b", "a", "dep", "W"), ("c", "c", "ROOT", "X"), ("d", "c", "dep", "X")),
        *(("ef", "c", "obj", "Y"), ("g", "g", "ROOT", "Z")),
    ]
    assert [sentence.text for sentence in doc.sents] == ["ab cd ef", "g"]


def test_a_saved_pipeline_opens_in_a_new_process_by_the_entry_point(trained, tmp_path):
    nlp = pipeline(str(shutil.copytree(trained(), tmp_path / "model")), options={"min_score": 0.1})
    nlp.to_disk(tmp_path / "saved")
    assert triples(pickle.loads(pickle.dumps(nlp))("We met in Oslo").ents) == [(10, 14, "LOC")]
    shutil.rmtree(tmp_path / "model")
    # The entry point as pyproject.toml has it now, which an editable install may not.
    (installed := tmp_path / "site" / "hf_ner-0.dist-info").mkdir(parents=True)
    points = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["entry-points"]["spacy_factories"]
    (installed / "entry_points.txt").write_text(f"[spacy_factories]\nhf_ner = {points['hf_ner']}\n")
    (installed / "METADATA").write_text("Name: hf-ner\nVersion: 0\n")
    code = """
import json, spacy
nlp = spacy.load("saved")
nlp.to_disk("saved")
print(json.dumps([[span.text for span in doc.ents] for doc in nlp.pipe(["We met in Oslo"] * 2)]))
"""
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, [installed.parent, ROOT]))}
    run = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    assert json.loads(run.stdout) == [["Oslo"]] * 2


def test_the_entry_point_needs_neither_torch_nor_transformers():
    code = "import sys; sys.modules['torch'] = None; import hf_ner.serving.spacy_component"
    check = "assert 'transformers' not in sys.modules"  # torch is barred, since thinc imports it if it can.
    assert subprocess.run([sys.executable, "-c", f"{code}; {check}"], cwd=ROOT).returncode == 0


def test_a_misspelt_option_is_refused(trained):
    with pytest.raises(hf_ner.NerError, match="min_scor"):
        pipeline(trained(), options={"min_scor": 0.5})("x")
