"""How many requests to keep in flight, judged from the engine's own queue."""

from collections import deque

_FIRST, _MOST = 32, 4096
_SPARE = 8
# The gauge is set after a step, so it reads nearly 0 from the end of a wave of requests to the next one's first token.
_LOOKS = 10
# Work that ends within one step, as embeddings do, hardly shows in the engine's gauges. Its rate stands in for them.
_RATE_SECONDS, _MOST_BY_RATE = 0.25, 512


class Window:
    def __init__(self) -> None:
        self.size = _FIRST
        self._rate = 0.0
        self._running: deque[float] = deque(maxlen=_LOOKS)

    def observe(self, running: float, waiting: float, rate: float) -> bool:
        """Says whether the window grew. It aims at a full batch running, and as many again waiting to step in."""
        before, self._rate = self.size, rate
        self._running.append(running)
        target = int(min(max(2 * max(self._running) + _SPARE, min(rate * _RATE_SECONDS, _MOST_BY_RATE)), _MOST))
        # With nobody waiting, a low count of running requests only shows that we sent few.
        self.size = target if waiting else max(target, self.size)
        return self.size > before

    @property
    def ahead(self) -> int:
        """Requests to keep ready behind the window: enough to cover the time that fetching a chunk takes."""
        return max(self.size // 2, int(self._rate))
