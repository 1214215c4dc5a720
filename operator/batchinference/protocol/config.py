"""What a stage process is told. It travels as JSON in environment variables."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from itertools import count, takewhile
from typing import Any

PREFIX = "BATCHINFERENCE_"
# Each value that comes from a Secret is passed once more under this prefix, so that the stage knows what to mask.
SECRET_PREFIX = f"{PREFIX}SECRET_"
POD_UID = f"{PREFIX}POD_UID"
PROGRESS_PORT = 8642

_PART = f"{PREFIX}CONFIG_{{}}"
# Linux refuses to start a process with one variable above 128 KiB.
_PART_SIZE = 100_000


@dataclass(frozen=True)
class Location:
    uri: str  # as the user wrote it, for messages
    target: str  # a URL, or the absolute path at which this process finds it


@dataclass(frozen=True)
class Config:
    owner: str  # the job's name: the same after it is deleted and created again
    instance: str  # differs each time it is created
    output: Location
    scratch: str
    report_path: str
    report_bytes: int
    stall: float
    max_failed_percent: float
    # A local run watches its stages on a loopback port of their choice, and they end when it does.
    parent_pid: int | None = None
    secret_folders: list[str] = field(default_factory=list)
    # The fields of the one stage that this is for: Prepare, Infer or Finalize.
    task: dict[str, Any] = field(default_factory=dict)

    def to_env(self) -> dict[str, str]:
        # Kubernetes expands $(NAME) in values. JSON can spell the dollar sign another way.
        text = json.dumps(asdict(self), separators=(",", ":")).replace("$", r"\u0024")
        starts = range(0, len(text), _PART_SIZE)
        return {_PART.format(n): text[start : start + _PART_SIZE] for n, start in enumerate(starts)}

    @classmethod
    def from_env(cls, env: Mapping[str, str]) -> "Config":
        names = takewhile(env.__contains__, map(_PART.format, count()))
        fields = json.loads("".join(env[name] for name in names))
        return cls(**{**fields, "output": Location(**fields["output"])})


@dataclass(frozen=True)
class Prepare:
    input: dict[str, Any]  # spec.input
    input_target: str | None
    model: str
    parses_tools: bool
    answer_settings: dict[str, Any]
    engine_hash: str  # of all that may turn a failed row into an answer
    workers: int
    output_format: str = "jsonl"
    failed_in_target: str | None = None


@dataclass(frozen=True)
class Infer:
    run: int
    args: list[str]  # of `vllm serve`
    weights: str | None
    startup: float
    max_retries: int
    gpus: int  # of one worker, over all its pods
    check_only: bool = False
    # The pods of an engine that spans several reach each other at f"{job}-{index}{domain}", which ends in a port.
    nodes: int = 1
    job: str = ""
    domain: str = ""
    # In the place of `weights`: a URL that the worker downloads them from.
    bucket: str | None = None
    cache: str | None = None


@dataclass(frozen=True)
class Finalize:
    phase: str  # Succeeded, Failed or Cancelled
    reason: str | None
    message: str | None
    # Facts for summary.json that only the controller has.
    details: dict[str, Any]
    output_format: str = "jsonl"
