"""Where training starts from: a plain encoder, one of our models, a stock token classifier or a home-made CRF."""

import logging
import os
from collections.abc import Iterable, Mapping, Sequence
from difflib import get_close_matches
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from transformers import CONFIG_MAPPING, AutoModel, AutoModelForTokenClassification

from .configuration import MODEL_TYPE_PREFIX
from .errors import NerError
from .loading import download_options, load_tokenizer, load_weights, read_config
from .subwords import loses_case
from .tags import OUTSIDE, TagSet, entity_types, split_as_bioes, split_tag

logger = logging.getLogger(__name__)

_CRF_WEIGHTS = ("start_transitions", "end_transitions", "transitions")


class StartingPoint(NamedTuple):
    config: Any
    encoder: Any
    tokenizer: Any
    weights: Mapping[str, Tensor]  # trained weights outside the encoder, under our names
    learned_labels: list[str]


def load_starting_point(
    name: str | os.PathLike[str], config_class: Any, labels: Iterable[str], options: Mapping[str, Any]
) -> StartingPoint:
    download = download_options(options)
    loading = download | {key: options[key] for key in ("attn_implementation",) if key in options}
    settings = {key: value for key, value in options.items() if key not in loading and value is not None}
    settings.pop("trust_remote_code", None)  # Only encoders that are built in can be saved inside our models.
    check_names(settings, config_class)
    labels = entity_types([labels] if isinstance(labels, str) else labels)
    if not labels:
        raise NerError("There are no entity types to learn: `labels` is empty.")

    saved = read_config(name, **download)
    if saved.get("is_encoder_decoder"):
        raise NerError(f"{name} is an encoder-decoder model. Choose a text encoder such as BERT or XLM-R.")
    if saved["model_type"] not in CONFIG_MAPPING:
        raise NerError(f"{name} is a {saved['model_type']} model, which is not built into this transformers or hf-ner.")
    weights: dict[str, Tensor] = {}
    if saved["model_type"].startswith(MODEL_TYPE_PREFIX):
        model = AutoModelForTokenClassification.from_pretrained(name, dtype=torch.float32, **loading)
        encoder, tokenizer, known = model.encoder, model.tokenizer, model.config.labels
        inherited = _inherited_settings(model.config, config_class)
        settings = inherited | settings
        if settings.get("tag_scheme") != inherited.get("tag_scheme", settings.get("tag_scheme")):
            raise NerError(f"{name} was trained with tag_scheme {inherited['tag_scheme']}, which cannot be changed.")
        keeps_head = model.config.model_type == config_class.model_type or "tag_scheme" in inherited
        left_out = ("encoder.",) if keeps_head else ("encoder.", "head.")
        weights = {key: value for key, value in model.state_dict().items() if not key.startswith(left_out)}
    else:
        tags = _stock_tags(saved)
        auto_class = AutoModelForTokenClassification if tags else AutoModel
        model, _ = load_weights(auto_class.from_pretrained, name, dtype=torch.float32, **loading)
        if tags and (between := _layers_before_classifier(model)):
            logger.warning("%s has a layer (%s) that our heads lack, so only its encoder carries over.", name, between)
            tags = []
        encoder, tokenizer, known = model.base_model, load_tokenizer(name, **download), entity_types(tags)
        if tags:
            rows = tag_rows(TagSet(known, settings.get("tag_scheme", "BIO")).names, tags)
            weights = {f"head.classifier.{key}": value[rows] for key, value in model.classifier.state_dict().items()}

    settings.setdefault("case_embedding", loses_case(tokenizer))
    # A folder's path says where the user keeps things, and must not travel with the model.
    base_model = saved.get("base_model") if Path(name).exists() else str(name)
    encoder.config.name_or_path = ""
    config = config_class(
        encoder_config=encoder.config,
        labels=list(dict.fromkeys([*known, *labels])),
        base_model=base_model,
        attn_implementation=encoder.config._attn_implementation,
        **settings,
    )
    has_head = any(name.startswith("head.") for name in weights)
    return StartingPoint(config, encoder, tokenizer, weights, known if has_head else [])


@torch.no_grad()
def copy_leading(weights: Mapping[str, Tensor], model: nn.Module) -> None:
    """Copies each weight that `model` has a place for into the start of that place. New labels come after it."""
    for name, target in model.state_dict().items():
        source = weights.get(name)
        if source is not None and all(old <= new for old, new in zip(source.shape, target.shape, strict=True)):
            target[tuple(map(slice, source.shape))] = source


def tag_rows(ours: Sequence[str], theirs: Sequence[str]) -> list[int]:
    """For each of our tags, the index of the nearest of theirs: the same if they have it, or else one of its type."""
    rows = {split_as_bioes(tag): row for row, tag in enumerate(theirs)}
    if OUTSIDE not in theirs:
        raise NerError(f"The tags {', '.join(theirs[:5])}... have no {OUTSIDE}, so they are not those of an NER model.")
    stand_ins = {"B": "BSIE", "I": "IEBS", "E": "EISB", "S": "SBEI"}
    nearest = [
        [rows[stand_in, name] for stand_in in stand_ins[prefix] if (stand_in, name) in rows]
        for prefix, name in map(split_tag, ours)
    ]
    if not all(nearest):
        raise NerError(f"The tags {', '.join(theirs[:8])}... mix tags that have a prefix with tags that have none.")
    return [candidates[0] for candidates in nearest]


def rename_bert_crf_weights(state_dict: Mapping[str, Tensor], tags: Sequence[str], model: Any) -> dict[str, Tensor]:
    """A home-made model's weights under our names and in our order of tags. Its parts are found by their shapes."""
    left = {name: weight for name, weight in state_dict.items() if "pooler." not in name and weight.is_floating_point()}
    rows = torch.tensor(tag_rows(list(model.config.id2label.values()), tags))

    def take(ending: str, shape: Sequence[int]) -> Tensor:
        names = [name for name in left if f".{name}".endswith(f".{ending}") and left[name].shape == tuple(shape)]
        if len(names) != 1:
            raise NerError(
                f"The state dict has {len(names)} weights named *.{ending} of shape {tuple(shape)}, not one."
            )
        return left.pop(names[0])

    # Longest names first, since one can be the ending of another.
    encoder = sorted(model.encoder.state_dict().items(), key=lambda item: -len(item[0]))
    weights = {f"encoder.{name}": take(name, weight.shape) for name, weight in encoder}
    size = len(tags)
    weights["head.classifier.weight"] = take("weight", (size, model.config.encoder_config.hidden_size))[rows]
    weights["head.classifier.bias"] = take("bias", (size,))[rows]
    for name in _CRF_WEIGHTS:
        square = name == "transitions"
        weights[f"head.crf.{name}"] = take(name, (size, size))[rows][:, rows] if square else take(name, (size,))[rows]
    if left:
        raise NerError(
            f"The state dict has more than an encoder, a linear layer and a CRF: {', '.join(list(left)[:3])}."
        )
    return weights


def _stock_tags(config: Mapping[str, Any]) -> list[str]:
    """The tags of a stock NER model. Anything else, a part-of-speech tagger too, is only an encoder to us."""
    if not any(name.endswith("ForTokenClassification") for name in config.get("architectures") or ()):
        return []
    tags = [tag for _, tag in sorted((int(index), tag) for index, tag in config.get("id2label", {}).items())]
    return tags if OUTSIDE in tags else []


def _layers_before_classifier(model: Any) -> str:
    parts = {name.split(".")[0] for name, _ in model.named_parameters()}
    return ", ".join(sorted(parts - {model.base_model_prefix, "classifier"}))


def _inherited_settings(trained: Any, config_class: Any) -> dict[str, Any]:
    """Under the same head, every setting. Under another, those that say how the encoder's output is read."""
    names = [*trained.options(), "training_data"]
    if trained.model_type != config_class.model_type:
        names = ["pooling", "mixed_layers", "case_embedding", "boundary_embedding", "word_rule", "window_size"]
        if trained.output_names() == config_class(labels=trained.labels).output_names() != trained.labels:
            names.append("tag_scheme")
    return {name: getattr(trained, name) for name in names}


def check_names(settings: Mapping[str, Any], config_class: Any) -> None:
    options = list(config_class.options())
    for name in settings.keys() - set(options):
        nearest = get_close_matches(name, options, n=1)
        cure = f"Did you mean {nearest[0]}?" if nearest else f"Its settings are {', '.join(options)}."
        raise NerError(f"The {config_class.model_type.removeprefix(MODEL_TYPE_PREFIX)} model has no {name}. {cure}")
