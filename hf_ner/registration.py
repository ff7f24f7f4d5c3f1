"""On import, tells transformers' Auto classes and `pipeline("ner")` about our models."""

from collections.abc import Mapping
from typing import Any, NoReturn

from transformers import AutoConfig, AutoModelForTokenClassification, PreTrainedConfig, TokenClassificationPipeline
from transformers.pipelines import PIPELINE_REGISTRY

from hf_ner.classic import MODEL_TYPES as CLASSIC_TYPES
from hf_ner.modeling.errors import NerError
from hf_ner.modeling.pipeline import NerPipeline
from hf_ner.models.classes import MODELS
from hf_ner.models.configuration import is_ner_config


class PipelineForModel(TokenClassificationPipeline):
    """Stands in transformers' registry for the stock class, which everyone else's models still get."""

    def __new__(cls, model: Any, **kwargs: Any) -> Any:
        return (NerPipeline if is_ner_config(model.config) else TokenClassificationPipeline)(model=model, **kwargs)


class _Refusal(PreTrainedConfig):
    """The config of a classic model. Without it, transformers would advise an upgrade of itself."""

    @classmethod
    def from_dict(cls, config_dict: Mapping[str, Any], **kwargs: Any) -> NoReturn:
        name = str(kwargs.get("name_or_path", "the model"))
        raise NerError(
            f"{name} is a {cls.model_type} model, with no neural network for transformers to load. "
            f'hf_ner.load({name!r}) gives the same callable as pipeline("ner").'
        )


for model_class in MODELS.values():
    AutoConfig.register(model_class.config_class.model_type, model_class.config_class, exist_ok=True)
    AutoModelForTokenClassification.register(model_class.config_class, model_class, exist_ok=True)
for model_type in CLASSIC_TYPES:
    AutoConfig.register(model_type, type("ClassicRefusal", (_Refusal,), {"model_type": model_type}), exist_ok=True)

# `register_pipeline` would drop the task's default model, and warn every user that the task was overwritten.
PIPELINE_REGISTRY.supported_tasks["token-classification"]["impl"] = PipelineForModel
