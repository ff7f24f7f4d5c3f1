"""Opening a model for a command, with its options and the rules beside it."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any, Literal, Self, TypeVar

from hf_ner.classic import is_classic, load_classic
from hf_ner.data.paths import user_path
from hf_ner.data.splits import Source
from hf_ner.modeling.entities import Recognizer
from hf_ner.modeling.errors import NerError
from hf_ner.options import take_arguments
from hf_ner.taggers.protocol import Tagger
from hf_ner.taggers.rules import Preference, Rules, rule_files
from hf_ner.taggers.zero_shot import ZeroShotOptions, is_zero_shot

if TYPE_CHECKING:
    from hf_ner.modeling.pipeline import NerPipeline

    Model = Source | NerPipeline | Tagger

T = TypeVar("T")


@dataclass(frozen=True)
class ModelOptions:
    """How to run a model, and the rules beside it.

    Args:
        device: Such as `cpu` or `cuda:1`. The default is a GPU if there is one. A pipeline stays where it is.
        dtype: What a saved model's encoder runs in. The default is the fastest that the device has.
        batch_size: At most this many windows per encoder pass.
        min_score: Leave out entities that score less, or back off to a coarser type.
        prefer: Whose entity stays where the rules and the model conflict. By default, that of the rules.
        rules: The arguments of `Rules`.
        zero_shot: What `openai:MODEL` and `gliner:NAME` take, such as their types.
    """

    device: str | None = None
    dtype: Literal["float32", "bfloat16", "float16"] | None = None
    batch_size: int | None = None
    min_score: float | None = None
    prefer: Preference | None = None
    rules: Mapping[str, Any] = field(default_factory=dict)
    zero_shot: ZeroShotOptions = field(default_factory=ZeroShotOptions)

    @classmethod
    def take(cls, keywords: dict[str, Any]) -> Self:
        """Removes its own from `keywords`, and those of `Rules` and `ZeroShotOptions`."""
        rules, zero_shot = take_arguments(keywords, Rules), ZeroShotOptions.take(keywords)
        for name in ("dictionary", "patterns"):
            if name in rules and not isinstance(rules[name], Mapping):
                rules[name] = rule_files({name: rules[name]})  # Files from a `glob` can be gone through only once.
        return cls(**take_arguments(keywords, cls), rules=rules, zero_shot=zero_shot)

    @property
    def files(self) -> list[Source]:
        """Those of the rules and the types, which no output may replace."""
        return [*rule_files(self.rules), *self.zero_shot.files]

    def pipeline(self, model: "Model", only_tags: bool = False, beside: Iterable["Model"] = ()) -> Recognizer:
        """With `only_tags`, the caller will not ask for the model's config, which lets an export open without torch.

        `beside` are the other models that these options are for.
        """
        self.zero_shot.check([model, *beside])
        if not (self.prefer or any(self.rules.values())):
            return self._load(model, only_tags)
        rules = Rules(**self.rules)  # A mistake in them shows before the model takes its time to load.
        return rules.wrap(self._load(model, only_tags), self.prefer or "rules")

    def _load(self, model: "Model", only_tags: bool) -> Recognizer:
        given = {"batch_size": self.batch_size, "min_score": self.min_score}
        options: dict[str, Any] = {name: value for name, value in given.items() if value is not None}
        if is_zero_shot(model):
            return Recognizer(self.zero_shot.open(str(model), device=self.device, dtype=self.dtype), **options)
        if self.device in (None, "cpu") and not self.dtype and (tagger := _without_torch(model, only_tags)):
            return Recognizer(tagger, **options)
        import torch

        from hf_ner.modeling.pipeline import NerPipeline
        from hf_ner.taggers.loading import load

        if self.device:
            try:
                torch.empty(0, device=self.device)
            except (RuntimeError, AssertionError) as error:
                raise NerError(f"--device {self.device} is not available: {error}") from error
        if isinstance(model, str | os.PathLike):
            return load(model, device=self.device, dtype=self.dtype, **options)
        if isinstance(model, NerPipeline):
            own = {name: value for name, value in model.options.items() if name in (*given, "ignore_labels")}
            return NerPipeline(model.tagger, **own | options)
        return NerPipeline(model, device=self.device, dtype=self.dtype, **options)


def _without_torch(model: "Model", only_tags: bool) -> Tagger | None:
    """The tagger of a local model that needs neither torch nor transformers, which take seconds to import."""
    from hf_ner.shipping.saving import EXPORT_TYPE, EXPORT_VERSION, local_config

    if not isinstance(model, str | os.PathLike):
        return None
    if is_classic(config := local_config(model)):
        return load_classic(model)
    if only_tags and (config.get("model_type"), config.get("format_version")) == (EXPORT_TYPE, EXPORT_VERSION):
        from hf_ner.taggers.runner import SETTINGS_NAME, Runner

        if (user_path(model) / SETTINGS_NAME).is_file() and find_spec("onnxruntime"):
            return Runner(user_path(model)).tagger
    return None


def model_of(ner: Recognizer) -> object:
    return getattr(ner, "model", None) or getattr(ner.tagger, "model", None)


def from_config(ner: Recognizer, name: str, default: T) -> T:
    """What a trained model's config says beyond its schema. Other taggers need have neither."""
    return getattr(getattr(model_of(ner), "config", None), name, None) or default
