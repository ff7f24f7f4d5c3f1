"""The pipeline of a classic model. It takes and returns what `NerPipeline` does."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from hf_ner.classic.lattice import Lattice
from hf_ner.classic.model import ClassicModel
from hf_ner.classic.sentences import Sentence
from hf_ner.data.tagging import ColumnText
from hf_ner.modeling.head_crf import doubted_words, spans_by_row
from hf_ner.modeling.pipeline import NerPipeline, Result, batches_by_length, kept_rows
from hf_ner.modeling.spans import OUTSIDE, Document, Span
from hf_ner.modeling.text import text_of

BATCH_WORDS = 8192
# A text with more scores than this is decoded in stretches, which bounds the memory.
MAX_SCORES = 30_000_000
MARGIN_WORDS = 1000


class _Input(NamedTuple):
    sentence: Sentence
    document: Document

    @property
    def words(self) -> Sequence[tuple[int, int]]:
        return self.sentence.words


class _Stretch(NamedTuple):
    """Words of text number `text`, from `offset` on. It decides about those in `own`; the others are context."""

    text: int
    offset: int
    own: range
    sentence: Sentence


class ClassicPipeline(NerPipeline):
    """Runs on the CPU, whatever `device` says. An input may also be a `ColumnText`."""

    def __init__(
        self,
        model: ClassicModel,
        device: Any = None,
        half_precision: Any = None,
        batch_size: Any = None,
        **options: Any,
    ) -> None:
        # `Pipeline.__init__` is for torch modules.
        self.model, self.tokenizer, self.task, self.device = model, None, "ner", torch.device("cpu")
        self._batch_size = batch_size
        self._preprocess_params, _, self._postprocess_params = self._sanitize_parameters(**options)

    def __call__(self, inputs: Any, *, document_ids: Any = None, **options: Any) -> Any:
        """Each text is read alone, so `document_ids` change nothing."""
        return super().__call__(inputs, **options)

    def preprocess(self, item: Any, is_split_into_words: bool = False, delimiter: str | None = None) -> Any:
        text, given = text_of(item, is_split_into_words, delimiter)
        sentence = self.model.split(item if isinstance(item, ColumnText) else ColumnText(text, given or ()))
        return _Input(sentence, Document(text, sentence.words, given))

    def _forward(self, inputs: Sequence[Any], batch_size: int | None = None) -> Any:
        step = max(MAX_SCORES // self.model.states, 2 * MARGIN_WORDS)
        stretches = []
        for index, (sentence, _) in enumerate(inputs):
            for start in range(0, len(sentence.words), step):
                offset = max(start - MARGIN_WORDS, 0)
                part = sentence.part(offset, start + step + MARGIN_WORDS)
                stretches.append(_Stretch(index, offset, range(start, start + step), part))
        batches = batches_by_length([len(stretch.sentence.words) for stretch in stretches], BATCH_WORDS)
        return [document for _, document in inputs], ([stretches[index] for index in batch] for batch in batches)

    @torch.no_grad()
    def postprocess(
        self,
        outputs: Any,
        strategy: str = "simple",
        ignore_labels: Sequence[str] = (OUTSIDE,),
        min_score: float | None = None,
        near_misses: float | None = None,
    ) -> list[Result]:
        documents, batches = outputs
        decode = self._words if strategy == "none" else self._spans
        found: list[list[Span]] = [[] for _ in documents]
        doubted: list[list[Span]] = [[] for _ in documents]
        for batch in batches:
            lattice = self.model.lattice([stretch.sentence for stretch in batch])
            _gather(found, batch, decode(lattice))
            if near_misses and strategy != "none":
                _gather(doubted, batch, self._doubted(lattice, near_misses))
        results = map(self._rows if strategy == "none" else self._entities, documents, found)
        return [
            kept_rows(result, strategy, ignore_labels, min_score) + (document.near_misses(misses, ()) if misses else [])
            for result, document, misses in zip(results, documents, doubted, strict=True)
        ]

    def _spans(self, lattice: Lattice) -> list[list[Span]]:
        return spans_by_row(*lattice.best_spans(self.model.config.tag_set), len(lattice.mask))

    def _words(self, lattice: Lattice) -> list[list[Span]]:
        """A span for each word, with its tag as the label."""
        tags = lattice.viterbi()
        rows, places = lattice.mask.nonzero(as_tuple=True)
        spans = torch.stack([rows, places, places + 1, tags[rows, places]], dim=1)
        return spans_by_row(spans, lattice.marginals()[rows, places, spans[:, 3]].clamp(max=1), len(tags))

    def _doubted(self, lattice: Lattice, probability: float) -> list[list[Span]]:
        tags = lattice.viterbi().clamp(min=0)
        inside = torch.from_numpy(self.model.config.tag_set.label_ids >= 0).long()[tags]
        return doubted_words(inside, lattice.marginals().gather(2, tags[..., None])[..., 0], lattice.mask, probability)

    def _entities(self, document: Document, spans: list[Span]) -> Result:
        if document.given_words:
            trimmed = (_trimmed(span, document) for span in spans)
            spans = [span for span in trimmed if span.start < span.end]
        return document.entities(spans, self.model.config)

    def _rows(self, document: Document, words: list[Span]) -> Result:
        # A document takes tag 0 to be O, which a model may have elsewhere or not at all.
        names, words = [OUTSIDE, *self.model.config.tags], sorted(words)
        tags = [0 if names[word.label + 1] == OUTSIDE else word.label + 1 for word in words]
        return document.rows(tags, [word.score for word in words], dict(enumerate(names)))


def _gather(by_text: list[list[Span]], batch: Sequence[_Stretch], found: Sequence[list[Span]]) -> None:
    for (text, offset, own, _), spans in zip(batch, found, strict=True):
        if offset:
            spans = [span._replace(start=span.start + offset, end=span.end + offset) for span in spans]
        by_text[text] += [span for span in spans if span.start in own]


def _trimmed(span: Span, document: Document) -> Span:
    """A file can have white space as a word, which no entity starts or ends with."""
    text, words, start, end = document.text, document.words, span.start, span.end
    while start < end and not text[slice(*words[start])].strip():
        start += 1
    while start < end and not text[slice(*words[end - 1])].strip():
        end -= 1
    return span if end - start == span.end - span.start else span._replace(start=start, end=end)
