"""The CustomResourceDefinition, built from the models and the rules."""

import inspect
from typing import Any

from batchinference.api import transitions
from batchinference.api.rules import rules
from batchinference.api.schema import Schema, structural, walk
from batchinference.api.spec import GROUP, KIND, PLURAL, VERSION, BatchInference, Spec
from batchinference.api.status import Status

_VALIDATIONS = "x-kubernetes-validations"

# Name, type, path, and priority: 1 is shown only by `kubectl get -o wide`.
_COLUMNS = (
    ("Phase", "string", ".status.phase", 0),
    ("Ready", "integer", ".status.workers.ready", 0),
    ("Progress", "string", ".status.progress", 0),
    ("Failed", "integer", ".status.requests.failed", 0),
    ("Reason", "string", ".status.reason", 0),
    ("Age", "date", ".metadata.creationTimestamp", 0),
    ("Model", "string", ".spec.model.name", 1),
    ("Message", "string", ".status.message", 1),
)


def definition() -> dict[str, Any]:
    columns = [dict(zip(("name", "type", "jsonPath", "priority"), column, strict=True)) for column in _COLUMNS]
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{PLURAL}.{GROUP}"},
        "spec": {
            "group": GROUP,
            "names": {"kind": KIND, "plural": PLURAL, "singular": KIND.lower(), "shortNames": ["bi"]},
            "scope": "Namespaced",
            "versions": [
                {
                    "name": VERSION,
                    "served": True,
                    "storage": True,
                    "subresources": {"status": {}},
                    "additionalPrinterColumns": columns,
                    "schema": {"openAPIV3Schema": resource_schema()},
                }
            ],
        },
    }


def resource_schema() -> Schema:
    spec = structural(Spec, defaults=True)
    root: Schema = {
        "description": inspect.getdoc(BatchInference),
        "type": "object",
        "required": ["spec"],
        "properties": {
            "apiVersion": {"description": "The group and version of the resource.", "type": "string"},
            "kind": {"description": f"Always {KIND}.", "type": "string"},
            # The bound is for the price of the rules on the name.
            "metadata": {"type": "object", "properties": {"name": {"type": "string", "maxLength": 253}}},
            "spec": {"description": "What to run."} | spec,
            "status": _status_schema(),
        },
    }
    nodes = dict(walk(root, ""))
    for rule in rules():
        validation = {"rule": rule.cel, "message": rule.message}
        if rule.blame:
            validation["fieldPath"] = f".{rule.blame}"
        nodes[rule.path].setdefault(_VALIDATIONS, []).append(validation)
    root[_VALIDATIONS] += transitions.validations(spec)
    return root


def _status_schema() -> Schema:
    status: Schema = {"description": "What the controller reports."} | structural(Status, defaults=False)
    status["properties"]["conditions"] |= {"x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": ["type"]}
    return status
