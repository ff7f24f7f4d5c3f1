"""The one path from text to entities: a pipeline that stands in front of any tagger, and the neural models' tagger."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Sized
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from itertools import groupby, pairwise, tee, zip_longest
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from transformers import Pipeline

from .errors import NerError
from .spans import OUTSIDE, Document, Range, Schema, Span, TagOptions, outer_first
from .subwords import Window, join_texts
from .text import join_words, line_breaks, overlapping, visible_parts

T = TypeVar("T")

BUFFER_WORDS = 20_000  # read ahead and sorted by length, which bounds the memory that a stream takes
PASSAGE_WORDS = 10_000  # read together under `document_context`
_STRATEGIES = ("none", "simple", "first", "average", "max")
_PLACING = ("task", "device", "dtype", "torch_dtype", "framework", "local_files_only")
_OPTIONS = ("aggregation_strategy", "is_split_into_words", "delimiter", *TagOptions._fields[:-1])


class NerPipeline(Pipeline):
    """Tags texts of any length, and returns whole entities with exact character offsets.

    ```python
    ner = pipeline("ner", model="out")  # or NerPipeline(tagger)
    ner("我住在北京市。")  # [{"entity_group": "LOC", "score": 0.99, "word": "北京市", "start": 3, "end": 6}]
    ```

    Args:
        aggregation_strategy: `"none"` gives a row per word. Every other stock value gives whole entities.
        ignore_labels: Types or tags to leave out. The default is `["O"]`.
        is_split_into_words, delimiter: Each text is a list of words, to be joined by `delimiter`.
        min_score: Leave out entities that score less. A hierarchical model first backs off to a coarser type.
        near_misses: Also list the other places where an entity is so likely, with an `entity_group` of None.
        document_ids: One for each text. A model with `document_context` reads neighbours of one document together.
        batch_size: At most this many windows per encoder pass.
        half_precision: Run the encoder in fp16, unless it overflows. By default, on a GPU that has tensor cores.
    """

    _load_processor = _load_image_processor = _load_video_processor = _load_feature_extractor = _load_tokenizer = False
    model: Any

    def __init__(self, model: Any, tokenizer: Any = None, half_precision: bool | None = None, **kwargs: Any) -> None:
        self.options = self._sanitize_parameters(**{name: kwargs[name] for name in kwargs.keys() - _PLACING})[2]
        if not hasattr(model, "tag"):
            if not hasattr(model, "tagger"):
                raise NerError(
                    f"A {type(model).__name__} is neither a Tagger nor a model of hf-ner's. See hf_ner.load."
                )
            model.tokenizer = model.tokenizer if isinstance(tokenizer, str | None) else tokenizer
            if isinstance(kwargs.get("device"), torch.device | str):
                model.to(kwargs["device"])  # In a distributed run, `Pipeline` leaves a model where it is.
            super().__init__(model, model.tokenizer, task=kwargs.get("task", "ner"), device=kwargs.get("device"))
            self.tagger = self.model.tagger(half_precision)
        else:  # `Pipeline.__init__` is for placing a torch module on a device.
            self.tagger, self.model, self.task, self.device = model, getattr(model, "model", None), "ner", "cpu"

    def __repr__(self) -> str:
        return f"NerPipeline({type(self.tagger).__name__}, device={self.device})"

    def __call__(self, inputs: Any, *, document_ids: Iterable[Any] | None = None, **options: Any) -> Any:
        """A string gives a list of entities, a list gives a list of those, and a generator gives a generator."""
        options = self.options | self._sanitize_parameters(**options)[2]
        is_single = isinstance(inputs, str | bytes | Mapping) or not isinstance(inputs, Iterable | Sized)
        if options.get("is_split_into_words") and isinstance(inputs, list | tuple) and inputs:
            is_single = isinstance(inputs[0], str)
        items = (self.preprocess(item, **options) for item in ([inputs] if is_single else inputs))
        documents, copies = tee(items if document_ids is None else _with_ids(items, document_ids))
        tagged = zip(copies, self._forward(documents, **options), strict=True)
        results = (self.postprocess(document, spans, **options) for document, spans in tagged)
        return next(results) if is_single else list(results) if isinstance(inputs, Sized) else results

    def _sanitize_parameters(self, **options: Any) -> tuple[dict[str, Any], dict[str, Any], dict[str, Any]]:
        # `stride` is the stock pipeline's way to cover a long text, which here is always covered.
        if unknown := options.keys() - {*_OPTIONS, "stride", "num_workers"}:
            raise NerError(f"The pipeline has no option {min(unknown)}. It reads texts of any length by itself.")
        options = {name: value for name, value in options.items() if value is not None}
        if strategy := options.get("aggregation_strategy"):
            if (strategy := getattr(strategy, "value", strategy).lower()) not in _STRATEGIES:
                raise NerError(f"aggregation_strategy must be one of {', '.join(_STRATEGIES)}, not {strategy!r}.")
            options["per_word"] = strategy == "none"
        for name, least in {"min_score": 0, "near_misses": math.ulp(0)}.items():
            if not least <= options.get(name, 1) <= 1:
                raise NerError(f"{name} is a probability, so it must be between 0 and 1, not {options[name]}.")
        if options.get("batch_size", 1) < 1:
            raise NerError(f"batch_size must be at least 1, not {options['batch_size']}.")
        return {}, {}, options

    def preprocess(self, item: Any, is_split_into_words: bool = False, delimiter: Any = None, **_: Any) -> Document:
        if isinstance(item, Document) or (isinstance(item, str) and not is_split_into_words):
            return Document(item) if isinstance(item, str) else item
        if not is_split_into_words:
            cure = 'Give a column, such as dataset["text"]; for lists of words, pass is_split_into_words=True'
            raise NerError(f"The pipeline tags strings, not {type(item).__name__}. {cure}.")
        if isinstance(item, str) or not all(isinstance(word, str) for word in item):
            raise NerError("With is_split_into_words=True, each text must be a list of strings.")
        return Document(*join_words(item, delimiter))

    def _forward(self, documents: Iterable[Document], **options: Any) -> Iterator[list[Span]]:
        asked = TagOptions(**{name: options[name] for name in options.keys() & TagOptions._fields})
        return self.tagger.tag(documents, asked)

    def postprocess(self, document: Document, spans: list[Span], per_word: bool = False, **options: Any) -> list[Any]:
        spans = _by_given_word(document, spans) if per_word else tidy(document, spans, self.tagger.schema)
        ignored, least, rows = options.get("ignore_labels", (OUTSIDE,)), options.get("min_score", 0), []
        for index, (start, end, label, score, details) in enumerate(spans):
            row: dict[str, Any] = {"entity": label, "index": index} if per_word else {"entity_group": label}
            row |= {"score": float(score), "word": document.text[start:end], "start": int(start), "end": int(end)}
            if document.words and label and not per_word:
                row["start_word"], row["end_word"] = overlapping(document.words, start, end)
            if label is None or (label not in ignored and score >= least):
                rows.append(row | dict(details))
        return rows

    def save_pretrained(self, save_directory: Any, **kwargs: Any) -> None:
        self.model.save_pretrained(save_directory, **kwargs)

    def push_to_hub(self, repo_id: str, **options: Any) -> str:
        return self.model.push_to_hub(repo_id, **options)


def tidy(document: Document, spans: Sequence[Span], schema: Schema) -> list[Span]:
    """Entities in order, on whole given words, within one line of a list and with visible edges; then near misses."""
    text, words = document.text, () if schema.splits_words else document.words
    found = [span for span in spans if span.label is not None]
    entities = [part for span in found for part in _parts(span, text, words, span.label in schema.multiline)]
    entities = sorted(entities if entities == found else schema.resolve(entities), key=outer_first)
    if len(found) == len(spans):
        return entities
    misses = {span[:2]: span for span in sorted(spans, key=lambda span: span.score)}
    return entities + [misses[place] for place in sorted(misses.keys() - {span[:2] for span in found})]


def _parts(span: Span, text: str, words: Sequence[Range], is_multiline: bool) -> list[Span]:
    start, end = span[:2]
    if not 0 <= start <= end <= len(text):
        raise NerError(f"The tagger gave the span {start} to {end} for a text of {len(text)} characters.")
    if words and (touched := words[slice(*overlapping(words, start, end))]):
        start, end = min(start, touched[0][0]), max(end, touched[-1][1])
    if (start, end) == span[:2] and (own := text[start:end]).isprintable() and own and own == own.strip():
        return [span]  # as nearly all are
    lines = pairwise([start, *(() if is_multiline else line_breaks(text, start, end)), end])
    return [span._replace(start=start, end=end) for start, end in visible_parts(text, list(lines))]


def _by_given_word(document: Document, spans: list[Span]) -> list[Span]:
    """A word that the caller gave takes the tag of its first part that is in an entity."""
    spans, tagged = sorted(spans), []
    for start, end in document.words:
        parts = spans[slice(*overlapping(spans, start, end))]
        best = max(parts, key=lambda part: part.label != OUTSIDE, default=Span(start, end, OUTSIDE, 1.0))
        tagged.append(best._replace(start=start, end=end))
    return tagged or spans


def _with_ids(documents: Iterable[Document], document_ids: Iterable[Any]) -> Iterator[Document]:
    for document, document_id in zip_longest(documents, document_ids, fillvalue=...):
        if document is ... or document_id is ...:
            raise NerError("document_ids must hold exactly one id for each text.")
        yield replace(document, document_id=document_id)


class NeuralTagger:
    """Runs anything that has a `NerModel`'s `config`, `device`, `text_encoder`, `encode` and `classifier`."""

    def __init__(self, model: Any, half_precision: bool | None = None) -> None:
        self.model, self.schema, self.text_encoder = model, model.config.schema, model.text_encoder()
        # Padded subwords per encoder pass. On a CPU, larger batches fall out of the cache and get slower.
        self.budget = self.text_encoder.batch_scale * (1024 if model.device.type == "cpu" else 32_768)
        has_tensor_cores = model.device.type == "cuda" and torch.cuda.get_device_capability(model.device) >= (7, 0)
        self.half_precision = has_tensor_cores if half_precision is None else half_precision

    def tag(self, documents: Iterable[Document], options: TagOptions) -> Iterator[list[Span]]:
        return self.tag_words(((document, self.text_encoder.split(document)) for document in documents), options)

    def tag_words(self, texts: Iterable[tuple[Document, list[Range]]], options: TagOptions) -> Iterator[list[Span]]:
        """As `tag`, for documents that come with the model's words."""
        encoder, together = self.text_encoder, self.model.config.document_context
        runs = passages(texts, lambda text: text[0].document_id if together else None, lambda text: len(text[1]) + 1)
        for buffer in buffers(runs, lambda passage: sum(len(words) + 1 for _, words in passage), BUFFER_WORDS):
            joined = (join_texts([encoder.encode(*text) for text in passage]) for passage in buffer)
            windows = [window for text in joined for window in encoder.cut(text)]
            features = self.features(windows, options.batch_size) if windows else torch.empty(0)
            yield from self.decode(features, [words for passage in buffer for _, words in passage], options)

    @torch.no_grad()
    def decode(self, features: Tensor, texts: Sequence[list[Range]], options: TagOptions) -> list[list[Span]]:
        """The spans, in characters, of some texts given as words. `features` has all their words, end to end."""
        head, lengths, found = self.model.classifier, list(map(len, texts)), {}
        slope, intercept = (not options.per_word and self.model.config.calibration) or (1, 0)
        calibrated, by_text = partial(calibrate, slope, intercept), features.split(lengths)
        if options.min_score:  # Callers speak of calibrated scores, and heads of their own.
            options = options._replace(min_score=calibrate(1 / slope, -intercept / slope, options.min_score))
        for batch in batches_by_length(lengths, 8192):
            padded = pad_sequence([by_text[index] for index in batch], batch_first=True)
            mask = torch.arange(padded.shape[1]) < torch.tensor([lengths[index] for index in batch])[:, None]
            for index, spans in zip(batch, head.decode(padded, mask.to(padded.device), options), strict=True):
                placed = (Span(texts[index][start][0], texts[index][end - 1][1], *rest) for start, end, *rest in spans)
                found[index] = [head.rescore(span, calibrated) if span.label else span for span in placed]
        return [found.get(index, []) for index in range(len(texts))]

    @torch.no_grad()
    def features(self, windows: list[Window], batch_size: int | None) -> Tensor:
        """(words, size). Running out of memory halves the budget, and overflowing fp16 ends its use, both for good."""
        while True:
            try:
                with torch.autocast(self.model.device.type, torch.float16) if self.half_precision else nullcontext():
                    features = self._encode(windows, batch_size)
                if not self.half_precision or not (features.isnan() | features.isposinf()).any():
                    return features
                self.half_precision = False
            except RuntimeError as error:  # On MPS, running out of memory has no class of its own.
                is_memory = isinstance(error, torch.OutOfMemoryError) or "out of memory" in str(error)
                if not is_memory or self.budget < 2 * self.text_encoder.window_size:
                    raise
                self.budget //= 2

    def _encode(self, windows: list[Window], batch_size: int | None) -> Tensor:
        model = self.model
        if model.training:  # It goes back to training, for a caller who is in the middle of that.
            model.eval()
            try:
                return self._encode(windows, batch_size)
            finally:
                model.train()
        outputs: dict[int, Tensor] = {}
        for batch in batches_by_length(list(map(self.text_encoder.length, windows)), self.budget, batch_size):
            inputs = self.text_encoder.stack(chosen := [windows[index] for index in batch])
            words, _ = model.encode(**{name: torch.as_tensor(inputs[name], device=model.device) for name in inputs})
            outputs.update(zip(batch, words.split([window.end - window.start for window in chosen]), strict=True))
        return torch.cat([outputs[index] for index in range(len(windows))])


def calibrate(slope: float, intercept: float, score: float) -> float:
    """`score` after a line on its log-odds. A float32 probability cannot come nearer to 1 than 1e-7."""
    near = min(max(score, 1e-7), 1 - 1e-7)
    odds = slope * math.log(near / (1 - near)) + intercept
    return score if (slope, intercept) == (1, 0) else 1 / (1 + math.exp(min(-odds, 700)))


def buffers(items: Iterable[T], size: Callable[[T], int], limit: int) -> Iterator[list[T]]:
    """Consecutive items in lists that end as soon as their sizes reach `limit`."""
    buffer, total = [], 0
    for item in items:
        buffer.append(item)
        if (total := total + size(item)) >= limit:
            yield buffer
            buffer, total = [], 0
    if buffer:
        yield buffer


def passages(items: Iterable[T], document: Callable[[T], Any], words: Callable[[T], int]) -> Iterator[list[T]]:
    """Runs of neighbours from one document, of bounded size. An item whose document is None stands alone."""
    for key, run in groupby(items, document):
        yield from buffers(run, words, 0 if key is None else PASSAGE_WORDS)


def batches_by_length(lengths: Sequence[int], budget: int, max_items: int | None = None) -> Iterator[list[int]]:
    """The indices of the non-empty items, longest first, in batches that fit `budget` when padded."""
    order, position = sorted(filter(lengths.__getitem__, range(len(lengths))), key=lambda index: -lengths[index]), 0
    while position < len(order):
        count = max(1, min(budget // lengths[order[position]], max_items or budget))
        yield order[position : position + count]
        position += count
