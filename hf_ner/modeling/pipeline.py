"""The one path from text to entities. Validation, `evaluate`, `predict` and `pipeline("ner")` all go through it."""

from collections.abc import Iterable, Iterator, Mapping, Sequence, Sized
from itertools import chain, zip_longest
from typing import Any

import torch
from transformers import Pipeline

from .batching import FeatureRunner, Stretch, buffers, padded_batches, passages
from .calibration import Calibration
from .documents import Document, is_one_input, text_of
from .errors import NerError
from .spans import Span
from .tags import OUTSIDE
from .words import SplitText, split_words

Result = list[dict[str, Any]]
Outputs = tuple[Sequence[Document], Iterable[list[Stretch]]]

_STRATEGIES = ("none", "simple", "first", "average", "max")
# Words that are read ahead and sorted by length. This bounds the memory that a stream takes.
_BUFFER_WORDS = 20_000


class NerPipeline(Pipeline):
    """Tags texts of any length, and returns whole entities with exact character offsets.

    ```python
    ner = pipeline("ner", model="out")
    ner("我住在北京市。")  # [{"entity_group": "LOC", "score": 0.99, "word": "北京市", "start": 3, "end": 6}]
    ```

    A string gives a list of entities, a list or a dataset's column gives a list of those, and a generator gives
    a generator. Batching needs no setting.

    Args:
        aggregation_strategy: `"none"` gives a row per word. Every other stock value gives whole entities.
        ignore_labels: Types or tags to leave out. The default is `["O"]`.
        is_split_into_words: Each text is a list of words. Entities then span whole words, `start_word` to `end_word`.
        delimiter: What joins those words. By default a space, or nothing in Chinese and Japanese.
        min_score: Leave out entities that score less. A hierarchical model first backs off to a coarser type.
        near_misses: After a text's entities, list the other places where one has at least this probability. Their
            `entity_group` is None.
        document_ids: One for each text. A model with `document_context` reads neighbours of one document together.
        batch_size: At most this many windows per encoder pass.
        half_precision: Run the encoder in fp16, unless it overflows. By default, on a GPU that has tensor cores.
    """

    _load_processor = _load_image_processor = _load_video_processor = _load_feature_extractor = False
    _load_tokenizer = False

    def __init__(
        self, model: Any, tokenizer: Any = None, task: str = "ner", half_precision: bool | None = None, **kwargs: Any
    ) -> None:
        if model.tokenizer is None:
            model.tokenizer = tokenizer
        kwargs.pop("local_files_only", None)
        if isinstance(kwargs.get("device"), torch.device | str):
            model.to(kwargs["device"])  # In a distributed run, `Pipeline` leaves a model where it is.
        super().__init__(model=model, tokenizer=model.tokenizer, task=task, **kwargs)
        self.subwords, windowing = model.text_encoding()
        self.runner = FeatureRunner(model, windowing, half_precision, self.subwords.batch_scale)

    def __call__(
        self,
        inputs: Any,
        *,
        document_ids: Iterable[Any] | None = None,
        batch_size: int | None = None,
        num_workers: Any = None,
        **options: Any,
    ) -> Any:
        reading, _, decoding = self._sanitize_parameters(**options)
        reading, decoding = self._preprocess_params | reading, self._postprocess_params | decoding
        batch_size = batch_size or self._batch_size
        if batch_size is not None and batch_size < 1:
            raise NerError(f"batch_size must be at least 1, not {batch_size}.")
        is_single = is_one_input(inputs, reading.get("is_split_into_words", False))
        items = [inputs] if is_single else inputs
        documents: Iterator[Document] = (self.preprocess(item, **reading) for item in items)
        if document_ids is not None:
            documents = _with_ids(documents, document_ids)
        results = (
            result
            for buffer in buffers(self._passages(documents), _word_count, _BUFFER_WORDS)
            for result in self.postprocess(self._forward(list(chain.from_iterable(buffer)), batch_size), **decoding)
        )
        if is_single:
            return next(results)
        return list(results) if isinstance(inputs, Sized) else results

    def _sanitize_parameters(
        self,
        *,
        aggregation_strategy: Any = None,
        ignore_labels: Sequence[str] | None = None,
        is_split_into_words: bool | None = None,
        delimiter: str | None = None,
        min_score: float | None = None,
        near_misses: float | None = None,
        stride: int | None = None,  # The stock pipeline's way to cover a long text, which here is always covered.
        **unknown: Any,
    ) -> tuple[dict[str, Any], dict[str, Any], dict[str, Any]]:
        if unknown:
            raise NerError(f"The pipeline has no option {min(unknown)}. It reads texts of any length by itself.")
        strategy = aggregation_strategy and getattr(aggregation_strategy, "value", aggregation_strategy).lower()
        if strategy not in (None, *_STRATEGIES):
            raise NerError(f"aggregation_strategy must be one of {', '.join(_STRATEGIES)}, not {strategy!r}.")
        if min_score is not None and not 0 <= min_score <= 1:
            raise NerError(f"min_score is a probability, so it must be between 0 and 1, not {min_score}.")
        if near_misses is not None and not 0 < near_misses <= 1:
            raise NerError(f"near_misses is a probability, so it must be above 0 and at most 1, not {near_misses}.")
        reading = {"is_split_into_words": is_split_into_words, "delimiter": delimiter}
        decoding = {
            "strategy": strategy,
            "ignore_labels": ignore_labels,
            "min_score": min_score,
            "near_misses": near_misses,
        }
        return _given(reading), {}, _given(decoding)

    def preprocess(self, item: Any, is_split_into_words: bool = False, delimiter: str | None = None) -> Document:
        text, given_words = text_of(item, is_split_into_words, delimiter)
        document_id = item.document_id if isinstance(item, SplitText) else None
        return Document(text, split_words(text, self.model.config.word_rule or "words"), given_words, document_id)

    def _forward(self, documents: Sequence[Document], batch_size: int | None = None) -> Outputs:
        """The encoder runs as `postprocess` asks for its features, so that they need not all be held at once."""
        if self.model.training:
            self.model.eval()
        encoded = [[self.subwords(*document[:3]) for document in passage] for passage in self._passages(documents)]
        return documents, self.runner(encoded, batch_size)

    def _passages(self, documents: Iterable[Document]) -> Iterator[list[Document]]:
        if not self.model.config.document_context:
            return ([document] for document in documents)
        return passages(documents, lambda document: document.document_id, lambda document: len(document.words))

    @torch.no_grad()
    def postprocess(
        self,
        outputs: Outputs,
        strategy: str = "simple",
        ignore_labels: Sequence[str] = (OUTSIDE,),
        min_score: float | None = None,
        near_misses: float | None = None,
    ) -> list[Result]:
        documents, groups = outputs
        head, config = self.model.head, self.model.config
        results: list[Result] = [[] for _ in documents]
        misses: list[Result] = [[] for _ in documents]
        for batch, features, mask in chain.from_iterable(map(padded_batches, groups)):
            if strategy == "none":
                tags, scores = head.tag_words(features, mask)
                for (index, *_), own_tags, own_scores in zip(batch, tags.tolist(), scores.tolist(), strict=True):
                    results[index] = documents[index].rows(own_tags, own_scores, config.id2label)
                continue
            found = _placed(batch, self._decode(features, mask, min_score))
            for (index, *_), spans in zip(batch, found, strict=True):
                results[index] += documents[index].entities(spans, config)
            if near_misses:
                possible = _placed(batch, head.near_misses(features, mask, near_misses))
                for (index, *_), spans, others in zip(batch, found, possible, strict=True):
                    misses[index] += documents[index].near_misses(others, spans)
        return [
            kept_rows(result, strategy, ignore_labels, min_score) + missed
            for result, missed in zip(results, misses, strict=True)
        ]

    def _decode(self, features: torch.Tensor, mask: torch.Tensor, min_score: float | None) -> list[list[Span]]:
        """Callers speak of calibrated scores, and heads of their own."""
        head, line = self.model.head, self.model.config.calibration
        if line is None:
            return head.decode(features, mask, min_score)
        calibration = Calibration(*line)
        found = head.decode(features, mask, min_score and calibration.undo(min_score))
        return [[head.rescored(span, calibration) for span in spans] for spans in found]

    def save_pretrained(self, save_directory: Any, **kwargs: Any) -> None:
        self.model.save_pretrained(save_directory, **kwargs)

    def push_to_hub(self, repo_id: str, **options: Any) -> str:
        return self.model.push_to_hub(repo_id, **options)


def kept_rows(result: Result, strategy: str, ignore_labels: Sequence[str], min_score: float | None) -> Result:
    key = "entity" if strategy == "none" else "entity_group"
    return [row for row in result if row[key] not in ignore_labels and row["score"] >= (min_score or 0)]


def _with_ids(documents: Iterable[Document], document_ids: Iterable[Any]) -> Iterator[Document]:
    absent = object()
    for document, document_id in zip_longest(documents, document_ids, fillvalue=absent):
        if not isinstance(document, Document) or document_id is absent:
            raise NerError("document_ids must hold exactly one id for each text.")
        yield document._replace(document_id=document_id)


def _word_count(passage: Sequence[Document]) -> int:
    return sum(len(document.words) + 1 for document in passage)


def _placed(batch: Sequence[Stretch], found: Sequence[Sequence[Span]]) -> list[list[Span]]:
    """The spans that each stretch is to report, in the words of its whole text."""
    return [
        [
            span._replace(start=span.start + offset, end=span.end + offset)
            for span in spans
            if span.start + offset in own
        ]
        for (_, _, offset, own), spans in zip(batch, found, strict=True)
    ]


def _given(options: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}
