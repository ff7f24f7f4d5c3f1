"""Opening any kind of saved model as the same callable."""

import os
from collections.abc import Mapping
from typing import Any

from transformers import CONFIG_MAPPING, AutoModelForTokenClassification

from hf_ner.classic import is_classic
from hf_ner.modeling.errors import NerError
from hf_ner.modeling.pipeline import NerPipeline
from hf_ner.models.loading import MODEL_TYPE_PREFIX, download_options, read_config


def load(name: str | os.PathLike[str], **options: Any) -> NerPipeline:
    """The pipeline for a model's folder or Hub name: any of ours, an ONNX export or a stock token classifier.

    It never runs code that came with the model. `options` are those of the pipeline, such as `device` and
    `min_score`, and of the download, such as `revision`.
    """
    download = download_options(options)
    options = {key: value for key, value in options.items() if key not in (*download, "trust_remote_code")}
    if "dtype" in options:
        raise NerError('Pass half_precision=True to compute in fp16, or use pipeline("ner", dtype=...).')
    saved = read_config(name, **download)
    if is_classic(saved):
        # Imported here, so that the other models do not wait for SciPy.
        from hf_ner.classic import load_classic

        return NerPipeline(load_classic(name, **download), **options)
    if saved["model_type"].startswith(MODEL_TYPE_PREFIX) and "original" not in saved:
        return NerPipeline(_load_model(name, saved, download), **options)
    if is_export(saved):
        if (device := options.get("device")) is not None and str(device).split(":")[0] not in ("cpu", "-1"):
            raise NerError(f"{name} is an ONNX export, which runs on the CPU. On {device}, use the original model.")
        options["device"] = "cpu"
    model = _load_model(name, saved, download)
    return (StockPipeline if isinstance(model.config, StockConfig) else NerPipeline)(model, **options)


def _load_model(name: str | os.PathLike[str], saved: Mapping[str, Any], download: Mapping[str, Any]) -> Any:
    model_type = saved["model_type"]
    if "original" in saved:
        return OnnxModel.from_pretrained(name, **download)
    if not model_type.startswith(MODEL_TYPE_PREFIX):
        return StockModel.from_pretrained(name, **download)
    if model_type not in CONFIG_MAPPING:
        raise NerError(f"{name} is a kind of model, {model_type}, that this version does not know. Upgrade hf-ner.")
    return AutoModelForTokenClassification.from_pretrained(name, trust_remote_code=False, **download)
