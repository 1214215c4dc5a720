"""`make demo`: the quickstart on the test cluster, and then the same job with a mistake in it."""

import json
import time

import yaml

from batchinference.api.status import Phase, Status
from harness import cache, images, tools
from harness.cluster import Cluster
from harness.commands import HarnessError
from harness.manifests import Manifest, merged
from harness.release import Operator
from harness.space import Space

QUICKSTART = "examples/quickstart.yaml"
NAMESPACE = "demo"
MISTAKE = {"toolCallParser": "qwen3_codr", "enableAutoToolChoice": True}
TIMEOUT = 900


def show(cluster: Cluster) -> None:
    """Leaves both jobs in place, to be looked at."""
    cluster.up()
    operator = Operator(cluster)
    image = images.engine(cluster)
    with cache.locked(tools.ENGINE_LOCK), cache.locked("cluster-use", shared=True):
        operator.ensure()
        space = Space(cluster, operator, NAMESPACE)
        space.remove(wait=True)
        space.create()
        try:
            _answer_then_fail(space, image)
        except AssertionError as error:
            raise HarnessError(str(error)) from None
        finally:
            space.close()


def _answer_then_fail(space: Space, image: str) -> None:
    claim, job = yaml.safe_load_all((cache.CHECKOUT / QUICKSTART).read_text())
    volume = space.volume(claim["metadata"]["name"], claim)
    space.model_volume()
    # The native node reaches neither a registry nor the hub.
    job = merged(job, {"spec": {"image": image, "model": {"uri": "pvc://models/smollm"}}})

    print(f"\nApplying {QUICKSTART}, with a local vLLM image and the model on a volume.\n")
    _follow(space, job, Phase.SUCCEEDED)
    questions = {row["custom_id"]: row["body"]["messages"][-1]["content"] for row in job["spec"]["input"]["requests"]}
    output = job["spec"]["output"]["uri"]
    results = volume / output.split("/", 3)[3] / "results.jsonl"
    for row in map(json.loads, results.read_bytes().splitlines()):
        answer = row["response"]["body"]["choices"][0]["message"]["content"]
        print(f"\n  Q: {questions[row['custom_id']]}\n  A: {' '.join(answer.split())}")

    print(f"\nApplying it again with a misspelt parser, toolCallParser: {MISTAKE['toolCallParser']}.\n")
    changes = {"model": MISTAKE, "output": {"uri": f"{output}-misspelt"}}
    status = _follow(space, merged(job, {"metadata": {"name": "misspelt"}, "spec": changes}), Phase.FAILED)
    for problem in status.problems:
        print(f"\n  {problem.reason}: {problem.message} {problem.hint}".rstrip())
    if status.reason != "UnknownParser":
        raise HarnessError(f"The job should have failed as UnknownParser.\n{space.describe()}")

    print(f"\n$ kubectl get bi -n {NAMESPACE}\n{space.kubectl('get', 'bi')}\nThe answers are in {results}")


def _follow(space: Space, job: Manifest, expected: Phase) -> Status:
    name, start, shown = job["metadata"]["name"], time.monotonic(), None

    def settled(status: Status) -> bool:
        nonlocal shown
        if (line := f"{status.phase:<11}{status.message or ''}".rstrip()) != shown:
            print(f"  {time.monotonic() - start:4.0f} s  {line}", flush=True)
            shown = line
        return status.settled

    space.apply(job)
    status = space.wait(name, settled, TIMEOUT)
    if status.phase != expected:
        raise HarnessError(f"{name} ended {status.phase}, not {expected}.\n{space.describe()}")
    return status
