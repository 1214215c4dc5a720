"""Every version of the objects at an API path, as it arrives."""

import json
import subprocess
import threading
import time
from typing import NamedTuple

from harness.cluster import Cluster
from harness.manifests import Manifest


class Change(NamedTuple):
    time: float
    """By `time.time()`, which is also the clock of the pods."""
    object: Manifest


class Watch:
    """Records from the moment that it is made until `close`, across outages of the API server."""

    def __init__(self, cluster: Cluster, path: str) -> None:
        self.changes: list[Change] = []
        self._cluster, self._path = cluster, path
        listing = json.loads(cluster.kubectl("get", f"--raw={path}"))
        self.changes += [Change(time.time(), item) for item in listing["items"]]
        self._version = listing["metadata"]["resourceVersion"]
        self._closed = threading.Event()
        self._starting = threading.Lock()
        self._process: subprocess.Popen[bytes] | None = None
        self._thread = threading.Thread(target=self._follow, daemon=True)
        self._thread.start()

    def close(self) -> None:
        with self._starting:
            self._closed.set()
            if self._process:
                self._process.kill()
        self._thread.join()

    def _follow(self) -> None:
        while True:
            command = self._cluster.kubectl_command(
                "get", f"--raw={self._path}?watch=1&resourceVersion={self._version}"
            )
            with self._starting:
                if self._closed.is_set():
                    return
                self._process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
            with self._process as process:
                assert process.stdout
                for line in process.stdout:
                    if line.endswith(b"\n"):
                        self._record(json.loads(line))
            self._closed.wait(0.5)

    def _record(self, event: Manifest) -> None:
        if event["type"] == "ERROR":
            self._version = ""  # too old for a restarted server: carry on from the present state
            return
        self._version = event["object"]["metadata"]["resourceVersion"]
        self.changes.append(Change(time.time(), event["object"]))
