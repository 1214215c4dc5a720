import pytest

from batchinference.api.manifest import parse
from batchinference.protocol.reasons import ProblemError, Reason
from spec_cases import BAD, GOOD, manifest


@pytest.mark.parametrize("case", GOOD)
def test_a_good_spec_is_accepted_and_survives_a_round_trip(case):
    resource = parse(manifest(GOOD[case]))
    assert parse(resource.to_wire()) == resource


@pytest.mark.parametrize("case", BAD)
def test_a_bad_spec_is_refused_by_its_field(case):
    bad = BAD[case]
    with pytest.raises(ProblemError) as caught:
        parse(manifest(bad.edits))
    first = caught.value.problems[0]
    assert first.reason is Reason.INVALID_SPEC
    assert first.message.startswith(bad.field)
    assert bad.says in first.message


def test_every_broken_rule_is_listed():
    cases = [BAD["no context"], BAD["id column alone"], BAD["memory in GB"]]
    with pytest.raises(ProblemError) as caught:
        parse(manifest(*(bad.edits for bad in cases)))
    assert [problem.message.partition(":")[0] for problem in caught.value.problems] == [bad.field for bad in cases]


def test_a_local_run_takes_plain_paths_but_no_unknown_scheme():
    paths = {"spec.input.uri": "in.jsonl", "spec.output.uri": "../out", "spec.model.uri": "/models/a"}
    assert parse(manifest(paths), local=True).spec.output.uri == "../out"
    with pytest.raises(ProblemError, match=r"spec\.input\.uri: must be"):
        parse(manifest({"spec.input.uri": "ftp://example.com/in.jsonl"}), local=True)
