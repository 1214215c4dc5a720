"""The one table from spec.model to the flags of `vllm serve`."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from pydantic.alias_generators import to_camel

from batchinference.api.spec import Spec


@dataclass(frozen=True)
class Setting:
    """A field of spec.model, and the flag that carries it."""

    field: str
    flag: str
    # Whether stored answers are out of date once it changes. What only shifts rounding or limits does not count.
    changes_answers: bool
    # vLLM's other spellings of the flag.
    aliases: tuple[str, ...] = ()
    # For a value that also depends on other fields.
    derive: Callable[[Spec], object] | None = None

    def value(self, spec: Spec) -> object:
        """None if the setting is left to the engine."""
        value = self.derive(spec) if self.derive else getattr(spec.model, self.field)
        return None if value is False or value == {} else value


def _tensor_size(spec: Spec) -> int | None:
    return spec.tensor_parallel_size if spec.tensor_parallel_size > 1 else spec.model.tensor_parallel_size


SETTINGS = (
    Setting("name", "--served-model-name", True, ("--model",)),
    Setting("revision", "--revision", True),
    Setting("tokenizer", "--tokenizer", True),
    Setting("dtype", "--dtype", True),
    Setting("quantization", "--quantization", True, ("-q",)),
    Setting("max_model_len", "--max-model-len", False),
    Setting("max_num_seqs", "--max-num-seqs", False),
    Setting("gpu_memory_utilization", "--gpu-memory-utilization", False, ("--device-memory-utilization",)),
    Setting("seed", "--seed", True),
    Setting("tensor_parallel_size", "--tensor-parallel-size", False, ("-tp",), derive=_tensor_size),
    Setting("pipeline_parallel_size", "--pipeline-parallel-size", False, ("-pp",)),
    Setting("enforce_eager", "--enforce-eager", False, ("--no-enforce-eager",)),
    Setting("trust_remote_code", "--trust-remote-code", False, ("--no-trust-remote-code",)),
    Setting("reasoning_parser", "--reasoning-parser", True),
    Setting("tool_call_parser", "--tool-call-parser", True),
    Setting(
        "enable_auto_tool_choice",
        "--enable-auto-tool-choice",
        True,
        ("--no-enable-auto-tool-choice", "--disable-auto-tool-choice"),
    ),
    Setting("chat_template", "--chat-template", True),
    Setting("chat_template_kwargs", "--default-chat-template-kwargs", True),
    Setting("structured_outputs", "--structured-outputs-config", True),
)

ALWAYS = (
    # Without it, an answer's usage has no count of cached tokens.
    "--enable-prompt-tokens-details",
    # A line for each request would push the cause of a crash out of the log's tail.
    "--disable-uvicorn-access-log",
)

# Flags that extraArgs may not hold although no setting renders them, by the end of the sentence that refuses them.
RESERVED = (
    ("name a Secret in spec.model.tokenSecretRef instead", ("--hf-token",)),
    ("write the file's settings as fields of spec.model or as flags instead", ("--config",)),
    (
        "the worker reaches the engine by plain HTTP on a private socket",
        (
            "--host",
            "--port",
            "--uds",
            "--api-key",
            "--root-path",
            "--headless",
            "--grpc",
            "--grpc-port",
        ),
    ),
    (
        "the engine's socket is private to its pod, and has no TLS",
        ("--ssl-keyfile", "--ssl-certfile", "--ssl-ca-certs", "--ssl-cert-reqs", "--ssl-ciphers"),
    ),
    (
        "the worker needs the engine's statistics to judge progress and count tokens",
        ("--disable-log-stats", "--no-enable-prompt-tokens-details", "--disable-prompt-tokens-details"),
    ),
    (
        "set spec.nodesPerWorker instead",
        ("--nnodes", "-n", "--node-rank", "-r", "--master-addr", "--master-port"),
    ),
    ("set spec.workers instead", ("--data-parallel-size", "-dp")),
    ("the engine would print its help and exit", ("--help", "-h")),
)

# Flags that change only speed or memory. Adding one changes the fingerprint of the stored jobs that use it.
_TUNING = frozenset(
    {
        "--async-scheduling",
        "--block-size",
        "--compilation-config",
        "-cc",
        "--cpu-offload-gb",
        "--cudagraph-capture-sizes",
        "--disable-custom-all-reduce",
        "--distributed-executor-backend",
        "--download-dir",
        "--enable-chunked-prefill",
        "--enable-expert-parallel",
        "-ep",
        "--enable-prefix-caching",
        "--kv-cache-memory-bytes",
        "--max-cudagraph-capture-size",
        "--max-num-batched-tokens",
        "--num-gpu-blocks-override",
        "--optimization-level",
        "--performance-mode",
        "--safetensors-load-strategy",
    }
)


def engine_args(spec: Spec, weights: str | None) -> list[str]:
    """All that follows `vllm serve`, but for --uds. `weights` is the folder that model.uri resolves to."""
    args = [weights or spec.model.name]
    for setting in SETTINGS:
        value = setting.value(spec)
        if value is True:
            args.append(setting.flag)
        elif value is not None:
            # One word, so that a value is never read as a flag.
            args.append(f"{setting.flag}={json.dumps(value) if isinstance(value, dict) else value}")
    return [*args, *ALWAYS, *spec.model.extra_args]


def spec_warnings(spec: Spec) -> list[str]:
    """Settings that vLLM takes and then does not use."""
    if spec.model.tool_call_parser and not spec.model.enable_auto_tool_choice:
        return ["vLLM uses spec.model.toolCallParser only if spec.model.enableAutoToolChoice is true."]
    return []


def answer_settings(spec: Spec) -> dict[str, Any]:
    """The settings that change answers. Unset ones are left out, so a release that adds a field changes nothing."""
    settings = {to_camel(setting.field): setting.value(spec) for setting in SETTINGS if setting.changes_answers}
    settings["uri"] = spec.model.uri
    settings["extraArgs"] = [words for words in _by_flag(spec.model.extra_args) if not _is_tuning(words[0])] or None
    return {name: value for name, value in settings.items() if value is not None}


def _by_flag(args: list[str]) -> list[list[str]]:
    """Each flag with its values, the same for `--a-b=c` as for `--a_b c`."""
    groups: list[list[str]] = []
    for arg in args:
        if groups and not (arg.startswith("-") and arg.lstrip("-")[:1].isalpha()):
            groups[-1].append(arg)
            continue
        name, *value = arg.split("=", 1)
        flag, dot, key = name.partition(".")
        groups.append([flag.replace("_", "-") + dot + key, *value])
    return groups


def _is_tuning(flag: str) -> bool:
    # -O3 is short for --optimization-level=3.
    return flag.startswith("-O") or flag.partition(".")[0].replace("--no-", "--", 1) in _TUNING
