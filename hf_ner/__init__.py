"""Train and ship named-entity recognition the Hugging Face way.

Importing this package makes `pipeline("ner")` and the Auto classes load hf-ner's models. It does not import torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from hf_ner.import_hook import register_with_transformers
from hf_ner.version import __version__

if TYPE_CHECKING:
    from hf_ner.auditing.running import audit
    from hf_ner.classic import strongest_features
    from hf_ner.classic.crfpp import import_crfpp
    from hf_ner.data.converting import convert
    from hf_ner.data.dataset import entity_labels, load_ner_dataset
    from hf_ner.data.inspection import inspect
    from hf_ner.data.sample import sample_path, write_sample
    from hf_ner.data.splitting import split
    from hf_ner.data.tagging import ColumnText
    from hf_ner.evaluation.highlight import highlight
    from hf_ner.evaluation.metric import SpanMetric
    from hf_ner.evaluation.scoring import score
    from hf_ner.inference.columns import add_entities
    from hf_ner.inference.evaluation import evaluate
    from hf_ner.inference.masking import mask
    from hf_ner.inference.prediction import predict
    from hf_ner.labelling.annotation import annotate
    from hf_ner.labelling.augmentation import Augmenter
    from hf_ner.masking.masker import Masker
    from hf_ner.modeling.chain import CRF
    from hf_ner.modeling.errors import NerError
    from hf_ner.modeling.pipeline import NerPipeline
    from hf_ner.modeling.spans import Document, Schema, Span, TagOptions
    from hf_ner.modeling.subwords import letter_case
    from hf_ner.models.bilstm import bilstm_model
    from hf_ner.models.classes import (
        BertCrfForTokenClassification,
        BertFragmentsForDiscontinuousNER,
        BertHierarchicalForFineGrainedNER,
        BertLayeredForNestedNER,
        BertPointerForNestedNER,
        BertSoftmaxForTokenClassification,
        BertSpanForNestedNER,
    )
    from hf_ner.models.collator import DataCollatorForNer
    from hf_ner.serving.http.server import create_app, serve
    from hf_ner.serving.presidio import presidio_analyzer, presidio_recognizer
    from hf_ner.serving.ray_data import tag_on_ray
    from hf_ner.serving.spark import spark_udf, tag_on_spark
    from hf_ner.shipping.compression import compress
    from hf_ner.shipping.export import export_onnx
    from hf_ner.shipping.plain import export_transformers
    from hf_ner.taggers.loading import load
    from hf_ner.taggers.protocol import Tagger
    from hf_ner.taggers.rules import Rules
    from hf_ner.training.arguments import NerTrainingArguments
    from hf_ner.training.batching import RowCollator
    from hf_ner.training.distilling import distill
    from hf_ner.training.runs import train
    from hf_ner.training.trainer import NerTrainer

_MODULES = {
    "Augmenter": "labelling.augmentation",
    "BertCrfForTokenClassification": "models.classes",
    "BertFragmentsForDiscontinuousNER": "models.classes",
    "BertHierarchicalForFineGrainedNER": "models.classes",
    "BertLayeredForNestedNER": "models.classes",
    "BertPointerForNestedNER": "models.classes",
    "BertSoftmaxForTokenClassification": "models.classes",
    "BertSpanForNestedNER": "models.classes",
    "CRF": "modeling.chain",
    "ColumnText": "data.tagging",
    "DataCollatorForNer": "models.collator",
    "Document": "modeling.spans",
    "Masker": "masking.masker",
    "NerError": "modeling.errors",
    "NerPipeline": "modeling.pipeline",
    "NerTrainer": "training.trainer",
    "NerTrainingArguments": "training.arguments",
    "RowCollator": "training.batching",
    "Rules": "taggers.rules",
    "Schema": "modeling.spans",
    "Span": "modeling.spans",
    "SpanMetric": "evaluation.metric",
    "TagOptions": "modeling.spans",
    "Tagger": "taggers.protocol",
    "add_entities": "inference.columns",
    "annotate": "labelling.annotation",
    "audit": "auditing.running",
    "bilstm_model": "models.bilstm",
    "compress": "shipping.compression",
    "convert": "data.converting",
    "create_app": "serving.http.server",
    "distill": "training.distilling",
    "entity_labels": "data.dataset",
    "evaluate": "inference.evaluation",
    "export_onnx": "shipping.export",
    "export_transformers": "shipping.plain",
    "highlight": "evaluation.highlight",
    "import_crfpp": "classic.crfpp",
    "inspect": "data.inspection",
    "letter_case": "modeling.subwords",
    "load": "taggers.loading",
    "load_ner_dataset": "data.dataset",
    "mask": "inference.masking",
    "predict": "inference.prediction",
    "presidio_analyzer": "serving.presidio",
    "presidio_recognizer": "serving.presidio",
    "sample_path": "data.sample",
    "score": "evaluation.scoring",
    "serve": "serving.http.server",
    "spark_udf": "serving.spark",
    "split": "data.splitting",
    "strongest_features": "classic",
    "tag_on_ray": "serving.ray_data",
    "tag_on_spark": "serving.spark",
    "train": "training.runs",
    "write_sample": "data.sample",
}
__all__ = list(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'hf_ner' has no attribute {name!r}")
    return getattr(import_module(f"hf_ner.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__


register_with_transformers()
