"""Any tagger in Presidio. The classes need that library to be defined, and so are in `presidio_recognizer.py`."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from hf_ner.extras import require
from hf_ner.inference.running import ModelOptions
from hf_ner.modeling.errors import NerError

if TYPE_CHECKING:
    from presidio_analyzer import AnalyzerEngine, EntityRecognizer

    from hf_ner.inference.running import Model


def presidio_recognizer(
    model: "Model", language: str = "en", *, rename: Mapping[str, str | None] = {}, **options: Any
) -> "EntityRecognizer":
    """A recognizer to add to an `AnalyzerEngine` of your own. It gives the model's entities under Presidio's names.

    ```python
    analyzer.registry.add_recognizer(hf_ner.presidio_recognizer("out", rename={"ORG": None}))
    ```

    Args:
        model: A model's folder, or its name on the Hub. Also a pipeline or any `Tagger`.
        language: The one that `analyze` will be called with.
        rename: Presidio's name for some of the model's types, in place of the usual one. None leaves a type out.
        options: The arguments of `ModelOptions`, such as `device`, and of `Rules`.
    """
    classes, running = require("hf_ner.serving.presidio_recognizer", "presidio"), ModelOptions.take(options)
    if options:
        raise NerError(f"The recognizer has no option {min(options)}. It takes those of `ModelOptions` and `Rules`.")
    return classes.HfNerRecognizer(running.pipeline(model, only_tags=True), language, rename)


def presidio_analyzer(model: "Model", language: str = "en", **options: Any) -> "AnalyzerEngine":
    """An `AnalyzerEngine` with Presidio's patterns, and `model` in place of a spaCy model.

    Unlike `AnalyzerEngine()`, it downloads neither a spaCy model nor the list of public suffixes.

    ```python
    hf_ner.presidio_analyzer("out").analyze("Ada Lovelace left.", language="en")
    # [type: PERSON, start: 0, end: 12, score: 0.99]
    ```

    Args:
        model: A model's folder, or its name on the Hub. Also a pipeline or any `Tagger`.
        language: The one that `analyze` will be called with.
        options: Those of `presidio_recognizer`.
    """
    return presidio_recognizer(model, language, **options).offline_analyzer()
