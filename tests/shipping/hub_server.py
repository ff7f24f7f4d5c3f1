"""As much of the Hub's HTTP API as pushing and loading a model take, on loopback."""

import base64
import hashlib
import json
import re
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

TOKEN = "hf_secretTokenOfTheTests"


@dataclass
class Repo:
    private: bool
    files: dict = field(default_factory=dict)

    @property
    def commit(self):
        return hashlib.sha1(repr(sorted(self.files.items())).encode()).hexdigest()


class Hub(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.repos = {}
        self.refuses_commits = False


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body, path = self.rfile.read(int(self.headers["Content-Length"])), urlsplit(self.path).path
        if path == "/api/validate-yaml":
            return self.reply({})
        if self.headers["Authorization"] != f"Bearer {TOKEN}":
            return self.reply({"error": "Invalid credentials"}, 401)
        if path == "/api/repos/create":
            request = json.loads(body)
            name = f"{request.get('organization') or 'me'}/{request['name']}"
            private = request.get("private") or request.get("visibility") == "private"
            self.server.repos.setdefault(name, Repo(bool(private)))
            return self.reply({"url": f"{self.server.url}/{name}"})
        name, action = re.fullmatch(r"/api/models/(.+)/(preupload|commit)/main", path).groups()
        if action == "preupload":
            files = json.loads(body)["files"]
            return self.reply({"files": [file | {"uploadMode": "regular", "shouldIgnore": False} for file in files]})
        if self.server.refuses_commits:
            return self.reply({"error": "Storage quota exceeded"}, 403)
        repo = self.server.repos[name]
        for line in map(json.loads, body.splitlines()):
            if line["key"] == "file":
                repo.files[line["value"]["path"]] = base64.b64decode(line["value"]["content"])
        return self.reply({"commitUrl": f"{self.server.url}/{name}/commit/{repo.commit}", "commitOid": repo.commit})

    def do_GET(self):
        pattern = r"/(?:api/models/)?([^/]+/[^/]+)(?:/(resolve|tree|revision)/[^/]+/?(.*))?"
        match = re.fullmatch(pattern, unquote(urlsplit(self.path).path))
        if not match or (repo := self.server.repos.get(match[1])) is None:
            return self.reply({}, 404, {"X-Error-Code": "RepoNotFound"})
        name, action, path = match.groups()
        commit = {"X-Repo-Commit": repo.commit}
        if action == "resolve" and path in repo.files:
            return self.reply(repo.files[path], 200, commit | {"ETag": hashlib.sha1(repo.files[path]).hexdigest()})
        if path:
            return self.reply({}, 404, commit | {"X-Error-Code": "EntryNotFound"})
        if action == "tree":
            entries = [
                {"type": "file", "path": file, "size": len(data), "oid": "0"} for file, data in repo.files.items()
            ]
            return self.reply(entries)
        siblings = [{"rfilename": file} for file in repo.files]
        return self.reply(
            {"id": name, "sha": repo.commit, "siblings": siblings, "pipeline_tag": "token-classification"}
        )

    do_HEAD = do_GET

    def reply(self, content, status=200, headers=None):
        body = content if isinstance(content, bytes) else json.dumps(content).encode()
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **(headers or {})}.items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def log_message(self, *args):
        pass
