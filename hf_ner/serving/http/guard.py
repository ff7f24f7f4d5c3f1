"""What stands between a connection and the routes: access, limits, metrics, and errors that log no text."""

import asyncio
import json
import logging
import time
import traceback
from collections.abc import Mapping
from dataclasses import dataclass

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector
from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from hf_ner.modeling.errors import NerError
from hf_ner.taggers.chat import UnavailableError

from .access import OPEN_UP, TOKEN_VARIABLE, has_token, is_local
from .batching import LANE_BYTES

logger = logging.getLogger(__name__)

BODY_SECONDS = 30  # A stalled upload would keep its place in the queue, and hold up a shutdown, for ever.
_REQUEST_BYTES = 4_000  # what a request counts for in the queue, beside its body
_SHARE_FOR_LARGE = 0.75  # of the queue, so that documents never crowd sentences out
_HUNG_UP = 499  # nginx's status for it
# Any other path is the client's own text, which must not become a label.
_ROUTES = ("/", "/highlight", "/predict", "/setup", "/health", "/metrics")
_OPEN_METHODS = ("GET", "HEAD")
_ENCODER = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"))


class Json(JSONResponse):
    def render(self, content: object) -> bytes:
        """Half of a surrogate pair goes out as the escape that it came in as."""
        return _ENCODER.encode(content).encode(errors="backslashreplace")


def error_response(status: int, message: str, headers: Mapping[str, str] | None = None) -> Json:
    """In the form that Hugging Face's clients show."""
    return Json({"error": message}, status, headers)


def route_path(scope: Scope) -> str:
    """The path within the app, which may be mounted in another."""
    return scope["path"].removeprefix(scope.get("root_path", ""))


class Metrics:
    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self.requests = Counter("hf_ner_requests", "Requests that have ended.", ["route", "status"], registry=registry)
        self.seconds = Histogram("hf_ner_request_seconds", "The time to answer a POST.", registry=registry)
        sizes = [2**power for power in range(9)]
        self.batches = Histogram("hf_ner_batch_texts", "Texts per batch.", buckets=sizes, registry=registry)
        self.queue = Gauge("hf_ner_queue_bytes", "The size of the unanswered requests.", registry=registry)


@dataclass(frozen=True)
class Policy:
    """The arguments of `create_app` that say which requests get in."""

    token: str
    allow_unauthenticated: bool
    max_body_bytes: int
    max_queue_bytes: int

    def check_token(self, authorization: bytes) -> None:
        if self.token and not has_token(authorization, self.token):
            message = f"Send the server's {TOKEN_VARIABLE} in the header `Authorization: Bearer TOKEN`."
            raise HTTPException(401, message, {"WWW-Authenticate": "Bearer"})


class Guard:
    """ASGI middleware. It reads each body itself, so that a refusal comes before the rest has been sent."""

    def __init__(self, app: ASGIApp, policy: Policy, metrics: Metrics) -> None:
        self.app, self.policy, self.metrics = app, policy, metrics
        self.queued = 0  # bytes
        metrics.queue.set_function(lambda: self.queued)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self.app(scope, receive, send)
        start, status = time.perf_counter(), _HUNG_UP

        async def send_and_note(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        try:
            await self._admit(scope, receive, send_and_note)
        except Exception as error:
            response = _response_for(error)
            if status == _HUNG_UP:  # Nothing has been sent yet.
                await response(scope, receive, send_and_note)
        path = route_path(scope)
        self.metrics.requests.labels(path if path in _ROUTES else "other", status).inc()
        if scope["method"] == "POST" and status == 200:
            self.metrics.seconds.observe(time.perf_counter() - start)

    async def _admit(self, scope: Scope, receive: Receive, send: Send) -> None:
        policy, headers = self.policy, dict(scope["headers"])
        if not (policy.token or policy.allow_unauthenticated):
            address, port = scope.get("server") or (None, None)  # A Unix socket has no port.
            if not is_local(address if port else "localhost", headers.get(b"host", b""), headers.get(b"origin")):
                raise HTTPException(403, f"This server answers only its own machine, as localhost. {OPEN_UP}")
        if scope["method"] in _OPEN_METHODS:
            return await self.app(scope, receive, send)
        policy.check_token(headers.get(b"authorization", b""))
        self._check_room(int(headers.get(b"content-length", 0)), held=0)
        if headers.get(b"content-type", b"").partition(b";")[0].strip().lower() != b"application/json":
            raise HTTPException(415, "Send JSON, with the header `Content-Type: application/json`.")
        await self._answer(scope, receive, send)

    async def _answer(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Reads the body into the queue, runs the route, and cancels that if the client hangs up."""
        body, held, watcher = bytearray(), 0, None

        async def whole_body() -> Message:
            return {"type": "http.request", "body": bytes(body)}

        async def watch() -> None:
            if (await receive())["type"] == "http.disconnect":
                deadline.reschedule(0)

        try:
            async with asyncio.timeout(BODY_SECONDS) as deadline:
                while (message := await receive())["type"] == "http.request":
                    body += message.get("body", b"")
                    needed = self._check_room(len(body), held)
                    self.queued, held = self.queued + needed - held, needed
                    if not message.get("more_body"):
                        deadline.reschedule(None)
                        watcher = asyncio.create_task(watch())
                        return await self.app(scope, whole_body, send)
        except TimeoutError:
            if not watcher:
                raise HTTPException(408, f"The body did not arrive within {BODY_SECONDS} seconds.") from None
            if not deadline.expired():  # It is the tagger's own.
                raise
        finally:
            self.queued -= held
            if watcher:
                watcher.cancel()

    def _check_room(self, size: int, held: int) -> int:
        """What a body of `size` bytes takes of the queue, where its request has `held` bytes already."""
        policy, needed = self.policy, size + _REQUEST_BYTES
        if size > policy.max_body_bytes:
            limit = f"The body is over the limit of {policy.max_body_bytes:,} bytes."
            raise HTTPException(413, f"{limit} Send less at a time, or raise --max_body_bytes.")
        others, share = self.queued - held, 1 if size <= LANE_BYTES[0] else _SHARE_FOR_LARGE
        if others and others + needed > share * policy.max_queue_bytes:
            raise HTTPException(503, "The queue is full. Try again in a moment.", {"Retry-After": "1"})
        return needed


def _response_for(error: Exception) -> Json:
    if isinstance(error, HTTPException):
        return error_response(error.status_code, error.detail, error.headers)
    if isinstance(error, UnavailableError):  # Its message may quote that server, about another client's text.
        logger.error("The server at --base_url is failing. `hf-ner predict` with the same flags says why.")
        return error_response(502, "The language model's server is failing. Try again later.")
    if isinstance(error, NerError):
        return error_response(422, str(error))
    # The message is left out, as it may quote the text. The frames hold only source code.
    name = type(error).__name__
    logger.error("A request failed with %s:\n%s", name, "".join(traceback.format_tb(error.__traceback__)).rstrip())
    return error_response(500, f"The server failed with {name}. Its log says where.")
