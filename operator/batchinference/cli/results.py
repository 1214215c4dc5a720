"""`batchinference results`."""

import json
import re
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

from batchinference.api import manifest
from batchinference.cli.cluster import Cluster, status_of
from batchinference.cli.reach.courier import Way, dispatch
from batchinference.cli.reach.frames import Line
from batchinference.cli.reach.rows import rows_of_file
from batchinference.cli.refusal import Refusal, tell
from batchinference.protocol.reasons import Reason
from batchinference.protocol.text import printable
from batchinference.storage.outputs import ERRORS, NAMES, RESULTS, SUMMARY


async def get_results(
    cluster: Cluster, name: str, folder: Path | None, head: int | None, errors: bool, way: Way
) -> int:
    job = await cluster.job(name)
    resource, status = manifest.parse(job), status_of(job)
    if status.reason == Reason.OUTPUT_CONFLICT:
        raise Refusal(f"The output is not that of {name}: {status.message}")
    if not (status.execution.run or status.execution.published or status.requests.failed or status.attempt > 1):
        message = f"{name} has no results{'' if status.phase.terminal else ' yet'}."
        raise Refusal(message, f"It is {status.phase}" + (f": {status.message}" if status.message else "."))
    shown = ERRORS if errors else RESULTS[resource.spec.output.format]
    if folder is None:
        async with dispatch(cluster, resource, way, {"errand": "rows", "name": shown, "head": head}) as line:
            async for _, rows in line.frames():
                _print(rows)
        return 0
    folder.mkdir(parents=True, exist_ok=True)
    # Files take their names only once all have arrived, so a broken transfer leaves the folder as it was.
    with tempfile.TemporaryDirectory(prefix=".batchinference-", dir=folder) as drafts:
        async with dispatch(cluster, resource, way, {"errand": "files"}) as line:
            received = await _receive(line, Path(drafts))
        _withdraw_summary(folder)
        for file in received:
            Path(drafts, file).replace(folder / file)
    tell(f"Wrote {', '.join(received)} to {folder}")
    if (head is not None or errors) and shown in received:
        for row in rows_of_file(folder / shown, head):
            _print(row)
    return 0


async def _receive(line: Line, folder: Path) -> list[str]:
    async for frame, data in line.frames():
        if frame.get("file") in NAMES:
            with (folder / frame["file"]).open("ab") as file:
                file.write(data)
    return [name for name in NAMES if (folder / name).exists()]


def _withdraw_summary(folder: Path) -> None:
    """One from an earlier download would pass off the answers so far as final."""
    with suppress(OSError, ValueError, TypeError):
        if "fingerprint" in json.loads((folder / SUMMARY).read_bytes()):
            (folder / SUMMARY).unlink()


def _print(rows: bytes) -> None:
    """Whole lines. JSON lets some of a terminal's control characters stand unescaped."""
    if sys.stdout.isatty():
        text = re.sub(
            "[^ -~\n]", lambda found: printable(found[0]) or json.dumps(found[0])[1:-1], rows.decode(errors="replace")
        )
        rows = text.encode()
    sys.stdout.buffer.write(rows)
    sys.stdout.buffer.flush()
