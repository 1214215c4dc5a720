"""The worker that is copied into a pod runs on each Python that an engine's image may have."""

import os
import subprocess

import pytest

import scripted
from batchinference.api.manifest import load
from batchinference.api.status import Phase
from batchinference.local import processes
from batchinference.local.runner import Runner
from batchinference.worker import bundle
from compat import installs
from compat.running import write_manifest
from harness import jobs, manifests
from harness.commands import succeeds
from harness.minio import Minio


@pytest.mark.parametrize("version", ["3.11", "3.12", "3.14"])
async def test_the_bundle_runs_a_job(version, tmp_path, monkeypatch, report):
    python = installs.bare_python(version)
    assert not any(succeeds(python, "-c", f"import {name}") for name in ("batchinference", "obstore", "pydantic"))
    bundle.copy(tmp_path / "bundle")
    popen, started = subprocess.Popen, []

    def as_in_a_pod(command, **options):
        if command[-1] == "batchinference.worker":
            started.append(command := [python, tmp_path / "bundle"])
        return popen(command, **options)

    with Minio(tmp_path / "minio") as server:
        bucket = server.make_bucket()
        for name in ("config.json", "model.safetensors"):
            server.store(bucket).put(name, b"{}")
        for name, value in (server.env | {"PATH": os.pathsep.join([str(scripted.BIN), str(python.parent)])}).items():
            monkeypatch.setenv(name, value)
        monkeypatch.setattr(processes.subprocess, "Popen", as_in_a_pod)
        manifest = write_manifest(tmp_path, {"name": "scripted", "uri": f"s3://{bucket}"}, manifests.chats(20))

        status = await Runner(load(manifest, local=True), tmp_path, tmp_path).run(lambda _: None)

    assert (status.phase, len(started)) == (Phase.SUCCEEDED, 1), (tmp_path / "infer-0.log").read_text()
    assert jobs.answers(jobs.lines(tmp_path / "out/results.jsonl")) == jobs.scripted_answers(20)
    report(f"the worker's bundle on Python {version}", "downloaded weights from S3, and answered 20 of 20 rows")
