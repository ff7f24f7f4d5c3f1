"""The settings that every neural model has, whatever its head."""

from dataclasses import Field
from inspect import getmembers
from typing import Any, ClassVar, Literal

from transformers import AutoConfig, PretrainedConfig, __version__

from .errors import NerError, option
from .spans import Schema

FORMAT_VERSION = 3
# By model type, the encoders that transformers does not have. Each adds itself.
OWN_ENCODERS: dict[str, Any] = {}


class NerConfig(PretrainedConfig):
    """The encoder, and how text becomes word vectors. `id2label` names the outputs; `labels=` builds it from types."""

    sub_configs: ClassVar = {"encoder_config": AutoConfig}
    has_no_defaults_at_init: ClassVar = True
    nested: ClassVar[bool] = False  # whether the head can learn entities that overlap
    head_defaults: ClassVar[dict[str, Any]] = {"pooling": "first", "word_dropout": 0.0}

    encoder_config: Any = None
    format_version: int = FORMAT_VERSION
    base_model: str | None = None
    training_data: dict[str, Any] | None = None  # counts of what the training data showed
    calibration: list[float] | None = None  # the slope and intercept of a line on the scores' log-odds
    normalize_text: bool = True  # skip invisible characters, and read each word as `normalize` spells it

    pooling: Literal["first", "mean", "last"] | None = option(None, "Which subwords make a word's vector.")
    mixed_layers: int = option(1, "Learn a mix of this many of the encoder's last layers.", within=(1, 1000))
    case_embedding: bool | None = option(None, "Tell the encoder letter case. By default, if its tokenizer loses it.")
    boundary_embedding: bool | None = option(None, "Tell it where given words start. By default, as the data needs.")
    document_context: bool | None = option(None, "Read each text with its neighbours of the same document_id.")
    dropout: float = option(0.1, "Dropout on word vectors.", within=(0, 1))
    word_dropout: float | None = option(None, "The share of subwords to mask: 0, or 0.1 for span.", within=(0, 0.5))
    word_rule: Literal["words", "shapes", "characters"] | None = option(None, "By default, as the data needs.")
    window_size: int | None = option(None, "Subwords per encoder pass. By default, 128 or 256.", within=(8, 1e6))

    if not hasattr(PretrainedConfig, "__post_init__"):  # In older transformers, a config is not a dataclass.

        def __init__(self, **kwargs: Any) -> None:
            defaults = {name: value.default for name, value in getmembers(type(self)) if isinstance(value, Field)}
            super().__init__(**defaults | kwargs)
            self.__post_init__()
            if __version__.startswith("4.") and hasattr(self.encoder_config, "rope_parameters"):  # It ignores those.
                raise NerError("This model's encoder has rotary positions, so it needs transformers 5.0 or later.")

    def __post_init__(self, labels: Any = (), **kwargs: Any) -> None:
        if isinstance(self.encoder_config, dict):
            own = OWN_ENCODERS.get(self.encoder_config["model_type"])
            self.encoder_config = (own.config_class if own else AutoConfig.for_model)(**self.encoder_config)
        for name, value in self.head_defaults.items():
            setattr(self, name, value if getattr(self, name) is None else getattr(self, name))
        names = self.id2label or dict(enumerate(self.output_names(list(labels))))
        self.id2label: dict[int, str] = dict(sorted((int(index), name) for index, name in names.items()))
        self.label2id = {name: index for index, name in self.id2label.items()}
        getattr(super(), "__post_init__", dict)(**kwargs)

    def output_names(self, labels: list[str]) -> list[str]:
        return labels

    @property
    def labels(self) -> list[str]:
        """The entity types."""
        return list(self.id2label.values())

    @property
    def schema(self) -> Schema:
        labels, seen = self.labels, self.training_data or {}
        multiline = [labels[index] for index in seen.get("multiline", ())]
        return Schema(labels, splits_words=seen.get("cuts_given_words", False), multiline=multiline)
