"""Which edits the API server refuses while a job is active."""

from collections.abc import Iterator

from batchinference.api.schema import Schema
from batchinference.api.status import Phase

# What the controller can apply to pods that are already running. Any other field, a new one included, is frozen.
LIVE_FIELDS = (
    "spec.workers",
    "spec.suspend",
    "spec.cancel",
    "spec.ttlSecondsAfterFinished",
    "spec.timeouts.deadline",
    "spec.timeouts.scheduling",
    "spec.timeouts.blocked",
)
EDITABLE_PHASES = tuple(phase.value for phase in Phase if phase.terminal or phase is Phase.SUSPENDED)

_REMEDY = (
    "cannot change while the job is active; first set spec.suspend: true and wait for the phase Suspended, "
    "or set spec.cancel: true"
)
# With no status yet the controller may be about to start the job, unless the spec tells it not to.
_EDITABLE = (
    f"(oldSelf.?status.?phase.hasValue() ? oldSelf.status.phase in {list(EDITABLE_PHASES)}"
    " : oldSelf.spec.suspend || oldSelf.spec.cancel)"
)


def validations(spec: Schema) -> Iterator[Schema]:
    """Rules for the root of the resource. One on the field itself could not see the status, nor the field's removal."""
    for path in _frozen(spec, "spec"):
        yield {
            "rule": f"{_EDITABLE} || {_unchanged(path)}",
            "message": _REMEDY,
            "fieldPath": f".{path}",
            "reason": "FieldValueForbidden",
        }


def _unchanged(path: str) -> str:
    # Only dyn() reaches a free-form field. The API server cannot price comparing two optionals, but can two lists.
    field = path.replace(".", ".?")
    return f"[dyn(self).{field}] == [dyn(oldSelf).{field}]"


def _frozen(node: Schema, path: str) -> Iterator[str]:
    if "properties" in node:
        for name, child in node["properties"].items():
            yield from _frozen(child, f"{path}.{name}")
    elif path not in LIVE_FIELDS:
        yield path
