"""Uploading a model to the Hub."""

import logging
import tempfile
from pathlib import Path
from typing import Any

from huggingface_hub import HfApi, get_token
from huggingface_hub.errors import HFValidationError, RemoteEntryNotFoundError
from huggingface_hub.utils import validate_repo_id

from .cards import CARD_NAME, is_edited, seal, with_model_name
from .errors import NerError

logger = logging.getLogger(__name__)


def create_repo(repo_id: str, *, private: bool | None = None, token: str | bool | None = None) -> str:
    """Makes sure that the repo exists, private unless `private` is False, and returns its full name."""
    try:
        validate_repo_id(repo_id)
    except HFValidationError as error:
        raise NerError(str(error)) from error
    if not isinstance(token, str) and get_token() is None:
        raise NerError("You are not logged in to the Hugging Face Hub. Run `hf auth login`, or set HF_TOKEN.")
    try:
        return HfApi(token=token).create_repo(repo_id, private=private is not False, exist_ok=True).repo_id
    except Exception as error:  # The client lets its HTTP library's own errors through.
        raise NerError(
            f"Could not create or open {repo_id} on the Hub. Check your login and network: {error}"
        ) from error


def push_model(
    model: Any,
    repo_id: str,
    *,
    private: bool | None = None,
    token: str | bool | None = None,
    revision: str | None = None,
    commit_message: str = "Upload model",
    commit_description: str | None = None,
    create_pr: bool = False,
    overwrite_card: bool = False,
) -> str:
    """Uploads a fresh save of `model`, so that nothing that lies beside it can leak. Returns the commit's URL."""
    repo_id = create_repo(repo_id, private=private, token=token)
    api = HfApi(token=token)
    with tempfile.TemporaryDirectory() as folder:
        model.save_pretrained(folder)
        card_path = Path(folder, CARD_NAME)
        card = with_model_name(model.card or _bare_card(), repo_id)
        card_path.write_text(card, encoding="utf-8", newline="\n")
        try:
            if revision and not create_pr:
                api.create_branch(repo_id, branch=revision, exist_ok=True)
            present = _card_on_hub(api, repo_id, revision)
            if present not in (None, card) and is_edited(present or "") and not overwrite_card:
                logger.warning("The card of %s has been edited, so it stays. --overwrite_card replaces it.", repo_id)
                card_path.unlink()
            return api.upload_folder(
                repo_id=repo_id,
                folder_path=folder,
                revision=revision,
                commit_message=commit_message,
                commit_description=commit_description,
                create_pr=create_pr,
            )
        except Exception as error:
            raise NerError(f"The upload to {repo_id} failed, and nothing local has changed: {error}") from error


def _card_on_hub(api: HfApi, repo_id: str, revision: str | None) -> str | None:
    with tempfile.TemporaryDirectory() as cache:
        try:
            path = api.hf_hub_download(repo_id, CARD_NAME, revision=revision, cache_dir=cache)
        except RemoteEntryNotFoundError:
            return None
        return Path(path).read_text(encoding="utf-8")


def _bare_card() -> str:
    """For a model that `NerTrainer` has not written a card for."""
    return seal(
        "---\nlibrary_name: transformers\npipeline_tag: token-classification\ntags:\n- hf-ner\n---\n\n```python\n"
        'from transformers import pipeline\n\nner = pipeline("ner", model="", trust_remote_code=True)\n```\n'
    )
