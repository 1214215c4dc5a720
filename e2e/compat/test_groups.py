"""vLLM's own multi-node mode, on the cluster. Three engines take too long for `make test`."""

import pytest

from harness import jobs
from harness.manifests import chat

pytestmark = [pytest.mark.vllm, pytest.mark.timeout(1200)]


def test_one_engine_runs_across_three_pods(space):
    # Three ranks share the machine's few cores, and the test image has no compiler for the split embedding layer.
    values = {"VLLM_CPU_OMP_THREADS_BIND": "nobind", "OMP_NUM_THREADS": "1", "TORCHDYNAMO_DISABLE": "1"}
    env = [{"name": name, "value": value} for name, value in values.items()]
    source = {"requests": [chat("a", "What is the capital of France?", temperature=0, max_tokens=8)]}
    space.apply(space.vllm_job("wide", nodesPerWorker=3, env=env, input=source))

    space.wait("wide", "Running", timeout=800)

    assert len(jobs.pods(space)) == 3
    assert "world_size=3" in space.kubectl("logs", "--selector=batchinference.dev/stage=infer", "--tail=-1")
    space.wait("wide", "Succeeded", timeout=300)
    ((_, answer),) = jobs.answers(jobs.lines(space.volume() / "wide/results.jsonl"))
    assert "Paris" in answer
    jobs.await_free_gpus(space)
