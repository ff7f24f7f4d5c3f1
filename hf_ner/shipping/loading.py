"""Opening any kind of saved model as the same callable."""

import os
from typing import Any

from transformers import CONFIG_MAPPING, AutoModelForTokenClassification

from hf_ner.modeling.configuration import MODEL_TYPE_PREFIX
from hf_ner.modeling.errors import NerError
from hf_ner.modeling.loading import download_options, read_config
from hf_ner.modeling.pipeline import NerPipeline


def load(name: str | os.PathLike[str], **options: Any) -> NerPipeline:
    """The pipeline for a model's folder or Hub name. It never runs code that came with the model.

    `options` are those of the pipeline, such as `device` and `min_score`, and of the download, such as `revision`.
    """
    download = download_options(options)
    model_type = read_config(name, **download)["model_type"]
    if not model_type.startswith(MODEL_TYPE_PREFIX):
        raise NerError(f"{name} is not an hf-ner model.")
    if model_type not in CONFIG_MAPPING:
        raise NerError(f"{name} is a kind of model, {model_type}, that this version does not know. Upgrade hf-ner.")
    model = AutoModelForTokenClassification.from_pretrained(name, trust_remote_code=False, **download)
    return NerPipeline(model, **{key: value for key, value in options.items() if key not in download})
