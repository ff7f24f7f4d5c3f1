"""The settings that every neural model has, whatever its head."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from typing import Any, ClassVar, Literal, Self

from transformers import AutoConfig, PreTrainedConfig

from .bilstm import BiLstmConfig
from .errors import NerError
from .options import check_options, option, options_of
from .spans import OVERLAPS, Overlap, Span, keep_compatible
from .tags import entity_types

FORMAT_VERSION = 2
MODEL_TYPE_PREFIX = "hf-ner-"
MAX_LABELS = 10_000
MIN_WINDOW_SIZE = 8


@dataclass(frozen=True)
class Observed:
    """What the training data showed, in words. It fills in the settings that the user left open."""

    label_counts: dict[str, int] = field(default_factory=dict)
    words: int = 0
    longest_entity: int = 0
    depth: int = 1
    overlap: Overlap = "flat"
    shared_spans: bool = False
    # Whether entities start or end inside the words that the file itself marks.
    cuts_given_words: bool = False

    def __or__(self, other: "Observed") -> "Observed":
        """The most that either showed, so that seeing the same data twice changes nothing."""
        return Observed(
            dict(Counter(self.label_counts) | Counter(other.label_counts)),
            max(self.words, other.words),
            max(self.longest_entity, other.longest_entity),
            max(self.depth, other.depth),
            max(self.overlap, other.overlap, key=OVERLAPS.index),
            self.shared_spans or other.shared_spans,
            self.cuts_given_words or other.cuts_given_words,
        )


@dataclass(kw_only=True, repr=False, eq=False)
class SizeOptions:
    """The options of the heads that have a hidden layer."""

    head_size: int = option(256, "The width of the head's hidden vectors.", within=(1, 16_384))


class NerConfig(PreTrainedConfig):
    """The base of every head's config: the encoder, the entity types, and how text becomes word vectors."""

    sub_configs: ClassVar = {"encoder_config": AutoConfig}
    has_no_defaults_at_init: ClassVar = True
    # Whether the head can learn and return entities that overlap.
    nested: ClassVar[bool] = False
    # Whether the head keeps the spans above some score, which training then sets as `tuned_threshold`.
    thresholded: ClassVar[bool] = False
    # What suits the head, for the shared settings that the user leaves open.
    usual: ClassVar[dict[str, Any]] = {"pooling": "first", "word_dropout": 0.0}

    encoder_config: Any = None
    labels: list[str] = field(default_factory=list)
    format_version: int = FORMAT_VERSION
    base_model: str | None = None
    training_data: dict[str, Any] | None = None
    tuned_threshold: float | None = None
    # The slope and intercept of a `Calibration`, which training fits on validation data.
    calibration: list[float] | None = None

    pooling: Literal["first", "mean", "last"] | None = option(
        None, "Which of a word's subwords make its vector. By default first, or mean for span and hierarchical."
    )
    mixed_layers: int = option(1, "Learn a mix of this many of the encoder's last layers.", within=(1, 1000))
    case_embedding: bool | None = option(
        None, "Tell the encoder each word's letter case. By default, if its tokenizer lower-cases."
    )
    boundary_embedding: bool | None = option(
        None, "Tell the encoder where given words start. By default, if the training data's differ from word_rule's."
    )
    document_context: bool | None = option(None, "Read each text with its neighbours of the same document_id.")
    dropout: float = option(0.1, "Dropout on word vectors.", within=(0, 1))
    word_dropout: float | None = option(
        None, "The share of subwords that training masks. By default none, or 0.1 for span.", within=(0, 0.5)
    )
    word_rule: Literal["words", "shapes", "characters"] | None = option(
        None, "How text is split into words. By default, as the training data needs."
    )
    window_size: int | None = option(
        None, "Subwords per encoder pass. By default, 128 to 256 as the data needs.", within=(MIN_WINDOW_SIZE, 1e6)
    )

    def __post_init__(self, **kwargs: Any) -> None:
        if isinstance(self.encoder_config, dict):
            # Where hf-ner is not installed, the Auto classes do not know our own encoder.
            is_own = self.encoder_config["model_type"] == BiLstmConfig.model_type
            self.encoder_config = (BiLstmConfig if is_own else AutoConfig.for_model)(**self.encoder_config)
        self.labels = entity_types(self.labels)
        if len(self.labels) > MAX_LABELS:
            raise NerError(f"{len(self.labels):,} entity types are over the limit of {MAX_LABELS:,}.")
        for name, value in self.usual.items():
            if getattr(self, name) is None:
                setattr(self, name, value)
        check_options(self)
        if (self.case_embedding or self.boundary_embedding) and self.is_bilstm:
            raise NerError("case_embedding and boundary_embedding apply only to pretrained encoders.")
        self.name_outputs()
        if not type(self).__module__.startswith("transformers_modules."):
            # This code is installed, so its own pipeline runs the model, with no call for `trust_remote_code`.
            kwargs.pop("custom_pipelines", None)
        super().__post_init__(**kwargs)

    def name_outputs(self) -> None:
        self.id2label = dict(enumerate(self.output_names()))
        self.label2id = {name: index for index, name in self.id2label.items()}

    def output_names(self) -> list[str]:
        """What `id2label` lists."""
        return self.labels

    def parents(self) -> dict[str, str]:
        """Each type's parent, where the types form a tree."""
        return {}

    def allowed_overlap(self) -> Overlap:
        return "flat"

    def resolve(self, spans: Iterable[Span]) -> list[Span]:
        """The spans that are left when, best first, each rules out its repeats and those that may not overlap it."""
        best: dict[tuple[int, int, int], Span] = {}
        for span in sorted(spans, key=lambda span: -span.score):
            best.setdefault(span[:3], span)
        ranked = list(best.values())
        kept = keep_compatible((key[:2] for key in best), self.allowed_overlap(), repeats=self.observed.shared_spans)
        return [ranked[index] for index in kept]

    def widest_entity(self) -> int | None:
        """The most words that an entity can have, if the head has a limit."""
        return None

    @property
    def is_bilstm(self) -> bool:
        return self.encoder_config.model_type == BiLstmConfig.model_type

    @property
    def observed(self) -> Observed:
        return Observed(**self.training_data or {})

    def label_counts(self) -> list[int]:
        """How many training entities each of `labels` had."""
        counts = self.observed.label_counts
        return [counts.get(label, 0) for label in self.labels]

    def observe(self, observed: Observed) -> None:
        """Takes in new training data, on top of what the model was trained on before."""
        self.training_data = asdict(self.observed | observed)

    @classmethod
    def options(cls) -> dict[str, Any]:
        """The fields that users set, by name."""
        return options_of(cls)

    @classmethod
    def from_dict(cls, config_dict: dict[str, Any], **kwargs: Any) -> Self:
        version = config_dict.get("format_version", FORMAT_VERSION)
        if version > FORMAT_VERSION:
            raise NerError(
                f"{kwargs.get('name_or_path', 'This model')} has format version {version}, and this hf-ner reads "
                f"up to version {FORMAT_VERSION}. Upgrade hf-ner."
            )
        # Version 1 lacks settings that were then off.
        return super().from_dict({"word_dropout": 0.0} | config_dict | {"format_version": FORMAT_VERSION}, **kwargs)

    def to_diff_dict(self) -> dict[str, Any]:
        entry = {"impl": "pipeline.NerPipeline", "pt": ["AutoModelForTokenClassification"]}
        saved = super().to_diff_dict()
        saved.pop("crf_backend", None)  # It depends on the machine, not on the model.
        # `pipeline` looks a task up here before it resolves the alias.
        return saved | {"custom_pipelines": {"ner": entry, "token-classification": entry}}


def is_ner_config(config: Any) -> bool:
    """A saved model's code loads as a separate copy of these modules, so `isinstance` would not do."""
    return config.model_type.startswith(MODEL_TYPE_PREFIX)
