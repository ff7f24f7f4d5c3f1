"""The pipeline that transformers returns, and the tagger that runs a neural model in torch."""

from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor
from transformers import Pipeline

from .decoding import Decoder, Network
from .entities import Recognizer
from .errors import NerError
from .subwords import Window
from .windows import WindowTagger, batches_by_length

_PLACING = ("task", "device", "dtype", "torch_dtype", "framework", "local_files_only")


class NerPipeline(Recognizer, Pipeline):
    """Tags texts of any length, and returns whole entities with exact character offsets.

    ```python
    ner = pipeline("ner", model="out")  # or NerPipeline(tagger)
    ner("我住在北京市。")  # [{"entity_group": "LOC", "score": 0.99, "word": "北京市", "start": 3, "end": 6}]
    ```

    It also takes a list, an array or a column of texts, and a table with a `text` column. None and NaN are blank texts.

    Args:
        aggregation_strategy: `"none"` gives a row per word. Every other stock value gives whole entities.
        ignore_labels: Types or tags to leave out. The default is `["O"]`.
        is_split_into_words, delimiter: Each text is a list of words, to be joined by `delimiter`.
        min_score: Leave out entities that score less. A hierarchical model first backs off to a coarser type.
        near_misses: Also list the other places where an entity is so likely, with an `entity_group` of None.
        document_ids: One for each text. A model with `document_context` reads neighbours of one document together.
        batch_size: At most this many windows per encoder pass.
        half_precision: True runs the encoder in fp16, unless that overflows. False, like giving a `dtype`, runs it in
            its weights' precision. The default is fp16 on a GPU with tensor cores, and bf16 on a CPU that has it.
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
            Pipeline.__init__(self, model, model.tokenizer, task=kwargs.get("task", "ner"), device=kwargs.get("device"))
            if half_precision is None and kwargs.get("dtype") not in (None, "auto"):
                half_precision = False
            self.tagger = self.model.tagger(half_precision)
        else:  # `Pipeline.__init__` is for placing a torch module on a device.
            self.tagger, self.model, self.task, self.device = model, getattr(model, "model", None), "ner", "cpu"

    def __repr__(self) -> str:
        return f"NerPipeline({type(self.tagger).__name__}, device={self.device})"

    def save_pretrained(self, save_directory: Any, **kwargs: Any) -> None:
        self.model.save_pretrained(save_directory, **kwargs)

    def push_to_hub(self, repo_id: str, **options: Any) -> str:
        return self.model.push_to_hub(repo_id, **options)


class NeuralTagger(WindowTagger[Tensor]):
    """Runs anything that has a `NerModel`'s `config`, `device`, `text_encoder`, `encode_batches` and `classifier`."""

    def __init__(self, model: Any, half_precision: bool | None = None) -> None:
        super().__init__(model.config, model.config.schema, model.text_encoder())
        self.model = model
        # Padded subwords per encoder pass. On a CPU, larger batches fall out of the cache and get slower.
        self.budget = self.text_encoder.batch_scale * (1024 if model.device.type == "cpu" else 32_768)
        self.piece_words = max(self.piece_words, self.budget)
        has_tensor_cores = model.device.type == "cuda" and torch.cuda.get_device_capability(model.device) >= (7, 0)
        self.half_precision = has_tensor_cores if half_precision is None else half_precision
        self.allows_bf16 = half_precision is None

    def decoding(self) -> tuple[Decoder, Network]:
        return self.model.classifier.decoder(), self.model.classifier.network()

    def join(self, features: list[Tensor]) -> Tensor:
        return torch.cat(features)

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
        batches = list(batches_by_length(list(map(self.text_encoder.length, windows)), self.budget, batch_size))
        stacked = (self.text_encoder.stack([windows[index] for index in batch]) for batch in batches)
        device = model.device
        placed = (
            {
                name: torch.from_numpy(array).to(device, non_blocking=device.type == "cuda")
                for name, array in inputs.items()
            }
            for inputs in stacked
        )
        features = model.encode_batches(placed, self.allows_bf16)
        if len(windows) == 1:
            return features[0]
        outputs: dict[int, Tensor] = {}
        for batch, words in zip(batches, features, strict=True):
            sizes = [windows[index].end - windows[index].start for index in batch]
            outputs.update(zip(batch, words.split(sizes), strict=True))
        return torch.cat([outputs[index] for index in range(len(windows))])
