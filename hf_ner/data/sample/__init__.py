"""A small, model-labelled English sample to try things on. It is not a benchmark."""

from pathlib import Path


def sample_path() -> str:
    """The folder with the sample's train, validation and test files."""
    return str(Path(__file__).parent)
