"""Says why a stage waits, and ends the waiting when its timeout is over. No state is without a clock."""

from dataclasses import replace
from datetime import datetime, timedelta

from batchinference.api.spec import Spec, seconds
from batchinference.api.status import Phase, Status
from batchinference.controller.transitions import show
from batchinference.controller.views import JobState, Observation, PodState, Wait
from batchinference.protocol.reasons import Problem, Reason

QUEUED = "Queued"
_NO_POD = Wait(
    "scheduling",
    Problem(Reason.UNSCHEDULABLE, "Waiting for Kubernetes to create a pod", "See `kubectl describe job`."),
    usual=True,
)


def waits(seen: Observation) -> list[Wait]:
    """The unusual ones first."""
    found = [wait for wait in (seen.wait, *(pod.wait for pod in seen.pods)) if wait]
    if not found and not any(pod.state is PodState.RUNNING for pod in seen.pods):
        found = [_NO_POD]
    return sorted(found, key=lambda wait: wait.usual)


def overdue(status: Status, seen: Observation, spec: Spec, now: datetime) -> Problem | None:
    """Keeps the clocks. They run only while no pod does: one worker's trouble does not end the others' work."""
    held = seen.job is JobState.QUEUED or any(pod.state is PodState.RUNNING for pod in seen.pods)
    current = [] if held else waits(seen)
    since = status.execution.blocked_since
    status.execution.blocked_since = since = {wait.timeout: since.get(wait.timeout, now) for wait in current}
    for wait in current:
        limit = getattr(spec.timeouts, wait.timeout)
        if now >= since[wait.timeout] + timedelta(seconds=seconds(limit)):
            text = f"{wait.problem.message.rstrip('.')} (still so after spec.timeouts.{wait.timeout}, {limit})"
            return replace(wait.problem, message=text)
    return None


def describe(status: Status, seen: Observation, spec: Spec) -> None:
    """The phase, message and problems of a stage that is under way."""
    running = [pod for pod in seen.pods if pod.state is PodState.RUNNING]
    reports = [pod.report for pod in running if pod.report]
    current = waits(seen)
    problems = [wait.problem for wait in current if not wait.usual]
    # The cause of a crash stays in view until its replacement serves.
    mended = {pod.index for pod in running if pod.serving}
    crashed = {pod.index: pod.report for pod in seen.pods if pod.state is PodState.FAILED and pod.report}
    reports += [r for index, r in crashed.items() if str(index) in status.execution.crashes and index not in mended]
    problems += [problem for report in reports for problem in report.problems]
    log_tail = next((report.log_tail for report in reports if report.problems), "")
    status.retries = max([0, *status.execution.crashes.values(), *(report.crashes for report in reports)])

    status.workers.ready = len(mended)
    if status.execution.stage in ("preflight", "infer"):
        status.phase = Phase.RUNNING if mended else Phase.STARTING
    if mended:
        blind = "" if any(pod.report for pod in running) else ", but their progress port does not answer"
        show(status, f"{len(mended)} of {spec.workers} workers are serving{blind}", problems, log_tail)
    elif seen.job is JobState.QUEUED:
        show(status, "The queue holds the job: it is not yet admitted, or was evicted")
        status.phase, status.reason = Phase.PENDING, QUEUED
    else:
        activities = [report.activity for report in reports] + [wait.problem.message for wait in current]
        show(status, None if problems else next(filter(None, activities), "Starting"), problems, log_tail)
