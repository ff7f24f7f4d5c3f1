"""A loopback stand-in for a server that speaks OpenAI's chat protocol, with a dictionary for a model.

```python
with LlmServer({"Oslo": "LOC"}) as server:
    server.script += [failure(429, headers={"Retry-After": "1"}), completion("Sorry!")]
    hf_ner.load("openai:any", types="LOC", base_url=server.url)("Oslo")
```
"""

import json
import re
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple


class Response(NamedTuple):
    status: int | None  # None hangs up
    body: object = ""
    headers: dict | None = None


class Request(NamedTuple):
    body: dict
    headers: dict
    port: int  # the client's, which tells its connections apart

    @property
    def text(self):
        return self.body["messages"][-1]["content"]


def completion(content, finish_reason="stop", **fields):
    message = {"role": "assistant", "content": content, "refusal": None, **fields}
    choices = [{"index": 0, "message": message, "finish_reason": finish_reason}]
    usage = {"prompt_tokens": 100, "completion_tokens": 10, "total_tokens": 110}
    return Response(200, {"id": "1", "object": "chat.completion", "created": 0, "choices": choices, "usage": usage})


def mentions(*pairs):
    """The answer that lists each text with its type."""
    entities = [{"text": text, "type": label} for text, label in pairs]
    return completion(json.dumps({"entities": entities}, ensure_ascii=False))


def failure(status, message="Something went wrong.", code=None, headers=None):
    return Response(status, {"error": {"message": message, "code": code}}, headers)


class LlmServer(ThreadingHTTPServer):
    """Answers with those of `names` that are in the text, if their type was asked for.

    Attributes:
        script: Responses to give first, one to each request.
        hook: Is called with each request, and may return a response in place of the usual one.
        requests: Every chat request so far.
        models: What it lists as its models.
        listings: Responses to give first when it is asked for those.
    """

    request_queue_size = 128

    def __init__(self, names=None, port=0):
        super().__init__(("127.0.0.1", port), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.names, self.script, self.requests, self.models = dict(names or {}), [], [], ["stand-in"]
        self.hook, self.listings = lambda request: None, []

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.005,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def respond(self, request):
        self.requests.append(request)
        with suppress(IndexError):
            return self.script.pop(0)
        if response := self.hook(request):
            return response
        prompt = request.body["messages"][0]["content"]
        names = sorted((name for name, label in self.names.items() if f"- {label}" in prompt), key=len, reverse=True)
        found = re.findall(rf"(?a)(?<!\w)(?:{'|'.join(map(re.escape, names))})(?!\w)", request.text) if names else []
        return mentions(*((name, self.names[name]) for name in found))


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        usual = Response(200, {"object": "list", "data": [{"id": name} for name in self.server.models]})
        self._send(self.server.listings.pop(0) if self.server.listings else usual)

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        request = Request(body, {name.lower(): value for name, value in self.headers.items()}, self.client_address[1])
        self._send(self.server.respond(request) if self.path == "/v1/chat/completions" else failure(404, "Not found"))

    def _send(self, response):
        if response.status is None:
            return
        body = (response.body if isinstance(response.body, str) else json.dumps(response.body)).encode()
        with suppress(ConnectionError):
            self.send_response(response.status)
            for name, value in {"Content-Type": "application/json", **(response.headers or {})}.items():
                self.send_header(name, value)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

    def log_message(self, *_):
        pass
