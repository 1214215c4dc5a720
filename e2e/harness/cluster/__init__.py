"""A one-node Kubernetes cluster of our own: kind where Docker runs, and plain processes otherwise."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager

from harness.cluster.base import Cluster
from harness.cluster.kind import KindCluster
from harness.cluster.native.cluster import NativeCluster
from harness.commands import HarnessError, succeeds

__all__ = ["Cluster", "running", "select"]


def select() -> Cluster:
    """Returns the cluster for this machine, whether or not it is up. E2E_CLUSTER overrides the choice."""
    drivers = {"kind": KindCluster, "native": NativeCluster}
    if wanted := os.environ.get("E2E_CLUSTER"):
        if wanted not in drivers:
            raise HarnessError(f"E2E_CLUSTER is {wanted!r}: set it to kind or native.")
        return drivers[wanted]()
    for driver in drivers.values():
        if (cluster := driver()).state.exists():
            return cluster
    return KindCluster() if shutil.which("kind") and succeeds("docker", "info") else NativeCluster()


@contextmanager
def running() -> Iterator[Cluster]:
    """Yields a cluster that is up, and takes it down afterwards only if it had to be started."""
    cluster = select()
    started = cluster.up()
    try:
        yield cluster
    finally:
        if started:
            cluster.down()
