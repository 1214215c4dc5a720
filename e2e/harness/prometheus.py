"""A real Prometheus that scrapes pods, and the queries of the chart's dashboard."""

import json
import re
import subprocess
import urllib.parse
import urllib.request
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from harness import cache, tools
from harness.cluster import Cluster
from harness.commands import until
from harness.manifests import Manifest

FILES = cache.CHECKOUT / "charts/batchinference/files"
_direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def dashboard_queries() -> list[str]:
    text = (FILES / "dashboard.json").read_text()
    variables = {f"${each['name']}": each.get("allValue", "") for each in json.loads(text)["templating"]["list"]}
    for name, value in (variables | {"$__rate_interval": "5m", "$__range": "1h"}).items():
        text = text.replace(name, value)
    return [target["expr"] for panel in json.loads(text)["panels"] for target in panel.get("targets", [])]


def fetch(address: str, path: str) -> str:
    with _direct.open(f"http://{address}{path}", timeout=20) as response:
        return response.read().decode()


@contextmanager
def forwarded(cluster: Cluster, pod: Manifest, port: int, log: Path) -> Iterator[str]:
    """Yields a loopback address for a pod's port."""
    namespace, name = pod["metadata"]["namespace"], pod["metadata"]["name"]
    with _server(cluster.kubectl_command("port-forward", f"--namespace={namespace}", name, f":{port}"), log) as address:
        yield address


class Prometheus:
    def __init__(self, folder: Path, targets: dict[str, dict[str, str]]) -> None:
        """`targets` gives the labels of each address, as the chart's monitors would add them."""
        statics = [{"targets": [address], "labels": labels} for address, labels in targets.items()]
        config = {
            "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
            "rule_files": [str(FILES / "alerts.yaml")],
            "scrape_configs": [{"job_name": "batchinference", "static_configs": statics}],
        }
        (folder / "prometheus.json").write_text(json.dumps(config))
        self._folder, self._stack = folder, ExitStack()

    def __enter__(self) -> "Prometheus":
        options = [f"--config.file={self._folder}/prometheus.json", f"--storage.tsdb.path={self._folder}/tsdb"]
        command = [tools.program("prometheus"), *options, "--web.listen-address=127.0.0.1:0"]
        self._address = self._stack.enter_context(_server(command, self._folder / "prometheus.log"))
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def values(self, query: str) -> list[float]:
        """Empty while the server starts."""
        with suppress(OSError):
            reply = json.loads(fetch(self._address, "/api/v1/query?" + urllib.parse.urlencode({"query": query})))
            return [float(series["value"][1]) for series in reply["data"]["result"]]
        return []


@contextmanager
def _server(command: list[str | Path], log: Path) -> Iterator[str]:
    with log.open("w") as file, subprocess.Popen(command, stdout=file, stderr=file) as process:
        try:
            yield until(lambda: re.search(r"127\.0\.0\.1:[1-9]\d+", log.read_text()), f"a port in {log}")[0]
        finally:
            process.kill()
