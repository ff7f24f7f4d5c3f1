"""The neural models, by their `--model` name."""

from .model import NerModel
from .model_crf import BertCrfForTokenClassification
from .model_hierarchical import BertHierarchicalForFineGrainedNER
from .model_layered import BertLayeredForNestedNER
from .model_pointer import BertPointerForNestedNER
from .model_softmax import BertSoftmaxForTokenClassification
from .model_span import BertSpanForNestedNER

MODELS: dict[str, type[NerModel]] = {
    "crf": BertCrfForTokenClassification,
    "softmax": BertSoftmaxForTokenClassification,
    "span": BertSpanForNestedNER,
    "layered": BertLayeredForNestedNER,
    "generative": BertPointerForNestedNER,
    "hierarchical": BertHierarchicalForFineGrainedNER,
}
