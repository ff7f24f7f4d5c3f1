"""Any tagger as a Presidio recognizer, and an analyzer around it that downloads nothing."""

from collections.abc import Mapping, Sequence

import spacy
from presidio_analyzer import AnalysisExplanation, AnalyzerEngine, EntityRecognizer, RecognizerResult
from presidio_analyzer.nlp_engine import NlpArtifacts, SpacyNlpEngine
from presidio_analyzer.predefined_recognizers import EmailRecognizer
from spacy.language import Language
from spacy.tokens import Doc
from tldextract import TLDExtract

from hf_ner.data.example import Entity
from hf_ner.masking.finding import is_person, lineage
from hf_ner.modeling.entities import Recognizer
from hf_ner.modeling.errors import NerError

_SPELLINGS = {
    "LOCATION": ("LOC", "GPE", "FAC", "ADDRESS", "STREET_ADDRESS", "CITY", "COUNTRY", "NS"),
    "ORGANIZATION": ("ORG", "ORGANISATION", "COMPANY", "CORPORATION", "NT"),
    "DATE_TIME": ("DATE", "TIME"),
    "NRP": ("NORP",),
    "EMAIL_ADDRESS": ("EMAIL",),
    "PHONE_NUMBER": ("PHONE",),
    "IBAN_CODE": ("IBAN",),
    "URL": ("DOMAIN_NAME",),
}
_PRESIDIO_NAMES = {spelling: name for name, spellings in _SPELLINGS.items() for spelling in (name, *spellings)}


class HfNerRecognizer(EntityRecognizer):
    """What `hf_ner.presidio_recognizer` returns. A type that Presidio has no name for keeps its own."""

    def __init__(self, ner: Recognizer, language: str, rename: Mapping[str, str | None]) -> None:
        self.ner, schema = ner, ner.tagger.schema
        lines = {label: lineage(label, schema.parents) for label in (*schema.labels, *schema.parents.values())}
        if unknown := rename.keys() - lines.keys():
            raise NerError(f"The model has no type {min(unknown)!r} to rename. Its types: {', '.join(sorted(lines))}.")
        self.names = {label: _presidio_name(line, rename) for label, line in lines.items()}
        super().__init__(sorted(set(filter(None, self.names.values()))), supported_language=language)

    def load(self) -> None:
        """The model is loaded by now, since its types decide what this recognizer supports."""

    def analyze(
        self, text: str, entities: Sequence[str], nlp_artifacts: NlpArtifacts | None = None
    ) -> list[RecognizerResult]:
        """A result for each entity of the types `entities`, or for each fragment of a discontinuous one."""
        results = []
        for entity in map(Entity.from_prediction, self.ner(text)):
            if (name := self.names.get(entity.label, entity.label)) and (not entities or name in entities):
                for start, end in entity.parts:
                    why = AnalysisExplanation(self.name, entity.score, textual_explanation=f"Found as {entity.label}")
                    results.append(RecognizerResult(name, start, end, entity.score, why))
        return results

    def offline_analyzer(self) -> AnalyzerEngine:
        """This and Presidio's patterns, with nothing that downloads."""
        language = self.supported_language
        words = _WordsOnly([{"lang_code": language, "model_name": "blank"}])
        analyzer = AnalyzerEngine(nlp_engine=words, supported_languages=[language])
        for name in ("SpacyRecognizer", "EmailRecognizer"):
            analyzer.registry.remove_recognizer(name)
        analyzer.registry.add_recognizer(_OfflineEmailRecognizer(supported_language=language, name="EmailRecognizer"))
        analyzer.registry.add_recognizer(self)
        return analyzer


def _presidio_name(line: Sequence[str], rename: Mapping[str, str | None]) -> str | None:
    """For a type, followed by those above it."""
    renamed = (rename[label] for label in line if label in rename)
    usual = ("PERSON" if is_person(label) else _PRESIDIO_NAMES.get(label.upper()) for label in line)
    return next(renamed, next(filter(None, usual), line[0]))


@Language.component("hf_ner_lower_case_lemmas")
def _lower_case_lemmas(doc: Doc) -> Doc:
    """Presidio looks among the lemmas for the words, such as `phone`, that raise a pattern's score."""
    for token in doc:
        token.lemma = token.lower
    return doc


class _WordsOnly(SpacyNlpEngine):
    def load(self) -> None:
        (language,) = (model["lang_code"] for model in self.models)
        try:
            nlp = spacy.blank(language)
        except ImportError:  # spaCy does not know it, or needs another library for it.
            nlp = spacy.blank("xx")
        nlp.add_pipe("hf_ner_lower_case_lemmas")
        self.nlp = {language: nlp}


class _OfflineEmailRecognizer(EmailRecognizer):
    _extract = TLDExtract(cache_dir=None, suffix_list_urls=())

    def validate_result(self, pattern_text: str) -> bool:
        return bool(self._extract(pattern_text).fqdn)
