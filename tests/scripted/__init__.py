"""A scripted stand-in for vLLM. The docstring of the `vllm` file beside this one says how to steer it."""

import json
import os
import sys
from pathlib import Path
from typing import Any

BIN = Path(__file__).parent


def environment(**script: Any) -> dict[str, str]:
    """The variables that make `vllm` the scripted one, on a Python that has aiohttp."""
    path = os.pathsep.join([str(BIN), str(Path(sys.executable).parent), os.environ["PATH"]])
    return {"PATH": path, "SCRIPT": json.dumps(script, default=str)}


class Journal:
    """What all the engines that wrote to a folder have done so far, oldest first."""

    def __init__(self, folder: str | Path) -> None:
        self.folder = Path(folder)

    @property
    def starts(self) -> list[dict[str, Any]]:
        """The `pid`, `argv`, `worker` and `time` of each start."""
        return self.events("start")

    @property
    def requests(self) -> list[str]:
        """The text of each request received."""
        return [event["text"] for event in self.events("request")]

    @property
    def answers(self) -> list[str]:
        """The text of each request that got a 200."""
        return [event["text"] for event in self.events("answer")]

    @property
    def peak(self) -> int:
        """The most requests that any one engine had in flight."""
        return max((event["in_flight"] for event in self.events("peak")), default=0)

    def events(self, kind: str) -> list[dict[str, Any]]:
        """Whole records, each with its `time` and `worker`."""
        start = f'{{"event": "{kind}"'.encode()
        found = [
            {"worker": int(file.name.partition("-")[0]), **json.loads(line)}
            for file in self.folder.glob("*.jsonl")
            # What follows the last line break is still being written, or was cut off by a kill.
            for line in file.read_bytes().split(b"\n")[:-1]
            if line.startswith(start)
        ]
        return sorted(found, key=lambda event: event["time"])
