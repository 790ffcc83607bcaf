"""A local stand-in for the Hugging Face Hub, with the replies that huggingface_hub reads."""

import base64
import hashlib
import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

from huggingface_hub import constants

COMMIT = "c0" * 20


def digest(data):
    return hashlib.sha1(data).hexdigest()


class Hub(BaseHTTPRequestHandler):
    def route(self):
        """The repository's name, the verb, and any file name."""
        self.server.requests.append(self.path)
        path = unquote(urlsplit(self.path).path).removeprefix("/api")
        parts = path.removeprefix("/datasets").removeprefix("/models").split("/", 5)
        parts += [""] * (6 - len(parts))
        return "/".join(parts[1:3]), parts[3], parts[5]

    def do_GET(self):
        name, verb, file = self.route()
        files = self.server.repositories.get(name)
        if files is None:
            self.reply({}, 404, {"X-Error-Code": "RepoNotFound"})
        elif verb == "tree":
            entries = ((path, len(data), digest(data)) for path, data in files.items())
            self.reply([{"type": "file", "path": p, "size": s, "oid": o} for p, s, o in entries])
        elif verb != "resolve":
            about = {"id": name, "sha": COMMIT, "private": name in self.server.private}
            self.reply(about | {"siblings": [{"rfilename": f} for f in files]})
        elif file in files:
            self.reply(
                files[file], 200, {"ETag": f'"{digest(files[file])}"', "X-Repo-Commit": COMMIT}
            )
        else:
            self.reply({}, 404, {"X-Error-Code": "EntryNotFound"})

    do_HEAD = do_GET

    def do_POST(self):
        name, verb, _ = self.route()
        body = self.rfile.read(int(self.headers["Content-Length"]))
        if name == "repos/create":
            asked = json.loads(body)
            name = f"{asked['organization']}/{asked['name']}"
            self.server.created.append(asked)
            is_private = asked.get("private") or asked.get("visibility") == "private"
            if is_private and name not in self.server.repositories:
                self.server.private.add(name)
            self.server.repositories.setdefault(name, {})
            self.reply({"url": f"{constants.ENDPOINT}/{name}"})
        elif verb == "preupload":
            mode = {"uploadMode": "regular", "shouldIgnore": False}
            self.reply({"files": [{"path": f["path"]} | mode for f in json.loads(body)["files"]]})
        elif verb == "commit":
            self.commit(self.server.repositories[name], map(json.loads, body.splitlines()))
            url = f"{constants.ENDPOINT}/{name}/commit/{COMMIT}"
            self.reply({"commitUrl": url, "commitOid": COMMIT})
        else:  # the check of a card's front matter
            self.reply({"errors": [], "warnings": []})

    def commit(self, files, operations):
        for operation in operations:
            value = operation["value"]
            if operation["key"] == "file":
                files[value["path"]] = base64.b64decode(value["content"])
            elif operation["key"] == "deletedFile":
                del files[value["path"]]

    def reply(self, content, status=200, headers=None):
        body = content if isinstance(content, bytes) else json.dumps(content).encode()
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **(headers or {})}.items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def log_message(self, *_):
        pass


@contextmanager
def serving(monkeypatch, cache):
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.repositories, server.requests, server.created = {}, [], []
        server.private = set()
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        endpoint = f"http://127.0.0.1:{server.server_port}"
        template = endpoint + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setattr(constants, "ENDPOINT", endpoint)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(cache))
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        try:
            yield server
        finally:
            server.shutdown()
