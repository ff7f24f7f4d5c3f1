"""On import, tells transformers' Auto classes and `pipeline("ner")` about our models."""

from typing import Any

from transformers import AutoConfig, AutoModelForTokenClassification, TokenClassificationPipeline
from transformers.pipelines import PIPELINE_REGISTRY

from hf_ner.classic.kinds import register_refusals
from hf_ner.modeling.pipeline import NerPipeline
from hf_ner.models.base import is_ner_config
from hf_ner.models.classes import MODELS


class PipelineForModel(TokenClassificationPipeline):
    """Stands in transformers' registry for the stock class, which everyone else's models still get."""

    def __new__(cls, model: Any, **kwargs: Any) -> Any:
        return (NerPipeline if is_ner_config(model.config) else TokenClassificationPipeline)(model=model, **kwargs)


for model_class in MODELS.values():
    AutoConfig.register(model_class.config_class.model_type, model_class.config_class, exist_ok=True)
    AutoModelForTokenClassification.register(model_class.config_class, model_class, exist_ok=True)
register_refusals()

# `register_pipeline` would drop the task's default model, and warn every user that the task was overwritten.
PIPELINE_REGISTRY.supported_tasks["token-classification"]["impl"] = PipelineForModel
