"""The public model classes, one for each head."""

from hf_ner.modeling import (
    head_crf,
    head_fragments,
    head_hierarchical,
    head_layered,
    head_pointer,
    head_softmax,
    head_span,
)
from hf_ner.models.base import PretrainedNerModel
from hf_ner.models.configuration import CheckedConfig


class BertCrfConfig(CheckedConfig, head_crf.BertCrfConfig): ...


class BertCrfForTokenClassification(PretrainedNerModel, head_crf.BertCrfForTokenClassification):
    """Any text encoder with a CRF over its words: the model to start with when entities do not overlap.

    It takes the place of `AutoModelForTokenClassification`. The argmax of its `logits` is the Viterbi path.

    ```python
    id2label = {0: "O", 1: "B-PER", 2: "I-PER"}
    model = BertCrfForTokenClassification.from_pretrained("google-bert/bert-base-cased", id2label=id2label)
    model(**model.tokenizer("Ada left Oslo.", return_tensors="pt")).logits  # (1, subwords, 3)
    ```
    """

    config_class = BertCrfConfig


class BertSoftmaxConfig(CheckedConfig, head_softmax.BertSoftmaxConfig): ...


class BertSoftmaxForTokenClassification(PretrainedNerModel, head_softmax.BertSoftmaxForTokenClassification):
    """The usual token classifier, which the pipeline decodes so that its tags are always well formed.

    Choose it over the CRF to use focal loss or class weights on flat entities.

    ```python
    model = BertSoftmaxForTokenClassification.from_encoder_pretrained(labels=["PER", "LOC"], focal_gamma=2)
    ```
    """

    config_class = BertSoftmaxConfig


class BertHierarchicalConfig(CheckedConfig, head_hierarchical.BertHierarchicalConfig): ...


class BertHierarchicalForFineGrainedNER(PretrainedNerModel, head_hierarchical.BertHierarchicalForFineGrainedNER):
    """For dozens or hundreds of types. Each entity has a `path` down the tree, with a score for every level.

    ```python
    tree = {"product": ["brand", "model"]}
    model = BertHierarchicalForFineGrainedNER.from_encoder_pretrained(labels=["brand", "model"], hierarchy=tree)
    ```
    """

    config_class = BertHierarchicalConfig


class BertSpanConfig(CheckedConfig, head_span.BertSpanConfig): ...


class BertSpanForNestedNER(PretrainedNerModel, head_span.BertSpanForNestedNER):
    """Scores every start, width and type. The first choice for entities that nest, cross or share a span.

    ```python
    model = BertSpanForNestedNER.from_encoder_pretrained(labels=["ORG", "LOC"])
    ```
    """

    config_class = BertSpanConfig


class BertLayeredConfig(CheckedConfig, head_layered.BertLayeredConfig): ...


class BertLayeredForNestedNER(PretrainedNerModel, head_layered.BertLayeredForNestedNER):
    """One CRF for each depth of nesting. Choose it over the span model for entities of any length.

    ```python
    model = BertLayeredForNestedNER.from_encoder_pretrained(labels=["ORG", "LOC"])
    ```
    """

    config_class = BertLayeredConfig


class BertPointerConfig(CheckedConfig, head_pointer.BertPointerConfig): ...


class BertPointerForNestedNER(PretrainedNerModel, head_pointer.BertPointerForNestedNER):
    """Generates nested entities one by one, each knowing those just before it. It can only point at real text.

    ```python
    model = BertPointerForNestedNER.from_encoder_pretrained(labels=["ORG", "LOC"])
    ```
    """

    config_class = BertPointerConfig


class BertFragmentsConfig(CheckedConfig, head_fragments.BertFragmentsConfig): ...


class BertFragmentsForDiscontinuousNER(PretrainedNerModel, head_fragments.BertFragmentsForDiscontinuousNER):
    """The span model, and also entities with gaps, such as `pain in ... arms` in `pain in legs and arms`.

    Those have `fragments`. In span labels, each gap follows its entity as a span of type -1.

    ```python
    model = BertFragmentsForDiscontinuousNER.from_encoder_pretrained(labels=["symptom"])
    ```
    """

    config_class = BertFragmentsConfig


# By their `--model` name.
MODELS: dict[str, type[PretrainedNerModel]] = {
    "crf": BertCrfForTokenClassification,
    "softmax": BertSoftmaxForTokenClassification,
    "span": BertSpanForNestedNER,
    "layered": BertLayeredForNestedNER,
    "generative": BertPointerForNestedNER,
    "fragments": BertFragmentsForDiscontinuousNER,
    "hierarchical": BertHierarchicalForFineGrainedNER,
}
