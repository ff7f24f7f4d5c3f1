"""The Presidio recognizer, against Presidio's analyzer and anonymizer."""

import socket
import sys

import pytest

import hf_ner
from tests.masking.marked import Marked


@pytest.fixture(autouse=True)
def no_download(monkeypatch):
    """Presidio goes on after a failed download, so an attempt is noted, and not just refused."""
    attempts = []

    def refuse(*arguments, **_):
        attempts.append(arguments)
        raise OSError("This test has no network.")

    monkeypatch.setattr(socket, "getaddrinfo", refuse)
    yield
    assert not attempts


def found(results, text):
    return sorted((text[result.start : result.end], result.entity_type) for result in results)


@pytest.mark.heavy
def test_the_anonymizer_gets_the_models_entities_and_presidios_patterns(trained):
    from presidio_anonymizer import AnonymizerEngine

    analyzer, text = hf_ner.presidio_analyzer(trained()), "Ada Lovelace left Acme for New York."
    results = analyzer.analyze(text, language="en", return_decision_process=True)
    assert AnonymizerEngine().anonymize(text, results).text == "<PERSON> left <ORGANIZATION> for <LOCATION>."
    assert sorted(each.score for each in results) == sorted(each["score"] for each in hf_ner.load(trained())(text))
    assert found(analyzer.analyze(text, language="en", entities=["PERSON"]), text) == [("Ada Lovelace", "PERSON")]
    text = "Write to ada@example.org."
    assert found(analyzer.analyze(text, "en", ["EMAIL_ADDRESS"]), text) == [("ada@example.org", "EMAIL_ADDRESS")]
    (plain,), (helped,) = (analyzer.analyze(f"{word} 212-555-0187", "en", ["PHONE_NUMBER"]) for word in ("x", "Phone"))
    assert helped.score > plain.score


@pytest.mark.heavy
def test_types_get_presidios_names_through_their_parents_or_as_told():
    text = "[[北京|City]大学|org]的[王|Artist1]x[明|Artist1]，[阿司匹林|Drug]，[汉语|MISC]"
    tagger = Marked(text, parents={"Artist": "Person", "City": "Place"})
    analyzer = hf_ner.presidio_analyzer(tagger, "zh", rename={"MISC": None, "Place": "ADDRESS"})
    assert found(analyzer.analyze(tagger.texts[0], language="zh"), tagger.texts[0]) == sorted(
        [("北京", "ADDRESS"), ("北京大学", "ORGANIZATION"), ("王", "PERSON"), ("明", "PERSON"), ("阿司匹林", "Drug")]
    )
    with pytest.raises(hf_ner.NerError, match="no type 'Misc'"):
        hf_ner.presidio_recognizer(tagger, rename={"Misc": None})


@pytest.mark.heavy
def test_it_joins_an_engine_of_ones_own():
    from presidio_analyzer import AnalyzerEngine, BatchAnalyzerEngine
    from presidio_analyzer.nlp_engine import NoOpNlpEngine

    analyzer = AnalyzerEngine(nlp_engine=NoOpNlpEngine([{"lang_code": "en", "model_name": "none"}]))
    analyzer.registry.add_recognizer(hf_ner.presidio_recognizer(Marked("I am [Ada|PER]")))
    results = BatchAnalyzerEngine(analyzer).analyze_iterator(["I am Ada", "Not me"], language="en")
    assert [found(each, "I am Ada") for each in results] == [[("Ada", "PERSON")], []]


def test_without_presidio_the_message_names_the_extra(monkeypatch):
    monkeypatch.delitem(sys.modules, "hf_ner.serving.presidio_recognizer", raising=False)
    monkeypatch.setitem(sys.modules, "spacy", None)
    with pytest.raises(hf_ner.NerError, match=r"hf-ner\[presidio\]"):
        hf_ner.presidio_analyzer(Marked())
