"""An exported model: its folder's layout, and running it."""

import json
import os
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save
from torch import Tensor
from transformers.utils import CONFIG_NAME, cached_file

from hf_ner.modeling.cpu_layers import speed_up_on_cpu
from hf_ner.modeling.errors import NerError
from hf_ner.models.classes import MODELS
from hf_ner.models.loading import load_tokenizer, read_config
from hf_ner.shipping.cards import CARD_NAME
from hf_ner.shipping.hub import push_model
from hf_ner.shipping.inference_model import InferenceModel
from hf_ner.shipping.onnx_session import Session
from hf_ner.shipping.saving import save_tokenizer
from hf_ner.shipping.stock_model import StockModel

FORMAT_VERSION = 1
# transformers quotes a model type that it does not know. So it says what to call, even where hf-ner is not installed.
MODEL_TYPE = "hf-ner-onnx: open it with hf_ner.load"
GRAPH_NAME = "model.onnx"
GRAPH_DATA_NAME = "model.onnx.data"  # only where the weights are too large for the graph's own file
HEAD_NAME = "head.safetensors"


def is_export(saved: Mapping[str, Any]) -> bool:
    return saved.get("model_type") == MODEL_TYPE


def save_around_graph(model: Any, folder: Path, precision: str) -> None:
    """Writes all that an export of `model` holds besides its graph and its card."""
    save_tokenizer(model.tokenizer, folder)
    weights = {name: weight.contiguous() for name, weight in model.head.state_dict().items()}
    (folder / HEAD_NAME).write_bytes(save(weights))
    settings = model.config.to_diff_dict() | {"window_size": model.text_encoding()[1].size}
    config = {
        "model_type": MODEL_TYPE,
        "architectures": [OnnxModel.__name__],
        "format_version": FORMAT_VERSION,
        "precision": precision,
        "files": sorted({CONFIG_NAME, CARD_NAME, *(file.name for file in folder.iterdir())}),
        "original": {key: value for key, value in settings.items() if key not in ("auto_map", "custom_pipelines")},
    }
    (folder / CONFIG_NAME).write_text(json.dumps(config, indent=2, ensure_ascii=False) + "\n", encoding="utf-8")


class OnnxModel(InferenceModel):
    """ONNX Runtime computes each word's features, and the original's head decodes them."""

    device = torch.device("cpu")

    def __init__(self, config: Any, head: Any, tokenizer: Any, files: Mapping[str, Path]) -> None:
        super().__init__(config, head, tokenizer)
        self.files = files
        self.session = Session(files[GRAPH_NAME])
        self.card = files[CARD_NAME].read_text(encoding="utf-8") if CARD_NAME in files else None
        self.eval()

    @classmethod
    def from_pretrained(cls, name: str | os.PathLike[str], **download: Any) -> Self:
        saved = read_config(name, **download)
        classes: list[Any] = [*MODELS.values(), StockModel]
        kinds = {kind.config_class.model_type: kind for kind in classes}
        if saved["format_version"] > FORMAT_VERSION or saved["original"]["model_type"] not in kinds:
            raise NerError(f"{name} was exported by a later version of hf-ner. Upgrade hf-ner.")
        kind = kinds[saved["original"]["model_type"]]
        config = kind.config_class.from_dict(saved["original"])
        files = _fetch(name, saved["files"], download)
        head = kind.head_class(config, config.encoder_config.hidden_size)
        try:
            head.load_state_dict(load_file(files[HEAD_NAME]))
        except (SafetensorError, RuntimeError) as error:
            raise NerError(f"The {HEAD_NAME} of {name} is damaged. Export the model again. {error}") from error
        speed_up_on_cpu(head)
        tokenizer = load_tokenizer(name, config=config.encoder_config, trust_remote_code=False, **download)
        return cls(config, head, tokenizer, files)

    def word_features(self, input_ids: Tensor, attention_mask: Tensor, word_pieces: Tensor) -> Tensor:
        return self.session(input_ids=input_ids, attention_mask=attention_mask, word_pieces=word_pieces)

    def save_pretrained(self, directory: str | os.PathLike[str]) -> None:
        """Copies the export's own files, with the config last: without it a folder is not a model."""
        Path(directory).mkdir(parents=True, exist_ok=True)
        for name in sorted(self.files, key=lambda name: name == CONFIG_NAME):
            shutil.copyfile(self.files[name], Path(directory, name))

    def push_to_hub(self, repo_id: str, **options: Any) -> str:
        """Uploads the export in one commit. A new repo is private unless `private=False`."""
        return push_model(self, repo_id, **options)


def _fetch(name: Any, listed: list[str], download: Mapping[str, Any]) -> dict[str, Path]:
    files = {}
    for file in (Path(entry).name for entry in listed):
        if path := cached_file(name, file, _raise_exceptions_for_missing_entries=False, **download):
            files[file] = Path(path).absolute()
        elif file != CARD_NAME:
            raise NerError(f"{name} lacks {file}. Copy the whole folder, or export the model again.")
    return files
