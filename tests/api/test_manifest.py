import json

import pytest

from batchinference.api.manifest import load, parse
from batchinference.protocol.reasons import ProblemError, Reason
from spec_cases import manifest

TEXT = """\
apiVersion: batchinference.dev/v1alpha1
kind: BatchInference
metadata: {name: reviews}
spec:
  model: {name: org/model}
  output: {uri: pvc://data/out}
  input:
    uri: pvc://data/in.jsonl
"""


@pytest.fixture
def read(tmp_path):
    def read(content: str | bytes):
        path = tmp_path / "job.yaml"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return load(path)

    return read


def refusal(call, *arguments) -> list[str]:
    with pytest.raises(ProblemError) as caught:
        call(*arguments)
    assert {problem.reason for problem in caught.value.problems} == {Reason.INVALID_SPEC}
    return [problem.message for problem in caught.value.problems]


@pytest.mark.parametrize(
    "content",
    [
        pytest.param(TEXT, id="plain"),
        pytest.param(f"---\nkind: Secret\n---\n\n---\n{TEXT}---\n", id="among other documents"),
        pytest.param(TEXT + "status: {phase: Failed}\n", id="with a status"),
        pytest.param(TEXT.replace("\n", "\r\n").encode("utf-8-sig"), id="from Notepad"),
        pytest.param(TEXT.encode("utf-16"), id="from PowerShell"),
        pytest.param(json.dumps(manifest(), indent=2), id="JSON"),
    ],
)
def test_a_manifest_is_read(read, content):
    assert read(content) == parse(manifest())


def test_values_are_typed_as_kubectl_types_them(read):
    defaults = "    defaults: {a: 1e-3, b: 2030-01-02, c: 12:30, d: '1e-3', logit_bias: {17: -100}}\n"
    expected = {"a": 0.001, "b": "2030-01-02", "c": "12:30", "d": "1e-3", "logit_bias": {"17": -100}}
    assert read(TEXT + defaults).spec.input.defaults == expected


def test_a_merged_key_may_be_overridden(read):
    defaults = "    defaults: {a: &base {x: 1, z: 1}, b: {<<: *base, x: 2}}\n"
    assert read(TEXT + defaults).spec.input.defaults["b"] == {"x": 2, "z": 1}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "holds 0"),
        ("just text", "holds 0"),
        (f"{TEXT}---\n{TEXT}", "holds 2"),
        (TEXT.partition("\n")[2], "apiVersion: is required"),
        (TEXT.replace("v1alpha1", "v1"), "apiVersion: must be 'batchinference.dev/v1alpha1'"),
        (TEXT + "\tworkers: 2\n", "line 9 is not valid YAML"),
        (TEXT + "  model: {name: other}\n", 'line 9 repeats the key "model" from line 5'),
        (TEXT + "    defaults: {temperature: .nan}\n", "a value that JSON cannot"),
        (TEXT + "    defaults: &loop {a: *loop}\n", "a value that JSON cannot"),
        (TEXT.encode() + b"# caf\xe9\n", "not UTF-8"),
    ],
    ids=lambda value: value if isinstance(value, str) and "\n" not in value else "",
)
def test_a_broken_file_is_refused_with_the_cause(read, content, message):
    (only,) = refusal(read, content)
    assert message in only


def test_a_missing_file_is_named(tmp_path):
    assert refusal(load, tmp_path / "no.yaml") == [f"{tmp_path / 'no.yaml'}: No such file or directory"]


@pytest.mark.parametrize(
    ("edits", "message"),
    [
        ({"spec.model.toolParser": "a"}, 'spec.model.toolParser: unknown field. Did you mean "toolCallParser"?'),
        ({"spec.model.max_model_len": 8}, 'spec.model.max_model_len: unknown field. Did you mean "maxModelLen"?'),
        ({"spec.gpus": 2}, "spec.gpus: unknown field. Did you mean spec.resources.gpus?"),
        ({"spec.zzz": 2}, "spec.zzz: unknown field."),
        ({"spec.model": "org/model"}, "spec.model: must be an object"),
        ({"spec.model.revision": 123}, "spec.model.revision: must be text; put the value in quotes"),
        ({"spec.workers": "2"}, "spec.workers: must be a whole number, without quotes"),
        ({"spec.resources.cpu": 0.5}, 'spec.resources.cpu: a fraction needs quotes, as in "0.5"'),
    ],
)
def test_a_fault_of_shape_says_what_to_change(edits, message):
    assert refusal(parse, manifest(edits)) == [message]


@pytest.mark.parametrize("value", ["[hunter2]", "*hunter2", "!hunter2 a", '"hunter2', "a, name: hunter2"])
def test_a_refusal_never_quotes_a_variables_value(read, value):
    messages = refusal(read, TEXT + f"  env: [{{name: KEY, value: {value}}}]\n")
    assert "hunter2" not in " ".join(messages)
