"""What hf-ner adds to every config of `modeling`: checks of its settings, and reading older formats."""

from typing import Any

from hf_ner.modeling import bilstm
from hf_ner.modeling.errors import NerError
from hf_ner.modeling.head_crf import FlatConfig
from hf_ner.modeling.heads import ThresholdedConfig, widest_entity
from hf_ner.modeling.model import NerConfig
from hf_ner.modeling.nesting import Observed
from hf_ner.modeling.spans import OUTSIDE
from hf_ner.models.loading import MODEL_TYPE_PREFIX
from hf_ner.models.migration import migrate_config
from hf_ner.options import check_options, options_of

MAX_LABELS = 10_000


class CheckedConfig(NerConfig):
    """The base of the public models' configs."""

    def __post_init__(self, **kwargs: Any) -> None:
        # The pipeline is installed, so nothing calls for `trust_remote_code`; and each save lists its own files.
        super().__post_init__(**{key: kwargs[key] for key in kwargs.keys() - {"custom_pipelines", "files"}})
        if len(self.labels) > MAX_LABELS:
            raise NerError(f"{len(self.labels):,} entity types are over the limit of {MAX_LABELS:,}.")
        if isinstance(self, FlatConfig) and OUTSIDE in self.label2id:  # The tags may be named later.
            self.check_tags()
        check_options(self)
        if self.encoder_config is None:
            return
        if (self.case_embedding or self.boundary_embedding or self.character_embedding) and self.is_bilstm:
            raise NerError("The case, boundary and character embeddings apply only to pretrained encoders.")
        if self.mixed_layers > 1 and self.mixed_layers > (layers := self.encoder_config.num_hidden_layers):
            raise NerError(f"mixed_layers is {self.mixed_layers}, but the encoder has only {layers} layers.")

    @property
    def is_bilstm(self) -> bool:
        return self.encoder_config.model_type == bilstm.BiLstmConfig.model_type

    @property
    def thresholded(self) -> bool:
        return isinstance(self, ThresholdedConfig)

    @property
    def observed(self) -> Observed:
        return Observed.of(self)

    @property
    def label_counts(self) -> dict[str, int]:
        """How many training entities each type had, of those that had any."""
        return {label: count for label, count in zip(self.labels, self.observed.label_counts, strict=False) if count}

    @property
    def max_width(self) -> int | None:
        return widest_entity(self)

    @classmethod
    def options(cls) -> dict[str, Any]:
        """The fields that users set, by name."""
        return options_of(cls)

    @classmethod
    def from_dict(cls, config_dict: dict[str, Any], **kwargs: Any) -> Any:
        config = migrate_config(config_dict, kwargs.get("name_or_path", "This model"))
        if (renamed := kwargs.pop("id2label", None)) is not None:
            config["id2label"] = renamed
        kwargs.pop("label2id", None)
        return super().from_dict(config, **kwargs)

    def to_diff_dict(self) -> dict[str, Any]:
        saved = super().to_diff_dict()
        saved.pop("crf_backend", None)  # It depends on the machine, not on the model.
        entry = {"impl": "pipeline.NerPipeline", "pt": ["AutoModelForTokenClassification"]}
        # `pipeline` looks a task up here before it resolves the alias.
        return saved | {"custom_pipelines": {"ner": entry, "token-classification": entry}}


def is_ner_config(config: Any) -> bool:
    """A saved model's code loads as a separate copy of `modeling`, so `isinstance` would not do."""
    return config.model_type.startswith(MODEL_TYPE_PREFIX)
