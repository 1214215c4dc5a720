"""Starts the engine, and starts it again after it dies for as long as there is hope."""

import asyncio
import json
import os
from contextlib import suppress
from dataclasses import replace
from typing import NoReturn

from batchinference.protocol.config import PREFIX, Infer
from batchinference.protocol.reasons import Problem, ProblemError, Reason
from batchinference.protocol.report import Result
from batchinference.protocol.stage import Stage
from batchinference.worker import watch
from batchinference.worker.blockers import find_blockers, merge
from batchinference.worker.client import Client
from batchinference.worker.dispatch import Dispatch
from batchinference.worker.engine import Engine
from batchinference.worker.race import race

# The check takes about 15 s, and holds the GPUs meanwhile.
BLOCKER_SECONDS = 90


def engine_env() -> dict[str, str]:
    own = {name: value for name, value in os.environ.items() if not name.startswith(PREFIX)}
    # Its log is a pipe, and must not lag behind a crash.
    return {**own, "PYTHONUNBUFFERED": "1"}


class Supervisor:
    def __init__(self, stage: Stage, task: Infer, dispatch: Dispatch) -> None:
        self._stage, self._task, self._dispatch = stage, task, dispatch
        self._socket = stage.scratch / "engine.sock"
        self._env = engine_env()
        self._rows_at_death = 0

    async def run(self) -> NoReturn:
        """Ends only by being cancelled, or with a ProblemError."""
        while True:
            # The file outlives an engine, and would break the next one's start.
            self._socket.unlink(missing_ok=True)
            self._stage.doing("Starting the engine")
            args = [*self._task.args, f"--uds={self._socket}"]
            engine = Engine(args, self._env, self._stage.mask, in_pod=self._stage.config.parent_pid is None)
            client = Client(self._socket)
            try:
                await self._start(engine, client)
                stalled = await self._serve(engine, client)
            finally:
                self._stage.report.serving = False
                await engine.stop()
                await client.close()
            self._judge(stalled or engine.diagnose(), engine)

    async def _start(self, engine: Engine, client: Client) -> None:
        async def exited() -> Problem:
            await engine.exited()
            await engine.stop()
            return engine.diagnose()

        caches = watch.cache_folders(self._task.args, self._env)
        timeout = watch.startup_timeout(self._stage, engine.log, caches, self._task.startup)
        problem: Problem | None = await race(watch.ready(client), exited(), timeout)
        report = self._stage.report
        report.engine_version = engine.log.version
        if problem is None:
            return
        await engine.stop()
        # The controller sees this at its next poll, and does not wait for the fuller list.
        report.problems, report.log_tail, report.result = [problem], engine.log.tail(), Result.FAILED
        if problem.reason not in (Reason.STARTUP_TIMEOUT, Reason.OUT_OF_MEMORY):
            self._stage.doing("Checking the other engine settings")
            found = await find_blockers(self._task.args, self._env, self._stage.mask, BLOCKER_SECONDS)
            report.problems = merge(problem, found or [])
        raise ProblemError(*report.problems)

    async def _serve(self, engine: Engine, client: Client) -> Problem | None:
        engine.log.serving()
        report = self._stage.report
        with suppress(ValueError, KeyError, TypeError, TimeoutError):
            report.engine_version = json.loads((await asyncio.wait_for(client.get("/version"), 5))[1])["version"]
        report.serving, report.problems, report.log_tail = True, [], ""
        self._stage.doing("Serving")
        return await race(
            engine.exited(),
            watch.unhealthy(client),
            watch.stall(self._stage, client, self._dispatch),
            self._dispatch.run(client),
            self._forgive(),
        )

    async def _forgive(self) -> None:
        while True:
            if self._dispatch.sink.rows > self._rows_at_death:
                self._stage.report.crashes = 0
            await asyncio.sleep(0.5)

    def _judge(self, problem: Problem, engine: Engine) -> None:
        report, dispatch = self._stage.report, self._dispatch
        # Whatever the cause, an engine that has served may serve again.
        report.problems, report.log_tail = [replace(problem, passing=True)], engine.log.tail()
        self._stage.log(f"{problem.reason}: {problem.message}")
        verdict = dispatch.hunt.died(dispatch.recall())
        if verdict.condemned:
            dispatch.condemn(verdict.condemned, problem)
        if dispatch.sink.rows > self._rows_at_death:
            report.crashes, self._rows_at_death = 0, dispatch.sink.rows
        # Each freeze costs minutes of a GPU, so even in a hunt it counts.
        if not verdict.excused or (problem.reason is Reason.ENGINE_STALLED and not verdict.condemned):
            report.crashes += 1
        if report.crashes > self._task.max_retries:
            raise ProblemError(*report.problems)
