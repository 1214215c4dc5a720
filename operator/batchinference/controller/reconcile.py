"""One pass over one resource: observe, decide, write the status, act."""

import logging
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, timedelta

import aiohttp

from batchinference.api import manifest
from batchinference.api.spec import API_VERSION, KIND, BatchInference
from batchinference.api.status import Phase, Status
from batchinference.controller import causes, figures, names
from batchinference.controller.cache import Cache
from batchinference.controller.decide import decide, next_alarm, refuse
from batchinference.controller.kube import EVENTS, JOBS, PODS, RESOURCES, SERVICES, ApiError, Kube
from batchinference.controller.metrics import Metrics
from batchinference.controller.names import Json
from batchinference.controller.observe import Children, deleted_at, ended, observe
from batchinference.controller.polling import Polls
from batchinference.controller.render import render_job, render_service
from batchinference.controller.settings import Settings
from batchinference.controller.tasks import pod_count
from batchinference.controller.upkeep import chores
from batchinference.controller.views import Observation, Wait
from batchinference.protocol.config import PROGRESS_PORT
from batchinference.protocol.reasons import Problem, ProblemError, Reason
from batchinference.protocol.report import Report

logger = logging.getLogger(__name__)

_RETRY_REFUSED = timedelta(seconds=5)


@dataclass
class Memory:
    """What is kept between the passes over an unfinished resource. Losing it loses nothing that matters."""

    polls: Polls
    run: int = 0
    tallies: dict[int, Report] = field(default_factory=dict)
    refusal: tuple[str, Wait] | None = None  # of the Job with this name
    unchangeable: str | None = None  # the name of a Job that would not take a new size
    # Its namespace and output, and its place in the order of claims on them.
    claim: tuple[tuple[str | None, str], tuple[bool, datetime, str]] | None = None


class Reconciler:
    def __init__(
        self,
        kube: Kube,
        cache: Cache,
        settings: Settings,
        metrics: Metrics,
        http: aiohttp.ClientSession,
        wake: Callable[[str], None],
    ) -> None:
        self._kube, self._cache, self._settings, self._metrics = kube, cache, settings, metrics
        self._http, self._wake = http, wake
        self._memories: dict[str, Memory] = {}

    def forget(self, uid: str) -> None:
        if memory := self._memories.pop(uid, None):
            memory.polls.aim({})

    async def reconcile(self, uid: str) -> float | None:
        """Returns the seconds until the clock alone may call for another pass."""
        obj, now = self._cache.resource(uid), datetime.now(UTC)
        if obj is None or deleted_at(obj):
            self.forget(uid)
            self._metrics.standing(uid, None)
            return None
        old = Status.model_validate(obj.get("status", {}))
        if uid not in self._memories:
            self._memories[uid] = Memory(Polls(self._http, lambda: self._wake(uid), self._metrics.polled))
        memory = self._memories[uid]
        children, resource = self._children(uid, memory), None
        try:
            resource = manifest.parse(obj)
        except ProblemError as error:
            status = refuse(old, error.problems, obj["metadata"]["generation"], now)
        else:
            status = decide(resource, old, self._observe(resource, old, children, memory, now), now)

        # The status goes first: it is the record of which Job should exist, and the write fails if ours is stale.
        if status != old and not await self._write(obj, old, status):
            return 1
        self._metrics.standing(uid, status)
        alarms = await self._clear_away(children, status, _wanted(resource, status) if resource else None, now)
        if resource:
            alarms += await self._provide(resource, status, children, memory, now)
            alarms += await self._expire(obj, resource, status, now)
        if status.settled:
            self.forget(uid)
        return max((min(alarms) - datetime.now(UTC)).total_seconds(), 0) + 0.5 if alarms else None

    def _children(self, uid: str, memory: Memory) -> Children:
        jobs, pods = list(self._cache.under(JOBS, uid)), list(self._cache.under(PODS, uid))
        events = {
            child: sorted(self._cache.under(EVENTS, child), key=lambda event: event["time"])
            for child in (obj["metadata"]["uid"] for obj in jobs + pods)
        }
        running = [pod for pod in pods if "running" in causes.main_state(pod) and pod["status"].get("podIP")]
        memory.polls.aim({pod["metadata"]["uid"]: _address(pod) for pod in running if not ended(pod)})
        return Children(jobs, pods, events, memory.polls.reports)

    def _observe(
        self, resource: BatchInference, status: Status, children: Children, memory: Memory, now: datetime
    ) -> Observation:
        execution, wanted = status.execution, _wanted(resource, status)
        if memory.run != execution.run or execution.stage == "prepare":
            memory.run, memory.tallies = execution.run, {}
        for pod in children.pods:
            labels = pod["metadata"]["labels"]
            this_run = labels.get(names.RUN) == str(execution.run) and execution.stage == labels[names.STAGE] == "infer"
            if this_run and pod["metadata"]["creationTimestamp"] >= _text(status.start_time or now):
                view = children.view(pod, now)
                figures.furthest(memory.tallies, view.index, view.report)
        seen = observe(children, wanted, now)
        if memory.refusal and memory.refusal[0] == wanted:
            seen = replace(seen, wait=memory.refusal[1])
        outdated = wanted is not None and memory.unchangeable == wanted
        return replace(seen, tallies=memory.tallies, outdated=outdated, rival=self._rival(resource, status, memory))

    def _rival(self, resource: BatchInference, status: Status, memory: Memory) -> str | None:
        """Prepare finds a rival by its workers' heartbeats. This finds one that is still waiting for its GPUs."""
        metadata, execution = resource.metadata, status.execution
        if status.start_time is None:
            return None
        place = (execution.stage == "prepare", status.start_time, metadata.name)
        memory.claim = (metadata.namespace, execution.output_hash), place
        if execution.stage != "prepare":
            return None
        claims = (other.claim for other in self._memories.values() if other.claim)
        first = min(theirs for output, theirs in claims if output == memory.claim[0])
        return first[2] if first[2] != metadata.name else None

    async def _write(self, obj: Json, old: Status, status: Status) -> bool:
        try:
            written = await self._kube.call("PUT", RESOURCES.at(obj, "status"), {**obj, "status": status.to_wire()})
        except ApiError as error:
            if error.status == 404:
                self._cache.remove(RESOURCES, obj["metadata"]["uid"])
            elif error.status == 409:
                self._cache.put(RESOURCES, await self._kube.call("GET", RESOURCES.at(obj)))
            else:
                raise
            return False
        self._cache.put(RESOURCES, written)
        self._metrics.written(old, status)
        if (old.phase, old.reason) != (status.phase, status.reason):
            await self._announce(obj["metadata"], status)
        return True

    async def _announce(self, metadata: Json, status: Status) -> None:
        namespace, name, now = metadata["namespace"], metadata["name"], _text(datetime.now(UTC))
        reason, message = status.reason or status.phase.value, status.message or f"The job is {status.phase}"
        logger.info("%s/%s: %s: %s: %s", namespace, name, status.phase, reason, message)
        subject = {"apiVersion": API_VERSION, "kind": KIND, "namespace": namespace, "name": name}
        event = {
            "metadata": {"generateName": f"{name}-"},
            "involvedObject": subject | {"uid": metadata["uid"]},
            "type": "Warning" if status.problems or status.phase is Phase.FAILED else "Normal",
            "reason": reason,
            "message": message,
            "source": {"component": "batchinference"},
            "firstTimestamp": now,
            "lastTimestamp": now,
            "count": 1,
        }
        # An event is a courtesy. The status holds the same.
        with suppress(ApiError):
            await self._kube.call("POST", EVENTS.path(namespace), event)

    async def _clear_away(
        self, children: Children, status: Status, wanted: str | None, now: datetime
    ) -> list[datetime]:
        todo = chores(children, status, wanted, now)
        for job in todo.end_jobs:
            try:
                self._cache.put(
                    JOBS, await self._kube.call("PATCH", JOBS.at(job), {"spec": {"activeDeadlineSeconds": 1}})
                )
            except ApiError:
                todo.delete_jobs.append(job)
        for job in todo.delete_jobs:
            await self._kube.delete(JOBS, job)
        for pod in todo.delete_pods:
            await self._kube.delete(PODS, pod)
        for pod in todo.lost_pods:
            # A Job replaces a pod only once it has ended, and no kubelet is left to say so.
            await self._kube.call("PATCH", PODS.at(pod, "status"), {"status": {"phase": "Failed"}})
            await self._kube.delete(PODS, pod, gracePeriodSeconds=0)
        return todo.alarms

    async def _provide(
        self, resource: BatchInference, status: Status, children: Children, memory: Memory, now: datetime
    ) -> list[datetime]:
        wanted, size = _wanted(resource, status), pod_count(resource.spec, status.execution.stage)
        job = children.job(wanted)
        alarms = [alarm] if (alarm := next_alarm(resource.spec, status)) else []
        if job and job["spec"]["completions"] != size:
            await self._resize(job, size, memory)
        # Earlier pods go first: they hold the GPUs, and are still storing their last results.
        elif wanted and not job and not any(children.view(pod, now).live for pod in children.pods):
            await self._create(resource, status, memory)
            alarms += [now + _RETRY_REFUSED] if memory.refusal else []
        return alarms

    async def _create(self, resource: BatchInference, status: Status, memory: Memory) -> None:
        path, before = JOBS.path(resource.metadata.namespace), memory.refusal
        job = render_job(resource, status, self._settings)
        try:
            if status.execution.stage == "prepare" and resource.spec.pod_template:
                # A mistake in the template is told now, and not after the input has been read.
                infer = status.model_copy(update={"execution": status.execution.model_copy(update={"stage": "infer"})})
                trial = render_job(resource, infer, self._settings)
                await self._kube.call("POST", path, trial, fieldValidation="Strict", dryRun="All")
            if status.execution.stage == "infer" and resource.spec.nodes_per_worker > 1:
                await self._kube.ensure(SERVICES, render_service(resource))
            self._cache.put(JOBS, await self._kube.call("POST", path, job, fieldValidation="Strict"))
            memory.refusal = None
        except ApiError as error:
            if error.status == 409:
                self._cache.put(JOBS, await self._kube.call("GET", JOBS.at(job)))
            elif error.status == 0 or error.status in (401, 429):
                raise
            else:
                memory.refusal = job["metadata"]["name"], _refusal(error)
        if memory.refusal != before:
            self._wake(resource.metadata.uid)

    async def _resize(self, job: Json, size: int, memory: Memory) -> None:
        # A queue admitted the Job at its old size.
        if names.QUEUE not in job["metadata"]["labels"]:
            try:
                change = {"spec": {"completions": size, "parallelism": size}}
                return self._cache.put(JOBS, await self._kube.call("PATCH", JOBS.at(job), change))
            except ApiError as error:
                if not 400 <= error.status < 500 or error.status in (401, 429):
                    raise
        memory.unchangeable = job["metadata"]["name"]
        return self._wake(job["metadata"]["labels"][names.UID])

    async def _expire(self, obj: Json, resource: BatchInference, status: Status, now: datetime) -> list[datetime]:
        ttl = resource.spec.ttl_seconds_after_finished
        if ttl is None or not status.settled or status.completion_time is None:
            return []
        if now < (expiry := status.completion_time + timedelta(seconds=ttl)):
            return [expiry]
        await self._kube.delete(RESOURCES, obj)
        return []


def _wanted(resource: BatchInference, status: Status) -> str | None:
    stage = status.execution.stage
    return names.job_name(resource, stage, status.execution.serial) if stage else None


def _refusal(error: ApiError) -> Wait:
    text = str(error)
    if error.status in (400, 422) and ("is invalid: spec" in text or "cannot be handled as a Job" in text):
        cause = text.partition("is invalid: ")[2] or text.partition("as a Job: ")[2]
        hint = f"Check spec.podTemplate, in which the main container is named {names.MAIN}, and the spec's pod fields."
        message = f"The spec gives a pod that Kubernetes refuses: {cause.replace('spec.template.', 'podTemplate.')}"
        return Wait("blocked", Problem(Reason.INVALID_SPEC, message, hint))
    return causes.refusal(text)


def _address(pod: Json) -> str:
    host = pod["status"]["podIP"]
    return f"[{host}]:{PROGRESS_PORT}" if ":" in host else f"{host}:{PROGRESS_PORT}"


def _text(time: datetime) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ")
