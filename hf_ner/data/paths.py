"""Paths as users give them. No shell expands a `~` in Python, in YAML, or after `--flag=`."""

import os
from pathlib import Path


def user_path(path: str | os.PathLike[str]) -> Path:
    """`path` with `~` as the home folder. Unlike `Path.expanduser`, it takes a name such as `~draft.txt`."""
    return Path(os.path.expanduser(path))


def output_path(path: str | os.PathLike[str]) -> Path:
    """Where writing to `path` would land, so that the checks look at the same place.

    Nothing is at `new/../gold.jsonl` until the folder `new` is made, and writing makes it.
    """
    given = user_path(path)
    return given if given.exists() or not (target := Path(os.path.realpath(given))).exists() else target
