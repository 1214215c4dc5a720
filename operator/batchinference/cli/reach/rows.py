"""The rows of an output file, as lines of JSON."""

import json
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path


def rows_of_file(path: Path, head: int | None) -> Iterator[bytes]:
    if path.suffix == ".parquet":
        yield from islice(_records(path), head)
        return
    with path.open("rb") as file:
        yield from islice(file, head)


def rows_of_stream(pieces: Iterable[bytes]) -> Iterator[bytes]:
    rest = b""
    for piece in pieces:
        *rows, rest = (rest + piece).split(b"\n")
        yield from (row + b"\n" for row in rows)
    if rest:
        yield rest + b"\n"


def _records(path: Path) -> Iterator[bytes]:
    # Slow to load, and most jobs write JSON lines.
    import pyarrow.parquet as pq

    with pq.ParquetFile(path) as file:
        for batch in file.iter_batches(256):
            for record in batch.to_pylist():
                yield json.dumps(record, ensure_ascii=False, separators=(",", ":"), default=str).encode() + b"\n"
