"""The FastAPI app: what each route takes and returns."""

import asyncio
import hashlib
import logging
import re
from base64 import b64encode
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import lru_cache
from importlib.resources import files
from typing import Annotated, Any, Literal

from fastapi import Body, Depends, FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import HTMLResponse
from fastapi.security import HTTPBearer
from fastapi_offline import FastAPIOffline
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest
from pydantic import BaseModel, Field, ValidationError
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Receive, Scope, Send

from hf_ner.evaluation.highlight import highlight
from hf_ner.modeling.entities import Recognizer
from hf_ner.modeling.errors import NerError
from hf_ner.version import __version__

from . import label_studio
from .batching import Batcher
from .guard import Guard, Json, Metrics, Policy, error_response, route_path

logger = logging.getLogger(__name__)

_EXAMPLE = "Ada Lovelace left Oslo."


class Parameters(BaseModel, extra="forbid"):
    aggregation_strategy: Literal["none", "simple", "first", "average", "max"] | None = Field(
        None, description="`none` gives a flat model's tag for each word. The others all give whole entities."
    )
    ignore_labels: list[str] | None = Field(None, description="Types or tags to leave out.", fail_fast=True)
    min_score: float | None = Field(None, ge=0, le=1, description="Leave out entities that score less.")
    stride: int | None = Field(None, description="Has no effect: a text of any length is read whole.", exclude=True)


class Query(BaseModel, json_schema_extra={"examples": [{"inputs": _EXAMPLE}]}):
    inputs: str | Annotated[list[str], Field(fail_fast=True)]
    parameters: Parameters | None = None


class Entity(BaseModel, extra="allow"):
    """Offsets count Unicode code points, and `end` is exclusive."""

    entity_group: str | None = Field(None, description="The type.")
    entity: str | None = Field(None, description="A word's tag, in place of that, under the strategy `none`.")
    score: float
    word: str
    start: int
    end: int
    fragments: list[tuple[int, int]] | None = Field(None, description="The parts of a discontinuous entity.")


class Error(BaseModel):
    error: str


class Task(BaseModel):
    data: dict[str, Any]


class Tasks(BaseModel):
    tasks: list[Task] = Field(fail_fast=True)
    label_config: str


@dataclass
class Shortcut:
    """Middleware that hands a valid `POST /` straight to its route, which saves two thirds of the app's time."""

    app: ASGIApp
    route: Callable[[Query], Awaitable[Response]]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope.get("method") != "POST" or route_path(scope) != "/":
            return await self.app(scope, receive, send)
        try:
            query = Query.model_validate_json((await receive())["body"])  # `Guard` gives it whole, and again if asked.
        except ValidationError:
            return await self.app(scope, receive, send)
        response = await self.route(query)
        await response(scope, receive, send)


def build_app(ner: Recognizer, model_version: str, policy: Policy) -> FastAPI:
    metrics = Metrics()
    batcher = Batcher(ner, metrics.batches.observe)
    app = FastAPIOffline(  # It serves Swagger UI's files itself.
        title="hf-ner",
        version=__version__,
        redoc_url=None,
        swagger_ui_parameters={"validatorUrl": None},
        default_response_class=Json,
        responses={"4XX": {"model": Error}, "5XX": {"model": Error}},
        exception_handlers={HTTPException: _refused, RequestValidationError: _invalid},
        telemetry={"logs": False, "tracing": False, "metrics": False},  # These record messages and URLs.
    )
    # `Guard` checks the token of every POST. This only says so in the OpenAPI document.
    with_token: dict[str, Any] = {"security": [{"HTTPBearer": []}]}

    @app.post("/", response_model=list[Entity] | list[list[Entity]], openapi_extra=with_token)
    async def tag(query: Query) -> Response:
        """Hugging Face's token classification. A text gives a list of entities, and a list gives a list of those."""
        options = query.parameters.model_dump(exclude_none=True) if query.parameters else {}
        if isinstance(query.inputs, str):
            return Json((await batcher.tag([query.inputs], options))[0])
        return Json(await batcher.tag(query.inputs, options))

    @app.post("/highlight", openapi_extra=with_token)
    async def tag_and_highlight(inputs: Annotated[str, Body(embed=True, examples=[_EXAMPLE])]) -> Response:
        """A text's `entities`, and as `html` the text with them marked."""
        (entities,) = await batcher.tag([inputs], {})
        return Json({"entities": entities, "html": await asyncio.to_thread(lambda: highlight(inputs, entities).html())})

    @app.get("/health")
    async def health() -> dict[str, str]:
        """It answers once the model is loaded and warm."""
        return {"status": "UP"}

    @app.get("/metrics", response_class=Response, dependencies=[Depends(HTTPBearer(auto_error=False))])
    async def read_metrics(request: Request) -> Response:
        """Metrics for Prometheus."""
        policy.check_token(request.headers.get("authorization", "").encode("latin-1"))
        return Response(generate_latest(metrics.registry), media_type=CONTENT_TYPE_PLAIN_0_0_4)

    @app.get("/", include_in_schema=False)
    async def page() -> Response:
        return _page()

    schema = ner.tagger.schema
    types = list(dict.fromkeys([*schema.labels, *schema.parents.values()]))
    warn_once = lru_cache(maxsize=64)(logger.warning)  # Label Studio calls /setup before each prediction.

    @app.post("/setup", tags=["Label Studio"], openapi_extra=with_token)
    async def setup(config: Annotated[str, Body(embed=True, alias="schema")]) -> dict[str, str]:
        """Checks that a project's labelling config suits the model."""
        try:
            controls = label_studio.read_controls(config, types)
        except NerError as error:
            warn_once("Label Studio: %s", str(error))  # It shows only the status.
            raise
        if missing := [name for name in schema.labels if not any(name in control.labels for control in controls)]:
            warn_once("Label Studio: the project has no label for %s, which it will not be sent.", ", ".join(missing))
        return {"model_version": model_version}

    @app.post("/predict", tags=["Label Studio"], openapi_extra=with_token)
    async def predict(query: Tasks) -> Response:
        """A prediction for each task, as `results`."""
        controls = label_studio.read_controls(query.label_config, types)
        texts = list(dict.fromkeys(control.text_of(task.data) for task in query.tasks for control in controls))
        found = dict(zip(texts, await batcher.tag(texts, {}), strict=True))
        results = [label_studio.prediction(controls, task.data, found) for task in query.tasks]
        return Json({"results": [result | {"model_version": model_version} for result in results]})

    app.add_middleware(Shortcut, tag)
    app.add_middleware(Guard, policy, metrics)
    return app


def _page() -> Response:
    """Its policy lets the browser run only its own script, and reach only this server."""
    page = (files(__package__) / "page.html").read_text(encoding="utf-8")
    (script,) = re.findall("<script>(.*)</script>", page, re.DOTALL)
    digest = b64encode(hashlib.sha256(script.encode()).digest()).decode()
    allowed = f"script-src 'sha256-{digest}'; style-src 'unsafe-inline'; connect-src 'self'; img-src data:"
    policy = f"default-src 'none'; {allowed}; form-action 'none'; frame-ancestors 'none'"
    return HTMLResponse(page, headers={"Content-Security-Policy": policy})


async def _refused(request: Request, error: HTTPException) -> Response:
    return error_response(error.status_code, error.detail, error.headers)


async def _invalid(request: Request, error: RequestValidationError) -> Response:
    first = error.errors()[0]
    if first["type"] == "json_invalid":
        return error_response(400, f"The body is not JSON: {first['ctx']['error']} at character {first['loc'][1]}.")
    if first["loc"][1:2] == ("inputs",) and len(first["loc"]) > 2:  # one error for each form that it may have
        return error_response(422, "inputs: Input should be a string or a list of strings.")
    return error_response(422, f"{'.'.join(map(str, first['loc'][1:])) or 'body'}: {first['msg']}.")
