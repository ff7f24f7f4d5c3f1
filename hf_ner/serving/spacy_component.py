"""Any tagger as a spaCy component. spaCy imports this whenever it makes a pipeline, so its own imports are light."""

import shutil
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from spacy.language import Language
from spacy.tokens import Doc, Span, SpanGroup
from spacy.util import filter_spans, minibatch

from hf_ner.modeling.errors import NerError

if TYPE_CHECKING:
    from hf_ner.data.example import Entity
    from hf_ner.modeling.entities import Recognizer

_NO_SENTENCE_START = -1


@Language.factory(
    "hf_ner",
    default_config={"options": {}, "spans_key": "sc", "overwrite_ents": False},
    assigns=["doc.ents", "doc.spans", "token.ent_iob", "token.ent_type"],
    retokenizes=True,
)
def make_component(
    nlp: Language, name: str, model: str, options: dict[str, Any], spans_key: str, overwrite_ents: bool
) -> "SpacyComponent":
    return SpacyComponent(model, options, spans_key, overwrite_ents)


class SpacyComponent:
    """Puts all entities in `doc.spans[spans_key]`, and the outermost ones in `doc.ents`.

    ```python
    nlp.add_pipe("hf_ner", config={"model": "out", "options": {"min_score": 0.5}})
    ```

    Args:
        model: A model's folder, or its name on the Hub.
        options: The arguments of `ModelOptions`, such as `device`, and of `Rules`.
        spans_key: The span group to fill. Its `attrs["scores"]` has a score for each span.
        overwrite_ents: Where an entity overlaps one that an earlier component put in `doc.ents`, take its place.
    """

    # `spacy.load` asks components for their labels before it has told them where their saved model is.
    hide_labels = True

    def __init__(self, model: str, options: Mapping[str, Any], spans_key: str, overwrite_ents: bool) -> None:
        self.model, self.options, self.spans_key, self.overwrite_ents = model, options, spans_key, overwrite_ents

    @cached_property
    def ner(self) -> "Recognizer":
        """The pipeline, which is loaded on first use."""
        from hf_ner.inference.running import ModelOptions

        running = ModelOptions.take(unknown := dict(self.options))
        if unknown:
            raise NerError(f"The hf_ner component has no option {min(unknown)}. See `ModelOptions` and `Rules`.")
        return running.pipeline(self.model, only_tags=True)

    @property
    def labels(self) -> tuple[str, ...]:
        return tuple(self.ner.tagger.schema.labels)

    def __call__(self, doc: Doc) -> Doc:
        return next(self.pipe([doc]))

    def pipe(self, stream: Iterable[Doc], *, batch_size: int = 1000) -> Iterator[Doc]:
        from hf_ner.data.example import Entity

        for docs in minibatch(stream, batch_size):
            for doc, found in zip(docs, self.ner([doc.text for doc in docs]), strict=True):
                self._annotate(doc, list(map(Entity.from_prediction, found)))
                yield doc

    def _annotate(self, doc: Doc, entities: list["Entity"]) -> None:
        """A span has no gaps, so each fragment of a discontinuous entity is one, and they share an `id_`."""
        split_tokens(doc, {edge for entity in entities for edge in entity.edges})
        spans, scores = [], []
        for number, entity in enumerate(entities):
            for part in entity.parts:
                spans.append(doc.char_span(*part, entity.label, span_id=f"entity {number}" if entity.fragments else 0))
                scores.append(entity.score)
        doc.spans[self.spans_key] = SpanGroup(doc, name=self.spans_key, attrs={"scores": scores}, spans=spans)
        ours, theirs = filter_spans(spans), list(doc.ents)
        winners, others = (ours, theirs) if self.overwrite_ents else (theirs, ours)
        taken = {index for span in winners for index in range(span.start, span.end)}
        doc.set_ents([*winners, *(span for span in others if taken.isdisjoint(range(span.start, span.end)))])

    def to_disk(self, path: Path, *, exclude: Iterable[str] = ()) -> None:
        """Copies the model's files, so that the saved pipeline needs neither their folder nor the Hub."""
        from hf_ner.inference.resuming import model_files
        from hf_ner.taggers.zero_shot import is_zero_shot

        self.ner  # noqa: B018 (Loading checks the model, and downloads it.)
        (folder := Path(path)).mkdir(parents=True, exist_ok=True)
        files = [] if is_zero_shot(self.model) else model_files(self.model)
        if files and files[0].parent.samefile(folder):
            return
        for stale in filter(Path.is_file, model_files(str(folder))):
            stale.unlink()
        for file in files:
            shutil.copyfile(file, folder / file.name)

    def from_disk(self, path: Path, *, exclude: Iterable[str] = ()) -> Self:
        if Path(path, "config.json").is_file():
            self.model = str(Path(path).absolute())
            vars(self).pop("ner", None)
        return self

    def __getstate__(self) -> dict[str, Any]:
        """Another process loads the model for itself."""
        return {name: value for name, value in vars(self).items() if name != "ner"}


def split_tokens(doc: Doc, edges: Iterable[int]) -> None:
    """Splits the tokens that have one of the offsets `edges` inside them, and keeps what earlier components found."""
    cuts = defaultdict(list)
    for edge in sorted(edges):
        around = doc.char_span(edge, edge + 1, alignment_mode="expand")
        if around and around.start_char < edge < around[0].idx + len(around[0]):
            cuts[around[0]].append(edge - around.start_char)
    if not cuts:
        return
    # The retokenizer leaves spans on their old token numbers, and new tokens with the annotations of their neighbours.
    ents, groups = list(map(_place, doc.ents)), {key: list(map(_place, group)) for key, group in doc.spans.items()}
    is_parsed, has_sentences = doc.has_annotation("DEP"), doc.has_annotation("SENT_START")
    starts = dict(doc.to_array(["IDX", "SENT_START"]).astype(np.int64).tolist())
    with doc.retokenize() as retokenizer:
        for token, own in cuts.items():
            pieces = [token.text[start:end] for start, end in pairwise([0, *own, len(token)])]
            first = (token, 0) if token.head == token else token.head
            heads = [first, *((token, 0 if is_parsed else index) for index in range(1, len(pieces)))]
            shared = {"TAG": token.tag, "POS": token.pos, "MORPH": token.morph.key}
            attrs = {name: [value] * len(pieces) for name, value in shared.items()}
            attrs["DEP"] = [token.dep, *[doc.vocab.strings.add("dep") if is_parsed else 0] * len(own)]
            retokenizer.split(token, pieces, heads, attrs)
    if not is_parsed:
        within = _NO_SENTENCE_START * has_sentences
        doc.from_array("SENT_START", np.array([starts.get(token.idx, within) for token in doc]).astype(np.uint64))
    doc.set_ents([doc.char_span(**place) for place in ents], default="missing")
    for key, places in groups.items():
        spans = [doc.char_span(**place) for place in places]
        doc.spans[key] = SpanGroup(doc, name=key, attrs=doc.spans[key].attrs, spans=spans)


def _place(span: Span) -> dict[str, Any]:
    names = {"label": span.label, "kb_id": span.kb_id, "span_id": span.id}
    return {"start_idx": span.start_char, "end_idx": span.end_char, **names}
