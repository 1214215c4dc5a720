"""Builders of the objects that tests apply."""

import copy
from collections.abc import Mapping
from pathlib import Path
from typing import Any

Manifest = dict[str, Any]

USER = 65532


def merged(base: Mapping[str, Any], overrides: Mapping[str, Any]) -> dict[str, Any]:
    """As a JSON merge patch: objects merge, lists are replaced, and None removes a key."""
    result = copy.deepcopy(dict(base))
    for key, value in overrides.items():
        if isinstance(value, Mapping) and isinstance(result.get(key), Mapping):
            result[key] = merged(result[key], value)
        elif value is None:
            result.pop(key, None)
        else:
            result[key] = copy.deepcopy(value)
    return result


def chat(custom_id: str, text: str, **body: Any) -> Manifest:
    """One line of an OpenAI batch file."""
    body = {"messages": [{"role": "user", "content": text}], **body}
    return {"custom_id": custom_id, "method": "POST", "url": "/v1/chat/completions", "body": body}


def chats(count: int, **body: Any) -> list[Manifest]:
    """Rows r0, r1 and so on, which ask "question 0", "question 1" and so on."""
    return [chat(f"r{number}", f"question {number}", **body) for number in range(count)]


def restricted_namespace(name: str) -> Manifest:
    labels = {"pod-security.kubernetes.io/enforce": "restricted"}
    return {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "labels": labels}}


def host_volume(namespace: str, claim: str, folder: Path) -> Manifest:
    """A volume that only the given claim can bind."""
    return {
        "apiVersion": "v1",
        "kind": "PersistentVolume",
        "metadata": {"name": f"{namespace}-{claim}", "labels": {"namespace": namespace}},
        "spec": {
            "accessModes": ["ReadWriteOnce", "ReadWriteMany"],
            "capacity": {"storage": "100Gi"},
            "claimRef": {"namespace": namespace, "name": claim},
            "hostPath": {"path": str(folder), "type": "Directory"},
            "storageClassName": "",
        },
    }


def claim_of(volume: Manifest) -> Manifest:
    return {
        "apiVersion": "v1",
        "kind": "PersistentVolumeClaim",
        "metadata": {"name": volume["spec"]["claimRef"]["name"]},
        "spec": {
            "accessModes": ["ReadWriteMany"],
            "resources": {"requests": {"storage": "1Gi"}},
            "storageClassName": "",
            "volumeName": volume["metadata"]["name"],
        },
    }


def pod(name: str, image: str, *command: str, claim: str | None = None, **container: Any) -> Manifest:
    """A pod that runs once and meets the restricted profile, with `claim` mounted at /mnt."""
    security = {
        "allowPrivilegeEscalation": False,
        "capabilities": {"drop": ["ALL"]},
        "runAsGroup": USER,
        "runAsNonRoot": True,
        "runAsUser": USER,
        "seccompProfile": {"type": "RuntimeDefault"},
    }
    main = {"name": "main", "image": image, "command": list(command), "securityContext": security, **container}
    spec: Manifest = {"restartPolicy": "Never", "terminationGracePeriodSeconds": 1, "containers": [main]}
    if claim:
        main["volumeMounts"] = [{"name": "claim", "mountPath": "/mnt"}]
        spec["volumes"] = [{"name": "claim", "persistentVolumeClaim": {"claimName": claim}}]
    return {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": spec}
