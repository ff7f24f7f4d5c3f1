"""Opening any kind of saved model as the same pipeline."""

import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import torch
from transformers import CONFIG_MAPPING, AutoModelForTokenClassification

from hf_ner.classic import is_classic, load_classic
from hf_ner.modeling.errors import NerError
from hf_ner.modeling.model import DOWNLOAD_OPTIONS
from hf_ner.modeling.pipeline import NerPipeline
from hf_ner.models.loading import MODEL_TYPE_PREFIX, download_options, read_config
from hf_ner.shipping.saving import EXPORT_TYPE
from hf_ner.taggers.onnx import OnnxModel
from hf_ner.taggers.stock import StockModel
from hf_ner.taggers.zero_shot import ZeroShotOptions, is_zero_shot

if TYPE_CHECKING:
    from hf_ner.classic.model import ClassicModel
    from hf_ner.models.base import PretrainedNerModel


def load(
    name: str | os.PathLike[str],
    *,
    device: str | int | torch.device | None = None,
    dtype: str | torch.dtype | None = None,
    device_map: str | int | torch.device | Mapping[str, Any] | None = None,
    **options: Any,
) -> NerPipeline:
    """The pipeline for any model: one of hf-ner's, an ONNX export, a stock token classifier, an LLM or GLiNER.

    Unlike `pipeline("ner")`, it never runs code that came with the model.

    ```python
    ner = hf_ner.load("out", min_score=0.5)
    ner("Ada Lovelace left Oslo.")
    llm = hf_ner.load("openai:MODEL", types="types.yaml", base_url="http://127.0.0.1:8080/v1")
    ```

    Args:
        name: The model's folder, its name on the Hub, `openai:MODEL` or `gliner:NAME_OR_FOLDER`.
        device: By default, a GPU if there is one. Exports and classic models run on the CPU.
        dtype: What the encoder runs in, such as `"float32"`, if not the device's fastest. Decoding stays in fp32.
        device_map: As in `from_pretrained`, in place of `device`.
        options: Those of `NerPipeline`, such as `min_score`, and of the download, such as `revision`. An LLM and GLiNER
            take those of `ZeroShotOptions`, such as `types`, and an LLM takes `api_key` in place of `OPENAI_API_KEY`.
    """
    if device is not None and device_map is not None:
        raise NerError("Give either device or device_map, not both.")
    weights = {key: value for key, value in {"dtype": dtype, "device_map": device_map}.items() if value is not None}
    zero_shot, download = ZeroShotOptions.take(options), download_options(options)
    zero_shot.check([name])
    options = {key: value for key, value in options.items() if key not in (*DOWNLOAD_OPTIONS, "trust_remote_code")}
    if is_zero_shot(name):
        tagger = zero_shot.open(str(name), options.pop("api_key", None), device=device, **weights, **download)
        return NerPipeline(tagger, **options)
    model = load_model(name, download, **weights)
    if isinstance(model, OnnxModel):
        if device is not None and str(device).split(":")[0] not in ("cpu", "-1"):
            raise NerError(f"{name} is an ONNX export, which runs on the CPU. On {device}, use the original model.")
        device = "cpu"
    elif isinstance(model, torch.nn.Module) and device_map is not None and not getattr(model, "hf_device_map", None):
        device = model.device  # A map with one device leaves no record, and the pipeline would move the model.
    return NerPipeline(model, device=device, dtype=dtype, **options)


def load_model(
    name: str | os.PathLike[str], download: Mapping[str, Any] = {}, **weights: object
) -> "PretrainedNerModel | StockModel | OnnxModel | ClassicModel":
    """The model alone. `weights` may give a neural model's `dtype` and `device_map`."""
    if is_zero_shot(name):
        raise NerError(f"{name} can only tag text. To get a model of your own from it, use `hf-ner distill`.")
    name = os.path.expanduser(name)
    saved = read_config(name, **download)
    model_type = saved["model_type"]
    if is_classic(saved) or model_type == EXPORT_TYPE:
        if weights:
            raise NerError(f"{name} is a classic model or an ONNX export, which takes no {min(weights)}.")
        return load_classic(name, **download) if is_classic(saved) else OnnxModel.from_pretrained(name, **download)
    if not model_type.startswith(MODEL_TYPE_PREFIX):
        return StockModel.from_pretrained(name, **weights, **download)
    if model_type not in CONFIG_MAPPING:
        raise NerError(f"{name} is a kind of model, {model_type}, that this version does not know. Upgrade hf-ner.")
    return AutoModelForTokenClassification.from_pretrained(name, trust_remote_code=False, **weights, **download)
