"""A small, model-labelled English sample to try things on. It is not a benchmark."""

import logging
from pathlib import Path

from hf_ner.data.output import Output
from hf_ner.data.paths import user_path
from hf_ner.data.splits import Source

logger = logging.getLogger(__name__)


def sample_path() -> str:
    """The folder with the bundled sample's train, validation and test files. To edit them, use `write_sample`."""
    return str(Path(__file__).parent)


def write_sample(folder: Source, *, overwrite: bool = False) -> None:
    """Write the bundled sample, to try things on: 619 model-labelled English sentences with four types.

    ```python
    hf_ner.write_sample("data")
    ```

    Args:
        folder: Where `train.jsonl`, `validation.jsonl` and `test.jsonl` go.
        overwrite: Replace other files of those names.
    """
    sources = sorted(Path(sample_path()).glob("*.jsonl"))
    outputs = [Output(user_path(folder) / source.name, "sample", sources, overwrite) for source in sources]
    for source, output in zip(sources, outputs, strict=True):
        with output.text() as file:
            file.write(source.read_text(encoding="utf-8"))
    logger.info("Wrote the model-labelled sample in %s: %s.", folder, ", ".join(source.name for source in sources))
