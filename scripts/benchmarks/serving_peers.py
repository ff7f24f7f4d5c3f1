"""The stock pipeline behind FastAPI or LitServe, answering `POST /tag`, for `serving.py`."""

import argparse
import os
import socket
from typing import Any

import litserve
import uvicorn
from fastapi import FastAPI, Request
from fastapi.responses import JSONResponse

SORTED_BATCH = 8  # The pipeline pads, so it is fastest on a few texts of like length.


def load(folder: str, dtype: str) -> Any:
    from transformers import pipeline

    return pipeline("ner", folder, aggregation_strategy="simple", dtype=dtype, device="cpu")


def plain(entities: list[dict[str, Any]]) -> list[dict[str, Any]]:
    return [entity | {"score": float(entity["score"])} for entity in entities]


def run_fastapi(args: argparse.Namespace) -> None:
    """Each worker tags in its event loop, which spares it a thread pool, and has its own share of the connections."""
    app, ner = FastAPI(), load(args.folder, args.dtype)

    @app.post("/tag")
    async def tag(request: Request) -> JSONResponse:
        return JSONResponse(plain(ner((await request.json())["inputs"])))

    @app.get("/health")
    async def health() -> None:
        pass

    listeners = [socket.create_server(("127.0.0.1", args.port), reuse_port=True) for _ in range(args.workers)]
    while len(listeners) > 1 and os.fork():
        listeners.pop()
    uvicorn.Server(uvicorn.Config(app, log_level="warning")).run(listeners[-1:])


class Api(litserve.LitAPI):
    def __init__(self, args: argparse.Namespace) -> None:
        super().__init__(max_batch_size=args.batch_size, batch_timeout=0.01, api_path="/tag")
        self.args = args

    def setup(self, device: str) -> None:
        self.ner = load(self.args.folder, self.args.dtype)

    def decode_request(self, request: dict[str, str]) -> str:
        return request["inputs"]

    def predict(self, texts: list[str]) -> list[list[dict[str, Any]]]:
        by_length = sorted(texts, key=len)
        found = dict(zip(by_length, self.ner(by_length, batch_size=SORTED_BATCH), strict=True))
        return [plain(found[text]) for text in texts]


def run_litserve(args: argparse.Namespace) -> None:
    server = litserve.LitServer(Api(args), "cpu", workers_per_device=args.workers, timeout=False, fast_queue=True)
    server.run("127.0.0.1", args.port, num_api_servers=1, log_level="warning", generate_client_file=False)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("server", choices=["FastAPI", "LitServe"])
    parser.add_argument("folder")
    parser.add_argument("--dtype", required=True)
    for name in ("--port", "--workers", "--batch_size"):
        parser.add_argument(name, type=int, required=True)
    arguments = parser.parse_args()
    (run_fastapi if arguments.server == "FastAPI" else run_litserve)(arguments)
