"""A server that speaks OpenAI's chat protocol: requests, waiting and retrying, and keeping the key to it alone."""

import json
import logging
import os
import random
import re
import time
from collections.abc import Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime
from threading import Event
from typing import TYPE_CHECKING, Any, NamedTuple
from urllib.parse import urlsplit

from hf_ner.extras import require
from hf_ner.modeling.errors import NerError

if TYPE_CHECKING:
    from openai import APIError, OpenAI

logger = logging.getLogger(__name__)

KEY_VARIABLE = "OPENAI_API_KEY"
FIRST_BACKOFF = 0.5  # Seconds. It doubles with each retry, and all of them span two minutes.
_QUICK_RETRIES, _RETRIES, _ASKED_RETRIES = 3, 8, 50
_LONGEST_WAIT = 3600
# Some models refuse each of these, in such words. The request works without them, so it is sent again.
_OPTIONAL = {
    "temperature": re.compile("temperature"),
    "max_completion_tokens": re.compile("max_(completion_|new_)?tokens|output tokens|(in|for) the (completion|output)"),
    "response_format": re.compile("response.format|json.schema|structured.output", re.IGNORECASE),
}
_TOO_LONG = re.compile("context[ _](length|size|window)|too (long|large)|maximum model length", re.IGNORECASE)
_FILTERED = re.compile("content[ _](filter|policy|management)|invalid_prompt|moderation", re.IGNORECASE)
# These may be about the text and not about the server. llama.cpp answers 500 to output that it cannot parse.
_ABOUT_ONE_TEXT = (400, 403, 408, 413, 422, 500)


class UnavailableError(NerError):
    """The server is down or turns everything away, through no fault of the text."""


class UnansweredError(Exception):
    """One text got no usable answer, though others may. The message says why, and holds no key."""


class TooLongError(UnansweredError):
    """A shorter text may do."""


class RequestError(UnansweredError):
    """The server gave an error, which may be one that it gives to every text."""


class Reply(NamedTuple):
    content: str
    finish_reason: str
    prompt_tokens: int = 0
    completion_tokens: int = 0


class ChatServer:
    """One model at one address. Threads share it, and all of them wait when the server tells one to."""

    def __init__(self, base_url: str, model: str, extra_body: dict[str, Any], api_key: str | None = None) -> None:
        self.base_url, self.model, self.extra_body = _checked_url(base_url), model, extra_body
        if reserved := extra_body.keys() & {"model", "messages", "stream"}:
            raise NerError(f"--extra_body cannot set {min(reserved)}.")
        self._key = (os.environ.get(KEY_VARIABLE, "") if api_key is None else api_key).strip()
        if not re.fullmatch("[!-~]*", self._key):
            raise NerError(f"The key in {KEY_VARIABLE} has a space or a character that is not ASCII. Copy it again.")
        self._openai = require("openai", "openai")
        self._clients = {os.getpid(): self._new_client()}
        self._headers = {} if self._key else {"Authorization": self._openai.Omit()}
        self._refused: set[str] = set()
        self._resume_at = 0.0
        self._has_answered = False

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy reads the key from its own environment, unless that key was passed over for this server."""
        api_key = None if self._key == os.environ.get(KEY_VARIABLE, "").strip() else ""
        return type(self), (self.base_url, self.model, self.extra_body, api_key)

    @property
    def _client(self) -> "OpenAI":
        """Each process has its own. Forked ones that shared an open connection would read each other's answers."""
        if (process := os.getpid()) not in self._clients:
            self._clients[process] = self._new_client()
        return self._clients[process]

    def _new_client(self) -> "OpenAI":
        # A redirect, or a proxy that can read the request, would take the text to where the user did not send it.
        http = self._openai.DefaultHttpxClient(follow_redirects=False, trust_env=self.base_url.startswith("https"))
        # The client's own retries pause only one thread, and go on after the caller has stopped.
        return self._openai.OpenAI(base_url=self.base_url, api_key=self._key or "-", http_client=http, max_retries=0)

    def served_model(self) -> list[Any] | None:
        """What the server lists of the model, if it can be asked. llama.cpp answers to any name, with what it has."""
        with suppress(self._openai.APIError, ValueError, LookupError, TypeError, AttributeError):
            models = json.loads(self._listing())["data"]
            own = [model for model in models if len(models) == 1 or model["id"] == self.model]
            return [[model["id"], model.get("root"), model.get("meta")] for model in own]
        return None

    def _listing(self, retries: int = 0) -> str:
        """Waits for a server that is loading its model, which may not be the one that it had before."""
        try:
            return self._client.models.with_raw_response.list(extra_headers=self._headers, timeout=10).text
        except self._openai.APIError as error:
            if _status(error) != 503 or (wait := self._wait_after(error, retries)) is None:
                raise
        time.sleep(wait)
        return self._listing(retries + 1)

    def complete(self, messages: list[Any], parameters: Mapping[str, Any], stop: Event) -> Reply:
        """Raises `UnansweredError` if the fault may lie with this text, and else `UnavailableError`."""
        retries = 0
        while not stop.is_set():
            if (pause := self._resume_at - time.monotonic()) > 0:
                stop.wait(pause)
                continue
            body = {name: value for name, value in parameters.items() if name not in self._refused} | self.extra_body
            try:
                response = self._client.chat.completions.with_raw_response.create(
                    model=self.model,
                    messages=messages,
                    extra_body={name: value for name, value in body.items() if value is not None},
                    extra_headers=self._headers,
                )
                self._raise_error_in_body(response.http_response)
            except self._openai.APIError as error:
                if self._gives_up_parameter(error, body):
                    continue
                wait, failure = self._wait_after(error, retries), self._failure(error)
            else:
                self._has_answered = True
                return _reply(response.text)
            if wait is None:
                raise failure  # Out here, the client's error with all that the server said is not attached to it.
            retries += 1
            stop.wait(wait)
        raise NerError("The run has stopped.")

    def _raise_error_in_body(self, response: Any) -> None:
        """A gateway may send status 200 while it waits, and then an error with the true status as its code."""
        with suppress(ValueError, LookupError, TypeError, AttributeError, RecursionError):
            if (body := response.json())["error"] and not body.get("choices"):
                error = self._openai.APIStatusError("", response=response, body=body["error"])
                error.status_code = int(error.code) if re.fullmatch(r"[45]\d\d", error.code or "") else 500
                raise error

    def _gives_up_parameter(self, error: "APIError", body: Mapping[str, Any]) -> bool:
        for name in body.keys() & _OPTIONAL.keys() - self.extra_body.keys():
            # llama.cpp's kin refuse a schema with 500. Its other such errors quote the reply, which may hold any word.
            statuses = (400, 422, 500) if name == "response_format" else (400, 422)
            if _status(error) in statuses and _OPTIONAL[name].search(_words_of(error)):
                if name not in self._refused:
                    self._refused.add(name)
                    logger.info("%s does not take the request's %s, so it is left out.", self.model, name)
                return True
        return False

    def _wait_after(self, error: "APIError", retries: int) -> float | None:
        """The seconds until another try, or None if there is to be none."""
        status, asked = _status(error), _retry_after(error)
        if status is not None and status < 500 and status not in (408, 409, 429):
            return None
        # A wrong address should show at once, and a text that hangs or crashes the model should not hold up the rest.
        is_quick = status == 500 or self._timed_out(error) or (status is None and not self._has_answered)
        limit = _ASKED_RETRIES if asked else _QUICK_RETRIES if is_quick else _RETRIES
        if retries >= limit or error.code == "insufficient_quota":
            return None
        if not asked:
            return FIRST_BACKOFF * 2**retries * random.uniform(0.75, 1)
        if asked > _LONGEST_WAIT:
            return None
        resume_at = time.monotonic() + asked
        if resume_at > max(self._resume_at, time.monotonic()) + 5:
            logger.info("%s asks for a pause of %.0f seconds.", self.base_url, asked)
        self._resume_at = max(self._resume_at, resume_at)
        return asked

    def _timed_out(self, error: "APIError") -> bool:
        return isinstance(error, self._openai.APITimeoutError)

    def _failure(self, error: "APIError") -> Exception:
        status, words = _status(error), _words_of(error)
        said = f"{self.base_url} answered {status}: {self._without_key(words)!r}"
        if self._timed_out(error):
            return RequestError(f"{self.base_url} did not answer in time. Check the address, or lower --concurrency")
        if status in _ABOUT_ONE_TEXT:
            if status == 413 or _TOO_LONG.search(words):
                return TooLongError(said)
            return UnansweredError(said) if _FILTERED.search(f"{error.code} {words}") else RequestError(said)
        if status is None:
            reason = self._without_key(str(error.__cause__ or error))
            message = f"{self.base_url} cannot be reached: {reason}. Start the server, or correct --base_url."
        elif status == 401:
            problem = "refused the key" if self._key else "needs a key"
            message = f"{self.base_url} {problem}. Put this server's key in the variable {KEY_VARIABLE}."
        elif status < 400:
            message = f"{self.base_url} redirects elsewhere, and no text follows. Give the final --base_url."
        elif status in (404, 405):
            message = f"{said}. Check the name {self.model!r}, and --base_url, which mostly ends in /v1."
        elif asked := _retry_after(error):
            message = f"{said}. It asks for a pause of {asked:,.0f} seconds."
        else:
            message = f"{said}. Try again later."
        return UnavailableError(message)

    def _without_key(self, message: str) -> str:
        """One short line. A server may echo the key, or a part of it."""
        size = min(8, len(self._key))
        parts = {self._key[start : start + size] for start in range(len(self._key) - size + 1)} if size else set()
        words = ["***" if any(part in word for part in parts) else word for word in message[:2000].split()]
        return "".join(filter(str.isprintable, " ".join(words)))[:300].rstrip(".")


def _checked_url(url: str) -> str:
    """Messages show the address, so it may hold no secret."""
    if "@" in url or "?" in url:
        raise NerError(f"--base_url cannot hold a password or a query. Put the key in the variable {KEY_VARIABLE}.")
    with suppress(ValueError):
        parts = urlsplit(url.strip())
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0:
            return parts.geturl().rstrip("/").removesuffix("/chat/completions")
    raise NerError("--base_url must be a whole address, such as http://127.0.0.1:8080/v1.")


def _status(error: "APIError") -> int | None:
    return getattr(error, "status_code", None)


def _words_of(error: "APIError") -> str:
    if not isinstance(body := error.body, dict):
        return str(body or "")
    if isinstance(metadata := body.get("metadata"), dict) and metadata.get("raw"):  # OpenRouter quotes its provider.
        return str(metadata["raw"])
    return str(body.get("message", body))


def _retry_after(error: "APIError") -> float | None:
    """The seconds that the server asks for, as a number or as a date."""
    headers = getattr(getattr(error, "response", None), "headers", {})
    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1)):
        with suppress(KeyError, ValueError):
            return max(0, float(headers[name]) * unit)
    with suppress(KeyError, ValueError):
        return max(0, parsedate_to_datetime(headers["retry-after"]).timestamp() - time.time())
    return None


def _reply(body: str) -> Reply:
    """Whatever is not a chat completion has no content, and so counts as malformed."""
    tokens = 0, 0
    with suppress(ValueError, LookupError, TypeError, AttributeError, RecursionError):
        completion = json.loads(body)
        usage = completion.get("usage") or {}
        tokens = int(usage.get("prompt_tokens") or 0), int(usage.get("completion_tokens") or 0)
        choice = completion["choices"][0]
        message = choice.get("message") or {}
        content = message.get("content") or ""
        if isinstance(content, list):
            content = "".join(part["text"] for part in content if part["type"] == "text")
        # Some servers take JSON that no reasoning precedes for the reasoning itself.
        reasoning = str(message.get("reasoning_content") or message.get("reasoning")).strip()
        if not str(content).strip() and reasoning.startswith("{") and reasoning.endswith("}"):
            content = reasoning
        return Reply(str(content), "refusal" if message.get("refusal") else str(choice.get("finish_reason")), *tokens)
    return Reply("", "error", *tokens)
