"""Finds everything that keeps the engine from starting, so that one attempt reports it all."""

import asyncio
import contextlib
import json
import os
import re
import shutil
import signal
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from batchinference.protocol.reasons import Problem, Reason
from batchinference.worker.diagnosis.launch import Launch
from batchinference.worker.diagnosis.setting_causes import unknown_parser

_SCRIPT = Path(__file__).with_name("blocker_check.py")
# The lists of flags, parsers and architectures come to about 30 KB.
_REPORT_LIMIT = 1 << 20
_PYTHON = re.compile(r"""[^\s'"]*\bpython[\d.]*t?(?=[\s'"]|$)""")
_SUBJECT = re.compile(r'(spec\.[\w.]*\w)?[^"]{0,60}(?:"([^"]*)")?')


async def find_blockers(
    args: list[str], env: Mapping[str, str], mask: Callable[[str], str], timeout: float
) -> list[Problem] | None:
    """What is wrong with `vllm serve ARGS`, as far as shows without weights or a GPU. None if the check failed."""
    try:
        python = _engine_python(env)
        if python is None:
            return None
        async with asyncio.timeout(timeout):
            output = await _run(python, args, env)
        return _problems(_masked(json.loads(output), mask), [mask(arg) for arg in args])
    except (OSError, ValueError, asyncio.IncompleteReadError, asyncio.LimitOverrunError):
        return None


def merge(first: Problem, found: list[Problem]) -> list[Problem]:
    """Each blocker once. `first` is what the engine died of, and stays the headline unless it is vague or passing."""
    if not found:
        return [first]
    # Of two that name the same thing, the check's is kept: it knows the version and every valid name.
    problems = {_subject(first): first} | {_subject(problem): problem for problem in found}
    exact = [problem for problem in problems.values() if problem.reason != Reason.ENGINE_CRASHED]
    return sorted(exact or problems.values(), key=lambda problem: problem.passing)


def _subject(problem: Problem) -> tuple[Reason | str | None, ...]:
    """A message about a setting starts with its field and its value. Of any other kind a job has only one."""
    if problem.reason not in (Reason.INVALID_ENGINE_ARGUMENT, Reason.UNKNOWN_PARSER):
        return (problem.reason,)
    named = _SUBJECT.match(problem.message)
    return (problem.reason, *named.groups()) if named and named[1] else (problem.reason, problem.message)


def _engine_python(env: Mapping[str, str]) -> str | None:
    path = env.get("PATH", os.defpath)
    command = shutil.which("vllm", path=path)
    if command is None:
        return None
    with open(command, "rb") as file:
        opening = file.read(1024).decode(errors="replace").splitlines()
    # Where the interpreter's path is too long for a first line, installers name it on the second.
    named = [match[0] for line in opening[:2] for match in _PYTHON.finditer(line)]
    candidates = [*(name.removeprefix("#!") for name in named), str(Path(command).with_name("python3")), "python3"]
    return next(filter(None, (shutil.which(candidate, path=path) for candidate in candidates)), None)


async def _run(python: str, args: list[str], env: Mapping[str, str]) -> bytes:
    process = await asyncio.create_subprocess_exec(
        python,
        # Keeps the script's folder off sys.path, where our modules would shadow those that vLLM imports.
        "-P",
        _SCRIPT,
        *args,
        # vLLM cannot build its parser on a node with no GPU unless it is told to use the CPU.
        env={**env, "VLLM_TARGET_DEVICE": "cpu", "VLLM_NO_USAGE_STATS": "1"},
        stdin=asyncio.subprocess.DEVNULL,
        stdout=asyncio.subprocess.PIPE,
        stderr=asyncio.subprocess.DEVNULL,
        start_new_session=True,
        limit=_REPORT_LIMIT,
    )
    try:
        assert process.stdout
        return await process.stdout.readuntil(b"\n")
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        await process.wait()


def _masked(value: Any, mask: Callable[[str], str]) -> Any:
    if isinstance(value, dict):
        return {key: _masked(item, mask) for key, item in value.items()}
    if isinstance(value, list):
        return [_masked(item, mask) for item in value]
    return mask(value) if isinstance(value, str) else value


def _problems(report: dict[str, Any], args: list[str]) -> list[Problem]:
    launch = Launch(args, report["version"])
    return [unknown_parser(launch, **parser) for parser in report["parsers"]]
