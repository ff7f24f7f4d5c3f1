"""Real files, read with no flags, against the counts that are published with them."""

import os
from pathlib import Path

import pytest

from hf_ner.data.reading import read_examples
from hf_ner.data.report import Report

CORPORA = os.environ.get("HF_NER_CORPORA")


@pytest.mark.skipif(not CORPORA, reason="HF_NER_CORPORA is not set")
@pytest.mark.parametrize(
    ("name", "split", "examples", "entities"),
    [
        ("conll2003", "validation", 3250, 5942),
        ("conll2003", "test", 3453, 5648),
        ("wnut17", "train", 3394, 1975),
        ("wnut17", "test", 1287, 1079),
        ("resume", "train", 3821, 13440),
        ("cluener2020", "validation", 1343, 3072),
        ("genia", "test", 1732, 5119),
        ("litbank", "train", 80, 11173),
        ("cmeee", None, 5000, 26081),
        ("multiconer2", "test", 2549, 3821),
        ("fewnerd/inter", None, 18817, 34830),
        ("crfpp/chunking", "train", 77, 972),
        ("crfpp/JapaneseNE", "test", 500, 712),
        ("germeval2014", None, 2200, 2886),
        ("uner", None, 2001, 966),
        ("kaggle-gmb", None, 3000, 6922),
        ("msra", None, 4365, 6181),
        ("prodigy", None, 500, 238),
        ("doccano/multileg", None, 54, 87),
        ("doccano/cbdb", None, 36, 435),
        ("doccano/doccano-docs", None, 4, 8),
        ("brat-nerel", None, 3, 189),
        ("cadec", "validation", 1110, 897),
        ("ncbi-disease", "validation", 100, 787),
        ("pii", "test", 138, 246),
        ("formats/bioc-xml", None, 50, 945),
        ("formats/boson", None, 200, 1653),
        ("formats/chip2020", None, 300, 1186),
        ("formats/conllu-misc", None, 300, 386),
        ("formats/dygie-scierc", None, 10, 154),
        ("formats/enamex-xml", None, 36, 114),
        ("formats/hipe-tsv", None, 14, 416),
        ("formats/klue-chars", None, 300, 882),
        ("formats/kmou-morphemes", None, 14, 48),
        ("formats/snips-json", None, 100, 242),
        ("formats/spacy-docbin", None, 10, 97),
        ("formats/spacy-v2-json", None, 2, 7),
        ("formats/webanno-tsv3", None, 80, 361),
        ("formats/yedda", None, 100, 324),
    ],
)
def test_counts(name, split, examples, entities):
    if name.endswith("docbin"):
        pytest.importorskip("spacy")
    report = Report()
    found = read_examples(Path(CORPORA, name), split=split, verbatim=True, report=report)
    counts = [len(example.entities) for example in found]
    assert (len(counts), sum(counts)) == (examples, entities)
    if name.startswith("formats/"):  # One fragment in the CDR sample is a character off.
        mismatches = report.problems["text_mismatch"].count if "text_mismatch" in report.problems else 0
        assert mismatches == (name == "formats/bioc-xml")
