"""Process 1 of the node: `python init.py STATE`, in PID, mount and network namespaces of its own.

Every component and container descends from this process, so the kernel ends them all, and drops their mounts, when it
ends. It keeps the commands of STATE/components.json running, except one that has a file in STATE/stopped.
"""

import json
import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

# The components write to these fixed paths. Memory mounted over them keeps this machine's own untouched.
PRIVATE_FOLDERS = ["/run/containerd", "/run/netns", "/var/lib/cni", "/var/lib/kubelet", "/var/log/containers"]

# The kubelet sets these for the whole machine unless it reads them as set already, so it is shown stand-in files.
KERNEL_SETTINGS = {
    "kernel/keys/root_maxbytes": 25_000_000,
    "kernel/keys/root_maxkeys": 1_000_000,
    "kernel/panic": 10,
    "kernel/panic_on_oops": 1,
    "vm/overcommit_memory": 1,
    "vm/panic_on_oom": 0,
}

RESTART_PAUSE = 1.0


def isolate(state: Path) -> None:
    for folder in PRIVATE_FOLDERS:
        Path(folder).mkdir(parents=True, exist_ok=True)
        subprocess.run(["mount", "-t", "tmpfs", "tmpfs", folder], check=True)
    for setting, value in KERNEL_SETTINGS.items():
        stand_in = state / "sysctl" / setting
        stand_in.parent.mkdir(parents=True, exist_ok=True)
        stand_in.write_text(f"{value}\n")
        subprocess.run(["mount", "--bind", stand_in, f"/proc/sys/{setting}"], check=True)
    subprocess.run(["mount", "--make-rshared", "/"], check=True)


def supervise(state: Path) -> None:
    commands: dict[str, list[str]] = json.loads((state / "components.json").read_text())
    running: dict[str, int] = {}
    started: dict[str, float] = {}
    while True:
        ended = reap()
        running = {name: pid for name, pid in running.items() if pid not in ended}
        for name, command in commands.items():
            if (state / "stopped" / name).exists():
                if name in running:
                    os.kill(running[name], signal.SIGKILL)
            elif name not in running and time.monotonic() - started.get(name, 0) > RESTART_PAUSE:
                running[name] = spawn(command, state / "log" / f"{name}.log")
                started[name] = time.monotonic()
        time.sleep(0.1)


def spawn(command: list[str], log: Path) -> int:
    output = [(os.POSIX_SPAWN_OPEN, 1, log, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o644), (os.POSIX_SPAWN_DUP2, 1, 2)]
    # Python ignores some signals, as do nohup and a shell's background jobs, and containers would inherit that.
    defaults = signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP}
    return os.posix_spawn(command[0], command, os.environ, file_actions=output, setsigdef=defaults)


def reap() -> set[int]:
    """Collects every child that has ended, including the container shims that process 1 inherits."""
    ended = set()
    with suppress(ChildProcessError):
        while pid := os.waitpid(-1, os.WNOHANG)[0]:
            ended.add(pid)
    return ended


if __name__ == "__main__":
    if os.getpid() != 1:
        sys.exit("This program changes mounts, so it runs only in the namespaces that `make up` gives it.")
    isolate(Path(sys.argv[1]))
    supervise(Path(sys.argv[1]))
