"""The public functions, which import FastAPI only when they are called."""

import errno
import gc
import hashlib
import logging
import os
import socket
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hf_ner.extras import require
from hf_ner.inference.resuming import fingerprint
from hf_ner.inference.running import ModelOptions
from hf_ner.modeling.errors import NerError
from hf_ner.taggers.zero_shot import is_llm

from .access import OPEN_UP, TOKEN_VARIABLE, is_loopback

if TYPE_CHECKING:
    from fastapi import FastAPI

    from hf_ner.inference.running import Model

logger = logging.getLogger(__name__)

MAX_BODY_BYTES = 2_000_000
MAX_QUEUE_BYTES = 16_000_000


def serve(
    model: "Model",
    *,
    host: str = "127.0.0.1",
    port: int = 8000,
    allow_unauthenticated: bool = False,
    max_body_bytes: int = MAX_BODY_BYTES,
    max_queue_bytes: int = MAX_QUEUE_BYTES,
    **options: Any,
) -> None:
    """Serve a model over HTTP until Ctrl-C or SIGTERM, and then finish the requests that were accepted.

    It speaks Hugging Face's token-classification protocol and that of Label Studio's ML backends. If the environment
    has `HF_NER_TOKEN`, clients must send it.

    ```python
    hf_ner.serve("out", port=8080)
    ```

    Args:
        model: A model's folder, or its name on the Hub. In Python, also a pipeline or any `Tagger`.
        host: The address to listen on. One that other machines can reach needs a token in HF_NER_TOKEN.
        port: The port to listen on, or 0 for any free one.
        allow_unauthenticated: With no token, answer whoever can reach the server.
        max_body_bytes: A larger request gets 413.
        max_queue_bytes: When the unanswered requests add up to this, another gets 503.
        options: The other arguments of `create_app`, such as `min_score`.
    """
    uvicorn = require("uvicorn", "serve")
    is_reachable = allow_unauthenticated or bool(_token(options.get("token")))
    with _listen(host, port, is_reachable) as listener:  # A port in use shows before the model takes its time to load.
        app = create_app(
            model,
            allow_unauthenticated=allow_unauthenticated,
            max_body_bytes=max_body_bytes,
            max_queue_bytes=max_queue_bytes,
            **options,
        )
        address, port = listener.getsockname()[:2]
        logger.info("Serving at http://%s:%d. Ctrl-C stops it.", f"[{address}]" if ":" in address else address, port)
        # An access log would have whatever a client puts in a URL.
        config = uvicorn.Config(app, access_log=False, log_config=None, ws="none", proxy_headers=False)
        with _short_pauses():
            uvicorn.Server(config).run([listener])


def create_app(
    model: "Model",
    *,
    token: str | None = None,
    allow_unauthenticated: bool = False,
    max_body_bytes: int = MAX_BODY_BYTES,
    max_queue_bytes: int = MAX_QUEUE_BYTES,
    **options: Any,
) -> "FastAPI":
    """The ASGI app that `serve` runs, with the model loaded and warm. Mount it in your own, or give it to any server.

    ```python
    site = FastAPI()
    site.mount("/ner", hf_ner.create_app("out"))
    ```

    Args:
        model: A model's folder, its name on the Hub, a pipeline, or a `Tagger`, which up to four threads call at once.
        token: The secret that clients must send. The default is the environment's `HF_NER_TOKEN`.
        allow_unauthenticated: With no token, answer whoever can reach the app, and not only this machine.
        max_body_bytes: A larger request gets 413.
        max_queue_bytes: When the unanswered requests add up to this, another gets 503.
        options: The arguments of `ModelOptions`, such as `min_score`, and of `Rules`.
    """
    if is_llm(model):
        options.setdefault("reply_cache", "none")  # It would grow for as long as the server runs.
    running = ModelOptions.take(options)
    if options:
        raise NerError(f"The server has no option {min(options)}.")
    if min(max_body_bytes, max_queue_bytes) < 1:
        raise NerError("--max_body_bytes and --max_queue_bytes must be at least 1.")
    require(f"{__package__}.routes", "serve")
    from .guard import Policy
    from .routes import build_app

    policy = Policy(_token(token), allow_unauthenticated, max_body_bytes, max_queue_bytes)
    ner = running.pipeline(model, only_tags=True)
    return build_app(ner, _model_version(model, running), policy)


def _token(given: str | None) -> str:
    token = (os.environ.get(TOKEN_VARIABLE, "") if given is None else given).strip()
    if not (token.isascii() and token.isprintable()):
        raise NerError(f"{TOKEN_VARIABLE} must be printable ASCII, since clients send it in a header.")
    return token


def _listen(host: str, port: int, may_be_public: bool) -> socket.socket:
    if not 0 <= port <= 65535:
        raise NerError(f"--port must be between 0 and 65535, not {port}.")
    try:
        # IPv4 first, which is what most clients mean by `localhost`.
        family, *_, address = min(socket.getaddrinfo(host.strip("[]"), port, type=socket.SOCK_STREAM))
        if not (may_be_public or is_loopback(str(address[0]))):
            raise NerError(f"Other machines could reach --host {host}. {OPEN_UP}")
        listener = socket.create_server(address, family=family)
    except (OSError, UnicodeError) as error:
        if getattr(error, "errno", None) == errno.EADDRINUSE:
            raise NerError(f"Port {port} is in use. Stop what listens there, or choose another --port.") from None
        raise NerError(f"Cannot listen on --host {host!r} and --port {port}: {error}") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # asyncio sets it only on sockets of its own making.
    return listener


@contextmanager
def _short_pauses() -> Iterator[None]:
    """Keeps Python from stalling requests. These settings are the whole process's, so `create_app` leaves them."""
    interval = sys.getswitchinterval()
    sys.setswitchinterval(2e-4)  # The encoder needs the GIL after each operation, and would wait 5 ms for it.
    gc.freeze()  # A full collection would walk every object of torch and transformers.
    try:
        yield
    finally:
        gc.unfreeze()
        sys.setswitchinterval(interval)


def _model_version(model: "Model", running: ModelOptions) -> str:
    """Label Studio asks again for a task only when this has changed, as it does when a folder is trained anew."""
    if not isinstance(model, str | os.PathLike):
        return f"{type(model).__name__}-{os.urandom(4).hex()}"
    return f"{Path(model).absolute().name}-{hashlib.sha256(fingerprint(model, running).encode()).hexdigest()[:8]}"
