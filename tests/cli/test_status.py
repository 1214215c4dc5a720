"""status and cancel."""

import json

RUNNING = {"phase": "Running", "execution": {"stage": "infer"}}


def test_watching_rides_out_an_outage_and_an_expired_token(cli, api):
    api.job(RUNNING, 503, 429, 401, RUNNING, {"phase": "Succeeded"})
    code, out, err = cli("status", "job", "--watch", "--json")
    assert (code, json.loads(out)["phase"]) == (0, "Succeeded")
    assert err.count("Trying again") == 1


def test_watching_waits_for_the_output_of_a_failed_job(cli, api):
    api.job({"phase": "Failed", "execution": {"stage": "finalize"}}, {"phase": "Failed", "message": "written out"})
    code, out, _ = cli("status", "job", "--watch")
    assert code == 1
    assert "written out" in out


def test_the_status_from_before_an_edit_does_not_end_the_watch(cli, api):
    api.job({"phase": "Failed", "observedGeneration": 0}, {"phase": "Succeeded"})
    code, out, _ = cli("status", "job", "--watch")
    assert code == 0
    assert "Failed" not in out


def test_a_job_that_is_deleted_meanwhile(cli, api):
    api.job(RUNNING, 404)
    code, _, err = cli("status", "job", "--watch")
    assert code == 1
    assert "was deleted" in err


def test_a_job_that_ends_and_expires_between_two_looks(cli, api):
    last = api.job(RUNNING, 404) | {"status": {"phase": "Succeeded", "observedGeneration": 1}}
    api.replies["GET", api.jobs] = {"type": "DELETED", "object": last}
    assert cli("status", "job", "--watch").code == 0
    assert api.calls[-1].query["resourceVersion"] == "7"


def test_a_job_that_no_operator_takes_up(cli, api):
    api.job({})
    assert "No operator has taken up" in cli("status", "job").out


def test_a_job_that_has_ended_is_not_cancelled(cli, api):
    api.job({"phase": "Succeeded"})
    assert cli("cancel", "job") == (0, "", "job has already ended: Succeeded.\n")
    assert not api.sent("PATCH")
