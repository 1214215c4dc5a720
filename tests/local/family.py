"""The descendants of a process that a test started."""

import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Process:
    pid: int
    born: str  # tells it from a later process with the same id

    @property
    def alive(self) -> bool:
        fields = _stat(self.pid)
        return bool(fields) and fields[0] not in "ZX" and fields[19] == self.born

    @property
    def command(self) -> list[str]:
        with suppress(OSError):
            return Path(f"/proc/{self.pid}/cmdline").read_text().rstrip("\0").split("\0")
        return []

    def variable(self, name: str) -> str | None:
        pairs = (pair.partition("=") for pair in Path(f"/proc/{self.pid}/environ").read_text().split("\0"))
        return next((value for key, _, value in pairs if key == name), None)

    def signal(self, number: int) -> bool:
        """Says whether the process was there to get it."""
        with suppress(ProcessLookupError):
            if self.alive:
                os.kill(self.pid, number)
                return True
        return False


def below(pid: int) -> list[Process]:
    children: dict[int, list[Process]] = {}
    for name in filter(str.isdecimal, os.listdir("/proc")):
        if fields := _stat(int(name)):
            children.setdefault(int(fields[1]), []).append(Process(int(name), fields[19]))
    found = children.get(pid, [])
    for process in found:
        found += children.get(process.pid, [])
    return found


def _stat(pid: int) -> list[str]:
    with suppress(OSError), open(f"/proc/{pid}/stat", "rb", buffering=0) as file:
        return file.read().rpartition(b")")[2].decode().split()
    return []
