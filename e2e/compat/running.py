"""Runs `batchinference` as a user would, on one release of real vLLM."""

import json
import os
import re
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pytest

from batchinference.api.spec import API_VERSION, KIND
from batchinference.api.status import Status
from harness import cache, tools

VERSIONS = ["0.29.0", "0.30.0", "0.32.0"]
# Most CPUs emulate the model's own bfloat16, slowly.
SMALL = {"name": tools.MODEL, "dtype": "float32", "enforceEager": True, "maxModelLen": 1024}


@dataclass(frozen=True)
class Outcome:
    manifest: Path
    status: Status
    log: str
    bodies: dict[str, Any]
    """The engine's reply to each row that it answered."""
    env: dict[str, str]


def unknown_config() -> str:
    """With a model_type that it knows, vLLM 0.35 runs any architecture through Transformers."""
    config = json.loads((tools.model_dir() / "config.json").read_text())
    return json.dumps(config | {"architectures": ["AcmeForCausalLM"], "model_type": "acme"})


def write_manifest(folder: Path, model: dict[str, Any], requests: list[dict[str, Any]]) -> Path:
    spec = {"model": model, "input": {"requests": requests}, "output": {"uri": "out"}, "resources": {"gpus": 0}}
    spec |= {"maxRetries": 0, "maxFailedPercent": 100}
    path = folder / "job.yaml"
    path.write_text(json.dumps({"apiVersion": API_VERSION, "kind": KIND, "metadata": {"name": "compat"}, "spec": spec}))
    return path


def command(*words: str | Path, env: dict[str, str]) -> Any:
    """What a command prints with --json."""
    done = subprocess.run(
        [sys.executable, "-m", "batchinference.cli", *words, "--json"],
        env=os.environ | env,
        capture_output=True,
        text=True,
        timeout=900,
    )
    assert done.stdout, done.stderr
    return json.loads(done.stdout)


def run_job(version: str, manifest: Path, env: dict[str, str] | None = None) -> Outcome:
    env = {**tools.ENGINE_ENV, "PATH": f"{tools.vllm_bin(version)}{os.pathsep}{os.environ['PATH']}", **(env or {})}
    logs, results = manifest.with_name("logs"), manifest.with_name("out") / "results.jsonl"
    with cache.locked(tools.ENGINE_LOCK):
        status = Status.model_validate(command("run", manifest, f"--logs={logs}", env=env))
    rows = map(json.loads, results.read_bytes().splitlines()) if results.exists() else []
    log = "".join(file.read_text() for file in sorted(logs.iterdir()))
    return Outcome(manifest, status, log, {row["custom_id"]: row["response"]["body"] for row in rows}, env)


def check_cache_size(job: Outcome, tell: Callable[[str], None]) -> None:
    """Holds `plan` to the tokens that the engine says it has room for."""
    logged = re.search(r"KV cache size: ([\d,]+) tokens", job.log)
    assert logged, job.log[-6000:]
    estimate = command("plan", job.manifest, env=job.env)["estimate"]
    room = int(job.env["VLLM_CPU_KVCACHE_SPACE"]) << 30
    planned = int(room / estimate["cacheBytesPerRequest"] * estimate["context"])
    tell(f"{planned:,} / {logged[1]}")
    # The engine rounds down to whole blocks.
    assert planned == pytest.approx(int(logged[1].replace(",", "")), rel=0.01)
