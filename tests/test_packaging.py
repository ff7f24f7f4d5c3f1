"""The package as users get it: built, installed outside the checkout, and trained with."""

import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


def run(*words, **options):
    result = subprocess.run([str(word) for word in words], capture_output=True, text=True, check=False, **options)
    assert result.returncode == 0, result.stderr
    return result.stdout


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The working tree, committed to a repository of its own."""
    folder = tmp_path_factory.mktemp("repository")
    shutil.copytree(ROOT / "hf_ner", folder / "hf_ner", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(ROOT / name, folder)
    run("git", "init", cwd=folder)
    run("git", "add", ".", cwd=folder)
    run("git", "-c", "user.name=test", "-c", "user.email=test@example.com", "commit", "-m", "Test", cwd=folder)
    return folder


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_quickstart_trains_outside_the_checkout(repository, encoder, tmp_path, source):
    pip, requirement = [sys.executable, "-m", "pip"], f"git+file://{repository}"
    if source == "wheel":
        run(*pip, "wheel", "--no-deps", "--no-build-isolation", "--wheel-dir", tmp_path, repository)
        (requirement,) = tmp_path.glob("*.whl")
        tracked = set(run("git", "ls-files", "hf_ner", cwd=repository).split())
        assert tracked <= set(zipfile.ZipFile(requirement).namelist())
    site = tmp_path / "site"
    run(*pip, "install", "--no-deps", "--no-build-isolation", "--target", site, requirement)

    outside = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(site)}}
    sample = run(sys.executable, "-c", "import hf_ner; print(hf_ner.sample_path())", **outside).strip()
    assert Path(sample).is_relative_to(site)
    flags = ["--encoder", encoder, "--max_steps", 2, "--crf_backend", "torch"]
    output = run(site / "bin/hf-ner", "train", "--train", sample, "--output_dir", "out", *flags, **outside)
    assert "Scores on the test split" in output
    assert (tmp_path / "out/README.md").is_file()
