"""Whatever is killed and whenever, each row comes out once. CHAOS_SEEDS=0-99, or one number, chooses the seeds."""

import os
import shutil
import time
import traceback
from collections import Counter
from contextlib import nullcontext

import pytest

from harness.minio import Minio
from local.chaos import ROWS, WHILE_WORKING, Chaos

DEFAULT = {"folder": "0-1", "minio": "3"}


def seeds(store):
    first, _, last = os.environ.get("CHAOS_SEEDS", DEFAULT[store]).partition("-")
    return range(int(first), int(last or first) + 1)


# Each wait inside has a limit of its own.
@pytest.mark.timeout(0)
@pytest.mark.parametrize("store", DEFAULT)
def test_every_row_comes_out_once_in_order_with_its_own_answer(store, job_in, tmp_path, report):
    kills, twice, failures, start = Counter(), 0, {}, time.monotonic()
    for seed in seeds(store):
        folder = tmp_path / f"seed-{seed}"
        folder.mkdir()
        try:
            with Minio(folder / "minio") if store == "minio" else nullcontext() as minio, job_in(folder) as job:
                chaos = Chaos(job, minio, seed)
                job.check_all_answered(chaos.play())
                kills += chaos.kills
                twice += chaos.answers() - ROWS
                # Prepare and finalize are short, and can be over before their kill arrives.
                assert chaos.kills >= Counter(WHILE_WORKING), f"Too few kills landed: {chaos.kills}"
        except Exception:
            failures[seed] = f"Seed {seed}, kept in {folder}:\n{traceback.format_exc()[-3000:]}"
        else:
            shutil.rmtree(folder, ignore_errors=True)
    count = len(seeds(store))
    report(
        f"chaos on {store}",
        f"seeds {seeds(store)[0]}-{seeds(store)[-1]}, {len(failures)} failed; "
        f"kills: {', '.join(f'{kind} {number}' for kind, number in sorted(kills.items()))}; "
        f"{twice} of {count * ROWS} rows computed twice; {(time.monotonic() - start) / count:.0f} s a seed",
    )
    assert not failures, "\n".join(failures.values())
    assert kills["prepare"] and kills["finalize"]
