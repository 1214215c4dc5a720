"""Installs Ray beside the real vLLM, and gives the command that runs ray_job.py."""

import json
import os
from pathlib import Path

from uv import find_uv_bin

from harness import cache, tools
from harness.commands import run

VERSION = "2.61.0"
# Its `llm` extra would replace vLLM with a CUDA build. These are what it needs beyond vLLM's own packages.
_PACKAGES = [f"ray=={VERSION}", "msgpack", "pandas", "pyarrow", "python-dateutil", "pytz", "six", "tzdata"]


def command(source: Path, output: Path, engine: dict[str, object]) -> tuple[list[str], dict[str, str]]:
    python = tools.vllm_bin() / "python"

    def install(folder: Path) -> None:
        options = ["--system-certs", "--no-deps", "--compile-bytecode", f"--python={python}", f"--target={folder}"]
        run(find_uv_bin(), "pip", "install", *options, *_PACKAGES)

    # Even with usage reports off, Ray asks the clouds' metadata addresses where it runs, unless this file tells it.
    source.with_name("ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
    env = {"PYTHONPATH": str(cache.provided(f"ray-{VERSION}", install)), "HOME": str(source.parent)}
    # Namespaces of its own give it no network but loopback, and leave none of its daemons behind.
    confined = ["unshare", *["--map-root-user"] * (os.geteuid() != 0), "--net", "--pid", "--kill-child", "--mount-proc"]
    confined += ["sh", "-c", f'{tools.program("ip")} link set lo up && exec "$@"', "-"]
    job = [python, Path(__file__).with_name("ray_job.py"), tools.model_dir(), source, output, json.dumps(engine)]
    return [*confined, *map(str, job)], env | {"RAY_USAGE_STATS_ENABLED": "0"}
