"""GLiNER as a tagger: `gliner:NAME_OR_FOLDER`."""

import inspect
import json
import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import chain, compress
from pathlib import Path
from threading import Lock
from typing import Any, cast

import regex
import torch
from huggingface_hub import snapshot_download
from safetensors import SafetensorError, safe_open
from transformers import PreTrainedConfig, PreTrainedModel

from hf_ner.data.paths import user_path
from hf_ner.extras import require
from hf_ner.modeling.errors import NerError
from hf_ner.modeling.spans import Document, Range, Schema, Span, TagOptions
from hf_ner.modeling.text import MAX_WORD_LENGTH, overlapping, split_words
from hf_ner.modeling.windows import BUFFER_WORDS, batches_by_length, buffers
from hf_ner.models.loading import longest_window, quietly
from hf_ner.taggers.entity_types import EntityType
from hf_ner.taggers.pieces import Piece, cut, tag_in_pieces

CONFIG_NAME = "gliner_config.json"
THRESHOLD = 0.5  # GLiNER's own default
_LONGEST_WINDOW = 8192  # in subwords, for an encoder that states no limit
_CPU_BATCH_WORDS, _GPU_BATCH_WORDS = 512, 4096
# A tokenizer keeps its truncation as state, which threads would set against each other.
_LOCK = Lock()
_UNSPACED = regex.compile(r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]")
# The fields of a config that name a backbone, each with the field that holds the backbone's config if it was saved.
_BACKBONES = {
    "model_name": "encoder_config",
    "labels_encoder": "labels_encoder_config",
    "labels_decoder": "labels_decoder_config",
}


def load_gliner(name: str, device: Any = None, dtype: Any = None, **download: Any) -> Any:
    """The `gliner` package's model, unless it lacks weights or would run code of its own."""
    gliner = require("gliner", "gliner")
    if unknown := download.keys() & {"device_map", "subfolder"}:
        raise NerError(f"GLiNER takes no {min(unknown)}.")
    if isinstance(device, int):
        device = "cpu" if device < 0 else f"cuda:{device}"
    # Older models take their tokenizer and their encoder's config from the encoder's own repository.
    cache = {key: download[key] for key in download.keys() & {"cache_dir", "local_files_only"}}
    try:
        folder = user_path(name) if user_path(name).exists() else Path(snapshot_download(name, **download))
        _refuse_code(json.loads((folder / CONFIG_NAME).read_bytes()), name, cache)
        with quietly():
            model = gliner.GLiNER.from_pretrained(str(folder), dtype=dtype, **cache)
        _check_weights(model.model, folder, name)
        return model.to(device or ("cuda" if torch.cuda.is_available() else "cpu"))
    except NerError:
        raise
    except (OSError, ValueError, RuntimeError, AssertionError, SafetensorError) as error:
        reason = " ".join(str(error).split())[:300]
        raise NerError(f"{name} cannot be opened as a GLiNER model, from a folder or the Hub: {reason}") from error


def _refuse_code(config: dict[str, Any], name: str, cache: dict[str, Any]) -> None:
    """The package builds its backbones with `trust_remote_code=True`."""
    backbones = [value for value in config.values() if isinstance(value, dict)]
    for field, saved in _BACKBONES.items():
        if config.get(field) and not config.get(saved):
            backbones.append(PreTrainedConfig.get_config_dict(config[field], **cache)[0])
    if any(backbone.get("auto_map") for backbone in backbones):
        raise NerError(f"{name} has an encoder that comes with its own code, which hf-ner never runs.")


def _check_weights(model: torch.nn.Module, folder: Path, name: str) -> None:
    """The package leaves a missing weight random, and its strict mode also refuses a harmless extra one."""
    if (path := folder / "model.safetensors").is_file():
        with safe_open(path, "pt") as file:
            saved = {*file.keys(), *(file.metadata() or ())}  # Tied weights are named in the metadata.
    else:
        saved = set(torch.load(folder / "pytorch_model.bin", "meta", weights_only=True))
    if lacking := [key for key, _ in model.named_parameters() if key not in saved and "pooler." not in key]:
        raise NerError(f"{name} lacks weights, such as {lacking[0]}. Download it again, or upgrade gliner.")


class _SplitText(str):
    """A text with its words. The package takes only strings, and might split a piece otherwise than the whole."""

    words: list[Range]

    def split_again(self) -> Iterator[tuple[str, int, int]]:
        return ((self[start:end], start, end) for start, end in self.words)


class GlinerTagger:
    """Runs a model of the `gliner` package on texts of any length, for any number of types. `hf_ner.load` makes one.

    The package cuts a text off at its limit on words, and again at the encoder's limit on subwords, which the types
    count towards. So each piece fits both, and many types are asked for in several passes.
    """

    def __init__(self, gliner: Any, types: Sequence[EntityType], nested: bool = False) -> None:
        if getattr(gliner.config, "precomputed_prompts_mode", False):
            raise NerError("This GLiNER model has its types built in. Use the model that it was made from.")
        self.gliner, processor = gliner, gliner.data_processor
        self.schema = Schema([kind.name for kind in types], overlap="nested" if nested else "flat")
        self._tokenizer = processor.transformer_tokenizer
        self._splitter, processor.words_splitter = processor.words_splitter, _SplitText.split_again
        encoder = next(module for module in gliner.modules() if isinstance(module, PreTrainedModel))
        window = min(longest_window(encoder, self._tokenizer), _LONGEST_WINDOW)
        window -= self._tokenizer.num_special_tokens_to_add()
        if getattr(processor, "labels_tokenizer", None):  # A bi-encoder reads the types apart from the text.
            self._groups, self._room = [self.schema.labels], window
        else:
            self._groups, prompt = self._group_types(window // 3)
            self._room = window - prompt

    def tag(self, documents: Iterable[Document], options: TagOptions) -> Iterator[list[Span]]:
        if options.per_word:
            raise NerError('GLiNER gives whole entities, so it cannot be used with aggregation_strategy="none".')
        return tag_in_pieces(documents, self._pieces, partial(self._read_all, options), self.schema)

    def _group_types(self, max_size: int) -> tuple[list[Sequence[str]], int]:
        """The fewest groups of no more types than the model was trained with, and the longest prompt in subwords."""
        labels = self.schema.labels
        sizes = self._sizes(labels)
        if not all(sizes):
            raise NerError(f"This GLiNER model cannot read the name {labels[sizes.index(0)]!r}. Give it another.")
        for count in range(math.ceil(len(labels) / self.gliner.config.max_types), len(labels) + 1):
            prompt = 1 + max(sum(size + 1 for size in sizes[first::count]) for first in range(count))
            if prompt <= max_size:
                return [labels[first::count] for first in range(count)], prompt
        raise NerError(f"The name {labels[sizes.index(max(sizes))]!r} is too long for this GLiNER model. Shorten it.")

    def _sizes(self, words: Sequence[str]) -> list[int]:
        """The number of subwords in each word."""
        if not words:
            return []
        with _LOCK:
            encoded = self._tokenizer([*words], is_split_into_words=True, add_special_tokens=False, verbose=False)
        counts = Counter(encoded.word_ids())
        return [counts[index] for index in range(len(words))]

    def _words(self, text: str) -> Iterator[Range]:
        """The model's own words, but its default splitter would make one word of a whole Chinese sentence."""
        by_spaces = self.gliner.config.words_splitter_type == "whitespace"
        for word, start, end in self._splitter(text):
            if len(word) > MAX_WORD_LENGTH or (by_spaces and _UNSPACED.search(word)):
                yield from ((start + first, start + stop) for first, stop in split_words(word))
            else:
                yield start, end

    def _pieces(self, document: Document) -> list[Piece]:
        text = document.text.encode(errors="replace").decode()  # JSON input can hold half of a surrogate pair.
        words = list(self._words(text))
        sizes = self._sizes([text[start:end] for start, end in words])
        if max(sizes, default=0) > self._room:  # A word that no piece can hold is read as its characters.
            steps = (1 if size > self._room else end - start for (start, end), size in zip(words, sizes, strict=True))
            words = [(at, at + step) for word, step in zip(words, steps, strict=True) for at in range(*word, step)]
            sizes = self._sizes([text[start:end] for start, end in words])
        # The package counts words by their subwords, so a word with none would shift every offset after it.
        words, sizes = list(compress(words, sizes)), list(filter(None, sizes))
        pieces = []
        for piece in cut(text, words, self.gliner.config.max_len, sizes=sizes, max_size=self._room):
            split, own = _SplitText(piece.text), overlapping(words, piece.start, piece.start + len(piece.text))
            split.words = [(start - piece.start, end - piece.start) for start, end in words[slice(*own)]]
            pieces.append(piece._replace(text=split))
        return pieces

    def _read_all(self, options: TagOptions, pieces: Iterator[tuple[Document, Piece]]) -> Iterator[list[Span]]:
        budget = _CPU_BATCH_WORDS if self.gliner.device.type == "cpu" else _GPU_BATCH_WORDS
        texts = (cast(_SplitText, piece.text) for _, piece in pieces)
        for buffer in buffers(texts, lambda text: len(text.words) + 1, BUFFER_WORDS):
            found: dict[int, list[Span]] = {}
            for batch in batches_by_length([len(text.words) for text in buffer], budget, options.batch_size):
                found.update(zip(batch, self._read([buffer[index] for index in batch], options), strict=True))
            yield from (found.get(index, []) for index in range(len(buffer)))

    def _read(self, texts: list[_SplitText], options: TagOptions) -> Iterator[list[Span]]:
        least = THRESHOLD if options.min_score is None else options.min_score
        settings = {"threshold": min(least, options.near_misses or 1), "flat_ner": self.schema.overlap == "flat"}
        if "return_relations" in inspect.signature(self.gliner.inference).parameters:
            settings["return_relations"] = False
        with _LOCK:
            passes = [self.gliner.inference(texts, group, batch_size=len(texts), **settings) for group in self._groups]
        for found in zip(*passes, strict=True):
            spans = self.schema.resolve(
                Span(row["start"], row["end"], row["label"], row["score"]) for row in chain(*found)
            )
            yield [span if span.score >= least else span._replace(label=None) for span in spans]
