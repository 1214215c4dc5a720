"""What an errand and the command say to each other.

The command sends one line of JSON. The errand answers in frames: a line of JSON, then as many raw bytes as its `bytes`
says. The last frame holds `end` or `problems`, so a connection that was cut is never taken for a short file.
"""

import json
import signal
import sys
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import contextmanager
from typing import Any

from batchinference.cli.refusal import Refusal, tell
from batchinference.protocol.reasons import Problem, ProblemError, Reason

PIECE_BYTES = 1 << 18
# Someone may be reading the rows in a pager.
SILENCE_SECONDS = 300

Frame = dict[str, Any]


@contextmanager
def awaiting_the_command() -> Iterator[None]:
    """Ends the errand if the command stays silent. A container runtime may not pass on that it has gone."""
    signal.alarm(SILENCE_SECONDS)
    try:
        yield
    finally:
        signal.alarm(0)


def emit(data: bytes = b"", **frame: Any) -> None:
    with awaiting_the_command():
        sys.stdout.buffer.write(json.dumps(frame | {"bytes": len(data)}).encode() + b"\n" + data)
        sys.stdout.buffer.flush()


class Line:
    """The command's end of an errand's standard input and output."""

    def __init__(self, send: Callable[[bytes], Awaitable[None]], receive: Callable[[], Awaitable[bytes]]) -> None:
        """`receive` returns no bytes once the other end has gone."""
        self._send, self._receive = send, receive
        self._buffer = bytearray()

    async def begin(self, request: Frame) -> None:
        """Returns once the errand has found the output."""
        await self.send(json.dumps(request).encode() + b"\n")
        await self._next()

    async def send(self, data: bytes) -> None:
        try:
            await self._send(data)
        except ConnectionError:
            raise _cut() from None

    async def frames(self) -> AsyncIterator[tuple[Frame, bytes]]:
        while True:
            frame, data = await self._next()
            if "end" in frame:
                return
            if "note" in frame:
                tell(frame["note"])
            yield frame, data

    async def _next(self) -> tuple[Frame, bytes]:
        while (end := self._buffer.find(b"\n")) < 0:
            await self._fill()
        frame: Frame = json.loads(self._buffer[:end])
        stop = end + 1 + frame["bytes"]
        while len(self._buffer) < stop:
            await self._fill()
        data = bytes(self._buffer[end + 1 : stop])
        del self._buffer[:stop]
        if "problems" in frame:
            raise ProblemError(*(Problem(Reason(reason), text, hint) for reason, text, hint in frame["problems"]))
        if "refusal" in frame:
            raise Refusal(*frame["refusal"])
        return frame, data

    async def _fill(self) -> None:
        if not (piece := await self._receive()):
            raise _cut()
        self._buffer += piece


def _cut() -> Refusal:
    return Refusal("The transfer broke off before its end.", "Run the command again.")
