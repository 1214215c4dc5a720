"""Three examples, run as a new user would: the manifest as it is, real vLLM, and the model from the hub."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any

import duckdb
import pytest
from openai.types.chat import ChatCompletion

from harness import tools
from harness.cache import CHECKOUT

pytestmark = [pytest.mark.vllm, pytest.mark.timeout(900)]


def run(example: str, folder: Path) -> dict[str, Any]:
    shutil.copytree(CHECKOUT / "examples" / example, folder, dirs_exist_ok=True, ignore=shutil.ignore_patterns("out"))
    env = {**os.environ, **tools.ENGINE_ENV, "PATH": f"{tools.vllm_bin()}{os.pathsep}{os.environ['PATH']}"}
    # The manifest must bring its own cache size.
    del env["HF_HUB_OFFLINE"], env["VLLM_CPU_KVCACHE_SPACE"]
    command = [Path(sys.executable).with_name("batchinference"), "run", "job.yaml", "--json", "--logs=logs"]
    done = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True)
    print(done.stderr)
    assert done.returncode == 0
    return json.loads(done.stdout)


def answers(folder: Path) -> dict[str, str | None]:
    lines = map(json.loads, (folder / "out/results.jsonl").read_text().splitlines())
    replies = {line["custom_id"]: ChatCompletion.model_validate(line["response"]["body"]) for line in lines}
    return {custom_id: reply.choices[0].message.content for custom_id, reply in replies.items()}


def test_classify_a_csv_into_a_json_schema(tmp_path):
    status = run("classify-csv", tmp_path)
    verdicts = answers(tmp_path)
    print(verdicts)
    assert list(verdicts) == [f"00{number}" for number in range(1, 9)]
    assert all(json.loads(text) in ({"sentiment": "positive"}, {"sentiment": "negative"}) for text in verdicts.values())
    assert not any(status["quality"].values())


def test_embed_a_parquet_file(tmp_path):
    run("embed-parquet", tmp_path)
    nearest = duckdb.execute(
        """SELECT a.topic, arg_max(b.topic, list_cosine_similarity(a.embedding, b.embedding)), max(len(a.embedding))
           FROM read_parquet($1) a JOIN read_parquet($1) b ON a.id != b.id GROUP BY a.id, a.topic ORDER BY a.id""",
        [str(tmp_path / "out/results.parquet")],
    ).fetchall()
    assert nearest == [(topic, topic, 384) for topic in ("baking", "astronomy", "cycling") * 2]


def test_move_an_openai_batch_file_over_unchanged(tmp_path):
    status = run("openai-batch", tmp_path)
    texts = answers(tmp_path)
    print(texts)
    assert list(texts) == [f"request-{number}" for number in range(1, 5)]
    assert "Paris" in texts["request-1"]
    assert any("gpt-4o-mini" in warning for warning in status["warnings"])
