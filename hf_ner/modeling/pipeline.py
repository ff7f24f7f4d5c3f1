"""The one path from text to entities. Validation, `evaluate`, `predict` and `pipeline("ner")` all go through it."""

from collections.abc import Iterable, Mapping, Sequence, Sized
from itertools import chain
from typing import Any

import torch
from transformers import Pipeline

from .batching import FeatureRunner, Stretch, buffers, padded_batches
from .documents import Document, text_of
from .errors import NerError
from .tags import OUTSIDE
from .words import split_words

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
        self.runner = FeatureRunner(model, windowing, half_precision)

    def __call__(self, inputs: Any, *, batch_size: int | None = None, num_workers: Any = None, **options: Any) -> Any:
        reading, _, decoding = self._sanitize_parameters(**options)
        reading, decoding = self._preprocess_params | reading, self._postprocess_params | decoding
        batch_size = batch_size or self._batch_size
        if batch_size is not None and batch_size < 1:
            raise NerError(f"batch_size must be at least 1, not {batch_size}.")
        is_single = isinstance(inputs, str | bytes | Mapping) or not isinstance(inputs, Iterable | Sized)
        if reading.get("is_split_into_words") and isinstance(inputs, list | tuple) and inputs:
            is_single = isinstance(inputs[0], str)
        documents = (self.preprocess(item, **reading) for item in ([inputs] if is_single else inputs))
        results = (
            result
            for buffer in buffers(documents, lambda document: len(document.words) + 1, _BUFFER_WORDS)
            for result in self.postprocess(self._forward(buffer, batch_size), **decoding)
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
        reading = {"is_split_into_words": is_split_into_words, "delimiter": delimiter}
        decoding = {"strategy": strategy, "ignore_labels": ignore_labels, "min_score": min_score}
        return _given(reading), {}, _given(decoding)

    def preprocess(self, item: Any, is_split_into_words: bool = False, delimiter: str | None = None) -> Document:
        text, given_words = text_of(item, is_split_into_words, delimiter)
        return Document(text, split_words(text, self.model.config.word_rule or "words"), given_words)

    def _forward(self, documents: Sequence[Document], batch_size: int | None = None) -> Outputs:
        """The encoder runs as `postprocess` asks for its features, so that they need not all be held at once."""
        if self.model.training:
            self.model.eval()
        return documents, self.runner([self.subwords(text, words) for text, words, _ in documents], batch_size)

    @torch.no_grad()
    def postprocess(
        self,
        outputs: Outputs,
        strategy: str = "simple",
        ignore_labels: Sequence[str] = (OUTSIDE,),
        min_score: float | None = None,
    ) -> list[Result]:
        documents, groups = outputs
        head, config = self.model.head, self.model.config
        results: list[Result] = [[] for _ in documents]
        for batch, features, mask in chain.from_iterable(map(padded_batches, groups)):
            if strategy == "none":
                tags, scores = head.tag_words(features, mask)
                for (index, *_), own_tags, own_scores in zip(batch, tags.tolist(), scores.tolist(), strict=True):
                    results[index] = documents[index].rows(own_tags, own_scores, config.id2label)
                continue
            for (index, _, offset, own), spans in zip(batch, head.decode(features, mask, min_score), strict=True):
                placed = (span._replace(start=span.start + offset, end=span.end + offset) for span in spans)
                results[index] += documents[index].entities((s for s in placed if s.start in own), config)
        key = "entity" if strategy == "none" else "entity_group"
        return [
            [row for row in result if row[key] not in ignore_labels and row["score"] >= (min_score or 0)]
            for result in results
        ]

    def save_pretrained(self, save_directory: Any, **kwargs: Any) -> None:
        self.model.save_pretrained(save_directory, **kwargs)

    def push_to_hub(self, repo_id: str, **options: Any) -> str:
        return self.model.push_to_hub(repo_id, **options)


def _given(options: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}
