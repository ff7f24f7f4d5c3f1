"""Models with no neural network: the template CRF, the MEMM and the HMM.

This file loads no SciPy, since every other kind of model passes through it too.
"""

import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from hf_ner.modeling.errors import NerError

if TYPE_CHECKING:
    from hf_ner.classic.model import ClassicModel

MODEL_TYPES = ("hf-ner-template-crf", "hf-ner-memm", "hf-ner-hmm")


def is_classic(config: Mapping[str, Any]) -> bool:
    """`config` is a model's config.json."""
    return config.get("model_type") in MODEL_TYPES


def load_classic(name: str | os.PathLike[str], **download: Any) -> "ClassicModel":
    """The classic model in a folder or Hub repo. `download` has options such as `revision`."""
    from hf_ner.classic.hmm import Hmm
    from hf_ner.classic.linear import Memm, TemplateCrf
    from hf_ner.classic.saving import SavedFiles

    files = SavedFiles(os.path.expanduser(name), download)
    for model_class in (TemplateCrf, Memm, Hmm):
        if files.config["model_type"] == f"hf-ner-{model_class.kind}":
            return model_class.load(files)
    raise NerError(f"{name} is a neural model, and this works only with a template CRF, an MEMM or an HMM.")


def strongest_features(model: str | os.PathLike[str], top: int = 10) -> dict[str, dict[str, float]]:
    """Shows what a template CRF, an MEMM or an HMM has learned: the features that speak most for each tag.

    ```python
    hf_ner.strongest_features("out", top=1)  # {"S-LOC": {"U03:oslo": 1.62}, ...}
    ```

    Args:
        model: The folder or Hub name of a template CRF, an MEMM or an HMM.
        top: How many for each tag. They come with their weights, or an HMM's words with their probabilities.
    """
    if top < 1:
        raise NerError(f"--top must be at least 1, not {top}.")
    if (loaded := load_classic(model)).config.hashed:
        raise NerError(
            "This model was pushed with hashes in place of its words, so its features cannot be listed. "
            "Give the folder that training wrote."
        )
    return loaded.strongest_features(top)
