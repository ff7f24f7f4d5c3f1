"""Opening a saved classic model."""

import os
from collections.abc import Mapping
from dataclasses import fields
from typing import Any

from hf_ner.classic.configuration import FORMAT_VERSION, ClassicConfig
from hf_ner.classic.hmm import Hmm
from hf_ner.classic.linear import Memm, TemplateCrf
from hf_ner.classic.model import ClassicModel
from hf_ner.classic.storage import SavedFiles
from hf_ner.modeling.configuration import MODEL_TYPE_PREFIX
from hf_ner.modeling.errors import NerError
from hf_ner.shipping.cards import CARD_NAME

MODELS: dict[str, type[ClassicModel]] = {model.kind: model for model in (TemplateCrf, Memm, Hmm)}


def load_classic(name: str | os.PathLike[str], saved: Mapping[str, Any], download: Mapping[str, Any]) -> ClassicModel:
    """`saved` is the model's config.json."""
    if (version := saved.get("format_version", FORMAT_VERSION)) > FORMAT_VERSION:
        raise NerError(
            f"{name} has format version {version}, and this hf-ner reads up to version {FORMAT_VERSION}. "
            "Upgrade hf-ner."
        )
    names = [field.name for field in fields(ClassicConfig)]
    if missing := [key for key in names if key not in saved]:
        raise NerError(f"The config.json of {name} lacks {', '.join(missing)}. Copy or train the model again.")
    files = SavedFiles(name, download)
    model_class = MODELS[saved["model_type"].removeprefix(MODEL_TYPE_PREFIX)]
    model = model_class.from_files(ClassicConfig(**{key: saved[key] for key in names}), files)
    card = files.find(CARD_NAME)
    model.card = card.read_text(encoding="utf-8", errors="replace") if card else None
    return model
