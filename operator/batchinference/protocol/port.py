"""A read-only HTTP port, served from threads so that it answers whatever the stage is busy with."""

import socket
import threading
from collections.abc import Callable
from contextlib import suppress
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer


def serve(host: str | None, port: int, answer: Callable[[str], tuple[int, bytes]]) -> int:
    """Starts answering GET requests, on every address if `host` is None. Returns the port."""

    class Handler(BaseHTTPRequestHandler):
        timeout = 10

        def handle(self) -> None:
            with suppress(ConnectionError):
                super().handle()

        def do_GET(self) -> None:
            status, body = answer(self.path)
            self.send_response(status)
            self.send_header("Content-Type", "text/plain; charset=utf-8")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, format: str, *args: object) -> None:
            """Probes and polls would drown the engine's log."""

    both = host is None and socket.has_dualstack_ipv6()
    server = ThreadingTCPServer(("", 0), Handler, bind_and_activate=False)
    server.daemon_threads = True
    server.socket.close()
    server.socket = socket.create_server(
        (host or "", port), family=socket.AF_INET6 if both else socket.AF_INET, dualstack_ipv6=both
    )
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return int(server.socket.getsockname()[1])
