"""The input of a job, as one stream of rows."""

import copy
from collections.abc import Callable, Iterator
from pathlib import Path

from batchinference.prepare.reading import compression, decoding, json_files
from batchinference.prepare.reading.faults import BadFile, Notes, refusal
from batchinference.prepare.reading.locations import Files
from batchinference.prepare.reading.places import Places
from batchinference.prepare.reading.requests import Requests
from batchinference.prepare.rows import Row
from batchinference.protocol.config import Prepare
from batchinference.storage.patience import Patience


class Source:
    def __init__(self, task: Prepare, scratch: Path, patience: Patience, doing: Callable[[str], None]) -> None:
        self.columns: Path | None = None
        self._task = task
        self._scratch = scratch
        self._patience = patience
        self._doing = doing
        self._places = Places()
        self._notes = Notes()

    @property
    def warnings(self) -> list[str]:
        return self._notes.lines()

    def describe(self, place: int) -> str:
        return self._places.describe(place)

    def __iter__(self) -> Iterator[Row]:
        task = self._task
        requests = Requests(task, self._places, self._notes)
        if task.input_target is None:
            start = self._places.start("spec.input.requests[", "]")
            for place, value in enumerate(copy.deepcopy(task.input["requests"]), start):
                yield requests.from_line(value, place)
        else:
            files = Files(task.input["uri"], task.input_target, self._scratch, self._patience, self._notes)
            for file in files.find():
                try:
                    with files.open(file) as stream:
                        blocks = decoding.utf8(compression.unpacked(stream), lambda m: self._notes.add("", m))
                        for place, value in json_files.read_lines(blocks, file.name, self._places, False):
                            yield requests.from_line(value, place)
                except BadFile as fault:
                    raise refusal(f"{file.name} {fault}", fault.hint) from None
            if not requests.count:
                raise refusal(f"{files.uri} holds no rows.", "Check spec.input.uri.")
        requests.finish()
