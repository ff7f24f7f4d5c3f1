"""The one migration of saved neural models: from formats 1 and 2 to the present one."""

import re
from collections.abc import Mapping
from typing import Any

from hf_ner.modeling.errors import NerError
from hf_ner.modeling.head_crf import TagSet
from hf_ner.modeling.model import FORMAT_VERSION
from hf_ner.modeling.spans import split_tags

# Old names of weights, as `from_pretrained` takes them for its `key_mapping`. The first that matches counts.
RENAMED_WEIGHTS = {
    r"^head\.classifier\.": "classifier.output.",
    r"^head\.layers\.(\d+)\.classifier\.": r"classifier.layers.\1.output.",
    r"^head\.": "classifier.",
    **{f"^{name}$": f"classifier.{name}" for name in ("case_vectors", "boundary_vectors", "layer_mix")},
}


def is_old(saved: Mapping[str, Any]) -> bool:
    return saved.get("format_version", FORMAT_VERSION) < FORMAT_VERSION


def migrate_weight_name(name: str) -> str:
    return next((re.sub(old, new, name) for old, new in RENAMED_WEIGHTS.items() if re.match(old, name)), name)


def migrate_config(saved: Mapping[str, Any], name: str = "This model") -> dict[str, Any]:
    """The contents of a config.json in the present format, such that the model finds the entities that it did."""
    if (version := saved.get("format_version", FORMAT_VERSION)) > FORMAT_VERSION:
        raise NerError(
            f"{name} has format version {version}, and this hf-ner reads up to {FORMAT_VERSION}. Upgrade hf-ner."
        )
    if not is_old(saved):
        return dict(saved)
    config = {"word_dropout": 0.0, **saved, "format_version": FORMAT_VERSION, "normalize_text": False}
    config["word_rule"] = saved.get("word_rule") or "words"
    labels, seen = config.pop("labels"), saved.get("training_data") or {}
    counts, types = seen.get("label_counts", {}), _types_in_id2label(saved)
    # The types stood in both `labels` and `id2label`. If they differ, one was edited, and the counts tell which.
    if set(counts) <= set(labels):
        counts, labels = [counts.get(label, 0) for label in labels], types
    else:
        counts = [counts.get(label, 0) for label in types]
    config["training_data"] = seen | {"label_counts": counts, "multiline": list(range(len(labels)))}
    is_flat = saved["model_type"] not in ("hf-ner-span", "hf-ner-layered", "hf-ner-generative")
    config["id2label"] = dict(enumerate(TagSet(labels, saved["tag_scheme"]).names if is_flat else labels))
    return config


def _types_in_id2label(saved: Mapping[str, Any]) -> list[str]:
    names = [name for _, name in sorted((int(index), name) for index, name in saved["id2label"].items())]
    return list(dict.fromkeys(name for _, name in split_tags(names) if name)) if names[0] == "O" else names
