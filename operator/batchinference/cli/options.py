"""The arguments and options that several commands share."""

import re
from enum import StrEnum
from pathlib import Path
from typing import Annotated, NamedTuple

import typer


class Target(NamedTuple):
    namespace: str | None = None
    context: str | None = None
    kubeconfig: str | None = None


class Route(StrEnum):
    AUTO = "auto"
    MACHINE = "machine"
    POD = "pod"


def _checked_name(name: str | None) -> str | None:
    """A name becomes part of a URL's path."""
    if name is not None and not re.fullmatch(r"[a-z0-9]([-a-z0-9.]*[a-z0-9])?", name):
        raise typer.BadParameter("a name takes lower-case letters and digits, with hyphens or dots between them.")
    return name


def target(command: typer.Context, namespace: str | None, context: str | None, kubeconfig: str | None) -> Target:
    """What stands after the command wins over what stands before it."""
    before: Target = command.obj
    return Target(namespace or before.namespace, context or before.context, kubeconfig or before.kubeconfig)


Manifest = Annotated[Path, typer.Argument(metavar="FILE", help="A manifest with one BatchInference.")]
Job = Annotated[str, typer.Argument(metavar="NAME", help="The job's name.", callback=_checked_name)]
NewName = Annotated[
    str | None, typer.Option("--name", metavar="NAME", help="The new job's name. By default one is made up.")
]
Namespace = Annotated[
    str | None,
    typer.Option("--namespace", "-n", metavar="NAME", help="By default the context's.", callback=_checked_name),
]
Context = Annotated[str | None, typer.Option("--context", metavar="NAME", help="The kubeconfig's context to use.")]
Kubeconfig = Annotated[
    str | None, typer.Option("--kubeconfig", metavar="FILE", help="By default $KUBECONFIG, or ~/.kube/config.")
]
FinalJson = Annotated[bool, typer.Option("--json", help="Print the final status, alone, on standard output.")]
Wait = Annotated[bool, typer.Option("--wait", help="Follow the job until it ends.")]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Print the manifest, and change nothing.")]
Settings = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="FIELD=YAML", help="Any field of the spec, such as model.maxModelLen=8192."),
]
Via = Annotated[
    Route,
    typer.Option(
        help="Who reaches the output. auto is this machine if it has the bucket's credentials, or else a pod."
    ),
]
OperatorImage = Annotated[
    str | None, typer.Option(metavar="IMAGE", help="The operator's image, for that pod. By default it is looked up.")
]
