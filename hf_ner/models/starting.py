"""Where training starts from: a plain encoder, one of our models, a stock token classifier or a home-made CRF."""

import logging
import os
from collections.abc import Iterable, Mapping, Sequence
from difflib import get_close_matches
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from transformers import CONFIG_MAPPING, AutoConfig, AutoModel, AutoModelForTokenClassification

from hf_ner.modeling.errors import NerError
from hf_ner.modeling.head_crf import FlatConfig, TagSet, nearest_tags
from hf_ner.modeling.model import DOWNLOAD_OPTIONS
from hf_ner.modeling.spans import OUTSIDE, split_tags
from hf_ner.models.loading import MODEL_TYPE_PREFIX, download_options, load_tokenizer, load_weights, read_config

logger = logging.getLogger(__name__)

_LOADING_OPTIONS = (
    *DOWNLOAD_OPTIONS, "attn_implementation", "device_map", "dtype", "low_cpu_mem_usage", "max_memory",
    "quantization_config", "use_kernels", "use_safetensors",
)  # fmt: skip
# Other names that stock classes have for these.
_RENAMED_OPTIONS = {"torch_dtype": "dtype", "classifier_dropout": "dropout"}
_OUTPUT_OPTIONS = ("output_attentions", "output_hidden_states", "return_dict")
# What a config records, beside its options, of how the model reads text.
_READING = ("prefix_space", "reads_runs", "real_spacing")
# Tags are learned best from all of a word's subwords, and from more than the layer that pretraining specialised.
_NEW_TAGS: dict[str, Any] = {"pooling": "mean", "mixed_layers": 3}
_CRF_WEIGHTS = ("start_transitions", "end_transitions", "transitions")


class StartingPoint(NamedTuple):
    config: Any
    encoder: Any
    tokenizer: Any
    weights: Mapping[str, Tensor]  # the trained weights of the head
    learned_labels: list[str]
    has_lost_head: bool  # whether the checkpoint finds entities, with a head that does not carry over


class _Source(NamedTuple):
    """A checkpoint's encoder, and what carries over of the rest."""

    encoder: Any
    tokenizer: Any
    types: list[str]
    weights: dict[str, Tensor]
    settings: dict[str, Any]


def load_starting_point(
    name: str | os.PathLike[str], config_class: Any, labels: Iterable[str], options: Mapping[str, Any], adds_types: bool
) -> StartingPoint:
    """With `adds_types`, a trained model's own types stay beside `labels`. Otherwise `labels` are all the outputs."""
    name, download = os.path.expanduser(name), download_options(options)
    saved = read_config(name, **download)
    if saved.get("is_encoder_decoder"):
        raise NerError(f"{name} is an encoder-decoder model. Choose a text encoder such as BERT or XLM-R.")
    if saved["model_type"] not in CONFIG_MAPPING:
        raise NerError(f"{name} is a {saved['model_type']} model, which is not built into this transformers or hf-ner.")
    loading, settings = _split_options(options, saved, config_class)
    types, tags = split_labels([labels] if isinstance(labels, str) else list(labels))
    if not types:
        raise NerError("There are no entity types to learn: `labels` is empty.")

    is_flat = issubclass(config_class, FlatConfig)
    if is_flat and any(role in "ES" for role, _ in split_tags(tags)):
        settings["tag_scheme"] = "BIOES"
    if saved["model_type"].startswith(MODEL_TYPE_PREFIX):
        source = _own_model(name, config_class, settings, loading)
    else:
        source = _other_model(name, saved, settings.get("tag_scheme", "BIO"), loading, [] if adds_types else types)
    if adds_types and types[: len(source.types)] != source.types:
        types, tags = list(dict.fromkeys([*source.types, *types])), []
    if types[: len(source.types)] != source.types:  # The head is for other types.
        source = source._replace(weights=_input_weights(source.weights), settings=_input_settings(source.settings))

    source.encoder.config.name_or_path = ""
    is_deep = getattr(source.encoder.config, "num_hidden_layers", 0) >= 2 * _NEW_TAGS["mixed_layers"]
    config = config_class(
        encoder_config=source.encoder.config,
        id2label=dict(enumerate(tags)) if is_flat else None,
        labels=types,
        # A folder's path says where the user keeps things, and must not travel with the model.
        base_model=saved.get("base_model") if Path(name).exists() else str(name),
        attn_implementation=source.encoder.config._attn_implementation,
        **{"case_embedding": source.tokenizer.tokenize("A") == source.tokenizer.tokenize("a"), "reads_runs": True}
        | (_NEW_TAGS if is_flat and adds_types and is_deep and not source.types else {})
        | source.settings
        | settings,
    )
    has_head = len(source.weights) > len(_input_weights(source.weights))
    learned, has_lost_head = source.types if has_head else [], bool(source.types) and not has_head
    return StartingPoint(config, source.encoder, source.tokenizer, source.weights, learned, has_lost_head)


def split_labels(labels: Sequence[str]) -> tuple[list[str], list[str]]:
    """The distinct types in `labels`; and if they are tags (`O`, `B-PER`) rather than types (`B-cell`), those too."""
    parts = split_tags(labels)
    types = list(dict.fromkeys(name for _, name in parts if name))
    if OUTSIDE in labels:
        return types, list(labels)
    # Only tags would name one type twice.
    are_tags = len(types) < len(set(parts)) and all(len(label) > 1 for label in labels)
    return types if are_tags else list(dict.fromkeys(labels)), []


def changed_settings(config: Any, name: Any, **download: Any) -> dict[str, Any]:
    """What a caller has changed in the `config` of the encoder `name`, but for its labels."""
    before = AutoConfig.from_pretrained(name, **download).to_dict()
    names = before.keys() - {"_name_or_path", "id2label", "label2id"}
    return {key: value for key, value in config.to_dict().items() if key in names and value != before[key]}


@torch.no_grad()
def copy_leading(weights: Mapping[str, Tensor], model: nn.Module) -> None:
    """Copies each weight that `model` has a place for into the start of that place. New labels come after it."""
    for name, target in model.state_dict().items():
        source = weights.get(name)
        if source is not None and all(old <= new for old, new in zip(source.shape, target.shape, strict=True)):
            target[tuple(map(slice, source.shape))] = source


def tag_rows(ours: TagSet, theirs: Sequence[str]) -> list[int]:
    """For each of our tags, the index of the nearest of theirs."""
    if OUTSIDE not in theirs:
        raise NerError(f"The tags {', '.join(theirs[:5])}... have no {OUTSIDE}, so they are not those of an NER model.")
    return [theirs.index(OUTSIDE), *nearest_tags(ours.parts[1:], split_tags(theirs))]


def rename_bert_crf_weights(state_dict: Mapping[str, Tensor], tags: Sequence[str], model: Any) -> dict[str, Tensor]:
    """A home-made model's weights under our names and in our order of tags. Its parts are found by their shapes."""
    left = {name: weight for name, weight in state_dict.items() if "pooler." not in name and weight.is_floating_point()}
    rows = torch.tensor(tag_rows(model.classifier.tags, tags))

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
    weights["classifier.output.weight"] = take("weight", (size, model.config.encoder_config.hidden_size))[rows]
    weights["classifier.output.bias"] = take("bias", (size,))[rows]
    for name in _CRF_WEIGHTS:
        square = name == "transitions"
        weights[f"classifier.crf.{name}"] = (
            take(name, (size, size))[rows][:, rows] if square else take(name, (size,))[rows]
        )
    if left:
        raise NerError(
            f"The state dict has more than an encoder, a linear layer and a CRF: {', '.join(list(left)[:3])}."
        )
    return weights


def _split_options(
    options: Mapping[str, Any], saved: Mapping[str, Any], config_class: Any
) -> tuple[dict[str, Any], dict[str, Any]]:
    """The arguments for loading the checkpoint, with any changes to a plain encoder's config; and our settings."""
    given = {_RENAMED_OPTIONS.get(key, key): value for key, value in options.items() if value is not None}
    # Only encoders that are built in can be saved inside our models, and transformers reads no other framework's.
    given = {key: given[key] for key in given.keys() - {"trust_remote_code", "from_tf"}}
    own = {*config_class.options(), *_OUTPUT_OPTIONS}
    is_plain = not saved["model_type"].startswith(MODEL_TYPE_PREFIX)
    of_encoder = vars(AutoConfig.for_model(saved["model_type"])).keys() - own if is_plain else ()
    loading = {key: given.pop(key) for key in given.keys() & {*_LOADING_OPTIONS, *of_encoder}}
    check_names(given.keys() - _OUTPUT_OPTIONS, config_class)
    attention = {"attn_implementation": "eager"} if given.get("output_attentions") else {}
    return {"dtype": torch.float32} | attention | loading, given


def _own_model(name: Any, config_class: Any, settings: Mapping[str, Any], loading: Mapping[str, Any]) -> _Source:
    """Under the same head, all carries over. Under another, what says how the encoder is fed and read."""
    model = AutoModelForTokenClassification.from_pretrained(name, **loading)
    config, weights = model.config, model.classifier.state_dict()
    inherited = {key: getattr(config, key) for key in (*config.options(), "training_data", *_READING)}
    if config.model_type != config_class.model_type:
        inherited = _input_settings(inherited)
        if {config.model_type, config_class.model_type} == {"hf-ner-crf", "hf-ner-softmax"}:
            inherited["tag_scheme"] = config.tag_scheme
        else:
            weights = _input_weights(weights)
    if "tag_scheme" in inherited and settings.get("tag_scheme", config.tag_scheme) != config.tag_scheme:
        raise NerError(f"{name} was trained with tag_scheme {config.tag_scheme}, which cannot be changed.")
    return _Source(model.encoder, model.tokenizer, config.labels, weights, inherited)


def _other_model(
    name: Any, saved: Mapping[str, Any], scheme: str, loading: Mapping[str, Any], order: list[str]
) -> _Source:
    """A plain encoder, or a stock NER model, whose types come in `order` if that has them all."""
    is_tagger = any(each.endswith("ForTokenClassification") for each in saved.get("architectures") or ())
    tags = [tag for _, tag in sorted((int(index), tag) for index, tag in saved.get("id2label", {}).items())]
    # Any other model, a part-of-speech tagger too, is only an encoder to us.
    tags = tags if is_tagger and OUTSIDE in tags else []
    model, _ = load_weights((AutoModelForTokenClassification if tags else AutoModel).from_pretrained, name, **loading)
    between = {key.split(".")[0] for key, _ in model.named_parameters()} - {model.base_model_prefix, "classifier"}
    types, weights = split_labels(tags)[0], {}
    if tags and between:
        logger.warning("%s has a layer (%s) that our heads lack, so only its encoder carries over.", name, min(between))
    elif tags:
        types = order if set(order) == set(types) else types
        rows = tag_rows(TagSet(types, scheme), tags)
        weights = {f"output.{key}": value[rows] for key, value in model.classifier.state_dict().items()}
    return _Source(model.base_model, load_tokenizer(name, **download_options(loading)), types, weights, {})


def _input_weights(weights: Mapping[str, Tensor]) -> dict[str, Tensor]:
    names = {"case_vectors", "boundary_vectors", "character_vectors", "layer_mix"}
    return {name: weights[name] for name in weights.keys() & names}


def _input_settings(settings: Mapping[str, Any]) -> dict[str, Any]:
    embeddings = ("case_embedding", "boundary_embedding", "character_embedding")
    names = {"pooling", "mixed_layers", "word_rule", "window_size", *embeddings, *_READING}
    return {name: settings[name] for name in settings.keys() & names}


def check_names(settings: Iterable[str], config_class: Any) -> None:
    options = list(config_class.options())
    for name in set(settings) - set(options):
        nearest = get_close_matches(name, options, n=1)
        cure = f"Did you mean {nearest[0]}?" if nearest else f"Its settings are {', '.join(options)}."
        raise NerError(f"The {config_class.model_type.removeprefix(MODEL_TYPE_PREFIX)} model has no {name}. {cure}")
