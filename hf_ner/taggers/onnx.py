"""A model that was exported to ONNX: its folder, as `hf_ner.load` opens it."""

import json
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save
from torch import Tensor
from transformers import PreTrainedTokenizerBase
from transformers.utils import cached_file

from hf_ner.extras import check_installed
from hf_ner.modeling.errors import NerError
from hf_ner.modeling.model import Head
from hf_ner.modeling.spans import Range
from hf_ner.modeling.subwords import TextEncoder, Window
from hf_ner.models.base import DEFAULT_WINDOW_SIZE, PretrainedNerModel
from hf_ner.models.classes import MODELS
from hf_ner.models.configuration import CheckedConfig
from hf_ner.models.loading import load_tokenizer, read_config
from hf_ner.models.migration import migrate_config, migrate_weight_name
from hf_ner.shipping.cards import CARD_NAME
from hf_ner.shipping.hub import push_model
from hf_ner.shipping.saving import CONFIG_NAME, EXPORT_TYPE, EXPORT_VERSION, save_tokenizer, writing_model
from hf_ner.taggers.runner import GRAPH_NAME, STEP_NAME, Graph, GraphTagger, Steps, threads_per_batch
from hf_ner.taggers.stock import PredictOnlyModel, Source, StockModel

Exportable = PretrainedNerModel | StockModel

GRAPH_DATA_NAME = "model.onnx.data"  # only where the weights are too large for the graph's own file
HEAD_NAME = "head.safetensors"

_ENCODER_SIDE = ("case_vectors", "boundary_vectors", "layer_mix")


class OnnxModel(PredictOnlyModel):
    """An export, with the config, tokenizer and head that the rest of hf-ner asks a model for."""

    device = torch.device("cpu")

    def __init__(
        self, config: CheckedConfig, head: Head, tokenizer: PreTrainedTokenizerBase, files: Mapping[str, Path]
    ) -> None:
        super().__init__(config, head, tokenizer)
        self.files = files
        check_installed("onnxruntime", extra="onnx")
        self.graph = Graph(files[GRAPH_NAME], threads_per_batch(head.hidden_size, torch.get_num_threads()))
        self.card = files[CARD_NAME].read_text(encoding="utf-8") if CARD_NAME in files else None
        self.eval()

    @classmethod
    def from_pretrained(cls, name: Source, **download: Any) -> Self:
        saved = read_config(name, **download)
        classes: list[type[Exportable]] = [*MODELS.values(), StockModel]
        original = {each.config_class.model_type: each for each in classes}.get(saved["original"]["model_type"])
        if saved["format_version"] > EXPORT_VERSION or original is None:
            raise NerError(f"{name} was exported by a later version of hf-ner. Upgrade hf-ner.")
        settings = migrate_config(saved["original"], str(name))
        if "stock_tags" in settings:  # Format 1 kept a stock checkpoint's own tags apart.
            settings["id2label"] = dict(enumerate(settings.pop("stock_tags")))
        config = original.config_class.from_dict(settings)
        files = _fetch(name, saved["files"], download)
        head = original.head_class(config)
        try:
            weights = load_file(files[HEAD_NAME])
            head.load_state_dict(weights if saved["format_version"] > 1 else _format_1_weights(weights, head))
        except (SafetensorError, RuntimeError) as error:
            raise NerError(f"The {HEAD_NAME} of {name} is damaged. Export the model again. {error}") from error
        tokenizer = load_tokenizer(name, config=config.encoder_config, trust_remote_code=False, **download)
        return cls(config, head, tokenizer, files)

    def tagger(self, half_precision: bool | None = None) -> GraphTagger:  # type: ignore[override]
        """The runner's own tagger. Formats 1 and 2 have no graphs for the head's steps, so those run in torch."""
        config, head, steps = self.config, self.classifier, self.classifier.steps()
        has_steps = all(STEP_NAME.format(name) in self.files for name in steps)
        network = Steps(self.graph.path.parent, steps) if has_steps else head.network()
        encoder = self.text_encoder()
        return GraphTagger(config, config.schema, encoder, self.graph, head.decoder(), network, torch.get_num_threads)

    def text_encoder(self) -> TextEncoder:
        encoder_class = _Format1Encoder if "word_pieces" in self.graph.input_names else TextEncoder
        return encoder_class(self.config, self.tokenizer, self.config.window_size or DEFAULT_WINDOW_SIZE)

    def save_pretrained(self, save_directory: Source) -> None:
        """Copies the export's own files."""
        with writing_model(save_directory) as staging:
            for name, file in self.files.items():
                shutil.copyfile(file, staging / name)

    def push_to_hub(self, repo_id: str, **options: Any) -> str:
        """Uploads the export in one commit. A new repo is private unless `private=False`."""
        return push_model(self, repo_id, **options)


def save_beside_graph(model: Exportable, folder: Path, precision: str) -> None:
    """Writes all that an export of `model` holds besides its graph and its card."""
    save_tokenizer(model.tokenizer, folder)
    weights = {name: weight.contiguous() for name, weight in model.classifier.state_dict().items()}
    (folder / HEAD_NAME).write_bytes(save(weights))
    settings = model.config.to_diff_dict() | {"window_size": model.text_encoder().window_size}
    config = {
        "model_type": EXPORT_TYPE,
        "architectures": [OnnxModel.__name__],
        "format_version": EXPORT_VERSION,
        "precision": precision,
        "files": sorted(file.name for file in folder.iterdir()),
        "original": {key: value for key, value in settings.items() if key not in ("auto_map", "custom_pipelines")},
    }
    (folder / CONFIG_NAME).write_text(json.dumps(config), encoding="utf-8")


def _fetch(name: Source, listed: list[str], download: Mapping[str, Any]) -> dict[str, Path]:
    files = {}
    for file in (Path(entry).name for entry in listed):
        if path := cached_file(name, file, _raise_exceptions_for_missing_entries=False, **download):
            files[file] = Path(path).absolute()
        elif file != CARD_NAME:
            raise NerError(f"{name} lacks {file}. Copy the whole folder, or export the model again.")
    return files


def _format_1_weights(weights: Mapping[str, Tensor], head: Head) -> dict[str, Tensor]:
    """It left out the head's weights for the encoder's side, which only the graph uses."""
    unused = {name: weight for name, weight in head.state_dict().items() if name in _ENCODER_SIDE}
    return unused | {migrate_weight_name(f"head.{key}").removeprefix("classifier."): weights[key] for key in weights}


class _Format1Encoder(TextEncoder):
    """It had case and boundaries in the ids' high bits, and each word's first and last subword as flat indices."""

    def stack(self, windows: Sequence[Window], places: Sequence[Range] = (), width: int = 0) -> dict[str, np.ndarray]:
        inputs = super().stack(windows, places, width)
        case = inputs["case_ids"] * bool(self.config.case_embedding)
        ids, (rows, starts, ends) = inputs["input_ids"], inputs["word_positions"].T
        pieces = np.stack([starts, ends - 1], axis=1) + rows[:, None] * ids.shape[1]
        return inputs | {"input_ids": ids + 2**24 * case + 2**26 * inputs["boundary_ids"], "word_pieces": pieces}
