"""Puts the requests in the order of work, with identical deterministic ones merged."""

from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from batchinference.prepare.survey import Survey
from batchinference.protocol.answers import EMBEDDINGS
from batchinference.storage.records import DETERMINISTIC, HAS_SCHEMA, request_line
from batchinference.storage.sorting import Sorter

# A chunk and its answers are read into memory together.
MOST_BYTES = 16 << 20
# A row that may run this many times longer than the usual one starts early, so that it does not end the job alone.
_LONG = 4
_EMBEDDINGS = EMBEDDINGS.encode()
_EMBEDDING_BYTES, _UNLIMITED_TOKENS, _BYTES_A_TOKEN = 32 << 10, 1024, 4


class Item(NamedTuple):
    """One call to the engine."""

    key: bytes  # neighbours whose keys begin alike share a prefix
    lines: bytes  # of the chunk, one for each row
    rows: int
    size: int  # a guess at the bytes of the request and its answers
    has_schema: bool


def stretches(survey: Survey, order: str, scratch: Path) -> Iterator[Iterator[Item]]:
    """The stretches of work, first to last. No chunk spans two."""
    if order == "file":
        yield _by_row(_merged(survey.requests()), scratch)
        return
    long = _LONG * _median(survey.max_tokens)
    if not long or max(survey.max_tokens) < long:
        yield _merged(survey.requests())
        return
    yield _merged(fields for fields in survey.requests() if int(fields[5]) >= long)
    yield _merged(fields for fields in survey.requests() if int(fields[5]) < long)


def _median(counts: Counter[int]) -> int:
    left = counts.total() / 2
    for value in sorted(counts):
        left -= counts[value]
        if left <= 0:
            return value
    return 0


def _merged(requests: Iterable[list[bytes]]) -> Iterator[Item]:
    lines: list[bytes] = []
    last_endpoint = last_body = last_traits = b""
    size = 0
    for endpoint, body, row, custom_id, traits, max_tokens in requests:
        if body == last_body and endpoint == last_endpoint and DETERMINISTIC in traits and size < MOST_BYTES:
            lines.append(request_line(int(row), custom_id, b"", b"", b""))
        else:
            if lines:
                yield Item(last_endpoint + last_body, b"".join(lines), len(lines), size, HAS_SCHEMA in last_traits)
            lines, size = [request_line(int(row), custom_id, endpoint, traits, body)], len(body)
            last_endpoint, last_body, last_traits = endpoint, body, traits
        size += _EMBEDDING_BYTES if endpoint == _EMBEDDINGS else (int(max_tokens) or _UNLIMITED_TOKENS) * _BYTES_A_TOKEN
    if lines:
        yield Item(last_endpoint + last_body, b"".join(lines), len(lines), size, HAS_SCHEMA in last_traits)


def _by_row(items: Iterable[Item], scratch: Path) -> Iterator[Item]:
    sorter = Sorter(scratch)
    for item in items:
        row = int(item.lines[: item.lines.index(b"\t")])
        lines = item.lines.replace(b"\n", b"\r")
        sorter.add(b"%012d %d %d %d %b\n" % (row, item.rows, item.size, item.has_schema, lines))
    for line in sorter:
        key, rows, size, has_schema, lines = line[:-1].split(b" ", 4)
        yield Item(key, lines.replace(b"\r", b"\n"), int(rows), int(size), has_schema == b"1")
    sorter.close()
