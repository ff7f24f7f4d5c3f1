"""What a server has answered, kept on disk so that nothing is paid for twice."""

import hashlib
import json
import os
from contextlib import suppress
from pathlib import Path
from typing import Any

from hf_ner.data.atomic import atomic_path
from hf_ner.data.paths import user_path
from hf_ner.data.splits import Source
from hf_ner.modeling.errors import NerError


class ReplyCache:
    """JSON values in files that only their owner can read, named by a digest of the key.

    Each file appears whole, so a kill harms none, and runs can share the folder, on a network drive too.
    """

    def __init__(self, folder: Source | None = None) -> None:
        from huggingface_hub.constants import HF_ASSETS_CACHE

        self.folder = (user_path(folder) if folder else Path(HF_ASSETS_CACHE, "hf-ner", "replies")).absolute()
        with suppress(OSError):
            self.folder.mkdir(0o700, parents=True, exist_ok=True)
        if not (self.folder.is_dir() and os.access(self.folder, os.W_OK)):
            raise NerError(f"{self.folder} is no folder to write in. Give another with --reply_cache, or `none`.")

    def get(self, key: object) -> Any:
        """None if there is no entry, or a damaged one."""
        with suppress(OSError, ValueError):
            return json.loads(self._path(key).read_bytes())
        return None

    def put(self, key: object, value: object) -> None:
        path = self._path(key)
        path.parent.mkdir(0o700, parents=True, exist_ok=True)
        with atomic_path(path) as draft:
            draft.touch(0o600)
            draft.write_text(json.dumps(value), encoding="ascii")

    def _path(self, key: object) -> Path:
        name = digest(key)
        return self.folder / name[:2] / name[2:]


def digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()
