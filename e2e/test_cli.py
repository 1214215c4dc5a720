"""The command line against the cluster, as a user types it."""

import json
import os
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

import pyarrow.parquet as pq
import pytest

from harness import manifests, tools
from harness.commands import until
from harness.manifests import chat
from harness.space import Space

BIN = Path(sys.executable).parent
ERRANDS = "app.kubernetes.io/name=batchinference-errand"

Cli = Callable[..., subprocess.CompletedProcess[str]]


@pytest.fixture
def cli(space: Space, tmp_path: Path) -> Cli:
    def run(*arguments: str | Path, code: int = 0, env: dict[str, str] | None = None):
        command = [tools.program("kubectl"), "batchinference", *arguments, "-n", space.name]
        own = {"KUBECONFIG": str(space.cluster.kubeconfig), "PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}"}
        done = subprocess.run(command, cwd=tmp_path, env=os.environ | own | (env or {}), capture_output=True, text=True)
        assert (done.returncode, "Traceback" in done.stderr) == (code, False), done.stdout + done.stderr
        return done

    return run


def ids(lines: str) -> list[str]:
    return [json.loads(line)["custom_id"] for line in lines.splitlines()]


def test_a_local_table_goes_to_a_volume_and_its_failed_rows_are_retried(space, cli, scripted_image, tmp_path):
    space.volume()
    (tmp_path / "notes.csv").write_text("id,text\n007,fine\n008,[reject]\n009,\n010,good\n011,[500]\n012,nice\n")
    flags = ["--model=scripted", f"--image={scripted_image}", "--input=notes.csv", "--output=pvc://data/out"]
    table = ["--prompt={{ text }}", "--id-column=id", "--set=input.onInvalid=Skip", "--set=output.format=parquet"]
    status = json.loads(cli("submit", "--name=notes", *flags, *table, "--wait", "--json").stdout)
    assert status["requests"] == {"total": 6, "completed": 3, "failed": 3}

    assert "Reading notes.csv" in cli("logs", "notes", "--stage=prepare").stdout
    assert "-infer-" in cli("logs", "notes").stderr
    assert ids(cli("results", "notes", "-o", "saved", "--errors").stdout) == ["008", "009", "011"]
    for name in ("results.parquet", "errors.jsonl", "summary.json"):
        assert (tmp_path / "saved" / name).read_bytes() == (space.volume() / "out" / name).read_bytes()

    retried = cli(
        "retry", "notes", "--name=again", "--set=input.prompt=about {{ id }}{{ '' if text else text }}", "--wait"
    )
    assert "Invalid rows are not tried again" in retried.stdout
    folder = space.volume() / space.get("again")["spec"]["output"]["uri"].removeprefix("pvc://data/")
    assert pq.read_table(folder / "results.parquet", columns=["custom_id", "text", "answer"]).to_pylist() == [
        {"custom_id": "008", "text": "[reject]", "answer": "re: about 008"},
        {"custom_id": "011", "text": "[500]", "answer": "re: about 011"},
    ]
    until(lambda: not space.list("pods", ERRANDS), "the command's pods to go")


def test_a_running_job_gives_its_answers_so_far_and_is_cancelled(space, cli):
    claim = manifests.claim_of(manifests.host_volume(space.name, "data", Path()))
    space.volume(claim=manifests.merged(claim, {"spec": {"accessModes": ["ReadWriteOnce"]}}))
    space.apply(space.job("slow", input={"requests": [chat("a", "one"), chat("b", "[sleep:600]"), chat("c", "two")]}))
    space.wait("slow", lambda status: status.requests.completed == 2)

    so_far = cli("results", "slow")
    assert ids(so_far.stdout) == ["a", "c"]
    assert "so far: 2 answered" in so_far.stderr
    assert "Cancelled" in cli("cancel", "slow", "--wait").stdout
    assert json.loads(cli("status", "slow", "--json", code=1).stdout)["requests"]["failed"] == 1


def test_a_bucket_is_reached_with_this_machines_credentials_or_the_jobs(space, cli, scripted_image, tmp_path):
    bucket = space.s3()
    # Over a megabyte, so that it takes many messages in each direction.
    rows = [chat(f"r{number}", f"{number} " + "é" * 5000) for number in range(50)]
    (tmp_path / "batch.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    flags = ["--model=scripted", f"--image={scripted_image}", "--input=batch.jsonl", f"--output={bucket.uri('out')}"]
    name = cli("submit", *flags, f"--secret={bucket.secret}").stdout.strip()
    assert "50/50 answered" in cli("status", name, "--watch").stdout

    assert cli("results", name).stdout == bucket.get("out/results.jsonl").decode()
    assert ids(cli("results", name, "--head=2", "--via=machine", env=bucket.server.env).stdout) == ["r0", "r1"]


def test_a_failed_job_shows_its_cause_and_starts_again_in_place(space, cli):
    space.apply(space.job("broken", script={"start_log": "RuntimeError: no luck", "exit_at_start": 1}, maxRetries=0))
    assert "Hint" in cli("status", "broken", "--watch", code=1).stdout
    assert "no luck" in cli("logs", "broken").stdout
    space.kubectl("delete", "pods", "--all")
    from_status = cli("logs", "broken")
    assert "no luck" in from_status.stdout
    assert "status.logTail" in from_status.stderr

    assert "--in-place" in cli("retry", "broken", code=1).stderr
    assert "3/3 answered" in cli("retry", "broken", "--in-place", "--set=env=[]", "--wait").stdout
