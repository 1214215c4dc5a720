"""State that the first release wrote must open in every later one. Never write the files in format-1/ again."""

import json
import shutil
from pathlib import Path

import pytest

from local.jobs import names

FIXTURE = Path(__file__).with_name("format-1")
SPEC = {
    "model": {"dtype": "float32", "seed": 1, "extraArgs": ["--kv-cache-dtype=fp8"]},
    "input": {"onInvalid": "Skip", "defaults": {"max_tokens": 16}},
}


@pytest.fixture
def opened(job):
    def copy(name):
        job.give(map(json.loads, (FIXTURE / "in.jsonl").read_text().splitlines()))
        shutil.copytree(FIXTURE / name, job.out)
        return job

    return copy


def test_a_half_done_run_carries_on(opened):
    job = opened("half-done")
    kept = job.results
    owed = [line["custom_id"] for line in job.errors if (line["error"] or {}).get("code") == "batch_cancelled"]
    status = job.run(**SPEC)
    job.check(status)
    assert (len(kept), len(job.journal.answers)) == (9, len(owed))
    assert all(line in job.results for line in kept)
    assert names(job.errors) == ["rejected", "invalid"]
    assert (status.quality.schema_invalid, status.quality.truncated) == (1, 1)


def test_a_finished_run_stays_finished(opened):
    job = opened("finished")
    before = job.contents()
    job.check(job.run(**SPEC))
    assert (job.contents(), job.journal.starts) == (before, [])
