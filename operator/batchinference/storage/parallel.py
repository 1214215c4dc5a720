"""Overlaps storage calls, whose time is mostly waiting."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")


def in_parallel(action: Callable[[T], R], items: Iterable[T], width: int = 6) -> Iterator[R]:
    """Like map, in order, with no more than `width` items and results in memory."""
    pool = ThreadPoolExecutor(width)
    pending: deque[Future[R]] = deque()
    try:
        for item in items:
            pending.append(pool.submit(action, item))
            if len(pending) >= width:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
