import functools
import logging
import os
import subprocess
import sys

import pytest

from tests.serving.clusters import local_ray, local_spark, watch_folder  # noqa: F401

# Tiny models gain nothing from threads, and tests that start processes would oversubscribe the cores.
os.environ.setdefault("OMP_NUM_THREADS", "1")


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    import datasets
    from huggingface_hub import constants

    os.environ["HF_ASSETS_CACHE"] = constants.HF_ASSETS_CACHE = str(tmp_path_factory.mktemp("assets"))
    folder = tmp_path_factory.mktemp("datasets")
    os.environ["HF_DATASETS_CACHE"] = str(folder)
    datasets.config.HF_DATASETS_CACHE = folder
    datasets.disable_progress_bars()


@pytest.fixture(autouse=True)
def fresh_logger(monkeypatch):
    """`main` points this logger at a stderr that closes with the test."""
    logger = logging.getLogger("hf_ner")
    monkeypatch.setattr(logger, "handlers", [])
    yield
    logger.setLevel(logging.NOTSET)


@pytest.fixture(scope="session")
def encoder(tmp_path_factory):
    from tests import tiny

    return tiny.save_encoder(tmp_path_factory.mktemp("encoder"))


@pytest.fixture(scope="session")
def trained(encoder, tmp_path_factory):
    """The folder of an overfitted tiny model with the given head. Tests share it, and must not change it."""
    from tests import tiny

    @functools.cache
    def folder(head="crf"):
        return tiny.overfit(head, encoder, tmp_path_factory.mktemp(head)).args.output_dir

    return folder


@pytest.fixture(scope="session")
def tokenizers_1(tmp_path_factory):
    """A folder to put first on the path. transformers keeps that version out of the environment."""
    folder = tmp_path_factory.mktemp("tokenizers")
    install = [sys.executable, "-m", "pip", "install", "--no-deps", "--retries", "0", "--target", folder]
    if subprocess.run([*install, "tokenizers==1.0.1"], capture_output=True, check=False).returncode:
        pytest.skip("tokenizers 1.0.1 cannot be installed")
    return folder


@pytest.fixture
def cli(capsys):
    """Runs a command in this process, and returns its exit status, stdout and stderr."""
    from hf_ner.cli.main import main

    def run(*words):
        capsys.readouterr()
        return main([str(word) for word in words]), *capsys.readouterr()

    return run
