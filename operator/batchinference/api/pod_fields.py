"""The parts of a spec that have the shape Kubernetes gives them in a pod. They are typed so that a typo is refused."""

from typing import Annotated, Literal

from pydantic import AfterValidator, WithJsonSchema

from batchinference.api.values import Bool, FreeForm, Int, Name, Quantity, SpecModel


class KeyRef(SpecModel):
    name: Name
    """The name of the object, in the job's namespace."""
    key: Name
    """The key that holds the value."""
    optional: Bool | None = None
    """Start even if the object or the key is missing."""


class FieldRef(SpecModel):
    field_path: Name
    """A field of the pod, such as metadata.name."""
    api_version: Name | None = None
    """The version of the pod's schema that fieldPath is written for."""


class ResourceFieldRef(SpecModel):
    resource: Name
    """A resource of the container, such as limits.cpu."""
    container_name: Name | None = None
    """The container to read, if not the one that gets the variable."""
    divisor: Quantity | None = None
    """The unit of the value."""


class EnvSource(SpecModel):
    secret_key_ref: KeyRef | None = None
    """A key of a Secret."""
    config_map_key_ref: KeyRef | None = None
    """A key of a ConfigMap."""
    field_ref: FieldRef | None = None
    """A field of the pod."""
    resource_field_ref: ResourceFieldRef | None = None
    """A request or limit of the container."""


class EnvVar(SpecModel):
    name: Name
    """The name of the variable. Names that start with BATCHINFERENCE_ are reserved."""
    value: str | None = None
    """The value, as text."""
    value_from: EnvSource | None = None
    """Where to read the value, in place of `value`."""


class ObjectRef(SpecModel):
    name: Name
    """The name of the object, in the job's namespace."""
    optional: Bool | None = None
    """Start even if the object is missing."""


class EnvFrom(SpecModel):
    secret_ref: ObjectRef | None = None
    """A Secret whose keys all become variables."""
    config_map_ref: ObjectRef | None = None
    """A ConfigMap whose keys all become variables."""
    prefix: str | None = None
    """Put before the name of each variable."""


class Toleration(SpecModel):
    key: str | None = None
    """The key of the taint. With none, and the operator Exists, every taint is tolerated."""
    operator: Literal["Equal", "Exists"] | None = None
    """Equal, the default, compares the taint's value too."""
    value: str | None = None
    """The value of the taint."""
    effect: Literal["", "NoSchedule", "PreferNoSchedule", "NoExecute"] | None = None
    """The effect of the taint. With none, every effect is tolerated."""
    toleration_seconds: Int | None = None
    """How long the pod stays on a node once it has a NoExecute taint."""


class PullSecret(SpecModel):
    name: Name
    """The name of a Secret with a registry login, in the job's namespace."""


def _template_parts(template: FreeForm) -> FreeForm:
    parts = {key: part for key, part in template.items() if part is not None}
    for key, part in parts.items():
        if key not in ("metadata", "spec"):
            raise ValueError(f'unknown field "{key}": a pod template holds only metadata and spec')
        if not isinstance(part, dict):
            raise ValueError(f"its {key} must be an object")
    return parts


PodTemplate = Annotated[
    FreeForm,
    AfterValidator(_template_parts),
    WithJsonSchema(
        {
            "type": "object",
            "properties": {
                "metadata": {"type": "object", "description": "Labels and annotations for the pod."},
                "spec": {"type": "object", "description": "Any fields of a pod's spec."},
            },
        }
    ),
]
