"""What the benchmarks share: a line of the table, the order of runs, inputs, and a timed local job."""

import asyncio
import json
import time
import uuid
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from batchinference.api import manifest
from batchinference.api.spec import API_VERSION, KIND, BatchInference
from batchinference.api.status import Phase, Status
from batchinference.local.runner import Runner
from harness.manifests import Manifest, chat, merged

T = TypeVar("T")
MIB = 1 << 20


class Line(NamedTuple):
    measure: str
    target: str
    measured: str
    met: bool | None = None


def abba(*contenders: Callable[[], T]) -> list[list[T]]:
    """Runs each twice, there and back, so that a machine that drifts favours none."""
    there = [contender() for contender in contenders]
    back = [contender() for contender in reversed(contenders)]
    return [list(pair) for pair in zip(there, reversed(back), strict=True)]


def write_rows(path: Path, rows: Iterable[Manifest]) -> Path:
    with path.open("w") as file:
        file.writelines(json.dumps(row) + "\n" for row in rows)
    return path


def write_plain_rows(path: Path, count: int) -> Path:
    """Rows of about 500 bytes, in no order and with no shared prefix."""
    line = json.dumps(chat("row-%d", "%08x " + "The quick brown fox jumps over the lazy dog. " * 8, max_tokens=64))
    with path.open("w") as file:
        file.writelines(line % (n, n * 2654435761 % 2**32) + "\n" for n in range(count))
    return path


def job(source: Path, env: dict[str, str] | None = None, **spec: Any) -> BatchInference:
    """With an output of its own beside the input."""
    base = {
        "model": {"name": "scripted"},
        "input": {"uri": str(source)},
        "output": {"uri": str(source.with_name(f"out-{uuid.uuid4().hex[:8]}"))},
        "resources": {"gpus": 0},
        "env": [{"name": name, "value": value} for name, value in (env or {}).items()],
    }
    whole = {"apiVersion": API_VERSION, "kind": KIND, "metadata": {"name": "bench"}, "spec": merged(base, spec)}
    return manifest.parse(whole, local=True)


@dataclass
class Timeline:
    status: Status = field(default_factory=Status)
    # When each phase was first seen.
    at: dict[Phase, float] = field(default_factory=dict)

    def between(self, first: Phase, last: Phase) -> float:
        return self.at[last] - self.at[first]


def run_job(resource: BatchInference, folder: Path, each: Callable[[Status], None] = lambda _: None) -> Timeline:
    timeline = Timeline()

    def show(status: Status) -> None:
        timeline.at.setdefault(status.phase, time.monotonic())
        each(status)

    timeline.status = asyncio.run(Runner(resource, folder, folder).run(show))
    return timeline


def succeeded(timeline: Timeline) -> Timeline:
    status = timeline.status
    if status.phase is not Phase.SUCCEEDED or status.requests.failed:
        raise RuntimeError(f"The job did not answer every row: {status.message} {status.top_errors}")
    return timeline


def child_processes(word: str) -> list[int]:
    """Those of this process whose command holds `word`."""
    pids = [int(pid) for task in Path("/proc/self/task").iterdir() for pid in (task / "children").read_text().split()]
    return [pid for pid in pids if word in Path(f"/proc/{pid}/cmdline").read_text()]
