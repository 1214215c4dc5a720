"""What happens to the operator happens to no job."""

import json
import random
import time

import pytest

from batchinference.api.status import Status
from harness import jobs
from harness.commands import until
from harness.manifests import chats
from harness.space import Space

pytestmark = pytest.mark.disruptive


def gated_job(space, name):
    """Stores some answers, and then is busy for as long as the test needs: cancel it, or `release` it."""
    rows = chats(40)
    rows[-1]["body"]["messages"][0]["content"] = "question 39 [sleep:3600]"
    space.apply(space.job(name, input=jobs.put_input(space, rows), maxRetries=0))
    space.wait(name, lambda status: status.requests.completed == 39)
    return jobs.pods(space)[0]["metadata"]["uid"]


def leader(operator):
    (lease,) = json.loads(operator.kubectl("get", "leases", "--output=json"))["items"]
    return lease["spec"].get("holderIdentity")


def test_every_row_comes_once_through_evictions_and_restarts_of_the_operator(space, report):
    bucket, chance = space.s3(), random.Random(4)
    source, output = {"uri": bucket.put("in.jsonl", chats(20_000))}, {"uri": bucket.uri("out")}
    spec = {"input": source, "output": output, "envFrom": bucket.env_from, "workers": 4, "maxRetries": 0}
    space.apply(space.job("chaos", script={"delay": 0.1, "slots": 12}, **spec))
    space.wait("chaos", lambda status: status.workers.ready == 4)
    before = {pod["metadata"]["uid"] for pod in jobs.live_pods(space)}

    space.operator.delete_pod()

    stored = space.status("chaos").requests.completed
    space.wait("chaos", lambda status: status.requests.completed > stored)
    assert {pod["metadata"]["uid"] for pod in jobs.live_pods(space)} == before
    assert jobs.phases(space, "chaos")[-2:] == ["Starting", "Running"]

    evicted, killed, *_ = chance.sample(jobs.live_pods(space), 4)
    jobs.evict(space, evicted)
    space.kubectl("delete", "pod", killed["metadata"]["name"], "--force", "--grace-period=0")
    time.sleep(chance.uniform(1, 4))
    space.operator.delete_pod(wait=False)
    for pod in jobs.live_pods(space):
        jobs.evict(space, pod)

    status = space.wait("chaos", "Succeeded", timeout=240)
    assert jobs.answers(bucket.rows("out/results.jsonl")) == jobs.scripted_answers(20_000)
    assert (bucket.get("out/errors.jsonl"), status.retries) == (b"", 0)
    counts = [seen.status.requests.completed for seen in space.history("chaos")]
    assert counts == sorted(counts)


def test_upgrade_and_uninstall_leave_a_running_job_alone(space):
    worker = gated_job(space, "steady")
    crd = "crd/batchinferences.batchinference.dev"
    names = ("get", crd, "--output=jsonpath={.spec.names.shortNames[0]}")
    # As if the CRD were of an earlier release.
    space.kubectl("patch", crd, "--type=merge", '--patch={"spec": {"names": {"shortNames": ["earlier"]}}}')

    space.operator.upgrade(logFormat="json", jobDefaults={"tolerations": [{"key": "new", "operator": "Exists"}]})

    assert space.kubectl(*names) == "bi"
    until(lambda: "Leading" in space.operator.logs(), "the new operator to lead")
    assert all("level" in json.loads(line) for line in space.operator.logs().splitlines())

    space.operator.uninstall()

    assert [pod["metadata"]["uid"] for pod in jobs.live_pods(space)] == [worker]
    assert jobs.phases(space, "steady")[-2:] == ["Starting", "Running"]
    space.operator.upgrade()
    space.patch("steady", cancel=True)
    assert space.wait("steady", jobs.settled).holds("OutputReady")
    assert jobs.answers(jobs.lines(space.volume() / "steady/results.jsonl")) == jobs.scripted_answers(39)


def test_the_second_replica_takes_over_from_a_leader_that_dies_without_a_word(space, report):
    operator = space.operator
    operator.upgrade(replicas=2)
    pods = {pod["metadata"]["name"] for pod in operator.pods()}
    first = until(lambda: leader(operator) in pods and leader(operator), "a leader")
    # Held by a name that will never renew it, as after the loss of the leader's node.
    operator.kubectl("patch", "lease", operator.release, "--type=merge", '--patch={"spec": {"holderIdentity": "lost"}}')
    lost_at = time.monotonic()
    operator.delete_pod(first, wait=False)

    space.apply(space.job("after"))

    space.wait("after", lambda status: status.attempt)
    report("leader lost to the next one acting (target 30 s)", f"{time.monotonic() - lost_at:.1f} s")
    assert leader(operator) not in (first, "lost")
    space.wait("after", "Succeeded")
    assert space.operator.logs().count("/after: Succeeded") == 1


def test_an_outage_of_the_api_server_and_a_broken_resource_hold_up_nothing(space):
    space.apply(space.job("broken", suspend=True))
    space.wait("broken", "Suspended")
    # A number that the schema allows, and that no date can hold.
    damage = json.dumps({"status": {"phase": "Failed", "completionTime": "9999-12-31T23:59:59Z"}})
    space.patch("broken", ttlSecondsAfterFinished=1000)
    space.kubectl("patch", "bi", "broken", "--subresource=status", "--type=merge", f"--patch={damage}")
    until(lambda: "OverflowError" in space.operator.logs(), "the resource to break a pass")
    space.apply(space.job("through", script={"delay": 8}))
    space.wait("through", "Running")
    (before,) = space.operator.pods()

    # Longer than the Lease lasts, and the watches' versions do not survive it.
    with space.cluster.api_server_outage():
        time.sleep(16)

    assert space.wait("through", "Succeeded").requests.completed == 3
    (after,) = space.operator.pods()
    assert after["metadata"]["uid"] == before["metadata"]["uid"]
    assert after["status"]["containerStatuses"][0]["restartCount"] == 0


def test_with_roles_alone_it_serves_the_namespaces_that_it_is_given(space):
    with Space(space.cluster, space.operator) as second, Space(space.cluster) as unwatched:
        space.operator.upgrade(watchNamespaces=[space.name, second.name])
        account = f"system:serviceaccount:{space.operator.namespace}:{space.operator.release}"
        assert "no" in unwatched.kubectl("auth", "can-i", "list", "pods", f"--as={account}", check=False)
        assert "no" in space.kubectl("auth", "can-i", "get", "secrets", f"--as={account}", check=False)

        for each in (unwatched, space, second):
            each.apply(each.job("scoped"))

        space.wait("scoped", "Succeeded")
        second.wait("scoped", "Succeeded")
        assert unwatched.status("scoped") == Status()
        assert "Forbidden" not in space.operator.logs()
