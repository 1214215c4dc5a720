"""What many tests ask of a job on the cluster."""

import json
from pathlib import Path

from batchinference.api.status import Status
from harness.commands import until
from harness.manifests import Manifest
from harness.space import Space
from scripted import Journal


def settled(status: Status) -> bool:
    return status.settled


def lines(path: Path) -> list[Manifest]:
    return [json.loads(line) for line in path.read_bytes().splitlines()]


def answers(rows: list[Manifest]) -> list[tuple[str, str]]:
    return [(row["custom_id"], row["response"]["body"]["choices"][0]["message"]["content"]) for row in rows]


def scripted_answers(count: int) -> list[tuple[str, str]]:
    """What the scripted engine makes of `manifests.chats(count)`."""
    return [(f"r{number}", f"re: question {number}") for number in range(count)]


def put_input(space: Space, rows: list[Manifest], name: str = "in.jsonl") -> Manifest:
    """Writes rows to the volume, and returns the `input` of a spec."""
    (space.volume() / name).write_text("".join(json.dumps(row) + "\n" for row in rows))
    return {"uri": f"pvc://data/{name}"}


def journal(space: Space) -> tuple[Journal, Manifest]:
    """The journal of a job whose output is on the volume, and the part of its script that keeps it."""
    return Journal(space.volume() / "journal"), {"journal": "/mnt/batchinference/claims/data/journal"}


def pods(space: Space, stage: str = "infer") -> list[Manifest]:
    return space.list("pods", f"batchinference.dev/stage={stage}")


def live_pods(space: Space, stage: str = "infer") -> list[Manifest]:
    """Those that hold, or wait for, their GPUs."""
    return [pod for pod in pods(space, stage) if pod["status"]["phase"] in ("Pending", "Running")]


def await_free_gpus(space: Space) -> None:
    until(lambda: not live_pods(space), "the workers' pods to end")


def evict(space: Space, pod: Manifest) -> None:
    name = pod["metadata"]["name"]
    eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}}
    path = f"/api/v1/namespaces/{space.name}/pods/{name}/eviction"
    space.cluster.kubectl("create", f"--raw={path}", "--filename=-", input=json.dumps(eviction))


def phases(space: Space, name: str) -> list[str]:
    """Each phase in turn."""
    seen = [entry.status.phase.value for entry in space.history(name)]
    return [phase for before, phase in zip([None, *seen], seen, strict=False) if phase != before]
