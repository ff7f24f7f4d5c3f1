"""As much of the Hub's HTTP API as pushing and loading a model take, on loopback."""

import base64
import hashlib
import json
import re
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

import yaml

TOKEN, READ_ONLY_TOKEN = "hf_secretTokenOfTheTests", "hf_readOnly"
LICENCES = {"apache-2.0", "mit", "cc-by-4.0", "other"}


@dataclass
class Repo:
    private: bool
    files: dict = field(default_factory=dict)
    # The files of each branch and pull request besides main.
    revisions: dict = field(default_factory=dict)
    commits: int = 0

    def at(self, revision):
        every = {"main": self.files, **self.revisions}
        return (every | {checksum(files): files for files in every.values()}).get(revision)


def checksum(files):
    return hashlib.sha1(repr(sorted(files.items())).encode()).hexdigest()


class Hub(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.repos = {}
        # Like a full quota, this lets through a commit that has only small files.
        self.refuses_weights = False


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body, path = self.rfile.read(int(self.headers["Content-Length"])), urlsplit(self.path).path
        if path == "/api/validate-yaml":
            return self.validate(json.loads(body)["content"])
        if self.headers["Authorization"] == f"Bearer {READ_ONLY_TOKEN}":
            return self.reply({"error": "You have read access but not the required permissions"}, 403)
        if self.headers["Authorization"] != f"Bearer {TOKEN}":
            return self.reply({"error": "Invalid credentials"}, 401)
        if path == "/api/repos/create":
            request = json.loads(body)
            name = f"{request.get('organization') or 'me'}/{request['name']}"
            private = request.get("private") or request.get("visibility") == "private"
            self.server.repos.setdefault(name, Repo(bool(private)))
            return self.reply({"url": f"{self.server.url}/{name}"})
        name, action, revision = re.fullmatch(
            r"/api/models/(.+)/(preupload|commit|branch)/(.+)", unquote(path)
        ).groups()
        repo = self.server.repos[name]
        if action == "branch":
            if revision.startswith("refs/"):
                return self.reply({"error": "Invalid reference for a branch"}, 400)
            if repo.at(revision) is not None:
                return self.reply({"error": "Reference already exists"}, 409)
            repo.revisions[revision] = dict(repo.files)
            return self.reply({})
        if repo.at(revision) is None:
            return self.reply({"error": "Invalid rev id"}, 404, {"X-Error-Code": "RevisionNotFound"})
        if action == "preupload":
            files = json.loads(body)["files"]
            return self.reply({"files": [file | {"uploadMode": "regular", "shouldIgnore": False} for file in files]})
        return self.commit(name, repo.at(revision), [json.loads(line) for line in body.splitlines()])

    def commit(self, name, files, lines):
        if self.server.refuses_weights and any(line["value"].get("path", "").endswith("tensors") for line in lines):
            return self.reply({"error": "Storage quota exceeded"}, 403)
        for line in lines:
            if line["key"] == "file":
                files[line["value"]["path"]] = base64.b64decode(line["value"]["content"])
            elif line["key"] == "deletedFile":
                del files[line["value"]["path"]]
        self.server.repos[name].commits += 1
        commit = checksum(files)
        return self.reply({"commitUrl": f"{self.server.url}/{name}/commit/{commit}", "commitOid": commit})

    def validate(self, card):
        metadata = (yaml.safe_load(card.split("---")[1]) if card.startswith("---") else None) or {}
        errors = [f"{code} is not an ISO 639 code" for code in metadata.get("language", []) if len(code) > 3]
        errors += [f"{name} is not a licence" for name in [metadata.get("license", "mit")] if name not in LICENCES]
        self.reply({"errors": [{"message": error} for error in errors]}, 400 if errors else 200)

    def do_GET(self):
        pattern = r"/(?:api/models/)?([^/]+/[^/]+)(?:/(resolve|tree|revision)/([^/]+)/?(.*))?"
        match = re.fullmatch(pattern, urlsplit(self.path).path)
        if not match or (repo := self.server.repos.get(match[1])) is None:
            return self.reply({}, 404, {"X-Error-Code": "RepoNotFound"})
        name, action, revision, path = map(unquote, match.groups(""))
        if (files := repo.at(revision or "main")) is None:
            return self.reply({}, 404, {"X-Error-Code": "RevisionNotFound"})
        commit = {"X-Repo-Commit": checksum(files)}
        if action == "resolve" and path in files:
            return self.reply(files[path], 200, commit | {"ETag": hashlib.sha1(files[path]).hexdigest()})
        if path:
            return self.reply({}, 404, commit | {"X-Error-Code": "EntryNotFound"})
        if action == "tree":
            return self.reply([{"type": "file", "path": file, "size": len(files[file]), "oid": "0"} for file in files])
        info = {"id": name, "sha": checksum(files), "private": repo.private, "pipeline_tag": "token-classification"}
        return self.reply(info | {"siblings": [{"rfilename": file} for file in files]})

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
