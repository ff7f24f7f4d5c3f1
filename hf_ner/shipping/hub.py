"""Uploading a model to the Hub, in one commit or not at all."""

import logging
import os
import shlex
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from http import HTTPStatus
from pathlib import Path
from typing import Protocol

from huggingface_hub import CommitOperationAdd, CommitOperationDelete, HfApi, ModelCardData, get_session, get_token
from huggingface_hub.errors import HFValidationError, RevisionNotFoundError
from huggingface_hub.utils import validate_repo_id

from hf_ner.modeling.errors import NerError
from hf_ner.shipping import cards
from hf_ner.shipping.cards import CARD_NAME
from hf_ner.shipping.saving import CONFIG_NAME, TOKENIZER_PATCHES, model_files

logger = logging.getLogger(__name__)

_BARE_CARD = (
    "---\nlibrary_name: transformers\npipeline_tag: token-classification\ntags:\n- hf-ner\n---\n\n```python\n"
    'from transformers import pipeline\n\nner = pipeline("ner", model="", trust_remote_code=True)\n```\n'
)


class Saveable(Protocol):
    """A model that can be pushed.

    One whose files list its training words also has a true `lists_words`, and a method `hashed()` that returns a model
    which tags alike and holds hashes of the words. That one is pushed.
    """

    card: str | None

    def save_pretrained(self, save_directory: str | os.PathLike[str], /) -> None: ...


class HubError(NerError):
    """The Hub failed or said no, so the same push may work later."""


def check_push(
    repo_id: str,
    *,
    private: bool | None = None,
    token: str | bool | None = None,
    revision: str | None = None,
    create_pr: bool = False,
    language: str | None = None,
    license: str | None = None,
    lists_words: bool = False,
    allow_public_words: bool = False,
) -> str:
    """Refuses a push that would fail, so call it before training. Creates the repo, and returns its full name.

    `language` and `license` are those for the card, and `lists_words` is the model's. The rest is as in `push_model`.
    """
    try:
        validate_repo_id(repo_id)
    except HFValidationError as error:
        raise NerError(str(error)) from error
    if not isinstance(token, str) and get_token() is None:
        raise NerError("You are not logged in to the Hugging Face Hub. Run `hf auth login`, or set HF_TOKEN.")
    must_be_private = lists_words and not allow_public_words
    if must_be_private and private is False:
        raise _public_words_refusal(f"{repo_id} would be public")
    api = HfApi(token=token)
    with _asking_hub(f"Could not create or open {repo_id} on the Hub. Check your login and network"):
        _check_metadata(api, language, license)
        repo_id = api.create_repo(repo_id, private=private is not False, exist_ok=True).repo_id
        is_exposed = must_be_private and api.model_info(repo_id).private is False
    if is_exposed:
        raise _public_words_refusal(f"{repo_id} is public")
    # create_repo lets a read-only token open a repo that exists. Announcing a file does not, and uploads nothing.
    with _asking_hub(f"Your token may not write to {repo_id}. Log in with one that may, by `hf auth login`"):
        api.preupload_lfs_files(
            repo_id,
            [CommitOperationAdd(CONFIG_NAME, b"{}")],
            revision=revision if _is_ref(revision) else None,
            create_pr=create_pr,
        )
    return repo_id


def push_model(
    model: Saveable,
    repo_id: str,
    *,
    private: bool | None = None,
    token: str | bool | None = None,
    revision: str | None = None,
    commit_message: str = "Upload model",
    commit_description: str | None = None,
    create_pr: bool = False,
    overwrite_card: bool = False,
    allow_public_words: bool = False,
) -> str:
    """Uploads a fresh save of `model`, so that nothing that lies beside it can leak. Returns the commit's URL.

    The same commit removes the files that only an earlier model in the repo had.

    Args:
        model: A neural, classic or exported model.
        repo_id: Such as `your-name/your-model`.
        private: A new repo is private unless this is False. One that exists stays as it is.
        token: By default, that of `hf auth login`.
        revision: A branch, which is created if need be, or a pull request such as `refs/pr/1`.
        commit_message: The commit's title.
        commit_description: Its body.
        create_pr: Open a pull request.
        overwrite_card: Replace a card that was edited on the Hub.
        allow_public_words: Push a BiLSTM or a classic model to a public repo, though its words can be guessed.
    """
    lists_words = getattr(model, "lists_words", False)
    repo_id = check_push(
        repo_id,
        private=private,
        token=token,
        revision=revision,
        create_pr=create_pr,
        lists_words=lists_words,
        allow_public_words=allow_public_words,
    )
    card = cards.with_model_name(model.card or cards.seal(_BARE_CARD), repo_id)
    if lists_words:
        model, card = model.hashed(), cards.with_hashing_note(card)  # type: ignore[attr-defined]
    api = HfApi(token=token)
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryDirectory() as cache:
        model.save_pretrained(folder)
        files: dict[str, Path | bytes] = {file.name: file for file in Path(folder).iterdir() if file.name != CARD_NAME}

        def read(name: str) -> bytes:
            return Path(api.hf_hub_download(repo_id, name, revision=revision, cache_dir=cache)).read_bytes()

        with _asking_hub(f"The upload to {repo_id} failed, and nothing has changed there or here"):
            if revision and not create_pr and not _is_ref(revision):
                api.create_branch(repo_id, branch=revision, exist_ok=True)
            present = api.list_repo_files(repo_id, revision=revision)
            earlier = read(CARD_NAME).decode(errors="replace") if CARD_NAME in present else ""
            if overwrite_card or earlier == card or not cards.is_edited(earlier):
                files[CARD_NAME] = cards.with_licence_of(earlier, card).encode()
            else:
                logger.warning("The card of %s has been edited, so it stays. --overwrite_card replaces it.", repo_id)
            patches = TOKENIZER_PATCHES.intersection(present) if "tokenizer_config.json" in files else set()
            stale = sorted((model_files(present, read) | patches) - files.keys())
            # upload_folder would split a refused commit into several, and leave a model that does not load.
            return api.create_commit(
                repo_id,
                [*(CommitOperationAdd(*file) for file in files.items()), *map(CommitOperationDelete, stale)],
                revision=revision,
                commit_message=commit_message,
                commit_description=commit_description,
                create_pr=create_pr,
            )


@contextmanager
def advising_retry(folder: str | os.PathLike[str], repo_id: str, **options: object) -> Iterator[None]:
    """Adds to a failed push's error the command that repeats it. `options` are those given to `push_model`."""
    try:
        yield
    except HubError as error:
        command = ["hf-ner", "push", str(folder), repo_id]
        command += ["--revision", str(options["revision"])] if options.get("revision") else []
        command += ["--public"] if options.get("private") is False else []
        command += [f"--{flag}" for flag in ("overwrite_card", "allow_public_words") if options.get(flag)]
        raise HubError(f"{error}\nTo try again: {shlex.join(command)}") from error


@contextmanager
def _asking_hub(failure: str) -> Iterator[None]:
    try:
        yield
    except NerError:
        raise
    except RevisionNotFoundError as error:
        raise NerError("The repo has no such branch or pull request. Check --revision, or leave it out.") from error
    except Exception as error:  # The client lets its HTTP library's own errors through.
        raise HubError(f"{failure}: {error}") from error


def _check_metadata(api: HfApi, language: str | None, license: str | None) -> None:
    """Asks the Hub itself. In huggingface_hub 1, `ModelCard.validate` would ignore HF_ENDPOINT."""
    if not (language or license):
        return
    metadata = ModelCardData(language=cards.language_codes(language), license=license)
    request = {"repoType": "model", "content": f"---\n{metadata.to_yaml()}\n---\n"}
    answer = get_session().post(f"{api.endpoint}/api/validate-yaml", json=request, headers={"Accept": "text/plain"})
    if answer.status_code == HTTPStatus.BAD_REQUEST:
        raise NerError(
            f"The Hub takes ISO 639 codes as --language, and an id such as apache-2.0 as --license: {answer.text}"
        )
    answer.raise_for_status()


def _is_ref(revision: str | None) -> bool:
    return (revision or "").startswith("refs/")


def _public_words_refusal(reason: str) -> NerError:
    return NerError(
        f"{reason}, and this model holds its training words. They are pushed as hashes, but anyone can test a guess "
        "against those. Push to a private repo, or if the training text is no secret, add --allow_public_words "
        "(in Python, allow_public_words=True)."
    )
