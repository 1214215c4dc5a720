"""A model hub on loopback that refuses as the real one does. A repository's name says how: `acme/gated`."""

import json
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

COMMIT = "0" * 40
# Name: status, X-Error-Code, X-Error-Message.
REFUSALS = {
    "gated": (401, "GatedRepo", "Access to model acme/gated is restricted. You must have access to it."),
    "unknown": (404, "RepoNotFound", "Repository not found"),
    # To a caller with no token, a private repository and a missing one look the same.
    "private": (401, "", "Invalid username or password."),
    "bad-token": (401, "", "Invalid credentials in Authorization header"),
    "forbidden": (403, "", "Please enable access to public gated repositories in your fine-grained token settings"),
    "no-revision": (404, "RevisionNotFound", "Invalid rev id: main"),
    "rate-limited": (429, "", "We had to rate limit your IP"),
    "down": (503, "", "Service Unavailable"),
}


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        name = self.path.partition("/acme/")[2].partition("/")[0].partition("?")[0]
        status, code, message = REFUSALS.get(name, REFUSALS["unknown"])
        body = {"error": message}
        # Anyone may list a gated repository; only its files are refused.
        if name == "gated" and self.path.startswith("/api/"):
            status, code, message = 200, "", ""
            files = [{"type": "file", "path": "config.json", "size": 2, "oid": COMMIT}]
            body = files if "/tree/" in self.path else {"id": "acme/gated", "sha": COMMIT}
        data = json.dumps(body).encode()
        self.send_response(status)
        headers = {"X-Error-Code": code, "X-Error-Message": message, "Content-Type": "application/json"}
        for header, value in (headers | {"Content-Length": str(len(data))}).items():
            if value:
                self.send_header(header, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(data)

    do_HEAD = do_GET

    def log_message(self, format: str, *args: object) -> None:
        pass


@contextmanager
def mock_hub(cache: Path) -> Iterator[dict[str, str]]:
    """Runs the hub, and gives the variables that point a client at it, with an empty cache."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield {
                "HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}",
                "HF_HOME": str(cache),
                "HF_HUB_CACHE": str(cache / "hub"),
                "HF_HUB_OFFLINE": "0",
                "HF_HUB_DISABLE_TELEMETRY": "1",
                "NO_PROXY": "127.0.0.1",
                "no_proxy": "127.0.0.1",
            }
        finally:
            server.shutdown()
