"""All that a model and the rules beside it take for an entity of a masked type, or nearly do."""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from difflib import get_close_matches

from hf_ner.masking.mentions import Mention, fold
from hf_ner.modeling.entities import Recognizer, tidy
from hf_ner.modeling.errors import NerError
from hf_ner.modeling.spans import Document, Range, Schema, Span, TagOptions
from hf_ner.taggers.rules import Rules, RulesBesideModel

# The ranges of an entity, its type, its score and whether it is a near miss. It holds no text, so a file may keep it.
Found = tuple[Sequence[Range], str, float, bool]

ALL = "all"
_NO_NAME = ("n/a", "none", "null", "unknown")
_PERSON = re.compile(
    r"(?:per|pers|person|people|nr|nh|ps|人名|姓名|人物)(?![a-z])|(?:patient|doctor)$"
    r"|(?:first|last|given|family|middle|full|sur|patient|doctor|customer|client)?[ _-]?name$",
    re.IGNORECASE,
)


class Finder:
    """Asks the tagger and the rules apart. A pipeline settles their conflicts, and whatever lost would be left to read.

    Attributes:
        types: Those that placeholders show: the ones that were asked for, or for `all` the top ones.
        ner: The pipeline.
        masked_as: For each of those and each type under one, which it is.
        people: Those of `types` that are for the names of people.
    """

    def __init__(self, ner: Recognizer, types: Sequence[str]) -> None:
        self.ner, schema = ner, ner.tagger.schema
        lines = {label: lineage(label, schema.parents) for label in (*schema.labels, *schema.parents.values())}
        _check_types(types, lines)
        self.types = list(dict.fromkeys((line[-1] for line in lines.values()) if ALL in types else types))
        self.masked_as = {label: own for label, line in lines.items() for own in line[::-1] if own in self.types}
        self.people = {label for label in self.types if any(map(is_person, lines[label]))}
        # What the model can tell only by a coarser type may well be of the finer one.
        self._suspected = {above: label for label in self.types for above in lines[label]} | self.masked_as
        ignored = lines.keys() - self._suspected.keys()
        self._options = TagOptions(batch_size=ner.options.get("batch_size"), ignore_labels=ignored)
        self._tagger, self._rules = ner.tagger, list[Rules]()
        while isinstance(self._tagger, RulesBesideModel):
            self._rules.append(self._tagger.rules)
            self._tagger = self._tagger.tagger
        if isinstance(self._tagger, Rules):
            self._rules.append(self._tagger)
        own = (self._suspected.get(label) for label in self._tagger.schema.labels)
        self._model_types = [] if isinstance(self._tagger, Rules) else list(dict.fromkeys(filter(None, own)))

    def find(self, documents: Sequence[Document], floor: float) -> list[list[Found]]:
        """For each, its entities and the near misses that reach `floor`."""
        found = [self.matches(document) for document in documents]
        if self._model_types and documents:
            tagged = self._tagger.tag(documents, self._options._replace(near_misses=floor))
            for document, own, spans in zip(documents, found, tagged, strict=True):
                own.extend(each for span in spans for each in self._masked(document, span, self._tagger.schema))
        return found

    def matches(self, document: Document) -> list[Found]:
        """What the rules alone find."""
        found: list[Found] = []
        for rules in self._rules:
            for span in rules.every_match(document.text, document.words):
                found += self._masked(document, span, rules.schema)
        return found

    def as_person(self, name: str) -> list[Found]:
        """All of `name`, if people are masked."""
        label = next(filter(self.people.__contains__, self.types), None)
        return [([(0, len(name))], label, 1.0, False)] if label and fold(name) and name.lower() not in _NO_NAME else []

    def _masked(self, document: Document, span: Span, schema: Schema) -> Iterator[Found]:
        scores = {span.label: span.score} if span.label else span.details.get("types")
        # A near miss that names no type may be of any.
        for label, score in (dict.fromkeys(self._model_types, span.score) if scores is None else scores).items():
            if label not in self._options.ignore_labels:
                for whole in tidy(document, [span._replace(label=label)], schema):
                    parts = [(int(start), int(end)) for start, end in whole.parts]
                    yield parts, self._suspected.get(label, label), float(score), not span.label


def as_mentions(text: str, found: Iterable[Found], thresholds: Mapping[str, float]) -> list[Mention]:
    """The entities, and the near misses that reach their type's threshold. Each has its own text as its `name`."""
    mentions: list[Mention] = []
    for parts, label, score, is_guess in found:
        name = " ".join(text[start:end] for start, end in parts)
        if not is_guess or (score >= thresholds.get(label, 0) and fold(name)):
            mentions += (Mention(start, end, label, score, name, is_guess) for start, end in parts)
    return mentions


def is_person(label: str) -> bool:
    """Whether corpora use such a type for the names of people."""
    return bool(_PERSON.match(label))


def lineage(label: str, parents: Mapping[str, str]) -> list[str]:
    """A type, its parent, and so on to the top."""
    return [label, *(lineage(parents[label], parents) if label in parents else ())]


def _check_types(types: Sequence[str], known: Collection[str]) -> None:
    cure = f"Its types: {', '.join(sorted(known))}. Or give {ALL}."
    if not types:
        raise NerError(f"Name a type for the model to mask. {cure}")
    spellings = {label.casefold(): label for label in (*known, ALL)}
    for name in types:
        if name != ALL and name not in known:
            nearest = get_close_matches(name.casefold(), spellings, n=1)
            hint = f" Did you mean {spellings[nearest[0]]}?" if nearest else ""
            raise NerError(f"The model has no type {name!r} to mask.{hint} {cure}")
