import functools
import itertools
import os
from pathlib import Path

import pytest

from hf_ner.cli.main import main
from tests.classic import samples
from tests.shipping.conftest import hub  # noqa: F401


@pytest.fixture(scope="session")
def classic(tmp_path_factory):
    """The folder of a model that was trained on `samples.MARKED`. Tests share it, and must not change it."""

    @functools.cache
    def folder(model, template=None):
        home = tmp_path_factory.mktemp("classic")
        flags = ["--template", samples.write(home / "template", template)] if template else []
        flags += ["--train", samples.write_jsonl(home / "train.jsonl"), "--output_dir", home / "model"]
        assert main(["train", "--model", model, *map(str, flags)]) == 0
        return home / "model"

    return folder


@pytest.fixture
def train(cli, tmp_path):
    """Trains in a new folder and returns it. With `error`, the run must be refused with that in its message."""
    numbers = itertools.count()

    def run(data, *flags, model="template-crf", template=None, error=None):
        folder = tmp_path / f"model{next(numbers)}"
        if template:
            flags += ("--template", samples.write(tmp_path / "template", template))
        status, _, errors = cli("train", "--model", model, "--train", data, "--output_dir", folder, *flags)
        assert status == (2 if error else 0), errors
        assert not error or (error in errors and not folder.exists()), errors
        return folder

    return run


@pytest.fixture
def data(tmp_path):
    return samples.write_jsonl(tmp_path / "train.jsonl")


@pytest.fixture
def corpora():
    if "HF_NER_CORPORA" not in os.environ:
        pytest.skip("HF_NER_CORPORA is not set")
    return Path(os.environ["HF_NER_CORPORA"])
