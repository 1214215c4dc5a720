"""Jobs on each release of real vLLM. An engine may answer wrongly, as long as `quality` says so."""

import json
import shutil
from functools import partial

import pytest

from batchinference.api.status import Quality
from compat.running import SMALL, VERSIONS, Outcome, check_cache_size, run_job, unknown_config, write_manifest
from harness import tools
from harness.manifests import chat
from harness.minio import Minio

pytestmark = pytest.mark.timeout(3600)

CITIES = ["Paris", "Rome"]
CITY = {"type": "object", "properties": {"city": {"enum": CITIES}}, "required": ["city"], "additionalProperties": False}
SCHEMA = {"response_format": {"type": "json_schema", "json_schema": {"name": "city", "schema": CITY}}}
WEATHER = {"type": "function", "function": {"name": "get_weather", "parameters": CITY}}
# The small model cannot call a tool by itself, so the text that a large one would write is forced.
CALL = "<tool_call><function=get_weather><parameter=city>Paris</parameter></function></tool_call>"
# Nor does it reason. Two tokens that it never uses become the marks of reasoning.
RENAMED = {"<repo_name>": "<think>", "<reponame>": "</think>"}


def reasoning_model(folder):
    """Returns the id of </think>."""
    shutil.copytree(tools.model_dir(), folder)
    for name in ("tokenizer.json", "tokenizer_config.json"):
        text = (folder / name).read_text()
        for old, new in RENAMED.items():
            text = text.replace(json.dumps(old), json.dumps(new))
        fields = json.loads(text)
        for token in fields.get("added_tokens") or fields["added_tokens_decoder"].values():
            token["special"] &= token["content"] not in RENAMED.values()
        (folder / name).write_text(json.dumps(fields))
    return json.loads((folder / "tokenizer.json").read_text())["model"]["vocab"]["</think>"]


def requests(end_of_reasoning):
    def thinking(name, **fields):
        messages = [
            {"role": "user", "content": "Name the capital of France, as JSON."},
            {"role": "assistant", "content": "<think>The capital"},
        ]
        prefill = {"continue_final_message": True, "add_generation_prompt": False}
        return {
            "custom_id": name,
            "body": {"messages": messages, "temperature": 0, "max_tokens": 40} | prefill | fields,
        }

    briefly = {"thinking_token_budget": 5, "min_tokens": 5}
    at_once = {"logit_bias": {str(end_of_reasoning): 100}}
    return [
        thinking("schema", **SCHEMA, **briefly),
        thinking("bare-end", **at_once, stop_token_ids=[end_of_reasoning]),
        thinking("end-then-schema", **SCHEMA, **at_once),
        thinking("endless", **SCHEMA, min_tokens=8, max_tokens=8),
        thinking("tool", tools=[WEATHER], structured_outputs={"choice": [CALL]}, max_tokens=130, **briefly),
    ]


@pytest.fixture(scope="module", params=VERSIONS)
def version(request):
    return request.param


@pytest.fixture(scope="module")
def bucket(tmp_path_factory):
    """The model in S3, beside weights that are not needed. Gives its URI, its credentials and the id of </think>."""
    folder = tmp_path_factory.mktemp("bucket")
    end_of_reasoning = reasoning_model(folder / "model")
    with Minio(folder / "minio") as server:
        name = server.make_bucket()
        for file in (folder / "model").iterdir():
            server.store(name).put(f"smollm/{file.name}", file)
        server.store(name).put("smollm/pytorch_model.bin", b"not weights")
        yield f"s3://{name}/smollm", server.env, end_of_reasoning


@pytest.fixture(scope="module")
def job(version, bucket, tmp_path_factory) -> Outcome:
    """One start of the engine serves all the tests of answers."""
    uri, env, end_of_reasoning = bucket
    parsers = {"reasoningParser": "qwen3", "toolCallParser": "qwen3_coder", "enableAutoToolChoice": True}
    model = SMALL | parsers | {"uri": uri, "cache": "cache"}
    outcome = run_job(version, write_manifest(tmp_path_factory.mktemp("job"), model, requests(end_of_reasoning)), env)
    assert outcome.status.phase == "Succeeded", outcome.log[-6000:]
    return outcome


def message(job, row):
    return job.bodies[row]["choices"][0]["message"]


def fits_schema(text):
    try:
        return json.loads(text or "") in [{"city": city} for city in CITIES]
    except ValueError:
        return False


def test_weights_come_from_a_bucket(job, version, cell):
    cell("Weights from S3", version, "served")
    assert job.status.engine_version.startswith(version)
    assert job.status.requests.completed == job.status.requests.total
    kept = [folder.name.rpartition("-")[0] for folder in (job.manifest.parent / "cache/buckets").iterdir()]
    assert sorted(kept) == sorted(file.name for file in tools.model_dir().iterdir())


def test_free_reasoning_is_followed_by_a_schema(job, version, cell):
    cell("Free reasoning, then a JSON schema", version, "right")
    assert message(job, "schema")["reasoning"].strip()
    assert fits_schema(message(job, "schema")["content"])


def test_the_end_of_reasoning_alone_is_followed_by_a_schema(job, version, cell):
    cell("`</think>` at once, then a JSON schema", version, "right")
    assert not message(job, "end-then-schema")["reasoning"]
    assert fits_schema(message(job, "end-then-schema")["content"])


def test_the_end_of_reasoning_is_not_taken_for_an_answer(job, version, cell):
    cell("`</think>` and nothing more", version, "no text: `empty`")
    assert job.bodies["bare-end"]["usage"]["completion_tokens"] == 1
    assert not message(job, "bare-end")["content"]


def test_a_tool_call_is_parsed(job, version, cell):
    cell("Reasoning, then a tool call", version, "right")
    (call,) = message(job, "tool")["tool_calls"]
    assert (call["function"]["name"], json.loads(call["function"]["arguments"])) == ("get_weather", {"city": "Paris"})


def test_quality_counts_the_two_rows_that_have_no_answer(job, version, cell):
    cell("Reasoning that never ends, with a schema", version, "no text: `empty`, `truncated`, `schemaInvalid`")
    assert not message(job, "endless")["content"]
    assert job.status.quality == Quality(truncated=1, empty=2, schema_invalid=1)


def test_plan_gives_the_size_of_the_cache(job, version, cell):
    check_cache_size(job, partial(cell, "`plan` / logged KV cache, in tokens: GQA", version))


def test_quality_shows_a_schema_that_was_not_applied(version, tmp_path, cell):
    """With a tokenizer that has no token for </think>, an engine may wait for the end of reasoning for ever."""
    model = SMALL | {"uri": str(tools.model_dir()), "reasoningParser": "qwen3"}
    model["chatTemplateKwargs"] = {"enable_thinking": False}
    row = chat("direct", "Name the capital of France.", **SCHEMA, temperature=0, max_tokens=40)

    job = run_job(version, write_manifest(tmp_path, model, [row]))

    assert job.status.phase == "Succeeded", job.log[-6000:]
    right = fits_schema(message(job, "direct")["content"])
    verdict = "right" if right else "**wrong**, in prose: `schemaInvalid`"
    cell("A schema with thinking off, and no `</think>` token", version, verdict)
    assert job.status.quality.schema_invalid == (0 if right else 1)


def test_a_failed_start_names_every_blocker(version, tmp_path, cell):
    cell("A start with a bad flag, parser and architecture", version, "Failed, all three named")
    (tmp_path / "model").mkdir()
    (tmp_path / "model/config.json").write_text(unknown_config())
    typos = {"toolCallParser": "qwen3_codr", "enableAutoToolChoice": True, "extraArgs": ["--no-such-flag"]}

    status = run_job(version, write_manifest(tmp_path, SMALL | typos | {"uri": "model"}, [chat("a", "Hello")])).status

    assert status.phase == "Failed"
    messages = {problem.reason: problem.message for problem in status.problems}
    assert messages.keys() == {"InvalidEngineArgument", "UnknownParser", "UnsupportedModel"}
    assert 'Did you mean "qwen3_coder"?' in messages["UnknownParser"]
    assert "--no-such-flag" in status.log_tail
