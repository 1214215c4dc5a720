"""Failures that lie in the engine's settings: flags, parsers, the context length and parallelism."""

import re

from batchinference.protocol.reasons import Problem, Reason
from batchinference.worker.diagnosis.launch import FIELDS, Launch, did_you_mean
from batchinference.worker.diagnosis.rules import Evidence, rule


def unknown_parser(launch: Launch, flag: str, name: str, known: list[str]) -> Problem:
    field = f"spec.model.{FIELDS[flag]}"
    message = f'{field} "{name}" is not in {launch.vllm}.{did_you_mean(name, known)}'
    # Both are listed last, so that shortening the hint costs only names.
    hint = f"Use a spec.image that has this parser, or set {field} to the one for the model's format"
    return Problem(Reason.UNKNOWN_PARSER, message, f"{hint}: {', '.join(known)}." if known else f"{hint}.")


@rule(
    r"invalid (tool|reasoning)(?: call)? parser: (\S+)",
    r"(tool|reasoning) parser:? '([^']{1,200})' (?:not found|which)",
)
def _parser(seen: Evidence) -> Problem:
    kind, name = (group for group in seen.match.groups() if group)
    known = re.findall(r"[\w.-]+", seen.find(r"(?:cho+se from \{|Available parsers:)([^}\"\n]*)"))
    return unknown_parser(
        seen.launch, "--tool-call-parser" if kind.lower() == "tool" else "--reasoning-parser", name, known
    )


RULES = (_parser,)
