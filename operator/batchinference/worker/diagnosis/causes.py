"""Names the cause of one failure, by the first rule that knows its wording."""

from dataclasses import replace

from batchinference.protocol.reasons import Problem
from batchinference.protocol.text import one_line
from batchinference.worker.diagnosis import setting_causes
from batchinference.worker.diagnosis.launch import Launch
from batchinference.worker.diagnosis.rules import Evidence

_AT_START = setting_causes.RULES


def explain(text: str, launch: Launch) -> Problem | None:
    """`text` is a chain of exceptions, oldest first."""
    for rule in () if launch.served else _AT_START:
        if (match := rule.wording.search(text)) and (problem := rule.explain(Evidence(launch, match))):
            return replace(problem, message=one_line(problem.message), hint=one_line(problem.hint))
    return None
