"""`batchinference run`."""

import asyncio
import json
import shutil
import sys
import tempfile
from pathlib import Path

from batchinference.api import manifest
from batchinference.api.status import Phase, Status
from batchinference.local.runner import Runner


def run_manifest(file: Path, as_json: bool, logs: Path | None) -> int:
    resource = manifest.load(file, local=True)
    folder = logs or Path(tempfile.mkdtemp(prefix="batchinference-logs-"))
    folder.mkdir(parents=True, exist_ok=True)
    last = ""

    def show(status: Status) -> None:
        nonlocal last
        if (line := f"{status.phase} {status.progress or ''} {status.reason or ''} {status.message or ''}") != last:
            print(last := line, file=sys.stderr)

    status = asyncio.run(Runner(resource, file.parent, folder).run(show))
    if status.phase is Phase.SUCCEEDED and not logs:
        shutil.rmtree(folder)
    else:
        print(f"Logs: {folder}", file=sys.stderr)
    if as_json:
        print(json.dumps(status.to_wire(), indent=2))
    return int(status.phase is not Phase.SUCCEEDED)
