"""Asks running pods for their progress. They run the user's image, so nothing that they say is taken on trust."""

import asyncio
import time
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import NoReturn

import aiohttp

from batchinference.protocol.report import Report
from batchinference.storage.tally import GPU_SECONDS

_MOST_BYTES, _TIMEOUT = 32_000, 3
# An engine that fails to start is told of within this. Rows are stored no faster than the slower pace.
_STARTING_SECONDS, _SERVING_SECONDS = 1.0, 2.0
# A pod's last answer stands this long: the kubelet takes a moment to say that the pod has ended, and how.
GRACE_SECONDS = 5.0


def session() -> aiohttp.ClientSession:
    return aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0),
        timeout=aiohttp.ClientTimeout(total=_TIMEOUT),
        auto_decompress=False,
        cookie_jar=aiohttp.DummyCookieJar(),
    )


async def ask(http: aiohttp.ClientSession, address: str, pod_uid: str) -> Report | None:
    """None means unknown."""
    try:
        async with http.get(f"http://{address}/progress", allow_redirects=False) as response:
            if response.status != 200 or not 0 < (response.content_length or 0) <= _MOST_BYTES:
                return None
            report = Report.decode(await response.read())
    except (aiohttp.ClientError, OSError):
        return None
    # An address can pass to another pod before we hear that ours has gone.
    return report if report and report.pod == pod_uid else None


class Polls:
    """Of the pods of one resource."""

    def __init__(
        self, http: aiohttp.ClientSession, changed: Callable[[], None], advanced: Callable[[Report, Report], None]
    ) -> None:
        self.reports: dict[str, Report] = {}
        self._http, self._changed, self._advanced = http, changed, advanced
        self._addresses: Mapping[str, str] = {}
        self._task: asyncio.Task[NoReturn] | None = None

    def aim(self, addresses: Mapping[str, str]) -> None:
        """By pod uid."""
        self._addresses = addresses
        self.reports = {uid: report for uid, report in self.reports.items() if uid in addresses}
        if addresses and self._task is None:
            self._task = asyncio.create_task(self._run())
        elif self._task and not addresses:
            self._task.cancel()
            self._task = None

    async def _run(self) -> NoReturn:
        heard: dict[str, float] = {}
        while True:
            addresses, before = self._addresses, self.reports
            answers = await asyncio.gather(*(ask(self._http, address, uid) for uid, address in addresses.items()))
            fresh = {uid: report for uid, report in zip(addresses, answers, strict=True) if report}
            now = time.monotonic()
            heard = {uid: at for uid, at in heard.items() if now - at < GRACE_SECONDS} | dict.fromkeys(fresh, now)
            self.reports = {uid: report for uid, report in before.items() if uid in heard} | fresh
            for uid in before.keys() & self.reports.keys():
                self._advanced(before[uid], self.reports[uid])
            if _news(before) != _news(self.reports):
                self._changed()
            serving = all(report and report.serving for report in answers)
            await asyncio.sleep(_SERVING_SECONDS if serving else _STARTING_SECONDS)


def _news(reports: dict[str, Report]) -> dict[str, Report]:
    """Without the clocks, which always move."""
    clocks = dict.fromkeys(GPU_SECONDS.values(), 0)
    return {uid: replace(report, counts=report.counts | clocks) for uid, report in reports.items()}
